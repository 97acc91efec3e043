"""Handlers that are written for XLA's foreign function interface."""

import ctypes
import shutil
import subprocess
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.buffer_callback import buffer_callback
from jaxlib import gpu_solver
from numpy.testing import assert_allclose, assert_array_equal

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def register(folder, compiler, source, names, platform):
    if not shutil.which(compiler[0]):
        pytest.skip(f"needs {compiler[0]}")
    flags = ["-std=c++17", "-shared", "-w", "-I", jax.ffi.include_dir()]
    path = folder / "handlers.so"
    subprocess.run([*compiler, *flags, Path(__file__).with_name(source), "-o", path], check=True)
    library = ctypes.CDLL(str(path))
    for name in names:
        jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(getattr(library, name)), platform)


@pytest.fixture(scope="module")
def handlers(tmp_path_factory):
    if jax.default_backend() != "cpu":
        pytest.skip("needs arrays in the host's memory")
    folder = tmp_path_factory.mktemp("ffi")
    register(folder, ["c++", "-fPIC"], "handlers.cc", ["affine", "number"], "cpu")


def affine(scale):
    attributes = {"offsets": np.array([10, 20]), "label": "abc", "nested": {"shift": np.int32(100)}}
    return jax.ffi.ffi_call("affine", X)(X, scale=np.float32(scale), **attributes)


@pytest.mark.usefixtures("handlers")
def test_a_handler_gets_every_kind_of_attribute():
    assert_array_equal(affine(2), 2 * X + 133)


@pytest.mark.usefixtures("handlers")
def test_a_handler_reports_an_error():
    with pytest.raises(Exception, match="INVALID_ARGUMENT: the scale is zero"):
        affine(0).block_until_ready()


@pytest.mark.usefixtures("handlers")
def test_a_handler_gets_the_layout_and_the_alias_that_it_asks_for():
    layouts = {"input_layouts": [(1, 0)], "output_layouts": (1, 0)}
    x = jnp.asarray(X)
    y = jax.ffi.ffi_call("number", X, input_output_aliases={0: 0}, **layouts)(x)
    assert_array_equal(y, X + np.arange(6).reshape(3, 2).T)
    assert_array_equal(x, X)


def test_a_handler_of_jaxlib_runs_though_fusee_does_not_know_it(on_cpu):
    def double(context, out, x):
        np.asarray(out)[...] = 2 * np.asarray(x)

    assert_array_equal(jax.jit(buffer_callback(double, X))(X), 2 * X)


def test_a_cuda_handler_runs_in_order_with_kernels(on_gpu, tmp_path):
    jax.devices()
    register(tmp_path, ["nvcc", "-Xcompiler", "-fPIC"], "handlers.cu", ["reverse"], "CUDA")

    def step(_, x):
        return jax.ffi.ffi_call("reverse", x)(x + 1, scale=np.float32(-1))

    x = np.arange(1 << 20, dtype=np.float32)
    assert_array_equal(jax.jit(lambda x: jax.lax.fori_loop(0, 21, step, x))(x), -1 - x[::-1])


def test_a_cuda_handler_of_jaxlib_runs_under_a_name_that_fusee_does_not_know(on_gpu):
    targets = {name: handler for name, handler, _ in gpu_solver.registrations()["CUDA"]}
    if not targets:
        pytest.skip("needs NVIDIA's plugin")
    jax.devices()
    jax.ffi.register_ffi_target("new_potrf", targets["cusolver_potrf_ffi"], "CUDA")
    a, info = np.array([[4, 2], [2, 10]], np.float32), jax.ShapeDtypeStruct((), np.int32)
    factor, _ = jax.ffi.ffi_call("new_potrf", (a, info))(a, lower=True)
    assert_allclose(np.triu(factor), [[2, 1], [0, 3]], rtol=1e-6)
