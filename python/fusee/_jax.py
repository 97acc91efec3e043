"""Every use of JAX's private names. Check this file against each new release of JAX."""

import atexit
import ctypes
import functools
import importlib
import os
import re
import struct
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import jaxlib.version
from jax._src import config, distributed, xla_bridge
from jax._src.interpreters import mlir
from jax._src.lax import windowed_reductions
from jaxlib import _jax, _profiler, xla_client  # type: ignore[attr-defined]

_PLUGIN = "fusee"


def requested_platforms() -> list[str]:
    """The names in JAX_PLATFORMS or the `jax_platforms` option, with "gpu" spelled out."""
    names = (config.jax_platforms.value or "").split(",")
    return [platform for name in names for platform in xla_bridge.expand_platform_alias(name)]


def requested_cpu_devices() -> int | None:
    """The `jax_num_cpu_devices` option, if it is set."""
    count: int = xla_bridge.num_cpu_devices.value
    return count if count >= 0 else None


def requested_gpus() -> list[int] | None:
    """The `jax_cuda_visible_devices` option, by which a job gives each process its own GPUs."""
    listed: str = xla_bridge.CUDA_VISIBLE_DEVICES.value
    return None if listed == "all" else [int(ordinal) for ordinal in listed.split(",")]


def register_backend(name: str, start: Callable[[], Any]) -> None:
    """Have JAX call `start` for the client of the platform `name`."""
    xla_bridge.register_backend_factory(name, start, fail_quietly=False)


def started_backends() -> dict[str, Any]:
    """JAX's own table of clients by name. JAX holds its lock while it calls `start`."""
    return xla_bridge._backends


def create_client(library: Path, options: Mapping[str, Any]) -> Any:
    """Load the plugin if need be, and create a client."""
    if not xla_client.pjrt_plugin_loaded(_PLUGIN):
        c_api = xla_client.load_pjrt_plugin_dynamically(_PLUGIN, str(library))
        _profiler.register_plugin_profiler(c_api)
        xla_client.initialize_pjrt_plugin(_PLUGIN)
        _mend_dlpack_copies()
    job = distributed.global_state
    if job.client is None or job.num_processes == 1:
        return xla_client.make_c_api_client(_PLUGIN, options)
    # This runs before JAX's own handler, which waits for the other processes.
    atexit.register(ctypes.CDLL(str(library)).fusee_leave)
    place = {"node_id": job.process_id, "num_nodes": job.num_processes}
    return xla_client.make_c_api_client(_PLUGIN, {**options, **place}, job.client)


def refuse_compiling_after_fork(client: Any) -> None:
    """Have `client` refuse to compile in a forked child, where that would never end.

    Before 0.11, jaxlib compiles on threads that it starts with the client, and a child has none.
    """
    if jaxlib.version.__version_info__ >= (0, 11):
        return

    def guard(name: str) -> None:
        original = getattr(_jax.Client, name)

        def guarded(self: Any, *arguments: Any, **keywords: Any) -> Any:
            if self is client:
                raise RuntimeError(
                    "a forked process cannot compile with jaxlib before 0.11: upgrade JAX, "
                    "or start the process with `spawn` or `forkserver`"
                )
            return original(self, *arguments, **keywords)

        setattr(_jax.Client, name, guarded)

    for name in ["compile", "compile_and_load", "deserialize_executable"]:
        os.register_at_fork(after_in_child=functools.partial(guard, name))


def _mend_dlpack_copies() -> None:
    """Make `from_dlpack(copy=True)` work: jaxlib asks in a way that no plugin can be asked."""
    original: Callable[..., Any] = _jax.dlpack_managed_tensor_to_buffer

    def convert(tensor: Any, device: Any, stream: Any, copy: bool | None = None, *rest: Any) -> Any:
        if not (copy and _PLUGIN in device.client.platform_version):
            return original(tensor, device, stream, copy, *rest)
        shared = original(tensor, device, stream, None, *rest)
        return jax.device_put(shared, may_alias=False).block_until_ready()

    _jax.dlpack_managed_tensor_to_buffer = convert


# jaxlib queues the handlers that are registered for a platform until a backend asks for them, and
# hands them straight over from then on. These are the ones that we saw being handed over.
_handed_over: dict[tuple[str, str], tuple[Any, int]] = {}
_XLA_NAMES = {"cpu": "Host", "cuda": "CUDA"}


def watch_handlers(platform: str) -> None:
    """Note the FFI handlers that another backend for `platform` gets from now on."""
    name = _XLA_NAMES[platform]
    forward = xla_client._custom_callback_handler.get(name)
    if forward is None:
        return

    def receive(target: str, handler: Any, to: str, api_version: int = 0, traits: Any = 0) -> None:
        forward(target, handler, to, api_version, traits)
        _handed_over[platform, target] = handler, api_version

    xla_client._custom_callback_handler[name] = receive


def ffi_handlers(target: str, platform: str) -> Mapping[str, Any]:
    """The capsule that is registered for each stage of `target`."""
    queued = xla_client._custom_callback.get(_XLA_NAMES[platform], [])
    registered = {name: (handler, api_version) for name, handler, api_version, _ in queued}
    handler, api_version = (
        registered.get(target)
        or _handed_over.get((platform, target))
        or (xla_client.custom_call_targets(platform).get(target), 0)
    )
    if isinstance(handler, Mapping):
        return handler
    return {"execute": handler} if api_version == 1 else {}


class _Descriptors:
    """Stands in for the modules of NVIDIA's plugin that describe calls of cuSPARSE and cuDNN.

    Only the fields that Fusee reads are filled in, and no call needs a workspace.
    """

    def __getattr__(self, name: str) -> Callable[..., tuple[int, bytes]]:
        if not re.fullmatch("build_c(oo|sr)_.*_descriptor", name):
            raise AttributeError(name)
        transpose = {"matvec": slice(7, 8), "matmat": slice(8, 9)}.get(name.split("_")[2], slice(0))
        return lambda *fields: (0, struct.pack("i", any(fields[transpose])))

    @staticmethod
    def registrations() -> dict[str, Any]:
        return {}

    @staticmethod
    def build_rnn_descriptor(*fields: Any) -> bytes:
        return struct.pack("5if2i2Q", *fields)

    @staticmethod
    def cudnn_get_version() -> int:
        """A version that has every form of attention that JAX asks about."""
        return 91100


def supply_gpu_lowerings() -> None:
    """Let JAX lower sparse products, LSTMs and fused attention without NVIDIA's plugin."""
    attention: Any = importlib.import_module("jax._src.cudnn.fused_attention_stablehlo")
    sparse, rnn = (importlib.import_module(f"jaxlib.gpu_{name}") for name in ["sparse", "rnn"])
    attention.cuda_versions = attention.cuda_versions or _Descriptors()
    if sparse._cusparse is None:
        vars(sparse).update(_cusparse=_Descriptors())
    if rnn._cuda_rnn is None:
        vars(rnn).update(compute_rnn_workspace_reserve_space_sizes=lambda *_: (0, 0))
        for rule in [rnn.cudnn_rnn_lowering, rnn.cudnn_rnn_bwd_lowering]:
            # JAX may hold these very objects already.
            rule.__setstate__((rule.func, (_Descriptors(), *rule.args[1:]), {}, None))


def keep_pooling_exact() -> None:
    """Have JAX lower the derivative of max pooling for a GPU as it does for a CPU.

    Before 0.12 it packs each value with its tangent into 64 bits there, which rounds f64 to f32.
    """
    rules = mlir._platform_specific_lowerings["cuda"]
    rules.pop(windowed_reductions.select_and_gather_add_p, None)


@functools.cache
def let_interrupts_win() -> None:
    """Have a call that Ctrl-C cancels raise KeyboardInterrupt, and not the runtime's error.

    Python runs a signal's handler only on reaching Python code. Were there none on the error's way,
    it would pass `except KeyboardInterrupt` by, and the handler would run at some later line.
    """
    error: Any = jax.errors.JaxRuntimeError
    initialise = error.__init__

    def in_python(*arguments: Any, **keywords: Any) -> None:
        initialise(*arguments, **keywords)

    error.__init__ = in_python
