"""The operations and call targets that the reader expands, against XLA in the same process.

Programs that JAX lowers for "cuda" run on the CPU too, since their targets become graph operations.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax._src.state import primitives
from jaxlib import xla_client
from numpy.testing import assert_allclose, assert_array_equal

RANDOM = np.random.default_rng(0)


@pytest.fixture(scope="module")
def xla():
    """Run a function on XLA's CPU client."""
    device = xla_client.make_cpu_client().devices()[0]
    return lambda f, *args: jax.device_get(jax.jit(f)(*jax.device_put(args, device)))


@pytest.fixture(params=["cpu", "cuda"])
def lowered_for(request):
    """Run a function on Fusee, as JAX lowers it for one platform."""

    def run(f, *args):
        lowered = jax.jit(f).trace(*args).lower(lowering_platforms=(request.param,))
        return jax.device_get(lowered.compile()(*args))

    return run


def matrices(*shape, dtype=np.float32):
    values = RANDOM.standard_normal(shape) + 1j * RANDOM.standard_normal(shape)
    return (values if np.issubdtype(dtype, np.complexfloating) else values.real).astype(dtype)


def adjoint(a):
    return a.conj().swapaxes(-1, -2)


def assert_near(actual, expected):
    assert_allclose(actual, expected, rtol=2e-4, atol=2e-4)


@pytest.mark.parametrize("algorithm", list(lax.RandomAlgorithm))
@pytest.mark.parametrize("dtype", [np.uint8, np.uint32, np.uint64])
def test_random_bits_are_xlas(xla, algorithm, dtype):
    def draw(key):
        shapes = [(), (5,), (3, 4, 2), (3, 7, 7), (0, 2)]
        return [lax.rng_bit_generator(key, shape, dtype, algorithm) for shape in shapes]

    # The counter's low half is about to carry.
    key = np.array([0x01234567, 0x89ABCDEF, 0xFFFFFFFD, 0xFFFFFFFF], np.uint32)
    with jax.enable_x64():
        jax.tree.map(assert_array_equal, jax.jit(draw)(key), xla(draw, key))


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_unseeded_draws_fill_their_range(dtype):
    x = np.asarray(lax.rng_uniform(dtype(-3), dtype(5), (4000,)))
    assert_allclose(np.histogram(x, bins=8, range=(-3, 5))[0], 500, rtol=0.2)
    assert x.min() >= -3
    assert x.max() < 5


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_solves_and_triangular_factors(xla, lowered_for, dtype):
    def factor(a, b):
        positive = jnp.matmul(a, adjoint(a), precision="highest") + jnp.eye(5)
        triangle = lax.linalg.cholesky(positive)
        solve = lax.linalg.triangular_solve
        options = {"left_side": True, "lower": True, "transpose_a": True, "conjugate_a": True}
        return triangle, solve(triangle, b, **options), lax.linalg.lu(b), jnp.linalg.qr(b)

    a, b = matrices(2, 5, 5, dtype=dtype), matrices(2, 5, 3, dtype=dtype)
    jax.tree.map(assert_near, lowered_for(factor, a, b), xla(factor, a, b))


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
@pytest.mark.parametrize("shape", [(2, 3, 5), (5, 3)])
@pytest.mark.parametrize("algorithm", [None, lax.linalg.SvdAlgorithm.QR])
def test_singular_values(lowered_for, dtype, shape, algorithm):
    def decompose(a):
        forms = [{"full_matrices": True}, {"full_matrices": False}, {"compute_uv": False}]
        return [lax.linalg.svd(a, algorithm=algorithm, **form) for form in forms]

    a = matrices(*shape, dtype=dtype)
    full, thin, values = lowered_for(decompose, a)
    assert_near(values, np.linalg.svd(a, compute_uv=False))
    for u, s, vh in (full, thin):
        assert_near(u[..., :3] * s[..., None, :] @ vh[..., :3, :], a)


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_eigenvalues(lowered_for, dtype):
    a = matrices(2, 4, 4, dtype=dtype)
    w, v = lowered_for(jnp.linalg.eigh, a + adjoint(a))
    assert_near((a + adjoint(a)) @ v, v * w[:, None, :])


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_factorisations_that_only_lapack_has(on_cpu, dtype):
    a = matrices(4, 4, dtype=dtype)
    w, v = jax.device_get(jnp.linalg.eig(a))
    assert_near(a @ v, v * w)
    for reduce in (lax.linalg.schur, lambda a: jax.scipy.linalg.hessenberg(a, calc_q=True)):
        form, q = jax.device_get(reduce(a))
        assert_near(q @ form @ adjoint(q), a)
    q, r, order = jax.device_get(jax.scipy.linalg.qr(a, pivoting=True))
    assert_near(q @ r, a[:, order])


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_tridiagonal_solves_pivot(lowered_for, dtype):
    below, diagonal, above = matrices(3, 2, 6, dtype=dtype)
    below[:, 0] = above[:, -1] = diagonal[:, 0] = 0
    b = matrices(2, 6, 3, dtype=dtype)
    x = lowered_for(lax.linalg.tridiagonal_solve, below, diagonal, above, b)
    bands = zip((below, diagonal, above), (1, 0, -1), strict=True)
    assert_near(sum(band[..., None] * np.roll(x, shift, 1) for band, shift in bands), b)


def test_updates_of_symmetric_matrices(lowered_for):
    r, w = np.triu(matrices(5, 5)) + 4 * np.eye(5, dtype=np.float32), matrices(5)
    updated = lowered_for(lax.linalg.cholesky_update, r, w)
    assert_near(updated.T @ updated, r.T @ r + np.outer(w, w))

    def product(a, c):
        return lax.linalg.symmetric_product(a, c, alpha=2.0, beta=0.5, symmetrize_output=True)

    a, c = matrices(5, 3), r + r.T
    assert_near(lowered_for(product, a, c), 2 * a @ a.T + 0.5 * c)


def test_composites_and_special_targets(xla, lowered_for):
    def apply(x):
        scans = jnp.cumsum(x, 0), lax.cumsum(x, 1, reverse=True)
        selections = lax.top_k(x, 3), lax.approx_min_k(x, 2, reduction_dimension=0)
        draws = jax.random.bits(jax.random.key(1), (3,))
        return scans, selections, draws, lax.erf(x), lax.lgamma(x), lax.digamma(jnp.abs(x))

    x = matrices(6, 8)
    jax.tree.map(assert_near, lowered_for(apply, x), xla(apply, x))


def test_collectives_on_one_device():
    def apply(x):
        return lax.psum(x, "i") + lax.axis_index("i") + lax.ppermute(x, "i", [(0, 0)])

    mesh, spec = jax.sharding.Mesh(jax.devices()[:1], "i"), jax.sharding.PartitionSpec("i")
    x = matrices(4)
    assert_array_equal(jax.shard_map(apply, mesh=mesh, in_specs=spec, out_specs=spec)(x), 2 * x)


@pytest.mark.parametrize(("size", "padding"), [(5, (2, 2)), (40, (50, 3)), (70, (69, 0))])
def test_a_custom_window_takes_its_initial_value_once(size, padding):
    def slide(x):
        return lax.reduce_window(x, 1, lambda a, b: a + b + a * b, (size,), (1,), (padding,))

    x = RANDOM.integers(0, 9, 70, np.int32) * 2
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, padding), size)
    assert_array_equal(jax.jit(slide)(x), 2 * (windows + 1).prod(1, np.int32) - 1)


def test_a_few_updates_of_one_element_are_added_in_order():
    updates = jnp.array([2.0**24, 1, 1, -(2.0**24)])
    sums = jax.jit(lambda x, at: x.at[at].add(updates))(jnp.full(3, 0.5), np.ones(4, np.int32))
    assert_array_equal(sums, [0.5, 0, 0.5])


def test_pinned_buffers_and_hints_for_xla_change_nothing(lowered_for):
    def apply(x):
        jax.ffi.ffi_call("control_dep", (), has_side_effect=True)(x, x * 2)
        return primitives.unpin(primitives.pin(x)) + 1

    assert_array_equal(lowered_for(apply, np.arange(3, dtype=np.int32)), [1, 2, 3])
