"""The functions through which the library calls Python. Its `host` module is the other side."""

import _signal  # type: ignore[import-not-found]
import ctypes
import functools
import itertools
import json
import operator
import signal
import traceback
from collections.abc import Callable, MutableSequence, Sequence
from typing import Any

import ml_dtypes  # noqa: F401  (it gives NumPy the names of the narrow types)
import numpy as np

from fusee import _jax

# An array's element type and shape, or None for a token.
_Type = tuple[np.dtype[Any], tuple[int, ...]] | None
_Report = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_char_p)


@functools.lru_cache(maxsize=1024)
def _parse(signature: bytes) -> list[list[_Type]]:
    """The types of a callback's operands, then those of its results."""
    return [
        [entry and (np.dtype(entry[0]), tuple(entry[1])) for entry in entries]
        for entries in json.loads(signature)
    ]


def _read(array_type: _Type, address: int) -> np.ndarray[Any, Any] | None:
    if array_type is None:
        return None
    # A copy, because a callback may keep its arguments.
    array = np.empty(array_type[1], array_type[0])
    ctypes.memmove(array.ctypes.data, address, array.nbytes)
    array.flags.writeable = False
    return array


def _write(array_type: _Type, address: int, value: Any) -> None:
    if array_type is not None:
        array = np.ascontiguousarray(value, array_type[0]).reshape(array_type[1])
        ctypes.memmove(address, array.ctypes.data, array.nbytes)


def _call(
    callback: Callable[..., Sequence[Any]],
    signature: bytes,
    addresses: Sequence[int],
    report: Callable[[int, bytes], None],
    failure: int,
) -> None:
    try:
        operands, results = _parse(signature)
        values = callback(*map(_read, operands, addresses[: len(operands)]))
        for index, result in enumerate(results):
            _write(result, addresses[len(operands) + index], values[index])
    except BaseException:
        # ctypes would print the exception and carry on as if the callback had succeeded.
        report(failure, traceback.format_exc().encode(errors="replace"))


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _find_handlers(target: bytes, platform: bytes, found: MutableSequence[int]) -> None:
    capsules = _jax.ffi_handlers(target.decode(), platform.decode())
    for index, stage in enumerate(["instantiate", "prepare", "initialize", "execute"]):
        if capsule := capsules.get(stage):
            found[index] = _capsule_address(capsule, _capsule_name(capsule))


# This is made of C functions alone. Python code would run the handler of a pending Ctrl-C, and
# ctypes would swallow its exception.
_sigint_is_default = map(
    operator.is_,
    map(_signal.getsignal, itertools.repeat(signal.SIGINT)),
    itertools.repeat(signal.default_int_handler),
).__next__

_HOOKS = {
    "sigint_is_default": ctypes.CFUNCTYPE(ctypes.c_bool)(_sigint_is_default),
    "find_handlers": ctypes.CFUNCTYPE(
        None, ctypes.c_char_p, ctypes.c_char_p, ctypes.POINTER(ctypes.c_size_t)
    )(_find_handlers),
    "call_python": ctypes.CFUNCTYPE(
        None,
        ctypes.py_object,
        ctypes.c_char_p,
        ctypes.POINTER(ctypes.c_size_t),
        _Report,
        ctypes.c_void_p,
    )(_call),
}


def addresses() -> dict[str, int | None]:
    """The options that hand the hooks to a new client."""
    return {name: ctypes.cast(hook, ctypes.c_void_p).value for name, hook in _HOOKS.items()}
