"""Every use of JAX's private names. Check this file against each new release of JAX."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from jax._src import config, xla_bridge
from jaxlib import xla_client

_PLUGIN = "fusee"


def requested_platforms() -> list[str]:
    """The names in JAX_PLATFORMS or the `jax_platforms` option, with "gpu" spelled out."""
    names = (config.jax_platforms.value or "").split(",")
    return [platform for name in names for platform in xla_bridge.expand_platform_alias(name)]


def register_backend(name: str, start: Callable[[], Any]) -> None:
    """Have JAX call `start` for the client of the platform `name`."""
    xla_bridge.register_backend_factory(name, start, fail_quietly=False)


def started_backends() -> dict[str, Any]:
    """JAX's own table of clients by name. JAX holds its lock while it calls `start`."""
    return xla_bridge._backends


def create_client(library: Path, options: Mapping[str, Any]) -> Any:
    """Load the plugin if need be, and create a client."""
    if not xla_client.pjrt_plugin_loaded(_PLUGIN):
        xla_client.load_pjrt_plugin_dynamically(_PLUGIN, str(library))
        xla_client.initialize_pjrt_plugin(_PLUGIN)
    return xla_client.make_c_api_client(_PLUGIN, options)


# The FFI handlers for CUDA by target. jaxlib keeps none of them itself: it queues them until a
# plugin asks, and then hands them over.
_cuda_handlers: dict[str, Any] = {}


def collect_cuda_handlers() -> None:
    """Note the handlers registered for CUDA from now on. NVIDIA's plugin still gets them too."""
    queued = xla_client._custom_callback
    receivers = xla_client._custom_callback_handler
    forward = receivers.get("CUDA")

    def receive(
        target: str, handler: Any, platform: str, api_version: int = 0, traits: Any = 0
    ) -> None:
        if api_version == 1:
            _cuda_handlers[target] = handler
        if forward is not None:
            forward(target, handler, platform, api_version, traits)

    with xla_client._custom_callback_lock:
        receivers["CUDA"] = receive
        for target, handler, api_version, traits in queued.pop("CUDA", []):
            receive(target, handler, "CUDA", api_version, traits)


def ffi_handlers(target: str, platform: str) -> Mapping[str, Any]:
    """The capsule that is registered for each stage of `target`."""
    if platform == "cuda":
        handler = _cuda_handlers.get(target, {})
        return handler if isinstance(handler, Mapping) else {"execute": handler}
    # Here a lone capsule is a function in the form that came before the FFI.
    handler = xla_client.custom_call_targets(platform).get(target)
    return handler if isinstance(handler, Mapping) else {}
