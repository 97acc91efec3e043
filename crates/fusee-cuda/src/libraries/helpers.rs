//! Small kernels that put data into the forms that the libraries take and give.

use fusee_graph::{DType, Type};
use fusee_runtime::{Address, Result};

use crate::driver::{Function, Gpu, Launch, Stream};

const BLOCK: usize = 256;

/// Each kernel's name, its parameters after `count`, and the body that runs for each `%index`
/// below `count`. A parameter is also the name of a 64-bit register that holds it.
const KERNELS: [(&str, &[&str], &str); 4] = [
    ("sequence", &["to", "first", "step"], SEQUENCE),
    (
        "gather",
        &["to", "from", "words", "rows", "columns", "row", "column", "step", "sign"],
        GATHER,
    ),
    ("hermitian_f32", HERMITIAN_PARAMETERS, HERMITIAN),
    ("hermitian_f64", HERMITIAN_PARAMETERS, HERMITIAN),
];

/// `to[index] = first + index * step`.
const SEQUENCE: &str = "
    mad.lo.u64 %first, %index, %step, %first;
    mad.lo.u64 %to, %index, 8, %to;
    st.global.u64 [%to], %first;";

/// Copies one 32-bit word to dense column-major matrices, negating the word numbered `sign`.
const GATHER: &str = "
    .reg .u64 %word, %i, %j, %rest;
    .reg .b32 %bits;
    .reg .pred %negate;
    rem.u64 %word, %index, %words;
    div.u64 %rest, %index, %words;
    rem.u64 %i, %rest, %rows;
    div.u64 %rest, %rest, %rows;
    rem.u64 %j, %rest, %columns;
    div.u64 %rest, %rest, %columns;
    mad.lo.u64 %from, %word, 4, %from;
    mad.lo.u64 %from, %i, %row, %from;
    mad.lo.u64 %from, %j, %column, %from;
    mad.lo.u64 %from, %rest, %step, %from;
    ld.global.b32 %bits, [%from];
    setp.eq.u64 %negate, %word, %sign;
    @%negate xor.b32 %bits, %bits, 0x80000000;
    mad.lo.u64 %to, %index, 4, %to;
    st.global.b32 [%to], %bits;";

const HERMITIAN_PARAMETERS: &[&str] = &["to", "from", "outer", "inner", "pitch"];

/// Averages the first element of row `index` with the conjugate of that at the opposite frequency.
const HERMITIAN: &str = "
    .reg .u64 %i, %j, %mirror;
    .reg .FLOAT %re, %im, %re2, %im2;
    .reg .pred %own;
    rem.u64 %j, %index, %inner;
    div.u64 %mirror, %index, %inner;
    rem.u64 %i, %mirror, %outer;
    sub.u64 %mirror, %mirror, %i;
    sub.u64 %i, %outer, %i;
    rem.u64 %i, %i, %outer;
    sub.u64 %j, %inner, %j;
    rem.u64 %j, %j, %inner;
    add.u64 %mirror, %mirror, %i;
    mad.lo.u64 %mirror, %mirror, %inner, %j;
    setp.eq.u64 %own, %mirror, %index;
    mad.lo.u64 %mirror, %mirror, %pitch, %from;
    mad.lo.u64 %from, %index, %pitch, %from;
    mad.lo.u64 %to, %index, %pitch, %to;
    ld.global.v2.FLOAT {%re, %im}, [%from];
    ld.global.v2.FLOAT {%re2, %im2}, [%mirror];
    mul.rn.FLOAT %re, %re, HALF;
    mul.rn.FLOAT %im, %im, HALF;
    fma.rn.FLOAT %re, %re2, HALF, %re;
    neg.FLOAT %im2, %im2;
    fma.rn.FLOAT %im, %im2, HALF, %im;
    @%own mov.FLOAT %im, ZERO;
    st.global.v2.FLOAT [%to], {%re, %im};";

/// The module that holds all of [`KERNELS`].
pub(crate) fn ptx() -> String {
    let mut text = ".version 8.0\n.target sm_75\n.address_size 64\n".to_owned();
    for (name, parameters, body) in KERNELS {
        let parameters = [&["count"], parameters].concat();
        let each = |form: &str, separator| {
            parameters.iter().map(|p| form.replace('#', p)).collect::<Vec<_>>().join(separator)
        };
        let [float, half, zero] = match name.ends_with("f64") {
            true => ["f64", "0d3FE0000000000000", "0d0000000000000000"],
            false => ["f32", "0f3F000000", "0f00000000"],
        };
        let body = body.replace("FLOAT", float).replace("HALF", half).replace("ZERO", zero);
        let (declared, registers) = (each(".param .u64 #", ", "), each("%#", ", "));
        let loads = each("ld.param.u64 %#, [#];", "\n    ");
        text += &format!(
            "
.visible .entry {name}({declared})
{{
    .reg .u64 %index, %offset, {registers};
    .reg .u32 %block, %thread;
    .reg .pred %past;
    {loads}
    mov.u32 %block, %ctaid.x;
    mov.u32 %thread, %tid.x;
    mul.wide.u32 %index, %block, {BLOCK};
    cvt.u64.u32 %offset, %thread;
    add.u64 %index, %index, %offset;
    setp.ge.u64 %past, %index, %count;
    @%past bra done;{body}
done:
    ret;
}}
"
        );
    }
    text
}

/// A batch of matrices with any strides, which are in elements.
pub(super) struct View {
    pub(super) start: Address,
    /// The number of matrices, of rows and of columns.
    pub(super) shape: [usize; 3],
    pub(super) strides: [usize; 3],
    pub(super) conjugate: bool,
}

/// The kernels, loaded.
pub(super) struct Helpers([Function; KERNELS.len()]);

impl Helpers {
    pub(super) fn load(gpu: &Gpu) -> Result<Self> {
        let module = gpu.assemble(&ptx())?;
        let [a, b, c, d] = KERNELS.map(|(name, ..)| module.function(name, 0));
        Ok(Self([a?, b?, c?, d?]))
    }

    /// Runs one of [`KERNELS`], whose first argument is the number of threads.
    unsafe fn run(&self, stream: Stream, kernel: usize, arguments: &[usize]) -> Result<()> {
        let grid = [super::int(arguments[0].div_ceil(BLOCK))? as u32, 1, 1];
        let launch = Launch { grid, block: [BLOCK as u32, 1, 1], shared_bytes: 0 };
        // SAFETY: each caller passes its kernel's arguments, on its own caller's promise.
        unsafe { stream.launch(&self.0[kernel], launch, arguments) }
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
        unsafe { self.run(stream, 0, &[count, to, first, step]) }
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
        unsafe { self.run(stream, 1, &arguments) }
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
        let (size, kernel) =
            (spectrum.dtype.size(), 2 + usize::from(spectrum.dtype == DType::C128));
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
