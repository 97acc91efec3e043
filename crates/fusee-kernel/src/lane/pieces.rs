//! Lets a warp skip the costly piece of a piecewise function when none of its lanes lies in it.

use rustc_hash::FxHashMap;

use super::{Arm, Binary, Expr, Function, If, Kind, Reg, RegInfo, Stmt, Ty};

/// A vote and a branch pay for skipping this many operations.
const COSTLY: usize = 16;
/// A choice with less than this on its other side guards a special case, so the costly side is the
/// usual one.
const SUBSTANTIAL: usize = 4;
/// Bounds the search from each choice.
const LARGEST: usize = 256;

impl Function {
    /// Puts each costly piece of a choice under a branch. No value changes.
    pub fn skip_unneeded_pieces(&mut self) {
        let mut uses = vec![0; self.regs.len()];
        super::uses::count(&mut self.body, &mut uses);
        Skipper { regs: &mut self.regs, uses }.block(&mut self.body);
    }
}

/// The expressions of a block that have not moved, each with its position.
type Definitions = FxHashMap<Reg, (usize, Expr)>;

struct Skipper<'a> {
    regs: &'a mut Vec<RegInfo>,
    uses: Vec<u32>,
}

impl Skipper<'_> {
    fn block(&mut self, block: &mut Vec<Stmt>) {
        let mut defined = Definitions::default();
        let mut stmts: Vec<Option<Stmt>> = Vec::with_capacity(block.len());
        for mut stmt in block.drain(..) {
            match &mut stmt {
                Stmt::Let(reg, expr) => match self.branch(*reg, *expr, &mut defined, &mut stmts) {
                    Some(branch) => stmt = Stmt::If(Box::new(branch)),
                    None => _ = defined.insert(*reg, (stmts.len(), *expr)),
                },
                other => other.for_each_block(|block| self.block(block)),
            }
            stmts.push(Some(stmt));
        }
        block.extend(stmts.into_iter().flatten());
    }

    /// If `expr` chooses between pieces, the branch that gives `result`. The costly piece moves into
    /// it from `stmts`, and the vote is added to them.
    fn branch(
        &mut self,
        result: Reg,
        expr: Expr,
        defined: &mut Definitions,
        stmts: &mut Vec<Option<Stmt>>,
    ) -> Option<If> {
        let Expr::Select(mut needed, if_true, if_false) = expr else { return None };
        let mask = self.regs[needed.index()].ty;
        let [a, b] = [if_true, if_false].map(|arm| self.piece(arm, defined));
        if !mask.varying || a.len().min(b.len()) < SUBSTANTIAL || a.len().max(b.len()) < COSTLY {
            return None;
        }
        let (mut piece, cheap) = if a.len() > b.len() { (a, if_false) } else { (b, if_true) };
        if cheap == if_true {
            let (all, opposite) = (self.fresh(mask, Some(1)), self.fresh(mask, None));
            stmts.push(Some(Stmt::Let(opposite, Expr::Binary(Binary::Xor, needed, all))));
            needed = opposite;
        }
        let condition = self.fresh(Ty { kind: Kind::Bool, varying: false }, None);
        stmts.push(Some(Stmt::Let(condition, Expr::Any(needed))));

        piece.sort_unstable_by_key(|reg| defined[reg].0);
        let take = |reg| stmts[defined.remove(&reg)?.0].take();
        let mut body: Vec<Stmt> = piece.into_iter().filter_map(take).collect();
        let chosen = self.fresh(self.regs[result.index()].ty, None);
        body.push(Stmt::Let(chosen, expr));
        let then = Arm { body, yields: vec![chosen] };
        let otherwise = Arm { body: Vec::new(), yields: vec![cheap] };
        Some(If { condition, then, otherwise, results: vec![result] })
    }

    /// The registers that are computed only for one use of `root`.
    fn piece(&self, root: Reg, defined: &Definitions) -> Vec<Reg> {
        let (mut piece, mut pending) = (Vec::new(), vec![root]);
        let mut met: FxHashMap<Reg, u32> = FxHashMap::default();
        while let Some(reg) = pending.pop().filter(|_| piece.len() < LARGEST) {
            let Some((_, expr)) = defined.get(&reg) else { continue };
            let times = met.entry(reg).or_default();
            *times += 1;
            if *times == self.uses[reg.index()] {
                piece.push(reg);
                pending.extend(expr.operands());
            }
        }
        piece
    }

    fn fresh(&mut self, ty: Ty, constant: Option<u64>) -> Reg {
        self.regs.push(RegInfo { ty, constant });
        Reg(self.regs.len() as u32 - 1)
    }
}
