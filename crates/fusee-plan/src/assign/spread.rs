//! Plans the program that each task of a spread loop runs, and launches it as one kernel.

use fusee_graph::{Donation, Node, Program, Spread};

use super::slots::Slot;
use super::{Assigner, Frame, assign};
use crate::resident::for_tasks;
use crate::{Argument, Base, Kernel, Place, Step};

impl Assigner<'_> {
    pub(super) fn spread(&mut self, frame: &mut Frame, node: &Node, spread: &Spread) {
        let &Spread { count, updated, ref body, .. } = spread;
        let mut program = Program::new("task", body.clone());
        (0..updated).for_each(|at| program.donations[at] = Donation::AliasedTo(at));
        let plan = assign(&program, body, &self.target.within_task());
        let resident = for_tasks(&plan, spread, self.target);

        let inputs: Vec<Slot> =
            node.args[updated..].iter().map(|&arg| self.acquire(frame, arg)).collect();
        let output = |(at, result)| match at < updated {
            true => self.take_over(frame, node.args[at], result),
            false => self.vacant(frame, result),
        };
        let outputs: Vec<Slot> = node.results().enumerate().map(output).collect();
        let place = |&Argument { base, stride, bytes }: &Argument| {
            let slot = match base {
                Base::Parameter(at) => inputs[at - updated],
                Base::Result(at) => outputs[at],
                Base::Constant(at) => self.slots.constant(plan.constants[at].clone()),
                Base::Arena => self.slots.fresh(count * stride),
                Base::Local | Base::Stop => return Place { base, offset: 0, bytes },
            };
            self.slots.place(slot)
        };
        let args = resident.arguments.iter().map(place).collect();
        let kernel = self.slots.kernels.insert(Kernel::Resident(resident));
        let location = node.location.clone();
        frame.steps.push(Step::Kernel { kernel, args, calls: Vec::new(), location });
        self.finish(frame, &inputs, node.results(), &outputs);
    }
}
