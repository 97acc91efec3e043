//! What a load or a store moves, and where it starts.

use fusee_kernel::lane::{Access, Base, Binary, Kind, Mask};
use smallvec::SmallVec;

use super::{Processor, Selector, one};
use crate::code::Value;

/// The registers of several values, in order.
pub type Registers = SmallVec<[Value; 8]>;

/// A place in memory. With no base, it is in the function's part of the frame.
#[derive(Clone, Copy)]
pub struct Address {
    pub base: Value,
    pub index: Value,
    pub scale: u8,
    pub offset: i64,
    pub read_only: bool,
}

impl Address {
    pub fn new(base: Value) -> Address {
        Address { base, index: Value::NONE, scale: 1, offset: 0, read_only: false }
    }

    pub fn plus(self, bytes: i64) -> Address {
        Address { offset: self.offset.wrapping_add(bytes), ..self }
    }
}

/// What a varying access moves.
#[derive(Clone, Copy)]
pub struct Shape {
    /// Bytes in each element.
    pub size: usize,
    pub parts: usize,
    /// How many of the first lanes may take part.
    pub count: usize,
}

impl Shape {
    /// The words that an element takes in a register.
    pub fn words(self) -> usize {
        self.size.div_ceil(4)
    }

    /// Whether each lane's parts fill sixteen bytes, which can be moved together and transposed.
    pub fn has_rows(self) -> bool {
        self.size >= 4 && self.parts * self.size >= 16
    }
}

impl<P: Processor<N>, const N: usize> Selector<'_, P, N> {
    pub fn shape(&self, access: &Access, parts: usize) -> Shape {
        let count = if let Mask::First(count) = access.mask { count as usize } else { self.width };
        Shape { size: access.size as usize, parts, count }
    }

    /// Where an access starts, leaving out a varying index.
    pub fn address(&mut self, access: &Access) -> Address {
        let mut address = Address { read_only: access.read_only, ..Address::new(Value::NONE) };
        if let Base::Global(base) = access.base {
            let (base, offset) = self.with_constant(base, Binary::Add).unwrap_or((base, 0));
            address = Address { base: self.value(base), ..address.plus(offset as i64) };
        }
        address = address.plus(access.offset);
        let Some(mut index) = access.index.filter(|&index| !self.function.ty(index).varying) else {
            return address;
        };
        let mut scale = access.scale;
        if self.kind(index) == Kind::I32 {
            let wide = self.known_wide(index).unwrap_or_else(|| {
                let narrow = self.value(index);
                let wide = P::sign_extend(self, narrow);
                self.remember_wide(index, one(wide))
            });
            return P::indexed(self, address, wide[0], scale);
        }
        if let Some((rest, constant)) = self.with_constant(index, Binary::Add) {
            (index, address) = (rest, address.plus((constant as i64).wrapping_mul(scale.into())));
        }
        if let Some((rest, shift @ 0..=3)) = self.with_constant(index, Binary::ShiftLeft)
            && scale << shift <= 8
        {
            (index, scale) = (rest, scale << shift);
        }
        let index = self.value(index);
        P::indexed(self, address, index, scale)
    }

    /// Where the function's argument at this `position` is.
    pub fn argument(&self, position: u32) -> Address {
        Address { read_only: true, ..Address::new(self.arguments) }.plus(8 * i64::from(position))
    }

    /// Sets aside `bytes` of the frame until the statement ends.
    pub fn stage(&mut self, bytes: usize) -> Address {
        let address = Address::new(Value::NONE).plus(self.staged.into());
        self.staged += (bytes as u32).next_multiple_of(64);
        self.memory = self.memory.max(self.staged);
        address
    }
}
