//! The table of operations that compute each element from the same element of their operands.

use crate::{Class, DType, Error, Result};

macro_rules! operations {
    (
        $(#[$meta:meta])*
        $table:ident { $($variant:ident $name:literal [$($class:ident)*] $($newer:ident)?;)* }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $table {
            $(#[doc = concat!("`", $name, "`")] $variant,)*
        }

        impl $table {
            /// Every operation of the table.
            pub const ALL: &[$table] = &[$($table::$variant),*];

            /// The name in StableHLO, and in our text form.
            pub const fn name(self) -> &'static str {
                match self { $($table::$variant => $name,)* }
            }

            /// The operation with this name.
            pub fn from_name(name: &str) -> Option<$table> {
                match name { $($name => Some($table::$variant),)* _ => None }
            }

            /// Whether StableHLO 1.0 lacks the operation, so that older readers do not know it.
            pub const fn is_newer(self) -> bool {
                match self { $($table::$variant => !stringify!($($newer)?).is_empty(),)* }
            }

            /// Whether the operation is defined on `dtype`.
            pub const fn accepts(self, dtype: DType) -> bool {
                match self { $($table::$variant => matches!(dtype.class(), $(Class::$class)|*),)* }
            }
        }
    };
}

operations! {
    /// Operations of one operand, with the meaning that StableHLO gives them.
    Unary {
        Abs "abs" [Signed Unsigned Float Complex];
        Neg "negate" [Signed Unsigned Float Complex];
        Sign "sign" [Signed Unsigned Float Complex];
        Not "not" [Bool Signed Unsigned];
        PopCount "popcnt" [Signed Unsigned];
        LeadingZeros "count_leading_zeros" [Signed Unsigned];
        Ceil "ceil" [Float];
        Floor "floor" [Float];
        RoundEven "round_nearest_even" [Float];
        RoundAway "round_nearest_afz" [Float];
        IsFinite "is_finite" [Float];
        Real "real" [Float Complex];
        Imag "imag" [Float Complex];
        Sqrt "sqrt" [Float Complex];
        Rsqrt "rsqrt" [Float Complex];
        Cbrt "cbrt" [Float Complex];
        Exp "exponential" [Float Complex];
        Exp2 "exp2" [Float Complex] newer;
        Expm1 "exponential_minus_one" [Float Complex];
        Log "log" [Float Complex];
        Log2 "log2" [Float Complex] newer;
        Log1p "log_plus_one" [Float Complex];
        Logistic "logistic" [Float Complex];
        Sin "sine" [Float Complex];
        Cos "cosine" [Float Complex];
        Tan "tan" [Float Complex];
        Tanh "tanh" [Float Complex];
        Erf "erf" [Float] newer;
    }
}

operations! {
    /// Operations of two operands of one type, with the meaning that StableHLO gives them.
    ///
    /// Where it gives none, they do as XLA does: `x / 0` is all ones and `x % 0` is `x`;
    /// `MIN / -1` is `MIN` and `MIN % -1` is 0; a shift by the width or more shifts every bit out.
    Binary {
        Add "add" [Bool Signed Unsigned Float Complex];
        Sub "subtract" [Signed Unsigned Float Complex];
        Mul "multiply" [Bool Signed Unsigned Float Complex];
        Div "divide" [Signed Unsigned Float Complex];
        Rem "remainder" [Signed Unsigned Float];
        Pow "power" [Signed Unsigned Float Complex];
        Max "maximum" [Bool Signed Unsigned Float Complex];
        Min "minimum" [Bool Signed Unsigned Float Complex];
        And "and" [Bool Signed Unsigned];
        Or "or" [Bool Signed Unsigned];
        Xor "xor" [Bool Signed Unsigned];
        ShiftLeft "shift_left" [Signed Unsigned];
        ShiftRightArithmetic "shift_right_arithmetic" [Signed Unsigned];
        ShiftRightLogical "shift_right_logical" [Signed Unsigned];
        Atan2 "atan2" [Float Complex];
        Complex "complex" [Float];
    }
}

operations! {
    /// The relation that a comparison tests. Complex numbers order by real, then imaginary part.
    Direction {
        Eq "eq" [Bool Signed Unsigned Float Complex];
        Ne "ne" [Bool Signed Unsigned Float Complex];
        Lt "lt" [Bool Signed Unsigned Float Complex];
        Le "le" [Bool Signed Unsigned Float Complex];
        Gt "gt" [Bool Signed Unsigned Float Complex];
        Ge "ge" [Bool Signed Unsigned Float Complex];
    }
}

/// An operation on operands of one shape, element by element.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Elementwise {
    /// One operand.
    Unary(Unary),
    /// Two operands of one type.
    Binary(Binary),
    /// A comparison, in which NaN is unordered.
    Compare(Direction),
    /// A comparison of floats in IEEE 754's total order, which is that of sign and magnitude bits.
    TotalCompare(Direction),
    /// `(condition, if_true, if_false)`.
    Select,
    /// `a * b + c`, rounded once.
    Fma,
    /// The nearest value of another type. Float to integer truncates and saturates, and NaN gives
    /// 0; integer to integer wraps; complex to real drops the imaginary part.
    Convert(DType),
    /// The same bits as another type of the same width; neither type is complex.
    Bitcast(DType),
    /// Rounds to a narrower format without changing type, flushing that format's subnormals.
    ReducePrecision {
        /// Width of the narrower exponent.
        exponent_bits: u32,
        /// Width of the narrower mantissa.
        mantissa_bits: u32,
    },
}

impl Elementwise {
    /// The name in text forms.
    pub const fn name(self) -> &'static str {
        match self {
            Elementwise::Unary(op) => op.name(),
            Elementwise::Binary(op) => op.name(),
            Elementwise::Compare(_) => "compare",
            Elementwise::TotalCompare(_) => "total_compare",
            Elementwise::Select => "select",
            Elementwise::Fma => "fma",
            Elementwise::Convert(_) => "convert",
            Elementwise::Bitcast(_) => "bitcast",
            Elementwise::ReducePrecision { .. } => "reduce_precision",
        }
    }

    /// The element type of the result, or why the operands do not suit.
    pub fn result_dtype(self, operands: &[DType]) -> Result<DType> {
        use Elementwise as E;
        let result = match (self, operands) {
            (E::Unary(op), &[a]) if op.accepts(a) => Some(match op {
                Unary::IsFinite => DType::Bool,
                Unary::Abs | Unary::Real | Unary::Imag => a.real(),
                _ => a,
            }),
            (E::Binary(op), &[a, b]) if a == b && op.accepts(a) => {
                if op == Binary::Complex {
                    a.complex()
                } else {
                    Some(a)
                }
            }
            (E::Compare(op), &[a, b]) => (a == b && op.accepts(a)).then_some(DType::Bool),
            (E::TotalCompare(_), &[a, b]) => (a == b && a.is_float()).then_some(DType::Bool),
            (E::Select, &[DType::Bool, a, b]) => (a == b).then_some(a),
            (E::Fma, &[a, b, c]) => (a == b && a == c && a.is_float()).then_some(a),
            (E::Convert(to), &[a]) => (a != DType::Token && to != DType::Token).then_some(to),
            (E::Bitcast(to), &[a]) => {
                (a.bits() == to.bits() && !a.is_complex() && !to.is_complex()).then_some(to)
            }
            (E::ReducePrecision { exponent_bits, .. }, &[a]) => {
                (a.is_float() && exponent_bits > 0).then_some(a)
            }
            _ => None,
        };
        result.ok_or_else(|| Error::invalid("it is not defined on these element types"))
    }
}
