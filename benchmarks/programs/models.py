"""Neural networks, as a user would write them."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from benchmarks.workload import Call, Inputs, Tree, workload


def normalise(x: Tree) -> Tree:
    wide = x.astype(jnp.float32)
    return (wide * lax.rsqrt(jnp.mean(wide**2, -1, keepdims=True) + 1e-6)).astype(x.dtype)


def gradient(network: Callable[..., Tree]) -> Callable[..., Tree]:
    return jax.grad(lambda *args: jnp.mean(network(*args).astype(jnp.float32) ** 2))


def dense_pair(make: Inputs, outer: int, inner: int) -> Tree:
    return make.weights(outer, inner), make.normal(inner), make.weights(inner, outer)


def perceptron(weights: Tree, x: Tree) -> Tree:
    return jax.nn.gelu(x @ weights[0] + weights[1]) @ weights[2]


def rotate(x: Tree) -> Tree:
    half = x.shape[-1] // 2
    angles = jnp.arange(x.shape[1])[:, None, None] * 1e4 ** (-jnp.arange(half) / half)
    a, b, cos, sin = x[..., :half], x[..., half:], jnp.cos(angles), jnp.sin(angles)
    return jnp.concatenate([a * cos - b * sin, a * sin + b * cos], -1).astype(x.dtype)


def llama(layers: Tree, x: Tree) -> Tree:
    for *projections, out, gate, up, down in layers:
        q, k, v = ((normalise(x) @ w).reshape(*x.shape[:2], -1, 64) for w in projections)
        attended = jax.nn.dot_product_attention(rotate(q), rotate(k), v, is_causal=True)
        x += attended.reshape(x.shape) @ out
        x += (jax.nn.silu(normalise(x) @ gate) * (normalise(x) @ up)) @ down
    return x


def llama_inputs(make: Inputs, dtype: Tree) -> Tree:
    wide = make.size(512, 2048)
    shapes = [(wide, wide), (wide, wide // 4), (wide, wide // 4), (wide, wide)]
    shapes += [(wide, 3 * wide), (wide, 3 * wide), (3 * wide, wide)]
    layers = [[make.weights(*shape, dtype=dtype) for shape in shapes] for _ in range(2)]
    return layers, make.normal(make.size(1, 4), make.size(384, 2048), wide, dtype=dtype)


@workload(3e-2)
def llama_bf16(make: Inputs) -> Call:
    return llama, llama_inputs(make, jnp.bfloat16)


@workload(1e-3)
def llama_gradient(make: Inputs) -> Call:
    return gradient(llama), llama_inputs(make, jnp.float32)


@workload(1e-3)
def mixer_gradient(make: Inputs) -> Call:
    def mixer(layers: Tree, x: Tree) -> Tree:
        for across, within in layers:
            x += perceptron(across, normalise(x).mT).mT
            x += perceptron(within, normalise(x))
        return x.mean(1)

    wide = make.size(128, 512)
    layers = [(dense_pair(make, 196, wide), dense_pair(make, wide, 4 * wide)) for _ in range(4)]
    return gradient(mixer), (layers, make.normal(make.size(4, 128), 196, wide))


@workload(1e-3)
def selective_scan(make: Inputs) -> Call:
    """A state-space layer whose decay depends on its input."""

    def layer(weights: Tree, rates: Tree, x: Tree) -> Tree:
        step, write, read = (x @ w for w in weights)
        step = jax.nn.softplus(step)[..., None]
        terms = jnp.exp(-step * rates), step * x[..., None] * write[:, None]
        states = lax.associative_scan(lambda a, b: (a[0] * b[0], a[1] * b[0] + b[1]), terms)[1]
        return jnp.einsum("tcs,ts->tc", states, read) * jax.nn.silu(x)

    wide = make.size(128, 1024)
    weights = [make.weights(wide, count) for count in (wide, 16, 16)]
    return layer, (weights, make.uniform(wide, 16), make.normal(make.size(1024, 4096), wide))


@workload(1e-3)
def unet(make: Inputs) -> Call:
    def block(filters: Tree, x: Tree) -> Tree:
        x = lax.conv_general_dilated(x, filters, (1, 1), "SAME", None, None, layout)
        groups = jax.nn.standardize(x.reshape(*x.shape[:3], 8, -1), (1, 2, 4))
        return jax.nn.silu(groups.reshape(x.shape))

    def network(levels: Tree, x: Tree) -> Tree:
        if not levels:
            return x
        skip = block(levels[0][0], x)
        pooled = lax.reduce_window(skip, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
        below = jax.image.resize(network(levels[1:], pooled), skip.shape, "nearest")
        return block(levels[0][1], jnp.concatenate([skip, below], -1))

    layout, wide, side = ("NHWC", "HWIO", "NHWC"), make.size(16, 64), make.size(64, 128)
    widths = [wide, 2 * wide, 4 * wide]
    levels = [(make.weights(3, 3, n, 2 * n), make.weights(3, 3, 4 * n, n)) for n in widths]
    return network, (levels, make.normal(make.size(4, 32), side, side, wide))


@workload(1e-3)
def vision_transformer(make: Inputs) -> Call:
    def network(embedding: Tree, token: Tree, layers: Tree, images: Tree) -> Tree:
        count = len(images)
        patches = images.reshape(count, 14, 16, 14, 16, 3).swapaxes(2, 3).reshape(count, 196, -1)
        x = jnp.concatenate([jnp.tile(token, (count, 1, 1)), patches @ embedding], 1)
        for projection, out, hidden in layers:
            q, k, v = jnp.unstack(
                (normalise(x) @ projection).reshape(count, 197, 3, -1, 64), axis=2
            )
            weights = jax.nn.softmax(jnp.einsum("bqhd,bkhd->bhqk", q, k) / 8)
            x += jnp.einsum("bhqk,bkhd->bqhd", weights, v).reshape(x.shape) @ out
            x += perceptron(hidden, normalise(x))
        return x[:, 0]

    wide = make.size(192, 768)
    layers = [
        (make.weights(wide, 3 * wide), make.weights(wide, wide), dense_pair(make, wide, 4 * wide))
        for _ in range(6)
    ]
    images = make.normal(make.size(4, 64), 224, 224, 3)
    return network, (make.weights(768, wide), make.normal(wide), layers, images)
