//! Items: a key and its position, as they are compared, held in registers and kept in memory.
//!
//! An item holds the complement of both, so greater items come first. Zero, which a masked load
//! gives, then comes after every real item, and pads a run at no cost.

use fusee_kernel::lane::{Access, Binary, Builder, Cast, Kind, Mask, Reg, Regs, Relation};

/// The fields of an item, the most significant first.
#[derive(Clone)]
pub struct Item(Regs);

/// The kinds of an item's fields.
#[derive(Clone, Copy)]
pub struct Layout(&'static [Kind]);

impl Layout {
    pub fn new(key: Kind) -> Layout {
        Layout(if key == Kind::I32 { &[Kind::I64] } else { &[Kind::I64, Kind::I32] })
    }

    pub fn bytes(self) -> usize {
        self.0.iter().map(|kind| kind.bits() as usize / 8).sum()
    }
}

/// An array of items, kept as one array for each field.
#[derive(Clone, Copy)]
pub struct Items {
    pub layout: Layout,
    /// The access to the first byte.
    pub start: Access,
    pub capacity: usize,
}

/// One element of [`Items`]: the one `ahead` of `index`, in the lanes where `mask` holds.
#[derive(Clone, Copy)]
pub struct At {
    pub index: Reg,
    pub ahead: i64,
    pub mask: Option<Reg>,
}

impl At {
    pub fn new(index: Reg, ahead: usize) -> At {
        At { index, ahead: ahead as i64, mask: None }
    }

    pub fn masked(index: Reg, mask: Reg) -> At {
        At { index, ahead: 0, mask: Some(mask) }
    }
}

impl Items {
    fn fields(self, at: At) -> impl Iterator<Item = (Kind, Access)> {
        let mask = at.mask.map_or(self.start.mask, Mask::Where);
        self.layout.0.iter().scan(self.start.offset, move |first, &kind| {
            let size = kind.bits() / 8;
            let offset = *first + at.ahead * i64::from(size);
            *first += self.capacity as i64 * i64::from(size);
            let (index, scale, align) = (Some(at.index), size, size);
            Some((kind, Access { index, scale, offset, size, align, mask, ..self.start }))
        })
    }

    pub fn load(self, b: &mut Builder, at: At) -> Item {
        Item(self.fields(at).map(|(kind, access)| b.load(kind, 1, access)[0]).collect())
    }

    pub fn store(self, b: &mut Builder, at: At, item: &Item) {
        self.fields(at).zip(&item.0).for_each(|((_, access), &field)| b.store(&[field], access));
    }
}

impl Item {
    /// The item of `key` at `position` where `real` holds, and padding elsewhere.
    pub fn new(b: &mut Builder, key: Reg, position: Reg, real: Reg) -> Item {
        let [key, position] = [key, position].map(|field| {
            let (complement, zero) = (b.not(field), b.int(b.kind(field), 0));
            b.select(real, complement, zero)
        });
        if b.kind(key) == Kind::I64 {
            return Item(Regs::from_slice(&[key, position]));
        }
        let [high, low] = [key, position].map(|field| b.cast(Cast::ZeroExtend, field, Kind::I64));
        let high = b.binary_int(Binary::ShiftLeft, high, 32);
        Item(Regs::from_slice(&[b.or(high, low)]))
    }

    pub fn position(&self, b: &mut Builder) -> Reg {
        let complement = b.cast(Cast::Value, self.0[self.0.len() - 1], Kind::I32);
        b.not(complement)
    }

    /// Whether this item comes strictly before `other`.
    pub fn precedes(&self, b: &mut Builder, other: &Item) -> Reg {
        let mut before = b.bool(false);
        for (&mine, &theirs) in self.0.iter().zip(&other.0).rev() {
            let greater = b.compare(Relation::LtUnsigned, theirs, mine);
            let equal = b.compare(Relation::Eq, theirs, mine);
            let by_later_fields = b.and(equal, before);
            before = b.or(greater, by_later_fields);
        }
        before
    }

    pub fn select(b: &mut Builder, condition: Reg, if_true: &Item, if_false: &Item) -> Item {
        Item(if_true.0.iter().zip(&if_false.0).map(|(&x, &y)| b.select(condition, x, y)).collect())
    }
}
