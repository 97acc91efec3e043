//! The elementwise work that a product or a convolution does on its sums before it stores them.

use std::fmt;

use crate::{Result, Scalar, Type, ensure};

/// A function that is applied to each element last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Activation {
    /// `max(x, 0)`, which keeps a NaN.
    Relu,
    /// `x (1 + tanh(sqrt(2 / π) (x + 0.044715 x³))) / 2`.
    Gelu,
}

impl Activation {
    /// The factor of `x³` in [`Activation::Gelu`].
    pub const GELU_CUBIC: f64 = 0.044715;
    /// Its `sqrt(2 / π)`.
    pub const GELU_SLOPE: f64 = 0.797_884_560_802_865_4;
}

/// `activation(scale * sum + bias + factor * addend)`, rounded to the result's type once.
///
/// The addend and then the bias follow a routine's first two operands, and have the result's
/// element type. The default does nothing.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Epilogue {
    /// The factor of the sums, which is finite and not zero.
    pub scale: Option<Scalar>,
    /// The like factor of an operand that has as many elements as the result.
    pub addend: Option<Scalar>,
    /// Whether there is an operand with one element for each position of the last dimension.
    pub bias: bool,
    /// What is applied last.
    pub activation: Option<Activation>,
}

impl Epilogue {
    /// The position of the addend among a routine's operands.
    pub const ADDEND: usize = 2;

    /// Whether it does nothing.
    pub fn is_empty(&self) -> bool {
        *self == Epilogue::default()
    }

    /// The factors of the sums and of the addend, which is zero if there is none.
    pub fn factors(&self) -> [f64; 2] {
        [(self.scale, 1.0), (self.addend, 0.0)]
            .map(|(factor, absent)| factor.and_then(Scalar::to_f64).unwrap_or(absent))
    }

    /// The addend and the bias among all of a routine's `operands`.
    pub fn operands<'a, T>(&self, operands: &'a [T]) -> [Option<&'a T>; 2] {
        let mut rest = operands.iter().skip(Self::ADDEND);
        [self.addend.is_some(), self.bias].map(|present| if present { rest.next() } else { None })
    }

    pub(crate) fn check(&self, operands: &[&Type], result: &Type) -> Result<()> {
        let expected = Self::ADDEND + usize::from(self.addend.is_some()) + usize::from(self.bias);
        let counts = [Some(result.count()), result.shape.last().copied()];
        let suits = |(operand, count): (Option<&&Type>, Option<usize>)| {
            operand.is_none_or(|ty| ty.dtype == result.dtype && Some(ty.count()) == count)
        };
        let suit = operands.len() == expected
            && self.operands(operands).into_iter().zip(counts).all(suits);
        let only_scales = *self == Epilogue { scale: self.scale, ..Epilogue::default() };
        ensure!(suit && (only_scales || result.dtype.is_float()), "{self:?} does not suit it");
        Ok(())
    }
}

impl fmt::Debug for Epilogue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = self.scale.map_or("sum".into(), |scale| format!("{scale:?} * sum"));
        text.extend(self.bias.then_some(" + bias"));
        text.extend(self.addend.map(|factor| format!(" + {factor:?} * addend")));
        match self.activation {
            Some(activation) => write!(f, "{activation:?}({text})"),
            None => f.write_str(&text),
        }
    }
}
