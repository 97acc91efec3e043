//! Moves of words between lanes and between registers.

use fusee_kernel::lane::{Kind, Reg};
use smallvec::SmallVec;

use super::Selector;
use super::build::op;
use super::scalar::length_of;
use crate::code::Value;
use crate::x86::Length;
use crate::x86::table::*;

/// For each word of a result, the word that it copies, or nothing if that does not matter.
type Picks = [Option<u8>; 16];

/// The immediate that makes `picks` by moving units of `size` words, if there is one.
///
/// The same choice of units is made in each group of `group` words, and each choice takes
/// `bits` bits.
fn control(picks: &Picks, size: usize, group: usize, bits: usize) -> Option<i32> {
    let mut choices = [None; 4];
    for (word, pick) in picks.iter().enumerate() {
        let Some(pick) = pick.map(usize::from) else { continue };
        let within = pick.checked_sub(word / group * group).filter(|&within| within < 4 * size)?;
        let choice = *choices[word % group / size].get_or_insert(within / size);
        if choice * size + word % size != within {
            return None;
        }
    }
    Some(choices.iter().rev().fold(0, |all, choice| all << bits | choice.unwrap_or(0)) as i32)
}

impl Selector<'_> {
    pub(super) fn extract(&mut self, a: Reg, lane: usize) -> Value {
        let (kind, a) = (self.kind(a), self.parts(a));
        let word = lane * kind.bits() as usize / 32;
        let mut value = self.quarter(a[word / self.width], word % self.width / 4);
        if !word.is_multiple_of(4) {
            let control = if kind.bits() == 64 { 0xEE } else { word as i32 % 4 };
            value = self.put(op(&VPSHUFD, Length::Xmm).second(value).immediate(control));
        }
        match kind {
            Kind::F32 | Kind::F64 => value,
            _ => self.put(op(&VMOVD_OUT, length_of(kind)).third(value)),
        }
    }

    /// A vector whose words are those that `pick` names, counting through `sources`.
    pub(super) fn permute(
        &mut self,
        sources: &[Value],
        pick: impl Fn(usize) -> Option<usize>,
    ) -> Value {
        let width = self.width;
        let mut used = SmallVec::<[Value; 4]>::new();
        let mut picks: Picks = [None; 16];
        for (word, slot) in picks.iter_mut().enumerate().take(width) {
            let Some(pick) = pick(word) else { continue };
            let source = sources[pick / width];
            let is_zero = self.is_zero(source);
            let number = used.iter().position(|&value| value == source).unwrap_or_else(|| {
                used.push(source);
                used.len() - 1
            });
            *slot = Some((number * width + if is_zero { word } else { pick % width }) as u8);
        }
        let Some((&first, others)) = used.split_first() else { return sources[0] };
        if let Some(blended) = self.blend_apart(&used, &picks) {
            return self.permute_one(blended, &picks.map(|pick| Some(pick? % 8)));
        }
        let mut result = first;
        // Sources are brought in one at a time. What is done by then stays in its place.
        for (number, &other) in (1..).zip(others) {
            let step = std::array::from_fn(|word| {
                let pick = usize::from(picks[word]?);
                Some(match pick / width {
                    source if source > number => return None,
                    source if source == number => width + pick % width,
                    _ if number == 1 => pick,
                    _ => word,
                } as u8)
            });
            result = self.permute_two(result, other, &step);
        }
        if others.is_empty() { self.permute_one(first, &picks) } else { result }
    }

    /// One register with every picked word of `sources` in the place that it has, if without
    /// AVX-512 and if no two have the same place. Blends are far cheaper than permutations.
    fn blend_apart(&mut self, sources: &[Value], picks: &Picks) -> Option<Value> {
        if self.evex() {
            return None;
        }
        let mut places = SmallVec::<[i32; 4]>::from_elem(0, sources.len());
        picks.iter().flatten().for_each(|pick| places[usize::from(pick / 8)] |= 1 << (pick % 8));
        places.iter().try_fold(0, |taken, own| (taken & own == 0).then_some(taken | own))?;
        Some(sources.iter().zip(places).skip(1).fold(sources[0], |blended, (&source, own)| {
            self.put(op(&VBLENDPS, self.full()).both(blended, source).immediate(own))
        }))
    }

    fn permute_one(&mut self, value: Value, picks: &Picks) -> Value {
        if (0..).zip(picks).all(|(word, pick)| pick.is_none_or(|pick| pick == word)) {
            return value;
        }
        if let Some(control) = control(picks, 1, 4, 2) {
            return self.vector_by(&VPSHUFD, value, control);
        }
        if !self.evex() {
            if let Some(control) = control(picks, 4, 8, 4) {
                return self
                    .put(op(&VPERM2F128, self.full()).both(value, value).immediate(control));
            }
            if let Some(control) = control(picks, 2, 8, 2) {
                return self.vector_by(&VPERMPD, value, control);
            }
        }
        let indices = self.table(|word| picks[word].unwrap_or(0).into());
        self.vector(&VPERMPS, indices, value)
    }

    fn permute_two(&mut self, a: Value, b: Value, picks: &Picks) -> Value {
        let picked = |word: usize| picks[word].map(usize::from);
        if self.evex() {
            let indices = self.table(|word| picks[word].unwrap_or(0).into());
            return self.put(op(&VPERMI2PS, self.full()).both(a, b).third(indices));
        }
        let two = |row| op(row, Length::Ymm).both(a, b);
        let is = |source: &dyn Fn(usize) -> usize| {
            (0..8).all(|word| picked(word).is_none_or(|pick| pick == source(word)))
        };
        let in_place = (0..8).all(|word| picked(word).is_none_or(|pick| pick % 8 == word));
        if let Some(control) = control(picks, 4, 8, 4).filter(|_| !in_place) {
            return self.put(two(&VPERM2F128).immediate(control));
        }
        if let Some(parity) = (0..2).find(|parity| is(&|word| 2 * word + parity)) {
            let mixed = self.put(two(&VSHUFPS).immediate([0x88, 0xDD][parity]));
            return self.vector_by(&VPERMPD, mixed, 0xD8);
        }
        if let Some(half) = (0..2).find(|half| is(&|word| word % 2 * 8 + half * 4 + word / 2)) {
            let [low, high] = [&VUNPCKLPS, &VUNPCKHPS].map(|row| self.put(two(row)));
            return self.put(two(&VPERM2F128).both(low, high).immediate([0x20, 0x31][half]));
        }
        let [a, b] = [(0, a), (1, b)].map(|(number, value)| {
            let own = picks.map(|pick| pick.filter(|pick| pick / 8 == number).map(|pick| pick % 8));
            self.permute_one(value, &own)
        });
        let from_b = (0..8).filter(|&word| picked(word).is_some_and(|pick| pick >= 8));
        self.put(two(&VBLENDPS).both(a, b).immediate(from_b.map(|word| 1 << word).sum()))
    }

    /// Rearranges the bytes within each sixteen: `source` says which each one copies.
    pub(super) fn shuffle_bytes(&mut self, value: Value, source: impl Fn(usize) -> usize) -> Value {
        let indices = self.byte_table(source);
        self.vector(&VPSHUFB, value, indices)
    }

    /// A register that starts with the sixteen bytes of this `number` in `value`.
    pub(super) fn quarter(&mut self, value: Value, number: usize) -> Value {
        match number {
            0 => value,
            _ => self.put(op(&VEXTRACTF128, self.full()).third(value).immediate(number as i32)),
        }
    }

    /// The high half of a vector of this length.
    pub(super) fn high_half(&mut self, length: Length, value: Value) -> Value {
        let row = if length == Length::Zmm { &VEXTRACTF32X8 } else { &VEXTRACTF128 };
        self.put(op(row, length).third(value).immediate(1))
    }

    /// The vector of this length that has these halves.
    pub(super) fn join(&mut self, length: Length, low: Value, high: Value) -> Value {
        let row = if length == Length::Zmm { &VINSERTF32X8 } else { &VINSERTF128 };
        self.put(op(row, length).both(low, high).immediate(1))
    }

    /// Transposes the square of elements of `size` bytes in each sixteen bytes of `rows`.
    pub(super) fn transpose(&mut self, rows: &mut [Value], size: usize) {
        if size == 4 {
            let [a, b, c, d] =
                [(0, 1, &VUNPCKLPS), (0, 1, &VUNPCKHPS), (2, 3, &VUNPCKLPS), (2, 3, &VUNPCKHPS)]
                    .map(|(i, j, row)| self.vector(row, rows[i], rows[j]));
            rows.copy_from_slice(&[a, c, b, d]);
        }
        for pair in rows.chunks_mut(2) {
            let draft = op(&VSHUFPS, self.full()).both(pair[0], pair[1]);
            pair.copy_from_slice(&[0x44, 0xEE].map(|control| self.put(draft.immediate(control))));
        }
    }
}
