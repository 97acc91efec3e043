//! For each operation, which dimensions of its operands and results go together.
//!
//! An operation's work is a product of *factors*, like the letters of an einsum. A dimension is
//! made of some of them, and dimensions that share a factor are best cut alike.

use fusee_graph::{Dims, Dot, Indexing, Op, Routine, other_dims};

use crate::axes::gcd;

/// The factors of one operation.
pub(crate) struct Rule {
    /// The extent of each factor.
    pub extents: Vec<usize>,
    /// For each operand and then each result, the factors of each dimension, the slowest first.
    pub tensors: Vec<Vec<Dims>>,
}

/// A tensor's position in a rule, and one of its dimensions.
type Dimension = (usize, usize);

impl Rule {
    /// Tensors of these shapes, with nothing in common.
    fn unrelated(shapes: &[&[usize]]) -> Rule {
        let tensors = shapes.iter().map(|shape| vec![Dims::new(); shape.len()]).collect();
        Rule { extents: Vec::new(), tensors }
    }

    /// Adds a factor to the end of each of `dimensions`.
    fn factor(&mut self, extent: usize, dimensions: impl IntoIterator<Item = Dimension>) {
        for (tensor, dim) in dimensions {
            self.tensors[tensor][dim].push(self.extents.len());
        }
        self.extents.push(extent);
    }

    /// Two tensors that hold the same elements.
    pub fn same(shape: &[usize]) -> Rule {
        Rule::tiled(shape, shape)
    }

    /// A tensor and one of its tiles.
    pub fn tiled(whole: &[usize], tile: &[usize]) -> Rule {
        let mut rule = Rule::unrelated(&[whole, tile]);
        for (dim, (&whole, &tile)) in whole.iter().zip(tile).enumerate() {
            if whole != tile {
                rule.factor(whole / tile, [(0, dim)]);
            }
            rule.factor(tile, [(0, dim), (1, dim)]);
        }
        rule
    }

    /// The rule of `op`, whose `operands` and then results have `shapes`. An operation that is not
    /// listed relates nothing.
    pub fn of(op: &Op, shapes: &[&[usize]], operands: usize) -> Rule {
        let mut rule = Rule::unrelated(shapes);
        let Some(&first) = shapes.first().filter(|_| operands > 0) else { return rule };
        let (rank, result) = (first.len(), operands);
        let mut tie = |dimensions: &[Dimension]| {
            let (tensor, dim) = dimensions[0];
            rule.factor(shapes[tensor][dim], dimensions.iter().copied());
        };
        // Dimension `dim` of each tensor that `takes_part`. Scalar operands have none.
        let across = |dim: usize, takes_part: &dyn Fn(usize) -> bool| -> Vec<Dimension> {
            let tensors = (0..shapes.len()).filter(|&t| dim < shapes[t].len() && takes_part(t));
            tensors.map(|tensor| (tensor, dim)).collect()
        };
        let leading = match op {
            Op::Elementwise(_)
            | Op::Reverse(_)
            | Op::Slice(_)
            | Op::Pad(_)
            | Op::Concat(_)
            | Op::ReduceWindow(..)
            | Op::SelectAndScatter(..)
            | Op::Scan { .. }
            | Op::Sort(..) => rank,
            Op::TopK(_) => rank - 1,
            Op::Routine(routine) => match &**routine {
                Routine::Fft(fft) => rank.saturating_sub(fft.lengths.len()),
                Routine::Linalg { .. } => rank.saturating_sub(2),
                _ => 0,
            },
            _ => 0,
        };
        (0..leading).for_each(|dim| tie(&across(dim, &|_| true)));
        match op {
            Op::DynamicSlice(_) | Op::DynamicUpdateSlice => {
                (0..rank).for_each(|dim| tie(&across(dim, &|t| shapes[t][dim] == first[dim])));
            }
            Op::Scatter(_) => {
                let table = |tensor| tensor < operands / 2 || tensor >= operands;
                (0..rank).for_each(|dim| tie(&across(dim, &table)));
            }
            Op::Broadcast { shape, dims } => {
                let kept = (0..rank).filter(|&dim| first[dim] == shape[dims[dim]]);
                kept.for_each(|dim| tie(&[(0, dim), (result, dims[dim])]));
            }
            Op::Transpose(permutation) => {
                (0..rank).for_each(|dim| tie(&[(0, permutation[dim]), (result, dim)]));
            }
            Op::Reduce(reduced, _) => {
                let kept = other_dims(rank, &[reduced]);
                for dim in 0..rank {
                    let mut dimensions = across(dim, &|tensor| tensor < operands);
                    if let Some(place) = kept.iter().position(|&kept| kept == dim) {
                        dimensions.extend(across(place, &|tensor| tensor >= operands));
                    }
                    tie(&dimensions);
                }
            }
            Op::Dot(dot) => product(dot, shapes, tie),
            Op::Conv(conv) => {
                for (role, &dim) in conv.output_dims.iter().enumerate() {
                    let source = match role {
                        1 => (1, conv.filter_dims[0]),
                        _ => (0, conv.input_dims[role]),
                    };
                    tie(&[(result, dim), source]);
                }
            }
            Op::Gather(indexing, sizes) => lookup(indexing, sizes, shapes, tie),
            Op::Reshape(shape) if !shape.contains(&0) => reshape(&mut rule, [first, shape]),
            _ => {}
        }
        rule
    }
}

fn product(dot: &Dot, shapes: &[&[usize]], mut tie: impl FnMut(&[Dimension])) {
    let Dot { batch, contracted, .. } = dot;
    for (dim, (&lhs, &rhs)) in batch[0].iter().zip(&batch[1]).enumerate() {
        tie(&[(0, lhs), (1, rhs), (2, dim)]);
    }
    let free = [0, 1].into_iter().flat_map(|side| {
        let dims = other_dims(shapes[side].len(), &[&batch[side], &contracted[side]]);
        dims.into_iter().map(move |dim| (side, dim))
    });
    free.zip(batch[0].len()..).for_each(|(source, dim)| tie(&[source, (2, dim)]));
    contracted[0].iter().zip(&contracted[1]).for_each(|(&lhs, &rhs)| tie(&[(0, lhs), (1, rhs)]));
}

/// A gather's result follows its indices, and the dimensions of the table that it takes whole.
fn lookup(
    dims: &Indexing,
    sizes: &[usize],
    shapes: &[&[usize]],
    mut tie: impl FnMut(&[Dimension]),
) {
    let of_indices = other_dims(shapes[1].len(), &[&[dims.index_vector_dim]]);
    for (index, dim) in
        of_indices.into_iter().zip(other_dims(shapes[2].len(), &[&dims.window_dims]))
    {
        let batch = dims.index_batch_dims.iter().position(|&batch| batch == index);
        let mut dimensions = vec![(1, index), (2, dim)];
        dimensions.extend(batch.map(|batch| (0, dims.table_batch_dims[batch])));
        tie(&dimensions);
    }
    let of_table = other_dims(sizes.len(), &[&dims.collapsed_dims, &dims.table_batch_dims]);
    for (table, &dim) in of_table.into_iter().zip(&dims.window_dims) {
        if sizes[table] == shapes[0][table] {
            tie(&[(0, table), (2, dim)]);
        }
    }
}

/// Factors the two shapes from the left. They share a factor wherever they have covered equally
/// many elements, and what is left of their current dimensions has a common divisor.
fn reshape(rule: &mut Rule, shapes: [&[usize]; 2]) {
    let mut left = shapes.map(<[usize]>::to_vec);
    let mut covered = [1, 1];
    loop {
        let current = [0, 1].map(|side| left[side].iter().position(|&extent| extent > 1));
        let [Some(from), Some(to)] = current else { return };
        let dims = [from, to];
        let shared = gcd(left[0][from], left[1][to]);
        let behind = usize::from(covered[1] < covered[0]);
        let (extent, sides) = match covered[0] == covered[1] && shared > 1 {
            true => (shared, 0..2),
            false => (left[behind][dims[behind]], behind..behind + 1),
        };
        rule.factor(extent, sides.clone().map(|side| (side, dims[side])));
        for side in sides {
            left[side][dims[side]] /= extent;
            covered[side] *= extent;
        }
    }
}
