"""Programs of a few passes over large arrays."""

import jax
import jax.numpy as jnp
from jax import lax

from benchmarks.workload import Call, Inputs, Tree, workload


@workload()
def adam(make: Inputs) -> Call:
    """One optimiser step, with the gradient clipped by its norm over all tensors."""

    def step(tensors: Tree) -> Tree:
        norm = jnp.sqrt(sum(jnp.vdot(slope, slope) for *_, slope in tensors))
        updated = []
        for weight, mean, variance, slope in tensors:
            slope = slope / jnp.maximum(norm, 1)
            mean, variance = 0.9 * mean + 0.1 * slope, 0.99 * variance + 0.01 * slope**2
            updated.append((weight - 1e-3 * mean / (jnp.sqrt(variance) + 1e-8), mean, variance))
        return updated

    width = make.size(256, 2048)
    shapes = [(width, 3 * width), (3 * width,), (3 * width, width), (width,)] * 4
    return step, ([[make.uniform(*shape) for _ in range(4)] for shape in shapes],)


@workload()
def cross_entropy(make: Inputs) -> Call:
    def loss(logits: Tree, labels: Tree) -> Tree:
        return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1).mean()

    rows, classes = make.size(256, 4096), 32000
    labels = make.integers(rows, below=classes)
    return jax.value_and_grad(loss), (make.normal(rows, classes), labels)


@workload(2e-2)
def gated_norm_bf16(make: Inputs) -> Call:
    """The gradient of an RMS norm and a SiLU gate."""

    def energy(x: Tree, gate: Tree, scale: Tree) -> Tree:
        wide = x.astype(jnp.float32)
        normal = wide * lax.rsqrt(jnp.mean(wide**2, -1, keepdims=True) + 1e-6) * scale
        return jnp.sum((normal.astype(x.dtype) * jax.nn.silu(gate)).astype(jnp.float32) ** 2)

    x, gate = (make.normal(make.size(2048, 32768), 2048, dtype=jnp.bfloat16) for _ in range(2))
    return jax.grad(energy, (0, 1, 2)), (x, gate, make.uniform(2048))


@workload()
def graph_attention(make: Inputs) -> Call:
    """Messages along random edges, weighted by a softmax over each node's own."""

    def layer(features: Tree, senders: Tree, receivers: Tree) -> Tree:
        nodes, messages = len(features), features[senders]
        scores = jnp.sum(messages * features[receivers], -1) / 8
        weights = jnp.exp(scores - jax.ops.segment_max(scores, receivers, nodes)[receivers])
        weights /= jax.ops.segment_sum(weights, receivers, nodes)[receivers]
        return jax.ops.segment_sum(messages * weights[:, None], receivers, nodes)

    nodes = make.size(10_000, 200_000)
    edges = [make.integers(12 * nodes, below=nodes) for _ in range(2)]
    return layer, (make.normal(nodes, 64), *edges)


@workload()
def histogram(make: Inputs) -> Call:
    """Equalises the levels of an image."""

    def equalise(image: Tree) -> Tree:
        below = jnp.cumsum(jnp.bincount(image.ravel().astype(jnp.int32), length=256))
        return (below // (image.size // 255 + 1)).astype(jnp.uint8)[image]

    side = make.size(1500, 4000)
    return equalise, (make.integers(side, side, below=256, dtype=jnp.uint8),)


@workload(1e-3)
def image_resize(make: Inputs) -> Call:
    def prepare(images: Tree) -> Tree:
        small = jax.image.resize(images / 255, (len(images), 224, 224, 3), "bilinear")
        return (small - small.mean((1, 2), keepdims=True)) / small.std((1, 2), keepdims=True)

    return prepare, (make.integers(make.size(4, 128), 480, 640, 3, below=256, dtype=jnp.uint8),)


@workload(1e-3)
def kmeans(make: Inputs) -> Call:
    def step(points: Tree, centres: Tree) -> Tree:
        nearest = jnp.sum((points[:, None] - centres) ** 2, -1).argmin(1)
        sums = jnp.zeros_like(centres).at[nearest].add(points)
        return sums / jnp.maximum(jnp.bincount(nearest, length=len(centres)), 1)[:, None]

    return step, (make.uniform(make.size(50_000, 2_000_000), 16), make.uniform(64, 16))


@workload()
def nbody(make: Inputs) -> Call:
    def accelerations(positions: Tree, masses: Tree) -> Tree:
        gaps = positions - positions[:, None]
        pulls = masses * (jnp.sum(gaps**2, -1) + 1e-2) ** -1.5
        return jnp.sum(gaps * pulls[..., None], 1)

    bodies = make.size(2048, 16384)
    return accelerations, (make.normal(bodies, 3), make.uniform(bodies))


@workload(1e-3)
def nearest_neighbours(make: Inputs) -> Call:
    def search(queries: Tree, corpus: Tree) -> Tree:
        corpus /= jnp.linalg.norm(corpus, axis=1, keepdims=True)
        return lax.top_k(queries @ corpus.T, 10)[0]

    return search, (make.normal(256, 64), make.normal(make.size(20_000, 500_000), 64))


@workload(1e-3)
def rigid_bodies(make: Inputs) -> Call:
    """Angular accelerations of many bodies: products and solves of order three."""

    def spin(shape: Tree, speed: Tree, torque: Tree) -> Tree:
        inertia = shape @ shape.T + jnp.eye(3)
        return jnp.linalg.solve(inertia, torque - jnp.cross(speed, inertia @ speed))

    bodies = make.size(50_000, 1_000_000)
    return jax.vmap(spin), (make.normal(bodies, 3, 3), *make.normal(2, bodies, 3))


@workload()
def sobel(make: Inputs) -> Call:
    """A blur, the length of its gradient, and the greatest of each neighbourhood."""

    def edges(image: Tree) -> Tree:
        for axis in (0, 1):
            image = (jnp.roll(image, 1, axis) + 2 * image + jnp.roll(image, -1, axis)) / 4
        strength = jnp.hypot(*jnp.gradient(image))
        return lax.reduce_window(strength, -jnp.inf, lax.max, (3, 3), (2, 2), "SAME")

    return edges, (make.uniform(make.size(1080, 8640), make.size(1920, 7680)),)
