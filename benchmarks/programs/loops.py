"""Programs whose time goes to many trips of a loop."""

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.sparse.linalg import cg

from benchmarks.workload import Call, Inputs, Tree, workload


@workload(1e-3)
def conjugate_gradient(make: Inputs) -> Call:
    """A screened Poisson equation on a grid."""

    def operator(u: Tree) -> Tree:
        edged = jnp.pad(u, 1)
        return 4.01 * u - edged[2:, 1:-1] - edged[:-2, 1:-1] - edged[1:-1, 2:] - edged[1:-1, :-2]

    side = make.size(256, 1024)
    return lambda b: cg(operator, b, tol=0, maxiter=100)[0], (make.normal(side, side),)


@workload(0)
def life(make: Inputs) -> Call:
    def generation(_: Tree, cells: Tree) -> Tree:
        rows = cells + jnp.roll(cells, 1, 0) + jnp.roll(cells, -1, 0)
        around = rows + jnp.roll(rows, 1, 1) + jnp.roll(rows, -1, 1) - cells
        return ((around == 3) | (around == 2) & (cells == 1)).astype(cells.dtype)

    side = make.size(512, 4096)
    cells = make.integers(side, side, below=2, dtype=jnp.int8)
    return lambda cells: lax.fori_loop(0, 100, generation, cells), (cells,)


@workload(1e-2)
def mandelbrot(make: Inputs) -> Call:
    def escape(c: Tree) -> Tree:
        def inside(state: Tree) -> Tree:
            return (state[0] < 64) & (state[1].real ** 2 + state[1].imag ** 2 < 4)

        return lax.while_loop(inside, lambda state: (state[0] + 1, state[1] ** 2 + c), (0, c))[0]

    x, y = make.uniform(2, make.size(100_000, 4_000_000))
    return jax.vmap(escape), (3 * x - 2 + 1j * y,)


@workload(1e-3)
def option_paths(make: Inputs) -> Call:
    """The price of an Asian option by Monte Carlo, and its sensitivity to the volatility."""
    paths, days = make.size(4096, 262_144), 250

    def price(volatility: Tree, seed: Tree) -> Tree:
        def day(spot: Tree, key: Tree) -> Tree:
            spot *= jnp.exp(volatility * jax.random.normal(key, (paths,)) - volatility**2 / 2)
            return spot, spot

        spots = lax.scan(day, jnp.ones(paths), jax.random.split(jax.random.key(seed), days))[1]
        return jnp.maximum(spots.mean(0) - 1, 0).mean()

    return jax.value_and_grad(price), (0.01 + 0.01 * make.uniform(), make.integers(below=100))


@workload(1e-2)
def recurrent_gradient(make: Inputs) -> Call:
    """A GRU, differentiated through time."""

    def loss(weights: Tree, xs: Tree) -> Tree:
        def cell(h: Tree, x: Tree) -> Tree:
            keep, reset = jnp.split(jax.nn.sigmoid(jnp.hstack([h, x]) @ weights[0]), 2, 1)
            h = keep * h + (1 - keep) * jnp.tanh(jnp.hstack([reset * h, x]) @ weights[1])
            return h, jnp.mean(h**2)

        return lax.scan(cell, jnp.zeros_like(xs[0]), xs)[1].sum()

    width = make.size(64, 256)
    weights = make.weights(2 * width, 2 * width), make.weights(2 * width, width)
    return jax.grad(loss), (weights, make.normal(200, make.size(16, 64), width))


@workload()
def sinkhorn(make: Inputs) -> Call:
    """Optimal transport, in the domain of logarithms."""

    def potentials(cost: Tree) -> Tree:
        def sweep(_: Tree, g: Tree) -> Tree:
            f = -jax.nn.logsumexp(g - cost, 1)
            return -jax.nn.logsumexp(f[:, None] - cost, 0)

        return lax.fori_loop(0, 30, sweep, cost[0])

    points = make.size(512, 4096)
    return potentials, (20 * make.uniform(points, points),)


@workload(1e-2)
def viterbi(make: Inputs) -> Call:
    def decode(moves: Tree, evidence: Tree) -> Tree:
        def forward(best: Tree, seen: Tree) -> Tree:
            scores = best[:, None] + moves
            return scores.max(0) + seen, scores.argmax(0)

        best, origins = lax.scan(forward, evidence[0], evidence[1:])
        return lax.scan(lambda at, row: (row[at], at), best.argmax(), origins, reverse=True)[1]

    return decode, (make.normal(32, 32), make.normal(5000, 32))
