"""The CHLO functions that the reader builds from formulas, against SciPy and NumPy."""

import numpy as np
import pytest
from scipy import special

RANDOM = np.random.default_rng(0)
COUNT = 400
EDGES = [0.0, -0.0, 1.0, -1.0, 2.0, np.inf, -np.inf, np.nan]
TYPES = {"float32": "f32", "float64": "f64", "complex64": "complex<f32>"}


def between(low, high):
    return RANDOM.uniform(low, high, COUNT)


def magnitudes(low, high):
    return 10 ** between(low, high)


def either_sign(x):
    return np.concatenate([x, -x, EDGES])


def literal(array):
    return f'dense<"0x{array.tobytes().hex()}"> : {tensor(array)}'


def tensor(array):
    return f"tensor<{array.size}x{TYPES[array.dtype.name]}>"


@pytest.fixture
def assert_close(fusee, tmp_path):
    def run(name, function, operands, dtype, ulps):
        operands = [x.astype(dtype) for x in operands]
        with np.errstate(all="ignore"):
            expected = function(*(x.astype(np.result_type(dtype, float)) for x in operands))
            expected = expected.astype(dtype)
        names = ", ".join(f"%x{i}" for i in range(len(operands)))
        lines = [
            "func.func @main() {",
            *(f"%x{i} = stablehlo.constant {literal(x)}" for i, x in enumerate(operands)),
            f"%expected = stablehlo.constant {literal(expected)}",
            f"%y = chlo.{name} {names} : {tensor(expected)}",
            f"check.expect_close %y, %expected, max_ulp_difference = {ulps} : {tensor(expected)}",
            "return }",
        ]
        (tmp_path / "case.mlir").write_text("\n".join(lines))
        assert fusee("check", tmp_path / "case.mlir").stdout == "1 passed, 0 failed, 0 skipped\n"

    return run


# The limit in double precision covers SciPy's error too. Near the zeros of lgamma and digamma no
# relative limit holds, so those are tested in single precision alone.
REAL = {
    "asin": (np.arcsin, either_sign(between(0, 1)), 4),
    "acos": (np.arccos, either_sign(between(0, 1)), 4),
    "atan": (np.arctan, either_sign(magnitudes(-20, 20)), 4),
    "asinh": (np.arcsinh, either_sign(magnitudes(-20, 30)), 4),
    "acosh": (np.arccosh, either_sign(1 + magnitudes(-6, 30)), 4),
    "atanh": (np.arctanh, either_sign(magnitudes(-9, 0)), 4),
    "sinh": (np.sinh, either_sign(magnitudes(-9, 2.86)), 4),
    "cosh": (np.cosh, either_sign(magnitudes(-9, 2.86)), 4),
    "erfc": (special.erfc, either_sign(between(0, 4)), 32),
    "erf_inv": (special.erfinv, either_sign(np.r_[1 - magnitudes(-15, 0), magnitudes(-30, 0)]), 8),
    "bessel_i1e": (special.i1e, either_sign(magnitudes(-4, 3)), 16),
    "lgamma": (special.gammaln, np.r_[3 + magnitudes(-2, 30), magnitudes(-30, -1), 0, -3, 1], 8),
    "digamma": (special.digamma, np.r_[3 + magnitudes(-2, 30), magnitudes(-30, -1), -3], 8),
}


@pytest.mark.parametrize("name", REAL)
def test_real_functions(assert_close, name):
    function, x, ulps = REAL[name]
    assert_close(name, function, [x], np.float32, 1)
    assert_close(name, function, [x], np.float64, ulps)


def test_gamma_functions_across_their_zeros_and_poles(assert_close):
    x = np.concatenate([between(-12, 12), between(0.9, 2.1)])
    assert_close("lgamma", special.gammaln, [x], np.float32, 1)
    assert_close("digamma", special.digamma, [x], np.float32, 1)
    assert_close("zeta", special.zeta, [between(1.1, 12), between(0.1, 30)], np.float32, 1)
    orders = np.floor(between(0, 6))
    assert_close("polygamma", special.polygamma, [orders, between(0.1, 30)], np.float32, 1)


@pytest.mark.parametrize(
    "name", ["asin", "acos", "atan", "asinh", "acosh", "atanh", "sinh", "cosh"]
)
def test_complex_functions(assert_close, name):
    on_the_cuts = [complex(x, y) for x in (-2, 2) for y in (0.0, -0.0)]
    z = np.concatenate([between(-4, 4) + 1j * between(-4, 4), on_the_cuts])
    assert_close(name, REAL[name][0], [z], np.complex64, 1)
