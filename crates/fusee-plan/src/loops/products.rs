//! Takes the products that no later trip waits for out of a counted loop.
//!
//! The trips are made in *rounds*. A product of a weight and a row that the trip reads is made for a
//! whole round before it. A product that is only added to a total is made after it, from the stacked
//! operands of all its trips. Rounds keep those stacks small.

use fusee_graph::{
    Binary, Builder, Dims, Dot, Elementwise, Graph, Indexing, Node, Op, Scalar, Type, Value, Values,
};
use smallvec::smallvec;

use super::{Counter, Site, counted};
use crate::Target;
use crate::cost::work_of;
use crate::passes::is_control_flow;
use crate::subgraph::{Effects, copy};

/// The least and the most trips in a round.
const ROUND: std::ops::RangeInclusive<usize> = 4..=32;
/// A round is at most this part of the loop, so its stacks are small beside what the loop reads.
const LEAST_ROUNDS: usize = 4;
const MAX_STACKED_BYTES: usize = 48 << 20;

/// The loop at `site` in rounds, if some product can leave it.
pub(super) fn batch_products(
    b: &mut Builder,
    site: &Site,
    args: &[Value],
    target: &Target,
) -> Option<Values> {
    let Op::While([condition, body]) = &site.node.op else { return None };
    let is_large = |node: &&Node| {
        matches!(node.op, Op::Dot(_)) && work_of(body, node) > target.generated_product as u64
    };
    body.nodes().iter().find(is_large)?;
    let counter = Counter::of(b, condition, body, args)?;
    let mut rounds = Rounds::new(body, counter);
    rounds.early =
        body.nodes().iter().filter(is_large).filter_map(|node| rounds.early(node)).collect();
    rounds.find_totals(target);

    let stacks =
        rounds.early.iter().map(|early| early.product).chain(rounds.stacked.iter().copied());
    let bytes: usize = stacks.map(|value| body.ty(value).bytes()).sum();
    let trips = usize::try_from(counter.trips).ok()?;
    let longest = (trips / LEAST_ROUNDS).min(MAX_STACKED_BYTES / bytes.max(1)).min(*ROUND.end());
    if !ROUND.contains(&longest) || rounds.early.is_empty() && rounds.totals.is_empty() {
        return None;
    }
    // Trips that are left over need a loop of their own.
    let even = (longest / 2..=longest).rfind(|&length| trips.is_multiple_of(length));
    rounds.length = even.unwrap_or(longest);

    let zeros = rounds.stacked.iter().map(|&value| rounds.stack_type(value));
    let zeros: Values = zeros.map(|ty| b.full(&ty.shape, Scalar::from_int(ty.dtype, 0))).collect();
    let (carried, invariant) = args.split_at(rounds.carried());
    let count = trips / rounds.length;
    let mut state = counted(b, count, &[carried, &zeros].concat(), invariant, |b, _, state| {
        rounds.round(b, state)
    });
    state.truncate(carried.len());
    if let left @ 1.. = trips % rounds.length {
        state = counted(b, left, &state, invariant, |b, _, state| b.inline(body, state));
    }
    Some(state)
}

/// What a value of the body depends on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Needs {
    Invariants,
    /// The counter too, and only through arithmetic on scalars.
    Counter,
    State,
}

/// A product that is made before its round.
struct Early {
    product: Value,
    /// Which operand is a row.
    side: usize,
}

/// A carried value that each trip only adds a term to.
struct Total {
    position: usize,
    term: Value,
    /// The product or sum of which the term is a view.
    source: Value,
}

/// A loop's body, and what leaves it.
struct Rounds<'a> {
    body: &'a Graph,
    counter: Counter,
    needs: Vec<Needs>,
    early: Vec<Early>,
    totals: Vec<Total>,
    /// The values that a round keeps from each trip.
    stacked: Vec<Value>,
    /// The trips of a round.
    length: usize,
}

impl<'a> Rounds<'a> {
    fn new(body: &'a Graph, counter: Counter) -> Self {
        let mut needs: Vec<Needs> = Vec::with_capacity(body.value_count());
        for node in body.nodes() {
            let operands = node.args.iter().map(|arg| needs[arg.index()]).max();
            let own = match (&node.op, operands.unwrap_or(Needs::Invariants)) {
                (Op::Parameter(at, _), _) if *at == counter.position => Needs::Counter,
                (Op::Parameter(at, _), _) if *at < body.results().len() => Needs::State,
                (Op::Barrier | Op::CustomCall(_) | Op::Exchange(_), _) => Needs::State,
                (op, _) if is_control_flow(op) => Needs::State,
                (Op::Elementwise(_), operands) | (_, operands @ Needs::Invariants) => operands,
                _ => Needs::State,
            };
            needs.extend(node.results().map(|_| own));
        }
        let (early, totals, stacked) = Default::default();
        Rounds { body, counter, needs, early, totals, stacked, length: 0 }
    }

    fn carried(&self) -> usize {
        self.body.results().len()
    }

    fn stack_type(&self, value: Value) -> Type {
        let ty = self.body.ty(value);
        Type::new(ty.dtype, &[&[self.length], &ty.shape[..]].concat())
    }

    /// Whether `value` is a row of an invariant that the counter picks, perhaps converted.
    fn is_row(&self, value: Value) -> bool {
        let node = self.body.node(value);
        match &node.op {
            Op::Reshape(_) | Op::Elementwise(Elementwise::Convert(_)) => self.is_row(node.args[0]),
            Op::DynamicSlice(shape) if !shape.is_empty() => {
                self.needs[node.args[0].index()] == Needs::Invariants
                    && self.needs[node.args[1].index()] == Needs::Counter
                    && shape[0] == 1
                    && shape[1..] == self.body.ty(node.args[0]).shape[1..]
            }
            _ => false,
        }
    }

    fn early(&self, node: &Node) -> Option<Early> {
        let Op::Dot(dot) = &node.op else { return None };
        let side = (0..2).find(|&side| {
            let [row, weight] = [node.args[side], node.args[1 - side]];
            self.is_row(row)
                && self.needs[weight.index()] == Needs::Invariants
                && self.body.ty(row).count() < self.body.ty(weight).count()
        })?;
        dot.batch[0].is_empty().then(|| Early { product: node.result(0), side })
    }

    fn find_totals(&mut self, target: &Target) {
        let (body, uses) = (self.body, self.body.use_counts());
        let totals = (0..self.carried()).filter_map(|position| self.total(position, &uses));
        let (products, sums): (Vec<Total>, Vec<Total>) =
            totals.partition(|total| matches!(body.node(total.source).op, Op::Dot(_)));
        for total in products {
            // It pays when the total is more to read and write than the operands are.
            let node = body.node(total.source);
            let operands: usize = node.args.iter().map(|&arg| body.ty(arg).count()).sum();
            if work_of(body, node) > target.generated_product as u64
                && operands <= body.ty(total.term).count()
                && self.early.iter().all(|early| early.product != total.source)
            {
                for &arg in &node.args {
                    if !self.is_row(arg) && !self.stacked.contains(&arg) {
                        self.stacked.push(arg);
                    }
                }
                self.totals.push(total);
            }
        }
        let is_at_hand = |total: &Total| self.stacked.contains(&body.node(total.source).args[0]);
        self.totals.extend(sums.into_iter().filter(is_at_hand));
    }

    /// Narrow floats are left out, since their totals round after each trip.
    fn total(&self, position: usize, uses: &[u32]) -> Option<Total> {
        let body = self.body;
        let (old, new) = (body.parameters()[position], body.results()[position]);
        let is_private = |value: Value| uses[value.index()] == 1;
        let is_sum = |node: &Node| node.op == Op::Elementwise(Elementwise::Binary(Binary::Add));
        let is_zero = |value: Value| body.splat(value).is_some_and(|scalar| scalar.bits == 0);
        let (sum, dtype) = (body.node(new), body.ty(new).dtype);
        if !is_sum(sum) || !is_private(old) || !is_private(new) || dtype.is_narrow_float() {
            return None;
        }
        let term = sum.args[1 - sum.args.iter().position(|&arg| arg == old)?];
        let mut source = term;
        loop {
            let node = Some(body.node(source)).filter(|_| is_private(source))?;
            source = match &node.op {
                Op::Reshape(_) | Op::Transpose(_) => node.args[0],
                _ if is_sum(node) => node.args[1 - node.args.iter().position(|&x| is_zero(x))?],
                Op::Dot(_) => break,
                Op::Reduce(_, combiner)
                    if *combiner == Builder::combiner(Binary::Add, dtype)
                        && is_zero(node.args[1]) =>
                {
                    break;
                }
                _ => return None,
            };
        }
        Some(Total { position, term, source })
    }

    /// One round, on the carried values, the stacks and the invariants.
    fn round(&self, b: &mut Builder, state: &[Value]) -> Values {
        let (body, count) = (self.body, self.carried());
        let (changing, invariant) = state.split_at(count + self.stacked.len());
        let before = [&state[..count], invariant].concat();
        let early: Values = self.early.iter().map(|early| self.ahead(b, early, &before)).collect();

        let given = [invariant, &early].concat();
        let mut next = counted(b, self.length, changing, &given, |b, trip, state| {
            let (stacks, given) = state[count..].split_at(self.stacked.len());
            let (invariant, early) = given.split_at(invariant.len());
            let mut twins = [&state[..count], invariant].concat();
            twins.extend(early.iter().map(|&products| b.row(products, trip)));
            let mut inputs = body.parameters().to_vec();
            inputs.extend(self.early.iter().map(|early| early.product));
            let mut outputs = [body.results(), &self.stacked].concat();
            self.totals.iter().for_each(|total| outputs[total.position] = inputs[total.position]);

            let mut next = copy(b, body, &inputs, &twins, &outputs, Effects::Kept);
            for (row, &stack) in next[count..].iter_mut().zip(stacks) {
                let mut args = vec![b.int_like(trip, 0); b.ty(stack).rank() + 2];
                let shape = [&[1], &b.ty(*row).shape[..]].concat();
                (args[0], args[1], args[2]) = (stack, b.reshape(*row, &shape), trip);
                *row = b.add(Op::DynamicUpdateSlice, &args);
            }
            next
        });

        for total in &self.totals {
            let node = body.node(total.source);
            let operand = |b: &mut Builder, arg: Value| {
                let stack = self.stacked.iter().position(|&other| other == arg);
                stack.map_or_else(|| self.rows(b, arg, &before), |stack| next[count + stack])
            };
            let first = operand(b, node.args[0]);
            let summed = match &node.op {
                Op::Dot(dot) => {
                    let mut dot = behind_trips(dot, [true; 2]);
                    dot.contracted.iter_mut().for_each(|dims| dims.insert(0, 0));
                    let second = operand(b, node.args[1]);
                    b.add(Op::Dot(dot.into()), &[first, second])
                }
                Op::Reduce(dims, _) => {
                    let dims: Dims =
                        [0].into_iter().chain(dims.iter().map(|dim| dim + 1)).collect();
                    let zero = b.scalar(Scalar::from_int(b.dtype(first), 0));
                    b.reduce(Binary::Add, first, zero, &dims)
                }
                other => unreachable!("{} is no term", other.name()),
            };
            let term = copy(b, body, &[total.source], &[summed], &[total.term], Effects::Dropped);
            next[total.position] = b.binary(Binary::Add, state[total.position], term[0]);
        }
        next
    }

    /// An early product for each trip of the round that starts with `state`.
    fn ahead(&self, b: &mut Builder, early: &Early, state: &[Value]) -> Value {
        let (node, side) = (self.body.node(early.product), early.side);
        let Op::Dot(dot) = &node.op else { unreachable!("only products are early") };
        let mut dot = behind_trips(dot, [side == 0, side == 1]);
        let rows = self.rows(b, node.args[side], state);
        let weight = self.invariant(b, node.args[1 - side], state);
        if side == 0 {
            return b.add(Op::Dot(dot.into()), &[rows, weight]);
        }
        dot.contracted.reverse();
        let own = b.ty(rows).rank() - dot.contracted[0].len();
        let products = b.add(Op::Dot(dot.into()), &[rows, weight]);
        let order: Dims = [0].into_iter().chain(own..b.ty(products).rank()).chain(1..own).collect();
        b.transpose(products, &order)
    }

    fn invariant(&self, b: &mut Builder, value: Value, state: &[Value]) -> Value {
        copy(b, self.body, self.body.parameters(), state, &[value], Effects::Dropped)[0]
    }

    /// The row `value` for each trip of the round that starts with `state`.
    fn rows(&self, b: &mut Builder, value: Value, state: &[Value]) -> Value {
        let node = self.body.node(value);
        let Op::DynamicSlice(shape) = &node.op else {
            let (rows, ty) = (self.rows(b, node.args[0], state), self.stack_type(value));
            let rows = b.reshape(rows, &ty.shape);
            return b.convert(rows, ty.dtype);
        };
        let table = self.invariant(b, node.args[0], state);
        let starts = self.scalars(b, node.args[1], state);
        let indexing = Indexing {
            window_dims: (1..=shape.len()).collect(),
            indexed_dims: smallvec![0],
            index_vector_dim: 1,
            ..Indexing::default()
        };
        b.add(Op::Gather(indexing.into(), shape.clone()), &[table, starts])
    }

    /// The same for a scalar that needs at most the counter.
    fn scalars(&self, b: &mut Builder, value: Value, state: &[Value]) -> Value {
        let (shape, mut known) = ([self.length], vec![None; self.needs.len()]);
        for node in &self.body.nodes()[..=self.body.node_index(value)] {
            let Some(own) = node.results().next() else { continue };
            if self.needs[own.index()] != Needs::Counter {
                continue;
            }
            let mut operand = |&arg: &Value| {
                known[arg.index()].unwrap_or_else(|| {
                    let scalar = self.invariant(b, arg, state);
                    b.broadcast(scalar, &shape, &[])
                })
            };
            let args: Values = node.args.iter().map(&mut operand).collect();
            known[own.index()] = Some(match node.op {
                Op::Parameter(position, ref ty) => {
                    let trips = b.iota(ty.dtype, &shape, 0);
                    let steps = b.binary_int(Binary::Mul, trips, self.counter.step);
                    let first = b.broadcast(state[position], &shape, &[]);
                    b.binary(Binary::Add, first, steps)
                }
                _ => b.add(node.op.clone(), &args),
            });
        }
        known[value.index()].expect("the value needs the counter")
    }
}

/// `dot` with a new first dimension in each operand that is `stacked`.
fn behind_trips(dot: &Dot, stacked: [bool; 2]) -> Dot {
    let mut dot = dot.clone();
    for side in (0..2).filter(|&side| stacked[side]) {
        dot.batch[side].iter_mut().chain(&mut dot.contracted[side]).for_each(|dim| *dim += 1);
    }
    dot
}
