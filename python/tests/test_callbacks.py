"""Python callbacks, and the effects that are built on them."""

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from jax import lax
from jax.experimental import checkify, io_callback
from numpy.testing import assert_array_equal

X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.mark.parametrize("dtype", [np.float32, np.bool_, ml_dtypes.bfloat16, ml_dtypes.int4])
def test_a_pure_callback_takes_and_gives_arrays_of_any_layout(dtype):
    x = X.astype(dtype)

    def call(x):
        shapes = (x.T, x[:0], x[0, 1])
        return jax.pure_callback(lambda a: (np.asarray(a).T, a[:0], a[0, 1]), shapes, x)

    for got, wanted in zip(jax.jit(call)(x), (x.T, x[:0], x[0, 1]), strict=True):
        assert_array_equal(got, wanted, strict=True)


def test_ordered_callbacks_keep_their_order_through_loops_and_calls():
    seen = []

    @jax.jit
    def count(start):
        note = lambda i, _: io_callback(seen.append, None, i, ordered=True)  # noqa: E731
        lax.fori_loop(start, start + 3, note, None)

    count(0)
    count(3)
    jax.effects_barrier()
    assert [int(i) for i in seen] == list(range(6))


def test_a_callback_in_an_untaken_branch_is_not_called(capsys):
    report = jax.jit(lambda x: lax.cond(x > 0, lambda: jax.debug.print("{}", x), lambda: None))
    report(-1)
    report(7)
    jax.effects_barrier()
    assert capsys.readouterr().out == "7\n"


def test_a_callback_may_run_long_programs_with_callbacks_of_their_own():
    def inner(x):
        doubled = lax.while_loop(lambda v: v.max() < 100, lambda v: v * 2, jnp.asarray(x))
        return np.asarray(jax.jit(lambda v: jax.pure_callback(np.negative, v, v))(doubled))

    assert_array_equal(jax.jit(lambda x: jax.pure_callback(inner, x, x))(X), X * -32)


def test_an_exception_in_a_callback_reaches_the_caller():
    def fail(x):
        raise ValueError("no such luck")

    with pytest.raises(Exception, match="ValueError: no such luck"):
        jax.jit(lambda x: jax.pure_callback(fail, x, x) + 1)(X).block_until_ready()
    assert_array_equal(jnp.asarray(X) + 1, X + 1)


def test_checkify_reports_a_failed_check():
    def checked(x):
        checkify.check(x > 0, "{} is not positive", x)

    assert "-2 is not positive" in jax.jit(checkify.checkify(checked))(-2)[0].get()
