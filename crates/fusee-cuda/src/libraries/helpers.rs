//! Small kernels that put data into the forms that the libraries take and give.

use std::sync::Arc;

use fusee_graph::{DType, Type};
use fusee_kernel::lane::{
    self, Access, Base, Binary, Builder, Cast, Expr, Kind, Mask, Reg, Relation,
};
use fusee_ptx::Arch;
use fusee_runtime::{Address, Result};

use crate::driver::{Function, Gpu, Stream};
use crate::kernels::{self, Source};
use crate::once::Once;

const WARPS: u32 = 8;

/// Each kernel's first argument is the number of its threads.
#[derive(Clone, Copy, Debug)]
pub(super) enum Helper {
    Sequence,
    Gather,
    HermitianSingle,
    HermitianDouble,
}

/// Every helper, for a saved executable to carry.
pub(crate) fn helper_sources(arch: Arch) -> [Source; 4] {
    use Helper::*;
    [Sequence, Gather, HermitianSingle, HermitianDouble].map(|helper| helper.source(arch))
}

impl Helper {
    fn source(self, arch: Arch) -> Source {
        Source::new(&self.build(arch), format!("{self:?}"), arch, None)
    }

    pub(super) fn hermitian(dtype: DType) -> Self {
        if dtype == DType::C128 { Helper::HermitianDouble } else { Helper::HermitianSingle }
    }

    fn build(self, arch: Arch) -> lane::Function {
        let mut thread = Thread::new(arch);
        match self {
            Helper::Sequence => thread.sequence(),
            Helper::Gather => thread.gather(),
            Helper::HermitianSingle => thread.hermitian(Kind::F32),
            Helper::HermitianDouble => thread.hermitian(Kind::F64),
        }
        thread.b.finish(thread.arguments, i32::MAX as u64, WARPS)
    }
}

/// Builds what one thread does.
struct Thread {
    b: Builder,
    index: Reg,
    in_range: Reg,
    arguments: u32,
}

impl Thread {
    fn new(arch: Arch) -> Self {
        let mut b = Builder::new(arch.machine());
        let mut index = b.expr(Expr::Task);
        for (part, count) in [(Expr::Warp, WARPS), (Expr::Lane, b.machine().width)] {
            let (start, part) = (b.binary_int(Binary::Mul, index, count.into()), b.expr(part));
            let part = b.cast(Cast::ZeroExtend, part, Kind::I64);
            index = b.add(start, part);
        }
        let count = b.argument(0);
        Self { index, in_range: b.compare(Relation::LtUnsigned, index, count), b, arguments: 1 }
    }

    /// The arguments after the first.
    fn arguments<const N: usize>(&mut self) -> [Reg; N] {
        self.arguments += N as u32;
        std::array::from_fn(|position| self.b.argument(1 + position as u32))
    }

    /// Splits the thread's index by these extents, innermost first. What is left over comes last.
    fn split(&mut self, extents: &[Reg]) -> Vec<Reg> {
        let mut parts = vec![self.index];
        for (position, &extent) in extents.iter().enumerate() {
            let quotient = self.b.binary(Binary::DivUnsigned, parts[position], extent);
            let whole = self.b.mul(quotient, extent);
            parts[position] = self.b.sub(parts[position], whole);
            parts.push(quotient);
        }
        parts
    }

    /// `start + a * b`.
    fn advance(&mut self, start: Reg, a: Reg, b: Reg) -> Reg {
        let step = self.b.mul(a, b);
        self.b.add(start, step)
    }

    fn access(&self, base: Reg, bytes_in: Reg, kind: Kind) -> Access {
        let (index, mask) = (Some(bytes_in), Mask::Where(self.in_range));
        Access { index, scale: 1, mask, ..Access::new(Base::Global(base), kind.bits() / 8) }
    }

    /// Stores the thread's element of a dense array.
    fn store(&mut self, to: Reg, value: Reg) {
        let access = self.access(to, self.index, self.b.kind(value));
        self.b.store(&[value], Access { scale: access.size, ..access });
    }

    fn sequence(&mut self) {
        let [to, first, step] = self.arguments();
        let value = self.advance(first, self.index, step);
        self.store(to, value);
    }

    /// Copies one 32-bit word of an element, and negates it if it is the one numbered `sign`.
    fn gather(&mut self) {
        let [to, from, words, rows, columns, row, column, step, sign] = self.arguments();
        let parts = self.split(&[words, rows, columns]);
        let mut at = self.b.binary_int(Binary::Mul, parts[0], 4);
        for (&part, stride) in parts[1..].iter().zip([row, column, step]) {
            at = self.advance(at, part, stride);
        }
        let word = self.b.load(Kind::I32, 1, self.access(from, at, Kind::I32))[0];
        let negated = self.b.binary_int(Binary::Xor, word, i32::MIN.into());
        let negate = self.b.compare(Relation::Eq, parts[0], sign);
        let word = self.b.select(negate, negated, word);
        self.store(to, word);
    }

    /// Averages a row's first element with the conjugate of that at the opposite frequency.
    fn hermitian(&mut self, kind: Kind) {
        let [to, from, outer, inner, pitch] = self.arguments();
        let parts = self.split(&[inner, outer]);
        let mut mirror = parts[2];
        for (frequency, length) in [(parts[1], outer), (parts[0], inner)] {
            let is_zero = self.b.compare_int(Relation::Eq, frequency, 0);
            let opposite = self.b.sub(length, frequency);
            let opposite = self.b.select(is_zero, frequency, opposite);
            mirror = self.advance(opposite, mirror, length);
        }
        let rows = [self.index, mirror].map(|row| self.b.mul(row, pitch));
        let [own, other] = rows.map(|at| self.b.load(kind, 2, self.access(from, at, kind)));
        let [zero, half, minus_half] = [0.0, 0.5, -0.5].map(|x| self.b.float(kind, x));
        let [real, imaginary] = [(0, half), (1, minus_half)].map(|(part, weight)| {
            let halved = self.b.mul(own[part], half);
            self.b.fma(other[part], weight, halved)
        });
        // Here the imaginary part must vanish even if it is infinite.
        let is_own = self.b.compare(Relation::Eq, mirror, self.index);
        let imaginary = self.b.select(is_own, zero, imaginary);
        self.b.store(&[real, imaginary], self.access(to, rows[0], kind));
    }
}

/// A batch of matrices with any strides, which are in elements.
pub(super) struct View {
    pub(super) start: Address,
    /// The number of matrices, of rows and of columns.
    pub(super) shape: [usize; 3],
    pub(super) strides: [usize; 3],
    pub(super) conjugate: bool,
}

/// The kernels on one GPU, each loaded when it is first needed.
pub(super) struct Helpers {
    loaded: [Once<Function>; 4],
    gpu: Arc<Gpu>,
}

impl Helpers {
    pub(super) fn new(gpu: Arc<Gpu>) -> Self {
        Self { loaded: Default::default(), gpu }
    }

    pub(super) fn load(&self, helper: Helper) -> Result<&Function> {
        let load = || Ok(kernels::load(&self.gpu, &[helper.source(self.gpu.arch)])?.0.remove(0));
        self.loaded[helper as usize].get_or_try(load)
    }

    unsafe fn run(&self, stream: Stream, helper: Helper, arguments: &[usize]) -> Result<()> {
        let function = self.load(helper)?;
        let blocks = (arguments[0] as u64).div_ceil(function.threads.into());
        // SAFETY: each caller passes its kernel's arguments, on its own caller's promise.
        unsafe { stream.launch(function, blocks, arguments) }
    }

    /// Writes the addresses of `count` matrices, which is how batched routines take them.
    ///
    /// # Safety
    /// `to` has room for them.
    pub(super) unsafe fn list_addresses(
        &self,
        stream: Stream,
        to: Address,
        [count, first, step]: [usize; 3],
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.run(stream, Helper::Sequence, &[count, to, first, step]) }
    }

    /// Copies a view to dense column-major matrices.
    ///
    /// # Safety
    /// The view is the GPU's memory, and `to` has room for it elsewhere.
    pub(super) unsafe fn gather(
        &self,
        stream: Stream,
        to: Address,
        from: &View,
        dtype: DType,
    ) -> Result<()> {
        let (words, [batch, rows, columns]) = (dtype.size() / 4, from.shape);
        let [step, row, column] = from.strides.map(|stride| stride * dtype.size());
        // The imaginary part's sign is in an element's last word.
        let sign = if from.conjugate && dtype.is_complex() { words - 1 } else { words };
        let count = batch * rows * columns * words;
        let arguments = [count, to, from.start, words, rows, columns, row, column, step, sign];
        // SAFETY: the caller's promise.
        unsafe { self.run(stream, Helper::Gather, &arguments) }
    }

    /// Drops from `to`, a copy of the half spectrum `from`, what no real signal of these `lengths`
    /// can have. That lies where the last frequency is its own opposite.
    ///
    /// # Safety
    /// Both are buffers of the type `spectrum`.
    pub(super) unsafe fn make_hermitian(
        &self,
        stream: Stream,
        to: Address,
        from: Address,
        spectrum: &Type,
        lengths: &[usize],
    ) -> Result<()> {
        let [last, inner, outer] = [0, 1, 2].map(|i| *lengths.iter().nth_back(i).unwrap_or(&1));
        let (size, kernel) = (spectrum.dtype.size(), Helper::hermitian(spectrum.dtype));
        let pitch = (last / 2 + 1) * size;
        let nyquist = last.is_multiple_of(2).then_some(pitch - size);
        for at in [0].into_iter().chain(nyquist) {
            let arguments = [spectrum.bytes() / pitch, to + at, from + at, outer, inner, pitch];
            // SAFETY: the caller's promise.
            unsafe { self.run(stream, kernel, &arguments) }?;
        }
        Ok(())
    }
}
