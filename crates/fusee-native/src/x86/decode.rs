//! In tests, every instruction that is written is read back by an independent decoder.

use iced_x86::{Decoder, DecoderOptions, OpKind, Register};

use super::encode::{Fields, Operand};
use super::table::*;

/// The other names that a row goes by, at another width or under EVEX.
const ALIASES: &[(&str, &str)] = &[
    ("VMOVD", "VMOVQ"),
    ("VPAND", "VPANDD"),
    ("VPANDN", "VPANDND"),
    ("VPOR", "VPORD"),
    ("VPXOR", "VPXORD"),
    ("VROUNDPS", "VRNDSCALEPS"),
    ("VROUNDPD", "VRNDSCALEPD"),
    ("VROUNDSS", "VRNDSCALESS"),
    ("VROUNDSD", "VRNDSCALESD"),
    ("VINSERTF128", "VINSERTF32X4"),
    ("VEXTRACTF128", "VEXTRACTF32X4"),
];

/// The mnemonic that `fields` should have.
fn meant(fields: &Fields) -> String {
    const CONDITIONS: [&str; 16] =
        ["O", "NO", "B", "AE", "E", "NE", "BE", "A", "S", "NS", "P", "NP", "L", "GE", "LE", "G"];
    let name = fields.row.name.split('_').next().unwrap();
    let extra = usize::from(fields.opcode - fields.row.opcode);
    if fields.row.form == Form::Fused {
        let operation = ["VFMADD", "VFMSUB", "VFNMADD", "VFNMSUB"][extra % 16 / 2];
        format!("{operation}{}{}", [132, 213, 231][extra / 16], &name[6..])
    } else if fields.row.has(CONDITIONAL) {
        format!("{name}{}", CONDITIONS[extra])
    } else {
        name.into()
    }
}

/// Panics unless `bytes` are the one instruction that `fields` describe.
pub(super) fn check(fields: &Fields, bytes: &[u8]) {
    let found = Decoder::new(64, bytes, DecoderOptions::NONE).decode();
    let &Fields { row, length, reg, vvvv, rm, mask, broadcast, immediate, .. } = fields;
    let require = |holds: bool, what: &str| {
        assert!(holds, "wrong {what}: {fields:?} became {bytes:02x?}, which is {:?}", found.code());
    };
    let (meant, name) = (meant(fields), format!("{:?}", found.mnemonic()).to_uppercase());
    require(name == meant || ALIASES.contains(&(&meant, &name)), "mnemonic");
    require(found.len() == bytes.len(), "length");
    require(found.op_mask().number() == mask.into(), "mask");
    require(found.zeroing_masking() == (mask != 0 && row.has(ZEROES)), "zeroing");
    require(found.is_broadcast() == broadcast, "broadcast");

    let other = if let Operand::Register(number) = rm { Some(number) } else { None };
    let registers = match row.form {
        Form::Out => vec![other, vvvv, Some(reg)],
        Form::Digit(_) | Form::Accumulator(_) | Form::Call => vec![vvvv, other],
        Form::Plain if ["SHLX", "SHRX", "SARX"].contains(&row.name) => vec![Some(reg), other, vvvv],
        Form::Blend => vec![Some(reg), vvvv, other, Some((immediate >> 4) as u8)],
        _ => vec![Some(reg), vvvv, other],
    };
    let registers: Vec<usize> = registers.into_iter().flatten().map(usize::from).collect();
    let operands = || (0..found.op_count()).filter(|&i| found.op_kind(i) == OpKind::Register);
    let decoded: Vec<Register> = operands().map(|i| found.op_register(i)).collect();
    let number = |r: &Register| r.full_register().number();
    require(decoded.iter().map(number).eq(registers), "registers");
    if let Some(size) = decoded.iter().filter(|r| r.is_vector_register()).map(|r| r.size()).max() {
        let narrows = row.has(VSIB) || row.name.ends_with("PD2PS") || row.name.ends_with("PD2DQ");
        require(size == 16.max(length as usize) || narrows || row.name == "VCVTQQ2PS", "size");
    }
    if row.has(IMM8 | IMM32) && row.form != Form::Blend {
        let found = found.immediate(found.op_count() - 1);
        require(found as i32 == immediate, "immediate");
    }

    if let Operand::Memory { base, index, scale, displacement } = rm {
        let indexed = Some(found.memory_index()).filter(|&index| index != Register::None);
        require(found.memory_base().number() == base.into(), "base");
        require(indexed.map(Register::number) == index.map(usize::from), "index");
        require(index.is_none() || found.memory_index_scale() == scale.into(), "scale");
        require(found.memory_displacement32() as i32 == displacement, "displacement");
    }
    if other.is_none() && !broadcast && row.name != "LEA" {
        require(found.memory_size().size() == length.extent(row).into(), "extent");
    }
}
