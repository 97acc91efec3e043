//! The loads and stores of a step, with neighbours joined into vectors and tests as masks.

use fusee_graph::DType;

use super::walk::Spot;
use super::{Lowering, VARYING};
use crate::element::{self, Element};
use crate::index::Index;
use crate::lane::{Access, Mask, Regs};
use crate::tile::{AxisSet, Cell, Share, Store, members, set_of};

/// The most parts that one access may have.
const MAX_PARTS: usize = 16;

/// An element to be loaded or stored: its index, and the undecided tests that it depends on.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Request {
    tests: Vec<Index>,
    index: Index,
    rank: usize,
}

impl Lowering<'_> {
    /// What each spot of `axes` asks of `cell`, less those that ask nothing, in order of address.
    fn requests(
        &mut self,
        cell: &Cell,
        axes: AxisSet,
        spots: &[Spot],
        extra: &[Index],
        may_stray: bool,
    ) -> Vec<Request> {
        let mut requests = Vec::new();
        for (rank, spot) in spots.iter().enumerate() {
            let index = self.locate(&cell.index, spot);
            let (low, high) = self.atoms.bounds(&index);
            let mut tests = extra.to_vec();
            if !(may_stray && low >= 0 && high < self.tile.counts[cell.argument] as i64) {
                tests.extend(self.in_range(axes, spot));
                tests.extend(cell.guard.iter().map(|test| self.locate(test, spot)));
            }
            requests.extend(self.undecided(tests).map(|tests| Request { tests, index, rank }));
        }
        requests.sort_unstable();
        requests
    }

    /// The access that serves the first of `requests` and as many after it as lie next to it, and
    /// how many that is.
    fn access(&mut self, argument: usize, dtype: DType, requests: &[Request]) -> (Access, usize) {
        let Request { tests, index, .. } = &requests[0];
        let (storage, bytes) = (element::storage(dtype), dtype.size() as i64);
        let lane = self.lane.terms[0].0;
        let is_strided = index
            .terms
            .iter()
            .all(|&(atom, _)| atom == lane || self.atoms.atom_tags(atom) != VARYING);
        let stride =
            index.terms.iter().find(|term| is_strided && term.0 == lane).map_or(0, |term| term.1);

        let pointer = self.arguments[argument];
        let alignment =
            index.alignment((pointer.alignment() as i64 / bytes).max(1) as u32) as usize;
        let most = match self.schedule.vector_bytes as usize {
            0 => (stride.unsigned_abs() as usize).min(MAX_PARTS / storage.parts),
            vector => alignment.min(vector / bytes as usize),
        };
        let follows = |(n, next): &(usize, &Request)| {
            next.tests == *tests
                && next.index.terms == index.terms
                && next.index.constant == index.constant + *n as i64
        };
        let count =
            1 << requests.iter().take(most.max(1)).enumerate().take_while(follows).count().ilog2();

        let mut moving = Index { constant: 0, ..index.clone() };
        moving.terms.retain(|term| stride == 0 || term.0 != lane);
        let access = Access {
            index: (!moving.terms.is_empty())
                .then(|| self.index_reg(&moving, self.kind_for(&moving))),
            scale: bytes as u32,
            stride: stride * bytes,
            offset: pointer.offset as i64 + index.constant * bytes,
            align: alignment as u32 * bytes as u32,
            mask: self.mask(tests, stride != 0 || !is_strided),
            ..Access::new(pointer.base(self.b), storage.size)
        };
        (access, count)
    }

    fn mask(&mut self, tests: &[Index], varying: bool) -> Mask {
        let lane = [(self.lane.terms[0].0, -1)];
        let first =
            |test: &Index| (varying && test.terms[..] == lane).then(|| test.constant as u32 + 1);
        match tests.iter().map(first).collect::<Option<Vec<u32>>>() {
            Some(counts) => counts.into_iter().min().map_or(Mask::All, Mask::First),
            None => Mask::Where(self.condition(tests)),
        }
    }

    /// The whole aligned vector around the first of `rest`, if `all` the requests are as many as a
    /// vector holds and lie side by side, but astride two. Neighbouring shifts then share their loads.
    fn covering(
        &self,
        argument: usize,
        dtype: DType,
        rest: &[Request],
        all: &[Request],
    ) -> Option<Vec<Request>> {
        let length = self.schedule.vector_bytes as usize / dtype.size();
        let (Request { tests, index, .. }, first) = (&rest[0], &all[0].index);
        if all.len() != length || first.constant % length as i64 == 0 {
            return None;
        }
        let follows = |(n, next): (usize, &Request)| {
            next.tests == *tests && next.index == first.clone() + n as i64
        };
        let start = Index { constant: index.constant & -(length as i64), ..index.clone() };
        let is_astride = start.alignment(length as u32) as usize == length
            && self.arguments[argument].alignment() >= length * dtype.size()
            && self.tile.counts[argument].is_multiple_of(length)
            && all.iter().enumerate().all(follows);
        let request =
            |n| Request { tests: tests.clone(), index: start.clone() + n as i64, rank: 0 };
        is_astride.then(|| (0..length).map(request).collect())
    }

    /// The element of `cell` at each spot of `axes`; zero where there is none.
    pub(super) fn load(
        &mut self,
        cell: &Cell,
        dtype: DType,
        axes: AxisSet,
        stable: bool,
    ) -> Vec<Element> {
        let (storage, spots) = (element::storage(dtype), self.spots(axes));
        let requests = self.requests(cell, axes, &spots, &[], stable && !self.tile.in_place);
        let mut stored =
            vec![Regs::from_elem(self.b.bits(storage.kind, 0), storage.parts); spots.len()];
        let mut rest = &requests[..];
        while !rest.is_empty() {
            let vector = self.covering(cell.argument, dtype, rest, &requests).filter(|_| stable);
            let loading = vector.as_deref().unwrap_or(rest);
            let (mut access, count) = self.access(cell.argument, dtype, loading);
            access.read_only = self.read_only && stable;
            let parts = match stable {
                true => self.b.load_stable(storage.kind, count * storage.parts, access),
                false => self.b.load(storage.kind, count * storage.parts, access),
            };
            for (loaded, parts) in loading.iter().zip(parts.chunks(storage.parts)) {
                let is_loaded =
                    |next: &Request| next.index == loaded.index && next.tests == loaded.tests;
                if rest.first().is_some_and(is_loaded) {
                    stored[rest[0].rank] = parts.into();
                    rest = &rest[1..];
                }
            }
        }
        stored.iter().map(|parts| element::decode(self.b, dtype, parts)).collect()
    }

    /// The stores that stand within `depth` axes. All their values are computed before any is
    /// stored, since a result may overwrite an operand.
    pub(super) fn store_all(&mut self, depth: usize) {
        let tile = self.tile;
        let stores: Vec<&Store> = tile.stores.iter().filter(|store| store.depth == depth).collect();
        let Some(first) = stores.first() else { return };
        let axes = set_of(tile.domain[..depth].iter().copied());
        let spots = self.spots(axes);

        // Lanes and warps that no axis tells apart have equal values, and only the first stores.
        let tilings = &self.schedule.tilings;
        let [lanes, warps] = members(axes).fold([0, 0], |[lanes, warps], axis| {
            [lanes | tilings[axis].lanes.bits(), warps | tilings[axis].warps.bits()]
        });
        let mut tests = self.first_only(self.warp.clone(), (self.schedule.warps - 1) & !warps);
        if lanes != 0 {
            tests.extend(self.first_only(self.lane.clone(), (self.b.machine().width - 1) & !lanes));
        }
        // What is the same for the whole step is tested once, by a branch.
        let mut common: Vec<Index> = self.in_range(axes & !self.unrolled, &spots[0]).collect();
        let is_common = |test: &&Index| stores.iter().all(|store| store.cell.guard.contains(test));
        let unrolled = self.unrolled;
        let is_steady = |test: &&Index| tile.atoms.tags(test) & unrolled == 0;
        for test in first.cell.guard.iter().filter(is_common).filter(is_steady) {
            common.push(self.locate(test, &spots[0]));
        }
        common.extend(tests.iter().cloned());
        common.retain(|test| self.atoms.tags(test) != VARYING && self.schedule.peel);

        self.only_if(&common, |this| {
            stores.iter().for_each(|store| _ = this.elements(store.value));
            stores.iter().for_each(|store| this.store(store, axes, &spots, &tests));
        });
    }

    /// The tests that these `bits` of the number of a lane or warp are zero.
    fn first_only(&mut self, member: Index, mut bits: u32) -> Vec<Index> {
        let mut tests = Vec::new();
        while bits != 0 {
            let stride = 1 << bits.trailing_zeros();
            let share = Share { stride, count: 1 << (bits / stride).trailing_ones() };
            tests.push(-self.place(&member, share));
            bits &= !share.bits();
        }
        tests
    }

    fn store(&mut self, store: &Store, axes: AxisSet, spots: &[Spot], tests: &[Index]) {
        let dtype = self.tile.node(store.value).dtype;
        let requests = self.requests(&store.cell, axes, spots, tests, false);
        let mut rest = &requests[..];
        while !rest.is_empty() {
            let (access, count) = self.access(store.cell.argument, dtype, rest);
            let is_uniform =
                access.stride == 0 && access.operands().all(|reg| !self.b.is_varying(reg));
            let mut parts = Regs::new();
            for request in &rest[..count] {
                let element = self.element(store.value, &spots[request.rank]);
                parts.extend(element::encode(self.b, &element));
            }
            if is_uniform {
                parts.iter_mut().for_each(|part| *part = self.b.extract(*part, 0));
            }
            self.b.store(&parts, access);
            rest = &rest[count..];
        }
    }
}
