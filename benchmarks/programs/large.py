"""Programs of about 20,000 operations, for their compile time. XLA takes minutes on them."""

import jax
import jax.numpy as jnp

from benchmarks.workload import Call, Inputs, Tree, workload

OPERATIONS = 20_000


@workload(1e-3)
def chain(make: Inputs) -> Call:
    """Each operation needs the one before it, and no two constants are equal."""

    def iterate(x: Tree, y: Tree) -> Tree:
        for step in range(OPERATIONS // 5):
            x = jnp.tanh(x * (0.5 + step * 1e-5) + y)
        return x

    return iterate, (make.normal(64, 64), make.normal(64, 64))


@workload(1e-3)
def wide(make: Inputs) -> Call:
    """An optimiser step over thousands of arrays, of fifty shapes."""

    def update(weight: Tree, slope: Tree) -> Tree:
        return weight - 0.01 * slope / (jnp.sqrt(jnp.mean(slope**2)) + 1e-8)

    weights = [make.normal(8 + number % 50, 16) for number in range(OPERATIONS // 10)]
    slopes = [make.normal(*weight.shape) for weight in weights]
    return lambda *trees: jax.tree.map(update, *trees), (weights, slopes)


@workload(1e-3)
def layers(make: Inputs) -> Call:
    """The gradient of a deep residual network, unrolled."""

    def loss(weights: Tree, x: Tree) -> Tree:
        for weight in weights:
            x += 0.05 * jnp.tanh((x - x.mean(-1, keepdims=True)) @ weight)
        return jnp.mean(x**2)

    weights = [make.weights(64, 64) for _ in range(OPERATIONS // 32)]
    return jax.grad(loss), (weights, make.normal(32, 64))


@workload(1e-3)
def calls(make: Inputs) -> Call:
    """Thousands of small functions, each called once."""

    def relax(x: Tree, y: Tree) -> Tree:
        for step in range(OPERATIONS // 10):
            rate = 0.25 + step * 1e-5
            x = jax.jit(lambda x, y, rate=rate: jnp.maximum((x * rate + y).T, x) / 2 - y)(x, y)
        return x

    return relax, (make.normal(64, 64), make.normal(64, 64))
