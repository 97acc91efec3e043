"""Attention, however it is written, is right and stores no score matrix."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest


def softmax_of(change, softmax=jax.nn.softmax):
    """Attention over `[batch, position, head, element]`, with `change` applied to its scores."""

    def attend(q, k, v):
        scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) / q.shape[-1] ** 0.5
        rows, columns = jnp.arange(q.shape[1])[:, None], jnp.arange(k.shape[1])
        return jnp.einsum("bhqk,bkhd->bqhd", softmax(change(scores, rows, columns)), v)

    return attend


def masked(test, fill=None):
    return softmax_of(
        lambda s, i, j: jnp.where(test(i, j), s, jnp.finfo(s.dtype).min if fill is None else fill)
    )


def stored(values):
    return jax.lax.optimization_barrier(values)


def with_dropout(scores):
    keep = stored(jnp.arange(scores.shape[-1]) % 3 + jnp.arange(scores.shape[-2])[:, None] % 5 != 2)
    return jnp.where(keep, jax.nn.softmax(scores) / 0.8, 0)


def by_logsumexp(scores):
    return jnp.exp(scores - jax.nn.logsumexp(scores, -1, keepdims=True))


def only_where(scores):
    rows, columns = jnp.indices(scores.shape[-2:])
    return jax.nn.softmax(scores, where=columns < rows - 5)


def grouped(q, k, v):
    return jax.nn.dot_product_attention(q, k[:, :, :1], v[:, :, :1], is_causal=True)


def heads_in_the_batch(q, k, v):
    q3, k3, v3 = (x.swapaxes(1, 2).reshape(-1, x.shape[1], x.shape[3]) for x in (q, k, v))
    weights = jax.nn.softmax(q3 @ k3.swapaxes(1, 2) / 8)
    return (weights @ v3).reshape(q.shape[0], q.shape[2], q.shape[1], -1).swapaxes(1, 2)


FORMS = {
    "plain": jax.nn.dot_product_attention,
    "causal": lambda *qkv: jax.nn.dot_product_attention(*qkv, is_causal=True),
    "window": lambda *qkv: jax.nn.dot_product_attention(*qkv, local_window_size=(70, 20)),
    "grouped": grouped,
    "infinite mask": masked(lambda i, j: j <= i + 3, -jnp.inf),
    "masked at first": masked(lambda i, j: stored(j) >= 70, -jnp.inf),
    "wholly masked rows": masked(lambda i, j: j < i - 40),
    "padded on the left": masked(lambda i, j: (j <= i) & stored(j >= 9)),
    "mild mask": masked(lambda i, j: j <= i, -2.0),
    "bias": softmax_of(lambda s, i, j: s + stored(jnp.cos(i * 3.0 + j).astype(s.dtype))),
    "distances": softmax_of(lambda s, i, j: s - (jnp.abs(i - j) / 64).astype(s.dtype)),
    "capped": softmax_of(lambda s, i, j: 2 * jnp.tanh(s / 2)),
    "dropout": softmax_of(lambda s, i, j: s, with_dropout),
    "rows that see nothing": softmax_of(lambda s, i, j: s, only_where),
    "logsumexp": softmax_of(lambda s, i, j: s, by_logsumexp),
    "heads in the batch": heads_in_the_batch,
}


def with_gradients(attend):
    def run(q, k, v, cotangent):
        result, pull_back = jax.vjp(attend, q, k, v)
        return result, *pull_back(cotangent)

    return run


def shapes(queries, keys, width):
    return [(2, length, 2, width) for length in (queries, keys, keys, queries)]


def check(attend, dtype, sizes):
    rng = np.random.default_rng(0)
    args = [rng.normal(size=shape).astype(dtype) for shape in shapes(*sizes)]
    got = jax.jit(with_gradients(attend))(*args)
    # One operation at a time, nothing is fused.
    with jax.disable_jit(), jax.default_matmul_precision("highest"):
        wanted = with_gradients(attend)(*(x.astype(np.float32) for x in args))
    rounds = dtype != np.float32 or jax.default_backend() != "cpu"
    tolerance = {jnp.bfloat16: 2e-2}.get(dtype, 3e-3 if rounds else 1e-5)
    if dtype == jnp.bfloat16 and attend is FORMS["logsumexp"]:
        # The program's own rounding of that shift costs 2.3e-2 unfused.
        tolerance = 3e-2
    for x, y in zip(got, wanted, strict=True):
        x, y = np.asarray(x, np.float64), np.asarray(y, np.float64)
        assert np.abs(x - y).max() <= tolerance * np.abs(y).max()


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "dtype, sizes", [(np.float32, (150, 203, 24)), (jnp.bfloat16, (256, 256, 64))]
)
def test_results_and_gradients(form, dtype, sizes):
    check(FORMS[form], dtype, sizes)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("sizes", [(130, 130, 8), (129, 65, 80), (200, 100, 128)])
def test_other_sizes(dtype, sizes):
    check(FORMS["infinite mask"], dtype, sizes)


@pytest.mark.parametrize("queries, key_heads", [(1, 8), (1, 2), (5, 8)])
def test_a_few_queries_over_a_cache(queries, key_heads):
    rng = np.random.default_rng(0)
    sizes = [(queries, 8), (300, key_heads), (300, key_heads)]
    q, k, v = (rng.normal(size=(3, *size, 64)).astype(jnp.bfloat16) for size in sizes)

    def attend(q, k, v, position):
        seen = jnp.arange(300) <= position + jnp.arange(queries)[:, None]
        return jax.nn.dot_product_attention(q, k, v, mask=seen[None, None])

    with jax.disable_jit(), jax.default_matmul_precision("highest"):
        wanted = attend(*(x.astype(np.float32) for x in (q, k, v)), 200)
    got = np.asarray(jax.jit(attend)(q, k, v, 200), np.float32)
    np.testing.assert_allclose(got, wanted, atol=5e-3)


@pytest.mark.parametrize("form", FORMS)
def test_no_score_matrix_is_stored(form):
    length = 4096
    args = [jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes(length, length, 16)]
    compiled = jax.jit(with_gradients(FORMS[form])).lower(*args).compile()
    one_matrix = 4 * length * length
    allowed = 1.1 if form in ("bias", "dropout") else 0.15
    assert compiled.memory_analysis().temp_size_in_bytes < allowed * one_matrix


def by_a_finite_maximum(scores):
    peak = scores.max(-1, keepdims=True)
    powers = jnp.exp(scores - jnp.where(jnp.isfinite(peak), peak, 0))
    return powers / powers.sum(-1, keepdims=True)


def widened_late(scores):
    peak = jnp.maximum(scores.max(-1, keepdims=True), -1e4)
    return jnp.exp(scores.astype(np.float32) - peak.astype(np.float32))


@pytest.mark.parametrize(
    "softmax", [by_logsumexp, by_a_finite_maximum, widened_late, lambda s: jnp.exp(s - s.max())]
)
def test_a_shift_of_16_bits_cancels_large_scores(softmax):
    # Sums of whole numbers are exact in any order, and these are too large for `bf16` to hold.
    rng = np.random.default_rng(0)
    q, k = (rng.integers(-99, 100, (128, 16)).astype(jnp.bfloat16) for _ in range(2))
    v = rng.normal(size=(128, 16)).astype(jnp.bfloat16)

    def attend(q, k, v):
        return softmax(jnp.matmul(q, k.T)) @ v

    with jax.disable_jit():
        wanted = np.asarray(attend(q, k, v), np.float32)
    np.testing.assert_allclose(np.asarray(jax.jit(attend)(q, k, v), np.float32), wanted, atol=3e-2)


def test_a_row_of_negative_infinities_is_nan():
    q, k, v, _ = (np.ones(shape, np.float32) for shape in shapes(128, 128, 16))
    result = np.asarray(jax.jit(masked(lambda i, j: j < i, -jnp.inf))(q, k, v))
    assert np.isnan(result[:, 0]).all()
    np.testing.assert_allclose(result[:, 1:], 1, rtol=1e-5)


def test_double_precision(on_cpu):
    q, k, v, _ = (np.random.default_rng(0).normal(size=shape) for shape in shapes(140, 101, 10))
    weights = np.exp(np.einsum("bqhd,bkhd->bhqk", q, k) / 10**0.5)
    wanted = np.einsum("bhqk,bkhd->bqhd", weights / weights.sum(-1, keepdims=True), v)
    with jax.enable_x64():
        got = jax.jit(softmax_of(lambda s, i, j: s))(q, k, v)
    np.testing.assert_allclose(got, wanted, atol=1e-14)
