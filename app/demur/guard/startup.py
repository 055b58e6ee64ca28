"""What is checked and said before the first request."""

import logging

from demur.config.routes import Route, find_route
from demur.core.errors import ConfigError, EngineUnavailableError
from demur.guard.guard import Guard
from demur.policy.policy import DEFAULT_THRESHOLDS, THRESHOLDS_FITTED_TO

log = logging.getLogger(__name__)


async def check_and_describe(guard: Guard) -> None:
    """Raises what waiting cannot mend. An engine that is still starting is only a warning."""
    settings = guard.settings
    try:
        await guard.catalog.verify()
        fault = await guard.probe()
        names = dict.fromkeys([await guard.catalog.default_name(), *settings.models])
        routes = {name: await guard.catalog.route(name) for name in names}
    except EngineUnavailableError as error:
        log.warning("%s Until it answers, /ready and every request fail. Check `upstream`.", error.message)
        default, fault = settings.model or "the engine's default", None
        names = dict.fromkeys([*([] if settings.hide_engine_models else [default]), *settings.models])
        routes = {name: find_route(settings, name, default) for name in names}
    if fault:
        policies = [route.policy for route in routes.values() if route.policy.action != "off"]
        if settings.on_failure == "error" and any(policy.method == "logprob" for policy in policies):
            raise ConfigError(fault)
        log.warning("%s", fault)
    for name, route in routes.items():
        _describe(name, route)


def _describe(name: str, route: Route) -> None:
    model, policy = route.engine_model, route.policy
    log.info(
        "Model %s: action %s, method %s, threshold %g (%s)",
        name if name == model else f"{name} ({model})",
        policy.action,
        policy.method,
        policy.threshold,
        "adaptive" if policy.adaptive else "fixed",
    )
    is_fitted = model == THRESHOLDS_FITTED_TO and policy.threshold == DEFAULT_THRESHOLDS[policy.method]
    if policy.action != "off" and not is_fitted:
        log.warning(
            "That threshold was not fitted to %s. Try it on your own questions with `demur ask`.", model
        )
