//! Turns axes, which are about slots, into what exchanges name: the positions of devices.

use fusee_graph::{Axis, Builder, Direction, Value};

/// The devices of a program in one order.
#[derive(Clone, Copy)]
pub(crate) struct Mesh<'a> {
    pub devices: usize,
    /// The position of the device in each slot; empty if slots are positions.
    pub order: &'a [usize],
}

impl Mesh<'_> {
    pub fn position(self, slot: usize) -> usize {
        self.order.get(slot).copied().unwrap_or(slot)
    }

    /// The sets of devices that differ along `axes` alone.
    pub fn groups(self, axes: &[Axis]) -> Vec<Vec<usize>> {
        let mut groups = Axis::groups(axes, self.devices);
        groups.iter_mut().flatten().for_each(|slot| *slot = self.position(*slot));
        groups
    }

    /// For each position, `entry` of its slot.
    pub fn table(self, entry: impl Fn(usize) -> usize) -> Vec<usize> {
        let mut table = vec![0; self.devices];
        (0..self.devices).for_each(|slot| table[self.position(slot)] = entry(slot));
        table
    }

    /// This device's place along `axes`, an `i32` scalar.
    pub fn place(self, b: &mut Builder, axes: &[Axis]) -> Value {
        b.by_rank(&self.table(|slot| Axis::place(axes, slot)))
    }

    /// `x` on the first device along `axes`, and `otherwise` on the others.
    pub fn on_first(self, b: &mut Builder, axes: &[Axis], x: Value, otherwise: Value) -> Value {
        let place = self.place(b, axes);
        let first = b.compare_int(Direction::Eq, place, 0);
        let first = b.broadcast(first, &b.shape(x), &[]);
        b.select(first, x, otherwise)
    }
}
