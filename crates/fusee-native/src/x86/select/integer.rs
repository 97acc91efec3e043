//! Arithmetic on varying integers.

use fusee_kernel::lane::{Binary, Kind, Reg, Relation};

use super::build::op;
use super::scalar::length_of;
use super::{Parts, Selector, varying};
use crate::code::Value;
use crate::x86::table::*;

/// The instructions for an operation on 32 and on 64 bits, where there are any.
fn rows(binary: Binary) -> Option<[&'static Row; 2]> {
    Some(match binary {
        Binary::Add => [&VPADDD, &VPADDQ],
        Binary::Sub => [&VPSUBD, &VPSUBQ],
        Binary::Mul => [&VPMULLD, &VPMULLQ],
        Binary::Min => [&VPMINSD, &VPMINSQ],
        Binary::Max => [&VPMAXSD, &VPMAXSQ],
        Binary::MinUnsigned => [&VPMINUD, &VPMINUQ],
        Binary::MaxUnsigned => [&VPMAXUD, &VPMAXUQ],
        Binary::And => [&VPAND; 2],
        Binary::Or => [&VPOR; 2],
        Binary::Xor => [&VPXOR; 2],
        Binary::ShiftLeft => [&VPSLLVD, &VPSLLVQ],
        Binary::ShiftRight => [&VPSRAVD, &VPSRAVQ],
        Binary::ShiftRightUnsigned => [&VPSRLVD, &VPSRLVQ],
        Binary::MulHighUnsigned | Binary::Div | Binary::DivUnsigned => return None,
    })
}

/// As [`rows`], for a shift by an immediate.
fn shift_rows(binary: Binary) -> Option<[&'static Row; 2]> {
    match binary {
        Binary::ShiftLeft => Some([&VPSLLD, &VPSLLQ]),
        Binary::ShiftRight => Some([&VPSRAD, &VPSRAQ]),
        Binary::ShiftRightUnsigned => Some([&VPSRLD, &VPSRLQ]),
        _ => None,
    }
}

impl Selector<'_> {
    pub(super) fn integer_binary(&mut self, binary: Binary, kind: Kind, a: Reg, b: Reg) -> Parts {
        let (ty, wide) = (varying(kind), kind == Kind::I64);
        if let Some((x, left)) = self.rotation(binary, a, b)
            && (self.evex() || left % 8 == 0)
        {
            let x = self.parts(x);
            return self.each(ty, |s, i| s.rotate(kind, x[i], left));
        }
        if let Some((inverted, other)) = self.and_not(binary, a, b) {
            let (inverted, other) = (self.parts(inverted), self.parts(other));
            return self.each(ty, |s, i| s.vector(&VPANDN, inverted[i], other[i]));
        }
        let (constant, a, b) = (self.function.constant(b), self.parts(a), self.parts(b));
        if rows(binary).is_some() || binary == Binary::MulHighUnsigned && !wide {
            return self.each(ty, |s, i| s.vector_binary(binary, kind, a[i], b[i], constant));
        }
        let (a, b) = (self.spread(a), self.spread(b));
        let length = length_of(kind);
        self.collect(kind, |s, lane| {
            let [a, b] = [a, b].map(|lanes| s.lane_of(lanes, length, lane));
            s.scalar_binary(binary, length, a, b)
        })
    }

    /// `binary` on one register of each operand, of which `b` may be a `constant`.
    fn vector_binary(
        &mut self,
        binary: Binary,
        kind: Kind,
        a: Value,
        b: Value,
        constant: Option<u64>,
    ) -> Value {
        let evex = self.evex();
        let usable = |rows: Option<[&'static Row; 2]>| {
            Some(rows?[usize::from(kind == Kind::I64)])
                .filter(|row| evex || row.scheme != Scheme::Evex)
        };
        let amount = constant.map(|bits| (bits % u64::from(kind.bits())) as i32);
        if let (Some(row), Some(amount)) = (usable(shift_rows(binary)), amount) {
            return self.vector_by(row, a, amount);
        }
        if let Some(row) = usable(rows(binary)) {
            return self.vector(row, a, b);
        }
        let high = |s: &mut Self, value, constant: Option<u64>| match constant {
            Some(_) if kind == Kind::I32 => value,
            Some(bits) => s.pattern(bits >> 32),
            None => s.vector_by(&VPSRLQ, value, 32),
        };
        match binary {
            Binary::MulHighUnsigned => {
                let (odd_a, odd_b) = (high(self, a, None), high(self, b, constant));
                let (even, odd) =
                    (self.vector(&VPMULUDQ, a, b), self.vector(&VPMULUDQ, odd_a, odd_b));
                let highs = self.put(op(&VSHUFPS, self.full()).both(even, odd).immediate(0xDD));
                self.vector_by(&VPSHUFD, highs, 0xD8)
            }
            Binary::Mul => {
                let high_a = high(self, a, None);
                let mut cross = self.vector(&VPMULUDQ, high_a, b);
                if constant.is_none_or(|bits| bits >> 32 != 0) {
                    let high_b = high(self, b, constant);
                    let other = self.vector(&VPMULUDQ, a, high_b);
                    cross = self.vector(&VPADDQ, cross, other);
                }
                let (cross, low) =
                    (self.vector_by(&VPSLLQ, cross, 32), self.vector(&VPMULUDQ, a, b));
                self.vector(&VPADDQ, low, cross)
            }
            Binary::ShiftRight => {
                // Negative lanes are complemented before and after a shift that fills with zeros.
                let zero = self.pattern(0);
                let negative = self.vector(&VPCMPGTQ, zero, a);
                let positive = self.vector(&VPXOR, a, negative);
                let shifted =
                    self.vector_binary(Binary::ShiftRightUnsigned, kind, positive, b, constant);
                self.vector(&VPXOR, shifted, negative)
            }
            _ => {
                let signed = matches!(binary, Binary::Min | Binary::Max);
                let relation = if signed { Relation::Lt } else { Relation::LtUnsigned };
                let less = self.integer_compare(relation, kind, a, b);
                let lesser = matches!(binary, Binary::Min | Binary::MinUnsigned);
                let (if_less, if_not) = if lesser { (a, b) } else { (b, a) };
                self.blend(varying(kind), less, if_less, if_not)
            }
        }
    }

    /// Rotates left: by any distance with AVX-512, and otherwise by whole bytes.
    fn rotate(&mut self, kind: Kind, value: Value, left: i32) -> Value {
        if self.evex() {
            return self.vector_by(if kind == Kind::I64 { &VPROLQ } else { &VPROLD }, value, left);
        }
        let (size, left) = (kind.bits() as usize / 8, left as usize / 8);
        self.shuffle_bytes(value, |byte| byte / size * size + (byte + size - left) % size)
    }

    /// The mask of the elements in which `relation` holds.
    pub(super) fn integer_compare(
        &mut self,
        relation: Relation,
        kind: Kind,
        a: Value,
        b: Value,
    ) -> Value {
        use Relation::*;
        let (wide, unsigned) = (kind == Kind::I64, matches!(relation, LtUnsigned | LeUnsigned));
        if self.evex() {
            let row = [[&VPCMPD, &VPCMPQ], [&VPCMPUD, &VPCMPUQ]][usize::from(unsigned)]
                [usize::from(wide)];
            let predicate = match relation {
                Eq => 0,
                Lt | LtUnsigned => 1,
                Le | LeUnsigned => 2,
                Ne => 4,
            };
            return self.put(op(row, self.full()).both(a, b).immediate(predicate));
        }
        let (equal, greater) = if wide { (&VPCMPEQQ, &VPCMPGTQ) } else { (&VPCMPEQD, &VPCMPGTD) };
        if relation == LeUnsigned && !wide {
            let least = self.vector(&VPMINUD, a, b);
            return self.vector(equal, least, a);
        }
        // Flipping the top bits turns the unsigned order into the signed one.
        let top = if wide { 1 << 63 } else { 1 << 63 | 1 << 31 };
        let [a, b] = [a, b].map(|value| if unsigned { self.flip(value, top) } else { value });
        let mask = match relation {
            Eq | Ne => self.vector(equal, a, b),
            Lt | LtUnsigned => self.vector(greater, b, a),
            Le | LeUnsigned => self.vector(greater, a, b),
        };
        if matches!(relation, Ne | Le | LeUnsigned) { self.flip(mask, u64::MAX) } else { mask }
    }

    /// `value` with these `bits` flipped in every eight bytes.
    fn flip(&mut self, value: Value, bits: u64) -> Value {
        if let Some(&words) = self.code.words(value) {
            return self.table(|word| words[word] ^ (bits >> (word % 2 * 32)) as u32);
        }
        let bits = self.pattern(bits);
        self.vector(&VPXOR, value, bits)
    }
}
