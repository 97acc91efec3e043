//! In tests, every instruction that is written is read back by an independent decoder.

use std::cell::RefCell;

use rustc_hash::FxHashSet;
use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::{InstDecoder, Opcode, Operand};

use super::encode::Operands;
use super::table::{Field, Row};
use super::{A, D, M, N, Op};

/// All that decides an instruction.
type Key = (*const Row, bool, u8, i64, Operands);

thread_local! {
    static CHECKED: RefCell<FxHashSet<Key>> = RefCell::default();
}

/// The other names that a row goes by.
const ALIASES: &[(&str, &str)] = &[
    ("LDR", "LDUR"),
    ("LDRB", "LDURB"),
    ("LDRH", "LDURH"),
    ("STR", "STUR"),
    ("STRB", "STURB"),
    ("STRH", "STURH"),
];

/// Panics unless `word` is `op` on these registers.
pub(super) fn check(op: Op, operands: Operands, word: u32) {
    let key: Key = (op.row, op.wide, op.lane, op.immediate, operands);
    if !CHECKED.with_borrow_mut(|checked| checked.insert(key)) {
        return;
    }
    let found = InstDecoder::default().decode(&mut U8Reader::new(&word.to_le_bytes()));
    let found = found.unwrap_or_else(|why| panic!("{op:?} became {word:08x}: {why}"));
    let (name, condition) = match found.opcode {
        Opcode::Bcc(condition) => ("BCC".into(), Some(condition.to_string())),
        opcode => (format!("{opcode:?}"), None),
    };
    let shown = condition.into_iter().chain(found.operands.iter().filter_map(show));
    let (meant, shown) = (op.row.name.split('_').next().unwrap(), Vec::from_iter(shown).join(", "));
    let filled = String::from_iter(op.row.operands.chars().map(|mark| fill(mark, op, operands)));
    assert!(
        (name == meant || ALIASES.contains(&(meant, &name))) && shown == filled,
        "{meant} {filled} became {word:08x}, which is {name} {shown}"
    );
}

/// What one character of a row's operands stands for.
fn fill(mark: char, op: Op, operands: Operands) -> String {
    let Op { row, wide, lane, immediate, .. } = op;
    let number = |slot: usize| operands[slot].expect("the row has this operand").to_string();
    let sized = |forms: [&str; 2]| forms[usize::from(wide)].to_owned();
    match (mark, row.field) {
        ('D', _) => number(D),
        ('N', _) => number(N),
        ('M', _) => number(M),
        ('A', _) => number(A),
        ('L', _) => lane.to_string(),
        ('R', _) => sized(["w", "x"]),
        ('E', _) => sized(["s", "d"]),
        ('T', _) => sized(["4s", "2d"]),
        ('I', Field::Offset(_)) if operands[M].is_some() => {
            format!("[x{}, x{}]", number(N), number(M))
        }
        ('I', Field::Offset(_)) => format!("[x{}, #{immediate}]", number(N)),
        ('I', Field::Bitfield) => format!("#{}, #{}", immediate / 64, immediate % 64),
        ('I', Field::Bitmask) if !wide => (immediate as u32).to_string(),
        ('I', Field::Quarter) => (immediate << (16 * lane)).to_string(),
        ('I', _) => immediate.to_string(),
        _ => mark.to_string(),
    }
}

/// An operand with every number in decimal, and with none left out for being zero or the last.
fn show(operand: &Operand) -> Option<String> {
    let general = |size, number| format!("{size:?}{number}").to_lowercase();
    Some(match *operand {
        Operand::Nothing => return None,
        Operand::Register(size, number) | Operand::RegisterOrSP(size, number) => {
            general(size, number)
        }
        Operand::RegShift(style, by, size, number) => {
            format!("{}, {style} #{by}", general(size, number))
        }
        Operand::Immediate(value) => format!("#{value}"),
        Operand::Imm16(value) => format!("#{value}"),
        Operand::Imm64(value) => format!("#{}", value as i64),
        Operand::ImmShift(value, by) => format!("#{}", i64::from(value) << by),
        Operand::ConditionCode(code) => code.to_string(),
        Operand::PCOffset(distance) => distance.to_string(),
        Operand::RegPreIndex(base, offset, writes) => {
            format!("[x{base}, #{offset}]{}", if writes { "!" } else { "" })
        }
        Operand::RegPostIndex(base, offset) => format!("[x{base}], #{offset}"),
        _ => operand.to_string(),
    })
}
