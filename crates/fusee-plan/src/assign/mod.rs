//! Turns a graph's tasks into steps over *slots*: blocks of memory that hold one value at a time.
//!
//! A slot counts the reads of its value that are still to come, so it may be overwritten exactly
//! when that count is zero. An update takes its table's slot, a loop its initial values' slots, and
//! an elementwise result the slot of an operand that dies. Each value that must end up in a given
//! slot (a result, the next value of a loop) passes that wish back to the values that it could
//! overwrite. Whatever ends up elsewhere all the same is copied.

mod arena;
mod calls;
mod control;
mod rounds;
mod slots;
mod spread;
mod wishes;

use fusee_graph::{Donation, Graph, Node, Op, Program, Value};
use rustc_hash::FxHashMap;

use self::slots::{Slot, Slots};
use crate::fuse::{Group, Task, fuse, storage};
use crate::table::Table;
use crate::{Base, Fused, LibraryCall, Output, Plan, Relay, Step, Target};

/// The plan of a program whose graph is in the core that `target` runs.
pub(crate) fn assign(program: &Program, graph: &Graph, target: &Target) -> Plan {
    let reuses = match_donations(graph, &program.donations);
    let mut assigner =
        Assigner { target, slots: Slots::default(), routines: Table::default(), loops: 0 };
    let bytes = |value: Value| graph.ty(value).bytes();
    let results: Vec<Slot> = graph
        .results()
        .iter()
        .enumerate()
        .map(|(at, &value)| assigner.slots.pinned(Base::Result(at), bytes(value)))
        .collect();
    let mut parameters: Vec<Slot> = graph
        .parameters()
        .iter()
        .enumerate()
        .map(|(at, &value)| assigner.slots.pinned(Base::Parameter(at), bytes(value)))
        .collect();
    let mut replaces = Vec::new();
    for (result, parameter) in
        reuses.iter().enumerate().filter_map(|(result, reuses)| Some((result, (*reuses)?)))
    {
        parameters[parameter] = results[result];
        replaces.push((graph.parameters()[parameter], graph.results()[result]));
    }

    let tasks = fuse(graph, &replaces, false, target);
    let (mut steps, _) = assigner.run_into(graph, &tasks, &parameters, &results);
    let arena_bytes = arena::place(&mut steps, &assigner.slots, target.alignment);
    let output =
        |(&value, reuses): (&Value, Option<usize>)| Output { ty: graph.ty(value).clone(), reuses };
    let mut plan = Plan {
        name: program.name.clone(),
        parameters: graph.types(graph.parameters()),
        results: graph.results().iter().zip(reuses).map(output).collect(),
        constants: assigner.slots.constants.entries,
        arena_bytes,
        kernels: assigner.slots.kernels.entries,
        routines: assigner.routines.entries,
        steps,
        work: None,
    };
    debug_assert_eq!(crate::check::check(graph, &plan), Ok(()));
    slots::drop_claims(&mut plan.steps);
    plan
}

/// For each result, the donated parameter whose memory it takes.
fn match_donations(graph: &Graph, donations: &[Donation]) -> Vec<Option<usize>> {
    let bytes = |value: Value| graph.ty(value).bytes();
    let mut reuses = vec![None; graph.results().len()];
    let mut spare: FxHashMap<usize, Vec<usize>> = FxHashMap::default();
    for (position, (donation, &parameter)) in
        donations.iter().zip(graph.parameters()).enumerate().rev()
    {
        match *donation {
            Donation::Kept => {}
            Donation::AliasedTo(result)
                if reuses.get(result) == Some(&None)
                    && bytes(graph.results()[result]) == bytes(parameter) =>
            {
                reuses[result] = Some(position);
            }
            _ => spare.entry(bytes(parameter)).or_default().push(position),
        }
    }
    for (reuses, &result) in reuses.iter_mut().zip(graph.results()) {
        *reuses = reuses.or_else(|| spare.get_mut(&bytes(result))?.pop());
    }
    reuses
}

struct Assigner<'a> {
    target: &'a Target,
    slots: Slots,
    routines: Table<LibraryCall>,
    /// The number of loops around the graph in hand.
    loops: usize,
}

/// The state of one graph whose steps are being made.
struct Frame<'a> {
    graph: &'a Graph,
    /// For each stored value: how often it is read, where it is, and where it should be.
    reads: Vec<u32>,
    homes: Vec<Option<Slot>>,
    wishes: Vec<Option<Slot>>,
    steps: Vec<Step>,
}

impl Assigner<'_> {
    /// Runs the tasks of `graph` on `parameters`. Its results are left with a read to come.
    fn run<'g>(
        &mut self,
        graph: &'g Graph,
        tasks: &[Task],
        parameters: &[Slot],
        wanted: &[Slot],
    ) -> Frame<'g> {
        let mut reads = vec![0; graph.value_count()];
        let read = tasks.iter().flat_map(|task| task.operands(graph));
        read.chain(graph.results().iter().copied())
            .for_each(|value| reads[storage(graph, value).index()] += 1);
        let wishes = wishes::propagate(graph, tasks, wanted);
        let mut frame = Frame {
            graph,
            reads,
            homes: vec![None; graph.value_count()],
            wishes,
            steps: Vec::new(),
        };
        for (&value, &slot) in graph.parameters().iter().zip(parameters) {
            self.define(&mut frame, value, slot);
        }
        for task in tasks {
            match task {
                Task::Fused(group) => self.kernel(&mut frame, group),
                Task::Opaque(node) => self.opaque(&mut frame, &graph.nodes()[*node]),
            }
        }
        frame
    }

    /// The steps that leave the results of `graph` in `destinations`, and which of those had to be
    /// copied there.
    fn run_into(
        &mut self,
        graph: &Graph,
        tasks: &[Task],
        parameters: &[Slot],
        destinations: &[Slot],
    ) -> (Vec<Step>, Vec<bool>) {
        let mut frame = self.run(graph, tasks, parameters, destinations);
        let (mut moves, mut fills) = (Vec::new(), Vec::new());
        let mut copied = vec![false; destinations.len()];
        for (position, (&value, &to)) in graph.results().iter().zip(destinations).enumerate() {
            if let Some(scalar) = graph.splat(storage(graph, value)) {
                fills.push((scalar, to));
            } else {
                let from = self.acquire(&mut frame, value);
                self.slots.release(from);
                copied[position] = from != to;
                moves.push((from, to));
            }
        }
        self.slots.copy_at_once(moves, &mut frame.steps);
        fills.into_iter().for_each(|(scalar, to)| self.slots.fill(to, scalar, &mut frame.steps));
        (frame.steps, copied)
    }

    fn define(&mut self, frame: &mut Frame, value: Value, slot: Slot) {
        frame.homes[value.index()] = Some(slot);
        self.slots.hold(slot, frame.reads[value.index()]);
    }

    /// The slot from which to read `value`, held once until the caller releases it.
    fn acquire(&mut self, frame: &mut Frame, value: Value) -> Slot {
        let value = storage(frame.graph, value);
        frame.homes[value.index()].unwrap_or_else(|| {
            let slot = match (&frame.graph.node(value).op, frame.graph.splat(value)) {
                (Op::Constant(literal), _) => self.slots.constant(literal.clone()),
                (_, Some(scalar)) => {
                    self.slots.filled(frame.graph.ty(value), scalar, &mut frame.steps)
                }
                (op, None) => unreachable!("{} is read before it is stored", op.name()),
            };
            self.slots.hold(slot, 1);
            slot
        })
    }

    /// An empty slot for `value`, held once.
    fn vacant(&mut self, frame: &Frame, value: Value) -> Slot {
        let wish = frame.wishes[value.index()].filter(|&slot| self.slots.holds(slot) == 0);
        let slot = wish.unwrap_or_else(|| self.slots.fresh(frame.graph.ty(value).bytes()));
        self.slots.hold(slot, 1);
        slot
    }

    /// A slot for `result` that starts with the contents of `source`, held once.
    fn take_over(&mut self, frame: &mut Frame, source: Value, result: Value) -> Slot {
        if let Some(scalar) = frame.graph.splat(storage(frame.graph, source)) {
            let slot = self.vacant(frame, result);
            self.slots.fill(slot, scalar, &mut frame.steps);
            return slot;
        }
        let from = self.acquire(frame, source);
        if self.slots.holds(from) == 1 {
            return from;
        }
        let to = self.vacant(frame, result);
        self.slots.copy(from, to, &mut frame.steps);
        self.slots.release(from);
        to
    }

    /// Ends a task: its `results` are now in `outputs`, and it holds no slot.
    fn finish(
        &mut self,
        frame: &mut Frame,
        inputs: &[Slot],
        results: impl Iterator<Item = Value>,
        outputs: &[Slot],
    ) {
        results.zip(outputs).for_each(|(value, &slot)| self.define(frame, value, slot));
        inputs.iter().chain(outputs).for_each(|&slot| self.slots.release(slot));
    }

    fn kernel(&mut self, frame: &mut Frame, group: &Group) {
        let inputs: Vec<Slot> =
            group.inputs.iter().map(|input| self.acquire(frame, input.value)).collect();
        let (mut tables, mut outputs) = (Vec::new(), Vec::new());
        for output in &group.outputs {
            let bytes = frame.graph.ty(output.value).bytes();
            let dying = |slot: Slot| {
                let readers =
                    || group.inputs.iter().zip(&inputs).filter(|&(_, &other)| other == slot);
                output.dense
                    && self.slots.bytes(slot) == bytes
                    && readers().all(|(input, _)| input.dense)
                    && readers().count() == self.slots.holds(slot) as usize
            };
            let wish = frame.wishes[output.value.index()]
                .filter(|&slot| self.slots.holds(slot) == 0 || dying(slot));
            let spare = || {
                inputs.iter().copied().find(|&slot| !self.slots.is_reserved(slot) && dying(slot))
            };
            outputs.push(match (output.table, wish.or_else(spare)) {
                (Some(table), _) => {
                    tables.push(self.take_over(frame, table, output.value));
                    tables[tables.len() - 1]
                }
                (None, Some(slot)) => {
                    self.slots.hold(slot, 1);
                    slot
                }
                (None, None) => self.vacant(frame, output.value),
            });
        }
        let in_place = !tables.is_empty() || outputs.iter().any(|slot| inputs.contains(slot));
        let relay = Relay::of(&group.graph, self.target);
        let board = relay.map(|relay| self.slots.zeroed(relay.bytes, &mut frame.steps));
        let fused = Fused { graph: group.graph.clone(), in_place, relay };
        let args = [&inputs[..], &tables, &outputs, board.as_slice()].concat();
        frame.steps.push(self.slots.launch(fused, &args, &group.location));
        self.finish(frame, &inputs, group.outputs.iter().map(|output| output.value), &outputs);
    }

    fn opaque(&mut self, frame: &mut Frame, node: &Node) {
        match &node.op {
            Op::While([condition, body]) => self.repeat(frame, node, condition, body),
            Op::Case(branches) => self.branch(frame, node, branches),
            Op::Spread(spread) => self.spread(frame, node, spread),
            Op::Barrier => {
                let slots: Vec<Slot> =
                    node.args.iter().map(|&arg| self.acquire(frame, arg)).collect();
                self.finish(frame, &[], node.results(), &slots);
            }
            Op::Sweep(_) => self.sweep(frame, node),
            _ => self.call(frame, node),
        }
    }
}
