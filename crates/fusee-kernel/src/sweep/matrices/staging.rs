//! Copies vectors into scratch memory, as the panels that matrix units read.

use fusee_graph::{Term, Vectors, View};

use super::{Lowering, where_all};
use crate::lane::{Access, Base, Binary, Builder, Kind, Left, PANEL_BYTES, Panels, Reg, Relation};
use crate::sweep::task::Spot;

/// The bytes that a lane fetches at once.
const CHUNK: usize = 16;

impl Lowering<'_> {
    fn stage(&self, b: &mut Builder, tile: Reg) -> Reg {
        let parity = b.binary_int(Binary::And, tile, 1);
        b.binary_int(Binary::Mul, parity, self.stage_bytes as i64)
    }

    /// Starts to copy the vectors of a tile's columns into its stage.
    pub(super) fn fetch_tile(&self, b: &mut Builder, tile: Reg) {
        let first = b.binary_int(Binary::Mul, tile, self.columns as i64);
        for &(vectors, _) in &self.staged {
            let to = self.staged(b, tile, vectors);
            self.fetch(b, vectors, vectors.view.column, (first, self.task.sweep.columns), to);
        }
    }

    /// Starts to copy `vectors`, which are `step` apart, from the `first` on. What lies past the end
    /// of one, or past their `count`, is filled with zeros.
    fn fetch(
        &self,
        b: &mut Builder,
        vectors: &Vectors,
        step: usize,
        (first, count): (Reg, usize),
        to: Panels,
    ) {
        let (size, chunks) = (self.task.dtype(&vectors.view).size(), PANEL_BYTES / CHUNK);
        let line = b.binary_int(Binary::DivUnsigned, self.thread, chunks as i64);
        let [chunk, key] =
            [self.thread, line].map(|n| b.binary_int(Binary::And, n, chunks as i64 - 1));
        let slot = b.binary(Binary::Xor, self.thread, key);
        let slot = b.binary_int(Binary::Mul, slot, CHUNK as i64);
        let (index, column, lines) = (b.add(slot, to.index), b.add(first, line), to.lines as usize);
        let by_chunk = View { row: CHUNK / size, column: step, ..vectors.view.clone() };
        for panel in 0..(vectors.length * size).div_ceil(PANEL_BYTES) {
            let left = vectors.length * size / CHUNK - panel * chunks;
            let has_chunk =
                (left < chunks).then(|| b.compare_int(Relation::Lt, chunk, left as i64));
            for beyond in (0..lines).step_by(self.warps * 32 / chunks) {
                let spot = Spot { row: chunk, across_lanes: false, column, beyond };
                let exists = self.within(b, spot, count, count.is_multiple_of(lines));
                let mut from = self.task.operand(b, &by_chunk, spot);
                from.offset += (panel * PANEL_BYTES) as i64;
                from.mask = where_all(b, [has_chunk, exists]);
                let offset = i64::from(to.offset) + ((panel * lines + beyond) * PANEL_BYTES) as i64;
                b.fetch(
                    Access { index: Some(index), offset, ..Access::new(Base::Scratch, 1) },
                    from,
                );
            }
        }
    }

    /// Where the `vectors` of a tile's columns are.
    pub(super) fn staged(&self, b: &mut Builder, tile: Reg, vectors: &Vectors) -> Panels {
        let start = self.staged.iter().find(|staged| staged.0 == vectors).map_or(0, |s| s.1);
        Panels { index: self.stage(b, tile), offset: start as u32, lines: self.columns as u32 }
    }

    /// Starts to copy the rows' vectors to where they stay, if `term` is a product.
    pub(super) fn hold(&self, b: &mut Builder, term: &Term) -> Option<Left> {
        let (Term::Product([vectors, _]), task) = (term, &self.task) else { return None };
        let bytes = vectors.length * task.dtype(&vectors.view).size();
        let offset = b.reserve((task.height * bytes.next_multiple_of(PANEL_BYTES)) as u32) as u32;
        let to = Panels { index: b.int(Kind::I32, 0), offset, lines: task.height as u32 };
        self.fetch(b, vectors, vectors.view.row, (task.first_row, task.sweep.rows), to);
        Some(Left::Lines(to, bytes as u32))
    }
}
