//! Chooses the instructions for each expression.

use fusee_kernel::lane::{Binary, Cast, Expr, Kind, Reg, Relation, Shuffle, Unary};

use super::operand::{Class, Operand, arithmetic};
use super::{Fixed, Printer};
use crate::arch::{Arch, WIDTH};

impl Printer<'_> {
    /// Defines `reg` as the value of `expr`.
    pub(super) fn bind(&mut self, reg: Reg, expr: Expr) {
        match expr {
            Expr::Cast(cast @ (Cast::ToHalf | Cast::ToBfloat), a, _)
                if self.arch >= Arch::SM_80 =>
            {
                self.round(reg, cast, a);
            }
            _ if self.note_bfloat(reg, expr) => self.define_if_read(reg, |this| this.expr(expr)),
            _ => self.homes[reg.index()] = Some(self.expr(expr)),
        }
    }

    /// Prints `expr`, and gives the place of its value.
    fn expr(&mut self, expr: Expr) -> Operand {
        match expr {
            Expr::Argument(position) => {
                let result = self.fresh(Class::Wide);
                emit!(self, "ld.param.u64 {result}, [a{position}]");
                result
            }
            Expr::Task => {
                let block = self.fresh(Class::Word);
                emit!(self, "mov.u32 {block}, %ctaid.x");
                self.compute(Class::Wide, "cvt.u64.u32", &[block])
            }
            Expr::Warp => {
                let thread = self.fixed(Fixed::Thread);
                self.compute(Class::Word, "shr.u32", &[thread, Operand::word(WIDTH.ilog2().into())])
            }
            Expr::Lane => self.fixed(Fixed::Lane),
            Expr::Splat(a) => self.operand(a),
            Expr::Unary(op, a) => {
                let (kind, a) = (self.kind(a), self.operand(a));
                self.unary(op, kind, a)
            }
            Expr::Binary(Binary::ShiftLeft, a, b)
                if self.kind(a) == Kind::I32 && self.function.constant(b) == Some(16) =>
            {
                self.raise(a)
            }
            Expr::Binary(op, a, b) => {
                let (kind, a, b) = (self.kind(a), self.operand(a), self.operand(b));
                self.binary(op, kind, a, b)
            }
            Expr::Fma(a, b, c) => {
                let (kind, sources) = (self.kind(a), [a, b, c].map(|reg| self.operand(reg)));
                self.compute(kind.into(), format_args!("fma.rn.{}", arithmetic(kind)), &sources)
            }
            Expr::Compare(relation, a, b) => self.compare(relation, a, b),
            Expr::Select(condition, a, b) => {
                let (class, condition) = (Class::from(self.kind(a)), self.register(condition));
                let [a, b] = [a, b].map(|reg| self.operand(reg).untyped());
                self.compute(class, format_args!("selp.{}", class.bits()), &[a, b, condition])
            }
            Expr::Cast(cast, a, to) => self.cast(cast, a, to),
            Expr::Shuffle(Shuffle::Xor(distance), a) => {
                self.shuffle("bfly", a, distance, WIDTH - 1)
            }
            Expr::Shuffle(Shuffle::Up(WIDTH..), a) => self.operand(a),
            Expr::Shuffle(Shuffle::Up(distance), a) => self.shuffle("up", a, distance, 0),
            Expr::Extract(a, lane) => self.shuffle("idx", a, lane, WIDTH - 1),
            Expr::Any(a) => {
                let sources = [self.register(a), Operand::word(-1)];
                self.compute(Class::Flag, "vote.sync.any.pred", &sources)
            }
            Expr::Ballot(a) => {
                let sources = [self.register(a), Operand::word(-1)];
                self.compute(Class::Word, "vote.sync.ballot.b32", &sources)
            }
            Expr::CountOnes(a) => {
                let a = self.register(a);
                self.compute(Class::Word, "popc.b32", &[a])
            }
        }
    }

    fn unary(&mut self, op: Unary, kind: Kind, a: Operand) -> Operand {
        let (ty, sign) = (arithmetic(kind), 1 << (kind.bits() - 1));
        let mask = |bits| Operand::Immediate(kind.integer(), bits);
        let (opcode, source) = match op {
            // `neg` and `abs` make an unspecified NaN of a NaN.
            Unary::Neg => return self.binary(Binary::Xor, kind.integer(), a, mask(sign)),
            Unary::Abs => return self.binary(Binary::And, kind.integer(), a, mask(sign - 1)),
            Unary::Sqrt => ("sqrt.rn", None),
            Unary::Floor => ("cvt.rmi", Some(ty)),
            Unary::Ceil => ("cvt.rpi", Some(ty)),
            Unary::Trunc => ("cvt.rzi", Some(ty)),
            Unary::RoundEven => ("cvt.rni", Some(ty)),
            Unary::Exp2Estimate => ("ex2.approx.ftz", None),
            Unary::Log2Estimate => ("lg2.approx.ftz", None),
            Unary::ReciprocalEstimate => ("rcp.approx.ftz", None),
            Unary::RsqrtEstimate => ("rsqrt.approx.ftz", None),
        };
        match source {
            Some(source) => self.compute(kind.into(), format_args!("{opcode}.{ty}.{source}"), &[a]),
            None => self.compute(kind.into(), format_args!("{opcode}.{ty}"), &[a]),
        }
    }

    fn binary(&mut self, op: Binary, kind: Kind, a: Operand, mut b: Operand) -> Operand {
        let (class, float) = (Class::from(kind), kind.is_float());
        let (signed, bits) = (arithmetic(kind), class.bits());
        let unsigned = if class == Class::Wide { "u64" } else { "u32" };
        // An explicit rounding mode is what keeps the assembler from contracting.
        let (opcode, ty) = match op {
            Binary::Add if float => ("add.rn", signed),
            Binary::Sub if float => ("sub.rn", signed),
            Binary::Mul if float => ("mul.rn", signed),
            Binary::Div if float => ("div.rn", signed),
            Binary::Min if float => return self.extremum("min", kind, a, b),
            Binary::Max if float => return self.extremum("max", kind, a, b),
            Binary::Xor if b == Operand::Immediate(Kind::Bool, 1) => {
                return self.compute(class, "not.pred", &[a]);
            }
            Binary::Add => ("add", signed),
            Binary::Sub => ("sub", signed),
            Binary::Mul => ("mul.lo", signed),
            Binary::MulHighUnsigned => ("mul.hi", unsigned),
            Binary::Div => ("div", signed),
            Binary::DivUnsigned => ("div", unsigned),
            Binary::Min => ("min", signed),
            Binary::Max => ("max", signed),
            Binary::MinUnsigned => ("min", unsigned),
            Binary::MaxUnsigned => ("max", unsigned),
            Binary::And => ("and", bits),
            Binary::Or => ("or", bits),
            Binary::Xor => ("xor", bits),
            Binary::ShiftLeft => ("shl", bits),
            Binary::ShiftRight => ("shr", signed),
            Binary::ShiftRightUnsigned => ("shr", unsigned),
        };
        if matches!(op, Binary::ShiftLeft | Binary::ShiftRight | Binary::ShiftRightUnsigned) {
            b = self.low_word(b);
        }
        self.compute(class, format_args!("{opcode}.{ty}"), &[a, b])
    }

    /// The low 32 bits of an integer.
    pub(super) fn low_word(&mut self, a: Operand) -> Operand {
        match a {
            Operand::Immediate(_, bits) => Operand::word(bits as i64),
            Operand::Register(Class::Wide, _) => self.compute(Class::Word, "cvt.u32.u64", &[a]),
            word => word,
        }
    }

    /// A minimum or maximum that propagates NaN. The plain instructions ignore one.
    fn extremum(&mut self, opcode: &str, kind: Kind, a: Operand, b: Operand) -> Operand {
        let (class, ty) = (Class::from(kind), arithmetic(kind));
        if kind == Kind::F32 && self.arch >= Arch::SM_80 {
            return self.compute(class, format_args!("{opcode}.NaN.f32"), &[a, b]);
        }
        let number = self.compute(class, format_args!("{opcode}.{ty}"), &[a, b]);
        let unordered = self.compute(Class::Flag, format_args!("setp.nan.{ty}"), &[a, b]);
        let nan = if kind == Kind::F32 { f32::NAN.to_bits().into() } else { f64::NAN.to_bits() };
        let sources = [Operand::Immediate(kind.integer(), nan), number, unordered];
        self.compute(class, format_args!("selp.{}", class.bits()), &sources)
    }

    fn compare(&mut self, relation: Relation, a: Reg, b: Reg) -> Operand {
        let kind = self.kind(a);
        let (signed, unsigned) = (arithmetic(kind), if kind.bits() == 64 { "u64" } else { "u32" });
        let (test, ty) = match relation {
            Relation::Eq => ("eq", signed),
            Relation::Ne if kind.is_float() => ("neu", signed),
            Relation::Ne => ("ne", signed),
            Relation::Lt => ("lt", signed),
            Relation::Le => ("le", signed),
            Relation::LtUnsigned => ("lt", unsigned),
            Relation::LeUnsigned => ("le", unsigned),
        };
        let sources = [a, b].map(|reg| self.operand(reg));
        self.compute(Class::Flag, format_args!("setp.{test}.{ty}"), &sources)
    }

    fn cast(&mut self, cast: Cast, a: Reg, to: Kind) -> Operand {
        let (from, a) = (self.kind(a), self.register(a));
        // `cvt` reads the low end of a wider untyped register, and zero-extends into one.
        let opcode = match (cast, from, to) {
            (Cast::Bits, ..) => return a,
            (Cast::ZeroExtend, ..) => "cvt.u64.u32",
            (Cast::FromHalf, ..) => "cvt.f32.f16",
            (Cast::ToHalf, ..) => "cvt.rn.f16.f32",
            (Cast::ToBfloat, ..) => panic!("the function is for another machine"),
            (Cast::Value, Kind::I64, Kind::I32) => return self.low_word(a),
            (Cast::Value, Kind::I32, Kind::I64) => "cvt.s64.s32",
            (Cast::Value, Kind::F32, Kind::F64) => "cvt.f64.f32",
            (Cast::Value, ..) => {
                let rounding = if to.is_float() { "rn" } else { "rzi" };
                let opcode = format!("cvt.{rounding}.{}.{}", arithmetic(to), arithmetic(from));
                return self.compute(to.into(), opcode, &[a]);
            }
        };
        self.compute(to.into(), opcode, &[a])
    }

    /// Reads another lane. `bound` is the last lane that may be read, or the first for `up`.
    fn shuffle(&mut self, mode: &str, a: Reg, lane: u32, bound: u32) -> Operand {
        let a = self.register(a);
        let [lane, bound, all] = [lane.into(), bound.into(), -1].map(Operand::word);
        let moved = |printer: &mut Self, word| {
            let opcode = format!("shfl.sync.{mode}.b32");
            printer.compute(Class::Word, opcode, &[word, lane, bound, all])
        };
        if a.class() == Class::Word {
            return moved(self, a);
        }
        let [low, high, result] = [Class::Word, Class::Word, Class::Wide].map(|c| self.fresh(c));
        emit!(self, "mov.b64 {{{low}, {high}}}, {a}");
        let (low, high) = (moved(self, low), moved(self, high));
        emit!(self, "mov.b64 {result}, {{{low}, {high}}}");
        result
    }
}
