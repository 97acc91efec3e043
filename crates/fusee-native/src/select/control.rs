//! Loops and branches.

use fusee_kernel::lane::{self, Reg};

use super::{Processor, Registers, Selector};
use crate::code::{Branch, Carried, Condition, Loop, Merge, Node, Value};

impl<P: Processor<N>, const N: usize> Selector<'_, P, N> {
    pub(super) fn repeat(&mut self, repeated: &lane::Loop) {
        let (id, start) = (self.code.loops.len(), self.code.position());
        let mut carried = Vec::with_capacity(repeated.carried.len());
        for value in &repeated.carried {
            let pairs = self.parts(value.init).into_iter().zip(self.fresh(value.current));
            carried.extend(pairs.filter(|(init, _)| init.exists()).map(|(init, current)| {
                Carried { init, current, next: Value::NONE, result: Value::NONE }
            }));
        }
        self.code.loops.push(Loop::default());
        self.code.nodes.push(Node::Loop(id));
        let (condition, next) = self.nested(|s| {
            s.statements(&repeated.body);
            let next = s.flatten(repeated.carried.iter().map(|value| value.next));
            (s.flags(repeated.repeat), next)
        });
        let results = repeated.carried.iter().flat_map(|value| self.fresh(value.current));
        for ((carried, result), next) in
            carried.iter_mut().zip(results.filter(|result| result.exists())).zip(next)
        {
            (carried.next, carried.result) = (next, result);
        }
        self.code.loops[id] = Loop { start, end: self.code.position(), condition, carried };
        self.code.nodes.push(Node::Repeat(id));
    }

    pub(super) fn branch(&mut self, branch: &lane::If) {
        let condition = self.flags(branch.condition);
        let arm = |s: &mut Self, holds: bool| {
            let arm = if holds { &branch.then } else { &branch.otherwise };
            s.statements(&arm.body);
            s.flatten(arm.yields.iter().copied())
        };
        self.fork(condition, arm, |s, _| {
            let results = branch.results.iter().flat_map(|&result| s.fresh(result));
            results.filter(|result| result.exists()).collect()
        });
    }

    /// Branches on the flags, which were just set. Each `arm` is told whether `condition` holds in
    /// it, and gives some values. `results` makes a new value for each, where the arms join.
    pub fn fork(
        &mut self,
        condition: Condition,
        mut arm: impl FnMut(&mut Self, bool) -> Registers,
        results: impl FnOnce(&mut Self, usize) -> Registers,
    ) -> Registers {
        let id = self.code.branches.len();
        self.code.branches.push(Branch::default());
        // The arm for a false condition goes first: it is most often the empty one.
        let arms = [(Node::Branch(id), false), (Node::SecondArm(id), true)];
        let [(_, first), (middle, second)] = arms.map(|(marker, holds)| {
            let position = self.code.position();
            self.code.nodes.push(marker);
            (position, self.nested(|s| arm(s, holds)))
        });
        let results = results(self, first.len());
        let merge = |(i, &result): (usize, &Value)| Merge { from: [first[i], second[i]], result };
        let merges = results.iter().enumerate().map(merge).collect();
        self.code.branches[id] = Branch { middle, end: self.code.position(), condition, merges };
        self.code.nodes.push(Node::Join(id));
        results
    }

    /// Selects `body` as a block of its own.
    fn nested<T>(&mut self, body: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.block, self.open.len() as u32);
        self.open.push(true);
        let result = body(self);
        self.open[self.block as usize] = false;
        self.block = outer;
        result
    }

    /// Gives `reg` new registers, which the next node defines.
    fn fresh(&mut self, reg: Reg) -> [Value; N] {
        let ty = self.function.ty(reg);
        let (class, bytes) = self.processor.layout(ty);
        let parts = self.each(ty, |selector, _| selector.code.value(class, bytes));
        self.known[reg.index()].parts = parts;
        parts
    }

    /// Sets the flags from a uniform boolean, and gives the condition that means true.
    pub fn flags(&mut self, reg: Reg) -> Condition {
        // Comparing again is no dearer than testing the answer, if the operands are at hand.
        if let Some(expr) = self.local_definition(reg) {
            if let Some(original) = self.complemented(reg) {
                return self.flags(original).inverse();
            }
            if let Some(condition) = P::flags_of(self, expr) {
                return condition;
            }
        }
        let value = self.value(reg);
        P::test(self, value)
    }
}
