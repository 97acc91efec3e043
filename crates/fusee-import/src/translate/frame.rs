//! A region being translated, and how values from outside it get in.

use fusee_graph::{Builder, Elementwise, Error, Graph, Op, Result, Value, Values};
use rustc_hash::FxHashMap;

/// How many operations deep a constant expression is followed, to make it again in a region.
const REMAKE_DEPTH: usize = 4;

/// Which values of the enclosing region a region may use.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    /// Any: they become operands of the region's operation.
    Open,
    /// Only constants, as in a combiner, whose parameters are fixed.
    Constants,
}

pub(super) struct Frame {
    pub builder: Builder,
    pub access: Access,
    /// The values of the enclosing region that have become parameters, in order.
    pub captured: Vec<Value>,
    /// What each value of the enclosing region is here.
    imported: FxHashMap<Value, Value>,
}

impl Frame {
    pub fn new(access: Access) -> Self {
        Self {
            builder: Builder::new(),
            access,
            captured: Vec::new(),
            imported: FxHashMap::default(),
        }
    }

    /// Makes `value`, of the enclosing graph, the next parameter.
    pub fn capture(&mut self, outer: &Graph, value: Value) -> Value {
        let parameter = self.builder.parameter(outer.ty(value).clone());
        self.captured.push(value);
        self.imported.insert(value, parameter);
        parameter
    }

    /// What `value`, of the enclosing graph, is in this one.
    pub fn import(&mut self, outer: &Graph, value: Value) -> Result<Value> {
        if let Some(&known) = self.imported.get(&value) {
            return Ok(known);
        }
        match (self.remake(outer, value, REMAKE_DEPTH), self.access) {
            (Some(constant), _) => Ok(constant),
            (None, Access::Open) => Ok(self.capture(outer, value)),
            (None, Access::Constants) => Err(Error::unsupported(
                "a combiner, comparator or manual computation that uses a value from outside it",
            )),
        }
    }

    /// Copies `value` in if it is a constant, so that it still folds here.
    fn remake(&mut self, outer: &Graph, value: Value, depth: usize) -> Option<Value> {
        let node = outer.node(value);
        let depth = depth.checked_sub(1)?;
        match node.op {
            Op::Barrier if self.access == Access::Constants => {
                self.remake(outer, node.args[node.position(value)], depth)
            }
            Op::Scalar(_)
            | Op::Constant(_)
            | Op::Iota(..)
            | Op::Broadcast { .. }
            | Op::Reshape(_)
            | Op::Elementwise(Elementwise::Convert(_)) => {
                let args = node.args.iter().map(|&arg| self.remake(outer, arg, depth));
                let args = args.collect::<Option<Values>>()?;
                Some(self.builder.add(node.op.clone(), &args))
            }
            _ => None,
        }
    }
}
