"""The calls of cuDNN and cuSPARSE that JAX emits, against the same sums in plain JAX.

They become graph operations, so they run on the CPU too once JAX has lowered them for "cuda".
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from fusee import _jax
from jax._src.cudnn import fused_attention_stablehlo as cudnn
from jax.experimental import rnn, sparse
from numpy.testing import assert_allclose, assert_array_equal

RANDOM = np.random.default_rng(0)
BATCH, TOKENS, HEADS, WIDTH = 2, 64, 2, 64


@pytest.fixture(autouse=True)
def lowerings(monkeypatch):
    _jax.supply_gpu_lowerings()
    monkeypatch.setattr(cudnn, "check_compute_capability", lambda _: True)


def for_cuda(f, *args):
    return jax.jit(f).trace(*args).lower(lowering_platforms=("cuda",)).compile()(*args)


def normal(*shape, dtype=np.float32):
    return RANDOM.standard_normal(shape).astype(dtype)


def assert_near(actual, expected, tolerance):
    """Within a share of the largest element of each array."""
    for got, want in zip(*map(jax.tree.leaves, [actual, expected]), strict=True):
        got, want = np.asarray(got, np.complex64), np.asarray(want, np.complex64)
        assert_allclose(got, want, rtol=0, atol=tolerance * np.abs(want).max())


def with_gradients(f):
    """A function of a cotangent and `f`'s arguments, to `f`'s result and their gradients."""

    def both(cotangent, *args):
        result, pull_back = jax.vjp(f, *args)
        return result, pull_back(cotangent)

    return both


def attend(q, k, v, visible=True, bias=0, factors=1):
    """Attention in f32, with a scale of an eighth."""
    dtype, (q, k, v) = q.dtype, (x.astype(np.float32) for x in (q, k, v))
    scores = jnp.einsum("bqhw,bkhw->bhqk", q, k) / 8 + bias
    weights = jax.nn.softmax(scores, where=jnp.broadcast_to(visible, scores.shape))
    return jnp.einsum("bhqk,bkhw->bqhw", weights * factors, v).astype(dtype)


def heads(count, dtype=jnp.bfloat16):
    return normal(count, BATCH, TOKENS, HEADS, WIDTH, dtype=dtype)


def test_dropout_drops_its_share_and_the_gradient_drops_the_same():
    def dropping(q, k, v):
        return cudnn.dot_product_attention(q, k, v, scale=0.125, dropout_rate=0.25)

    # With these values, the output is the weights.
    cotangent, q, k, other = heads(4)
    v = np.broadcast_to(np.eye(TOKENS, dtype=q.dtype)[:, None], q.shape)
    results = for_cuda(with_gradients(dropping), cotangent, q, k, v)
    kept = np.asarray(results[0]).transpose(0, 2, 1, 3) != 0
    assert_allclose(kept.mean(), 0.75, atol=0.015)
    for axis in range(4):
        assert_allclose((kept & np.roll(kept, 1, axis)).mean(), 0.75**2, atol=0.02)
    plain = with_gradients(lambda *args: attend(*args, factors=kept / 0.75))
    assert_near(results, jax.jit(plain)(cotangent, q, k, v), 0.02)

    again = np.asarray(for_cuda(dropping, other, k, v)).transpose(0, 2, 1, 3) != 0
    assert_allclose((kept & again).mean(), 0.75**2, atol=0.02)


@pytest.mark.parametrize("has_bias", [False, True])
def test_packed_sequences_see_only_themselves(has_bias):
    lengths = np.array([[20, 30, 8], [40, 16, -1]], np.int32)
    offsets = np.array([[0, 20, 56, -1], [0, 44, -1, -1]], np.int32)
    number, place = np.full((2, BATCH, TOKENS), -1)
    for entry, index in zip(*np.nonzero(lengths > 0), strict=True):
        tokens = offsets[entry, index] + np.arange(lengths[entry, index])
        number[entry, tokens], place[entry, tokens] = index, tokens - tokens[0]
    same = (number[:, :, None] == number[:, None]) & (number[:, None] >= 0)

    def packed(q, k, v, bias=None):
        places = {"q_seqlen": lengths, "kv_seqlen": lengths}
        places |= {"q_offsets": offsets, "kv_offsets": offsets}
        mask = cudnn.MaskType.CAUSAL
        return cudnn.dot_product_attention(q, k, v, bias, scale=0.125, mask_type=mask, **places)

    def plain(q, k, v, bias=None):
        bias = 0 if bias is None else bias[0][:, place[:, :, None], place[:, None]].swapaxes(0, 1)
        return attend(q, k, v, np.tril(same)[:, None], bias)

    args = [*heads(4), normal(1, HEADS, TOKENS, TOKENS, dtype=jnp.bfloat16)][: 4 + has_bias]
    assert_near(
        for_cuda(with_gradients(packed), *args), jax.jit(with_gradients(plain))(*args), 0.02
    )


def test_paged_attention_follows_its_tables():
    q, k, v = heads(3)
    lengths = np.array([[TOKENS, 9], [40, TOKENS]], np.int32)
    tables = [RANDOM.permutation(8).astype(np.int32) for _ in "kv"]
    pages = [
        x.reshape(8, -1, HEADS, WIDTH)[t.argsort()] for x, t in zip((k, v), tables, strict=True)
    ]
    # Nothing reads the last page of the first entry.
    pages[1][tables[1][3]] = np.nan
    tables = [table.reshape(BATCH, 1, -1, 1) for table in tables]
    output = for_cuda(
        lambda *x: cudnn.paged_attention(*x, scale=0.125), q, *pages, *lengths, *tables
    )
    queries, keys = np.arange(TOKENS) < lengths[..., None]
    assert_near(output, attend(q, k, v, (queries[:, :, None] & keys[:, None])[:, None]), 0.02)


def test_attention_in_8_bit_floats_applies_each_scale():
    scales = {"q": 2, "k": 4, "v": 8, "dO": 16, "s": 256, "o": 32}
    scales |= {"dP": 128, "dQ": 4, "dK": 2, "dV": 8}
    factors = {f"scale_{name}": scale for name, scale in scales.items()}
    factors |= {f"descale_{name}": 1 / scale for name, scale in scales.items()}
    factors = {key: jnp.full((1,) * 4, factors.get(key, 1), "f") for key in cudnn.fp8_params_keys}

    def narrow(cotangent, *args):
        def call(q, k, v, factors):
            options = {"scale": 0.125, "mask_type": cudnn.MaskType.CAUSAL, "use_fp8": True}
            return tuple(cudnn.dot_product_attention(q, k, v, fp8_params=factors, **options))

        results, pull_back = jax.vjp(call, *args)
        return results, pull_back((cotangent, *results[1:]))

    def real(names, arrays):
        return [np.asarray(x, np.float32) / scales[n] for n, x in zip(names, arrays, strict=True)]

    names = ["dO", "q", "k", "v"]
    args = [(normal(1, 128, 2, 128) * scales[name]).astype(jnp.float8_e4m3fn) for name in names]
    (output, weight, largest), (*gradients, others) = for_cuda(narrow, *args, factors)
    plain = with_gradients(lambda *args: attend(*args, np.tri(128, dtype=bool)))
    expected = jax.tree.leaves(jax.jit(plain)(*real(names, args)))
    assert_near(real(["o", "dQ", "dK", "dV"], [output, *gradients]), expected, 0.1)
    sizes = [largest, *(others[f"amax_d{name}"] for name in "QKV")]
    assert_near(sizes, [np.abs(x).max() for x in expected], 0.1)
    assert_near(weight, 1, 0.01)


def test_a_block_scaled_product():
    a, b = normal(2, 2, 128, 128, dtype=jnp.float8_e4m3fn)
    scales = (2.0 ** RANDOM.integers(-3, 3, (2, 2, 128, 4))).astype(jnp.float8_e8m0fnu)
    x, y = np.stack([a, b]).astype(np.float32) * scales.astype(np.float32).repeat(32, -1)
    assert_near(for_cuda(jax.nn.scaled_matmul, a, b, *scales), x @ y.swapaxes(1, 2), 1e-5)


@pytest.mark.parametrize("bidirectional", [False, True])
def test_lstms_and_their_gradients(bidirectional):
    inputs, width, layers, lengths = 3, 5, 2, np.array([6, 2, 4], np.int32)
    sizes, passes = (inputs, width, layers), layers * (1 + bidirectional)

    def fused(x, hidden, cell, weights):
        return rnn.lstm(x, hidden, cell, weights, lengths, *sizes, 0.0, bidirectional, "highest")

    def plain(x, hidden, cell, weights):
        parts = rnn.unpack_lstm_weights(weights, *sizes, bidirectional)
        return rnn.lstm_ref(x, hidden, cell, *parts, lengths, *sizes, 0.0, bidirectional)

    weights = normal(rnn.get_num_params_in_lstm(*sizes, bidirectional)) / 2
    args = normal(3, 6, inputs), *normal(2, passes, 3, width), weights
    cotangent = normal(3, 6, width * (1 + bidirectional)), *normal(2, passes, 3, width)
    with jax.default_matmul_precision("highest"):
        expected = jax.jit(with_gradients(plain))(cotangent, *args)
    assert_near(for_cuda(with_gradients(fused), cotangent, *args), expected, 1e-4)


def sparse_matrix(rows, columns, dtype):
    """Its first, fourth and last rows are empty."""
    values = normal(rows, columns) * (1 + 1j if dtype == np.complex64 else 1)
    values *= RANDOM.random(values.shape) < 0.4
    values[[0, 3, -1]] = 0
    return values.astype(dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
@pytest.mark.parametrize("form", ["coo", "csr"])
def test_sparse_matrices_for_gpus(form, dtype):
    a, (x, y) = sparse_matrix(7, 9, dtype), (normal(n, 3, dtype=dtype) for n in (9, 7))
    names = ["fromdense", "todense", "matvec", "matmat"]
    pack, unpack, *products = (getattr(sparse, f"{form}_{name}") for name in names)
    count = int(np.count_nonzero(a))

    def apply(a, x, y):
        m = pack(a, nse=count)
        pairs = zip(products, [0, slice(None)], strict=True)
        return unpack(m), [(f(m, x[:, at]), f(m, y[:, at], transpose=True)) for f, at in pairs]

    expected = a, [(a @ x[:, at], a.T @ y[:, at]) for at in [0, slice(None)]]
    assert_near(for_cuda(apply, a, x, y), expected, 1e-5)


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_compressed_rows_leave_out_their_padding(dtype):
    a, x = (sparse_matrix(7, 9, np.float32) * 9).astype(dtype), (normal(9, 2) * 9).astype(dtype)
    m = sparse.BCSR.fromdense(a, nse=int(np.count_nonzero(a)) + 3)
    m.data = m.data.at[-3:].set(1)
    assert_near([m @ x, m @ x[:, 0]], [a @ x, a @ x[:, 0]], 1e-5)


def test_a_sparse_solve():
    a, b = sparse_matrix(8, 8, np.float32), normal(8)

    def solve(a):
        m = sparse.BCSR.fromdense(a)
        return for_cuda(sparse.linalg.spsolve, m.data, m.indices, m.indptr, b)

    regular = a + 5 * np.eye(8, dtype=np.float32)
    assert_near(regular @ solve(regular), b, 1e-5)
    assert_array_equal(solve(a), np.nan)


def test_the_derivative_of_max_pooling_keeps_all_of_f64():
    def pool(x):
        return jax.lax.reduce_window(x, -np.inf, jax.lax.max, (2,), (2,), "VALID")

    _jax.keep_pooling_exact()
    x, tangent = 1 + np.array([1e-12, 0, 0, 1e-12]), normal(4, dtype=np.float64)
    with jax.enable_x64():
        _, derivative = for_cuda(lambda x, t: jax.jvp(pool, [x], [t]), x, tangent)
        assert_array_equal(derivative, tangent[[0, 3]])
