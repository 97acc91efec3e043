//! Long scans that stay whole, and read their input once: tasks pass their totals on to each other.

use fusee_graph::{Graph, Op, Type};

use crate::split::piece_length;
use crate::{Relaying, Target};

/// How the tasks of a kernel may share each row of its scan.
///
/// Each takes a piece of a row, and posts its total on a *board* for the tasks after it. The board
/// is the kernel's last argument. It must be all zeros at the start, and means nothing at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Relay {
    /// The board has room for pieces of at least this length.
    pub piece: usize,
    /// The size of the board: two totals for each piece, with a flag beside each 32 bits.
    pub bytes: usize,
}

impl Relay {
    /// The relay of the kernel that computes `graph`, if it needs one.
    pub(crate) fn of(graph: &Graph, target: &Target) -> Option<Relay> {
        let (scan, input, dim) = graph.nodes().iter().find_map(|node| match node.op {
            Op::Scan { dim, .. } => Some((node, graph.ty(node.args[0]), dim)),
            _ => None,
        })?;
        let (piece, length) = (Relay::piece(input, dim, target)?, input.shape[dim]);
        let words: usize = scan.results().map(|x| graph.ty(x).dtype.size().div_ceil(4)).sum();
        let totals = 2 * input.count() / length * length.div_ceil(piece);
        Some(Relay { piece, bytes: totals * words * size_of::<u64>() })
    }

    /// The shortest piece, if a scan of `input` along `dim` is relayed and not split. One that could
    /// stand in a resident loop is not, since that has a single task.
    pub(crate) fn piece(input: &Type, dim: usize, target: &Target) -> Option<usize> {
        let (count, length) = (input.count(), input.shape[dim]);
        let Relaying { piece, elements } = target.relaying?;
        let suits = count >= elements
            && count > target.resident_work
            && input.shape[dim + 1..].iter().all(|&extent| extent == 1)
            && piece_length(count / length, length, 1, true, target).is_some();
        suits.then_some(piece)
    }
}
