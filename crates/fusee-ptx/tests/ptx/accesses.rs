//! Every form of load and store.

use fusee_kernel::lane::{Access, Base, Binary, Builder, Cast, Expr, Kind, Mask, Relation};
use fusee_ptx::{Arch, entry};

use crate::harness::{ARCHES, agree, assemble, random};

/// Bytes between lanes: enough for the most parts of the widest kind.
const PITCH: i64 = 128;
const REGION: i64 = 32 * PITCH;

const ELEMENTS: [(Kind, u32); 6] = [
    (Kind::I32, 1),
    (Kind::I32, 2),
    (Kind::I32, 4),
    (Kind::F32, 4),
    (Kind::I64, 8),
    (Kind::F64, 8),
];

/// The number of ways in which [`form`] addresses and masks lanes.
const FORMS: usize = 12;

/// An access within the first [`REGION`] bytes of `start`'s base, whose lanes do not overlap.
fn form(b: &mut Builder, number: usize, start: Access) -> Access {
    let (lane, warp) = (b.expr(Expr::Lane), b.expr(Expr::Warp));
    let scrambled = b.binary_int(Binary::Xor, lane, 21);
    let (odd, uniform) = (b.binary_int(Binary::And, lane, 1), b.binary_int(Binary::Add, warp, -8));
    let odd = Mask::Where(b.compare_int(Relation::Ne, odd, 0));
    let [holds, fails] = [-8, 0].map(|n| Mask::Where(b.compare_int(Relation::Eq, uniform, n)));
    let negative = b.binary_int(Binary::Mul, scrambled, -PITCH / 16);
    let wide = b.cast(Cast::Value, negative, Kind::I64);
    let far = b.binary_int(Binary::Add, wide, -(1 << 36));
    let (index, stride, offset, mask) = match number {
        0 | 3 => (None, 0, 0, Mask::All),
        1 => (Some(uniform), 0, PITCH, holds),
        2 => (Some(uniform), 0, PITCH, fails),
        4 => (None, PITCH, 0, Mask::All),
        5 => (None, -PITCH, 31 * PITCH, Mask::First(7)),
        6 => (Some(uniform), PITCH, PITCH, odd),
        7 => (None, PITCH, 0, fails),
        8 => (Some(negative), 0, 31 * PITCH, Mask::All),
        9 => (Some(wide), 0, 31 * PITCH, odd),
        10 => (Some(far), 0, 31 * PITCH + (16 << 36), Mask::First(31)),
        _ => (None, 1 << 33, 0, Mask::First(1)),
    };
    Access { index, scale: 16, stride, offset: start.offset + offset, mask, ..start }
}

#[test]
fn every_form_of_access_agrees_with_the_interpreter() {
    let input: Vec<_> = random(2).flat_map(u64::to_le_bytes).take(2 * REGION as usize).collect();
    let mut sample = Vec::new();
    for (kind, size) in ELEMENTS {
        for parts in [1, 2, 4, 8, 16] {
            for align in [1, 2, 4, 8, 16].into_iter().filter(|&align| align >= size) {
                for number in 0..FORMS {
                    let mut b = Builder::new(Arch::SM_90.machine());
                    b.reserve(2 * REGION as u32);
                    let [from, to] = [0, 1].map(|i| Base::Global(b.argument(i)));
                    let [from, staging, to] = [from, Base::Scratch, to].map(|base| Access {
                        offset: align.into(),
                        align,
                        ..Access::new(base, size)
                    });
                    let from = form(&mut b, number, Access { read_only: number % 2 == 1, ..from });
                    let staging = form(&mut b, number, staging);
                    let mut values = b.load(kind, parts, from);
                    if number % 4 == 3 {
                        values[parts / 2] = b.bits(kind, 0xc123_4567_89ab_cdef);
                    }
                    values.rotate_left(1);
                    b.store(&values, staging);
                    let values = b.load(kind, parts, staging);
                    // Every lane's values are kept, to see that masked lanes load zero.
                    let everyone = form(&mut b, 4, to);
                    b.store(&values, everyone);
                    b.barrier();
                    let masked = form(&mut b, number, Access { offset: to.offset + REGION, ..to });
                    b.store(&values, masked);
                    let function = b.finish(2, 1, 1);
                    agree(
                        &function,
                        Arch::SM_90,
                        &[input.clone(), vec![0xaa; 3 * REGION as usize]],
                    );
                    if parts <= 4 && [size, 16].contains(&align) && (parts + number) % 4 == 0 {
                        sample.push(function);
                    }
                }
            }
        }
    }
    for (third, arch) in ARCHES.into_iter().enumerate() {
        assemble(&sample.iter().skip(third).step_by(3).cloned().collect::<Vec<_>>(), arch);
    }
}

#[test]
fn halves_are_widened_and_rounded_in_pairs() {
    let finite = |bits: u64| (bits & 0x3fff_bfff_bfff_3fff).to_le_bytes();
    let input: Vec<_> = random(7).flat_map(finite).take(512).collect();
    for cast in [Cast::ToHalf, Cast::ToBfloat] {
        let mut b = Builder::new(Arch::SM_80.machine());
        let [from, to] = [0, 1].map(|i| Base::Global(b.argument(i)));
        let [from, to] =
            [from, to].map(|base| Access { stride: 16, align: 16, ..Access::new(base, 2) });
        let mut halves = b.load(Kind::I32, 8, from);
        // The first pair is copied, and the others are widened and rounded twice.
        for half in &mut halves[2..] {
            for _ in 0..2 {
                let bits = b.binary_int(Binary::ShiftLeft, *half, 16);
                let (value, factor) =
                    (b.cast(Cast::Bits, bits, Kind::F32), b.float(Kind::F32, 0.7));
                let product = b.mul(value, factor);
                *half = b.cast(cast, product, Kind::I32);
            }
        }
        b.store(&halves, to);
        let function = b.finish(2, 1, 1);
        agree(&function, Arch::SM_80, &[input.clone(), vec![0; 512]]);
        let text = entry(&function, "scale", Arch::SM_80);
        let counts =
            ["cvt.", "shl.", "and.", "shr.", "prmt."].map(|opcode| text.matches(opcode).count());
        assert_eq!(counts, [6 + 3, 3, 3, 0, 0], "{text}");
        assemble(&[function], Arch::SM_80);
    }
}

#[test]
fn aligned_parts_share_one_address_and_one_instruction() {
    let mut b = Builder::new(Arch::SM_90.machine());
    let base = Base::Global(b.argument(0));
    let access = Access { stride: 16, align: 16, ..Access::new(base, 2) };
    let halves = b.load(Kind::I32, 8, Access { read_only: true, ..access });
    b.store(&halves, Access { offset: 512, ..access });
    let text = entry(&b.finish(1, 1, 1), "copy", Arch::SM_90);
    for once in ["mad.", "ld.global", "ld.global.nc.v4.b32", "st.global", "st.global.v4.b32"] {
        assert_eq!(text.matches(once).count(), 1, "{once} in {text}");
    }
}
