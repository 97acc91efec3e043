//! Constants, in the registers of their types.

use fusee_kernel::lane::{Kind, Ty};

use super::{Processor, Selector};
use crate::code::{Class, Value};

impl<P: Processor<N>, const N: usize> Selector<'_, P, N> {
    /// The constant of `ty` with `bits` in every lane.
    pub fn constant(&mut self, ty: Ty, bits: u64) -> [Value; N] {
        let (class, bytes) = self.processor.layout(ty);
        let pattern = match (class, ty.kind) {
            (Class::Mask, _) => bits * 0xFFFF,
            (Class::Vector, Kind::Bool) => bits.wrapping_neg(),
            (Class::Vector, Kind::I32 | Kind::F32) => bits << 32 | bits,
            _ => bits,
        };
        let value = self.repeated(class, bytes, pattern);
        self.each(ty, |_, _| value)
    }

    /// The constant that repeats eight bytes.
    pub fn repeated(&mut self, class: Class, bytes: u8, pattern: u64) -> Value {
        let words = std::array::from_fn(|word| (pattern >> (word % 2 * 32)) as u32);
        self.code.constant(class, bytes, words)
    }

    /// A constant in a general register.
    pub fn integer(&mut self, bits: u64) -> Value {
        self.repeated(Class::General, 8, bits)
    }

    /// A whole vector that repeats eight bytes.
    pub fn pattern(&mut self, bits: u64) -> Value {
        self.repeated(Class::Vector, 4 * self.vector_words() as u8, bits)
    }

    /// A whole vector of the given words.
    pub fn table(&mut self, word: impl Fn(usize) -> u32) -> Value {
        let count = self.vector_words();
        let words = std::array::from_fn(|index| word(index % count));
        self.code.constant(Class::Vector, 4 * count as u8, words)
    }

    /// A whole vector that repeats the given sixteen bytes.
    pub fn byte_table(&mut self, byte: impl Fn(usize) -> usize) -> Value {
        let bytes = |word: usize| std::array::from_fn(|index| byte(word % 4 * 4 + index) as u8);
        self.table(|word| u32::from_le_bytes(bytes(word)))
    }

    /// The first eight bytes of a constant.
    pub fn bits(&self, value: Value) -> Option<u64> {
        self.code.words(value).map(|words| u64::from(words[1]) << 32 | u64::from(words[0]))
    }

    /// Whether `value` is a constant with no bit set.
    pub fn is_zero(&self, value: Value) -> bool {
        self.code.words(value) == Some(&[0; 16])
    }
}
