//! Interleaves independent chains of vector instructions inside loops, for any processor.
//!
//! A processor looks only some tens of waiting instructions ahead, so two long chains written one
//! after the other hardly overlap. Here instructions keep their order, except that while the next
//! one would wait for an operand a later one goes ahead of it.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::ops::Range;

use smallvec::SmallVec;

use crate::code::{Class, Code, Inst, Node, Operation, Role, Value};

/// How many instructions can start in the time that one takes.
const LATENCY: u32 = 8;
/// Instructions of a chain that are further apart than this are interleaved already.
const CLOSE: usize = 3;
/// A processor sees past a shorter chain by itself.
const SHORTEST_CHAIN: usize = 12;
/// How many more values of each class may be live than were before. It is not bounded by the free
/// registers, because stalls along a long chain cost more than spilling the values that lie idle.
const SPARE: [i32; 3] = [0, 12, 2];

/// Reorders each run of instructions in a loop, given how many `uses` each value has.
pub fn interleave<Op: Operation + Copy>(code: &mut Code<Op>, uses: &mut [u32]) {
    let (mut loops, mut start) = (Vec::new(), 0);
    // The latest results, each with the length of the chain of close successors that ends in it.
    let (mut latest, mut deepest) = ([(Value::NONE, 0); CLOSE], 0);
    for position in 0..code.nodes.len() {
        match code.nodes[position] {
            Node::Removed => continue,
            Node::Inst(ref inst) if inst.op.clobbers() == 0 => {
                if !loops.is_empty() && movable(code, inst).is_some() {
                    let sources = latest.iter().filter(|(value, _)| inst.inputs.contains(value));
                    let depth = 1 + sources.map(|&(_, depth)| depth).max().unwrap_or(0);
                    latest.rotate_left(1);
                    latest[CLOSE - 1] = (inst.result, depth);
                    deepest = deepest.max(depth);
                }
                continue;
            }
            _ => {}
        }
        if let Some(&top) = loops.last().filter(|_| deepest >= SHORTEST_CHAIN) {
            let order = Run::new(code, start..position, top, uses).order(uses);
            code.nodes[start..position].fill(Node::Removed);
            for (position, inst) in (position - order.len()..).zip(order) {
                code.nodes[position] = Node::Inst(inst);
                if inst.result.exists() {
                    code.values[inst.result.index()].position = position as u32;
                }
            }
        }
        match code.nodes[position] {
            Node::Loop(_) => loops.push(position as u32),
            Node::Repeat(_) => drop(loops.pop()),
            _ => {}
        }
        (start, latest, deepest) = (position + 1, [(Value::NONE, 0); CLOSE], 0);
    }
}

/// The class of the result of an instruction that may go ahead of its turn. Counters and addresses
/// stay in order, which keeps each in one register and each test beside its user.
fn movable<Op>(code: &Code<Op>, inst: &Inst<Op>) -> Option<Class> {
    let class = (inst.role == Role::Pure).then(|| code.values[inst.result.index()].class);
    class.filter(|&class| class != Class::General)
}

/// An instruction of a run.
struct Item<'a, Op> {
    inst: &'a Inst<Op>,
    /// The class of its result, if it may go ahead of its turn.
    movable: Option<Class>,
    /// The later items that wait for it, and how many it still waits for.
    users: SmallVec<[u32; 4]>,
    awaited: u32,
    /// The change in the live values of each class that it makes in the original order.
    growth: [i32; 3],
    ready: bool,
    done: bool,
}

/// Instructions with no marker among them.
struct Run<'a, Op> {
    code: &'a Code<Op>,
    items: Vec<Item<'a, Op>>,
    /// The position of the innermost loop. What is defined before it never dies here.
    top: u32,
}

fn inputs<Op>(inst: &Inst<Op>) -> impl Iterator<Item = Value> + use<Op> {
    inst.inputs.into_iter().filter(|input| input.exists())
}

impl<'a, Op: Operation + Copy> Run<'a, Op> {
    fn new(code: &'a Code<Op>, positions: Range<usize>, top: u32, uses: &mut [u32]) -> Self {
        let items = Vec::with_capacity(positions.len());
        let mut run = Run { code, items, top };
        let mut numbers = Vec::with_capacity(positions.len());
        let mut effect = None;
        for node in &code.nodes[positions.clone()] {
            let number = run.items.len();
            numbers.push(number);
            let Node::Inst(inst) = node else { continue };
            let movable = movable(code, inst);
            let local = |input: Value| {
                (code.values[input.index()].position as usize).checked_sub(positions.start)
            };
            let sources = inputs(inst).filter_map(local).map(|offset| numbers[offset]);
            let mut awaited = 0;
            for source in sources.chain(effect.filter(|_| inst.op.reads_mutable_memory())) {
                run.items[source].users.push(number as u32);
                awaited += 1;
            }
            let growth = run.issue(inst, uses);
            effect = if inst.role == Role::Effect { Some(number) } else { effect };
            let users = SmallVec::new();
            run.items.push(Item {
                inst,
                movable,
                users,
                awaited,
                growth,
                ready: false,
                done: false,
            });
        }
        run.items
            .iter()
            .flat_map(|item| inputs(item.inst))
            .for_each(|input| uses[input.index()] += 1);
        run
    }

    fn class(&self, value: Value) -> Class {
        self.code.values[value.index()].class
    }

    fn can_die(&self, value: Value) -> bool {
        self.code.values[value.index()].position >= self.top
    }

    /// Counts off the uses that `inst` makes, and gives the change in the live values of each class.
    fn issue(&self, inst: &Inst<Op>, uses: &mut [u32]) -> [i32; 3] {
        let mut growth = [0; 3];
        for input in inputs(inst) {
            uses[input.index()] -= 1;
            if uses[input.index()] == 0 && self.can_die(input) {
                growth[self.class(input) as usize] -= 1;
            }
        }
        if inst.result.exists() {
            growth[self.class(inst.result) as usize] += 1;
        }
        growth
    }

    fn order(mut self, uses: &mut [u32]) -> Vec<Inst<Op>> {
        let mut spare = SPARE;
        let mut order = Vec::with_capacity(self.items.len());
        // What could go ahead, by the class of register that it would take. A movable item takes no
        // general one, so that place is for those which free a register as they take one.
        let mut ready: [BinaryHeap<Reverse<usize>>; 3] = Default::default();
        let unblocked = (0..self.items.len()).filter(|&number| self.items[number].awaited == 0);
        let mut waiting: VecDeque<(u32, usize)> = unblocked.map(|number| (0, number)).collect();
        let (mut turn, mut time) = (0, 0);
        while let Some(item) = self.items.get(turn) {
            if item.done {
                (0..3).for_each(|class| spare[class] += item.growth[class]);
                turn += 1;
                continue;
            }
            while let Some(&(_, number)) = waiting.front().filter(|&&(due, _)| due <= time) {
                waiting.pop_front();
                self.items[number].ready = true;
                let Item { inst, movable: Some(class), done: false, .. } = self.items[number]
                else {
                    continue;
                };
                let frees = |input: Value| {
                    uses[input.index()] == 1 && self.can_die(input) && self.class(input) == class
                };
                ready[if inputs(inst).any(frees) { 0 } else { class as usize }]
                    .push(Reverse(number));
            }
            let item = &self.items[turn];
            let number = if item.ready || item.movable.is_none() && item.inst.role != Role::Effect {
                turn
            } else {
                for heap in &mut ready {
                    while heap.peek().is_some_and(|&Reverse(number)| self.items[number].done) {
                        heap.pop();
                    }
                }
                let allowed = (0..3).filter(|&class| class == 0 || spare[class] > 0);
                let Some(&Reverse(first)) = allowed.filter_map(|class| ready[class].peek()).max()
                else {
                    time = waiting.front().expect("the next in turn is waiting").0;
                    continue;
                };
                first
            };

            let inst = self.items[number].inst;
            let growth = self.issue(inst, uses);
            (0..3).for_each(|class| spare[class] -= growth[class]);
            order.push(*inst);
            self.items[number].done = true;
            for user in std::mem::take(&mut self.items[number].users) {
                self.items[user as usize].awaited -= 1;
                if self.items[user as usize].awaited == 0 {
                    waiting.push_back((time + LATENCY, user as usize));
                }
            }
            time += 1;
        }
        order
    }
}
