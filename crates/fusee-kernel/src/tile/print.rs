//! The text forms of a tile program and of a schedule.
//!
//! Axes are written `a0`, expressions `e0` and the kernel's arguments `#0`.

use std::fmt::{self, Formatter};

use fusee_graph::Elementwise;

use super::{Cell, Combiner, Expr, ExprId, Fold, Schedule, Share, Tile, Tiling, Variable};
use crate::index::{Atom, Index, Meaning};

impl fmt::Display for ExprId {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "e{}", self.0)
    }
}

impl fmt::Display for Tile {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for (number, axis) in self.axes.iter().enumerate() {
            writeln!(f, "axis a{number} < {}: {:?}", axis.extent, axis.role)?;
        }
        for (number, node) in self.nodes.iter().enumerate() {
            writeln!(f, "e{number}: {} = {}", node.dtype, self.expr_text(&node.expr))?;
        }
        for store in &self.stores {
            let (within, cell) = (axes(&self.domain[..store.depth]), self.cell_text(&store.cell));
            writeln!(f, "for ({within}) store {} to {cell}", store.value)?;
        }
        Ok(())
    }
}

impl Tile {
    fn expr_text(&self, expr: &Expr) -> String {
        match expr {
            Expr::Constant(scalar) => format!("{scalar:?}"),
            Expr::Position(index) => self.index_text(index),
            Expr::Load(cell) => format!("load {}", self.cell_text(cell)),
            Expr::Reload(cell) => format!("reload {}", self.cell_text(cell)),
            Expr::Apply(Elementwise::Compare(relation), args) => {
                format!("{}({})", relation.name(), list(args))
            }
            Expr::Apply(op, args) => format!("{}({})", op.name(), list(args)),
            Expr::Within(tests, inside, outside) => {
                format!("{inside} if {} else {outside}", self.tests_text(tests))
            }
            Expr::Folded(fold, 0) => fold_text(&self.folds[*fold]),
            Expr::Folded(fold, component) => {
                format!("component {component} of {}", self.folds[*fold].results[0])
            }
        }
    }

    fn cell_text(&self, cell: &Cell) -> String {
        let element = format!("#{}[{}]", cell.argument, self.index_text(&cell.index));
        match &cell.guard[..] {
            [] => element,
            tests => format!("{element} if {}", self.tests_text(tests)),
        }
    }

    fn tests_text(&self, tests: &[Index]) -> String {
        let each = tests.iter().map(|test| format!("{} >= 0", self.index_text(test)));
        each.collect::<Vec<_>>().join(" and ")
    }

    fn index_text(&self, index: &Index) -> String {
        let term = |&(atom, coefficient): &(Atom, i64)| match coefficient {
            1 => self.atom_text(atom),
            -1 => format!("-{}", self.atom_text(atom)),
            _ => format!("{coefficient}*{}", self.atom_text(atom)),
        };
        let mut terms: Vec<String> = index.terms.iter().map(term).collect();
        if index.constant != 0 || terms.is_empty() {
            terms.push(index.constant.to_string());
        }
        terms.join(" + ").replace("+ -", "- ")
    }

    fn atom_text(&self, atom: Atom) -> String {
        match self.atoms.meaning(atom) {
            Meaning::Variable(Variable::Axis(axis), _) => format!("a{axis}"),
            Meaning::Variable(Variable::Clamped(data), max) => format!("clamped({data}, {max})"),
            Meaning::Variable(Variable::Bounded(data), max) => format!("bounded({data}, {max})"),
            Meaning::Quotient(dividend, by) => format!("div({}, {by})", self.index_text(dividend)),
            Meaning::Remainder(dividend, by) => format!("rem({}, {by})", self.index_text(dividend)),
        }
    }
}

fn fold_text(fold: &Fold) -> String {
    let combiner = match &fold.combiner {
        Combiner::Monoid(op) => op.name(),
        Combiner::Products => "products",
        Combiner::Region(_) => "combiner",
    };
    let kind = if fold.running { "scan" } else { "fold" };
    let (operands, starts, along) = (list(&fold.operands), list(&fold.starts), axes(&fold.along));
    format!("{kind} {combiner}({operands}) from ({starts}) along ({along})")
}

fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

fn axes(axes: &[usize]) -> String {
    list(axes.iter().map(|axis| format!("a{axis}")))
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Schedule { tilings, warps, peel, chains, vector_bytes, branch_work, index } = self;
        writeln!(
            f,
            "schedule warps={warps} peel={peel} chains={chains} vector_bytes={vector_bytes} \
             branch_work={branch_work} index={index:?}"
        )?;
        tilings.iter().enumerate().try_for_each(|(axis, tiling)| writeln!(f, "  a{axis}: {tiling}"))
    }
}

/// Only what differs from [`Tiling::SERIAL`].
impl fmt::Display for Tiling {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let share = |name, Share { count, stride }| match (count, stride) {
            (1, _) => None,
            (_, 1) => Some(format!("{name}={count}")),
            _ => Some(format!("{name}={count} by {stride}")),
        };
        let levels = [
            (self.run > 1).then(|| format!("run={}", self.run)),
            share("lanes", self.lanes),
            share("warps", self.warps),
            (self.unroll > 1).then(|| format!("unroll={}", self.unroll)),
            (self.steps < usize::MAX).then(|| format!("steps={}", self.steps)),
        ];
        let levels = list(levels.into_iter().flatten());
        f.write_str(if levels.is_empty() { "serial" } else { &levels })
    }
}
