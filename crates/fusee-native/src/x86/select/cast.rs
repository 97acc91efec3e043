//! Changes of kind.

use fusee_kernel::lane::Kind::{F32, F64, I32, I64};
use fusee_kernel::lane::{Cast, Kind, Reg, Ty};

use super::build::op;
use super::scalar::length_of;
use super::{Parts, Selector, one};
use crate::code::Value;
use crate::x86::table::*;
use crate::x86::{Length, SECOND};

impl Selector<'_> {
    pub(super) fn cast(&mut self, cast: Cast, a: Reg, to: Kind) -> Parts {
        let (Ty { kind: from, varying }, a) = (self.function.ty(a), self.parts(a));
        if !varying {
            return one(self.scalar_cast(cast, from, to, a[0]));
        }
        let row = match (cast, from, to) {
            (Cast::Bits, ..) => return a,
            (Cast::FromHalf, ..) => {
                let packed = self.pack(a[0], 2);
                return one(self.put(op(&VCVTPH2PS, self.full()).second(packed)));
            }
            (Cast::ToHalf, ..) => {
                let packed = self.put(op(&VCVTPS2PH, self.full()).third(a[0]));
                return one(self.unpack(packed, 2));
            }
            (Cast::ZeroExtend, ..) => &VPMOVZXDQ,
            (Cast::Value, I64, I32) => return one(self.permute(&a, |word| Some(2 * word))),
            (Cast::Value, I64, F64) if !self.evex() => return a.map(|a| self.long_to_double(a)),
            (Cast::Value, I32, I64) => &VPMOVSXDQ,
            (Cast::Value, I32, F32) => &VCVTDQ2PS,
            (Cast::Value, I32, F64) => &VCVTDQ2PD,
            (Cast::Value, I64, F32) => &VCVTQQ2PS,
            (Cast::Value, I64, F64) => &VCVTQQ2PD,
            (Cast::Value, F32, I32) => &VCVTTPS2DQ,
            (Cast::Value, F32, I64) => &VCVTTPS2QQ,
            (Cast::Value, F32, F64) => &VCVTPS2PD,
            (Cast::Value, F64, I32) => &VCVTTPD2DQ,
            (Cast::Value, F64, I64) => &VCVTTPD2QQ,
            (Cast::Value, F64, F32) => &VCVTPD2PS,
            _ => unreachable!("the machine has no {cast:?} from {from:?} to {to:?}"),
        };
        if row.scheme == Scheme::Evex && !self.evex() {
            let lanes = self.spread(a);
            return self.collect(to, |s, lane| {
                let bits = s.lane_of(lanes, length_of(from), lane);
                let value = s.scalar_cast(Cast::Bits, from.integer(), from, bits);
                let value = s.scalar_cast(cast, from, to, value);
                s.scalar_cast(Cast::Bits, to, to.integer(), value)
            });
        }
        if from.bits() < to.bits() {
            return self.widen(row, a[0]);
        }
        let parts = self.each(super::varying(from), |s, i| s.put(op(row, s.full()).second(a[i])));
        if from.bits() > to.bits() {
            one(self.join(self.full(), parts[0], parts[1]))
        } else {
            parts
        }
    }

    fn scalar_cast(&mut self, cast: Cast, from: Kind, to: Kind, a: Value) -> Value {
        let (source, target) = (length_of(from), length_of(to));
        let draft = match (cast, from, to) {
            (Cast::Bits, ..) if from == to => return a,
            (Cast::Bits, _, F32 | F64) => op(&VMOVD, source).second(a),
            (Cast::Bits, ..) => op(&VMOVD_OUT, source).third(a),
            (Cast::FromHalf, ..) => {
                op(&VCVTPH2PS, Length::Xmm).second(self.scalar_cast(Cast::Bits, I32, F32, a))
            }
            (Cast::ToHalf, ..) => {
                let halves = self.put(op(&VCVTPS2PH, Length::Xmm).third(a));
                op(&VPEXTRW, Length::Xmm).third(halves)
            }
            (Cast::ZeroExtend, ..) => op(&MOV, Length::Dword).second(a),
            (Cast::Value, I64, I32) => return a,
            (Cast::Value, I32, I64) => op(&MOVSXD, Length::Qword).second(a),
            (Cast::Value, I32 | I64, _) => {
                // The rest of the result comes from `first`, and zero has nothing to wait for.
                let zero = self.constant(Ty { kind: to, varying: false }, 0)[0];
                op(if to == F32 { &VCVTSI2SS } else { &VCVTSI2SD }, source).both(zero, a)
            }
            (Cast::Value, F32, F64) => op(&VCVTSS2SD, Length::Xmm).both(a, a),
            (Cast::Value, F64, F32) => op(&VCVTSD2SS, Length::Xmm).both(a, a),
            (Cast::Value, F32, _) => op(&VCVTTSS2SI, target).second(a),
            (Cast::Value, F64, _) => op(&VCVTTSD2SI, target).second(a),
            _ => unreachable!("the machine has no {cast:?} from {from:?} to {to:?}"),
        };
        self.put(draft)
    }

    /// Converts without AVX-512: each half of an integer becomes the significand of a float, the
    /// offsets are taken off exactly, and one addition rounds.
    fn long_to_double(&mut self, a: Value) -> Value {
        const LOW: u64 = 0x4330_0000_0000_0000; // 2^52
        const HIGH: u64 = 0x4530_0000_8000_0000; // 2^84 + 2^63
        const BOTH: u64 = HIGH | 1 << 20; // 2^84 + 2^63 + 2^52
        let [low, high, both] = [LOW, HIGH, BOTH].map(|bits| self.pattern(bits));
        let low = self.put(op(&VBLENDPS, self.full()).both(a, low).immediate(0xAA));
        let top = self.vector_by(&VPSRLQ, a, 32);
        let high = self.vector(&VPXOR, top, high);
        let high = self.vector(&VSUBPD, high, both);
        self.vector(&VADDPD, high, low)
    }

    /// `row`, which doubles the size of elements, on each half of a vector.
    pub(super) fn widen(&mut self, row: &'static Row, value: Value) -> Parts {
        let high = self.high_half(self.full(), value);
        [value, high].map(|half| self.put(op(row, self.full()).second(half)))
    }

    /// A word for each element of `size` bytes in `packed`.
    pub(super) fn unpack(&mut self, packed: Value, size: usize) -> Value {
        self.put(op(unpacking(size), self.full()).second(packed))
    }

    /// The low `size` bytes of each word, side by side.
    pub(super) fn pack(&mut self, value: Value, size: usize) -> Value {
        if let Some(inst) = self.code.definition(value)
            && std::ptr::eq(inst.op.row, unpacking(size))
            && inst.inputs[SECOND].exists()
        {
            return inst.inputs[SECOND];
        }
        if self.evex() {
            return self.put(op(packing(size), self.full()).third(value));
        }
        let halves = self.shuffle_bytes(value, |byte| (byte / size * 4 + byte % size) % 16);
        self.permute(&[halves], |word| (word < 2 * size).then_some(word / size * 4 + word % size))
    }
}

/// The instruction that makes words of elements of `size` bytes.
pub(super) fn unpacking(size: usize) -> &'static Row {
    if size == 1 { &VPMOVZXBD } else { &VPMOVZXWD }
}

/// The reverse, which only AVX-512 has.
pub(super) fn packing(size: usize) -> &'static Row {
    if size == 1 { &VPMOVDB } else { &VPMOVDW }
}
