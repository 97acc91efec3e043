//! Checks buffer assignment, with no knowledge of how it was made.
//!
//! The graph and its plan both run on *names*: hashes of how each value was computed. A step that
//! reads a stale or overwritten place then gives another name than the graph does. A loop of unknown
//! length makes two trips, and every branch is taken.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use fusee_graph::{DType, Graph, Literal, Op, Scalar, Type};

use crate::loops::{trip_count, unset_stacks};
use crate::{Base, Kernel, Place, Plan, Relay, Step};

const UNKNOWN_TRIPS: u64 = 2;
/// A program that runs more operations than this is not checked.
const BUDGET: usize = 1 << 16;

type Name = u64;
/// The name of a stack that may start with any contents.
const UNSET: Name = 1;
/// The length and the contents of each place that holds a whole value, by its start.
type Memory = BTreeMap<(Base, usize), (usize, Name)>;

enum Stop {
    Unchecked,
    Fault(String),
}

fn name(of: impl Hash) -> Name {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(of)
}

fn filled(ty: &Type, scalar: Scalar) -> Name {
    name((ty.bytes(), scalar))
}

fn constant(literal: &Literal) -> Name {
    literal.splat().map_or_else(|| name(literal.bytes()), |scalar| filled(literal.ty(), scalar))
}

/// What one of several branches leaves.
fn chosen(index: Name, options: &[Name]) -> Name {
    if options.iter().all(|&other| other == options[0]) {
        options[0]
    } else {
        name((index, options))
    }
}

/// Says how `plan`, before its loops become kernels, fails to compute `graph`.
pub(crate) fn check(graph: &Graph, plan: &Plan) -> Result<(), String> {
    if let Err(Stop::Fault(fault)) = compare(graph, plan) { Err(fault) } else { Ok(()) }
}

fn compare(graph: &Graph, plan: &Plan) -> Result<(), Stop> {
    let whole = |base, ty: &Type| Place { base, offset: 0, bytes: ty.bytes() };
    let mut run = Run { plan, memory: Memory::new(), seen: 0, steps: 0 };
    for (at, ty) in plan.parameters.iter().enumerate() {
        let donee = plan.results.iter().position(|result| result.reuses == Some(at));
        run.put(&whole(donee.map_or(Base::Parameter(at), Base::Result), ty), name(at));
    }
    for (at, literal) in plan.constants.iter().enumerate() {
        run.put(&whole(Base::Constant(at), literal.ty()), constant(literal));
    }
    let expected = run.graph(graph, &Vec::from_iter((0..plan.parameters.len()).map(name)))?;
    let seen = std::mem::take(&mut run.seen);
    run.steps = 0;
    run.block(&plan.steps)?;
    for (at, (result, expected)) in plan.results.iter().zip(expected).enumerate() {
        if run.read(&whole(Base::Result(at), &result.ty))? != expected {
            return Err(Stop::Fault(format!("result {at} holds another value")));
        }
    }
    if run.seen != seen {
        return Err(Stop::Fault("a condition or an effect reads another value".into()));
    }
    Ok(())
}

struct Run<'a> {
    plan: &'a Plan,
    memory: Memory,
    /// The sum of the names that conditions and effects have read.
    seen: u64,
    steps: usize,
}

impl Run<'_> {
    fn observe(&mut self, value: Name) {
        self.seen = self.seen.wrapping_add(value);
    }

    /// The name from which those of the results of `op` follow.
    fn apply(&mut self, op: &Op, args: &[Name]) -> Name {
        let applied = name((op, args));
        self.observe(if op.has_effects() { applied } else { 0 });
        applied
    }

    fn graph(&mut self, graph: &Graph, args: &[Name]) -> Result<Vec<Name>, Stop> {
        self.steps += graph.nodes().len();
        if self.steps > BUDGET {
            return Err(Stop::Unchecked);
        }
        let mut names: Vec<Name> = Vec::new();
        for node in graph.nodes() {
            let mut operands: Vec<Name> = node.args.iter().map(|arg| names[arg.index()]).collect();
            let count = node.results().len();
            let results = match &node.op {
                Op::Parameter(at, _) => vec![args[*at]],
                Op::Constant(literal) => vec![constant(literal)],
                Op::Reshape(_) | Op::Barrier => operands,
                Op::While([condition, body]) => {
                    unset_stacks(graph, node).into_iter().for_each(|at| operands[at] = UNSET);
                    let trips = trip_count(graph, condition, body, &node.args);
                    for _ in 0..trips.unwrap_or(UNKNOWN_TRIPS) {
                        if trips.is_none() {
                            let predicate = self.graph(condition, &operands)?[0];
                            self.observe(predicate);
                        }
                        let next = self.graph(body, &operands)?;
                        operands[..count].copy_from_slice(&next);
                    }
                    if trips.is_none() {
                        let predicate = self.graph(condition, &operands)?[0];
                        self.observe(predicate);
                    }
                    operands
                }
                Op::Case(branches) => {
                    let all = branches.iter().map(|branch| self.graph(branch, &operands[1..]));
                    let all = all.collect::<Result<Vec<_>, _>>()?;
                    let of = |at: usize| Vec::from_iter(all.iter().map(|results| results[at]));
                    (0..count).map(|at| chosen(operands[0], &of(at))).collect()
                }
                // Its body is a plan of its own, and is checked as one.
                Op::Spread(_) => return Err(Stop::Unchecked),
                op => {
                    let applied = self.apply(op, &operands);
                    (0..count).map(|at| name((applied, at))).collect()
                }
            };
            names.extend(node.results().zip(results).map(
                |(value, result)| match graph.splat(value) {
                    _ if graph.ty(value).bytes() == 0 => 0,
                    Some(scalar) => filled(graph.ty(value), scalar),
                    None => result,
                },
            ));
        }
        Ok(graph.results().iter().map(|result| names[result.index()]).collect())
    }

    fn read(&self, place: &Place) -> Result<Name, Stop> {
        match self.memory.get(&(place.base, place.offset)) {
            _ if place.bytes == 0 => Ok(0),
            Some(&(bytes, value)) if bytes == place.bytes => Ok(value),
            _ => Err(Stop::Fault(format!("{place:?} is read, but holds no whole value"))),
        }
    }

    fn put(&mut self, place: &Place, value: Name) {
        if place.bytes == 0 {
            return;
        }
        let before_end = (place.base, 0)..(place.base, place.offset + place.bytes);
        while let Some((&start, &(bytes, _))) = self.memory.range(before_end.clone()).next_back()
            && start.1 + bytes > place.offset
        {
            self.memory.remove(&start);
        }
        self.memory.insert((place.base, place.offset), (place.bytes, value));
    }

    /// Does one step, in which a result may take the very place of an operand that `may_share`.
    fn step(
        &mut self,
        (operands, results): (&[Place], &[Place]),
        may_share: impl Fn(usize) -> bool,
        compute: impl FnOnce(&mut Self, &[Name]) -> Result<Vec<Name>, Stop>,
    ) -> Result<(), Stop> {
        let args = operands.iter().map(|place| self.read(place)).collect::<Result<Vec<_>, _>>()?;
        for (at, (result, value)) in results.iter().zip(compute(self, &args)?).enumerate() {
            let clashes = |(at, operand)| {
                Place::overlaps(operand, result) && !(operand == result && may_share(at))
            };
            let is_writable = match result.base {
                Base::Arena => result.offset + result.bytes <= self.plan.arena_bytes,
                base => matches!(base, Base::Result(_)),
            };
            if result.bytes > 0 && !is_writable
                || operands.iter().enumerate().any(clashes)
                || results[..at].iter().any(|other| other.overlaps(result))
            {
                return Err(Stop::Fault(format!("{result:?} is written, but is not free")));
            }
            self.put(result, value);
        }
        Ok(())
    }

    fn call(&mut self, op: Op, places: (&[Place], &[Place]), shared: &[usize]) -> Result<(), Stop> {
        self.step(
            places,
            |at| shared.contains(&at),
            |run, args| {
                let applied = run.apply(&op, args);
                Ok((0..places.1.len()).map(|at| name((applied, at))).collect())
            },
        )
    }

    /// What a relay leaves on its `board`, which it must find clear.
    fn spend(&self, relay: Relay, board: &Place) -> Result<Name, Stop> {
        let zero = Scalar::from_int(DType::U32, 0);
        if self.read(board)? != filled(&Type::new(DType::U8, &[relay.bytes]), zero) {
            return Err(Stop::Fault(format!("{board:?} is a board, but is not clear")));
        }
        Ok(name(relay))
    }

    fn block(&mut self, steps: &[Step]) -> Result<(), Stop> {
        steps.iter().try_for_each(|step| match step {
            Step::Kernel { kernel, args, .. } => {
                let Kernel::Fused(fused) = &self.plan.kernels[*kernel] else {
                    return Err(Stop::Unchecked);
                };
                let places = args.split_at(fused.graph.parameters().len());
                let spent = fused.relay.map(|relay| self.spend(relay, &args[args.len() - 1]));
                let spent = spent.transpose()?;
                let compute = |run: &mut Self, args: &[Name]| {
                    Ok(run.graph(&fused.graph, args)?.into_iter().chain(spent).collect())
                };
                self.step(places, |_| fused.in_place, compute)
            }
            Step::Library { routine, operands, results, .. } => {
                let routine = self.plan.routines[*routine].routine.clone();
                let shared = routine.shared_operand();
                self.call(Op::Routine(Box::new(routine)), (operands, results), shared.as_slice())
            }
            Step::Custom { call, operands, results, .. } => {
                let [operands, results] =
                    [operands, results].map(|all| Vec::from_iter(all.iter().map(|typed| typed.1)));
                let shared = Vec::from_iter(call.aliases.iter().map(|alias| alias.0));
                self.call(Op::CustomCall(call.clone()), (&operands, &results), &shared)
            }
            Step::Exchange { exchange, operands, result, .. } => {
                self.call(Op::Exchange(exchange.clone()), (operands, &[*result]), &[])
            }
            Step::Copy { from, to } if from == to => {
                self.step((&[], &[*to]), |_| false, |_, _| Ok(vec![UNSET]))
            }
            Step::Copy { from, to } => {
                self.step((&[*from], &[*to]), |_| false, |_, args| Ok(args.to_vec()))
            }
            Step::Repeat { trips, body } => (0..*trips).try_for_each(|_| self.block(body)),
            Step::While { condition, predicate, body } => {
                (0..=UNKNOWN_TRIPS).try_for_each(|trip| {
                    self.block(if trip > 0 { body } else { &[] })?;
                    self.block(condition)?;
                    self.read(predicate).map(|predicate| self.observe(predicate))
                })
            }
            Step::Case { index, branches } => self.branch(index, branches),
        })
    }

    fn branch(&mut self, index: &Place, branches: &[Vec<Step>]) -> Result<(), Stop> {
        let (index, before, mut after) = (self.read(index)?, self.memory.clone(), Vec::new());
        for branch in branches {
            self.block(branch)?;
            after.push(std::mem::replace(&mut self.memory, before.clone()));
        }
        let in_all = |(start, &(bytes, _)): (&(Base, usize), &(usize, Name))| {
            let held = after.iter().map(|memory| memory.get(start).filter(|cell| cell.0 == bytes));
            let options: Option<Vec<Name>> = held.map(|cell| Some(cell?.1)).collect();
            Some((*start, (bytes, chosen(index, &options?))))
        };
        self.memory = after[0].iter().filter_map(in_all).collect();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use fusee_graph::{Binary, Builder, Program};

    use super::*;
    use crate::Target;
    use crate::assign::assign;

    /// A program with two stored values that are needed at once, and its plan.
    fn example() -> (Program, Plan) {
        let graph = Builder::region(&[Type::new(DType::F32, &[64])], |b, args| {
            let [x, y] = [Binary::Add, Binary::Mul].map(|op| {
                let value = b.binary(op, args[0], args[0]);
                b.add(Op::Barrier, &[value])
            });
            [b.concat(&[x, y], 0)].into_iter().collect()
        });
        let program = Program::new("example", graph);
        let plan = assign(&program, &program.graph, &Target::CPU);
        (program, plan)
    }

    #[test]
    fn values_that_share_a_place_or_overlap_are_found() {
        for distance in [0, 64] {
            let (program, mut plan) = example();
            assert_eq!(check(&program.graph, &plan), Ok(()));
            let places = plan.steps.iter_mut().flat_map(Step::places_mut);
            places.for_each(|place| place.offset = place.offset.min(distance));
            assert!(check(&program.graph, &plan).is_err());
        }
    }

    #[test]
    fn a_board_that_is_not_cleared_again_is_found() {
        let graph = Builder::region(&[Type::new(DType::I32, &[1 << 22])], |b, args| {
            let combiner = Builder::combiner(Binary::Add, DType::I32);
            let zero = b.scalar(Scalar::from_int(DType::I32, 0));
            b.add_multi(Op::Scan { dim: 0, reverse: false, combiner }, &[args[0], zero])
        });
        let program = Program::new("scan", graph);
        let mut plan = assign(&program, &program.graph, &Target::GPU);
        assert_eq!((plan.steps.len(), check(&program.graph, &plan)), (2, Ok(())));
        plan.steps.push(plan.steps[1].clone());
        assert!(check(&program.graph, &plan).unwrap_err().contains("is not clear"));
    }

    #[test]
    fn a_step_out_of_order_is_found() {
        let (program, mut plan) = example();
        plan.steps.rotate_right(1);
        assert!(check(&program.graph, &plan).unwrap_err().contains("holds no whole value"));
    }
}
