//! Loops, branches and scopes, each of which is a frame while it is built.

use super::{Builder, Frame, Origin, Regs};
use crate::lane::{Arm, Carried, Expr, If, Loop, Reg, Stmt, Ty};

impl Builder {
    /// Opens a loop, and gives the current values of what it carries. Each is varying exactly when
    /// its initial value is: [`Builder::splat`] those that will vary.
    pub fn begin_loop(&mut self, inits: &[Reg]) -> Regs {
        self.enter(self.frames[self.frames.len() - 1].floor);
        let depth = self.frames.len() - 1;
        inits.iter().map(|&init| self.fresh(self.regs[init.index()].ty, depth, None)).collect()
    }

    /// Closes the innermost loop. The registers `current` then hold its results.
    pub fn end_loop(&mut self, inits: &[Reg], current: &[Reg], next: &[Reg], repeat: Reg) {
        let carried = (0..inits.len()).map(|i| {
            let next = self.conform(next[i], self.is_varying(current[i]));
            Carried { current: current[i], init: inits[i], next }
        });
        let (carried, repeat) = (carried.collect(), self.conform(repeat, false));
        let body = self.leave();
        let depth = self.frames.len() - 1;
        let origin = Origin { depth: depth as u32, serial: self.frames[depth].serial, expr: None };
        current.iter().for_each(|reg| self.origins[reg.index()] = origin);
        self.push(Stmt::Loop(Box::new(Loop { carried, body, repeat })));
    }

    /// A loop whose `body` maps the carried values to their next ones and to whether to go on.
    pub fn repeat(
        &mut self,
        inits: &[Reg],
        body: impl FnOnce(&mut Self, &[Reg]) -> (Regs, Reg),
    ) -> Regs {
        let current = self.begin_loop(inits);
        let (next, repeat) = body(self, &current);
        self.end_loop(inits, &current, &next, repeat);
        current
    }

    /// Opens one arm of a branch, which nothing is hoisted out of.
    pub fn begin_arm(&mut self) {
        self.enter(self.frames.len());
    }

    /// Closes the innermost arm.
    pub fn end_arm(&mut self, yields: &[Reg]) -> Arm {
        Arm { body: self.leave(), yields: yields.to_vec() }
    }

    /// Runs `then` if the uniform `condition` holds and `otherwise` if not, and gives what it yields.
    pub fn choose(&mut self, condition: Reg, mut then: Arm, mut otherwise: Arm) -> Regs {
        let depth = self.frames.len() - 1;
        let mut results = Vec::new();
        for i in 0..then.yields.len() {
            let varying = self.is_varying(then.yields[i]) || self.is_varying(otherwise.yields[i]);
            let ty = Ty { kind: self.kind(then.yields[i]), varying };
            for arm in [&mut then, &mut otherwise] {
                let given = arm.yields[i];
                if let Some(bits) = self.constant(given) {
                    arm.yields[i] = self.intern(ty, bits);
                } else if varying && !self.is_varying(given) {
                    arm.yields[i] = self.fresh(ty, depth + 1, None);
                    arm.body.push(Stmt::Let(arm.yields[i], Expr::Splat(given)));
                }
            }
            results.push(self.fresh(ty, depth, None));
        }
        let (condition, regs) = (self.conform(condition, false), Regs::from_slice(&results));
        self.push(Stmt::If(Box::new(If { condition, then, otherwise, results })));
        regs
    }

    /// What `then` gives if the uniform `condition` holds, and otherwise `defaults`.
    pub fn when(
        &mut self,
        condition: Reg,
        defaults: &[Reg],
        then: impl FnOnce(&mut Self) -> Regs,
    ) -> Regs {
        match self.constant(condition) {
            Some(0) => return Regs::from_slice(defaults),
            Some(_) => return then(self),
            None => self.begin_arm(),
        }
        let yields = then(self);
        let then = self.end_arm(&yields);
        self.choose(condition, then, Arm { body: Vec::new(), yields: defaults.to_vec() })
    }

    /// Builds `body` in line, but apart: nothing is hoisted out of it, nothing that it defines is
    /// used again, and its scratch memory is given back.
    pub fn scope(&mut self, body: impl FnOnce(&mut Self)) {
        let scratch = self.scratch;
        self.begin_arm();
        body(self);
        let mut statements = self.leave();
        self.scratch = scratch;
        self.loads.clear();
        let depth = self.frames.len() - 1;
        self.frames[depth].body.append(&mut statements);
    }

    fn enter(&mut self, floor: usize) {
        self.serials += 1;
        self.frames.push(Frame { body: Vec::new(), floor, serial: self.serials });
    }
}
