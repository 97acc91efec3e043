//! Scans whose rows are shared by tasks, in one pass: each task learns the total before its piece
//! from the board of a [`Relay`](fusee_plan::Relay).
//!
//! The totals on the board form a fixed tree. Level 0 has one for each piece, and each further level
//! one for each group of as many as a warp has lanes, which the group's last task posts. What comes
//! before a piece is then, on each level, the earlier members of its group. So the order of
//! combining owes nothing to timing, and a chain of waits is no longer than the tree is high.
//!
//! Tasks are numbered as they start, and a warp waits only for earlier tasks or for an earlier warp
//! of its own. All of those are running or done, so no order of starting can deadlock.
//!
//! Of `n` pieces, a row's level `l` starts at place `n >> l` of `2 * n`. That leaves the board's
//! first word to count the tasks. A total is cut into 32-bit words, each posted in one 64-bit store
//! with a flag, so that no fence is needed.

use super::fold::{Tuple, map_regs};
use super::{Lowering, Pointer};
use crate::element::Element;
use crate::index::Index;
use crate::lane::{Access, Base, Binary, Builder, Cast, Expr, Kind, Mask, Reg, Regs, Relation};
use crate::tile::Fold;

/// The flag of a word that has been posted, which makes it negative.
const POSTED: i64 = i64::MIN;

/// The number of tasks that started before this one.
pub(super) fn take_ticket(b: &mut Builder, board: Pointer) -> Reg {
    let shared = Access { offset: b.reserve(4), ..Access::new(Base::Scratch, 4) };
    let warp = b.expr(Expr::Warp);
    let is_first = b.compare_int(Relation::Eq, warp, 0);
    b.when(is_first, &[], |b| {
        let counter = Access { relaxed: true, ..Access::new(board.base(b), 4) };
        let ticket = b.ticket(counter);
        b.store(&[ticket], shared);
        Regs::new()
    });
    b.barrier();
    b.load(Kind::I32, 1, shared)[0]
}

/// The part of the board that belongs to one row.
struct Board {
    base: Base,
    /// The place at which it starts.
    first: Reg,
    /// The words in each place.
    words: usize,
}

impl Board {
    /// The accesses to the words at `place`.
    fn at(&self, b: &mut Builder, place: Reg, mask: Mask) -> impl Iterator<Item = Access> + use<> {
        let place = b.cast(Cast::Value, place, b.kind(self.first));
        let place = b.add(self.first, place);
        let index = Some(b.binary_int(Binary::Mul, place, self.words as i64));
        let first = Access { index, mask, relaxed: true, ..Access::new(self.base, 8) };
        (0..self.words as i64).map(move |word| Access { offset: 8 * word, ..first })
    }

    /// Posts a uniform `total` if `condition` holds.
    fn post(&self, b: &mut Builder, place: Reg, total: &[Element], condition: Reg) {
        let accesses = self.at(b, place, Mask::Where(condition));
        for (word, access) in to_words(b, total).into_iter().zip(accesses) {
            let word = b.cast(Cast::ZeroExtend, word, Kind::I64);
            let flagged = b.binary_int(Binary::Or, word, POSTED);
            b.store(&[flagged], access);
        }
    }

    /// Waits for the words at each lane's `place`, in the lanes that `want` them. Only those that
    /// are missing are asked for again, since many tasks wait on the same few lines of memory.
    fn wait(&self, b: &mut Builder, place: Reg, want: Reg) -> Vec<Reg> {
        let [missing, posted] = [0, POSTED].map(|bits| b.int(Kind::I64, bits));
        let init = b.select(want, missing, posted);
        let (inits, accesses) = (vec![b.splat(init); self.words], self.at(b, place, Mask::All));
        let words = b.repeat(&inits, |b, words| {
            let (mut next, mut all) = (Regs::new(), b.int(Kind::I64, -1));
            for (&word, access) in words.iter().zip(accesses) {
                let mask = Mask::Where(b.compare(Relation::Le, missing, word));
                let found = b.load(Kind::I64, 1, Access { mask, ..access })[0];
                let word = b.or(word, found);
                all = b.and(all, word);
                next.push(word);
            }
            let waits = b.compare(Relation::Le, missing, all);
            (next, b.expr(Expr::Any(waits)))
        });
        words.iter().map(|&word| b.cast(Cast::Value, word, Kind::I32)).collect()
    }
}

impl Lowering<'_> {
    /// Posts the `total` of this task's piece, and gives that of the pieces before it.
    pub(super) fn relay(&mut self, fold: &Fold, identity: &Tuple, total: &Tuple) -> Tuple {
        let (axis, warp) = (fold.along[0], self.warp.clone());
        let pieces = self.schedule.blocks(self.tile, axis) as i64;
        let levels = self.schedule.relay_levels(self.tile, self.b.machine().width);
        assert!(levels <= self.schedule.warps, "each level of a relay needs a warp");
        let words = to_words(self.b, total).len();
        let board = self.board(pieces, words);
        let piece = self.index_reg(&self.blocks[axis].clone(), Kind::I32);
        let place = self.b.binary_int(Binary::Add, piece, pieces);
        let is_first = self.condition(&[-warp.clone()]);
        board.post(self.b, place, total, is_first);

        let areas = self.areas(total, 1);
        self.only_if(&[-warp + (i64::from(levels) - 1)], |this| {
            let before = this.gather_level(fold, identity, &board, piece, pieces);
            this.leave(&areas, &before);
        });
        self.b.barrier();
        let from_the_top = (0..levels).rev().map(i64::from);
        let parts = from_the_top.map(|level| self.collect(&areas, &level.into())).collect();
        self.merge_all(fold, parts)
    }

    fn board(&mut self, pieces: i64, words: usize) -> Board {
        let (tile, outer) = (self.tile, &self.tile.domain[..self.tile.domain.len() - 1]);
        let row = outer.iter().fold(Index::default(), |row, &axis| {
            row * self.schedule.blocks(tile, axis) as i64 + &self.blocks[axis]
        });
        let kind = self.kind_for(&((row.clone() + 1) * (2 * pieces * words as i64)));
        let first = self.index_reg(&(row * (2 * pieces)), kind);
        Board { base: self.arguments[self.arguments.len() - 1].base(self.b), first, words }
    }

    /// The total of the earlier members of the group that holds `piece`, on the level with this
    /// warp's number. If the piece ends that group, and others follow, it posts the group's total.
    fn gather_level(
        &mut self,
        fold: &Fold,
        identity: &Tuple,
        board: &Board,
        piece: Reg,
        pieces: i64,
    ) -> Tuple {
        use Binary::{Add, And, Min, Mul, ShiftRightUnsigned as Shift, Xor};
        let b = &mut *self.b;
        let (width, level, lane) = (b.machine().width, b.expr(Expr::Warp), b.expr(Expr::Lane));
        let bits = i64::from(width.ilog2());
        let next = b.binary_int(Add, piece, 1);
        let next = b.binary_int(Min, next, pieces - 1);
        let shift = b.binary_int(Mul, level, bits);
        let [own, next] = [piece, next].map(|piece| b.binary(Shift, piece, shift));
        let (changed, last) = (b.binary(Xor, own, next), b.int(Kind::I32, i64::from(width) - 1));
        let ends_group = b.compare(Relation::Lt, last, changed);

        let group = b.binary_int(And, own, -i64::from(width));
        let (member, pieces) = (b.add(group, lane), b.int(Kind::I32, pieces));
        let (is_earlier, start) =
            (b.compare(Relation::Lt, member, own), b.binary(Shift, pieces, level));
        let (place, want) = (b.add(start, member), b.or(is_earlier, ends_group));
        let words = board.wait(b, place, want);
        let members = from_words(b, identity, words);

        let earlier = self.select_tuple(is_earlier, members.clone(), identity);
        let before = self.total_of_lanes(fold, earlier, width);
        let own_total = self.extract_tuple(&members, width - 1);
        let total = self.merge_all(fold, vec![before.clone(), own_total]);
        let b = &mut *self.b;
        let (start, group) = (b.binary_int(Shift, start, 1), b.binary_int(Shift, own, bits));
        let place = b.add(start, group);
        board.post(b, place, &total, ends_group);
        before
    }
}

/// The registers of a tuple, as `I32`s.
fn to_words(b: &mut Builder, tuple: &[Element]) -> Vec<Reg> {
    let mut words = Vec::new();
    for &reg in tuple.iter().flat_map(|element| &element.regs) {
        let kind = b.kind(reg).integer();
        if kind == Kind::Bool {
            let [one, zero] = [1, 0].map(|value| b.int(Kind::I32, value));
            words.push(b.select(reg, one, zero));
            continue;
        }
        let bits = b.cast(Cast::Bits, reg, kind);
        for shift in (0..kind.bits()).step_by(32) {
            let word = b.binary_int(Binary::ShiftRightUnsigned, bits, shift.into());
            words.push(b.cast(Cast::Value, word, Kind::I32));
        }
    }
    words
}

/// The tuple with the types of `like` that [`to_words`] turns into `words`.
fn from_words(b: &mut Builder, like: &[Element], words: Vec<Reg>) -> Tuple {
    let mut rest = &words[..];
    map_regs(like, |reg| {
        let kind = b.kind(reg);
        let own;
        (own, rest) = rest.split_at(kind.bits().div_ceil(32) as usize);
        let bits = match *own {
            [word] if kind == Kind::Bool => return b.compare_int(Relation::Ne, word, 0),
            [low, high] => {
                let [low, high] = [low, high].map(|word| b.cast(Cast::ZeroExtend, word, Kind::I64));
                let high = b.binary_int(Binary::ShiftLeft, high, 32);
                b.or(low, high)
            }
            _ => own[0],
        };
        b.cast(Cast::Bits, bits, kind)
    })
}
