//! The instructions that multiply matrices, and the loads that feed them.

use std::array;

use half::{bf16, f16};

use crate::decode::{Space, Usage};
use crate::memory::Memory;
use crate::{Lanes, Problem, WIDTH};

/// The type of the factors.
#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Half,
    Bfloat,
    TensorFloat,
}

impl Format {
    pub fn named(name: &str) -> Option<Format> {
        match name {
            "f16" => Some(Format::Half),
            "bf16" => Some(Format::Bfloat),
            "tf32" => Some(Format::TensorFloat),
            _ => None,
        }
    }

    /// The elements in a word.
    fn packed(self) -> usize {
        if self == Format::TensorFloat { 1 } else { 2 }
    }

    /// The extent that one instruction sums over.
    pub fn depth(self) -> usize {
        8 * self.packed()
    }

    fn element(self, word: u64, position: usize) -> f32 {
        let half = (word >> (16 * position)) as u16;
        match self {
            Format::Half => f16::from_bits(half).to_f32(),
            Format::Bfloat => bf16::from_bits(half).to_f32(),
            Format::TensorFloat => f32::from_bits(word as u32 & !0x1fff),
        }
    }
}

/// The rows of a left factor, or the columns of a right one, with zeros past their depth.
pub type Lines = Vec<[f32; 16]>;

/// Adds to each register of `sums` its part of a product.
pub fn multiply(rows: &[[f32; 16]], columns: &Lines, sums: &mut [Lanes]) {
    for (position, sums) in sums.iter_mut().enumerate() {
        for (lane, sum) in sums.iter_mut().enumerate() {
            let row = &rows[position / 2 % 2 * 8 + lane / 4];
            let column = &columns[position / 4 * 8 + lane % 4 * 2 + position % 2];
            let terms = row.iter().zip(column).map(|(&x, &y)| f64::from(x) * f64::from(y));
            let total = f64::from(f32::from_bits(*sum as u32)) + terms.sum::<f64>();
            *sum = (total as f32).to_bits().into();
        }
    }
}

/// A factor that has eight lines in each two of its `registers`, the first halves of all first.
pub fn in_registers(format: Format, registers: &[&Lanes]) -> Lines {
    let groups = registers.len() / 2;
    let element = |line: usize, k: usize| {
        let word = k / format.packed();
        let lanes = registers[word / 4 * groups + line / 8];
        format.element(lanes[line % 8 * 4 + word % 4], k % format.packed())
    };
    let line = |line| array::from_fn(|k| if k < format.depth() { element(line, k) } else { 0.0 });
    (0..8 * groups).map(line).collect()
}

fn row(memory: &mut Memory<'_>, address: u64, thread: usize) -> Result<[u16; 8], Problem> {
    let mut bytes = [0; 16];
    memory.transfer(Space::Shared, Usage::Read, address, thread as u16, &mut bytes)?;
    Ok(array::from_fn(|at| u16::from_le_bytes([bytes[2 * at], bytes[2 * at + 1]])))
}

/// The first `columns` lines of a factor of a `wgmma`, which lies where `descriptor` says. Only the
/// swizzle of 128 bytes is simulated.
pub fn in_shared(
    memory: &mut Memory<'_>,
    format: Format,
    (descriptor, is_transposed): (u64, bool),
    (columns, thread): (usize, usize),
) -> Result<Lines, Problem> {
    let [start, leading, stride] = [0, 16, 32].map(|shift| (descriptor >> shift & 0x3fff) * 16);
    if descriptor >> 46 != 1 << 16 {
        return Err(Problem::Limit("a matrix descriptor has a layout that is not simulated"));
    }
    let mut elements = vec![[0.0; 16]; columns];
    let (lines, chunks) = if is_transposed { (16, columns / 8) } else { (columns, 2) };
    for (line, chunk) in (0..lines).flat_map(|line| (0..chunks).map(move |chunk| (line, chunk))) {
        let [group, within, panel, place] =
            [line / 8, line % 8, chunk / 8, chunk % 8].map(|n| n as u64);
        let plain = start + group * stride + within * 128 + panel * leading + place * 16;
        for (at, bits) in row(memory, plain ^ (plain >> 3 & 0x70), thread)?.into_iter().enumerate()
        {
            let (column, k) =
                if is_transposed { (8 * chunk + at, line) } else { (line, 8 * chunk + at) };
            elements[column][k] = format.element(bits.into(), 0);
        }
    }
    Ok(elements)
}

/// The four matrices of an `ldmatrix`, whose rows start at the lanes' `addresses`.
pub fn load(
    memory: &mut Memory<'_>,
    addresses: Lanes,
    is_transposed: bool,
    first_thread: usize,
) -> Result<[Lanes; 4], Problem> {
    let rows = (0..WIDTH).map(|lane| row(memory, addresses[lane], first_thread + lane));
    let rows = rows.collect::<Result<Vec<_>, _>>()?;
    Ok(array::from_fn(|matrix| {
        array::from_fn(|lane| {
            let [low, high] = [0, 1].map(|half| {
                let (i, j) = (lane / 4, lane % 4 * 2 + half);
                u64::from(if is_transposed {
                    rows[8 * matrix + j][i]
                } else {
                    rows[8 * matrix + i][j]
                })
            });
            high << 16 | low
        })
    }))
}
