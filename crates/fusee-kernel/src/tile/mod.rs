//! Tile programs: a fused group as scalar expressions over loop axes, with no tensors left in it.
//!
//! Views have become index arithmetic. Each expression knows the axes that it depends on, which
//! fixes the loops that it stands in. A [`Schedule`] then says how each axis is walked.

mod counting;
mod folds;
mod indexing;
mod loops;
mod position;
mod print;
mod schedule;
mod survey;
mod tally;
mod translate;
mod views;

use fusee_graph::{Binary, DType, Elementwise, Region, Scalar};
use smallvec::SmallVec;

pub use self::schedule::{Schedule, Share, Tiling};
pub use self::survey::Stream;
pub use self::tally::Tally;
use crate::index::{Atoms, Index};

/// A set of axes, one bit each.
pub type AxisSet = u64;

/// The members of a set of axes or folds, in increasing order.
pub fn members(mut set: u64) -> impl Iterator<Item = usize> + Clone {
    std::iter::from_fn(move || {
        let member = (set != 0).then(|| set.trailing_zeros() as usize);
        set &= set.wrapping_sub(1);
        member
    })
}

/// The set with these members.
pub fn set_of(members: impl IntoIterator<Item = usize>) -> u64 {
    members.into_iter().fold(0, |set, member| set | 1 << member)
}

/// The freedom that a schedule has with an axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Its points are independent.
    Parallel,
    /// Reductions run along it, and perhaps stores after them. It stays within a task.
    Reduced,
    /// A scan runs along it. It stays within a task, unless the kernel has a relay: then each task
    /// may take one step of one row.
    Scanned,
    /// Its points may update one element, so they run one at a time, in order.
    Ordered,
    /// Its points are independent within one point of the ordered axes. It stays within a warp.
    Window,
}

/// One loop.
#[derive(Clone, Copy, Debug)]
pub struct Axis {
    /// The number of points; at least 2.
    pub extent: usize,
    /// What a schedule may do with it.
    pub role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ExprId(pub u32);

/// What an index depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Variable {
    Axis(usize),
    /// An integer element, moved to the nearest value within the variable's bounds.
    Clamped(ExprId),
    /// An integer element, or the variable's greatest value if it lies outside its bounds.
    Bounded(ExprId),
}

/// Indices that must all be at least zero.
pub(crate) type Tests = Vec<Index>;

/// One element of one of the kernel's arguments.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Cell {
    pub argument: usize,
    pub index: Index,
    /// The index may be out of range unless these hold.
    pub guard: Tests,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Expr {
    Constant(Scalar),
    /// An index as a number.
    Position(Index),
    /// An element that the kernel does not change before reading it.
    Load(Cell),
    /// An element that the kernel updates, as it is now.
    Reload(Cell),
    Apply(Elementwise, SmallVec<[ExprId; 3]>),
    /// The first expression if the tests hold, and otherwise the second.
    Within(Tests, ExprId, ExprId),
    /// One component of a fold.
    Folded(usize, usize),
}

pub(crate) struct Node {
    pub expr: Expr,
    pub dtype: DType,
    pub axes: AxisSet,
    /// The folds that it depends on, one bit each.
    pub folds: u64,
    /// Roughly how many operations it stands for, counting shared ones each time.
    pub size: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Combiner {
    /// One associative operation.
    Monoid(Binary),
    /// The sum of the products of two operands.
    Products,
    Region(Region),
}

/// A reduction or a scan.
pub(crate) struct Fold {
    /// The axes that it runs along, outermost first.
    pub along: Vec<usize>,
    pub operands: Vec<ExprId>,
    /// One for each component. They may be combined in any number of times.
    pub starts: Vec<ExprId>,
    pub combiner: Combiner,
    /// The expression of each component.
    pub results: Vec<ExprId>,
    /// Whether it gives every prefix, along the innermost axis of the domain.
    pub running: bool,
}

impl Fold {
    pub(crate) fn along_set(&self) -> AxisSet {
        set_of(self.along.iter().copied())
    }
}

pub(crate) struct Store {
    /// Nothing is stored unless the guard holds.
    pub cell: Cell,
    pub value: ExprId,
    /// How many axes of the domain it stands within.
    pub depth: usize,
}

/// A fused group as loops over scalar expressions.
#[derive(Default)]
pub struct Tile {
    /// Every axis. One may be walked more than once, by reductions and then by stores.
    pub axes: Vec<Axis>,
    /// The axes that stores stand within, outermost first.
    pub domain: Vec<usize>,
    /// Its axes, if it is a tally that keeps its sums in registers.
    pub tally: Option<Tally>,
    pub(crate) atoms: Atoms<Variable>,
    pub(crate) nodes: Vec<Node>,
    pub(crate) folds: Vec<Fold>,
    pub(crate) stores: Vec<Store>,
    /// The number of elements of each argument.
    pub(crate) counts: Vec<usize>,
    pub(crate) in_place: bool,
}

impl Tile {
    pub(crate) fn node(&self, id: ExprId) -> &Node {
        &self.nodes[id.0 as usize]
    }
}
