//! Every instruction that the back end uses, a row for each.
//!
//! A row is named after its mnemonic; anything after an underscore tells forms apart.

/// The prefixes that an instruction can be encoded with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheme {
    Legacy,
    Vex,
    Evex,
    /// VEX where the operands allow, since it is shorter.
    Both,
}

/// The `W` bit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wide {
    W0,
    W1,
    /// Set under EVEX only.
    WE,
    /// Set when the length is a quadword.
    WQ,
}

/// Which fields hold which operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// `result = first op second`. Without VEX, the result overwrites `first` if there is one.
    Plain,
    /// As `Plain`, and the result overwrites `third`.
    Merge,
    /// As `Plain`, with the mask's register in the immediate.
    Blend,
    /// `first * second + third`, over any of them. The opcode is that of the 132 order.
    Fused,
    /// Has no input: the result is in every field.
    Idiom,
    /// Sends `third` to memory, or to the result.
    Out,
    /// `result = op second`, with this extension of the opcode. Without VEX it works in place.
    Digit(u8),
    /// Takes `first` in `rax`, with this extension, and gives `rax` or `rdx`.
    Accumulator(u8),
    /// Calls the host in `second`.
    Call,
}

/// What an instruction gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Output {
    General,
    Vector,
    Mask,
    Flags,
    Nothing,
}

/// How much memory stands for the `r/m` operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    /// The whole length, or under EVEX one element that is broadcast.
    Full,
    /// The whole length.
    Whole,
    Half,
    Quarter,
    Bytes(u8),
    /// None: it must be a register.
    Never,
}

/// `first` and `second` may change places.
pub const COMMUTES: u16 = 1;
/// A byte follows.
pub const IMM8: u16 = 1 << 1;
/// Four bytes follow.
pub const IMM32: u16 = 1 << 2;
/// The opcode two higher takes one byte, sign-extended, in place of four.
pub const SHORT: u16 = 1 << 3;
/// The immediate is a condition, which is added to the opcode.
pub const CONDITIONAL: u16 = 1 << 4;
/// Names a byte register, which needs a REX prefix.
pub const BYTE: u16 = 1 << 5;
/// With a memory operand it is a plain load, which a user may do itself.
pub const LOADS: u16 = 1 << 6;
/// With a memory operand it is a load that an EVEX user may broadcast itself.
pub const SPLATS: u16 = 1 << 7;
/// Masked-off elements become zero.
pub const ZEROES: u16 = 1 << 8;
/// The index is a vector.
pub const VSIB: u16 = 1 << 9;

/// How to encode one instruction.
#[derive(Debug)]
pub struct Row {
    #[cfg(test)]
    pub name: &'static str,
    pub scheme: Scheme,
    /// The mandatory prefix, or zero.
    pub prefix: u8,
    /// The escape: 0 for none, 1 for `0F`, 2 for `0F 38` and 3 for `0F 3A`.
    pub map: u8,
    pub opcode: u8,
    pub wide: Wide,
    pub form: Form,
    pub output: Output,
    pub extent: Extent,
    flags: u16,
}

impl Row {
    pub fn has(&self, flag: u16) -> bool {
        self.flags & flag != 0
    }
}

macro_rules! rows {
    ($($name:ident $scheme:ident $prefix:literal $map:literal $opcode:literal $wide:ident
       $form:ident $(($digit:literal))? $output:ident $extent:ident $(($bytes:literal))?
       $($flag:ident)*;)*) => {
        $(pub static $name: Row = Row {
            #[cfg(test)]
            name: stringify!($name),
            scheme: Scheme::$scheme,
            prefix: $prefix,
            map: $map,
            opcode: $opcode,
            wide: Wide::$wide,
            form: Form::$form $(($digit))?,
            output: Output::$output,
            extent: Extent::$extent $(($bytes))?,
            flags: 0 $(| $flag)*,
        };)*
    };
}

rows! {
    // General registers.
    MOV            Legacy 0x00 0 0x8B WQ Plain    General Whole    LOADS;
    MOV_OUT        Legacy 0x00 0 0x89 WQ Out      General Whole;
    MOV_OUT8       Legacy 0x00 0 0x88 W0 Out      General Bytes(1) BYTE;
    MOV_OUT16      Legacy 0x66 0 0x89 W0 Out      General Bytes(2);
    MOV_IMM        Legacy 0x00 0 0xC7 WQ Digit(0) General Never    IMM32;
    MOVZX_8        Legacy 0x00 1 0xB6 W0 Plain    General Bytes(1) BYTE;
    MOVZX_16       Legacy 0x00 1 0xB7 W0 Plain    General Bytes(2);
    MOVSXD         Legacy 0x00 0 0x63 W1 Plain    General Bytes(4);
    LEA            Legacy 0x00 0 0x8D WQ Plain    General Never;
    SUB            Legacy 0x00 0 0x2B WQ Plain    General Whole;
    AND            Legacy 0x00 0 0x23 WQ Plain    General Whole    COMMUTES;
    OR             Legacy 0x00 0 0x0B WQ Plain    General Whole    COMMUTES;
    XOR            Legacy 0x00 0 0x33 WQ Plain    General Whole    COMMUTES;
    IMUL           Legacy 0x00 1 0xAF WQ Plain    General Whole    COMMUTES;
    AND_IMM        Legacy 0x00 0 0x81 WQ Digit(4) General Never    IMM32 SHORT;
    OR_IMM         Legacy 0x00 0 0x81 WQ Digit(1) General Never    IMM32 SHORT;
    XOR_IMM        Legacy 0x00 0 0x81 WQ Digit(6) General Never    IMM32 SHORT;
    IMUL_IMM       Legacy 0x00 0 0x69 WQ Plain    General Whole    IMM32 SHORT;
    NEG            Legacy 0x00 0 0xF7 WQ Digit(3) General Never;
    MUL            Legacy 0x00 0 0xF7 WQ Accumulator(4) General Whole;
    DIV            Legacy 0x00 0 0xF7 WQ Accumulator(6) General Whole;
    IDIV           Legacy 0x00 0 0xF7 WQ Accumulator(7) General Whole;
    SHL            Legacy 0x00 0 0xC1 WQ Digit(4) General Never    IMM8;
    SHR            Legacy 0x00 0 0xC1 WQ Digit(5) General Never    IMM8;
    SAR            Legacy 0x00 0 0xC1 WQ Digit(7) General Never    IMM8;
    SHLX           Vex    0x66 2 0xF7 WQ Plain    General Whole;
    SHRX           Vex    0xF2 2 0xF7 WQ Plain    General Whole;
    SARX           Vex    0xF3 2 0xF7 WQ Plain    General Whole;
    RORX           Vex    0xF2 3 0xF0 WQ Plain    General Whole    IMM8;
    CMP            Legacy 0x00 0 0x3B WQ Plain    Flags   Whole;
    CMP_IMM        Legacy 0x00 0 0x81 WQ Digit(7) Flags   Whole    IMM32 SHORT;
    TEST_IMM       Legacy 0x00 0 0xF7 WQ Digit(0) Flags   Whole    IMM32;
    CMOV           Legacy 0x00 1 0x40 WQ Plain    General Whole    CONDITIONAL;
    SET            Legacy 0x00 1 0x90 W0 Digit(0) General Never    CONDITIONAL BYTE;
    CALL           Legacy 0x00 0 0xFF W0 Call     Nothing Bytes(8);

    // Moves.
    VMOVAPS        Both   0x00 1 0x28 W0 Plain    Vector  Never;
    VMOVUPS        Both   0x00 1 0x10 W0 Plain    Vector  Whole    LOADS ZEROES;
    VMOVUPS_OUT    Both   0x00 1 0x11 W0 Out      Vector  Whole;
    VMOVUPD        Evex   0x66 1 0x10 W1 Plain    Vector  Whole    ZEROES;
    VMOVUPD_OUT    Evex   0x66 1 0x11 W1 Out      Vector  Whole;
    VMOVDQU8       Evex   0xF2 1 0x6F W0 Plain    Vector  Whole    ZEROES;
    VMOVDQU8_OUT   Evex   0xF2 1 0x7F W0 Out      Vector  Whole;
    VMOVSS         Both   0xF3 1 0x10 W0 Plain    Vector  Bytes(4) LOADS;
    VMOVSS_OUT     Both   0xF3 1 0x11 W0 Out      Vector  Bytes(4);
    VMOVSD         Both   0xF2 1 0x10 WE Plain    Vector  Bytes(8) LOADS;
    VMOVSD_OUT     Both   0xF2 1 0x11 WE Out      Vector  Bytes(8);
    VMOVD          Both   0x66 1 0x6E WQ Plain    Vector  Whole    LOADS;
    VMOVD_OUT      Both   0x66 1 0x7E WQ Out      General Whole;
    VMASKMOVPS     Vex    0x66 2 0x2C W0 Plain    Vector  Whole;
    VMASKMOVPS_OUT Vex    0x66 2 0x2E W0 Out      Vector  Whole;
    VBROADCASTSS   Both   0x66 2 0x18 W0 Plain    Vector  Bytes(4) SPLATS;
    VBROADCASTSD   Both   0x66 2 0x19 WE Plain    Vector  Bytes(8) SPLATS;
    VPGATHERDD     Both   0x66 2 0x90 W0 Merge    Vector  Bytes(4) VSIB;
    VPGATHERDQ     Both   0x66 2 0x90 W1 Merge    Vector  Bytes(8) VSIB;
    VPGATHERQD     Both   0x66 2 0x91 W0 Merge    Vector  Bytes(4) VSIB;
    VPGATHERQQ     Both   0x66 2 0x91 W1 Merge    Vector  Bytes(8) VSIB;
    VPSCATTERDD    Evex   0x66 2 0xA0 W0 Out      Vector  Bytes(4) VSIB;
    VPSCATTERDQ    Evex   0x66 2 0xA0 W1 Out      Vector  Bytes(8) VSIB;
    VPSCATTERQD    Evex   0x66 2 0xA1 W0 Out      Vector  Bytes(4) VSIB;
    VPSCATTERQQ    Evex   0x66 2 0xA1 W1 Out      Vector  Bytes(8) VSIB;

    // Floats.
    VADDPS         Both   0x00 1 0x58 W0 Plain    Vector  Full     COMMUTES;
    VADDPD         Both   0x66 1 0x58 WE Plain    Vector  Full     COMMUTES;
    VADDSS         Both   0xF3 1 0x58 W0 Plain    Vector  Bytes(4) COMMUTES;
    VADDSD         Both   0xF2 1 0x58 WE Plain    Vector  Bytes(8) COMMUTES;
    VSUBPS         Both   0x00 1 0x5C W0 Plain    Vector  Full;
    VSUBPD         Both   0x66 1 0x5C WE Plain    Vector  Full;
    VSUBSS         Both   0xF3 1 0x5C W0 Plain    Vector  Bytes(4);
    VSUBSD         Both   0xF2 1 0x5C WE Plain    Vector  Bytes(8);
    VMULPS         Both   0x00 1 0x59 W0 Plain    Vector  Full     COMMUTES;
    VMULPD         Both   0x66 1 0x59 WE Plain    Vector  Full     COMMUTES;
    VMULSS         Both   0xF3 1 0x59 W0 Plain    Vector  Bytes(4) COMMUTES;
    VMULSD         Both   0xF2 1 0x59 WE Plain    Vector  Bytes(8) COMMUTES;
    VDIVPS         Both   0x00 1 0x5E W0 Plain    Vector  Full;
    VDIVPD         Both   0x66 1 0x5E WE Plain    Vector  Full;
    VDIVSS         Both   0xF3 1 0x5E W0 Plain    Vector  Bytes(4);
    VDIVSD         Both   0xF2 1 0x5E WE Plain    Vector  Bytes(8);
    VMINPS         Both   0x00 1 0x5D W0 Plain    Vector  Full;
    VMINPD         Both   0x66 1 0x5D WE Plain    Vector  Full;
    VMINSS         Both   0xF3 1 0x5D W0 Plain    Vector  Bytes(4);
    VMINSD         Both   0xF2 1 0x5D WE Plain    Vector  Bytes(8);
    VMAXPS         Both   0x00 1 0x5F W0 Plain    Vector  Full;
    VMAXPD         Both   0x66 1 0x5F WE Plain    Vector  Full;
    VMAXSS         Both   0xF3 1 0x5F W0 Plain    Vector  Bytes(4);
    VMAXSD         Both   0xF2 1 0x5F WE Plain    Vector  Bytes(8);
    VSQRTPS        Both   0x00 1 0x51 W0 Plain    Vector  Full;
    VSQRTPD        Both   0x66 1 0x51 WE Plain    Vector  Full;
    VSQRTSS        Both   0xF3 1 0x51 W0 Plain    Vector  Bytes(4);
    VSQRTSD        Both   0xF2 1 0x51 WE Plain    Vector  Bytes(8);
    VROUNDPS       Both   0x66 3 0x08 W0 Plain    Vector  Full     IMM8;
    VROUNDPD       Both   0x66 3 0x09 WE Plain    Vector  Full     IMM8;
    VROUNDSS       Both   0x66 3 0x0A W0 Plain    Vector  Bytes(4) IMM8;
    VROUNDSD       Both   0x66 3 0x0B WE Plain    Vector  Bytes(8) IMM8;
    VFMADDPS       Both   0x66 2 0x98 W0 Fused    Vector  Full;
    VFMADDPD       Both   0x66 2 0x98 W1 Fused    Vector  Full;
    VFMADDSS       Both   0x66 2 0x99 W0 Fused    Vector  Bytes(4);
    VFMADDSD       Both   0x66 2 0x99 W1 Fused    Vector  Bytes(8);
    VCMPPS         Vex    0x00 1 0xC2 W0 Plain    Vector  Full     IMM8;
    VCMPPD         Vex    0x66 1 0xC2 WE Plain    Vector  Full     IMM8;
    VCMPSS         Vex    0xF3 1 0xC2 W0 Plain    Vector  Bytes(4) IMM8;
    VCMPSD         Vex    0xF2 1 0xC2 WE Plain    Vector  Bytes(8) IMM8;
    VCMPPS_K       Evex   0x00 1 0xC2 W0 Plain    Mask    Full     IMM8;
    VCMPPD_K       Evex   0x66 1 0xC2 WE Plain    Mask    Full     IMM8;
    VCMPSS_K       Evex   0xF3 1 0xC2 W0 Plain    Mask    Bytes(4) IMM8;
    VCMPSD_K       Evex   0xF2 1 0xC2 WE Plain    Mask    Bytes(8) IMM8;
    VUCOMISS       Both   0x00 1 0x2E W0 Plain    Flags   Bytes(4);
    VUCOMISD       Both   0x66 1 0x2E WE Plain    Flags   Bytes(8);
    VANDPS         Both   0x00 1 0x54 W0 Plain    Vector  Full     COMMUTES;
    VANDNPS        Both   0x00 1 0x55 W0 Plain    Vector  Full;
    VORPS          Both   0x00 1 0x56 W0 Plain    Vector  Full     COMMUTES;
    VXORPS         Both   0x00 1 0x57 W0 Plain    Vector  Full     COMMUTES;
    VXORPS_ZERO    Both   0x00 1 0x57 W0 Idiom    Vector  Never;

    // Integers.
    VPADDD         Both   0x66 1 0xFE W0 Plain    Vector  Full     COMMUTES;
    VPADDQ         Both   0x66 1 0xD4 WE Plain    Vector  Full     COMMUTES;
    VPSUBD         Both   0x66 1 0xFA W0 Plain    Vector  Full;
    VPSUBQ         Both   0x66 1 0xFB WE Plain    Vector  Full;
    VPMULLD        Both   0x66 2 0x40 W0 Plain    Vector  Full     COMMUTES;
    VPMULLQ        Evex   0x66 2 0x40 W1 Plain    Vector  Full     COMMUTES;
    VPMULUDQ       Both   0x66 1 0xF4 WE Plain    Vector  Full     COMMUTES;
    VPMINSD        Both   0x66 2 0x39 W0 Plain    Vector  Full     COMMUTES;
    VPMINSQ        Evex   0x66 2 0x39 W1 Plain    Vector  Full     COMMUTES;
    VPMAXSD        Both   0x66 2 0x3D W0 Plain    Vector  Full     COMMUTES;
    VPMAXSQ        Evex   0x66 2 0x3D W1 Plain    Vector  Full     COMMUTES;
    VPMINUD        Both   0x66 2 0x3B W0 Plain    Vector  Full     COMMUTES;
    VPMINUQ        Evex   0x66 2 0x3B W1 Plain    Vector  Full     COMMUTES;
    VPMAXUD        Both   0x66 2 0x3F W0 Plain    Vector  Full     COMMUTES;
    VPMAXUQ        Evex   0x66 2 0x3F W1 Plain    Vector  Full     COMMUTES;
    VPAND          Both   0x66 1 0xDB W0 Plain    Vector  Full     COMMUTES;
    VPANDN         Both   0x66 1 0xDF W0 Plain    Vector  Full;
    VPOR           Both   0x66 1 0xEB W0 Plain    Vector  Full     COMMUTES;
    VPXOR          Both   0x66 1 0xEF W0 Plain    Vector  Full     COMMUTES;
    VPSLLD         Both   0x66 1 0x72 W0 Digit(6) Vector  Never    IMM8;
    VPSLLQ         Both   0x66 1 0x73 WE Digit(6) Vector  Never    IMM8;
    VPSRLD         Both   0x66 1 0x72 W0 Digit(2) Vector  Never    IMM8;
    VPSRLQ         Both   0x66 1 0x73 WE Digit(2) Vector  Never    IMM8;
    VPSRAD         Both   0x66 1 0x72 W0 Digit(4) Vector  Never    IMM8;
    VPSRAQ         Evex   0x66 1 0x72 W1 Digit(4) Vector  Never    IMM8;
    VPROLD         Evex   0x66 1 0x72 W0 Digit(1) Vector  Never    IMM8;
    VPROLQ         Evex   0x66 1 0x72 W1 Digit(1) Vector  Never    IMM8;
    VPSLLVD        Both   0x66 2 0x47 W0 Plain    Vector  Full;
    VPSLLVQ        Both   0x66 2 0x47 W1 Plain    Vector  Full;
    VPSRLVD        Both   0x66 2 0x45 W0 Plain    Vector  Full;
    VPSRLVQ        Both   0x66 2 0x45 W1 Plain    Vector  Full;
    VPSRAVD        Both   0x66 2 0x46 W0 Plain    Vector  Full;
    VPSRAVQ        Evex   0x66 2 0x46 W1 Plain    Vector  Full;
    VPCMPEQD       Vex    0x66 1 0x76 W0 Plain    Vector  Full     COMMUTES;
    VPCMPEQQ       Vex    0x66 2 0x29 W0 Plain    Vector  Full     COMMUTES;
    VPCMPGTD       Vex    0x66 1 0x66 W0 Plain    Vector  Full;
    VPCMPGTQ       Vex    0x66 2 0x37 W0 Plain    Vector  Full;
    VPCMPD         Evex   0x66 3 0x1F W0 Plain    Mask    Full     IMM8;
    VPCMPQ         Evex   0x66 3 0x1F W1 Plain    Mask    Full     IMM8;
    VPCMPUD        Evex   0x66 3 0x1E W0 Plain    Mask    Full     IMM8;
    VPCMPUQ        Evex   0x66 3 0x1E W1 Plain    Mask    Full     IMM8;

    // Masks.
    VBLENDVPS      Vex    0x66 3 0x4A W0 Blend    Vector  Whole    IMM8;
    VBLENDVPD      Vex    0x66 3 0x4B W0 Blend    Vector  Whole    IMM8;
    VBLENDMPS      Evex   0x66 2 0x65 W0 Plain    Vector  Full;
    VBLENDMPD      Evex   0x66 2 0x65 W1 Plain    Vector  Full;
    VTESTPS        Vex    0x66 2 0x0E W0 Plain    Flags   Whole;
    VMOVMSKPS      Vex    0x00 1 0x50 W0 Plain    General Never;
    VPMOVM2D       Evex   0xF3 2 0x38 W0 Plain    Vector  Never;
    VPMOVD2M       Evex   0xF3 2 0x39 W0 Plain    Mask    Never;
    VPMOVQ2M       Evex   0xF3 2 0x39 W1 Plain    Mask    Never;
    KMOVQ          Vex    0x00 1 0x90 W1 Plain    Mask    Bytes(8);
    KMOVQ_OUT      Vex    0x00 1 0x91 W1 Out      Mask    Bytes(8);
    KMOVW_FROM     Vex    0x00 1 0x92 W0 Plain    Mask    Never;
    KMOVW_TO       Vex    0x00 1 0x93 W0 Plain    General Never;
    KANDW          Vex    0x00 1 0x41 W0 Plain    Mask    Never;
    KANDNW         Vex    0x00 1 0x42 W0 Plain    Mask    Never;
    KORW           Vex    0x00 1 0x45 W0 Plain    Mask    Never;
    KXORW          Vex    0x00 1 0x47 W0 Plain    Mask    Never;
    KUNPCKBW       Vex    0x66 1 0x4B W0 Plain    Mask    Never;
    KSHIFTRW       Vex    0x66 3 0x30 W1 Plain    Mask    Never    IMM8;
    KORTESTW       Vex    0x00 1 0x98 W0 Plain    Flags   Never;

    // Conversions.
    VCVTDQ2PS      Both   0x00 1 0x5B W0 Plain    Vector  Full;
    VCVTDQ2PD      Both   0xF3 1 0xE6 W0 Plain    Vector  Half;
    VCVTQQ2PS      Evex   0x00 1 0x5B W1 Plain    Vector  Full;
    VCVTQQ2PD      Evex   0xF3 1 0xE6 W1 Plain    Vector  Full;
    VCVTTPS2DQ     Both   0xF3 1 0x5B W0 Plain    Vector  Full;
    VCVTTPD2DQ     Both   0x66 1 0xE6 WE Plain    Vector  Full;
    VCVTTPS2QQ     Evex   0x66 1 0x7A W0 Plain    Vector  Half;
    VCVTTPD2QQ     Evex   0x66 1 0x7A W1 Plain    Vector  Full;
    VCVTPS2PD      Both   0x00 1 0x5A W0 Plain    Vector  Half;
    VCVTPD2PS      Both   0x66 1 0x5A WE Plain    Vector  Full;
    VCVTPH2PS      Both   0x66 2 0x13 W0 Plain    Vector  Half;
    VCVTPS2PH      Both   0x66 3 0x1D W0 Out      Vector  Half     IMM8;
    VCVTSI2SS      Both   0xF3 1 0x2A WQ Plain    Vector  Whole;
    VCVTSI2SD      Both   0xF2 1 0x2A WQ Plain    Vector  Whole;
    VCVTTSS2SI     Both   0xF3 1 0x2C WQ Plain    General Bytes(4);
    VCVTTSD2SI     Both   0xF2 1 0x2C WQ Plain    General Bytes(8);
    VCVTSS2SD      Both   0xF3 1 0x5A W0 Plain    Vector  Bytes(4);
    VCVTSD2SS      Both   0xF2 1 0x5A WE Plain    Vector  Bytes(8);
    VPMOVZXBD      Both   0x66 2 0x31 W0 Plain    Vector  Quarter  ZEROES;
    VPMOVZXWD      Both   0x66 2 0x33 W0 Plain    Vector  Half     ZEROES;
    VPMOVZXDQ      Both   0x66 2 0x35 W0 Plain    Vector  Half;
    VPMOVSXDQ      Both   0x66 2 0x25 W0 Plain    Vector  Half;
    VPMOVDB        Evex   0xF3 2 0x31 W0 Out      Vector  Quarter;
    VPMOVDW        Evex   0xF3 2 0x33 W0 Out      Vector  Half;

    // Moves between lanes.
    VPSHUFB        Both   0x66 2 0x00 W0 Plain    Vector  Whole;
    VPSHUFD        Both   0x66 1 0x70 W0 Plain    Vector  Full     IMM8;
    VSHUFPS        Both   0x00 1 0xC6 W0 Plain    Vector  Full     IMM8;
    VUNPCKLPS      Both   0x00 1 0x14 W0 Plain    Vector  Full;
    VUNPCKHPS      Both   0x00 1 0x15 W0 Plain    Vector  Full;
    VBLENDPS       Vex    0x66 3 0x0C W0 Plain    Vector  Whole    IMM8;
    VPERMPS        Both   0x66 2 0x16 W0 Plain    Vector  Full;
    VPERMPD        Vex    0x66 3 0x01 W1 Plain    Vector  Whole    IMM8;
    VPERM2F128     Vex    0x66 3 0x06 W0 Plain    Vector  Whole    IMM8;
    VPERMI2PS      Evex   0x66 2 0x77 W0 Merge    Vector  Full;
    VINSERTF128    Both   0x66 3 0x18 W0 Plain    Vector  Bytes(16) IMM8;
    VINSERTF32X8   Evex   0x66 3 0x1A W0 Plain    Vector  Bytes(32) IMM8;
    VEXTRACTF128   Both   0x66 3 0x19 W0 Out      Vector  Bytes(16) IMM8;
    VEXTRACTF32X8  Evex   0x66 3 0x1B W0 Out      Vector  Bytes(32) IMM8;
    VPINSRB        Both   0x66 3 0x20 W0 Plain    Vector  Bytes(1) IMM8;
    VPINSRW        Both   0x66 1 0xC4 W0 Plain    Vector  Bytes(2) IMM8;
    VPINSRD        Both   0x66 3 0x22 W0 Plain    Vector  Bytes(4) IMM8;
    VPINSRQ        Both   0x66 3 0x22 W1 Plain    Vector  Bytes(8) IMM8;
    VPEXTRB        Both   0x66 3 0x14 W0 Out      General Bytes(1) IMM8;
    VPEXTRW        Both   0x66 3 0x15 W0 Out      General Bytes(2) IMM8;
    VPEXTRD        Both   0x66 3 0x16 W0 Out      General Bytes(4) IMM8;
    VPEXTRQ        Both   0x66 3 0x16 W1 Out      General Bytes(8) IMM8;
}
