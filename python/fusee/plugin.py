"""The entry point that JAX calls before it creates its backends."""

import os
import re
from functools import partial
from typing import Any

from fusee import _jax, _paths

# Each name in JAX_PLATFORMS, and the platform that its client reports. JAX turns on donation,
# callbacks, DLPack and its compilation cache by the second name.
_PLATFORMS = {"fusee": "cpu", "fusee_cuda": "cuda"}


def initialize() -> None:
    """Register the platforms that JAX_PLATFORMS names. If it names none, nothing changes."""
    for name, platform in _PLATFORMS.items():
        if name in _jax.requested_platforms():
            _jax.register_backend(name, partial(_start, platform))


def _start(platform: str) -> Any:
    """The client for `platform`, which also stands in for JAX's own unless that is asked for."""
    client = _client(platform)
    requested = _jax.requested_platforms()
    # Callbacks and `from_dlpack` look for "cpu" even when the program runs on a GPU.
    for stock_name in {platform, "cpu"}.difference(requested):
        _jax.started_backends()[stock_name] = client if stock_name == platform else _client("cpu")
    return client


def _cpu_devices() -> int:
    """How many CPU devices are asked for. As under XLA, JAX's option wins over XLA's flag."""
    if (count := _jax.requested_cpu_devices()) is not None:
        return count
    flag = "--xla_force_host_platform_device_count"
    *_, text = "1", *re.findall(rf"{flag}=(\S*)", os.environ.get("XLA_FLAGS", ""))
    try:
        return int(text.strip("'\""))
    except ValueError:
        raise ValueError(f"{flag} must be an integer, not `{text}`") from None


def _client(platform: str) -> Any:
    for client in _jax.started_backends().values():
        words = client.platform_version.split()
        if "fusee" in words and platform in words:
            return client

    from fusee import _hooks

    _jax.watch_handlers(platform)
    _jax.let_interrupts_win()
    options: dict[str, Any] = {"platform": platform, "cpu_devices": _cpu_devices()}
    options |= _hooks.addresses()
    if platform == "cuda":
        _jax.supply_gpu_lowerings()
        if "cuda" not in _jax.requested_platforms():
            _jax.keep_pooling_exact()
        if (gpus := _jax.requested_gpus()) is not None:
            options["visible_devices"] = gpus
        options["library_dirs"] = os.pathsep.join(map(str, _paths.nvidia_library_dirs()))
    client = _jax.create_client(_paths.library(), options)
    _jax.refuse_compiling_after_fork(client)
    return client
