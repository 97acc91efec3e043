"""How a program is declared."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

Tree = Any
"""An array, or any nest of lists, tuples and dicts of them."""


class Inputs:
    """Sizes for one kind of device, and random arrays that are the same in every process."""

    def __init__(self, device: str) -> None:
        self._device = device
        self._random = np.random.default_rng(0)

    def size(self, cpu: int, gpu: int) -> int:
        return gpu if self._device == "gpu" else cpu

    def normal(self, *shape: int, scale: float = 1, dtype: Any = np.float32) -> Tree:
        return (self._random.standard_normal(shape, np.float32) * np.float32(scale)).astype(dtype)

    def uniform(self, *shape: int, dtype: Any = np.float32) -> Tree:
        return np.asarray(self._random.random(shape, np.float32)).astype(dtype)

    def integers(self, *shape: int, below: int, dtype: Any = np.int32) -> Tree:
        return np.asarray(self._random.integers(below, size=shape)).astype(dtype)

    def weights(self, *shape: int, dtype: Any = np.float32) -> Tree:
        """A matrix or a filter that keeps the variance of what it is applied to."""
        return self.normal(*shape, scale=float(np.prod(shape[:-1])) ** -0.5, dtype=dtype)


Call = tuple[Callable[..., Tree], tuple[Tree, ...]]
"""A function and its arguments."""


@dataclass(frozen=True)
class Workload:
    build: Callable[[Inputs], Call]
    tolerance: float
    """The largest relative distance between the two compilers' results."""


def workload(tolerance: float = 1e-4) -> Callable[[Callable[[Inputs], Call]], Workload]:
    """Declare a program, which takes its name and its group from its function and its module."""
    return lambda build: Workload(build, tolerance)
