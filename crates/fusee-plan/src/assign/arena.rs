//! Lays out the slots of the arena, so that those in use at different times share memory.

use std::collections::{BTreeMap, BTreeSet};

use super::slots::Slots;
use crate::{Base, Place, Step};

/// The alignment of every place.
const MIN_ALIGNMENT: usize = 16;

/// The first and last step that need a slot.
#[derive(Clone, Copy)]
struct Span {
    first: usize,
    last: usize,
    bytes: usize,
}

/// Replaces the slot numbers in `steps` by offsets, and gives the size of the arena.
pub(super) fn place(steps: &mut [Step], slots: &Slots, alignment: usize) -> usize {
    let mut timeline = Timeline { spans: vec![None; slots.count()], touched: Vec::new(), now: 0 };
    timeline.walk(steps);
    let mut events = Vec::new();
    for (slot, span) in timeline.spans.iter().enumerate() {
        let Some(span) = span.filter(|span| span.bytes > 0) else { continue };
        events.extend([(span.first, false, slot, span.bytes), (span.last, true, slot, span.bytes)]);
    }
    events.sort_unstable_by_key(|&(time, ends, slot, bytes)| {
        (time, ends, std::cmp::Reverse(bytes), slot)
    });

    // Small slots lie apart, after the large ones, so that they neither misalign nor fragment them.
    let mut heaps = [Heap::default(), Heap::default()];
    let mut offsets = vec![0; slots.count()];
    let is_small = |bytes: usize| bytes < alignment;
    for (_, ends, slot, bytes) in events {
        let heap = &mut heaps[usize::from(is_small(bytes))];
        let size = bytes.next_multiple_of(if is_small(bytes) { MIN_ALIGNMENT } else { alignment });
        if ends { heap.free(offsets[slot], size) } else { offsets[slot] = heap.allocate(size) }
    }
    for_each_place(steps, &mut |place| {
        if place.base == Base::Arena {
            let start = if is_small(place.bytes) && place.bytes > 0 { heaps[0].size } else { 0 };
            place.offset = start + offsets[place.offset];
        }
    });
    heaps[0].size + heaps[1].size
}

fn for_each_place(steps: &mut [Step], visit: &mut dyn FnMut(&mut Place)) {
    for step in steps {
        step.places_mut().into_iter().for_each(&mut *visit);
        step.blocks_mut().into_iter().for_each(|block| for_each_place(block, visit));
    }
}

struct Timeline {
    spans: Vec<Option<Span>>,
    /// Every slot met, in order.
    touched: Vec<usize>,
    now: usize,
}

impl Timeline {
    fn walk(&mut self, steps: &mut [Step]) {
        for step in steps {
            self.now += 1;
            let (start, seen) = (self.now, self.touched.len());
            if let Step::While { condition, predicate, body } = step {
                self.walk(condition);
                self.touch(predicate);
                self.walk(body);
            } else {
                step.places_mut().into_iter().for_each(|place| self.touch(place));
                step.blocks_mut().into_iter().for_each(|block| self.walk(block));
            }
            // What a loop finds in place when it starts is needed on every trip.
            if matches!(step, Step::While { .. } | Step::Repeat { .. }) {
                for &slot in &self.touched[seen..] {
                    if let Some(span) = self.spans[slot].as_mut().filter(|span| span.first < start)
                    {
                        span.last = self.now;
                    }
                }
            }
        }
    }

    fn touch(&mut self, place: &Place) {
        if place.base == Base::Arena {
            let span = Span { first: self.now, last: self.now, bytes: place.bytes };
            self.spans[place.offset].get_or_insert(span).last = self.now;
            self.touched.push(place.offset);
        }
    }
}

/// Best-fit allocation from a range that grows at its end.
#[derive(Default)]
struct Heap {
    size: usize,
    /// The gaps, as start to length and as `(length, start)`.
    gaps: BTreeMap<usize, usize>,
    by_length: BTreeSet<(usize, usize)>,
}

impl Heap {
    fn allocate(&mut self, bytes: usize) -> usize {
        let fitting = self.by_length.range((bytes, 0)..).next().map(|&(_, start)| start);
        let at_end =
            || self.gaps.last_key_value().filter(|(start, length)| *start + *length == self.size);
        let start = fitting.or_else(|| at_end().map(|(&start, _)| start)).unwrap_or(self.size);
        let length = self.take(start);
        if length > bytes {
            self.insert(start + bytes, length - bytes);
        }
        self.size = self.size.max(start + bytes);
        start
    }

    fn free(&mut self, mut start: usize, mut bytes: usize) {
        bytes += self.take(start + bytes);
        if let Some((&before, _)) =
            self.gaps.range(..start).next_back().filter(|(at, length)| *at + *length == start)
        {
            bytes += self.take(before);
            start = before;
        }
        self.insert(start, bytes);
    }

    /// Removes the gap at `start`, if there is one, and gives its length.
    fn take(&mut self, start: usize) -> usize {
        let length = self.gaps.remove(&start).unwrap_or(0);
        self.by_length.remove(&(length, start));
        length
    }

    fn insert(&mut self, start: usize, length: usize) {
        self.gaps.insert(start, length);
        self.by_length.insert((length, start));
    }
}
