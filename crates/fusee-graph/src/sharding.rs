//! How tensors lie across several devices, and the operations that concern them.
//!
//! A device's *position* is its place in the executable's list of devices. Its *slot* is its
//! row-major place in a mesh.

use std::sync::Arc;

use crate::{Dims, Region, Result, ensure};

/// An axis of a mesh, or a part of one: a digit of the number of a slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Axis {
    /// How many slots apart neighbours along the axis lie.
    pub stride: usize,
    /// The number of places along the axis.
    pub size: usize,
}

impl Axis {
    /// The place of `slot` along `axes`, which count as one, the first being the slowest.
    pub fn place(axes: &[Axis], slot: usize) -> usize {
        axes.iter().fold(0, |place, axis| place * axis.size + slot / axis.stride % axis.size)
    }

    /// The number of places along `axes` together.
    pub fn count(axes: &[Axis]) -> usize {
        axes.iter().fold(1, |count, axis| count.saturating_mul(axis.size))
    }

    /// The sets of `slots` that differ along `axes` alone, each in the order of its places.
    pub fn groups(axes: &[Axis], slots: usize) -> Vec<Vec<usize>> {
        let along = |group: Vec<usize>, axis: &Axis| {
            let line = |slot| (0..axis.size).map(move |place| slot + place * axis.stride);
            group.into_iter().flat_map(line).collect()
        };
        let firsts = (0..slots).filter(|&slot| Axis::place(axes, slot) == 0);
        firsts.map(|first| axes.iter().fold(vec![first], along)).collect()
    }

    /// Whether a place along one axis restricts the place along the other.
    pub fn overlaps(self, other: Axis) -> bool {
        let below = |a: Axis, b: Axis| b.stride.is_multiple_of(a.stride.saturating_mul(a.size));
        !below(self, other) && !below(other, self)
    }
}

/// How one dimension of a tensor is cut into equal tiles.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Cut {
    /// A device's place along these is the number of its tile.
    pub axes: Vec<Axis>,
    /// Whether the compiler may add further axes.
    pub open: bool,
}

/// Which tile of a tensor each device holds. Devices that no cut tells apart hold the same one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Sharding {
    /// One for each dimension.
    pub cuts: Vec<Cut>,
    /// The position of the device in each slot; empty if slots are positions.
    pub mesh: Arc<[usize]>,
    /// Axes that the compiler may not add to an open cut.
    pub replicated: Vec<Axis>,
    /// Axes along which devices hold terms of their tile, which is their sum. The slowest is first.
    pub unreduced: Vec<Axis>,
}

impl Sharding {
    /// Every device holds the whole of a tensor of this rank.
    pub fn whole(rank: usize) -> Sharding {
        Sharding { cuts: vec![Cut::default(); rank], ..Sharding::default() }
    }

    /// Whether every device holds the whole tensor.
    pub fn is_whole(&self) -> bool {
        self.unreduced.is_empty() && self.cuts.iter().all(|cut| Axis::count(&cut.axes) == 1)
    }

    /// The number of tiles along each dimension.
    pub fn tile_counts(&self) -> Dims {
        self.cuts.iter().map(|cut| Axis::count(&cut.axes)).collect()
    }

    /// How many of `devices` hold each tile, or each term of one.
    pub fn copies(&self, devices: usize) -> usize {
        devices / self.tile_counts().iter().product::<usize>() / Axis::count(&self.unreduced)
    }

    /// The position of the device in a slot.
    pub fn position(&self, slot: usize) -> usize {
        self.mesh.get(slot).copied().unwrap_or(slot)
    }

    /// The positions of `devices`: those that hold the first tile, then the second, and so on in
    /// row-major order. Within a tile come its copies, and within each copy its terms.
    pub fn device_order(&self, devices: usize) -> Vec<usize> {
        let axes: Vec<Axis> = self.cuts.iter().flat_map(|cut| cut.axes.iter().copied()).collect();
        let mut slots: Vec<usize> = (0..devices).collect();
        let copy = |slot: usize| {
            self.unreduced
                .iter()
                .fold(slot, |s, &axis| s - Axis::place(&[axis], slot) * axis.stride)
        };
        slots.sort_by_key(|&slot| (Axis::place(&axes, slot), copy(slot)));
        slots.into_iter().map(|slot| self.position(slot)).collect()
    }

    /// The shape of one tile of a tensor of `shape`.
    pub fn tile_shape(&self, shape: &[usize]) -> Result<Dims> {
        let counts = self.tile_counts();
        let divides = shape.iter().zip(&counts).all(|(&extent, &n)| extent.is_multiple_of(n));
        ensure!(
            divides && counts.len() == shape.len(),
            "the shape {shape:?} does not divide into {counts:?} tiles"
        );
        Ok(shape.iter().zip(&counts).map(|(extent, count)| extent / count).collect())
    }

    /// The same sharding with only the axes that overlap one of `axes`.
    #[must_use]
    pub fn along(&self, axes: &[Axis]) -> Sharding {
        let mut kept = self.clone();
        for list in kept.cuts.iter_mut().map(|cut| &mut cut.axes).chain([&mut kept.unreduced]) {
            list.retain(|axis| axes.iter().any(|other| axis.overlaps(*other)));
        }
        kept
    }
}

/// What a program for several devices says of where its work is done. Partitioning removes these.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Placement {
    /// `(x)`: the same tensor, which is to lie like this.
    Constraint(Sharding),
    /// `(x...)`: each device runs `body` on its own tiles.
    Manual {
        /// The axes along which the operands are cut, and the results joined.
        axes: Vec<Axis>,
        /// One for each operand. Other axes that it names are only constraints.
        operands: Vec<Sharding>,
        /// One for each result.
        results: Vec<Sharding>,
        /// From tiles to tiles.
        body: Region,
    },
    /// `(x...)`: one device runs `body`, and all get its results.
    Once {
        /// That device's position.
        device: usize,
        /// From whole tensors to whole tensors.
        body: Region,
    },
}
