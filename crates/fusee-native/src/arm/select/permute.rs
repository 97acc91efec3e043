//! Moves of words between lanes and between registers.

use super::build::op;
use super::{Selector, WORDS};
use crate::arm::table::*;
use crate::code::Value;

/// For each word of a result, the register and the word that it copies, if that matters.
pub(super) type Picks = [Option<(Value, usize)>; WORDS];

/// The instructions on two registers: the words that each picks, counting through both, whether it
/// is wide, and its immediate.
static PATTERNS: [([usize; WORDS], &Row, bool, i64); 11] = [
    ([0, 1, 4, 5], &ZIP1, true, 0),
    ([2, 3, 6, 7], &ZIP2, true, 0),
    ([0, 4, 1, 5], &ZIP1, false, 0),
    ([2, 6, 3, 7], &ZIP2, false, 0),
    ([0, 2, 4, 6], &UZP1, false, 0),
    ([1, 3, 5, 7], &UZP2, false, 0),
    ([0, 4, 2, 6], &TRN1, false, 0),
    ([1, 5, 3, 7], &TRN2, false, 0),
    ([1, 2, 3, 4], &EXT, false, 4),
    ([2, 3, 4, 5], &EXT, false, 8),
    ([3, 4, 5, 6], &EXT, false, 12),
];

impl Selector<'_> {
    pub(super) fn permute(&mut self, picks: Picks) -> Value {
        // Any word of a vector of zeros is as good as another.
        let fits = |s: &Self, (source, from): (Value, usize), at| from == at || s.is_zero(source);
        let wanted = || (0..WORDS).filter_map(|word| Some((word, picks[word]?)));
        let in_place = |s: &Self, source: Value| {
            wanted().filter(|&(word, pick)| pick.0 == source && fits(s, pick, word)).count()
        };
        let sources = wanted().map(|(_, (source, _))| source);
        let Some(base) = sources.max_by_key(|&source| in_place(self, source)) else {
            return self.pattern(0);
        };
        if in_place(self, base) == wanted().count() {
            return base;
        }
        for &(pattern, row, wide, immediate) in &PATTERNS {
            let mut operands = [None; 2];
            if wanted().all(|(word, pick)| {
                *operands[pattern[word] / WORDS].get_or_insert(pick.0) == pick.0
                    && fits(self, pick, pattern[word] % WORDS)
            }) {
                let [n, m] = operands.map(|operand| operand.unwrap_or(base));
                return self.put(op(row, wide).both(n, m).immediate(immediate));
            }
        }
        if wanted().all(|(_, (source, _))| source == base) {
            let from = |word: usize| picks[word].map_or(word, |(_, from)| from);
            return self.shuffle_bytes(base, |byte| 4 * from(byte / 4) + byte % 4);
        }
        wanted().fold(base, |result, (word, pick @ (source, from))| {
            if source == base && fits(self, pick, word) {
                return result;
            }
            self.put(op(&INS, false).d(result).lane(word).n(source).immediate(from as i64))
        })
    }

    /// Rearranges bytes: `source` says which each one copies.
    pub(super) fn shuffle_bytes(&mut self, value: Value, source: impl Fn(usize) -> usize) -> Value {
        let indices = self.byte_table(source);
        self.put(op(&TBL, false).both(value, indices))
    }

    /// Transposes a square of two or four registers.
    pub(super) fn transpose(&mut self, rows: &mut [Value]) {
        let (side, half) = (rows.len(), rows.len() / 2);
        for _ in 0..half {
            let before: [Value; WORDS] = std::array::from_fn(|row| rows[row % side]);
            for (number, row) in rows.iter_mut().enumerate() {
                let draft = op([&ZIP1, &ZIP2][number % 2], side == 2);
                *row = self.put(draft.both(before[number / 2], before[number / 2 + half]));
            }
        }
    }
}
