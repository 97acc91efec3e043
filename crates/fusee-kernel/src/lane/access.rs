//! The memory that loads and stores touch.

use super::Reg;

/// Where an access starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Base {
    /// The address in this uniform `I64`.
    Global(Reg),
    /// The task's scratch memory, which starts undefined. It is aligned to 64 bytes, or as
    /// [`Panels`](super::Panels) need.
    Scratch,
}

/// Which lanes take part in an access. The others touch no memory, and load zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Mask {
    /// Every lane.
    All,
    /// This many of the first lanes: at least one, and fewer than the width.
    First(u32),
    /// Those in which this `Bool` is true. It is varying exactly when the access is.
    Where(Reg),
}

/// The memory that a load or a store touches.
///
/// Lane `l` touches consecutive *parts* of `size` bytes each, starting at
/// `base + index * scale + l * stride + offset`. The access is varying if `index` is, or if
/// `stride` is not zero; otherwise it is done once for the warp.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    /// Where it starts.
    pub base: Base,
    /// A signed `I32` or `I64`, uniform or varying. If it is varying, `stride` is zero.
    pub index: Option<Reg>,
    /// Bytes for each unit of `index`: 1, 2, 4, 8 or 16.
    pub scale: u32,
    /// Bytes between neighbouring lanes; may be negative.
    pub stride: i64,
    /// Constant bytes.
    pub offset: i64,
    /// Bytes in each part: the kind's size, or 1 or 2 for the zero-extended low end of an `I32`.
    pub size: u32,
    /// A power of two, at least `size`, that divides the address of each lane's first part.
    pub align: u32,
    /// Which lanes take part.
    pub mask: Mask,
    /// Whether nothing writes this memory while the function runs.
    pub read_only: bool,
    /// On a GPU: whether other tasks use this memory meanwhile, all by such accesses of one part.
    /// The part moves whole, a store reaches them sooner or later, and nothing else is ordered.
    pub relaxed: bool,
}

impl Access {
    /// A uniform access of `size` bytes at `base`.
    pub fn new(base: Base, size: u32) -> Access {
        let (index, mask) = (None, Mask::All);
        Access {
            base,
            index,
            scale: size,
            stride: 0,
            offset: 0,
            size,
            align: size,
            mask,
            read_only: false,
            relaxed: false,
        }
    }

    /// The registers that the access reads.
    pub fn operands(&self) -> impl Iterator<Item = Reg> + use<> {
        let base = if let Base::Global(base) = self.base { Some(base) } else { None };
        let mask = if let Mask::Where(mask) = self.mask { Some(mask) } else { None };
        [base, self.index, mask].into_iter().flatten()
    }
}
