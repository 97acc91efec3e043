//! Classes of things that must be treated alike, inside control flow and around it.

use std::ops::Range;

use fusee_graph::{Node, Op, Value};

/// What is known of a class. The default is that nothing is.
pub(super) trait Fact: Copy + Default {
    /// What is known of two classes together.
    fn and(self, other: Self) -> Self;
}

/// Disjoint sets of numbers, each with a fact.
#[derive(Default)]
pub(super) struct Classes<F> {
    parents: Vec<usize>,
    facts: Vec<F>,
}

impl<F: Fact> Classes<F> {
    /// Adds this many members, each in a class of its own, and gives the number of the first.
    pub fn add(&mut self, count: usize) -> usize {
        let first = self.parents.len();
        self.parents.extend(first..first + count);
        self.facts.resize(first + count, F::default());
        first
    }

    /// Every member.
    pub fn members(&self) -> Range<usize> {
        0..self.parents.len()
    }

    /// The member that stands for the class of `member`.
    pub fn find(&mut self, mut member: usize) -> usize {
        while self.parents[member] != member {
            self.parents[member] = self.parents[self.parents[member]];
            member = self.parents[member];
        }
        member
    }

    pub fn fact(&mut self, member: usize) -> F {
        let class = self.find(member);
        self.facts[class]
    }

    pub fn note(&mut self, member: usize, fact: F) {
        let class = self.find(member);
        self.facts[class] = self.facts[class].and(fact);
    }

    pub fn join(&mut self, a: usize, b: usize) {
        let (a, b) = (self.find(a), self.find(b));
        self.parents[a] = b;
        self.note(b, self.facts[a]);
    }
}

/// The pairs `(outside, inside)` of values that are one tensor, at some time, for a loop or a
/// branch and its region at `position`.
pub(super) fn crossings(node: &Node, position: usize) -> impl Iterator<Item = (Value, Value)> {
    let (region, is_loop) = (&node.op.regions()[position], matches!(node.op, Op::While(_)));
    let is_condition = is_loop && position == 0;
    let given = node.args[usize::from(!is_loop)..].iter().copied().zip(region.parameters());
    let taken = node.results().zip(region.results()).filter(move |_| !is_condition);
    let carried = node.results().zip(region.parameters()).filter(move |_| is_loop);
    given.chain(taken).chain(carried).map(|(outside, &inside)| (outside, inside))
}
