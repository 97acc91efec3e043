//! The `check` operations of StableHLO's tests, and what it takes to pass them.

use fusee_graph::{Error, Literal, Location, Program, Result, Scalar, ensure};

/// A program that holds checks.
#[derive(Clone, Debug)]
pub struct Test {
    /// Gives, for each check in order, the actual value and then the expected one. If it is for
    /// several devices, each gives them all.
    pub program: Program,
    /// What is in the infeed when it starts. Only a program for one device has any.
    pub infeed: Vec<Literal>,
    pub(crate) checks: Vec<Check>,
}

impl Test {
    /// Judges the results of running the program. The error is that of the first check to fail.
    pub fn judge(&self, results: &[Literal]) -> Result<()> {
        let graph = &self.program.graph;
        let declared = graph.results().iter().map(|&result| graph.ty(result));
        ensure!(results.iter().map(Literal::ty).eq(declared), "the results have the wrong types");
        for (check, pair) in self.checks.iter().zip(results.chunks_exact(2)) {
            if let Some(mismatch) = check.mismatch(&pair[0], &pair[1]) {
                return Err(Error::invalid(mismatch).at(&check.location));
            }
        }
        Ok(())
    }
}

/// One comparison of two tensors.
#[derive(Clone, Debug)]
pub(crate) struct Check {
    pub comparison: Comparison,
    pub location: Location,
}

/// How close two floats must be. Integers must always be equal.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Comparison {
    /// Equal as IEEE 754 has it: zeros of either sign are, and NaNs are not.
    Equal,
    /// This far apart at most. NaN matches NaN.
    Within(f64),
    /// This many representable values apart at most. NaN matches NaN.
    Ulps(u64),
}

impl Comparison {
    /// For an operation of the `check` dialect, before its attributes are applied.
    pub(crate) fn of_operation(name: &str) -> Option<Self> {
        match name.strip_suffix("_const").unwrap_or(name) {
            "expect_eq" => Some(Self::Equal),
            "expect_almost_eq" => Some(Self::Within(1e-4)),
            "expect_close" => Some(Self::Ulps(1)),
            _ => None,
        }
    }

    /// For a custom call to `check.NAME`.
    pub(crate) fn of_target(name: &str) -> Option<Self> {
        match name {
            "expect_eq" => Some(Self::Equal),
            "eq" => Some(Self::Within(1e-4)),
            "expect_almost_eq" => Some(Self::Within(1e-3)),
            "expect_close" => Some(Self::Ulps(3)),
            _ => None,
        }
    }

    fn accepts(self, actual: Scalar, expected: Scalar) -> bool {
        if let (Some(actual), Some(expected)) = (actual.parts(), expected.parts()) {
            return (0..2).all(|part| self.accepts(actual[part], expected[part]));
        }
        let Some(format) = actual.dtype.float_format() else { return actual == expected };
        let [a, e] = [actual, expected].map(|scalar| format.decode(scalar.bits as u64));
        match self {
            Self::Equal => a == e,
            _ if !a.is_finite() || !e.is_finite() => a == e || a.is_nan() && e.is_nan(),
            Self::Within(tolerance) => (a - e).abs() <= tolerance,
            Self::Ulps(limit) => {
                let [a, e] = [actual, expected].map(|scalar| {
                    let magnitude = i128::from(scalar.bits as u64 & (format.sign_bit() - 1));
                    if scalar.bits as u64 & format.sign_bit() == 0 { magnitude } else { -magnitude }
                });
                a.abs_diff(e) <= limit.into()
            }
        }
    }
}

impl Check {
    /// Says how two results of one type fail the check, if they do.
    fn mismatch(&self, actual: &Literal, expected: &Literal) -> Option<String> {
        let count = expected.ty().count();
        let mut wrong =
            (0..count).filter(|&i| !self.comparison.accepts(actual.get(i), expected.get(i)));
        let first = wrong.next()?;
        let limit = match self.comparison {
            Comparison::Equal => String::new(),
            Comparison::Within(tolerance) => format!("within {tolerance} of "),
            Comparison::Ulps(limit) => format!("within {limit} ULPs of "),
        };
        Some(format!(
            "element {first} is {:?}, not {limit}{:?} ({} of {count} differ)",
            actual.get(first),
            expected.get(first),
            wrong.count() + 1
        ))
    }
}
