//! Work that is done a lane at a time: operations and accesses that have no vector instruction, and
//! accesses that move a row for each lane and transpose in registers.

use fusee_kernel::lane::{Access, Kind, Mask};
use smallvec::SmallVec;

use super::build::{Draft, op};
use super::{Parts, Selector, X86, varying};
use crate::code::Value;
use crate::select::{Address, Processor, Registers, Shape};
use crate::x86::Length;
use crate::x86::table::*;

/// The instructions that put an element in sixteen bytes, and take one out, by its size's logarithm.
pub(super) static INSERT: [&Row; 4] = [&VPINSRB, &VPINSRW, &VPINSRD, &VPINSRQ];
pub(super) static EXTRACT: [&Row; 4] = [&VPEXTRB, &VPEXTRW, &VPEXTRD, &VPEXTRQ];

/// How to find the memory of each lane of an access.
#[derive(Clone, Copy)]
pub(super) struct Lanes {
    start: Address,
    stride: i64,
    /// The varying indices in the frame, their kind and their scale.
    indices: Option<(Address, Kind, u32)>,
    /// A bit for each lane that takes part, and where the others go instead.
    masked: Option<(Value, Value)>,
}

impl Selector<'_> {
    /// Puts a varying value in the frame, where its lanes can be read one by one.
    pub(super) fn spread(&mut self, parts: Parts) -> Address {
        let start = self.stage(2 * self.full() as usize);
        for (number, part) in (0..).zip(parts).filter(|(_, part)| part.exists()) {
            let address = start.plus(number * self.full() as i64);
            self.put(op(&VMOVUPS_OUT, self.full()).third(part).at(address));
        }
        start
    }

    /// The bits of one lane of a value that was spread.
    pub(super) fn lane_of(&mut self, spread: Address, length: Length, lane: usize) -> Value {
        self.put(op(&MOV, length).at(spread.plus(lane as i64 * length as i64)))
    }

    /// The varying value whose lanes have the bits of the general registers that `make` gives.
    pub(super) fn collect(
        &mut self,
        kind: Kind,
        mut make: impl FnMut(&mut Self, usize) -> Value,
    ) -> Parts {
        let size = kind.bits() as usize / 8;
        let each = self.full() as usize / size;
        self.each(varying(kind), |s, i| {
            s.assemble(size, each, |s, draft, lane| draft.second(make(s, i * each + lane)))
        })
    }

    /// A register of `count` elements and then zeros. `source` gives each to its instruction.
    fn assemble(
        &mut self,
        size: usize,
        count: usize,
        mut source: impl FnMut(&mut Self, Draft, usize) -> Draft,
    ) -> Value {
        let (zero, each) = (self.pattern(0), 16 / size);
        let mut whole = zero;
        for number in 0..count.div_ceil(each) {
            let mut quarter = zero;
            for element in number * each..count.min((number + 1) * each) {
                let place = (element % each) as i32;
                let draft = match size {
                    4 | 8 if place == 0 => op(&VMOVD, Length::holding(size)),
                    _ => op(INSERT[size.ilog2() as usize], Length::Xmm)
                        .first(quarter)
                        .immediate(place),
                };
                let draft = source(self, draft, element);
                quarter = self.put(draft);
            }
            whole = self.place_quarter(whole, quarter, number);
        }
        whole
    }

    /// `whole` with `quarter` as its sixteen bytes of this `number`, which must rise from zero.
    fn place_quarter(&mut self, whole: Value, quarter: Value, number: usize) -> Value {
        match number {
            0 => quarter,
            _ => self
                .put(op(&VINSERTF128, self.full()).both(whole, quarter).immediate(number as i32)),
        }
    }

    /// Prepares to find the memory of each lane. Lanes that are masked off get a place in the frame
    /// instead, which holds zeros if the access `loads`; that saves a branch on each.
    pub(super) fn lanes(&mut self, access: &Access, parts: usize, loads: bool) -> Lanes {
        let indices = access.index.filter(|&index| self.function.ty(index).varying).map(|index| {
            let parts = self.parts(index);
            (self.spread(parts), self.kind(index), access.scale)
        });
        let mut lanes =
            Lanes { start: self.address(access), stride: access.stride, indices, masked: None };
        if let Mask::Where(mask) = access.mask {
            let mut bits = self.value(mask);
            if self.function.ty(mask).varying {
                bits = self.mask_bits(bits, self.full());
            }
            let row = parts * access.size as usize;
            let (nowhere, zero) = (self.stage(row), self.pattern(0));
            for offset in (0..row as i64).step_by(16).filter(|_| loads) {
                self.put(op(&VMOVUPS_OUT, Length::Xmm).third(zero).at(nowhere.plus(offset)));
            }
            lanes.masked = Some((bits, self.address_of(nowhere)));
        }
        lanes
    }

    /// Where the first part of `lane` is.
    pub(super) fn lane_address(&mut self, lanes: Lanes, lane: usize) -> Address {
        let mut address = lanes.start.plus(lanes.stride.wrapping_mul(lane as i64));
        if let Some((indices, kind, scale)) = lanes.indices {
            let index = match kind {
                Kind::I32 => self.put(op(&MOVSXD, Length::Qword).at(indices.plus(4 * lane as i64))),
                _ => self.lane_of(indices, Length::Qword, lane),
            };
            address = X86::indexed(self, address, index, scale);
        }
        let Some((bits, nowhere)) = lanes.masked else { return address };
        let wanted = self.address_of(address);
        let takes_part = self.test_bit(bits, lane);
        Address::new(self.choose(takes_part.inverse(), Length::Qword, nowhere, wanted))
    }

    /// Loads each element on its own.
    pub(super) fn load_elements(&mut self, shape: Shape, lanes: Lanes) -> Registers {
        let Shape { size, count, .. } = shape;
        let each = self.width / shape.words();
        let mut registers = Registers::new();
        for part in 0..shape.parts {
            for first in (0..self.width).step_by(each) {
                let packed =
                    self.assemble(size, count.saturating_sub(first).min(each), |s, draft, lane| {
                        draft.at(s.lane_address(lanes, first + lane).plus((part * size) as i64))
                    });
                registers.push(if size < 4 { self.unpack(packed, size) } else { packed });
            }
        }
        registers
    }

    /// Stores each element on its own.
    pub(super) fn store_elements(&mut self, shape: Shape, lanes: Lanes, registers: &[Value]) {
        let (words, row) = (shape.words(), EXTRACT[shape.size.ilog2() as usize]);
        let mut quarters = SmallVec::<[Value; 4]>::new();
        for lane in 0..shape.count {
            let word = lane * words;
            if word % 4 == 0 {
                let holders = registers.chunks(words).map(|parts| parts[word / self.width]);
                let holders: Registers = holders.collect();
                quarters =
                    holders.iter().map(|&v| self.quarter(v, word % self.width / 4)).collect();
            }
            let (address, place) = (self.lane_address(lanes, lane), word % 4 * 4 / shape.size);
            for (part, &quarter) in quarters.iter().enumerate() {
                let draft = op(row, Length::Xmm).third(quarter).immediate(place as i32);
                self.put(draft.at(address.plus((part * shape.size) as i64)));
            }
        }
    }

    /// Loads sixteen bytes at a time from each lane's row, and transposes them.
    pub(super) fn load_rows(&mut self, shape: Shape, lanes: Lanes) -> Registers {
        let (words, side) = (shape.words(), 16 / shape.size);
        let mut registers = Registers::from_elem(Value::NONE, shape.parts * words);
        for (first, half) in shape.squares() {
            let mut rows = [self.pattern(0); 4];
            for (row, number, lane) in shape.square_lanes(self.width, half) {
                let address = self.lane_address(lanes, lane).plus((first * shape.size) as i64);
                let quarter = self.put(op(&VMOVUPS, Length::Xmm).at(address));
                rows[row] = self.place_quarter(rows[row], quarter, number);
            }
            self.transpose(&mut rows[..side], shape.size);
            (0..side).for_each(|row| registers[(first + row) * words + half] = rows[row]);
        }
        registers
    }

    /// The reverse of [`Self::load_rows`].
    pub(super) fn store_rows(&mut self, shape: Shape, lanes: Lanes, registers: &[Value]) {
        let (words, side) = (shape.words(), 16 / shape.size);
        for (first, half) in shape.squares() {
            let mut rows = [0, 1, 2, 3].map(|row| registers[(first + row % side) * words + half]);
            self.transpose(&mut rows[..side], shape.size);
            for (row, number, lane) in shape.square_lanes(self.width, half) {
                let address = self.lane_address(lanes, lane).plus((first * shape.size) as i64);
                let draft = match number {
                    0 => op(&VMOVUPS_OUT, Length::Xmm),
                    _ => op(&VEXTRACTF128, self.full()).immediate(number as i32),
                };
                self.put(draft.third(rows[row]).at(address));
            }
        }
    }
}

impl Shape {
    /// The first part of each transposition, and which of that part's registers it concerns.
    fn squares(self) -> impl Iterator<Item = (usize, usize)> {
        let firsts = (0..self.parts).step_by(16 / self.size);
        firsts.flat_map(move |first| (0..self.words()).map(move |half| (first, half)))
    }

    /// The lanes of one transposition, each after its row and the number of its place there.
    fn square_lanes(
        self,
        width: usize,
        half: usize,
    ) -> impl Iterator<Item = (usize, usize, usize)> {
        let (side, each) = (16 / self.size, width / self.words());
        let lanes = (0..each).map(move |lane| (lane % side, lane / side, half * each + lane));
        lanes.filter(move |&(.., lane)| lane < self.count)
    }
}
