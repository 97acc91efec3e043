//! The limits on a program's size, which `docs/programs.md` states, and the counting against them.
//!
//! An input can name one large thing many times, so its length says little about the memory that it
//! asks for. Whatever is kept for each naming is counted, in parts of at most [`PART_BYTES`].

use std::cell::Cell;

use fusee_graph::{Error, Graph, Node, Op, Result, Type};

/// The most bytes of a program, or of a saved executable.
pub const MAX_BYTES: u64 = 16 << 30;
// Each of these is just under a power of two, where a table that doubles would be half empty.
const MAX_OPERATIONS: usize = 2_000_000;
const MAX_INLINED_OPERATIONS: usize = 4_000_000;
const MAX_ATTRIBUTES_AND_TYPES: usize = 8_000_000;
const MAX_PARTS: usize = 16_000_000;

/// Data that is copied counts as one part for this many bytes.
const PART_BYTES: usize = 64;

/// Refuses a `file` of too many `bytes`. Callers ask before they read it.
pub fn check_length(file: &str, bytes: u64) -> Result<()> {
    if bytes > MAX_BYTES {
        return Err(Error::limit(format!("{file} is larger than {} GiB", MAX_BYTES >> 30)));
    }
    Ok(())
}

fn at_most(count: usize, most: usize, what: &str) -> Result<()> {
    if count > most {
        return Err(Error::limit(format!("the program has over {most} {what}")));
    }
    Ok(())
}

/// Refuses a list that is too long to be part of any program.
pub(crate) fn check_parts(count: usize) -> Result<()> {
    at_most(count, MAX_PARTS, "operands, results and other parts")
}

pub(crate) fn check_attributes_and_types(count: usize) -> Result<()> {
    at_most(count, MAX_ATTRIBUTES_AND_TYPES, "attributes and types")
}

/// How much of a program something is.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Size {
    pub operations: usize,
    /// Operands, results, and the entries of other lists.
    pub parts: usize,
}

impl Size {
    pub const OPERATION: Size = Size { operations: 1, parts: 0 };

    pub fn parts(parts: usize) -> Size {
        Size { operations: 0, parts }
    }

    pub fn bytes(bytes: usize) -> Size {
        Size::parts(bytes / PART_BYTES)
    }

    pub fn of_types<'t>(types: impl IntoIterator<Item = &'t Type>) -> Size {
        let parts = |ty: &Type| 1 + size_of_val(&ty.shape[..]) / PART_BYTES;
        Size::parts(types.into_iter().map(parts).sum())
    }

    /// That of the nodes of `graph` from the position `first` on.
    pub fn of_nodes(graph: &Graph, first: usize) -> Size {
        let nodes = &graph.nodes()[first..];
        let parts = |node: &Node| {
            node.args.len() + Size::of_types(node.results().map(|result| graph.ty(result))).parts
        };
        Size { operations: nodes.len(), parts: nodes.iter().map(parts).sum() }
    }

    /// That of the data in the constants of `graph` from the position `first` on.
    pub fn of_constants(graph: &Graph, first: usize) -> Size {
        let bytes = |node: &Node| match &node.op {
            Op::Constant(literal) => literal.bytes().len(),
            _ => 0,
        };
        Size::bytes(graph.nodes()[first..].iter().map(bytes).sum())
    }

    pub fn plus(self, other: Size) -> Size {
        Size {
            operations: self.operations.saturating_add(other.operations),
            parts: self.parts.saturating_add(other.parts),
        }
    }

    /// This size, if a function may have it with a copy of each callee in place of its call.
    pub fn checked_as_inlined(self) -> Result<Size> {
        at_most(self.operations, MAX_INLINED_OPERATIONS, "operations once its calls are inlined")?;
        at_most(self.parts, MAX_PARTS, "operands and results once its calls are inlined")?;
        Ok(self)
    }
}

/// What one stage of reading has kept so far. Once it has refused, it refuses all that follows.
#[derive(Debug, Default)]
pub(crate) struct Tally(Cell<Size>);

impl Tally {
    pub fn add(&self, size: Size) -> Result<()> {
        let total = self.0.get().plus(size);
        self.0.set(total);
        at_most(total.operations, MAX_OPERATIONS, "operations")?;
        check_parts(total.parts)
    }

    /// Starts again, for the next stage.
    pub fn reset(&self) {
        self.0.take();
    }
}
