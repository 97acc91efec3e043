"""Sharded programs divide their work and their memory, and give what one device gives."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental.layout import Format, Layout
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

pytestmark = pytest.mark.usefixtures("on_cpu")

RANDOM = np.random.default_rng(0)


def lying(*cuts):
    return NamedSharding(Mesh(np.array(jax.devices()).reshape(2, 2), ("x", "y")), P(*cuts))


def line():
    return Mesh(np.array(jax.devices()), "i")


@pytest.mark.parametrize(
    "cuts",
    [
        [(), (), (("x", "y"),)],
        [(("x", "y"),), (None, ("x", "y")), (("x", "y"),)],
        [(None, "y"), (None, None, "y"), ("x",)],
    ],
    ids=["data", "fully", "tensor"],
)
def test_a_training_step_is_divided(cuts):
    def loss(table, layers, tokens):
        x, _ = lax.scan(lambda x, w: (x + jnp.tanh(x @ w), None), table[tokens], layers)
        return jnp.mean(jnp.sort(x * x, axis=-1)[:, -3:])

    args = (
        RANDOM.standard_normal((256, 64), np.float32),
        RANDOM.standard_normal((3, 64, 64), np.float32) / 8,
        RANDOM.integers(0, 256, 4096, np.int32),
    )
    step = jax.jit(jax.grad(loss, (0, 1)))
    placed = jax.device_put(args, tuple(lying(*cut) for cut in cuts))
    alone, divided = (step.lower(*given).compile() for given in (args, placed))
    for result, expected in zip(divided(*placed), alone(*args), strict=True):
        np.testing.assert_allclose(result, expected, atol=1e-4)
    whole, part = (one.memory_analysis().temp_size_in_bytes for one in (alone, divided))
    assert part < whole / 2


def test_a_large_sum_has_the_bits_of_adding_the_members_in_order():
    x = RANDOM.standard_normal((4, 50_001), np.float32)
    total = jax.shard_map(lambda x: lax.psum(x, "i"), mesh=line(), in_specs=P("i"), out_specs=P())
    for shard in jax.jit(total)(x).addressable_shards:
        np.testing.assert_array_equal(shard.data[0], x[0] + x[1] + x[2] + x[3])


def test_a_sum_of_narrow_floats_is_rounded_once():
    x = jax.device_put(jnp.array([256, 1] * 3 + [-768, 0], jnp.bfloat16), lying(("x", "y")))
    assert jax.jit(lambda x: lax.reduce(x, jnp.bfloat16(0), lax.add, [0]))(x) == 3
    assert jax.jit(lambda x: x @ jnp.ones_like(x))(x) == 3


def test_the_other_axes_of_a_manual_computation_are_partitioned():
    x = RANDOM.standard_normal((8, 16), np.float32)

    def body(x):
        return lax.psum(jnp.cumsum(x, 0), "x") - x.max(1, keepdims=True)

    mesh = lying().mesh
    mapped = jax.shard_map(body, mesh=mesh, in_specs=P("x"), out_specs=P("x"), axis_names={"x"})
    result = jax.jit(mapped)(jax.device_put(x, lying("x", "y")))
    sums = np.tile(x.reshape(2, 4, 16).cumsum(1).sum(0), (2, 1))
    np.testing.assert_allclose(result, sums - x.max(1, keepdims=True), atol=1e-5)
    assert result.addressable_shards[0].data.shape == (4, 8)


def test_tiles_may_be_column_major():
    x = np.arange(48, dtype=np.float32).reshape(8, 6)
    columns = Format(Layout(major_to_minor=(1, 0)), lying("x", "y"))
    stored = jax.jit(lambda x: x + 1, out_shardings=columns)(x)
    assert stored.format.layout.major_to_minor == (1, 0)
    np.testing.assert_array_equal(stored, x + 1)
    sums = jax.jit(lambda x: x.sum(0), in_shardings=columns)(stored)
    np.testing.assert_array_equal(sums, (x + 1).sum(0))


def test_ragged_slices_reach_their_places():
    sizes = np.array([[1, 0, 2, 1], [0, 0, 0, 3], [2, 2, 0, 0], [1, 1, 1, 1]], np.int32)
    starts, places = sizes.cumsum(1) - sizes, sizes.cumsum(0) - sizes
    rows, expected = np.arange(32).reshape(4, 4, 2), np.full((4, 6, 2), -1)
    for (source, target), size in np.ndenumerate(sizes):
        start, place = starts[source, target], places[source, target]
        expected[target, place : place + size] = rows[source, start : start + size]

    def body(*args):
        return lax.ragged_all_to_all(*(arg[0] for arg in args), axis_name="i")[None]

    mapped = jax.shard_map(body, mesh=line(), in_specs=P("i"), out_specs=P("i"), check_vma=False)
    result = jax.jit(mapped)(rows, np.full((4, 6, 2), -1), starts, sizes, places, sizes.T)
    np.testing.assert_array_equal(result, expected)
