"""What is checked and said before the first request."""

import logging
from collections.abc import AsyncIterator

from demur.config.adapters import Adapter
from demur.core.errors import ConfigError, EngineError, EngineUnavailableError, RequestError
from demur.engines.reasoning import verdict_fault
from demur.guard.guard import Guard
from demur.guard.models import Target
from demur.policy.actions import ACTIONS
from demur.policy.policy import Kind, Policy
from demur.signals.methods import METHODS, THRESHOLDS_FITTED_TO, methods_used, needs_logprobs

log = logging.getLogger(__name__)

ServedModels = dict[str, tuple[Target, Policy]]


async def check_and_describe(guard: Guard) -> None:
    """Checks the settings against the engine, and logs each model. An engine still starting only warns."""
    settings = guard.settings
    if settings.shadow:
        log.warning("This is a shadow trial: nothing is withheld, unless a request asks for that.")
    if settings.audit:
        log.info(
            "Prompts and unmasked replies are kept in %s for %g days.", settings.audit, settings.audit_days
        )
    try:
        served = await verified_models(guard)
        faults = [fault for each in served.values() async for fault in _faults(guard, *each)]
    except EngineUnavailableError as error:
        log.warning("%s Until it answers, /ready and every request fail. Check `upstream`.", error.own_words)
        return
    for fault, is_fatal in faults:
        if is_fatal and settings.on_failure == "error" and not settings.shadow:
            raise ConfigError(fault)
    for fault in dict.fromkeys(fault for fault, _ in faults):
        log.warning("%s", fault)
    for name, (target, policy) in served.items():
        _describe(name, target, policy, guard.catalog.adapter(target.model))
        if ACTIONS[policy.action].checks:
            _describe_passages(target, guard.planner.policy(target, kind="passages"))
    if settings.fallback_model:
        await _verify_fallback(guard.fallback, settings.fallback_model)


async def _verify_fallback(fallback: Guard, name: str) -> None:
    """A fallback that is away only warns, since the first model can serve without it."""
    try:
        target = await fallback.catalog.target(name)
        is_blind = await fallback.catalog.logprob_fault(target.model)
    except RequestError as error:
        raise ConfigError(f"fallback_model: {error.message}") from None
    except EngineError as error:
        log.warning("The fallback %s: %s Until it answers, clients get the notice.", name, error.own_words)
        return
    method = "consistency" if is_blind else fallback.planner.policy(target).method
    log.info("Fallback %s: its answers from memory are checked by %s", name, method)


async def verified_models(guard: Guard) -> ServedModels:
    """Checks the default model, the named ones, the one with a given profile, and the HALT adapters."""
    settings, catalog = guard.settings, guard.catalog
    await catalog.verify()
    if settings.method and METHODS[settings.method].needs_halt and not catalog.halt_adapters():
        raise ConfigError(f"method: `{settings.method}` needs a HALT adapter. Add --adapter NAME=PATH.")
    own = [] if settings.hide_engine_models else [catalog.profiled_model(), *catalog.halt_adapters()]
    served: ServedModels = {}
    for name in filter(None, [await catalog.default_name(), *own, *settings.models]):
        try:
            target = await catalog.target(name)
            served[name] = target, guard.planner.policy(target)
        except RequestError as error:
            raise ConfigError(error.message) from None
        if target.profile and "other_model" in target.notes and settings.on_mismatch == "error":
            stage = target.profile.costly
            checker = f" with the checker {stage.checker.name}" if stage and stage.checker else ""
            raise ConfigError(
                f"The profile was fitted to another model ({target.profile.model.name}{checker}): the "
                f"logprobs of {target.model} differ. Run `demur calibrate` for this one, or set "
                'on_mismatch = "estimate" to serve without the promise.'
            )
    return served


async def _faults(guard: Guard, target: Target, policy: Policy) -> AsyncIterator[tuple[str, bool]]:
    """What cannot work with the model, and whether the settings ask for just that."""
    if not ACTIONS[policy.action].checks:
        return
    if fault := await guard.catalog.logprob_fault(target.model):
        # With no method named, requests with passages can still be served.
        is_named = bool(guard.settings.method or target.named.method)
        yield fault, is_named and needs_logprobs(policy.method, target.section("memory"), guard.engines)
    if any(_asks_yes_or_no(guard, target, kind) for kind in ("memory", "passages")):
        checker = guard.checker_of(target.model)
        if fault := await verdict_fault(guard.engines.asked, checker):
            yield (
                f"{checker} {fault}, so `p_true` and `grounding` cannot read its Yes or No. Set `checker` "
                "to a model that answers at once and with logprobs, or choose another method.",
                True,
            )
    fitted = target.profile.model if target.profile else None
    if fitted and not fitted.raw_probes and await guard.room.thinks(target.model):
        yield (
            f"{target.model} thinks, and its profile has only a fingerprint of how it starts to, which other "
            "models of its family share. Run `demur calibrate` again to renew it.",
            False,
        )


def _asks_yes_or_no(guard: Guard, target: Target, kind: Kind) -> bool:
    methods = methods_used(guard.planner.policy(target, kind=kind).method, target.section(kind))
    return any(method.asks_a_chat_model(guard.engines) for method in methods)


def _describe(name: str, target: Target, policy: Policy, adapter: Adapter | None) -> None:
    model, method = target.model, METHODS[policy.method]
    log.info(
        "Model %s: action %s, method %s, threshold %.3g (%s)",
        name if name == model else f"{name} ({model})",
        policy.action,
        policy.method,
        policy.threshold,
        "adaptive" if policy.k else "fixed",
    )
    if method.needs_profile:
        if "other_version" in target.notes:
            log.warning(
                "Its profile was fitted by an earlier Demur, which read replies differently, so they are "
                "`estimated`. Run `demur calibrate` again on the same file or record to renew it."
            )
        elif (section := target.section("memory")) and (certificate := section.certificate):
            log.info("Its profile promises an error of at most %g%%.", 100 * certificate.max_error)
        return
    is_fitted = model == THRESHOLDS_FITTED_TO and policy.threshold == method.threshold
    if method.needs_halt and adapter and adapter.card:
        is_fitted = policy.threshold == adapter.card.threshold
    if ACTIONS[policy.action].checks and not is_fitted:
        log.warning(
            "That threshold was not fitted to %s. Next, run `demur calibrate` with the same engine options. "
            "It needs no file.",
            model,
        )


def _describe_passages(target: Target, policy: Policy) -> None:
    section = target.section("passages") if METHODS[policy.method].needs_profile else None
    promise = (
        f", error at most {100 * section.certificate.max_error:g}%" if section and section.certificate else ""
    )
    log.info("Requests with passages: method %s, threshold %.3g%s", policy.method, policy.threshold, promise)
