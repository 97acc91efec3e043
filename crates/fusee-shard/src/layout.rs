//! How a tensor lies across the devices at one point of a partitioned program.

use std::cmp::Reverse;
use std::sync::Arc;

use fusee_graph::{Axis, Dims, Sharding};

use crate::axes::{merged, split};

/// A sharding with nothing left open, whose tiles are equal. Equal layouts compare equal.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Layout {
    /// The axes that cut each dimension.
    pub cuts: Vec<Vec<Axis>>,
    /// The axes along which devices hold terms of their tile, which is their sum.
    pub terms: Vec<Axis>,
    /// The position of the device in each slot; empty if slots are positions.
    pub mesh: Arc<[usize]>,
}

impl Layout {
    pub fn new(
        cuts: impl IntoIterator<Item = Vec<Axis>>,
        mut terms: Vec<Axis>,
        mesh: &Arc<[usize]>,
    ) -> Layout {
        terms.sort_by_key(|axis| Reverse(axis.stride));
        let cuts = cuts.into_iter().map(merged).collect();
        let layout = Layout { cuts, terms: merged(terms), mesh: Arc::default() };
        if layout.is_whole() { layout } else { Layout { mesh: Arc::clone(mesh), ..layout } }
    }

    /// Every device holds the whole of a tensor of this rank.
    pub fn whole(rank: usize) -> Layout {
        Layout { cuts: vec![Vec::new(); rank], terms: Vec::new(), mesh: Arc::default() }
    }

    /// As much of `sharding` as cuts a tensor of `shape` evenly.
    pub fn of(sharding: &Sharding, shape: &[usize]) -> Layout {
        let cuts = sharding.cuts.iter().zip(shape).map(|(cut, &extent)| split(&cut.axes, extent).0);
        Layout::new(cuts, sharding.unreduced.clone(), &sharding.mesh)
    }

    /// The part of `sharding` that lies along `axes`.
    pub fn along(sharding: &Sharding, axes: &[Axis]) -> Layout {
        let Sharding { cuts, unreduced, mesh, .. } = sharding.along(axes);
        Layout::new(cuts.into_iter().map(|cut| cut.axes), unreduced, &mesh)
    }

    pub fn is_whole(&self) -> bool {
        self.terms.is_empty() && self.cuts.iter().all(Vec::is_empty)
    }

    /// The same tiles, with their terms added up.
    pub fn summed(&self) -> Layout {
        Layout::new(self.cuts.clone(), Vec::new(), &self.mesh)
    }

    /// The number of different tiles.
    pub fn tiles(&self) -> usize {
        self.cuts.iter().map(|axes| Axis::count(axes)).product()
    }

    pub fn tile_shape(&self, shape: &[usize]) -> Dims {
        shape.iter().zip(&self.cuts).map(|(extent, axes)| extent / Axis::count(axes)).collect()
    }

    /// How a tensor lies if each of its tiles under `self` lies like `inner`.
    pub fn around(&self, inner: &Layout) -> Layout {
        let cuts = self.cuts.iter().zip(&inner.cuts).map(|(a, b)| [&a[..], b].concat());
        let mesh = if self.is_whole() { &inner.mesh } else { &self.mesh };
        Layout::new(cuts, [&self.terms[..], &inner.terms].concat(), mesh)
    }

    /// `inner` if `self` can lie [around](Layout::around) it, and else the whole.
    pub fn admit(&self, inner: Layout) -> Layout {
        let axes = |layout: &Layout| [layout.cuts.concat(), layout.terms.clone()].concat();
        let (own, theirs) = (axes(self), axes(&inner));
        let apart = own.iter().all(|a| theirs.iter().all(|b| !a.overlaps(*b)));
        let suits = self.is_whole() || apart && self.mesh == inner.mesh;
        if suits { inner } else { Layout::whole(inner.cuts.len()) }
    }
}
