//! Reductions: along loops, then across lanes, then across warps, always in one order.

use fusee_graph::{Binary, DType, Elementwise};

use super::Lowering;
use super::walk::Spot;
use crate::combiner::{self, Step};
use crate::element::{self, Element};
use crate::index::Index;
use crate::lane::{Access, Base, Builder, Reg, Shuffle};
use crate::tile::{AxisSet, Combiner, Fold, Share, members, set_of};

/// A reduction this short overlaps with the next, so more chains would only add their merging.
const MOST_IN_ONE_CHAIN: f64 = 9.0;

/// One element for each component of a fold.
pub(super) type Tuple = Vec<Element>;

impl Lowering<'_> {
    /// Computes those of the reductions in `wanted` whose axes are bound. Those that run along the
    /// same axes, and do not depend on each other, share a loop.
    pub(super) fn reduce_ready(&mut self, wanted: u64) {
        let tile = self.tile;
        let result = |fold: usize| tile.node(tile.folds[fold].results[0]);
        let is_due = |&fold: &usize| {
            !tile.folds[fold].running
                && result(fold).axes & !self.bound == 0
                && self.recall(tile.folds[fold].results[0]).is_none()
        };
        let mut due = set_of(members(wanted).filter(is_due));
        while let Some(first) = members(due).next() {
            let joins = |&fold: &usize| {
                result(fold).folds & due == 1 << fold
                    && tile.folds[fold].along == tile.folds[first].along
            };
            let together: Vec<usize> = members(due).filter(joins).collect();
            together.iter().for_each(|fold| due &= !(1 << fold));
            self.reduce(&together.iter().map(|&fold| &tile.folds[fold]).collect::<Vec<_>>(), None);
        }
    }

    /// Computes those of the reductions in `wanted` that run along the innermost axis of the
    /// domain, in one loop with all that stands within that axis. Says whether there were any.
    pub(super) fn tally(&mut self, wanted: u64) -> bool {
        let tile = self.tile;
        let is_sum = |&fold: &usize| {
            tile.folds[fold].along == tile.domain[tile.domain.len() - 1..]
                && self.recall(tile.folds[fold].results[0]).is_none()
        };
        let sums = set_of(members(wanted).filter(is_sum));
        if sums != 0 {
            let folds: Vec<&Fold> = members(sums).map(|fold| &tile.folds[fold]).collect();
            self.reduce(&folds, Some(wanted & !sums));
        }
        sums != 0
    }

    pub(super) fn axes_of(&self, fold: &Fold) -> AxisSet {
        self.tile.node(fold.results[0]).axes
    }

    /// In a tally, each step also computes the reductions `within` it, and makes its stores.
    fn reduce(&mut self, folds: &[&Fold], within: Option<u64>) {
        let (along, tilings) = (&folds[0].along, &self.schedule.tilings);
        let spots: Vec<Vec<Spot>> =
            folds.iter().map(|fold| self.spots(self.axes_of(fold))).collect();
        let points: u32 =
            along.iter().map(|&axis| tilings[axis].run * tilings[axis].unroll).product();
        let components: usize =
            folds.iter().zip(&spots).map(|(fold, spots)| fold.starts.len() * spots.len()).sum();
        let set = folds[0].along_set();
        let most = if self.tile.points(set) <= MOST_IN_ONE_CHAIN { 1 } else { points as usize };
        let chains = (self.schedule.chains / components).clamp(1, most);

        let mut state = Vec::new();
        for (fold, spots) in folds.iter().zip(&spots) {
            for spot in spots {
                let start = self.start(fold, spot, self.has_lanes(set | self.axes_of(fold)));
                (0..chains).for_each(|_| state.extend(&start));
            }
        }
        let state = self.walk_all(along, state, &mut |this, state| {
            let (mut given, mut next) = (state.into_iter(), Vec::new());
            this.reduce_ready(within.unwrap_or(0));
            for (fold, spots) in folds.iter().zip(&spots) {
                let mut partials: Vec<Tuple> =
                    (0..spots.len() * chains).map(|_| this.take(fold, &mut given)).collect();
                this.accumulate(fold, set, spots, &mut partials);
                next.extend(partials.iter().flatten().flat_map(|element| element.regs.clone()));
            }
            if within.is_some() {
                this.store_all(this.tile.domain.len());
            }
            next
        });

        let mut given = state.into_iter();
        let lanes = along.iter().fold(0, |bits, &axis| bits | tilings[axis].lanes.bits());
        let mut totals: Vec<Vec<Tuple>> = Vec::new();
        for (fold, spots) in folds.iter().zip(&spots) {
            let total = |_| {
                let partials: Vec<Tuple> =
                    (0..chains).map(|_| self.take(fold, &mut given)).collect();
                let total = self.merge_all(fold, partials);
                self.across_lanes(fold, total, lanes)
            };
            totals.push(spots.iter().map(total).collect());
        }
        for &axis in along.iter().filter(|&&axis| tilings[axis].warps.count > 1) {
            self.across_warps(folds, &mut totals, tilings[axis].warps);
        }
        folds.iter().zip(totals).for_each(|(fold, totals)| self.publish(fold, &totals));
    }

    fn walk_all(
        &mut self,
        axes: &[usize],
        state: Vec<Reg>,
        body: &mut dyn FnMut(&mut Self, Vec<Reg>) -> Vec<Reg>,
    ) -> Vec<Reg> {
        match axes.split_first() {
            Some((&axis, inner)) => {
                self.walk(axis, state, &mut |this, state| this.walk_all(inner, state, body))
            }
            None => body(self, state),
        }
    }

    /// The registers that a partial result starts from.
    pub(super) fn start(&mut self, fold: &Fold, spot: &Spot, varying: bool) -> Vec<Reg> {
        let regs: Vec<Reg> =
            fold.starts.iter().flat_map(|&start| self.element(start, spot).regs).collect();
        regs.into_iter().map(|reg| if varying { self.b.splat(reg) } else { reg }).collect()
    }

    /// The next partial result among carried registers.
    pub(super) fn take(&self, fold: &Fold, regs: &mut impl Iterator<Item = Reg>) -> Tuple {
        let dtypes = fold.results.iter().map(|&result| self.tile.node(result).dtype);
        dtypes
            .map(|dtype| Element::new(dtype, regs.by_ref().take(element::storage(dtype).parts)))
            .collect()
    }

    pub(super) fn publish(&mut self, fold: &Fold, tuples: &[Tuple]) {
        for (component, &result) in fold.results.iter().enumerate() {
            self.remember(result, tuples.iter().map(|tuple| tuple[component].clone()).collect());
        }
    }

    pub(super) fn operands(&mut self, fold: &Fold, spot: &Spot) -> Tuple {
        fold.operands.iter().map(|&operand| self.element(operand, spot)).collect()
    }

    /// Combines the points of one step `along` the fold into the partial results of each spot.
    fn accumulate(&mut self, fold: &Fold, along: AxisSet, spots: &[Spot], partials: &mut [Tuple]) {
        let chains = partials.len() / spots.len();
        for (number, point) in self.spots(along).iter().enumerate() {
            let Some(tests) = self.undecided(self.in_range(along, point)) else { continue };
            let exists = self.condition(&tests);
            for (rank, spot) in spots.iter().enumerate() {
                let spot = members(along)
                    .fold(spot.clone(), |spot, axis| spot.with(axis, point.along(axis)));
                let (operands, partial) =
                    (self.operands(fold, &spot), &mut partials[rank * chains + number % chains]);
                let combined = match (&fold.combiner, &operands[..]) {
                    (Combiner::Products, [x, y]) => vec![multiply_add(self.b, x, y, &partial[0])],
                    _ => merge(self.b, fold, partial, &operands),
                };
                *partial = self.select_tuple(exists, combined, partial);
            }
        }
    }

    pub(super) fn select_tuple(
        &mut self,
        condition: Reg,
        if_true: Tuple,
        if_false: &[Element],
    ) -> Tuple {
        if_true
            .into_iter()
            .zip(if_false)
            .map(|(x, y)| self.select(condition, x, y.clone()))
            .collect()
    }

    pub(super) fn extract_tuple(&mut self, tuple: &[Element], lane: u32) -> Tuple {
        map_regs(tuple, |reg| self.b.extract(reg, lane))
    }

    /// Combines neighbours, and then their results, until one is left.
    pub(super) fn merge_all(&mut self, fold: &Fold, mut tuples: Vec<Tuple>) -> Tuple {
        while tuples.len() > 1 {
            let pair = |pair: &[Tuple]| {
                if let [a, b] = pair { merge(self.b, fold, a, b) } else { pair[0].clone() }
            };
            tuples = tuples.chunks(2).map(pair).collect();
        }
        tuples.swap_remove(0)
    }

    /// Combines the lanes whose numbers differ in `bits`.
    fn across_lanes(&mut self, fold: &Fold, mut tuple: Tuple, bits: u32) -> Tuple {
        for bit in members(bits.into()) {
            let other = map_regs(&tuple, |reg| self.b.shuffle(Shuffle::Xor(1 << bit), reg));
            tuple = merge(self.b, fold, &tuple, &other);
        }
        if self.has_lanes(self.axes_of(fold)) { tuple } else { self.extract_tuple(&tuple, 0) }
    }

    /// Combines the totals of the warps of a share, through scratch memory.
    fn across_warps(&mut self, folds: &[&Fold], totals: &mut [Vec<Tuple>], share: Share) {
        let (width, first) = (self.b.machine().width, self.first_warp(share));
        let mut left = Vec::new();
        for (fold, totals) in folds.iter().zip(totals) {
            let lanes = if self.has_lanes(self.axes_of(fold)) { width } else { 1 };
            for total in totals {
                let areas = self.areas(total, lanes);
                self.leave(&areas, total);
                left.push((fold, total, areas));
            }
        }
        self.b.barrier();
        for (fold, total, areas) in left {
            *total = self.gather_warps(fold, &areas, share, &first);
        }
        if self.loops > 0 {
            self.b.barrier();
        }
    }

    /// Combines what the warps of a share, from the `first` on, have left in `areas`.
    fn gather_warps(&mut self, fold: &Fold, areas: &[Area], share: Share, first: &Index) -> Tuple {
        let read = |this: &mut Self, place: Index| {
            this.collect(areas, &(place * share.stride.into() + first))
        };
        if areas[0].lanes == 1 && share.count <= self.b.machine().width {
            // Each lane reads one warp's total.
            let lanes = Share { count: share.count, stride: 1 };
            let place = self.place(&self.lane.clone(), lanes);
            let spread = read(self, place);
            self.across_lanes(fold, spread, lanes.bits())
        } else {
            let each = (0..share.count).map(|place| read(self, i64::from(place).into())).collect();
            self.merge_all(fold, each)
        }
    }

    /// The first of the warps that make up a share with this one.
    pub(super) fn first_warp(&mut self, share: Share) -> Index {
        let warp = self.warp.clone();
        -(self.place(&warp, share) * share.stride.into()) + &warp
    }

    /// Scratch memory in which this many `lanes` of each warp can leave a tuple `like` this one.
    pub(super) fn areas(&mut self, like: &[Element], lanes: u32) -> Vec<Area> {
        let area = |&Element { dtype, .. }: &Element| {
            let offset = self.b.reserve(self.schedule.warps * lanes * dtype.size() as u32);
            Area { offset, lanes, dtype }
        };
        like.iter().map(area).collect()
    }

    /// Leaves this warp's `tuple` in `areas`.
    pub(super) fn leave(&mut self, areas: &[Area], tuple: &[Element]) {
        for (&area, element) in areas.iter().zip(tuple) {
            let parts = element::encode(self.b, element);
            let access = self.scratch(area, &self.warp.clone());
            self.b.store(&parts, access);
        }
    }

    /// What `warp` left in `areas`.
    pub(super) fn collect(&mut self, areas: &[Area], warp: &Index) -> Tuple {
        let load = |&area: &Area| {
            let (storage, access) = (element::storage(area.dtype), self.scratch(area, warp));
            let parts = self.b.load(storage.kind, storage.parts, access);
            element::decode(self.b, area.dtype, &parts)
        };
        areas.iter().map(load).collect()
    }

    /// The access to what `warp` left in `area`.
    fn scratch(&mut self, area: Area, warp: &Index) -> Access {
        let (index, bytes) = (warp.clone() * area.lanes.into(), area.dtype.size() as u32);
        Access {
            index: Some(self.index_reg(&index, self.kind_for(&index))),
            scale: bytes,
            stride: if area.lanes > 1 { bytes.into() } else { 0 },
            offset: area.offset,
            align: bytes,
            ..Access::new(Base::Scratch, element::storage(area.dtype).size)
        }
    }
}

/// Scratch memory with `lanes` elements for each warp.
#[derive(Clone, Copy)]
pub(super) struct Area {
    offset: i64,
    lanes: u32,
    dtype: DType,
}

pub(super) fn map_regs(tuple: &[Element], mut map: impl FnMut(Reg) -> Reg) -> Tuple {
    tuple
        .iter()
        .map(|element| Element::new(element.dtype, element.regs.iter().map(|&reg| map(reg))))
        .collect()
}

fn binary(b: &mut Builder, op: Binary, x: &Element, y: &Element) -> Element {
    element::apply(b, Elementwise::Binary(op), &[x.clone(), y.clone()])
}

fn multiply_add(b: &mut Builder, x: &Element, y: &Element, sum: &Element) -> Element {
    if sum.dtype.is_float() {
        return element::apply(b, Elementwise::Fma, &[x.clone(), y.clone(), sum.clone()]);
    }
    let product = binary(b, Binary::Mul, x, y);
    binary(b, Binary::Add, sum, &product)
}

/// Combines two partial results.
pub(super) fn merge(b: &mut Builder, fold: &Fold, earlier: &[Element], later: &[Element]) -> Tuple {
    match &fold.combiner {
        Combiner::Monoid(op) => vec![binary(b, *op, &earlier[0], &later[0])],
        Combiner::Products => vec![binary(b, Binary::Add, &earlier[0], &later[0])],
        Combiner::Region(region) => {
            combiner::apply(region, &[earlier, later].concat(), |step| match step {
                Step::Constant(scalar) => element::constant(b, scalar),
                Step::Apply(op, operands, _) => element::apply(b, op, operands),
            })
        }
    }
}
