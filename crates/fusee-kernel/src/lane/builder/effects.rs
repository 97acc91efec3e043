//! The statements that stay in order: accesses to memory, products on matrix units, and barriers.

use super::{Builder, Regs};
use crate::lane::{Access, Base, Kind, Mask, Multiply, Reg, Stmt, Ty, WarpProduct};

impl Builder {
    /// Sets aside `bytes` of scratch memory until the enclosing [`Builder::scope`] ends, and gives
    /// their offset.
    pub fn reserve(&mut self, bytes: u32) -> i64 {
        let offset = self.scratch;
        self.scratch += bytes.next_multiple_of(64);
        self.peak_scratch = self.peak_scratch.max(self.scratch);
        offset.into()
    }

    /// Loads `parts` consecutive values, here and now.
    pub fn load(&mut self, kind: Kind, parts: usize, access: Access) -> Regs {
        self.add_load(kind, parts, access, false)
    }

    /// Loads from memory that keeps its contents through the enclosing [`Builder::scope`] for as
    /// long as it is read, so that the load may be hoisted and merged with an equal one.
    pub(crate) fn load_stable(&mut self, kind: Kind, parts: usize, access: Access) -> Regs {
        self.add_load(kind, parts, access, true)
    }

    /// Stores consecutive values. If the access is uniform, they must be too.
    pub fn store(&mut self, parts: &[Reg], access: Access) {
        let Some((access, varying)) = self.normalise(access) else { return };
        let parts = parts.iter().map(|&part| self.conform(part, varying)).collect();
        self.push(Stmt::Store(parts, access));
    }

    /// Adds `product`, which has no results yet, and gives them.
    pub fn multiply(&mut self, mut product: Multiply) -> Regs {
        let (ty, depth) = (Ty { kind: Kind::F32, varying: true }, self.frames.len() - 1);
        product.sums.iter_mut().for_each(|reg| *reg = self.splat(*reg));
        product.results = product.sums.iter().map(|_| self.fresh(ty, depth, None)).collect();
        let results = Regs::from_slice(&product.results);
        self.push(Stmt::Multiply(Box::new(product)));
        results
    }

    /// Adds `product` with new results, and gives them.
    pub fn multiply_in_warp(&mut self, mut product: WarpProduct) -> [Reg; 4] {
        let (ty, depth) = (Ty { kind: Kind::F32, varying: true }, self.frames.len() - 1);
        product.results = product.sums.map(|_| self.fresh(ty, depth, None));
        self.push(Stmt::MultiplyInWarp(Box::new(product)));
        product.results
    }

    /// See [`Stmt::Fetch`]. Both accesses have varying indices.
    pub fn fetch(&mut self, to: Access, from: Access) {
        self.push(Stmt::Fetch(Box::new([to, from])));
    }

    /// See [`Stmt::Arrive`].
    pub fn arrive(&mut self) {
        self.push(Stmt::Arrive);
    }

    /// See [`Stmt::Increment`]. The access has a varying index.
    pub fn increment(&mut self, access: Access) {
        self.push(Stmt::Increment(access));
    }

    /// See [`Stmt::WarpBarrier`].
    pub fn warp_barrier(&mut self) {
        self.push(Stmt::WarpBarrier);
    }

    /// See [`Stmt::Ticket`].
    pub fn ticket(&mut self, counter: Access) -> Reg {
        let ticket =
            self.fresh(Ty { kind: Kind::I32, varying: false }, self.frames.len() - 1, None);
        self.push(Stmt::Ticket(ticket, counter));
        ticket
    }

    /// See [`Stmt::Barrier`].
    pub fn barrier(&mut self) {
        self.push(Stmt::Barrier);
    }

    /// See [`Stmt::Call`].
    pub fn call(&mut self, number: u32) {
        self.push(Stmt::Call(number));
    }

    fn add_load(&mut self, kind: Kind, parts: usize, access: Access, stable: bool) -> Regs {
        let Some((access, varying)) = self.normalise(access) else {
            return Regs::from_elem(self.bits(kind, 0), parts);
        };
        let key = (access, kind, parts);
        if let Some(known) =
            self.loads.get(&key).filter(|known| stable && self.is_visible(known[0]))
        {
            return known.clone();
        }
        let depth = if stable { self.depth_for(access.operands()) } else { self.frames.len() - 1 };
        let regs: Regs =
            (0..parts).map(|_| self.fresh(Ty { kind, varying }, depth, None)).collect();
        self.frames[depth].body.push(Stmt::Load(regs.clone(), access));
        if stable {
            self.loads.insert(key, regs.clone());
        }
        regs
    }

    /// `access` in the form that back ends expect, and whether it is varying; `None` if no lane
    /// takes part.
    fn normalise(&mut self, mut access: Access) -> Option<(Access, bool)> {
        if let Base::Global(base) = &mut access.base {
            *base = self.conform(*base, false);
        }
        access.index = access.index.map(|index| self.unsplat(index));
        if let Some((index, bits)) =
            access.index.and_then(|index| Some((index, self.constant(index)?)))
        {
            let value =
                if self.kind(index) == Kind::I32 { (bits as i32).into() } else { bits as i64 };
            access.offset = access.offset.wrapping_add(value.wrapping_mul(access.scale.into()));
            access.index = None;
        }
        let mut varying =
            access.stride != 0 || access.index.is_some_and(|index| self.is_varying(index));
        access.mask = match access.mask {
            Mask::First(0) => return None,
            Mask::First(count) if count >= self.machine.width || !varying => Mask::All,
            Mask::Where(mask) => {
                let mask = self.unsplat(mask);
                if self.is_varying(mask) && !varying {
                    let index = access.index.unwrap_or_else(|| self.int(Kind::I32, 0));
                    (access.index, varying) = (Some(self.splat(index)), true);
                }
                match self.constant(mask) {
                    Some(0) => return None,
                    Some(_) => Mask::All,
                    None => Mask::Where(self.conform(mask, varying)),
                }
            }
            other => other,
        };
        Some((access, varying))
    }
}
