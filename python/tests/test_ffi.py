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
from numpy.testing import assert_array_equal

pytestmark = pytest.mark.usefixtures("on_cpu")

X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture(scope="module")
def handlers(tmp_path_factory):
    if not shutil.which("c++"):
        pytest.skip("needs a C++ compiler")
    path = tmp_path_factory.mktemp("ffi") / "handlers.so"
    source = Path(__file__).with_name("handlers.cc")
    flags = ["-std=c++17", "-shared", "-fPIC", "-w", "-I", jax.ffi.include_dir()]
    subprocess.run(["c++", *flags, source, "-o", path], check=True)
    library = ctypes.CDLL(str(path))
    for name in ["affine", "number"]:
        jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(getattr(library, name)))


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


def test_a_handler_of_jaxlib_runs_though_fusee_does_not_know_it():
    def double(context, out, x):
        np.asarray(out)[...] = 2 * np.asarray(x)

    assert_array_equal(jax.jit(buffer_callback(double, X))(X), 2 * X)
