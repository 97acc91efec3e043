//! Gives slots to the operations that run alone: sweeps, libraries, custom calls and exchanges.

use fusee_graph::{Builder, Node, Op};

use super::slots::Slot;
use super::wishes::shared_operand;
use super::{Assigner, Frame};
use crate::{Fused, LibraryCall, Step};

impl Assigner<'_> {
    /// A slot for the first result of a call, held once: that of an operand which it may overwrite
    /// and which dies, unless the result is wanted elsewhere.
    fn shared_or_vacant(&mut self, frame: &Frame, node: &Node, held: &[(usize, Slot)]) -> Slot {
        let wish = frame.wishes[node.result(0).index()];
        let is_wanted_elsewhere = wish.is_some_and(|slot| self.slots.holds(slot) == 0);
        let shared = shared_operand(node).map(|at| held[at].1).filter(|&slot| {
            let is_free = wish == Some(slot) || !self.slots.is_reserved(slot);
            is_free && !is_wanted_elsewhere && self.slots.holds(slot) == 1
        });
        shared
            .inspect(|&slot| self.slots.hold(slot, 1))
            .unwrap_or_else(|| self.vacant(frame, node.result(0)))
    }

    /// A sweep is a kernel of one operation, which overwrites none of its operands.
    pub(super) fn sweep(&mut self, frame: &mut Frame, node: &Node) {
        let inputs: Vec<Slot> = node.args.iter().map(|&arg| self.acquire(frame, arg)).collect();
        let outputs: Vec<Slot> = node.results().map(|result| self.vacant(frame, result)).collect();
        let graph = Builder::region(&frame.graph.types(&node.args), |b, args| {
            b.location.clone_from(&node.location);
            b.add_multi(node.op.clone(), args)
        });
        let (fused, slots) = (Fused::new(graph), [&inputs[..], &outputs].concat());
        frame.steps.push(self.slots.launch(fused, &slots, &node.location));
        self.finish(frame, &inputs, node.results(), &outputs);
    }

    pub(super) fn call(&mut self, frame: &mut Frame, node: &Node) {
        let graph = frame.graph;
        let aliases = if let Op::CustomCall(call) = &node.op { &call.aliases[..] } else { &[] };
        let unaliased =
            (0..node.args.len()).filter(|&at| aliases.iter().all(|alias| alias.0 != at));
        let held: Vec<(usize, Slot)> =
            unaliased.map(|at| (at, self.acquire(frame, node.args[at]))).collect();
        let mut inputs = held.clone();
        let mut outputs = Vec::new();
        for (position, result) in node.results().enumerate() {
            outputs.push(match aliases.iter().find(|alias| alias.1 == position) {
                Some(&(operand, _)) => {
                    let slot = self.take_over(frame, node.args[operand], result);
                    inputs.push((operand, slot));
                    slot
                }
                None if position == 0 => self.shared_or_vacant(frame, node, &held),
                None => self.vacant(frame, result),
            });
        }
        inputs.sort_unstable_by_key(|&(position, _)| position);

        let operands = inputs.iter().map(|&(_, slot)| self.slots.place(slot));
        let results = outputs.iter().map(|&slot| self.slots.place(slot));
        let (operand_types, location) = (graph.types(&node.args), node.location.clone());
        let result_types = graph.types(&node.results().collect::<Vec<_>>());
        frame.steps.push(match &node.op {
            Op::Routine(routine) => {
                let call = LibraryCall {
                    routine: (**routine).clone(),
                    operands: operand_types,
                    results: result_types,
                };
                Step::Library {
                    routine: self.routines.insert(call),
                    operands: operands.collect(),
                    results: results.collect(),
                    location,
                }
            }
            Op::CustomCall(call) => Step::Custom {
                call: call.clone(),
                operands: operand_types.into_iter().zip(operands).collect(),
                results: result_types.into_iter().zip(results).collect(),
                location,
            },
            Op::Exchange(exchange) => Step::Exchange {
                exchange: exchange.clone(),
                operands: operands.collect(),
                result: self.slots.place(outputs[0]),
                location,
            },
            other => unreachable!("{} is neither generated nor a call", other.name()),
        });
        let held: Vec<Slot> = held.into_iter().map(|(_, slot)| slot).collect();
        self.finish(frame, &held, node.results(), &outputs);
    }
}
