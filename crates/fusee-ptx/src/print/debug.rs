//! Has a kernel print the values that it stores, with the device's `vprintf`.

use std::fmt::Write;

use fusee_kernel::lane::{Access, Base, Expr, Kind, Reg, Stmt};

use super::operand::{Class, Operand};
use super::{Fixed, Printer};

/// Which threads of a kernel print the values that they store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PrintFrom {
    /// The first thread of the first block.
    FirstThread,
    /// Every thread.
    AllThreads,
}

/// A module may repeat this, so each entry that needs it brings its own.
pub(super) const DECLARATION: &str =
    "\n.extern .func (.param .b32 count) vprintf(.param .b64 format, .param .b64 values);";

/// The state of printing, in a kernel that prints.
pub(super) struct Debugging {
    from: PrintFrom,
    /// What starts each line.
    heading: String,
    formats: Vec<String>,
}

impl Debugging {
    pub fn new(from: PrintFrom, kernel: &str) -> Self {
        let heading = format!("{} block %u thread %u: ", kernel.replace('%', "%%"));
        Self { from, heading, formats: Vec::new() }
    }

    /// The variables that the printing instructions use. Formats are spelled as numbers, so that
    /// nothing in one is ever read as PTX.
    pub fn variables(&self) -> String {
        let mut text = "\t.local .align 8 .b8 shown[24];\n".to_owned();
        for (index, format) in self.formats.iter().enumerate() {
            let bytes: String = format.bytes().map(|byte| format!("{byte},")).collect();
            let _ = writeln!(text, "\t.global .b8 format{index}[] = {{{bytes}0}};");
        }
        text
    }

    fn format(&mut self, rest: &str) -> usize {
        let format = format!("{}{rest}\n", self.heading);
        self.formats.iter().position(|known| *known == format).unwrap_or_else(|| {
            self.formats.push(format);
            self.formats.len() - 1
        })
    }
}

impl Printer<'_> {
    /// Prints `parts`, which the lanes in `guard` store at `offset` from `address`.
    pub(super) fn show(
        &mut self,
        parts: &[Reg],
        access: &Access,
        guard: Option<Operand>,
        (address, offset): (Operand, i64),
    ) {
        let (Some(debugging), Base::Global(base)) = (&self.debugging, access.base) else { return };
        let (from, skip, thread) = (debugging.from, self.new_label(), self.fixed(Fixed::Thread));
        let block = self.fresh(Class::Word);
        emit!(self, "mov.u32 {block}, %ctaid.x");
        if let Some(guard) = guard {
            emit!(self, "@!{guard} bra {skip}");
        }
        if from == PrintFrom::FirstThread {
            let either = self.compute(Class::Word, "or.b32", &[block, thread]);
            let other = self.compute(Class::Flag, "setp.ne.u32", &[either, Operand::word(0)]);
            emit!(self, "@{other} bra {skip}");
        }
        let argument = self.function.body.iter().find_map(|stmt| match stmt {
            Stmt::Let(reg, Expr::Argument(position)) if *reg == base => Some(position),
            _ => None,
        });
        let (place, start) = match argument {
            Some(position) => {
                let base = self.register(base);
                let start = self.compute(Class::Wide, "sub.s64", &[address, base]);
                (format!("argument {position} at byte %lld"), start)
            }
            None => ("address %#llx".to_owned(), address),
        };
        for (&part, ahead) in parts.iter().zip((offset..).step_by(access.size as usize)) {
            let position = self.compute(Class::Wide, "add.s64", &[start, Operand::wide(ahead)]);
            let (conversion, value) = self.widened(part, access.size);
            emit!(self, "st.local.v2.b32 [shown], {{{block}, {thread}}}");
            emit!(self, "st.local.b64 [shown+8], {position}");
            emit!(self, "st.local.b64 [shown+16], {value}");
            self.call_vprintf(&format!("{place} = {conversion}"));
        }
        self.place_label(&skip);
    }

    /// The stored `size` bytes of `part` as eight, and the conversion that prints them.
    fn widened(&mut self, part: Reg, size: u32) -> (&'static str, Operand) {
        let value = self.register(part);
        let (conversion, opcode, sources) = match self.kind(part) {
            Kind::F64 => return ("%.17g", value),
            Kind::I64 => return ("%lld", value),
            Kind::F32 => ("%.9g", "cvt.f64.f32", vec![value]),
            Kind::Bool => ("%lld", "selp.b64", vec![Operand::wide(1), Operand::wide(0), value]),
            Kind::I32 if size == 4 => ("%lld", "cvt.s64.s32", vec![value]),
            // These may be the bits of a narrow float.
            Kind::I32 if size == 2 => ("0x%04llx", "cvt.u64.u16", vec![value]),
            Kind::I32 => ("0x%02llx", "cvt.u64.u8", vec![value]),
        };
        (conversion, self.compute(Class::Wide, opcode, &sources))
    }

    fn call_vprintf(&mut self, rest: &str) {
        let Some(index) = self.debugging.as_mut().map(|debugging| debugging.format(rest)) else {
            return;
        };
        let [format, values] = [(); 2].map(|()| self.fresh(Class::Wide));
        emit!(self, "cvta.global.u64 {format}, format{index}");
        emit!(self, "cvta.local.u64 {values}, shown");
        self.text += "\t{\n\t.param .b64 first;\n\t.param .b64 second;\n\t.param .b32 printed;\n";
        emit!(self, "st.param.b64 [first], {format}");
        emit!(self, "st.param.b64 [second], {values}");
        emit!(self, "call (printed), vprintf, (first, second)");
        self.text += "\t}\n";
    }
}
