"""Several CPU devices: copies between them, and programs that span them."""

import gc
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import io_callback, serialize_executable
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

pytestmark = pytest.mark.usefixtures("on_cpu")

X = np.arange(32, dtype=np.float32).reshape(8, 4)
FLAG = "--xla_force_host_platform_device_count"


def grid(order=(0, 1, 2, 3)):
    return Mesh(np.array([jax.devices()[i] for i in order]).reshape(2, 2), ("x", "y"))


def on_each(body):
    """`body` on each device's own two rows."""
    rows = P(("x", "y"))
    return jax.jit(jax.shard_map(body, mesh=grid(), in_specs=rows, out_specs=rows, check_vma=False))


def total(x):
    return lax.psum(x, ("x", "y"))


def rank():
    return lax.axis_index(("x", "y"))


TOTALS = np.tile(X.reshape(4, 2, 4).sum(0), (4, 1))


@pytest.mark.parametrize(
    ("option", "flags", "count"), [(None, None, 1), (None, f"{FLAG}=3", 3), (2, f"{FLAG}=3", 2)]
)
def test_the_number_of_devices_is_asked_for_as_under_xla(python, option, flags, count):
    script = "print([device.id for device in jax.devices()])"
    assert python(script, JAX_NUM_CPU_DEVICES=option, XLA_FLAGS=flags) == str([*range(count)])


@pytest.mark.parametrize("count", ["0", "many"])
def test_a_wrong_number_of_devices_is_quoted(python, count):
    variables = {"JAX_NUM_CPU_DEVICES": None, "XLA_FLAGS": f"{FLAG}={count}"}
    assert f"not {count}" in python("jax.devices()", succeeds=False, **variables).replace("`", "")


def test_arrays_move_between_devices_and_programs_follow_them():
    x = jnp.asarray(X)
    for device in jax.devices():
        x = jax.device_put(x, device) + 1
        assert x.devices() == {device}
    np.testing.assert_array_equal(x, X + len(jax.devices()))


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (2, 0, 3, 1)])
@pytest.mark.parametrize("spec", [P(), P("x"), P(None, "y"), P("y", "x"), P(("y", "x"))])
def test_each_device_holds_the_tile_that_is_reported(order, spec):
    x = jax.device_put(X, NamedSharding(grid(order), spec))
    doubled, product = jax.jit(lambda x: (x * 2, x @ x.T))(x)
    for result, expected in [(doubled, X * 2), (product, X @ X.T)]:
        for shard in result.addressable_shards:
            np.testing.assert_array_equal(shard.data, expected[shard.index])


def test_pmap_sums_over_devices():
    sums = jax.pmap(lambda x: lax.psum(x, "i"), "i")(X.reshape(4, 2, 4))
    np.testing.assert_array_equal(np.reshape(sums, (8, 4)), TOTALS)


def test_groups_may_run_a_loop_for_different_numbers_of_trips():
    def body(x):
        return lax.fori_loop(0, 1 + 2 * lax.axis_index("x"), lambda _, x: lax.psum(x, "y"), x)

    np.testing.assert_array_equal(on_each(body)(np.ones(4)), [2, 2, 8, 8])


def test_a_sharded_argument_is_donated():
    x = jax.device_put(X, NamedSharding(grid(), P("x", "y"))) + 0
    result = jax.jit(lambda x: x + x.sum(), donate_argnums=0, out_shardings=x.sharding)(x)
    assert x.is_deleted()
    np.testing.assert_array_equal(result, X + X.sum())


def test_a_sharded_executable_is_serialised():
    saved = serialize_executable.serialize(on_each(total).lower(X).compile())
    np.testing.assert_array_equal(serialize_executable.deserialize_and_load(*saved)(X), TOTALS)


def test_launches_from_several_threads_do_not_block_each_other():
    def launch(order):
        sharding = NamedSharding(grid(order), P("x", "y"))
        step = jax.jit(lambda x: x - x.min() + 1, out_shardings=sharding)
        x = jax.device_put(X, sharding)
        for _ in range(200):
            x = step(x)
        return np.asarray(x)

    with ThreadPoolExecutor(3) as threads:
        for result in threads.map(launch, [(0, 1, 2, 3), (3, 2, 1, 0), (1, 3, 0, 2)]):
            np.testing.assert_array_equal(result, X + 1)


def test_one_devices_failure_reaches_the_others():
    def check(x, rank):
        if rank == 2:
            raise ValueError("the third fails")
        return x

    with pytest.raises(Exception, match="the third fails"):
        on_each(lambda x: total(jax.pure_callback(check, x, x, rank())))(X).block_until_ready()
    np.testing.assert_array_equal(on_each(total)(X), TOTALS)


def test_devices_that_skip_a_collective_give_an_error():
    program = on_each(lambda x: lax.cond(rank() == 0, total, lambda x: x, x))
    with pytest.raises(Exception, match="different paths"):
        program(X).block_until_ready()


def test_a_program_with_no_results_calls_back_on_each_device():
    seen = []

    def body(x):
        jax.debug.callback(lambda x: seen.append(int(x[0, 0])), x)

    on_each(body)(X)
    assert sorted(seen) == [0, 8, 16, 24]


def test_a_callback_may_run_a_sharded_program():
    inner = on_each(total)

    def body(x):
        return total(io_callback(lambda x: x + np.asarray(inner(X))[:2], x, total(x)))

    np.testing.assert_array_equal(on_each(body)(X), 8 * TOTALS)


def test_a_callback_does_not_see_the_callers_mesh():
    with jax.set_mesh(grid()):
        result = on_each(lambda x: io_callback(lambda x: x + 1, x, x))(X)
    np.testing.assert_array_equal(result, X + 1)


def test_a_loop_goes_on_while_any_device_is_wanted_and_then_stops():
    def loop(trips):
        def step(state):
            return state[0] + 1, total(state[1]) / 4

        return on_each(lambda x: lax.while_loop(lambda s: s[0] != trips, step, (0.0, x))[1])

    one = loop(3000)(X).addressable_data(1)
    gc.collect()
    np.testing.assert_array_equal(one, TOTALS[:2] / 4)
    loop(-1)(X)
    gc.collect()
    np.testing.assert_array_equal(on_each(total)(X), TOTALS)


def test_the_text_of_a_sharded_program_is_what_each_device_runs():
    def body(x):
        def step(carry, row):
            return lax.cond(row[0] > 2, jnp.sin, jnp.sort, carry @ jnp.outer(row, row)), row[::-1]

        total, rows = lax.scan(step, x[0], x)
        return lax.psum(total, "x") + jnp.pad(jnp.cumsum(rows, 1), ((1, 0), (0, 0))).sum(0) + x

    text = on_each(body).lower(X).compile().as_text()
    assert "f32[2,4]" in text
    assert "f32[8,4]" not in text
    assert all(word in text for word in ["while(", "conditional(", "sort(", "dot(", "all-"])


@pytest.mark.parametrize("count", [1, 4])
def test_a_program_with_a_sharding_constraint_has_a_text(count):
    rows = NamedSharding(Mesh(jax.devices()[:count], "x"), P("x"))
    f = jax.jit(lambda x: lax.with_sharding_constraint(x.astype(jnp.float8_e4m3fn) * 2, rows) > 1)
    assert "multiply(" in f.lower(X).compile().as_text()
