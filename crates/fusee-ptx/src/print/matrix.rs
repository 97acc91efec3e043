//! Prints matrix products, as `wgmma` or as `mma`, and the copies that feed them.

use fusee_kernel::lane::{Access, Expr, Factors, Kind, Loop, Multiply, PANEL_BYTES, Reg, Stmt};

use super::operand::{Class, List, Operand};
use super::{Fixed, Printer};
use crate::Arch;

/// The bytes from one group of eight lines of a panel to the next.
const GROUP_BYTES: usize = 8 * PANEL_BYTES;

/// A product whose operands are in registers.
struct Ready<'a> {
    product: &'a Multiply,
    /// The left factor, as the four words of each step.
    words: Vec<Operand>,
    results: Vec<Operand>,
    /// Whether the sums are all zero, in which case `results` do not hold them yet.
    from_zero: bool,
    /// The address of the right factor.
    address: Operand,
}

impl Ready<'_> {
    fn ty(&self) -> &'static str {
        match self.product.factors {
            Factors::Half => "f16",
            Factors::Bfloat => "bf16",
            Factors::TensorFloat => "tf32",
        }
    }

    /// Where a byte of a line of the right factor would be if it were not swizzled: the offset of
    /// the line's part, and the byte within that.
    fn place(&self, line: usize, byte: usize) -> (usize, usize) {
        let rhs = &self.product.rhs;
        let part = byte / PANEL_BYTES * rhs.lines as usize + line;
        (rhs.offset as usize + part * PANEL_BYTES, byte % PANEL_BYTES)
    }
}

impl Printer<'_> {
    pub(super) fn fetch(&mut self, to: &Access, from: &Access) {
        let ((to, to_offset), (source, offset)) = (self.address(to), self.address(from));
        let choice = |guard| [Operand::word(16), Operand::word(0), guard];
        let read =
            self.guard(from).map(|guard| self.compute(Class::Word, "selp.b32", &choice(guard)));
        let read = read.map_or_else(String::new, |bytes| format!(", {bytes}"));
        emit!(self, "cp.async.cg.shared.global [{to}+{to_offset}], [{source}+{offset}], 16{read}");
    }

    pub(super) fn arrive(&mut self) {
        emit!(self, "cp.async.wait_all");
        if self.arch == Arch::SM_90 {
            // `wgmma` reads shared memory by another path than the copies wrote it.
            emit!(self, "fence.proxy.async.shared::cta");
        }
    }

    /// Lets the products that end the body of a loop write straight to the registers that it
    /// carries. The assembler does not see that by itself, and copies every sum twice in each trip.
    pub(super) fn accumulate_in_place(&mut self, repeated: &Loop) {
        let is_uniform = |reg: &Reg| !self.function.ty(*reg).varying;
        let is_aside =
            |stmt: &&Stmt| matches!(stmt, Stmt::Let(_, e) if e.operands().iter().all(is_uniform));
        let last = repeated.body.iter().rev().skip_while(is_aside).map_while(|stmt| match stmt {
            Stmt::Multiply(product) => Some(product),
            _ => None,
        });
        let last: Vec<_> = last.collect();
        for carried in repeated.carried.iter().filter(|_| !last.is_empty()) {
            // A cast of the old value may be another name for its register.
            let keeps = |stmt: &Stmt| matches!(*stmt, Stmt::Let(_, Expr::Cast(_, of, _)) if of == carried.current);
            let reads = |product: &Multiply| {
                let mut sums = product.sums.iter().zip(&product.results);
                product.lhs.contains(&carried.current)
                    || sums.any(|(&sum, &result)| sum == carried.current && result != carried.next)
            };
            if last.iter().any(|product| product.results.contains(&carried.next))
                && !last.iter().any(|product| reads(product))
                && !repeated.body.iter().any(keeps)
                && repeated.carried.iter().all(|other| other.next != carried.current)
            {
                self.homes[carried.next.index()] = self.homes[carried.current.index()];
            }
        }
    }

    /// Starts as many of a run of products at once as do not depend on each other.
    pub(super) fn multiply_all(&mut self, run: &[Stmt]) {
        self.scratch_alignment = GROUP_BYTES;
        let mut started: Vec<&Multiply> = Vec::new();
        for stmt in run {
            let Stmt::Multiply(product) = stmt else { continue };
            if product
                .operands()
                .any(|reg| started.iter().any(|other| other.results.contains(&reg)))
            {
                self.multiply(&std::mem::take(&mut started));
            }
            started.push(product);
        }
        self.multiply(&started);
    }

    fn multiply(&mut self, products: &[&Multiply]) {
        let ready: Vec<Ready> = products.iter().map(|product| self.prepare(product)).collect();
        let is_narrow = |ready: &Ready| ready.product.factors != Factors::TensorFloat;
        if self.arch != Arch::SM_90 || !ready.iter().all(is_narrow) {
            return ready.iter().for_each(|ready| self.multiply_in_warp(ready));
        }
        let descriptors: Vec<_> = ready.iter().map(|ready| self.descriptors(ready)).collect();
        emit!(self, "wgmma.fence.sync.aligned");
        for (ready, descriptors) in ready.iter().zip(descriptors) {
            let (n, ty, results) = (2 * ready.results.len(), ready.ty(), List(&ready.results));
            for (step, (words, descriptor)) in ready.words.chunks(4).zip(descriptors).enumerate() {
                let adds = u8::from(step > 0 || !ready.from_zero);
                let (words, along_lines) = (List(words), u8::from(!ready.product.transposed));
                emit!(
                    self,
                    "wgmma.mma_async.sync.aligned.m64n{n}k16.f32.{ty}.{ty} {{{results}}}, \
                     {{{words}}}, {descriptor}, {adds}, 1, 1, {along_lines}"
                );
            }
        }
        emit!(self, "wgmma.commit_group.sync.aligned");
        emit!(self, "wgmma.wait_group.sync.aligned 0");
    }

    fn prepare<'a>(&mut self, product: &'a Multiply) -> Ready<'a> {
        let words = if product.factors == Factors::TensorFloat {
            // A step takes columns `t` and `t + 4` from the lane that has `2t` and `2t + 1`. Sums do
            // not mind, since the right factor is read in the same order.
            let order = product.lhs.chunks(4).flat_map(|four| [four[0], four[2], four[1], four[3]]);
            let values: Vec<_> = order.map(|reg| self.register(reg)).collect();
            values.into_iter().map(|value| self.tensor_float(value)).collect()
        } else {
            let word = |pair: &[Reg]| match self.pack(pair, 2) {
                immediate @ Operand::Immediate(..) => self.copy(immediate),
                register => register,
            };
            product.lhs.chunks(2).map(word).collect()
        };
        let from_zero = product.sums.iter().all(|&sum| self.function.constant(sum) == Some(0));
        let mut home = |reg: Reg| self.homes[reg.index()].unwrap_or_else(|| self.define(reg));
        let results: Vec<_> = product.results.iter().map(|&reg| home(reg)).collect();
        for (&result, &sum) in results.iter().zip(&product.sums).filter(|_| !from_zero) {
            let sum = self.operand(sum);
            self.assign(result, sum);
        }
        let start = [self.fixed(Fixed::Scratch), self.operand(product.rhs.index)];
        let address = self.compute(Class::Word, "add.s32", &start);
        Ready { product, words, results, from_zero, address }
    }

    /// What tells `wgmma` where the right factor is, for each step.
    fn descriptors(&mut self, ready: &Ready) -> Vec<Operand> {
        const SWIZZLED: usize = 1 << 30;
        let panel_bytes = ready.product.rhs.lines as usize * PANEL_BYTES;
        let start = self.compute(
            Class::Word,
            "bfe.u32",
            &[ready.address, Operand::word(4), Operand::word(14)],
        );
        let high = Operand::word((SWIZZLED | (GROUP_BYTES / 16)) as i64);
        let descriptor = |step: usize| {
            let (part, byte) = if ready.product.transposed {
                ready.place(0, 32 * step)
            } else {
                ready.place(16 * step, 0)
            };
            let fields = ((panel_bytes / 16) << 16) | ((part + byte) / 16);
            let low = self.compute(Class::Word, "add.s32", &[start, Operand::word(fields as i64)]);
            let descriptor = self.fresh(Class::Wide);
            emit!(self, "mov.b64 {descriptor}, {{{low}, {high}}}");
            descriptor
        };
        (0..ready.words.len() / 4).map(descriptor).collect()
    }

    fn multiply_in_warp(&mut self, ready: &Ready) {
        let (ty, is_wide) = (ready.ty(), ready.product.factors == Factors::TensorFloat);
        let mut reader = Reader { lanes: self.lane_addresses(ready), swizzled: Vec::new() };
        for (step, words) in ready.words.chunks(4).enumerate() {
            for (block, results) in ready.results.chunks(8).enumerate() {
                let rhs = match is_wide {
                    true => [0, 1].map(|half| reader.wide(self, ready, step, 2 * block + half)),
                    false => reader.narrow(self, ready, step, block),
                };
                for (results, rhs) in results.chunks(4).zip(rhs) {
                    let zeros = [Operand::Immediate(Kind::F32, 0); 4];
                    let sums = if step == 0 && ready.from_zero { &zeros } else { results };
                    let [d, a, b, c] = [results, words, &rhs, sums].map(List);
                    let k = if is_wide { 8 } else { 16 };
                    emit!(
                        self,
                        "mma.sync.aligned.m16n8k{k}.row.col.f32.{ty}.{ty}.f32 \
                         {{{d}}}, {{{a}}}, {{{b}}}, {{{c}}}"
                    );
                }
            }
        }
    }

    /// The address at which each lane starts to read the right factor, for each of its two words.
    fn lane_addresses(&mut self, ready: &Ready) -> [Operand; 2] {
        let lane = self.fixed(Fixed::Lane);
        let field = |printer: &mut Self, shift: i64, bits: i64| {
            printer.compute(
                Class::Word,
                "bfe.u32",
                &[lane, Operand::word(shift), Operand::word(bits)],
            )
        };
        let times = |printer: &mut Self, x, factor: i64, plus| {
            printer.compute(Class::Word, "mad.lo.s32", &[x, Operand::word(factor), plus])
        };
        let address = |printer: &mut Self, line, byte| {
            let key = printer.compute(Class::Word, "and.b32", &[line, Operand::word(7)]);
            let key = times(printer, key, 16, Operand::word(0));
            let byte = printer.compute(Class::Word, "xor.b32", &[byte, key]);
            let start = times(printer, line, PANEL_BYTES as i64, ready.address);
            printer.compute(Class::Word, "add.s32", &[start, byte])
        };
        let zero = Operand::word(0);
        if ready.product.factors != Factors::TensorFloat {
            let (line, chunk) = (field(self, 0, 4), field(self, 4, 1));
            let byte = times(self, chunk, 16, zero);
            return [address(self, line, byte); 2];
        }
        let (quad, place) = (field(self, 2, 3), field(self, 0, 2));
        if ready.product.transposed {
            let byte = times(self, place, 8, zero);
            return [address(self, quad, byte); 2];
        }
        let byte = times(self, quad, 4, zero);
        [0, 1].map(|word| {
            let line = times(self, place, 2, Operand::word(word));
            address(self, line, byte)
        })
    }

    fn tensor_float(&mut self, value: Operand) -> Operand {
        self.compute(Class::Word, "cvt.rna.tf32.f32", &[value])
    }
}

/// Reads the right factor into registers for `mma`.
struct Reader {
    lanes: [Operand; 2],
    /// The addresses that are in registers, by word and by byte within a panel's line.
    swizzled: Vec<((usize, usize), Operand)>,
}

impl Reader {
    fn address(
        &mut self,
        printer: &mut Printer,
        word: usize,
        (part, byte): (usize, usize),
    ) -> String {
        let known = self.swizzled.iter().find(|known| known.0 == (word, byte)).map(|known| known.1);
        let address = known.unwrap_or_else(|| {
            let sources = [self.lanes[word], Operand::word(byte as i64)];
            self.swizzled.push(((word, byte), printer.compute(Class::Word, "xor.b32", &sources)));
            self.swizzled[self.swizzled.len() - 1].1
        });
        format!("[{address}+{part}]")
    }

    /// The two words of each half of a block of 16 columns.
    fn narrow(
        &mut self,
        printer: &mut Printer,
        ready: &Ready,
        step: usize,
        block: usize,
    ) -> [[Operand; 2]; 2] {
        let transposed = ready.product.transposed;
        let (lines, bytes, mode) =
            if transposed { (block, step, "") } else { (step, block, ".trans") };
        let address = self.address(printer, 0, ready.place(16 * lines, 32 * bytes));
        let words @ [a, b, c, d] = [(); 4].map(|()| printer.fresh(Class::Word));
        emit!(
            printer,
            "ldmatrix.sync.aligned.m8n8.x4{mode}.shared.b16 {{{}}}, {address}",
            List(&words)
        );
        if transposed { [[a, c], [b, d]] } else { [[a, b], [c, d]] }
    }

    /// The two words of a block of 8 columns.
    fn wide(
        &mut self,
        printer: &mut Printer,
        ready: &Ready,
        step: usize,
        block: usize,
    ) -> [Operand; 2] {
        let words = [(); 2].map(|()| printer.fresh(Class::Word));
        if ready.product.transposed {
            let address = self.address(printer, 0, ready.place(8 * block, 32 * step));
            emit!(printer, "ld.shared.v2.b32 {{{}}}, {address}", List(&words));
        } else {
            for (position, word) in words.iter().enumerate() {
                let address = self.address(printer, position, ready.place(8 * step, 32 * block));
                emit!(printer, "ld.shared.b32 {word}, {address}");
            }
        }
        words.map(|word| printer.tensor_float(word))
    }
}
