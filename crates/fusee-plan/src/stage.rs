//! Moves the memory that a resident loop writes onto the chip.

use crate::resident::copier;
use crate::{Base, Inline, Place};

/// Memory that must be copied in or out stays where it is if it is larger than this. It is then
/// mostly a stack of results, of which a trip touches little.
const MAX_COPIED: usize = 8 << 10;

/// Whether the contents of a base matter when the kernel starts, and when it ends.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Liveness {
    pub before: bool,
    pub after: bool,
}

/// Calls `visit` with each place within `steps`, and whether it is written.
pub(crate) fn for_each_place(steps: &mut [Inline], visit: &mut dyn FnMut(&mut Place, bool)) {
    for step in steps {
        match step {
            Inline::Fused(fused, args) => {
                let operands = fused.graph.parameters().len();
                args.iter_mut().enumerate().for_each(|(at, place)| visit(place, at >= operands));
            }
            Inline::Call(_) => {}
            Inline::While(condition, predicate, body) => {
                visit(predicate, false);
                [condition, body].into_iter().for_each(|block| for_each_place(block, visit));
            }
            Inline::Repeat(_, body) => for_each_place(body, visit),
            Inline::Case(index, branches) => {
                visit(index, false);
                branches.iter_mut().for_each(|block| for_each_place(block, visit));
            }
        }
    }
}

/// Moves as much as fits in `budget` bytes to [`Base::Local`], smallest first, and gives the bytes
/// that are used. What is only read stays behind the cache, and so does a base that has no
/// `liveness` because other tasks write it too.
pub(crate) fn stage(
    body: &mut Vec<Inline>,
    budget: usize,
    liveness: impl Fn(Base) -> Option<Liveness>,
) -> usize {
    let is_private = |base| liveness(base) == Some(Liveness { before: false, after: false });
    let mut places = Vec::new();
    for_each_place(body, &mut |place, is_written| places.push((*place, is_written)));
    places.sort_unstable_by_key(|(place, _)| (place.base, place.offset));

    // Places that overlap move together, and so do neighbours, which then share their copies.
    let mut ranges: Vec<(Place, bool)> = Vec::new();
    for (place, is_written) in places.into_iter().filter(|(place, _)| place.bytes > 0) {
        let joins = |last: &&mut (Place, bool)| {
            let (end, both) = (last.0.offset + last.0.bytes, last.0.bytes + place.bytes);
            let adjoins = place.offset == end.next_multiple_of(16) && both <= MAX_COPIED;
            last.0.base == place.base && (place.offset < end || adjoins && !is_private(place.base))
        };
        match ranges.last_mut().filter(joins) {
            Some((range, written)) => {
                range.bytes = range.bytes.max(place.offset + place.bytes - range.offset);
                *written |= is_written;
            }
            None => ranges.push((place, is_written)),
        }
    }
    ranges.retain(|&(range, written)| {
        let is_copied = range.bytes <= MAX_COPIED && liveness(range.base).is_some();
        written && (is_copied || is_private(range.base))
    });
    ranges.sort_by_key(|(range, _)| range.bytes);

    let (mut moves, mut used) = (Vec::new(), 0);
    for (range, _) in ranges {
        if used + range.bytes <= budget {
            moves.push((range, Place { base: Base::Local, offset: used, bytes: range.bytes }));
            used += range.bytes.next_multiple_of(16);
        }
    }
    for_each_place(body, &mut |place, _| {
        if let Some((range, local)) = moves.iter().find(|(range, _)| range.overlaps(place)) {
            (place.base, place.offset) = (Base::Local, local.offset + place.offset - range.offset);
        }
    });
    let copy = |from: Place, to: Place| Inline::Fused(copier(from.bytes), vec![from, to]);
    let needed_before =
        moves.iter().filter(|(range, _)| liveness(range.base).is_some_and(|live| live.before));
    body.splice(0..0, needed_before.map(|&(range, local)| copy(range, local)));
    let needed_after =
        moves.iter().filter(|(range, _)| liveness(range.base).is_some_and(|live| live.after));
    body.extend(needed_after.map(|&(range, local)| copy(local, range)));
    used
}
