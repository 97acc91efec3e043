//! The word of one instruction, and which immediates fit in it.

use super::Op;
use super::table::Field;

/// The numbers of an instruction's registers, at the places `N`, `M`, `A` and `D`.
pub(super) type Operands = [Option<u8>; 4];

/// The bit of an access that is set if its offset is scaled.
const SCALED: u32 = 1 << 24;
/// The bits of an access whose offset is the register at `M`.
const INDEXED: u32 = 0x0020_6800;

/// The word of `op`, whose immediate must fit.
pub(super) fn encode(op: Op, operands: Operands) -> u32 {
    let Op { row, wide, lane, immediate, .. } = op;
    let (size, lane) = (2 + u32::from(wide), u32::from(lane));
    let field = match row.field {
        Field::None => Some(0),
        Field::At(bit) => Some((immediate as u32) << bit),
        Field::Sum => sum(immediate),
        Field::Bitmask => bitmask(immediate as u64, wide),
        Field::Bitfield => Some((immediate as u32) << 10),
        Field::Quarter => Some(lane << 21 | u32::from(immediate as u16) << 5),
        Field::Left => Some(((8 << size) + immediate as u32) << 16),
        Field::Right => Some(((16 << size) - immediate as u32) << 16),
        Field::Lane => Some((2 * lane + 1) << size << 16),
        Field::Lanes => Some((2 * lane + 1) << size << 16 | (immediate as u32) << size << 11),
        Field::Offset(_) if operands[super::M].is_some() => Some(SCALED | INDEXED),
        Field::Offset(size) => offset(immediate, size),
        Field::Element(size) => Some(lane << size >> 3 << 30 | (lane << size & 7) << 10),
        Field::Distance(bit, bits) => signed(immediate / 4, bits).map(|field| field << bit),
    };
    let registers = operands.into_iter().zip([5, 16, 10, 0]);
    let registers = registers.map(|(number, bit)| u32::from(number.unwrap_or(0)) << bit);
    let word = row.bits ^ if wide { row.wide } else { 0 } ^ field.expect("the immediate fits");
    let word = registers.fold(word, |word, register| word | register);
    #[cfg(test)]
    super::decode::check(op, operands, word);
    word
}

/// The field for adding or subtracting `value`, if one holds it.
pub(super) fn sum(value: i64) -> Option<u32> {
    match value {
        0..0x1000 => Some((value as u32) << 10),
        0x1000..0x100_0000 if value % 0x1000 == 0 => Some(1 << 22 | value as u32 >> 2),
        _ => None,
    }
}

/// The field for a logical operation with `value`, if one holds it.
pub(super) fn bitmask(value: u64, wide: bool) -> Option<u32> {
    let value = if wide { value } else { value << 32 | value & 0xFFFF_FFFF };
    // Rotate the start of a run of ones to bit zero. The next run then shows the period.
    let starts = value & !value.rotate_left(1);
    let start = (starts != 0).then(|| starts.trailing_zeros())?;
    let ones = value.rotate_right(start).trailing_ones();
    let period = (starts >> start & !1).trailing_zeros();
    let (rotation, length) = ((period - start % period) % period, (2 * period).wrapping_neg() & 63);
    (value.rotate_left(period) == value && period.is_power_of_two())
        .then(|| (period / 64) << 22 | rotation << 16 | (length | (ones - 1)) << 10)
}

/// The bits to flip for an access at `offset` whose size has this logarithm, if it can reach that.
pub(super) fn offset(offset: i64, size: u8) -> Option<u32> {
    let units = offset >> size;
    if units << size == offset && (0..0x1000).contains(&units) {
        return Some((units as u32) << 10);
    }
    signed(offset, 9).map(|field| SCALED | field << 12)
}

fn signed(value: i64, bits: u8) -> Option<u32> {
    matches!(value >> (bits - 1), 0 | -1).then(|| value as u32 & ((1 << bits) - 1))
}

#[cfg(test)]
mod tests {
    use super::super::table::AND_IMM;
    use super::*;

    #[test]
    fn every_bitmask_is_found_and_its_neighbours_are_told_apart() {
        let mut all = std::collections::BTreeSet::new();
        for period in [2, 4, 8, 16, 32, 64] {
            for ones in 1..period {
                let run =
                    (0..64).step_by(period).fold(0u64, |all, at| all | ((1 << ones) - 1) << at);
                all.extend((0..period as u32).map(|rotation| run.rotate_right(rotation)));
            }
        }
        assert_eq!(all.len(), 5334);
        for &value in &all {
            encode(Op::new(&AND_IMM, true, value as i64), [Some(1), None, None, Some(2)]);
            for near in (0..64).map(|bit| value ^ 1 << bit) {
                assert_eq!(bitmask(near, true).is_some(), all.contains(&near), "{near:x}");
            }
        }
    }
}
