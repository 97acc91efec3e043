//! Every form of access, on a buffer that ends where the lanes that take part do.

use fusee_kernel::lane::{Access, Base, Binary, Builder, Kind, Mask, Relation};

use super::{Failures, ISAS, Random, plain};
use crate::Isa;

const ELEMENTS: [(Kind, u32); 6] = [
    (Kind::I32, 1),
    (Kind::I32, 2),
    (Kind::I32, 4),
    (Kind::F32, 4),
    (Kind::I64, 8),
    (Kind::F64, 8),
];

#[derive(Clone, Copy, Debug)]
enum Layout {
    Uniform,
    /// This many rows, and then elements, from one lane to the next.
    Strided(i64, i64),
    /// A varying index of this kind, which counts units of this size.
    Indexed(Kind, u32),
}

#[derive(Clone, Copy, Debug)]
enum Lanes {
    All,
    First(u32),
    /// A bit for each lane.
    Where(u32),
}

#[derive(Clone, Copy, Debug)]
struct Case {
    kind: Kind,
    size: u32,
    parts: usize,
    layout: Layout,
    lanes: Lanes,
}

/// Loads through the access, and stores through it too.
fn check(failures: &mut Failures, random: &mut Random, isa: Isa, case: Case) {
    let Case { kind, size, parts, layout, lanes } = case;
    let mut b = Builder::new(isa.machine());
    let (width, row) = (b.machine().width as usize, parts as i64 * i64::from(size));
    let varying = !matches!(layout, Layout::Uniform);
    let takes_part = |lane: usize| match lanes {
        Lanes::All => true,
        Lanes::First(count) => lane < count as usize,
        Lanes::Where(bits) => bits >> lane & 1 != 0,
    };

    // Buffer 0 holds the indices, and then the mask.
    let mut control = vec![0; 256];
    let mut access = Access::new(Base::Global(b.argument(1)), size);
    let index_kind = match layout {
        Layout::Indexed(index_kind, scale) => {
            access.scale = scale.max(size);
            index_kind
        }
        _ => random.pick(&[Kind::I32, Kind::I64]),
    };
    if let Layout::Strided(rows, elements) = layout {
        access.stride = rows * row + elements * i64::from(size);
    }
    let (scale, bytes) = (i64::from(access.scale), index_kind.bits() as usize / 8);
    let is_indexed = matches!(layout, Layout::Indexed(..));
    let index = |lane: usize| match is_indexed {
        true if takes_part(lane) => {
            ((lane as i64 * 5 + 3) % 16 - 9) * (row + scale - 1).div_euclid(scale)
        }
        true => 1 << 30,
        false => -3,
    };
    for lane in 0..width {
        control[lane * bytes..][..bytes].copy_from_slice(&index(lane).to_le_bytes()[..bytes]);
        control[128 + 4 * lane] = takes_part(lane).into();
    }
    let indices = plain(&mut b, 0, 0, index_kind, is_indexed);
    let indices = b.load(index_kind, 1, indices)[0];
    // An offset that cancels a far one exercises displacements that do not fit.
    let far = if index_kind == Kind::I64 { random.pick(&[0, 7, 1 << 40]) } else { 0 };
    access.index = Some(b.binary_int(Binary::Add, indices, far));
    access.mask = match lanes {
        Lanes::All => Mask::All,
        Lanes::First(count) => Mask::First(count),
        Lanes::Where(_) => {
            let flags = plain(&mut b, 0, 128, Kind::I32, varying);
            let flags = b.load(Kind::I32, 1, flags)[0];
            Mask::Where(b.compare_int(Relation::Ne, flags, 0))
        }
    };
    let active = (0..if varying { width } else { 1 }).filter(|&lane| takes_part(lane));
    let starts: Vec<i64> =
        active.map(|lane| index(lane) * scale + lane as i64 * access.stride).collect();
    let low = starts.iter().copied().min().unwrap_or(0);
    let length = starts.iter().max().map_or(0, |high| high + row - low);
    access.offset = -low - far * scale;

    let loaded = b.load(kind, parts, access);
    let mut replacements = Vec::new();
    for (part, &value) in loaded.iter().enumerate() {
        let place = plain(&mut b, 2, part * 128, kind, varying);
        replacements.push(b.load(kind, 1, place)[0]);
        b.store(&[value], place);
    }
    b.store(&replacements, access);
    let buffers = [control, random.bytes(length as usize), random.bytes(parts * 128)];
    failures.compare(&format!("{case:?}"), isa, &b.finish(3, 1, 1), &buffers);
}

fn check_all(layouts: &[Layout], all_parts: &[usize], every_count: bool) {
    let (mut failures, mut random) = (Failures::default(), Random(1));
    for (isa, (kind, size)) in
        ISAS.into_iter().flat_map(|isa| ELEMENTS.map(|element| (isa, element)))
    {
        for (&layout, &parts) in layouts.iter().flat_map(|l| all_parts.iter().map(move |p| (l, p)))
        {
            let width = isa.machine().width;
            let counts = if every_count { 1..width } else { 0..0 };
            let some = [Lanes::All, Lanes::Where(0x2D5A), Lanes::Where(random.next() as u32 | 1)];
            let count = 1 + random.below(width as usize - 1) as u32;
            for lanes in some.into_iter().chain(counts.chain([count]).map(Lanes::First)) {
                check(&mut failures, &mut random, isa, Case { kind, size, parts, layout, lanes });
            }
        }
    }
    failures.report();
}

#[test]
fn uniform() {
    check_all(&[Layout::Uniform], &[1, 2, 16], false);
}

#[test]
fn contiguous_and_reversed() {
    check_all(&[Layout::Strided(1, 0), Layout::Strided(-1, 0)], &[1, 2], true);
}

#[test]
fn strided() {
    let strides = [(1, 0), (-1, 0), (1, 1), (2, 0), (-3, 0), (4, 0), (7, 3)];
    let layouts = strides.map(|(rows, elements)| Layout::Strided(rows, elements));
    check_all(&layouts, &[1, 2, 4], false);
    check_all(&[layouts[0], layouts[6]], &[8, 16], false);
}

#[test]
fn indexed() {
    let layouts =
        [Kind::I32, Kind::I64].map(|kind| [1, 8, 16].map(|scale| Layout::Indexed(kind, scale)));
    check_all(&layouts.concat(), &[1, 2, 4], false);
}
