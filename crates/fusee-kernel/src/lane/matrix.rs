//! Products of small matrices that the 32 lanes of a warp hold between them.

use super::Reg;

/// The bytes of a line that lie together in scratch memory.
pub const PANEL_BYTES: usize = 128;

/// The type of both factors of a [`Multiply`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Factors {
    /// `f16`, in the low half of an `I32`.
    Half,
    /// `bf16`, likewise.
    Bfloat,
    /// `F32`, which is rounded to 11 significant bits.
    TensorFloat,
}

/// Lines of elements in scratch memory, laid out so that matrix units read them at full speed.
///
/// Lines are cut into panels of [`PANEL_BYTES`], and each panel holds its part of every line, in
/// order. Byte `i` of line `n`'s part lies at `i ^ (n % 8 * 16)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Panels {
    /// A uniform `I32`, which is added to `offset`.
    pub index: Reg,
    /// Where the first panel starts. With `index`, it is a multiple of 1024.
    pub offset: u32,
    /// The number of lines: a multiple of 16.
    pub lines: u32,
}

/// The left factor of a [`Multiply`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Left {
    /// Weights for the lines of the right factor, which are its rows.
    ///
    /// They must be computed in the loop that uses them: `ptxas` 13.0 can overwrite the registers
    /// of a left factor that no trip changes.
    Registers(Vec<Reg>),
    /// Lines, of which each warp has the next 16, with this many bytes and then zeros up to a
    /// multiple of 32. The lines of the right factor are its columns.
    Lines(Panels, u32),
}

impl Left {
    /// Its registers, if it has any.
    pub fn registers(&self) -> &[Reg] {
        if let Left::Registers(registers) = self { registers } else { &[] }
    }

    /// Where it is in scratch memory, if it is there.
    pub fn panels(&self) -> Option<Panels> {
        if let Left::Lines(panels, _) = *self { Some(panels) } else { None }
    }
}

/// `results = sums + lhs * rhs`. Every warp of a task must run it, with the same `rhs`, and their
/// number must be a multiple of four.
///
/// A matrix in registers has 16 rows and a multiple of 16 columns. Register `4j + 2h + i` of lane
/// `l` holds row `8h + l / 4` and column `8j + 2 (l % 4) + i`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Multiply {
    /// The type of `lhs` and `rhs`.
    pub factors: Factors,
    /// The left factor.
    pub lhs: Left,
    /// The right factor.
    pub rhs: Panels,
    /// `F32` values.
    pub sums: Vec<Reg>,
    /// The registers that are defined.
    pub results: Vec<Reg>,
}

impl Multiply {
    /// The registers that the statement reads.
    pub fn operands(&self) -> impl Iterator<Item = Reg> {
        let panels = self.lhs.panels().into_iter().chain([self.rhs]);
        self.lhs.registers().iter().chain(&self.sums).copied().chain(panels.map(|p| p.index))
    }
}

/// `results = sums + lhs * rhs` within one warp, all in registers, with 16-bit factors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WarpProduct {
    /// The type of `lhs` and `rhs`.
    pub factors: Factors,
    /// 16 by 16, laid out as for a [`Multiply`].
    pub lhs: [Reg; 8],
    /// 16 by 8. Register `2j + i` of lane `l` holds row `8j + 2 (l % 4) + i` and column `l / 4`.
    pub rhs: [Reg; 4],
    /// 16 by 8 `F32` values, laid out as `lhs` is.
    pub sums: [Reg; 4],
    /// The registers that are defined.
    pub results: [Reg; 4],
}

impl WarpProduct {
    /// The registers that the statement reads.
    pub fn operands(&self) -> impl Iterator<Item = Reg> + use<> {
        self.lhs.into_iter().chain(self.rhs).chain(self.sums)
    }
}
