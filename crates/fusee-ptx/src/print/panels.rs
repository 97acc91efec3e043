//! Prints the reading of a product's factors from shared memory.

use fusee_kernel::lane::{PANEL_BYTES, Panels};

use super::operand::{Class, List, Operand};
use super::{Fixed, Printer};

/// The bytes from one group of eight lines of a panel to the next.
pub(super) const GROUP_BYTES: usize = 8 * PANEL_BYTES;
/// The bytes of each line that one instruction sums over.
pub(super) const STEP_BYTES: usize = 32;

/// Panels whose address is in a register.
pub(super) struct Lines {
    panels: Panels,
    address: Operand,
}

/// Reads lines into registers, for `mma`.
pub(super) struct Reader {
    lines: Lines,
    /// Whether elements have 32 bits.
    is_wide: bool,
    /// Whether sums run along the lines, and not across them.
    along: bool,
    /// Where each lane starts to read, for each of its two words.
    lanes: [Operand; 2],
    /// The addresses that are in registers, by word and by byte within a panel's line.
    swizzled: Vec<((usize, usize), Operand)>,
}

impl Printer<'_> {
    fn field(&mut self, of: Operand, shift: i64, bits: i64) -> Operand {
        self.compute(Class::Word, "bfe.u32", &[of, Operand::word(shift), Operand::word(bits)])
    }

    fn scaled(&mut self, x: Operand, factor: usize, plus: Operand) -> Operand {
        self.compute(Class::Word, "mad.lo.s32", &[x, Operand::word(factor as i64), plus])
    }
}

impl Lines {
    /// All of `panels` or, given a number of `warps`, the lines of the group of so many that this
    /// one is in.
    pub fn new(printer: &mut Printer, panels: Panels, warps: Option<usize>) -> Lines {
        let start = [printer.fixed(Fixed::Scratch), printer.operand(panels.index)];
        let mut address = printer.compute(Class::Word, "add.s32", &start);
        if let Some(warps) = warps.filter(|&warps| warps < printer.function.warps as usize) {
            let thread = printer.fixed(Fixed::Thread);
            let group = printer.field(thread, (32 * warps).ilog2().into(), 5);
            address = printer.scaled(group, warps * 16 * PANEL_BYTES, address);
        }
        Lines { panels, address }
    }

    /// Where a byte of a line would be if it were not swizzled: the offset of the line's part, and
    /// the byte within that.
    fn place(&self, line: usize, byte: usize) -> (usize, usize) {
        let part = byte / PANEL_BYTES * self.panels.lines as usize + line;
        (self.panels.offset as usize + part * PANEL_BYTES, byte % PANEL_BYTES)
    }

    /// What tells `wgmma` of the matrix that starts at this line and byte.
    pub fn descriptor(&self, printer: &mut Printer, line: usize, byte: usize) -> Operand {
        const SWIZZLED: usize = 1 << 30;
        let (start, (part, byte)) = (printer.field(self.address, 4, 14), self.place(line, byte));
        let fields = ((self.panels.lines as usize * PANEL_BYTES / 16) << 16) | ((part + byte) / 16);
        let low = printer.compute(Class::Word, "add.s32", &[start, Operand::word(fields as i64)]);
        let high = Operand::word((SWIZZLED | (GROUP_BYTES / 16)) as i64);
        let descriptor = printer.fresh(Class::Wide);
        emit!(printer, "mov.b64 {descriptor}, {{{low}, {high}}}");
        descriptor
    }

    pub fn reader(self, printer: &mut Printer, is_wide: bool, along: bool) -> Reader {
        let (lane, zero) = (printer.fixed(Fixed::Lane), Operand::word(0));
        let address = |printer: &mut Printer, line: Operand, (unit, size): (Operand, usize)| {
            let key = printer.field(line, 0, 3);
            let sources = [printer.scaled(unit, size, zero), printer.scaled(key, 16, zero)];
            let byte = printer.compute(Class::Word, "xor.b32", &sources);
            let start = printer.scaled(line, PANEL_BYTES, self.address);
            printer.compute(Class::Word, "add.s32", &[start, byte])
        };
        let low_bits = if is_wide { 2 } else { 4 };
        let (low, high) = (printer.field(lane, 0, low_bits), printer.field(lane, low_bits, 3));
        let lanes = match (is_wide, along) {
            (false, _) => [address(printer, low, (high, 16)); 2],
            (true, true) => [address(printer, high, (low, 8)); 2],
            (true, false) => [0, 1].map(|word| {
                let line = printer.scaled(low, 2, Operand::word(word));
                address(printer, line, (high, 4))
            }),
        };
        Reader { lines: self, is_wide, along, lanes, swizzled: Vec::new() }
    }
}

impl Reader {
    fn address(&mut self, printer: &mut Printer, word: usize, line: usize, byte: usize) -> String {
        let (part, byte) = self.lines.place(line, byte);
        let known = self.swizzled.iter().find(|known| known.0 == (word, byte)).map(|known| known.1);
        let address = known.unwrap_or_else(|| {
            let sources = [self.lanes[word], Operand::word(byte as i64)];
            self.swizzled.push(((word, byte), printer.compute(Class::Word, "xor.b32", &sources)));
            self.swizzled[self.swizzled.len() - 1].1
        });
        format!("[{address}+{part}]")
    }

    /// For one step of the sums, the two words of each half of a block of 16 results.
    pub fn read(&mut self, printer: &mut Printer, step: usize, block: usize) -> [[Operand; 2]; 2] {
        if self.is_wide {
            return [0, 1].map(|half| self.read_wide(printer, step, 2 * block + half));
        }
        let (lines, bytes, mode) =
            if self.along { (block, step, "") } else { (step, block, ".trans") };
        let address = self.address(printer, 0, 16 * lines, STEP_BYTES * bytes);
        let words @ [a, b, c, d] = [(); 4].map(|()| printer.fresh(Class::Word));
        let words = List(&words);
        emit!(printer, "ldmatrix.sync.aligned.m8n8.x4{mode}.shared.b16 {{{words}}}, {address}");
        if self.along { [[a, c], [b, d]] } else { [[a, b], [c, d]] }
    }

    fn read_wide(&mut self, printer: &mut Printer, step: usize, half: usize) -> [Operand; 2] {
        let words = [(); 2].map(|()| printer.fresh(Class::Word));
        if self.along {
            let address = self.address(printer, 0, 8 * half, STEP_BYTES * step);
            emit!(printer, "ld.shared.v2.b32 {{{}}}, {address}", List(&words));
        } else {
            for (position, word) in words.iter().enumerate() {
                let address = self.address(printer, position, 8 * step, STEP_BYTES * half);
                emit!(printer, "ld.shared.b32 {word}, {address}");
            }
        }
        words.map(|word| printer.tensor_float(word))
    }
}
