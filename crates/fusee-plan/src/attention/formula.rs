//! The arithmetic of scores at one point, as a graph of scalars.

use fusee_graph::{Binary, Builder, DType, Elementwise, Op, Scalar, Type, Value, Values};

use super::axes::Named;

/// The most factors that a value is taken apart into.
const MAX_FACTORS: usize = 16;

/// What a parameter of a formula stands for.
#[derive(Clone, PartialEq, Eq)]
pub(super) enum Leaf {
    /// The product at this position among those of the scores.
    Product(usize),
    /// An element of a tensor.
    Load(Named),
    /// The result of the sink at this position, which reduces one side and nothing else.
    Total(usize),
    /// One divided by that.
    Reciprocal(usize),
    /// The position along this axis.
    Position(usize),
    /// Whether the position along the second side, less that along the first, is below this.
    Before(i64),
}

/// One of the things that are multiplied together in a value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Factor {
    Times(Value),
    /// The value is zero unless this holds.
    Provided(Value),
}

impl Factor {
    pub fn value(self) -> Value {
        let (Factor::Times(value) | Factor::Provided(value)) = self;
        value
    }
}

pub(super) struct Formula {
    pub b: Builder,
    /// One for each parameter of `b`.
    pub leaves: Vec<Leaf>,
    /// The type of products and totals.
    pub working: DType,
    /// What each sink takes in.
    pub sinks: Vec<Value>,
}

impl Formula {
    /// The parameter that stands for `leaf`, which is added if it is new.
    pub fn parameter(&mut self, leaf: Leaf, dtype: DType) -> Value {
        if let Some(position) = self.leaves.iter().position(|known| *known == leaf) {
            return self.b.parameters()[position];
        }
        self.leaves.push(leaf);
        self.b.parameter(Type::scalar(dtype))
    }

    /// What `value` stands for, if it is a parameter.
    pub fn leaf(&self, value: Value) -> Option<&Leaf> {
        if let Op::Parameter(at, _) = self.b.node(value).op { Some(&self.leaves[at]) } else { None }
    }

    /// The parameters that `values` depend on.
    pub fn inputs(&self, values: &[Value]) -> Values {
        let live = self.b.live_nodes(values);
        self.b.parameters().iter().copied().filter(|&p| live[self.b.node_index(p)]).collect()
    }

    /// What the parameters that `values` depend on stand for.
    pub fn leaves_of(&self, values: &[Value]) -> impl Iterator<Item = &Leaf> + use<'_> {
        self.inputs(values).into_iter().filter_map(|input| self.leaf(input))
    }

    /// The operands of `value`, if it is this operation.
    pub fn operands(&self, value: Value, op: Elementwise) -> Option<&[Value]> {
        let node = self.b.node(value);
        (node.op == Op::Elementwise(op)).then_some(&node.args)
    }

    /// `value` as a product.
    pub fn factors(&self, value: Value) -> Vec<Factor> {
        let (mut factors, mut pending) = (Vec::new(), vec![value]);
        while let Some(value) = pending.pop() {
            let is_zero = |value| self.b.splat(value).and_then(Scalar::to_f64) == Some(0.0);
            let (node, room) = (self.b.node(value), factors.len() + pending.len() < MAX_FACTORS);
            match (&node.op, &node.args[..]) {
                (Op::Elementwise(Elementwise::Binary(Binary::Mul)), &[x, y]) if room => {
                    pending.extend([y, x]);
                }
                (Op::Elementwise(Elementwise::Select), &[test, x, y]) if room && is_zero(y) => {
                    factors.push(Factor::Provided(test));
                    pending.push(x);
                }
                _ => factors.push(Factor::Times(value)),
            }
        }
        factors
    }

    /// The product of `factors`.
    pub fn multiply(&mut self, factors: &[Factor]) -> Value {
        let [zero, one] = [0, 1].map(|n| self.b.scalar(Scalar::from_int(self.working, n)));
        factors.iter().rev().fold(one, |product, factor| match *factor {
            Factor::Times(value) if product == one => value,
            Factor::Times(value) => self.b.binary(Binary::Mul, product, value),
            Factor::Provided(test) => self.b.select(test, product, zero),
        })
    }
}
