//! Gives loops and branches their slots.

use fusee_graph::{Graph, Node, Region};

use super::rounds::Round;
use super::slots::Slot;
use super::{Assigner, Frame};
use crate::Step;
use crate::fuse::{fuse, updated_operand};
use crate::loops::{trip_count, unset_stacks};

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
            match self.round(body, &tasks, &parameters, &copied) {
                Some(Round { period, steps }) => {
                    frame.steps.push(Step::Repeat { trips: trips / period, body: steps });
                    (0..trips % period).for_each(|_| frame.steps.extend_from_slice(&trip));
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
    pub(super) fn lend<T>(&mut self, slots: &[Slot], region: impl FnOnce(&mut Self) -> T) -> T {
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
