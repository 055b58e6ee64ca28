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
    names = [*([] if settings.hide_engine_models else [None]), *settings.models]
    routes = {name: find_route(settings, name) for name in names}
    default = settings.model or "the engine's first model"
    try:
        await guard.catalog.verify()
        default = await guard.catalog.default_model()
        fault = await guard.probe()
    except EngineUnavailableError as error:
        log.warning(
            "%s Until it answers at %s, /ready and every request fail.", error.message, _address(guard)
        )
        fault = None
    if fault:
        needed = any(
            route.policy.method == "logprob" and route.policy.action != "off" for route in routes.values()
        )
        if needed and settings.on_failure == "error":
            raise ConfigError(fault)
        log.warning("%s", fault)
    for name, route in routes.items():
        _describe(name, route.engine_model or default, route)


def _describe(name: str | None, model: str, route: Route) -> None:
    policy = route.policy
    log.info(
        "Model %s: action %s, method %s, threshold %g (%s)",
        f"{name} ({model})" if name else model,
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


def _address(guard: Guard) -> str:
    url = guard.settings.upstream
    return f"{url.host}:{url.port}" if url else "all"
