"""Random programs of products, exponentials and sums give the same results fused and unfused.

They are not attention, but the search for it meets them. FUSEE_TEST_SEEDS=A..B runs other seeds.
"""

import os
import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest

SEEDS = range(*map(int, os.environ.get("FUSEE_TEST_SEEDS", "0..10").split("..")))


def program(seed):
    """A function of five arrays, which is the same at each call, and their shapes."""
    draw = random.Random(seed)
    batch = draw.choice([(), (1,), (3,), (2, 2)])
    m = draw.choice([64, 70, 129])
    n, width = draw.choice([m, 65, 200]), draw.choice([8, 12, 40])
    shapes = [(*batch, m, width), (*batch[draw.randrange(2) :], n, width), (*batch, n, width)]

    def run(x, y, z, matrix, vector):
        draw = random.Random(seed + 1)
        i, j = jnp.indices((m, n))
        product = lambda a, b: jnp.einsum("...md,...nd->...mn", a, b) / width  # noqa: E731
        total = lambda f, s, axis: f(s, axis=axis, keepdims=True)  # noqa: E731
        changes = [
            lambda s, c, axis: s + matrix,
            lambda s, c, axis: s * vector[:, None],
            lambda s, c, axis: s + product(x, z) * 0.3,
            lambda s, c, axis: jnp.tanh(s),
            lambda s, c, axis: jnp.where(j - i < c, s, -3.0),
            lambda s, c, axis: jnp.where(i + c >= j, s, 0),
            lambda s, c, axis: jnp.where((i - j > c) | (vector[:, None] > 1), s, -1.0),
            lambda s, c, axis: jnp.where(i + j > c, s, s / 2),
            lambda s, c, axis: jax.nn.softmax(jnp.where(j - i <= c, s, -1e30), axis),
            lambda s, c, axis: jax.nn.softmax(s, axis),
            lambda s, c, axis: jax.nn.softmax(s, (-2, -1)) * m,
            lambda s, c, axis: s - total(jnp.mean, s, axis),
            lambda s, c, axis: jnp.exp(s - jax.lax.stop_gradient(total(jnp.max, s, axis))),
            lambda s, c, axis: jnp.exp(-s * s),
            lambda s, c, axis: s / total(jnp.sum, jnp.exp(s), axis) * n,
            lambda s, c, axis: s.reshape(-1, n).reshape(s.shape),
            lambda s, c, axis: s + s.swapaxes(-1, -2) if m == n else s,
        ]
        ends = [
            lambda s: s @ z,
            lambda s: s.swapaxes(-1, -2) @ x,
            lambda s: jnp.einsum("...nd,...mn->...dm", y, s),
            lambda s: jnp.einsum("...mn,...md->nd", s, x),
            lambda s: s.sum(-2),
            lambda s: (s * s).sum(),
        ]
        steps = [product(x, y)]
        for change in draw.choices(changes, k=draw.randint(1, 4)):
            steps.append(change(steps[-1], draw.randint(-80, 80), draw.choice([-1, -2])))
        more = [draw.choice(ends)(draw.choice(steps)) for _ in range(draw.randrange(3))]
        return [draw.choice(ends[:4])(steps[-1]), *more]

    def with_gradient(*args):
        def loss(*first):
            return sum(jnp.cos(r / r.size).sum() + r.sum() for r in run(*first, *args[3:]))

        return [*run(*args), *jax.grad(loss, (0, 1, 2))(*args[:3])]

    return draw.choice([run, with_gradient]), [*shapes, (m, n), (m,)]


@pytest.mark.parametrize("seed", SEEDS)
def test_fused_is_unfused(seed):
    run, shapes = program(seed)
    args = [np.random.default_rng(seed).normal(size=shape).astype(np.float32) for shape in shapes]
    with jax.disable_jit():
        unfused = run(*args)
        with jax.enable_x64():
            exact = [np.asarray(x) for x in run(*(x.astype(np.float64) for x in args))]
    least = 1e-5 if jax.default_backend() == "cpu" else 1e-2
    for got, plain, wanted in zip(jax.jit(run)(*args), unfused, exact, strict=True):
        # Some gradients cancel almost wholly, and are then inexact either way.
        allowed = least * (1 + np.abs(wanted).max()) + 16 * np.abs(np.asarray(plain) - wanted).max()
        np.testing.assert_allclose(got, wanted, atol=allowed)
