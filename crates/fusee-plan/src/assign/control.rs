//! Gives loops and branches their slots.

use fusee_graph::{Graph, Node, Op, Region};

use super::slots::Slot;
use super::{Assigner, Frame};
use crate::Step;
use crate::fuse::{Task, fuse, storage, updated_operand};
use crate::loops::{trip_count, unset_stacks};
use crate::passes::is_control_flow;

/// A loop that would copy this many bytes of one value on each trip alternates between two slots.
const MIN_ALTERNATED: usize = 1 << 16;

impl Assigner<'_> {
    pub(super) fn repeat(
        &mut self,
        frame: &mut Frame,
        node: &Node,
        condition: &Graph,
        body: &Graph,
    ) {
        let count = node.results().len();
        let invariant: Vec<Slot> =
            node.args[count..].iter().map(|&arg| self.acquire(frame, arg)).collect();
        let unset = unset_stacks(frame.graph, node);
        let start = |(position, result)| {
            if !unset.contains(&position) {
                return self.take_over(frame, node.args[position], result);
            }
            let slot = self.vacant(frame, result);
            self.slots.claim(slot, &mut frame.steps);
            slot
        };
        let carried: Vec<Slot> = node.results().enumerate().map(start).collect();
        let parameters = [&carried[..], &invariant].concat();

        self.loops += 1;
        let replaces: Vec<_> =
            body.parameters().iter().copied().zip(body.results().iter().copied()).collect();
        let tasks = fuse(body, &replaces, true, self.target);
        let (trip, copied) =
            self.lend(&carried, |this| this.run_into(body, &tasks, &parameters, &carried));
        if let Some(trips) = trip_count(frame.graph, condition, body, &node.args) {
            match self.alternate(body, &tasks, &parameters, &copied) {
                Some(pair) => {
                    frame.steps.push(Step::Repeat { trips: trips / 2, body: pair });
                    frame.steps.extend(trip.into_iter().filter(|_| trips % 2 == 1));
                }
                None => frame.steps.push(Step::Repeat { trips, body: trip }),
            }
        } else {
            let mut test =
                self.run(condition, &fuse(condition, &[], true, self.target), &parameters, &[]);
            let predicate = self.acquire(&mut test, condition.results()[0]);
            self.slots.release(predicate);
            frame.steps.push(Step::While {
                condition: test.steps,
                predicate: self.slots.place(predicate),
                body: trip,
            });
        }
        self.loops -= 1;
        self.finish(frame, &invariant, node.results(), &carried);
    }

    /// Two trips, of which the first leaves the large `copied` values in other slots and the second
    /// brings them back; `None` if that saves nothing.
    fn alternate(
        &mut self,
        body: &Graph,
        tasks: &[Task],
        parameters: &[Slot],
        copied: &[bool],
    ) -> Option<Vec<Step>> {
        let carried = &parameters[..copied.len()];
        let mut others = parameters.to_vec();
        for position in (0..copied.len()).filter(|&position| copied[position]) {
            let bytes = self.slots.bytes(carried[position]);
            let is_computed =
                !matches!(body.node(storage(body, body.results()[position])).op, Op::Parameter(..));
            if bytes >= MIN_ALTERNATED && is_computed {
                others[position] = self.slots.fresh(bytes);
            }
        }
        // Repeating nested control flow would make the plan grow exponentially with depth.
        if others == parameters || body.nodes().iter().any(|node| is_control_flow(&node.op)) {
            return None;
        }
        let elsewhere = &others[..copied.len()];
        elsewhere.iter().for_each(|&slot| _ = self.slots.set_reserved(slot, true));
        Some(self.lend(carried, |this| {
            let (mut steps, _) = this.run_into(body, tasks, parameters, elsewhere);
            steps.extend(this.run_into(body, tasks, &others, carried).0);
            steps
        }))
    }

    pub(super) fn branch(&mut self, frame: &mut Frame, node: &Node, branches: &[Region]) {
        let inputs: Vec<Slot> = node.args.iter().map(|&arg| self.acquire(frame, arg)).collect();
        let (mut read_only, mut outputs) = (inputs.clone(), Vec::new());
        let mut replaced = Vec::new();
        for result in node.results() {
            let position = node.position(result);
            let updated = updated_operand(node, position);
            match updated.filter(|&operand| {
                self.slots.holds(inputs[operand]) == 1 && !outputs.contains(&inputs[operand])
            }) {
                Some(operand) => {
                    read_only.retain(|&slot| slot != inputs[operand]);
                    replaced.push((operand - 1, position));
                    outputs.push(inputs[operand]);
                }
                None => outputs.push(self.vacant(frame, result)),
            }
        }
        let run = |branch: &Region| {
            let pair = |&(parameter, result): &(usize, usize)| {
                (branch.parameters()[parameter], branch.results()[result])
            };
            let tasks = fuse(
                branch,
                &replaced.iter().map(pair).collect::<Vec<_>>(),
                self.loops > 0,
                self.target,
            );
            self.lend(&outputs, |this| this.run_into(branch, &tasks, &inputs[1..], &outputs).0)
        };
        let branches = branches.iter().map(run).collect();
        frame.steps.push(Step::Case { index: self.slots.place(inputs[0]), branches });
        self.finish(frame, &read_only, node.results(), &outputs);
    }

    /// Lets a region write to `slots`, which are held once, as the destinations of its results.
    fn lend<T>(&mut self, slots: &[Slot], region: impl FnOnce(&mut Self) -> T) -> T {
        let reserved: Vec<bool> =
            slots.iter().map(|&slot| self.slots.set_reserved(slot, true)).collect();
        slots.iter().for_each(|&slot| self.slots.release(slot));
        let outcome = region(self);
        for (&slot, reserved) in slots.iter().zip(reserved) {
            self.slots.hold(slot, 1);
            self.slots.set_reserved(slot, reserved);
        }
        outcome
    }
}
