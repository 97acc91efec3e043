//! Prints matrix products, as `wgmma` or as `mma`, and the copies that feed them.

use fusee_kernel::lane::{
    Access, Expr, Factors, Kind, Left, Loop, Multiply, Reg, Stmt, WarpProduct,
};

use super::Printer;
use super::operand::{Class, List, Operand};
use super::panels::{GROUP_BYTES, Lines, STEP_BYTES};
use crate::Arch;

/// A product whose results have registers.
struct Ready<'a> {
    product: &'a Multiply,
    /// The left factor, as the four words of each step, if it is in registers.
    words: Vec<Operand>,
    results: Vec<Operand>,
    /// Whether the sums are all zero, in which case `results` do not hold them yet.
    from_zero: bool,
}

impl Ready<'_> {
    fn ty(&self) -> &'static str {
        match self.product.factors {
            Factors::Half => "f16",
            Factors::Bfloat => "bf16",
            Factors::TensorFloat => "tf32",
        }
    }

    fn is_wide(&self) -> bool {
        self.product.factors == Factors::TensorFloat
    }

    /// The number of instructions whose products are summed.
    fn steps(&self) -> usize {
        match self.product.lhs {
            Left::Registers(_) => self.words.len() / 4,
            Left::Lines(_, bytes) => (bytes as usize).div_ceil(STEP_BYTES),
        }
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
                product.lhs.registers().contains(&carried.current)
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
        if self.arch != Arch::SM_90 || ready.iter().any(Ready::is_wide) {
            return ready.iter().for_each(|ready| self.multiply_in_warp(ready));
        }
        let instructions: Vec<_> =
            ready.iter().flat_map(|ready| self.for_four_warps(ready)).collect();
        emit!(self, "wgmma.fence.sync.aligned");
        instructions.iter().for_each(|instruction| emit!(self, "{instruction}"));
        emit!(self, "wgmma.commit_group.sync.aligned");
        emit!(self, "wgmma.wait_group.sync.aligned 0");
    }

    fn prepare<'a>(&mut self, product: &'a Multiply) -> Ready<'a> {
        let lhs = product.lhs.registers();
        let words = if product.factors == Factors::TensorFloat {
            // A step takes columns `t` and `t + 4` from the lane that has `2t` and `2t + 1`. Sums do
            // not mind, since the right factor is read in the same order.
            let order = lhs.chunks(4).flat_map(|four| [four[0], four[2], four[1], four[3]]);
            let values: Vec<_> = order.map(|reg| self.register(reg)).collect();
            values.into_iter().map(|value| self.tensor_float(value)).collect()
        } else {
            let word = |pair: &[Reg]| match self.pack(pair, 2) {
                immediate @ Operand::Immediate(..) => self.copy(immediate),
                register => register,
            };
            lhs.chunks(2).map(word).collect()
        };
        let from_zero = product.sums.iter().all(|&sum| self.function.constant(sum) == Some(0));
        let mut home = |reg: Reg| self.homes[reg.index()].unwrap_or_else(|| self.define(reg));
        let results: Vec<_> = product.results.iter().map(|&reg| home(reg)).collect();
        for (&result, &sum) in results.iter().zip(&product.sums).filter(|_| !from_zero) {
            let sum = self.operand(sum);
            self.assign(result, sum);
        }
        Ready { product, words, results, from_zero }
    }

    /// The `wgmma` of each step. What they read is printed now.
    fn for_four_warps(&mut self, ready: &Ready) -> Vec<String> {
        let (n, ty, results) = (2 * ready.results.len(), ready.ty(), List(&ready.results));
        let rhs = Lines::new(self, ready.product.rhs, None);
        let lhs = ready.product.lhs.panels().map(|panels| Lines::new(self, panels, Some(4)));
        let instruction = |step: usize| {
            let adds = u8::from(step > 0 || !ready.from_zero);
            let operands = match &lhs {
                Some(lhs) => {
                    let [a, b] = [lhs, &rhs].map(|m| m.descriptor(self, 0, STEP_BYTES * step));
                    format!("{a}, {b}, {adds}, 1, 1, 0, 0")
                }
                None => {
                    let (a, b) =
                        (&ready.words[4 * step..][..4], rhs.descriptor(self, 16 * step, 0));
                    format!("{{{}}}, {b}, {adds}, 1, 1, 1", List(a))
                }
            };
            format!(
                "wgmma.mma_async.sync.aligned.m64n{n}k16.f32.{ty}.{ty} {{{results}}}, {operands}"
            )
        };
        (0..ready.steps()).map(instruction).collect()
    }

    fn multiply_in_warp(&mut self, ready: &Ready) {
        let (ty, is_wide, lhs) = (ready.ty(), ready.is_wide(), ready.product.lhs.panels());
        let mut rhs =
            Lines::new(self, ready.product.rhs, None).reader(self, is_wide, lhs.is_some());
        let mut lhs =
            lhs.map(|panels| Lines::new(self, panels, Some(1)).reader(self, is_wide, true));
        for step in 0..ready.steps() {
            let words = match &mut lhs {
                Some(lhs) => {
                    let [upper, lower] = lhs.read(self, step, 0);
                    vec![upper[0], lower[0], upper[1], lower[1]]
                }
                None => ready.words[4 * step..][..4].to_vec(),
            };
            for (block, results) in ready.results.chunks(8).enumerate() {
                for (results, rhs) in results.chunks(4).zip(rhs.read(self, step, block)) {
                    let zeros = [Operand::Immediate(Kind::F32, 0); 4];
                    let sums = if step == 0 && ready.from_zero { &zeros } else { results };
                    let [d, a, b, c] = [results, &words, &rhs, sums].map(List);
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

    pub(super) fn multiply_registers(&mut self, product: &WarpProduct) {
        let ty = if product.factors == Factors::Half { "f16" } else { "bf16" };
        let [a, b] = [&product.lhs[..], &product.rhs]
            .map(|halves| Vec::from_iter(halves.chunks(2).map(|pair| self.pack(pair, 2))));
        let sums = product.sums.map(|sum| self.operand(sum));
        let results = product.results.map(|result| self.define(result));
        let [d, a, b, c] = [&results[..], &a, &b, &sums].map(List);
        emit!(
            self,
            "mma.sync.aligned.m16n8k16.row.col.f32.{ty}.{ty}.f32 {{{d}}}, {{{a}}}, {{{b}}}, {{{c}}}"
        );
    }

    pub(super) fn tensor_float(&mut self, value: Operand) -> Operand {
        self.compute(Class::Word, "cvt.rna.tf32.f32", &[value])
    }
}
