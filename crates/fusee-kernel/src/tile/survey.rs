//! What a back end needs to know of a tile program to choose its schedule.

use fusee_graph::Op;
use fusee_plan::element_work;

use super::{AxisSet, Cell, Combiner, Expr, Fold, Tile, Variable, members};
use crate::index::Meaning;

/// One load or store.
#[derive(Clone, Debug)]
pub struct Stream {
    /// Bytes in an element.
    pub size: usize,
    /// The most distinct elements that it touches.
    pub reach: f64,
    /// The axes that move it.
    pub axes: AxisSet,
    /// For each axis, the elements between neighbouring points; `None` if that is not constant.
    pub strides: Vec<Option<i64>>,
    /// Whether it writes.
    pub is_store: bool,
}

impl Stream {
    /// Whether neighbouring points of `axis` are neighbours in memory.
    pub fn is_contiguous(&self, axis: usize) -> bool {
        matches!(self.strides[axis], Some(1 | -1))
    }
}

impl Tile {
    /// The number of points of some axes together.
    pub fn points(&self, axes: AxisSet) -> f64 {
        members(axes).map(|axis| self.axes[axis].extent as f64).product()
    }

    /// Every load and store.
    pub fn streams(&self) -> Vec<Stream> {
        let loads = self.nodes.iter().filter_map(|node| match &node.expr {
            Expr::Load(cell) | Expr::Reload(cell) => {
                Some(self.stream(cell, node.dtype.size(), false))
            }
            _ => None,
        });
        let stores = self
            .stores
            .iter()
            .map(|store| self.stream(&store.cell, self.node(store.value).dtype.size(), true));
        loads.chain(stores).collect()
    }

    fn stream(&self, cell: &Cell, size: usize, is_store: bool) -> Stream {
        let (mut strides, mut irregular) = (vec![Some(0); self.axes.len()], 0);
        for &(atom, coefficient) in &cell.index.terms {
            match *self.atoms.meaning(atom) {
                Meaning::Variable(Variable::Axis(axis), _) => strides[axis] = Some(coefficient),
                _ => irregular |= self.atoms.atom_tags(atom),
            }
        }
        members(irregular).for_each(|axis| strides[axis] = None);
        let axes = self.atoms.tags(&cell.index);
        let reach = self.points(axes).min(self.counts[cell.argument] as f64);
        Stream { size, reach, axes, strides, is_store }
    }

    /// Each piece of arithmetic: the axes that it is repeated along, and its work each time.
    pub fn arithmetic(&self) -> impl Iterator<Item = (AxisSet, u32)> {
        let nodes = self.nodes.iter().filter_map(|node| match node.expr {
            Expr::Apply(op, _) => Some((node.axes, element_work(op, node.dtype.is_complex()))),
            Expr::Position(_) | Expr::Within(..) => Some((node.axes, 2)),
            _ => None,
        });
        nodes.chain(self.folds.iter().map(|fold| {
            let axes = self.node(fold.results[0]).axes | fold.along_set();
            (axes, combiner_work(fold))
        }))
    }

    /// Each reduction: the axes that it runs along, those that its result depends on, and the work
    /// of one combination.
    pub fn reductions(&self) -> impl Iterator<Item = (&[usize], AxisSet, u32)> {
        self.folds
            .iter()
            .map(|fold| (&fold.along[..], self.node(fold.results[0]).axes, combiner_work(fold)))
    }

    /// The points of `axis` at which some test on that axis alone changes its outcome.
    pub(crate) fn edges(&self, axis: usize) -> impl Iterator<Item = usize> {
        let tests = self.nodes.iter().flat_map(|node| match &node.expr {
            Expr::Within(tests, ..) => &tests[..],
            _ => &[],
        });
        tests.filter_map(move |test| {
            let [(atom, coefficient)] = test.terms[..] else { return None };
            let Meaning::Variable(variable, _) = self.atoms.meaning(atom) else { return None };
            let reach = test.constant.div_euclid(coefficient.abs());
            let edge = if coefficient > 0 { -reach } else { reach + 1 };
            (*variable == Variable::Axis(axis)).then_some(edge as usize)
        })
    }

    /// The bytes of one partial result of every fold; in a tally, of every sum of columns.
    pub fn accumulator_bytes(&self) -> usize {
        self.folds
            .iter()
            .filter(|fold| self.tally.is_none_or(|tally| fold.along == [tally.rows]))
            .flat_map(|fold| &fold.results)
            .map(|&result| self.node(result).dtype.size())
            .sum()
    }

    /// Whether some fold sums products, so that its operands are worth sharing between results.
    pub fn has_products(&self) -> bool {
        self.folds.iter().any(|fold| fold.combiner == Combiner::Products)
    }
}

fn combiner_work(fold: &Fold) -> u32 {
    let Combiner::Region(region) = &fold.combiner else { return 1 };
    let work = |node: &fusee_graph::Node| {
        if let Op::Elementwise(op) = node.op { element_work(op, false) } else { 0 }
    };
    region.nodes().iter().map(work).sum::<u32>().max(1)
}
