//! Reads the primitive encodings of MLIR bytecode, never past the end of its input.

use fusee_graph::Result;

use super::malformed;
use crate::limits;

/// A position in one part of the input.
#[derive(Clone, Copy, Default)]
pub(super) struct Cursor<'a> {
    rest: &'a [u8],
    /// How far `rest` is from the start of the whole input, which alignment refers to.
    offset: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(input: &'a [u8]) -> Self {
        Self { rest: input, offset: 0 }
    }

    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    pub fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    pub fn bytes(&mut self, count: usize) -> Result<&'a [u8]> {
        let Some((taken, rest)) = self.rest.split_at_checked(count) else {
            return Err(malformed(format!("it is cut short at byte {}", self.offset)));
        };
        self.rest = rest;
        self.offset += count;
        Ok(taken)
    }

    /// Splits off the next `count` bytes, to be read apart.
    pub fn take(&mut self, count: usize) -> Result<Self> {
        let offset = self.offset;
        Ok(Self { rest: self.bytes(count)?, offset })
    }

    pub fn byte(&mut self) -> Result<u8> {
        Ok(self.bytes(1)?[0])
    }

    /// An unsigned integer. The trailing zeros of its first byte count the bytes that follow.
    #[inline]
    pub fn varint(&mut self) -> Result<u64> {
        let first = self.byte()?;
        if first & 1 == 1 {
            return Ok(u64::from(first >> 1));
        }
        let extra = first.trailing_zeros();
        let high = self.bytes(extra as usize)?.iter().rfold(0, |sum, &b| sum << 8 | u64::from(b));
        Ok(if first == 0 { high } else { (high << 8 | u64::from(first)) >> (extra + 1) })
    }

    /// A signed integer, in zigzag form.
    pub fn signed(&mut self) -> Result<i64> {
        let zigzag = self.varint()?;
        Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    /// An integer whose lowest bit is a flag.
    pub fn flagged(&mut self) -> Result<(u64, bool)> {
        let both = self.varint()?;
        Ok((both >> 1, both & 1 == 1))
    }

    /// The bits of an integer or float whose width is known from its type.
    pub fn bits(&mut self, width: u32) -> Result<u64> {
        Ok(if width <= 8 { u64::from(self.byte()?) } else { self.signed()? as u64 })
    }

    /// The number of items that follow.
    pub fn count(&mut self) -> Result<usize> {
        let count = self.varint()?;
        self.bounded(count)
    }

    /// `count`, if that many items can follow and a table may be sized for them.
    pub fn bounded(&self, count: u64) -> Result<usize> {
        let count = self.within_rest(count)?;
        limits::check_parts(count).map(|()| count)
    }

    /// The number of bytes that follow.
    pub fn length(&mut self) -> Result<usize> {
        let length = self.varint()?;
        self.within_rest(length)
    }

    /// Every item takes at least a byte, so a larger count is false.
    fn within_rest(&self, count: u64) -> Result<usize> {
        usize::try_from(count).ok().filter(|&count| count <= self.rest.len()).ok_or_else(|| {
            malformed(format!("the count {count} before byte {} exceeds what follows", self.offset))
        })
    }

    /// A count, then that many items.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let count = self.count()?;
        let mut items = Vec::with_capacity(count);
        for _ in 0..count {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// A length, then that many bytes.
    pub fn blob(&mut self) -> Result<Self> {
        let length = self.length()?;
        self.take(length)
    }

    pub fn until_null(&mut self) -> Result<&'a [u8]> {
        let length = self.rest.iter().take_while(|&&byte| byte != 0).count();
        Ok(&self.bytes(length + 1)?[..length])
    }

    /// A section's id and contents.
    pub fn section(&mut self) -> Result<(u8, Self)> {
        const ALIGNED: u8 = 0x80;
        let header = self.byte()?;
        let length = self.length()?;
        if header & ALIGNED != 0 {
            let alignment = self.varint()?.max(1);
            let excess = self.offset as u64 % alignment;
            self.bytes(((alignment - excess) % alignment) as usize)?;
        }
        Ok((header & !ALIGNED, self.take(length)?))
    }
}

/// Checks an index into one of the file's tables, which has `length` entries.
#[inline]
pub(super) fn checked_index(index: u64, length: usize, table: &str) -> Result<u32> {
    match u32::try_from(index) {
        Ok(index) if (index as usize) < length => Ok(index),
        _ => Err(malformed(format!("it refers to {table} {index}, and has only {length}"))),
    }
}
