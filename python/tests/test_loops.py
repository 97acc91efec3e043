"""Loops that the planner restructures."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("batched", [False, True])
def test_the_gradient_of_a_gated_scan_is_that_of_the_unrolled_loop(reverse, batched):
    def cell(state, x):
        gate = jax.nn.sigmoid(state[::-1] + x)
        state = gate * state + jnp.tanh(x - state) * (1 - gate)
        return state, jax.nn.relu(state)

    def gradient(unroll):
        def loss(start, xs):
            last, ys = jax.lax.scan(cell, start, xs, reverse=reverse, unroll=unroll)
            return last.sum() + jnp.square(ys).sum()

        function = jax.grad(loss, argnums=(0, 1))
        return jax.jit(jax.vmap(function) if batched else function)(start, xs)

    random, batch = np.random.default_rng(0), (5,) if batched else ()
    start = random.standard_normal((*batch, 37), np.float32)
    xs = random.standard_normal((*batch, 12, 37), np.float32)
    for looped, unrolled in zip(gradient(1), gradient(True), strict=True):
        np.testing.assert_allclose(looped, unrolled, rtol=1e-4, atol=1e-5)
