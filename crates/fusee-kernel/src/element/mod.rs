//! Type legalisation: every element type and elementwise operation, on the lane IR's five kinds.

mod bitwise;
mod complex;
mod convert;
mod integer;
mod narrow;
mod operations;

use std::cell::RefCell;

use fusee_graph::{Class, DType, Direction, Elementwise, Scalar};
use smallvec::SmallVec;

use crate::lane::{Builder, Kind, Reg, Regs};
use crate::math::{Shared, Value};
use complex::Complex;

/// One element in working form.
///
/// A boolean is a `Bool`. An integer of up to 32 bits is an `I32`, extended as its sign asks. A
/// narrow float is the `F32` of the same value. A complex number is two registers.
#[derive(Debug)]
pub struct Element {
    /// The element type.
    pub dtype: DType,
    /// The working form. To change it, make a new element.
    pub regs: Regs,
    /// The stored form, where that differs and is at hand. Moving this keeps every bit and costs no
    /// conversion; the builder drops whichever form is not used.
    stored: Option<Reg>,
}

// A derived clone would copy the registers one at a time.
impl Clone for Element {
    #[inline]
    fn clone(&self) -> Element {
        Element { regs: Regs::from_slice(&self.regs), ..*self }
    }
}

impl Element {
    /// The element whose working form is `regs`.
    pub fn new(dtype: DType, regs: impl IntoIterator<Item = Reg>) -> Element {
        Element { dtype, regs: regs.into_iter().collect(), stored: None }
    }
}

/// How to load and store an element type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Storage {
    /// The kind of the registers that hold the stored form.
    pub kind: Kind,
    /// Bytes in each part.
    pub size: u32,
    /// The number of parts: two for a complex type, none for a token.
    pub parts: usize,
}

/// How to load and store `dtype`.
pub fn storage(dtype: DType) -> Storage {
    let kind = match dtype.real() {
        DType::F32 => Kind::F32,
        DType::F64 => Kind::F64,
        DType::I64 | DType::U64 => Kind::I64,
        _ => Kind::I32,
    };
    let parts = usize::from(dtype != DType::Token) + usize::from(dtype.is_complex());
    Storage { kind, size: dtype.real().size() as u32, parts }
}

/// The element whose stored form is `parts`.
pub fn decode(b: &mut Builder, dtype: DType, parts: &[Reg]) -> Element {
    if !is_packed(dtype) {
        return Element::new(dtype, parts.iter().copied());
    }
    Typed::from_bits(dtype, Value::new(&RefCell::new(b), parts[0])).into()
}

/// The stored form of an element.
pub fn encode(b: &mut Builder, element: &Element) -> Regs {
    if !is_packed(element.dtype) {
        return element.regs.clone();
    }
    Regs::from_slice(&[Typed::of(&RefCell::new(b), element).bits().reg])
}

/// A constant element.
pub fn constant(b: &mut Builder, scalar: Scalar) -> Element {
    let Storage { kind, size, parts } = storage(scalar.dtype);
    let part = |position| b.bits(kind, (scalar.bits >> (position * size * 8)) as u64);
    let stored: Regs = (0..parts as u32).map(part).collect();
    decode(b, scalar.dtype, &stored)
}

/// The element of `dtype` for a non-negative `I32` or `I64`.
pub fn from_index(b: &mut Builder, index: Reg, dtype: DType) -> Element {
    let from = if b.kind(index) == Kind::I32 { DType::I32 } else { DType::I64 };
    apply(b, Elementwise::Convert(dtype), &[Element::new(from, [index])])
}

/// The result of `op`.
///
/// # Panics
///
/// If [`Elementwise::result_dtype`] refuses the operands' types.
pub fn apply(b: &mut Builder, op: Elementwise, operands: &[Element]) -> Element {
    use Elementwise as E;
    let last = &operands[operands.len() - 1];
    if last.dtype == DType::Token {
        return last.clone();
    }
    let builder = RefCell::new(b);
    let operands: SmallVec<[Typed; 3]> = operands.iter().map(|e| Typed::of(&builder, e)).collect();
    let result = match (op, &operands[..]) {
        (E::Convert(to) | E::Bitcast(to), &[a]) if a.dtype == to => a,
        (E::Convert(to), &[a]) => convert::convert(a, to),
        (E::Bitcast(to), &[a]) => Typed::from_bits(to, a.bits()),
        (E::Select, &[condition, a, b]) => select(condition.value, a, b),
        (E::Compare(direction), &[a, b]) => compare(direction, a, b),
        (E::TotalCompare(direction), &[a, b]) => {
            compare(direction, bitwise::total_order(a), bitwise::total_order(b))
        }
        (E::Unary(op), &[a]) => operations::unary(op, a),
        (E::Binary(op), &[a, b]) => operations::binary(op, a, b),
        (E::Fma, &[a, b, c]) => narrow::round_arithmetic(a.dtype, a.value.fma(b.value, c.value)),
        (E::ReducePrecision { exponent_bits, mantissa_bits }, &[a]) => {
            bitwise::reduce_precision(a, exponent_bits, mantissa_bits)
        }
        _ => undefined(op.name(), last.dtype),
    };
    result.into()
}

/// The graph's builder has checked every operation, so this is a fault of the caller.
fn undefined(name: &str, dtype: DType) -> ! {
    panic!("{name} is not defined on these operands of type {dtype}")
}

/// Whether the stored form of `dtype` differs from its working form.
fn is_packed(dtype: DType) -> bool {
    (1..32).contains(&dtype.bits())
}

/// An [`Element`] whose registers know their builder.
#[derive(Clone, Copy)]
struct Typed<'a> {
    dtype: DType,
    /// The working form, or its real part.
    value: Value<'a>,
    imaginary: Option<Value<'a>>,
    stored: Option<Value<'a>>,
}

impl<'a> Typed<'a> {
    fn new(dtype: DType, value: Value<'a>) -> Self {
        Typed { dtype, value, imaginary: None, stored: None }
    }

    fn of(builder: Shared<'a>, element: &Element) -> Self {
        let value = Value::new(builder, element.regs[0]);
        let imaginary = element.regs.get(1).map(|&reg| value.with(reg));
        let stored = element.stored.map(|reg| value.with(reg));
        Typed { dtype: element.dtype, value, imaginary, stored }
    }

    /// The real element with this zero-extended pattern.
    fn from_bits(dtype: DType, bits: Value<'a>) -> Self {
        let value = match dtype.class() {
            Class::Bool => bits.ne(0),
            Class::Signed => integer::sign_extended(dtype, bits),
            Class::Float => narrow::decode(dtype, bits),
            _ => bits,
        };
        Typed { stored: is_packed(dtype).then_some(bits), ..Typed::new(dtype, value) }
    }

    /// The zero-extended pattern of a real element.
    fn bits(self) -> Value<'a> {
        let Typed { dtype, value, .. } = self;
        self.stored.unwrap_or_else(|| match dtype.class() {
            Class::Bool => value.int(Kind::I32, 0).unless(value, 1),
            Class::Signed => integer::zero_extended(dtype, value),
            Class::Float => narrow::encode_exact(dtype, value),
            _ => value,
        })
    }

    /// The value as a complex number.
    fn complex(self) -> Complex<'a> {
        Complex { re: self.value, im: self.imaginary.unwrap_or_else(|| self.value.like(0.0)) }
    }
}

impl<'a> From<Complex<'a>> for Typed<'a> {
    fn from(z: Complex<'a>) -> Self {
        Typed { imaginary: Some(z.im), ..Typed::new(z.re.by_kind(DType::C64, DType::C128), z.re) }
    }
}

impl From<Typed<'_>> for Element {
    fn from(Typed { dtype, value, imaginary, stored }: Typed) -> Element {
        let regs = [value].into_iter().chain(imaginary).map(|part| part.reg).collect();
        Element { dtype, regs, stored: stored.map(|bits| bits.reg) }
    }
}

fn select<'a>(condition: Value<'a>, a: Typed<'a>, b: Typed<'a>) -> Typed<'a> {
    let choose = |a: Value<'a>, b: Value<'a>| a.provided(condition, b);
    Typed {
        dtype: a.dtype,
        value: choose(a.value, b.value),
        imaginary: a.imaginary.zip(b.imaginary).map(|(a, b)| choose(a, b)),
        stored: a.stored.or(b.stored).map(|_| choose(a.bits(), b.bits())),
    }
}

fn compare<'a>(direction: Direction, a: Typed<'a>, b: Typed<'a>) -> Typed<'a> {
    let (x, y) = (a.value, b.value);
    let holds = match (direction, a.dtype.class()) {
        (Direction::Gt, _) => return compare(Direction::Lt, b, a),
        (Direction::Ge, _) => return compare(Direction::Le, b, a),
        (_, Class::Complex) => {
            let imaginary = |z: Typed<'a>| Typed::new(z.dtype.real(), z.complex().im);
            let second = compare(direction, imaginary(a), imaginary(b)).value;
            match direction {
                Direction::Eq => x.eq(y) & second,
                Direction::Ne => x.ne(y) | second,
                _ => x.lt(y) | (x.eq(y) & second),
            }
        }
        (Direction::Eq, Class::Bool) => !(x ^ y),
        (Direction::Ne, Class::Bool) => x ^ y,
        (Direction::Lt, Class::Bool) => !x & y,
        (Direction::Le, Class::Bool) => !x | y,
        (Direction::Eq, _) => x.eq(y),
        (Direction::Ne, _) => x.ne(y),
        (Direction::Lt, _) if integer::fills_unsigned(a.dtype) => x.below(y),
        (Direction::Le, _) if integer::fills_unsigned(a.dtype) => !y.below(x),
        (Direction::Lt, _) => x.lt(y),
        (Direction::Le, _) => x.le(y),
    };
    Typed::new(DType::Bool, holds)
}
