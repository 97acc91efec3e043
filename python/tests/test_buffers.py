"""Getting arrays in and out: NumPy, DLPack, donation and kinds of memory."""

import ctypes

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from jax.experimental.layout import Format, Layout
from numpy.testing import assert_array_equal

CUBE = np.arange(4 * 37 * 35, dtype=np.float32).reshape(4, 37, 35)


def sharding():
    return jnp.zeros(()).sharding


def aligned(values, offset=0):
    """A copy of `values` that starts `offset` bytes after a multiple of 64."""
    raw = np.empty(values.nbytes + 128, np.uint8)
    start = -raw.ctypes.data % 64 + offset
    array = raw[start : start + values.nbytes].view(values.dtype).reshape(values.shape)
    array[...] = values
    return array


@pytest.mark.parametrize(
    "dtype",
    [
        *(np.bool_, np.int8, np.uint16, np.int32, np.float16, np.complex64),
        *(ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.int4, ml_dtypes.float4_e2m1fn),
    ],
)
def test_every_size_of_element_makes_the_round_trip(dtype):
    x = np.arange(-3, 3).reshape(2, 3).astype(dtype)
    assert_array_equal(jax.device_get(jax.device_put(x.T)), x.T, strict=True)


@pytest.mark.parametrize(
    "view",
    [
        CUBE.transpose(2, 0, 1),
        CUBE[::-1, 3:, ::-2],
        CUBE[:, ::5],
        np.broadcast_to(CUBE[0, 0], (3, 2, 35)),
        CUBE[:, :0],
        CUBE[1, 2, 3],
    ],
    ids=["transposed", "reversed", "rows", "broadcast", "empty", "scalar"],
)
def test_any_strides_upload(view):
    assert_array_equal(jax.jit(lambda x: x + 1)(view), view + 1, strict=True)


def test_an_ordinary_array_may_change_after_the_upload():
    x = aligned(CUBE, offset=16)
    uploaded = jax.device_put(x)
    x[...] = 0
    assert_array_equal(uploaded, CUBE)


@pytest.mark.usefixtures("on_cpu")
def test_numpy_shares_memory_both_ways():
    x = aligned(CUBE)
    assert jax.device_put(x).unsafe_buffer_pointer() == x.ctypes.data
    y = jnp.asarray(CUBE) * 2
    view = np.asarray(y)
    assert view.ctypes.data == y.unsafe_buffer_pointer()
    y.delete()
    assert_array_equal(jnp.asarray(CUBE) * 3, CUBE * 3)
    assert_array_equal(view, CUBE * 2)


@pytest.mark.usefixtures("on_cpu")
def test_dlpack_shares_memory_both_ways():
    x = aligned(CUBE)
    imported = jnp.from_dlpack(x)
    assert imported.unsafe_buffer_pointer() == x.ctypes.data
    doubled = imported * 2
    exported = np.from_dlpack(doubled)
    assert exported.ctypes.data == doubled.unsafe_buffer_pointer()
    assert_array_equal(exported, CUBE * 2)


@pytest.mark.parametrize("offset", [0, 4])
@pytest.mark.parametrize("axes", [(0, 1, 2), (1, 2, 0)])
def test_dlpack_imports_any_alignment_and_order(offset, axes):
    x = aligned(CUBE, offset).transpose(axes)
    assert_array_equal(jnp.from_dlpack(x), x)
    assert_array_equal(jnp.from_dlpack(x) + 1, x + 1)


def test_dlpack_copies_when_asked_to():
    x = aligned(CUBE)
    imported = jnp.from_dlpack(x, copy=True)
    x[...] = 0
    assert_array_equal(imported, CUBE)


def test_dlpack_between_jax_arrays():
    assert_array_equal(jnp.from_dlpack(jnp.asarray(CUBE) + 1) + 1, CUBE + 2)


def test_a_donated_array_is_updated_in_place_and_then_gone():
    x = jnp.asarray(CUBE) + 0
    place = x.unsafe_buffer_pointer()
    y = jax.jit(lambda x: x.at[0, 0, 0].set(-1), donate_argnums=0)(x)
    assert y.unsafe_buffer_pointer() == place
    assert y[0, 0, 0] == -1
    with pytest.raises(RuntimeError, match="deleted"):
        np.asarray(x)


def test_donation_leaves_what_numpy_sees_alone():
    step = jax.jit(lambda x: x + 1, donate_argnums=0)
    shared = aligned(CUBE)
    assert_array_equal(step(jax.device_put(shared)), CUBE + 1)
    assert_array_equal(shared, CUBE)
    x = jnp.asarray(CUBE) + 0
    view = np.asarray(x)
    assert_array_equal(step(x), CUBE + 1)
    assert_array_equal(view, CUBE)


def test_a_ref_is_updated_in_place():
    ref = jax.new_ref(jnp.zeros(5))

    @jax.jit
    def bump():
        ref[2] += 1

    bump()
    bump()
    assert_array_equal(ref[...], [0, 0, 2, 0, 0])


@pytest.mark.parametrize("kind", ["pinned_host", "unpinned_host"])
def test_arrays_move_to_host_memory_and_back(kind):
    device = sharding()
    host = device.with_memory_kind(kind)
    stored = jax.device_put(jnp.asarray(CUBE), host)
    assert stored.sharding.memory_kind == kind
    assert_array_equal(jax.device_put(stored, device) + 1, CUBE + 1)
    result = jax.jit(lambda x: jax.device_put(x, device) * 2, out_shardings=host)(stored)
    assert result.sharding.memory_kind == kind
    assert_array_equal(result, CUBE * 2)


@pytest.mark.parametrize("source", [np.asarray, jnp.asarray])
def test_the_driver_knows_pinned_memory_as_pinned(on_gpu, source):
    values = np.arange(1 << 20, dtype=np.float32)
    stored = jax.device_put(source(values), sharding().with_memory_kind("pinned_host"))
    address, flags = ctypes.c_void_p(stored.unsafe_buffer_pointer()), ctypes.c_uint()
    assert ctypes.CDLL("libcuda.so.1").cuMemHostGetFlags(ctypes.byref(flags), address) == 0
    assert_array_equal(jax.device_put(stored, sharding()) + 1, values + 1)


@pytest.mark.parametrize("source", [np.asarray, jnp.asarray])
def test_an_array_keeps_the_layout_that_was_asked_for(source):
    stored, returned = (Format(Layout(order), sharding()) for order in [(2, 0, 1), (1, 2, 0)])
    x = jax.device_put(source(CUBE), stored)
    assert x.format.layout.major_to_minor == (2, 0, 1)
    assert_array_equal(x, CUBE)
    assert_array_equal(x + 1, CUBE + 1)
    y = jax.jit(lambda x: x * 2, out_shardings=returned, donate_argnums=0)(x)
    assert y.format.layout.major_to_minor == (1, 2, 0)
    assert_array_equal(y, CUBE * 2)


def test_memory_statistics_follow_the_arrays():
    stats = jax.devices()[0].memory_stats
    x = jnp.ones(2**22, np.float32).block_until_ready()
    held = stats()["bytes_in_use"]
    x.delete()
    assert stats()["bytes_in_use"] <= held - 2**24
    assert stats()["peak_bytes_in_use"] >= held


def test_running_out_of_memory_is_an_exception():
    with pytest.raises(jax.errors.JaxRuntimeError, match="RESOURCE_EXHAUSTED"):
        jax.jit(lambda x: x[:, None] + x)(np.ones(2**23, np.float32)).block_until_ready()
    assert jnp.ones(3).sum() == 3


def test_transfers_beside_running_programs_disturb_nothing():
    churn = jax.jit(lambda x: jax.lax.fori_loop(0, 200, lambda _, y: y[::-1] + 1, x).sum())
    counts = np.arange(1 << 18, dtype=np.int32)
    early = jax.block_until_ready(jnp.array(counts))
    totals, uploads = [], []
    for step in range(8):
        # Each upload may get the memory that the program before it is still using.
        totals.append(churn(jnp.zeros_like(counts) + step))
        uploads.append(jnp.array(counts + step))
    assert_array_equal(early, counts)
    for step, (total, upload) in enumerate(zip(totals, uploads, strict=True)):
        assert total == (200 + step) * counts.size
        assert_array_equal(upload, counts + step)
