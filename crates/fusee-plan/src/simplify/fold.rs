//! Elementwise operations on constant scalars, where the result is beyond doubt.
//!
//! What is left out (math functions, division by zero, NaNs) is computed by generated code, so that
//! a value is the same whether or not its operands are known.

use fusee_graph::{Binary, DType, Direction, Elementwise, Scalar, Unary};

/// The result, of type `dtype`, of `op` on `args`.
pub(super) fn fold(op: Elementwise, dtype: DType, args: &[Scalar]) -> Option<Scalar> {
    let float = |scalar: &Scalar| scalar.to_f64().filter(|value| !value.is_nan());
    let from_int = |value: i128| Some(Scalar::from_int(dtype, value));
    let from_float = |value: f64| (!value.is_nan()).then(|| Scalar::from_f64(dtype, value));
    match (op, args) {
        (Elementwise::Bitcast(_), [a]) => Some(Scalar { dtype, bits: a.bits }),
        (Elementwise::Convert(_), [a]) => match a.to_int() {
            // A wider integer would round twice on its way through `f64`.
            Some(value) if dtype.is_integer() || value.abs() < 1 << 53 => from_int(value),
            _ => from_float(float(a)?),
        },
        (Elementwise::Unary(Unary::Not), [a]) => {
            from_int(a.to_int()? ^ if dtype == DType::Bool { 1 } else { -1 })
        }
        (Elementwise::Unary(Unary::Neg), [a]) => match a.to_int() {
            Some(value) => from_int(-value),
            None => from_float(-float(a)?),
        },
        (Elementwise::Compare(direction), [a, b]) => {
            let order = match a.to_int().zip(b.to_int()) {
                Some((a, b)) => a.cmp(&b),
                None => float(a)?.partial_cmp(&float(b)?)?,
            };
            from_int(i128::from(match direction {
                Direction::Eq => order.is_eq(),
                Direction::Ne => order.is_ne(),
                Direction::Lt => order.is_lt(),
                Direction::Le => order.is_le(),
                Direction::Gt => order.is_gt(),
                Direction::Ge => order.is_ge(),
            }))
        }
        (Elementwise::Binary(op), [a, b]) if dtype.is_float() => {
            let (x, y) = (float(a)?, float(b)?);
            from_float(match op {
                Binary::Add => x + y,
                Binary::Sub => x - y,
                Binary::Mul => x * y,
                _ => return None,
            })
        }
        (Elementwise::Binary(op), [a, b]) => {
            let (x, y) = (a.to_int()?, b.to_int()?);
            let in_width = b.bits < u128::from(dtype.bits());
            from_int(match op {
                Binary::Add => x + y,
                Binary::Sub => x - y,
                Binary::Mul => x.wrapping_mul(y),
                Binary::Div => x.checked_div(y)?,
                Binary::Rem => x.checked_rem(y)?,
                Binary::Max => x.max(y),
                Binary::Min => x.min(y),
                Binary::And => x & y,
                Binary::Or => x | y,
                Binary::Xor => x ^ y,
                Binary::ShiftLeft if in_width => (a.bits << b.bits) as i128,
                Binary::ShiftRightLogical if in_width => (a.bits >> b.bits) as i128,
                _ => return None,
            })
        }
        _ => None,
    }
}
