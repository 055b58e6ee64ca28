"""Makes a request's plan: it reads the request, and then picks the model, the profile and the policy."""

from collections.abc import Sequence
from dataclasses import replace

from demur.config.settings import Settings
from demur.core.errors import EngineError, RequestError
from demur.core.messages import Message, has_media
from demur.engines.base import Generation
from demur.engines.opening import Engines
from demur.guard.history import (
    has_markers,
    with_notices_as_abstentions,
    without_dead_ends,
    without_flags,
    without_markers,
    without_reports,
    without_special_tokens,
)
from demur.guard.models import Catalog, Target
from demur.guard.plan import DEFAULT_NOTICE, CheckOptions, Plan
from demur.guard.request import (
    GuardRequest,
    forced_format,
    prefill_of,
    skip_refused,
    sources_of,
    uncheckable_field,
)
from demur.policy.actions import ACTIONS
from demur.policy.policy import DEFAULT_DIAL, ActionName, Kind, MethodName, Policy, PolicyChanges
from demur.policy.profile import Profile, departures
from demur.policy.report import Note, SkipReason
from demur.signals.field_request import FieldRequest, asks_for_json, everything_in, forced_tool, tools_of
from demur.signals.logprob import TOP_LOGPROBS
from demur.signals.methods import METHODS, Method, methods_used, needs_logprobs
from demur.signals.support import SUPPORT_THRESHOLD
from demur.text.question import Question, breaks_off, read_question

_REQUEST = 2  # the place of its layer, after the settings and the named model


class Planner:
    def __init__(self, engines: Engines, settings: Settings, catalog: Catalog) -> None:
        self._engines = engines
        self._settings = settings
        self._catalog = catalog

    async def plan(self, request: GuardRequest, options: CheckOptions | None = None) -> Plan:
        """A fallback is given the `options` of the model that the client asked for."""
        target = await self._catalog.target(request.model)
        if options:
            wording = {"marker": options.marker, "notice": options.notice}
            target = replace(target, named=target.named.model_copy(update=wording))
        plan = await self._with_logprobs(self._drafted(request, target), target)
        if plan.fault and plan.wants_json:  # the request's text is still evidence
            plan = replace(self._drafted(request, target, is_blind=True), awaits_tokens=False)
        return replace(plan, options=options) if options else plan

    async def plan_for_given(self, request: GuardRequest, *, is_json: bool = False) -> Plan:
        """For a reply that already exists. The engine is asked nothing unless the check needs it."""
        try:
            plan = self._drafted(request, self._catalog.unverified_target(request.model), is_given=True)
        except RequestError as error:
            if error.code not in ("no_profile", "not_halt"):  # which only the engine can settle
                raise
            plan = None
        if plan and (is_json or plan.wants_json) and self._goes_by_text(plan):
            target = self._catalog.unverified_target(request.model)
            plan = self._drafted(request, target, is_given=True, is_blind=True)
        methods = methods_used(plan.policy.method, plan.profile) if plan else ()
        if not plan or not plan.sources or any(method.is_costly for method in methods):
            target = await self._catalog.target(request.model)
            plan = await self._with_logprobs(self._drafted(request, target, is_given=True), target)
        scores = not plan.skip and needs_logprobs(plan.policy.method, plan.profile, None)
        return replace(plan, notes=[*plan.notes, "given_text"], awaits_tokens=scores)

    def _goes_by_text(self, plan: Plan) -> bool:
        """Whether given JSON needs no engine: its values should come from the request, as a call's do."""
        request = plan.request
        if plan.sources or any(
            layer.method
            for layer in self._layers(self._catalog.unverified_target(request.model), request.abstention)
        ):
            return False
        if plan.profile and plan.profile.kind == "fields":
            return False
        fields = FieldRequest(request.messages, request.params, None)
        return fields.origin == "given" or (bool(tools_of(request.params)) and not fields.is_forced_call)

    def _drafted(
        self, request: GuardRequest, target: Target, *, is_given: bool = False, is_blind: bool = False
    ) -> Plan:
        layers = self._layers(target, request.abstention)
        named = next((layer.method for layer in reversed(layers) if layer.method), None)
        if self._settings.lock:  # or naming the usual method of one kind would turn a request into that kind
            named = target.named.method or layers[0].method
        sources = sources_of(request, named, may_insist=not self._settings.lock)
        forces_json = forced_format(request.params) == "json"
        must_call = bool(forced_tool(request.params)) or request.params.get("tool_choice") == "required"
        wants_json = forces_json or must_call or asks_for_json(request.messages)
        sources = sources or (everything_in(request.messages) if is_blind else None)
        kind: Kind = "fields" if wants_json else "passages" if sources else "memory"
        question = replace(
            self._question(request, target, has_passages=bool(sources)), forces_json=forces_json
        )
        policy = self.policy(target, request.abstention, kind, has_passages=bool(sources))
        if is_blind:
            policy = replace(
                policy,
                method="support",
                threshold=policy.threshold if policy.method == "support" else SUPPORT_THRESHOLD,
                k=0,
            )
        if ACTIONS[policy.action].escalates and not self._settings.fallback_model:
            raise RequestError(
                "action: `escalate` needs the setting `fallback_model`.", param="abstention.action"
            )
        profile = target.section(kind) if METHODS[policy.method].needs_profile else None
        notes: list[Note] = []
        if not sources and any(used.needs_passages for used in methods_used(named or policy.method, profile)):
            notes.append("has_media" if has_media(request.messages) else "no_passages")

        asked_action = request.abstention.action if request.abstention else None
        is_shadow = self._settings.shadow and not (asked_action or is_given) and ACTIONS[policy.action].checks
        generation = self._generation(request, target, policy, is_shadow=is_shadow)
        if profile:
            notes = [
                *target.notes,
                *departures(
                    profile, policy, generation.messages, generation.params, is_raw=request.prompt is not None
                ),
                *notes,
            ]
        options = self._options(asked_action, target)
        skip = _skip_reason(request, question, policy, options, is_shadow=is_shadow)
        return Plan(
            request,
            generation,
            question,
            sources,
            policy,
            options,
            profile,
            notes,
            skip,
            is_shadow=is_shadow,
            wants_json=wants_json,
        )

    def policy(
        self,
        target: Target,
        changes: PolicyChanges | None = None,
        kind: Kind = "memory",
        *,
        has_passages: bool = False,
    ) -> Policy:
        """By the settings, then the named model, then the request. Each overrules those before it."""
        layers, has_passages = self._layers(target, changes), has_passages or kind == "passages"
        policy = _layered(target, layers, kind, has_passages)
        if self._settings.lock and policy != _layered(target, layers[:-1], kind, has_passages):
            raise RequestError(
                "abstention: the operator has locked the policy, so a request cannot change it.",
                param="abstention",
                code="policy_locked",
            )
        return policy

    def _layers(self, target: Target, changes: PolicyChanges | None) -> list[PolicyChanges]:
        settings = self._settings
        # An adapter's base model is served beside it, and keeps its own method.
        suits = target.halt or not (settings.method and METHODS[settings.method].needs_halt)
        general = (
            settings
            if suits
            else PolicyChanges(action=settings.action, adaptive=settings.adaptive, fields=settings.fields)
        )
        return [general, target.named, changes or PolicyChanges()]

    def _question(self, request: GuardRequest, target: Target, *, has_passages: bool) -> Question:
        # "Say that as a poem" must not bring back what an earlier turn withheld, nor hide a source's facts.
        is_strict = (
            request.is_factual
            or self._settings.check_not_factual
            or self._settings.on_skip == "error"
            or has_passages
            or any(message["role"] in ("tool", "function") for message in request.messages)
            or has_markers(
                self._history(request.messages, target), target.named.marker or self._settings.marker
            )
            or (request.prompt is not None and breaks_off(request.prompt))
        )
        return read_question(request.messages, prefill_of(request) or "", guesses_purpose=not is_strict)

    def _history(self, messages: Sequence[Message], target: Target) -> list[Message]:
        notice = target.named.notice or self._settings.notice or DEFAULT_NOTICE
        return with_notices_as_abstentions(messages, notice)

    def _options(self, asked_action: ActionName | None, target: Target) -> CheckOptions:
        settings = self._settings
        # In a shadow trial no check may fail a reply, unless the request itself asks to withhold.
        is_trial = settings.shadow and not (asked_action and ACTIONS[asked_action].enforces)
        return CheckOptions(
            target.named.marker or settings.marker,
            settings.max_check_calls,
            shows_reasoning=settings.show_reasoning,
            refuses_skips=settings.on_skip == "error" and not is_trial,
            passes_failures=settings.on_failure == "pass" or is_trial,
            is_locked=settings.lock,
            notice=target.named.notice or settings.notice,
            hold_tools=settings.hold_tools,
            adapter_threshold=target.halt.threshold if target.halt else DEFAULT_DIAL,
        )

    def _generation(
        self, request: GuardRequest, target: Target, policy: Policy, *, is_shadow: bool
    ) -> Generation:
        action, messages = ACTIONS[policy.action], without_reports(request.messages)
        if action.checks and not is_shadow:
            if policy.action != "flag":
                earlier = len(messages) - (prefill_of(request) is not None)
                messages[:earlier] = self._history(messages[:earlier], target)
            if policy.halt or action.holds_reply or request.is_escalated:
                messages = without_dead_ends(messages)
            earlier = len(messages) - (prefill_of(request) is not None)
            messages[:earlier] = (without_flags if policy.action == "flag" else without_markers)(
                messages[:earlier], target.named.marker or self._settings.marker
            )
        withholds = action.enforces and not is_shadow
        generation = Generation(
            model=target.model,
            messages=messages,
            params=target.with_defaults(request.params),
            top_logprobs=request.top_logprobs,
            running_usage=withholds and (action.ends_reply or bool(policy.halt)),
            prompt=request.prompt,
            passes_fields=not withholds or request.top_logprobs is not None,
        )
        return without_special_tokens(generation) if withholds else generation

    async def _with_logprobs(self, plan: Plan, target: Target) -> Plan:
        """The last step, since it may have to probe the engine."""
        may_override = weighs_abstentions(plan)
        if plan.skip and not (plan.skip == "not_factual" and may_override):
            return plan
        methods = methods_used(plan.policy.method, plan.profile)
        if (
            plan.sources
            and not plan.policy.halt
            and not any(m.is_costly or m.needs_logprobs for m in methods)
        ):
            return replace(plan, awaits_tokens=plan.request.top_logprobs is not None)
        try:
            fault = await self._catalog.logprob_fault(target.model)
        except EngineError as error:
            if not plan.is_shadow:
                raise
            fault = error.own_words
        # Costly methods want logprobs too, for when their budget is spent.
        rivals = plan.request.top_logprobs if fault else max(TOP_LOGPROBS, plan.request.top_logprobs or 0)
        is_needed = not plan.skip and needs_logprobs(plan.policy.method, plan.profile, self._engines)
        can_override = (plan.request.is_preview or plan.withholds) and target.continues_replies
        return replace(
            plan,
            generation=replace(plan.generation, top_logprobs=rivals),
            fault=fault if is_needed else None,
            awaits_tokens=not fault,
            overrides_abstentions=may_override and can_override,
        )


def weighs_abstentions(plan: Plan) -> bool:
    """Whether an adapter's abstention may be overridden: the method weighs its doubt, or checks passages."""
    if plan.policy.halt != "halt":
        return False
    if plan.profile:
        return plan.profile.weighs_abstentions and "other_model" not in plan.notes
    return METHODS[plan.policy.method].needs_halt or plan.policy.method == "support"


def _layered(target: Target, layers: Sequence[PolicyChanges], kind: Kind, has_passages: bool) -> Policy:
    section = target.section(kind)
    name: MethodName = (
        "profile" if section else "support" if has_passages else "unsure" if target.halt else "logprob"
    )
    action, threshold, is_adaptive, is_named, is_fit = None, None, True, False, True
    for at, layer in enumerate(layers):
        action = layer.action or action
        is_adaptive = is_adaptive if layer.adaptive is None else layer.adaptive
        is_fit = _serves(METHODS[layer.method], target, kind, has_passages) if layer.method else is_fit
        if not is_fit:
            continue  # with its threshold, since methods have scales of their own
        if layer.method and layer.method != name:
            name, threshold = layer.method, None
        is_named |= bool(layer.method)
        if layer.threshold is not None and (is_named or kind == "memory" or at == _REQUEST):
            threshold = layer.threshold
    method, profile = METHODS[name], section or target.profile
    fitted = profile.policy if profile else None
    usual, k = _defaults_of(name, target, section)
    threshold = usual if threshold is None else threshold
    return Policy(
        action=action or method.action or (fitted.action if fitted else "mask"),
        method=name,
        threshold=threshold,
        k=k if is_adaptive and (kind != "fields" or section) else 0,
        fields=next((layer.fields for layer in reversed(layers) if layer.fields), "withhold"),
        halt=target.halt.style if target.halt else None,
        dial=target.halt.threshold if target.halt and not method.needs_halt else threshold,
    )


def _serves(method: Method, target: Target, kind: Kind, has_passages: bool) -> bool:
    """A kind that a method cannot serve gets its default one."""
    if method.needs_profile and target.profile:
        return bool(target.section(kind))
    return has_passages or not method.needs_passages


def _defaults_of(name: MethodName, target: Target, section: Profile | None) -> tuple[float, float]:
    """The method's threshold and k for this model."""
    method = METHODS[name]
    if method.threshold is not None:
        return method.threshold, method.k
    if method.needs_halt and target.halt:
        return target.halt.threshold, 1
    if method.needs_profile and section:
        return section.policy.threshold, section.policy.k
    if method.needs_profile:
        raise RequestError(
            f"method: {target.model} has no profile. `demur calibrate` fits one, and --profile serves it.",
            param="abstention.method",
            code="no_profile",
        )
    raise RequestError(
        f"method: `{name}` needs a HALT adapter, and {target.model} is not declared as one. "
        "--adapter NAME=PATH reads an adapter's card, and a [halt.NAME] table stands in for one.",
        param="abstention.method",
        code="not_halt",
    )


def _skip_reason(
    request: GuardRequest, question: Question, policy: Policy, options: CheckOptions, *, is_shadow: bool
) -> SkipReason | None:
    name = uncheckable_field(request.params)
    if not ACTIONS[policy.action].checks or (name and is_shadow):
        return "off"
    if name:
        raise RequestError(f"{name}: a reply with it cannot be checked. Leave it out.", param=name)
    if forced_format(request.params) == "grammar":
        if options.refuses_skips:
            raise skip_refused("grammar")
        return "grammar"
    has_fields = question.forces_json or tools_of(request.params)
    return "not_factual" if question.purpose == "invention" and not has_fields else None
