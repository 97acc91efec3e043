//! Names for the dimensions of related tensors, which transposes and reshapes do not change.

use fusee_graph::{Builder, Dims, Graph, Op, Value, inverse, pick, strides};
use smallvec::{SmallVec, smallvec};

/// The axes that make up a dense tensor, from the outermost in memory. None has extent 1.
pub(super) type Order = Dims;

/// The axes that make up each dimension of a tensor.
pub(super) type Groups = SmallVec<[Order; 6]>;

/// The extent of each axis.
#[derive(Default)]
pub(super) struct Axes(Dims);

/// A tensor whose dimensions have names.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Named {
    pub value: Value,
    pub order: Order,
}

/// Where the elements of a [`Named`] tensor lie within another.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Located {
    pub source: Value,
    pub offset: usize,
    /// For each axis.
    pub steps: Dims,
}

/// Slices of computed tensors are read in place if they are at least this part of the whole.
const LEAST_SHARE: usize = 8;

pub(super) fn join<'a>(groups: impl IntoIterator<Item = &'a Order>) -> Order {
    groups.into_iter().flatten().copied().collect()
}

/// The axes of these dimensions.
pub(super) fn select(groups: &Groups, dims: &[usize]) -> Order {
    join(dims.iter().map(|&dim| &groups[dim]))
}

impl Axes {
    /// A new axis for each dimension of `shape` that needs one.
    pub fn add(&mut self, shape: &[usize]) -> Order {
        let first = self.0.len();
        self.0.extend(shape.iter().copied().filter(|&extent| extent != 1));
        (first..self.0.len()).collect()
    }

    /// An axis of extent 1, which no order lists.
    pub fn add_unit(&mut self) -> usize {
        self.0.push(1);
        self.0.len() - 1
    }

    /// Whether a tensor of this order has all of `axis`.
    pub fn spans(&self, order: &[usize], axis: usize) -> bool {
        self.0[axis] == 1 || order.contains(&axis)
    }

    pub fn extent(&self, axis: usize) -> usize {
        self.0[axis]
    }

    pub fn shape(&self, order: &[usize]) -> Dims {
        pick(&self.0, order)
    }

    /// `order` dealt among the dimensions of `shape`; `None` if one of them ends within an axis.
    pub fn split(&self, order: &[usize], shape: &[usize]) -> Option<Groups> {
        let mut rest = order.iter();
        let group = |&wanted: &usize| {
            let (mut group, mut extent) = (Order::new(), 1);
            while extent < wanted {
                group.push(*rest.next()?);
                extent *= self.0[group[group.len() - 1]];
            }
            (extent == wanted).then_some(group)
        };
        shape.iter().map(group).collect()
    }

    /// The step along each axis in a dense tensor.
    pub fn steps(&self, order: &[usize]) -> Dims {
        let mut steps: Dims = smallvec![0; self.0.len()];
        order.iter().zip(strides(&self.shape(order))).for_each(|(&axis, step)| steps[axis] = step);
        steps
    }

    /// What `view` is a reshape, a transpose or a broadcast of, if it is one.
    pub fn beneath(&self, graph: &Graph, view: &Named) -> Option<Named> {
        let node = graph.node(view.value);
        let groups = || self.split(&view.order, &graph.ty(view.value).shape);
        let order = match &node.op {
            Op::Reshape(_) => view.order.clone(),
            Op::Transpose(permutation) => select(&groups()?, &inverse(permutation)),
            Op::Broadcast { dims, .. } => {
                let from = &graph.ty(node.args[0]).shape;
                let kept = dims.iter().zip(from).filter(|&(_, &extent)| extent != 1);
                select(&groups()?, &kept.map(|(&dim, _)| dim).collect::<Dims>())
            }
            _ => return None,
        };
        Some(Named { value: node.args[0], order })
    }

    /// What lies beneath all the reshapes, transposes and broadcasts that give `tensor`.
    pub fn source(&self, graph: &Graph, mut tensor: Named) -> Named {
        while let Some(source) = self.beneath(graph, &tensor) {
            tensor = source;
        }
        tensor
    }

    /// The order of the result of `op`, if that only moves or changes the elements of an operand
    /// with this `shape` and `order`.
    pub fn after(&self, op: &Op, shape: &[usize], order: &Order) -> Option<Order> {
        match op {
            Op::Elementwise(_) | Op::Reshape(_) => Some(order.clone()),
            Op::Transpose(permutation) => Some(select(&self.split(order, shape)?, permutation)),
            _ => None,
        }
    }

    /// Finds `tensor` beneath the views that give it.
    pub fn locate(&self, graph: &Graph, tensor: &Named) -> Located {
        let tensor = self.source(graph, tensor.clone());
        self.within_slice(graph, &tensor).unwrap_or_else(|| Located {
            source: tensor.value,
            offset: 0,
            steps: self.steps(&tensor.order),
        })
    }

    fn within_slice(&self, graph: &Graph, part: &Named) -> Option<Located> {
        let (node, ty) = (graph.node(part.value), graph.ty(part.value));
        let Op::Slice(ranges) = &node.op else { return None };
        let source = node.args[0];
        let is_given = matches!(graph.node(source).op, Op::Parameter(..));
        if !is_given && graph.ty(source).count() / LEAST_SHARE > ty.count() {
            return None;
        }
        let (mut offset, mut steps): (_, Dims) = (0, smallvec![0; self.0.len()]);
        let dims = self.split(&part.order, &ty.shape)?.into_iter().zip(ranges);
        for ((group, range), whole) in dims.zip(strides(&graph.ty(source).shape)) {
            offset += range.start * whole;
            let within = self.steps(&group);
            group.iter().for_each(|&axis| steps[axis] = within[axis] * range.stride * whole);
        }
        Some(Located { source, offset, steps })
    }

    /// `tensor` with one dimension for each axis of `order`, which includes its own.
    pub fn arrange(&self, b: &mut Builder, tensor: &Named, order: &[usize]) -> Value {
        let own = b.reshape(tensor.value, &self.shape(&tensor.order));
        let place = |axis: &usize| order.iter().position(|other| other == axis);
        let dims: Dims = tensor.order.iter().filter_map(place).collect();
        b.broadcast(own, &self.shape(order), &dims)
    }
}
