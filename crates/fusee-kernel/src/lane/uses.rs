//! Which registers statements read, and the removal of statements that nothing needs.

use super::{Access, Reg, Stmt};

impl Stmt {
    /// Calls `read` with each register that the statement reads, at the ends of its blocks too.
    fn for_each_operand(&self, mut read: impl FnMut(Reg)) {
        match self {
            Stmt::Let(_, expr) => expr.operands().into_iter().for_each(read),
            Stmt::Load(_, access) | Stmt::Ticket(_, access) | Stmt::Increment(access) => {
                access.operands().for_each(read)
            }
            Stmt::Store(parts, access) => {
                access.operands().chain(parts.iter().copied()).for_each(read)
            }
            Stmt::Multiply(product) => product.operands().for_each(read),
            Stmt::MultiplyInWarp(product) => product.operands().for_each(read),
            Stmt::Fetch(accesses) => accesses.iter().flat_map(Access::operands).for_each(read),
            Stmt::Loop(repeated) => {
                read(repeated.repeat);
                repeated.carried.iter().flat_map(|value| [value.init, value.next]).for_each(read);
            }
            Stmt::If(branch) => {
                read(branch.condition);
                branch.then.yields.iter().chain(&branch.otherwise.yields).copied().for_each(read);
            }
            Stmt::Arrive | Stmt::WarpBarrier | Stmt::Barrier | Stmt::Call(_) => {}
        }
    }

    /// Calls `visit` with each block that the statement holds.
    pub(super) fn for_each_block(&mut self, mut visit: impl FnMut(&mut Vec<Stmt>)) {
        match self {
            Stmt::Loop(repeated) => visit(&mut repeated.body),
            Stmt::If(branch) => {
                visit(&mut branch.then.body);
                visit(&mut branch.otherwise.body);
            }
            _ => {}
        }
    }

    /// Whether the statement does more than define registers that are not `used`. Products on matrix
    /// units always stay.
    fn is_needed(&self, used: &[bool]) -> bool {
        let is_used = |reg: &Reg| used[reg.index()];
        match self {
            Stmt::Let(reg, _) => is_used(reg),
            Stmt::Load(parts, _) => parts.iter().any(is_used),
            Stmt::Loop(repeated) => {
                repeated.carried.iter().any(|value| is_used(&value.current)) || self.has_effects()
            }
            Stmt::If(branch) => branch.results.iter().any(is_used) || self.has_effects(),
            _ => true,
        }
    }

    fn has_effects(&self) -> bool {
        match self {
            Stmt::Let(..) | Stmt::Load(..) | Stmt::Multiply(_) | Stmt::MultiplyInWarp(_) => false,
            Stmt::Store(..) | Stmt::Fetch(_) | Stmt::Ticket(..) => true,
            Stmt::Arrive | Stmt::Barrier | Stmt::Call(_) => true,
            Stmt::Increment(_) | Stmt::WarpBarrier => true,
            Stmt::Loop(repeated) => repeated.body.iter().any(Stmt::has_effects),
            Stmt::If(branch) => {
                branch.then.body.iter().chain(&branch.otherwise.body).any(Stmt::has_effects)
            }
        }
    }
}

/// Adds to `uses` how often `block` reads each register.
pub(super) fn count(block: &mut [Stmt], uses: &mut [u32]) {
    for stmt in block {
        stmt.for_each_operand(|reg| uses[reg.index()] += 1);
        stmt.for_each_block(|block| count(block, uses));
    }
}

/// Drops the statements of `block` that only define registers which are not `used`, and marks the
/// registers that the others read.
pub(super) fn drop_unneeded(block: &mut Vec<Stmt>, used: &mut [bool]) {
    block.reverse();
    block.retain_mut(|stmt| {
        let is_needed = stmt.is_needed(used);
        if is_needed {
            stmt.for_each_operand(|reg| used[reg.index()] = true);
            stmt.for_each_block(|block| drop_unneeded(block, used));
        }
        is_needed
    });
    block.reverse();
}
