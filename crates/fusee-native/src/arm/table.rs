//! Every instruction that the back end uses, a row for each.
//!
//! A row is named after its mnemonic; anything after an underscore tells forms apart. Rows are in
//! groups, each headed by a [`Form`], the bits that flip when an instruction is wide, a [`Field`],
//! and the operands as a disassembler shows them.
//!
//! In those, `D`, `N`, `M` and `A` are the numbers of registers, and `L` is the lane. `R` is `w` or
//! `x`, `E` is `s` or `d`, and `T` is `4s` or `2d`. `I` is whatever the field holds.

/// What an instruction gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    General,
    Vector,
    /// `bsl`, `bit` or `bif`, by which of its three inputs the result overwrites.
    Select,
    Flags,
    /// Nothing: it stores or jumps.
    Effect,
    /// Calls the host.
    Call,
}

/// How an instruction holds its immediate and its lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    None,
    /// As it is, from this bit up.
    At(u8),
    /// Twelve bits, which may be shifted left by twelve.
    Sum,
    /// A rotated run of ones that repeats.
    Bitmask,
    /// A rotation times 64, plus the last bit that is taken.
    Bitfield,
    /// Sixteen bits, for the quarter of a register that the lane names.
    Quarter,
    /// The distance of a shift of each element.
    Left,
    Right,
    /// A lane.
    Lane,
    /// A lane, and as the immediate the lane that it is copied from.
    Lanes,
    /// An offset from the base, in an access whose size has this logarithm.
    Offset(u8),
    /// A lane whose size has this logarithm, in an access at the base itself.
    Element(u8),
    /// A distance from the instruction: the bit that it starts at, and how many it has.
    Distance(u8, u8),
}

/// How to encode one instruction.
#[derive(Debug)]
pub struct Row {
    #[cfg(test)]
    pub name: &'static str,
    #[cfg(test)]
    pub operands: &'static str,
    pub bits: u32,
    pub wide: u32,
    pub form: Form,
    pub field: Field,
}

/// The bits that widen general registers, elements, and both at once.
const SF: u32 = 1 << 31;
const SZ: u32 = 1 << 22;
const BOTH: u32 = SF | SZ;
const Q: u32 = 1 << 30;
const FIXED: u32 = 0;

macro_rules! rows {
    ($($form:ident $wide:ident $field:expr, $operands:literal { $($name:ident $bits:literal)* })*) => {
        $($(pub static $name: Row = Row {
            #[cfg(test)]
            name: stringify!($name),
            #[cfg(test)]
            operands: $operands,
            bits: $bits,
            wide: $wide,
            form: Form::$form,
            field: { use Field::*; $field },
        };)*)*
    };
}

rows! {
    // General registers.
    General SF At(10), "RD, RN, RM, lsl #I" {
        ADD 0x0B00_0000  SUB 0x4B00_0000  AND 0x0A00_0000  ORR 0x2A00_0000  EOR 0x4A00_0000
    }
    General SF Sum, "RD, RN, #I" { ADD_IMM 0x1100_0000  SUB_IMM 0x5100_0000 }
    General SF Bitmask, "RD, RN, #I" { AND_IMM 0x1200_0000  ORR_IMM 0x3200_0000  EOR_IMM 0x5200_0000 }
    General SF None, "RD, RN, RM" {
        SDIV 0x1AC0_0C00  UDIV 0x1AC0_0800  LSLV 0x1AC0_2000  LSRV 0x1AC0_2400  ASRV 0x1AC0_2800
    }
    General SF None, "RD, RN, RM, R31" { MADD 0x1B00_7C00 }
    General FIXED None, "xD, wN, wM, x31" { UMADDL 0x9BA0_7C00 }
    General FIXED None, "xD, xN, xM" { UMULH 0x9BC0_7C00 }
    General BOTH Bitfield, "RD, RN, I" { UBFM 0x5300_0000  SBFM 0x1300_0000 }
    General BOTH At(10), "RD, RN, RM, #I" { EXTR 0x1380_0000 }
    General SF Quarter, "RD, #I" { MOVZ 0x5280_0000  MOVN 0x1280_0000  MOVK 0x7280_0000 }
    General SF At(12), "RD, RN, RM, I" { CSEL 0x1A80_0000 }
    General FIXED At(12), "wD, w31, w31, I" { CSINC 0x1A9F_07E0 }
    Flags SF None, "R31, RN, RM, lsl #0" { SUBS 0x6B00_001F }
    Flags SF Sum, "R31, RN, #I" { SUBS_IMM 0x7100_001F }
    Flags SF Bitmask, "R31, RN, #I" { ANDS_IMM 0x7200_001F }

    // Jumps and calls.
    Effect FIXED Distance(0, 26), "I" { B 0x1400_0000 }
    Effect FIXED Distance(5, 19), "D, I" { BCC 0x5400_0000 }
    Call FIXED None, "xN" { BLR 0xD63F_0000 }
    Effect FIXED None, "xN" { RET 0xD65F_0000 }
    Effect FIXED None, "xD, xA, [x31, #-16]!" { STP 0xA9BF_03E0 }
    Effect FIXED None, "xD, xA, [x31], #16" { LDP 0xA8C1_03E0 }
    Effect FIXED None, "dD, dA, [x31, #-16]!" { STP_D 0x6DBF_03E0 }
    Effect FIXED None, "dD, dA, [x31], #16" { LDP_D 0x6CC1_03E0 }

    // Loads and stores.
    General FIXED Offset(0), "wD, I" { LDRB 0x3940_0000 }
    General FIXED Offset(1), "wD, I" { LDRH 0x7940_0000 }
    General FIXED Offset(2), "wD, I" { LDR_W 0xB940_0000 }
    General FIXED Offset(3), "xD, I" { LDR_X 0xF940_0000 }
    Vector FIXED Offset(0), "bD, I" { LDR_B 0x3D40_0000 }
    Vector FIXED Offset(1), "hD, I" { LDR_H 0x7D40_0000 }
    Vector FIXED Offset(2), "sD, I" { LDR_S 0xBD40_0000 }
    Vector FIXED Offset(3), "dD, I" { LDR_D 0xFD40_0000 }
    Vector FIXED Offset(4), "qD, I" { LDR_Q 0x3DC0_0000 }
    Vector FIXED Distance(5, 19), "qD, I" { LDR_POOL 0x9C00_0000 }
    Vector FIXED Element(0), "{vD.b}[L], [xN, #0]" { LD1_B 0x0D40_0000 }
    Vector FIXED Element(1), "{vD.h}[L], [xN, #0]" { LD1_H 0x0D40_4000 }
    Vector FIXED Element(2), "{vD.s}[L], [xN, #0]" { LD1_S 0x0D40_8000 }
    Vector FIXED Element(3), "{vD.d}[L], [xN, #0]" { LD1_D 0x0D40_8400 }
    Effect FIXED Offset(0), "wD, I" { STRB 0x3900_0000 }
    Effect FIXED Offset(1), "wD, I" { STRH 0x7900_0000 }
    Effect FIXED Offset(2), "wD, I" { STR_W 0xB900_0000 }
    Effect FIXED Offset(3), "xD, I" { STR_X 0xF900_0000 }
    Effect FIXED Offset(0), "bD, I" { STR_B 0x3D00_0000 }
    Effect FIXED Offset(1), "hD, I" { STR_H 0x7D00_0000 }
    Effect FIXED Offset(2), "sD, I" { STR_S 0xBD00_0000 }
    Effect FIXED Offset(3), "dD, I" { STR_D 0xFD00_0000 }
    Effect FIXED Offset(4), "qD, I" { STR_Q 0x3D80_0000 }
    Effect FIXED Element(0), "{vD.b}[L], [xN, #0]" { ST1_B 0x0D00_0000 }
    Effect FIXED Element(1), "{vD.h}[L], [xN, #0]" { ST1_H 0x0D00_4000 }
    Effect FIXED Element(2), "{vD.s}[L], [xN, #0]" { ST1_S 0x0D00_8000 }
    Effect FIXED Element(3), "{vD.d}[L], [xN, #0]" { ST1_D 0x0D00_8400 }

    // One float.
    Vector SZ None, "ED, EN" {
        FABS 0x1E20_C000  FNEG 0x1E21_4000  FSQRT 0x1E21_C000
        FRINTN 0x1E24_4000  FRINTP 0x1E24_C000  FRINTM 0x1E25_4000  FRINTZ 0x1E25_C000
    }
    Vector SZ None, "ED, EN, EM" {
        FADD 0x1E20_2800  FSUB 0x1E20_3800  FMUL 0x1E20_0800  FDIV 0x1E20_1800
        FMAX 0x1E20_4800  FMIN 0x1E20_5800
        FCMEQ 0x5E20_E400  FCMGE 0x7E20_E400  FCMGT 0x7EA0_E400
    }
    Vector SZ None, "ED, EN, EM, EA" {
        FMADD 0x1F00_0000  FMSUB 0x1F00_8000  FNMADD 0x1F20_0000  FNMSUB 0x1F20_8000
    }
    Flags SZ None, "EN, EM" { FCMP 0x1E20_2000 }

    // Vectors of floats.
    Vector SZ None, "vD.T, vN.T" {
        FABS_V 0x4EA0_F800  FNEG_V 0x6EA0_F800  FSQRT_V 0x6EA1_F800
        FRINTN_V 0x4E21_8800  FRINTP_V 0x4EA1_8800  FRINTM_V 0x4E21_9800  FRINTZ_V 0x4EA1_9800
        SCVTF_V 0x4E21_D800  FCVTZS_V 0x4EA1_B800
    }
    Vector SZ None, "vD.T, vN.T, vM.T" {
        FADD_V 0x4E20_D400  FSUB_V 0x4EA0_D400  FMUL_V 0x6E20_DC00  FDIV_V 0x6E20_FC00
        FMAX_V 0x4E20_F400  FMIN_V 0x4EA0_F400  FMLA 0x4E20_CC00  FMLS 0x4EA0_CC00
        FCMEQ_V 0x4E20_E400  FCMGE_V 0x6E20_E400  FCMGT_V 0x6EA0_E400
    }
    Vector SZ None, "vD.T, vN.T, vM.E[0]" { FMLA_ONE 0x4F80_1000  FMLS_ONE 0x4F80_5000 }

    // Vectors of integers.
    Vector SZ None, "vD.T, vN.T" { NEG 0x6EA0_B800 }
    Vector SZ None, "vD.T, vN.T, vM.T" {
        ADD_V 0x4EA0_8400  SUB_V 0x6EA0_8400  SSHL 0x4EA0_4400  USHL 0x6EA0_4400
        CMEQ 0x6EA0_8C00  CMGT 0x4EA0_3400  CMGE 0x4EA0_3C00  CMHI 0x6EA0_3400  CMHS 0x6EA0_3C00
    }
    Vector FIXED None, "vD.4s, vN.4s, vM.4s" {
        MUL 0x4EA0_9C00  SMAX 0x4EA0_6400  SMIN 0x4EA0_6C00  UMAX 0x6EA0_6400  UMIN 0x6EA0_6C00
    }
    Vector FIXED None, "vD.2d, vN.2s, vM.2s" { UMULL 0x2EA0_C000 }
    Vector FIXED None, "vD.2d, vN.4s, vM.4s" { UMULL2 0x6EA0_C000 }
    Vector FIXED None, "sD, vN.4s" { UMAXV 0x6EB0_A800  UMINV 0x6EB1_A800 }
    Vector FIXED Left, "vD.T, vN.T, #I" { SHL 0x4F00_5400 }
    Vector FIXED Right, "vD.T, vN.T, #I" { SSHR 0x4F00_0400  USHR 0x6F00_0400  SRI 0x6F00_4400 }

    // Vectors of bits.
    Vector FIXED None, "vD.16b, vN.16b" { NOT 0x6E20_5800 }
    Vector FIXED None, "vD.16b, vN.16b, vM.16b" {
        AND_V 0x4E20_1C00  BIC 0x4E60_1C00  ORR_V 0x4EA0_1C00  EOR_V 0x6E20_1C00
    }
    Select FIXED None, "vD.16b, vN.16b, vM.16b" { BSL 0x6E60_1C00  BIT 0x6EA0_1C00  BIF 0x6EE0_1C00 }
    Vector FIXED None, "vD.2d, #0" { MOVI_ZERO 0x6F00_E400 }

    // Conversions.
    Vector BOTH None, "ED, RN" { FMOV_IN 0x1E27_0000 }
    General BOTH None, "RD, EN" { FMOV_OUT 0x1E26_0000 }
    Vector SF None, "sD, RN" { SCVTF_S 0x1E22_0000 }
    Vector SF None, "dD, RN" { SCVTF_D 0x1E62_0000 }
    General SF None, "RD, sN" { FCVTZS_S 0x1E38_0000 }
    General SF None, "RD, dN" { FCVTZS_D 0x1E78_0000 }
    Vector FIXED None, "sD, hN" { FCVT_HS 0x1EE2_4000 }
    Vector FIXED None, "hD, sN" { FCVT_SH 0x1E23_C000 }
    Vector FIXED None, "dD, sN" { FCVT_SD 0x1E22_C000 }
    Vector FIXED None, "sD, dN" { FCVT_DS 0x1E62_4000 }
    Vector FIXED None, "vD.4s, vN.4h" { FCVTL_H 0x0E21_7800 }
    Vector FIXED None, "vD.2d, vN.2s" { FCVTL 0x0E61_7800 }
    Vector FIXED None, "vD.2d, vN.4s" { FCVTL2 0x4E61_7800 }
    Vector FIXED None, "vD.4h, vN.4s" { FCVTN_H 0x0E21_6800  XTN 0x0E61_2800 }
    Vector FIXED None, "vD.2s, vN.2d" { FCVTN 0x0E61_6800 }
    Vector FIXED None, "vD.4s, vN.2d" { FCVTN2 0x4E61_6800 }
    Vector FIXED None, "vD.4s, vN.4h, #0" { USHLL_H 0x2F10_A400 }
    Vector FIXED None, "vD.2d, vN.2s, #0" { USHLL 0x2F20_A400  SSHLL 0x0F20_A400 }
    Vector FIXED None, "vD.2d, vN.4s, #0" { USHLL2 0x6F20_A400  SSHLL2 0x4F20_A400 }

    // Moves between lanes.
    Vector SZ None, "vD.T, vN.T, vM.T" {
        ZIP1 0x4E80_3800  ZIP2 0x4E80_7800  UZP1 0x4E80_1800  UZP2 0x4E80_5800
        TRN1 0x4E80_2800  TRN2 0x4E80_6800
    }
    Vector FIXED At(11), "vD.16b, vN.16b, vM.16b, #I" { EXT 0x6E00_0000 }
    Vector FIXED None, "vD.16b, {vN.16b}, vM.16b" { TBL 0x4E00_0000 }
    Vector FIXED Lane, "vD.T, vN.E[L]" { DUP 0x4E00_0400 }
    Vector FIXED Lane, "vD.T, RN" { DUP_IN 0x4E00_0C00 }
    Vector FIXED Lanes, "vD.E[L], vN.E[I]" { INS 0x6E00_0400 }
    Vector FIXED Lane, "vD.E[L], RN" { INS_IN 0x4E00_1C00 }
    General Q Lane, "RD, vN.E[L]" { UMOV 0x0E00_3C00 }
    General FIXED Lane, "xD, vN.s[L]" { SMOV 0x4E00_2C00 }
}
