"""Fits the polynomials of ``src/math``, and prints ``src/math/coefficients.rs``.

Each fit is a weighted minimax fit by Lawson's iteration, on residuals that mpmath
computes. Coefficients are rounded lowest first, and the rest are fitted again
after each. Needs NumPy and mpmath; run rustfmt on the output.
"""

import dataclasses
from collections.abc import Callable

import mpmath as mp  # type: ignore[import-untyped, import-not-found, unused-ignore]
import numpy as np

mp.mp.prec = 300
POINTS = 400
Function = Callable[[mp.mpf], mp.mpf]


@dataclasses.dataclass(frozen=True)
class Fit:
    """A polynomial P near ``target``, whose error counts ``weight`` times."""

    name: str
    formula: str
    target: Function
    weight: Function
    low: float
    high: float
    terms: int


def lawson(basis: np.ndarray, residual: np.ndarray) -> np.ndarray:
    """The combination of the columns whose greatest distance from residual is least."""
    norms = np.linalg.norm(basis, axis=0)
    emphasis = np.ones(len(residual))
    for _ in range(60):
        root = np.sqrt(emphasis)
        step = np.linalg.lstsq(basis / norms * root[:, None], residual * root, 1e-15)[0]
        error = np.abs(basis / norms @ step - residual)
        emphasis = emphasis * error / (emphasis * error).max() + 1e-12
    combination: np.ndarray = step / norms
    return combination


def solve(fit: Fit, dtype: type) -> tuple[list[float], float]:
    """The coefficients, lowest first, and the greatest weighted error."""
    angles = (np.arange(POINTS) + 0.5) * np.pi / POINTS
    points = fit.low + (fit.high - fit.low) * (1 - np.cos(angles)) / 2
    targets = [fit.target(mp.mpf(x)) for x in points]
    weights = np.array([abs(float(fit.weight(mp.mpf(x)))) for x in points])
    basis = np.vander(points, fit.terms, increasing=True) * weights[:, None]
    found = [mp.mpf(0)] * fit.terms

    def residual() -> np.ndarray:
        values = [mp.fsum(c * mp.mpf(x) ** k for k, c in enumerate(found)) for x in points]
        return weights * [float(t - v) for t, v in zip(targets, values, strict=True)]

    for first in range(fit.terms):
        for _ in range(3 if first == 0 else 1):
            for k, step in enumerate(lawson(basis[:, first:], residual()), first):
                found[k] += step
        found[first] = mp.mpf(float(dtype(float(found[first]))))
    return [float(c) for c in found], float(np.abs(residual()).max())


def odd(name: str, formula: str, f: Function, limit: float, terms: int) -> Fit:
    """``f(x) = x + x z P(z)`` with ``z = x^2``, in relative error."""
    return Fit(
        name,
        formula,
        lambda z: (f(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
        lambda z: z * mp.sqrt(z) / f(mp.sqrt(z)),
        0,
        limit**2,
        terms,
    )


def exponential(name: str, relative_to: Function, terms: int) -> Fit:
    return Fit(
        name,
        "e^r = 1 + r + r^2 P(r)",
        lambda r: (mp.expm1(r) - r) / r**2,
        lambda r: r**2 / relative_to(r),
        -0.3467,
        0.3467,
        terms,
    )


def sine(name: str, limit: float, terms: int) -> Fit:
    return odd(name, "sin(r) = r + r z P(z), z = r^2", mp.sin, limit, terms)


def atanh(name: str, terms: int) -> Fit:
    return odd(name, "atanh(s) = s + s z P(z), z = s^2", mp.atanh, 0.1716, terms)


def common_fits(double: bool) -> list[Fit]:
    """The fits that both precisions have."""
    return [
        exponential("EXP", mp.exp, 10 if double else 5),
        exponential("EXPM1", mp.expm1, 11 if double else 5),
        Fit(
            "ATANH_TAIL",
            "atanh(s) = s + s z / 3 + s z^2 P(z), z = s^2",
            lambda z: (mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 1 - z / 3) / z**2,
            lambda z: z**2,
            0,
            0.1716**2,
            8 if double else 3,
        ),
        sine("SIN", 0.792, 7 if double else 4),
        Fit(
            "COS",
            "cos(r) = 1 - z / 2 + z^2 P(z), z = r^2",
            lambda z: (mp.cos(mp.sqrt(z)) - 1 + z / 2) / z**2,
            lambda z: z**2 / mp.cos(mp.sqrt(z)),
            0,
            0.792**2,
            6 if double else 3,
        ),
        odd("ATAN", "atan(q) = q + q z P(z), z = q^2", mp.atan, 0.4143, 11 if double else 5),
        Fit(
            "ERF",
            "erf(x) = x + x P(z), z = x^2",
            lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1,
            lambda z: mp.sqrt(z) / mp.erf(mp.sqrt(z)),
            0,
            1,
            12 if double else 7,
        ),
        Fit(
            "LOG_ERFC",
            "erf(1 + u) = 1 - exp(P(u))",
            lambda u: mp.log(mp.erfc(1 + u)),
            lambda u: mp.erfc(1 + u) + (1e-15 if double else 2e-7),
            0,
            5 if double else 3,
            18 if double else 7,
        ),
    ]


SINGLE_ONLY = [
    Fit(
        "LOG",
        "log(1 + r) = r + r^2 P(r)",
        lambda r: (mp.log1p(r) - r) / r**2,
        lambda r: r**2 / mp.log1p(r),
        -1 / 3,
        1 / 3,
        9,
    ),
    odd("TANH", "tanh(x) = x + x z P(z), z = x^2", mp.tanh, 0.6, 5),
]
WIDE = [exponential("EXP", mp.exp, 6), atanh("ATANH", 4), sine("SIN", 1.572, 5)]
GROUPS = [
    ("single", "For `f32`.", np.float32, common_fits(False) + SINGLE_ONLY),
    ("double", "For `f64`.", np.float64, [*common_fits(True), atanh("ATANH", 7)]),
    ("wide", "For `f32` results that are computed in `f64`.", np.float64, WIDE),
]


def main() -> None:
    print("//! Minimax polynomials, lowest coefficient first. `tools/fit.py` writes this file.")
    for module, purpose, dtype, fits in GROUPS:
        print(f"\n/// {purpose}\npub mod {module} {{")
        for fit in fits:
            found, error = solve(fit, dtype)
            interval = f"[{fit.low:.4g}, {fit.high:.4g}]"
            print(f"/// `{fit.formula}`, on `{interval}`, within {error:.1e}.")
            print(f"pub const {fit.name}: &[f64] = &[{', '.join(map(repr, found))}];")
        print("}")
    print("\n/// Terms whose sum is `2^200 * 2 / pi`, each the nearest to what is left.")
    terms = []
    with mp.workprec(1500):
        rest = mp.mpf(2) ** 201 / mp.pi
        for _ in range(22):
            terms.append(float(rest))
            rest -= terms[-1]
    print(f"pub const TWO_OVER_PI: &[f64] = &[{', '.join(map(repr, terms))}];")


if __name__ == "__main__":
    main()
