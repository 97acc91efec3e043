"""Trains a small GPT-2 on one device, then data-parallel, then fully sharded.

The three runs share one training step. All that differs is how its arguments lie across the
devices. Run it as it is for four devices in one process, or under `mpirun -n 4` for one in each of
four processes.
"""

import argparse
import os
import statistics
import sys
from dataclasses import dataclass
from functools import partial
from time import perf_counter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

HEAD_WIDTH = 64
TOLERANCE = 1e-4
"""How far a loss may be from one device's, as a share of it. Sums run in another order."""

Tree = Any


@dataclass(frozen=True)
class Config:
    """The sizes of the model and of a batch."""

    layers: int
    width: int
    vocabulary: int
    length: int
    batch: int


SIZES = {"tiny": Config(1, 64, 256, 16, 8), "small": Config(4, 256, 8192, 128, 8)}


def draw_params(config: Config) -> Tree:
    """The same weights in every process."""
    random, width = np.random.default_rng(0), config.width

    def normal(*shape: int, scale: float = 0.02) -> Tree:
        return scale * random.standard_normal(shape, np.float32)

    def norm() -> Tree:
        return 1 + normal(width), normal(width)

    def dense(inputs: int, outputs: int) -> Tree:
        return normal(inputs, outputs, scale=inputs**-0.5), normal(outputs)

    def block() -> Tree:
        attention = {"norm1": norm(), "qkv": dense(width, 3 * width), "out": dense(width, width)}
        perceptron = {"up": dense(width, 4 * width), "down": dense(4 * width, width)}
        return {**attention, "norm2": norm(), **perceptron}

    return {
        "tokens": normal(config.vocabulary, width),
        "positions": normal(config.length, width),
        "blocks": [block() for _ in range(config.layers)],
        "norm": norm(),
    }


def loss_of(params: Tree, tokens: Array) -> Array:
    """The mean cross-entropy of each next token."""

    def norm(weights: Tree, x: Array) -> Array:
        unit = (x - x.mean(-1, keepdims=True)) * lax.rsqrt(x.var(-1, keepdims=True) + 1e-5)
        return jnp.asarray(unit * weights[0] + weights[1])

    def dense(weights: Tree, x: Array) -> Array:
        return jnp.asarray(x @ weights[0] + weights[1])

    x = params["tokens"][tokens[:, :-1]] + params["positions"]
    for block in params["blocks"]:
        heads = dense(block["qkv"], norm(block["norm1"], x)).reshape(*x.shape[:2], -1, HEAD_WIDTH)
        q, k, v = jnp.split(heads, 3, axis=2)
        mixed = jax.nn.dot_product_attention(q, k, v, is_causal=True)
        x = x + dense(block["out"], mixed.reshape(x.shape))
        x = x + dense(block["down"], jax.nn.gelu(dense(block["up"], norm(block["norm2"], x))))
    logits = norm(params["norm"], x) @ params["tokens"].T
    right = jnp.take_along_axis(logits, tokens[:, 1:, None], axis=-1)[..., 0]
    return jnp.mean(jax.nn.logsumexp(logits, axis=-1) - right)


def train_step(state: Tree, tokens: Array, count: Array) -> tuple[Tree, Array]:
    """Step number `count` of AdamW, with the gradient clipped to a norm of one."""
    params, means, squares = state
    loss, grads = jax.value_and_grad(loss_of)(params, tokens)
    length = jnp.sqrt(sum(jnp.sum(grad**2) for grad in jax.tree.leaves(grads)))
    grads = jax.tree.map(lambda grad: grad / jnp.maximum(length, 1), grads)
    means = jax.tree.map(lambda mean, grad: 0.9 * mean + 0.1 * grad, means, grads)
    squares = jax.tree.map(lambda square, grad: 0.95 * square + 0.05 * grad**2, squares, grads)

    def update(param: Array, mean: Array, square: Array) -> Array:
        step = mean / (1 - 0.9**count) / (jnp.sqrt(square / (1 - 0.95**count)) + 1e-6)
        return param - 1e-3 * (step + 0.01 * param)

    return (jax.tree.map(update, params, means, squares), means, squares), loss


@dataclass(frozen=True)
class Run:
    """What one way of training gave."""

    losses: list[float]
    seconds: float
    """The median time of a step."""
    state_bytes: int
    """The parameters and the optimiser's state, on one device."""


def train(config: Config, steps: int, devices: list[Any], shards_state: bool) -> Run:
    """Trains with each batch cut among `devices`, and the state too if it `shards_state`."""
    mesh = Mesh(np.array(devices), "devices")
    cut, whole = NamedSharding(mesh, P("devices")), NamedSharding(mesh, P())
    of_state = cut if shards_state else whole

    def place(sharding: NamedSharding, x: Tree) -> Array:
        return jax.make_array_from_callback(x.shape, sharding, lambda index: x[index].copy())

    params = draw_params(config)
    zeros = jax.tree.map(np.zeros_like, params)
    state = jax.tree.map(partial(place, of_state), (params, zeros, zeros))
    batch = np.random.default_rng(1).integers(
        0, config.vocabulary, (config.batch, config.length + 1)
    )
    tokens = place(cut, batch.astype(np.int32))

    step = jax.jit(train_step, out_shardings=(of_state, whole), donate_argnums=0)
    losses, seconds = [], []
    for count in range(1, steps + 1):
        start = perf_counter()
        state, loss = jax.block_until_ready(step(state, tokens, np.float32(count)))
        seconds.append(perf_counter() - start)
        losses.append(float(loss))
    held = sum(x.addressable_shards[0].data.nbytes for x in jax.tree.leaves(state))
    return Run(losses, statistics.median(seconds), held)


def main() -> int:
    """Trains in each way, and returns the exit status."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--platform", default="fusee", help="fusee or fusee_cuda; XLA's is cpu")
    parser.add_argument("--devices", type=int, default=4, help="CPU devices, in one process")
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--size", choices=SIZES, default="small")
    parser.add_argument("--coordinator", default="localhost:29500", help="where process 0 listens")
    options = parser.parse_args()

    jax.config.update("jax_platforms", options.platform)
    # What Open MPI's launcher sets, and what MPICH's does.
    launcher = next((n for n in ("OMPI_COMM_WORLD", "PMI") if f"{n}_SIZE" in os.environ), None)
    if launcher:
        size, rank = (int(os.environ[f"{launcher}_{name}"]) for name in ("SIZE", "RANK"))
        address = options.coordinator
        jax.distributed.initialize(address, size, rank, coordinator_bind_address=address)
    else:
        jax.config.update("jax_num_cpu_devices", options.devices)

    run = partial(train, SIZES[options.size], options.steps)
    alone = run(jax.local_devices()[:1], False)
    runs = {
        "one device": alone,
        "data-parallel": run(jax.devices(), False),
        "fully sharded": run(jax.devices(), True),
    }
    agree = all(np.allclose(r.losses, alone.losses, TOLERANCE, 0) for r in runs.values())
    if jax.process_index() == 0:
        print(f"devices: {jax.device_count()}, processes: {jax.process_count()}")
        print(f"{'':14}{'first loss':>12}{'last loss':>12}{'step (ms)':>12}{'state held':>12}")
        for name, r in runs.items():
            losses = f"{r.losses[0]:12.5f}{r.losses[-1]:12.5f}"
            print(
                f"{name:14}{losses}{r.seconds * 1e3:12.1f}{r.state_bytes / alone.state_bytes:12.0%}"
            )
        print(f"The losses {'match' if agree else 'DIFFER from'} one device's.")
    return 0 if agree else 1


if __name__ == "__main__":
    sys.exit(main())
