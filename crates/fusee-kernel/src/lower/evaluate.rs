//! The values of an expression at every spot of a step.
//!
//! An operation is emitted for all spots before the next one is, which interleaves their chains.

use std::rc::Rc;

use fusee_graph::{DType, Elementwise};
use smallvec::SmallVec;

use super::walk::Spot;
use super::{Known, Lowering, VARYING};
use crate::element::{self, Element};
use crate::index::Index;
use crate::lane::{Arm, Reg, Regs};
use crate::tile::{Expr, ExprId, members};

impl Lowering<'_> {
    pub(super) fn element(&mut self, id: ExprId, spot: &Spot) -> Element {
        self.elements(id)[self.rank(self.tile.node(id).axes, spot)].clone()
    }

    /// The values of an expression, if they were computed since its axes were last bound.
    pub(super) fn recall(&self, id: ExprId) -> Option<Rc<[Element]>> {
        let known = self.known[id.0 as usize].as_ref()?;
        members(self.tile.node(id).axes)
            .all(|axis| self.bindings[axis].time <= known.time)
            .then(|| known.elements.clone())
    }

    pub(super) fn remember(&mut self, id: ExprId, elements: Vec<Element>) -> Rc<[Element]> {
        let known = Known { elements: elements.into(), time: self.time };
        let elements = known.elements.clone();
        self.trail.push((id.0 as usize, self.known[id.0 as usize].replace(known)));
        elements
    }

    pub(super) fn elements(&mut self, id: ExprId) -> Rc<[Element]> {
        if let Some(known) = self.recall(id) {
            return known;
        }
        let node = self.tile.node(id);
        let elements = match &node.expr {
            Expr::Constant(scalar) => vec![element::constant(self.b, *scalar)],
            Expr::Position(index) => self.at_each_spot(id, |this, spot| {
                let index = this.locate(index, spot);
                let reg = this.index_reg(&index, this.kind_for(&index));
                element::from_index(this.b, reg, node.dtype)
            }),
            Expr::Load(cell) => self.load(cell, node.dtype, node.axes, true),
            Expr::Reload(cell) => self.load(cell, node.dtype, node.axes, false),
            Expr::Apply(op, args) => {
                let known = |&arg| (self.tile.node(arg).axes, self.elements(arg));
                let known: SmallVec<[_; 3]> = args.iter().map(known).collect();
                let mut operands = SmallVec::<[Element; 3]>::new();
                self.at_each_spot(id, |this, spot| {
                    operands.clear();
                    for (axes, elements) in &known {
                        operands.push(elements[this.rank(*axes, spot)].clone());
                    }
                    element::apply(this.b, *op, &operands)
                })
            }
            Expr::Within(tests, inside, outside) => self.within(id, tests, [*inside, *outside]),
            Expr::Folded(..) => {
                self.reduce_ready(node.folds);
                return self.recall(id).expect("a fold is computed once its axes are bound");
            }
        };
        self.remember(id, elements)
    }

    fn at_each_spot(
        &mut self,
        id: ExprId,
        mut value: impl FnMut(&mut Self, &Spot) -> Element,
    ) -> Vec<Element> {
        self.spots(self.tile.node(id).axes).iter().map(|spot| value(self, spot)).collect()
    }

    fn within(&mut self, id: ExprId, tests: &[Index], arms: [ExprId; 2]) -> Vec<Element> {
        let node = self.tile.node(id);
        let spots = self.spots(node.axes);
        let decide = |spot: &Spot| {
            let tests: Vec<Index> = tests.iter().map(|test| self.locate(test, spot)).collect();
            self.undecided(tests)
        };
        let outcomes: Vec<Option<Vec<Index>>> = spots.iter().map(decide).collect();
        let branches = |open: &&Vec<Index>| {
            node.size >= self.schedule.branch_work
                && !open.is_empty()
                && open.iter().all(|test| self.atoms.tags(test) != VARYING)
                && outcomes.iter().all(|other| *other == outcomes[0])
        };
        if let Some(open) = outcomes[0].as_ref().filter(branches) {
            let condition = self.condition(open);
            let opposite =
                if let [only] = &open[..] { self.undecided([-only.clone() - 1]) } else { None };
            let [then, otherwise] = [
                self.arm(arms[0], &spots, open),
                self.arm(arms[1], &spots, &opposite.unwrap_or_default()),
            ];
            let regs = self.b.choose(condition, then, otherwise);
            return regs
                .chunks(regs.len() / spots.len())
                .map(|regs| self.unpack(node.dtype, regs))
                .collect();
        }
        let choose = |(spot, outcome): (&Spot, &Option<Vec<Index>>)| match outcome {
            None => self.element(arms[1], spot),
            Some(open) if open.is_empty() => self.element(arms[0], spot),
            Some(open) => {
                let (inside, outside) = (self.element(arms[0], spot), self.element(arms[1], spot));
                let condition = self.condition(open);
                self.select(condition, inside, outside)
            }
        };
        spots.iter().zip(&outcomes).map(choose).collect()
    }

    fn arm(&mut self, id: ExprId, spots: &[Spot], facts: &[Index]) -> Arm {
        self.b.begin_arm();
        let yields = self.scoped(|this| {
            this.facts.extend_from_slice(facts);
            let pack = |spot| {
                let element = this.element(id, spot);
                this.pack(&element)
            };
            spots.iter().flat_map(pack).collect::<Vec<Reg>>()
        });
        self.b.end_arm(&yields)
    }

    pub(super) fn select(
        &mut self,
        condition: Reg,
        if_true: Element,
        if_false: Element,
    ) -> Element {
        element::apply(
            self.b,
            Elementwise::Select,
            &[Element::new(DType::Bool, [condition]), if_true, if_false],
        )
    }

    /// Registers that hold every bit of an element, at the least cost to what is usually done next.
    fn pack(&mut self, element: &Element) -> Regs {
        if element.dtype.is_narrow_float() {
            element::encode(self.b, element)
        } else {
            element.regs.clone()
        }
    }

    fn unpack(&mut self, dtype: DType, regs: &[Reg]) -> Element {
        if dtype.is_narrow_float() {
            element::decode(self.b, dtype, regs)
        } else {
            Element::new(dtype, regs.iter().copied())
        }
    }
}
