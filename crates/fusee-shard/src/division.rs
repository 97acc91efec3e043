//! Shares out the factors of one operation among the axes of a mesh.

use std::sync::Arc;

use fusee_graph::Axis;

use crate::axes::{after, free, merged, split};
use crate::layout::Layout;
use crate::rules::{Kind, Rule};

/// The axes that cut each factor of a rule. No axis cuts two.
#[derive(PartialEq)]
pub(crate) struct Division {
    axes: Vec<Vec<Axis>>,
    pub mesh: Arc<[usize]>,
}

impl Division {
    /// The division that suits some tensors of `rule`, each given with its position and layout.
    /// Where they disagree, the earlier prevails.
    pub fn following<'a>(
        rule: &Rule,
        tensors: impl IntoIterator<Item = (usize, &'a Layout)>,
    ) -> Division {
        let mut axes = vec![Vec::new(); rule.factors.len()];
        let mut mesh = None;
        for (tensor, layout) in tensors.into_iter().filter(|(_, layout)| !layout.is_whole()) {
            if *mesh.get_or_insert(&layout.mesh) != &layout.mesh {
                continue;
            }
            let dims = rule.tensors[tensor].iter().zip(&layout.cuts);
            for (factor, wanted) in dims.flat_map(|(factors, cut)| rule.share_out(factors, cut)) {
                let (extent, kind) = rule.factors[factor];
                if let Some(further) = after(&wanted, &axes[factor]).filter(|_| kind != Kind::Whole)
                {
                    let longer = [axes[factor].clone(), free(&further, &axes.concat())].concat();
                    axes[factor] = merged(split(&longer, extent).0);
                }
            }
        }
        Division::of(rule, axes, mesh.cloned().unwrap_or_default())
    }

    /// This division, in which the axes of a tensor's `layout` that cut nothing now cut another of
    /// its dimensions. An all-to-all then keeps the work divided, where a gather would not.
    pub fn rerouted(&self, rule: &Rule, tensor: usize, layout: &Layout) -> Division {
        let mut axes = self.axes.clone();
        for cut in layout.cuts.iter().filter(|_| layout.mesh == self.mesh) {
            let idle = free(cut, &axes.concat());
            let fits = |&&factor: &&usize| {
                let (extent, kind) = rule.factors[factor];
                let count = Axis::count(&axes[factor]) * Axis::count(&idle);
                kind == Kind::Kept && extent.is_multiple_of(count)
            };
            if let Some(&factor) =
                rule.tensors[tensor].iter().filter_map(|all| all.first()).find(fits)
            {
                axes[factor] = merged([&axes[factor][..], &idle].concat());
            }
        }
        Division::of(rule, axes, Arc::clone(&self.mesh))
    }

    /// As much of `axes` as can be.
    fn of(rule: &Rule, mut axes: Vec<Vec<Axis>>, mesh: Arc<[usize]>) -> Division {
        // A tile is a run of its dimension, so a factor is cut only if those before it are used up.
        while let Some(factor) = rule.tensors.iter().flatten().find_map(|factors| {
            let full = |&&factor: &&usize| Axis::count(&axes[factor]) == rule.factors[factor].0;
            factors.iter().skip_while(full).skip(1).find(|&&factor| !axes[factor].is_empty())
        }) {
            axes[*factor].clear();
        }
        Division { axes, mesh }
    }

    /// The number of different pieces of work.
    pub fn pieces(&self) -> usize {
        Axis::count(&self.axes.concat())
    }

    /// The axes along which devices get partial results.
    pub fn partial(&self, rule: &Rule) -> Vec<Axis> {
        let factors = self.axes.iter().zip(&rule.factors);
        factors
            .filter(|(_, factor)| factor.1 == Kind::Combined)
            .flat_map(|f| f.0)
            .copied()
            .collect()
    }

    /// How the rule's tensor at this position is cut, given the axes of its `terms`.
    pub fn layout(&self, rule: &Rule, tensor: usize, terms: Vec<Axis>) -> Layout {
        let dims = rule.tensors[tensor].iter();
        let cuts =
            dims.map(|factors| factors.iter().flat_map(|&f| &self.axes[f]).copied().collect());
        Layout::new(cuts, terms, &self.mesh)
    }
}
