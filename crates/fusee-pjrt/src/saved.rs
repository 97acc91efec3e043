//! The bytes of a serialised executable.
//!
//! They hold the program as it arrived, and loading compiles it again. That is about as quick as
//! reading machine code would be, and the bytes stay right on any processor or GPU.
//!
//! | Bytes | Contents |
//! |---|---|
//! | 8 | [`MAGIC`], whose last byte is the format's version |
//! | 16 | XXH3-128 of all that follows |
//! | 8 | the length of the compile options, little-endian |
//! | | the compile options, then the program |

use fusee::internal::{Error, Result};
use xxhash_rust::xxh3::xxh3_128;

const MAGIC: &[u8; 8] = b"FuseeEx\x01";

/// What a compilation starts from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Source<'a> {
    pub program: &'a [u8],
    pub options: &'a [u8],
}

impl<'a> Source<'a> {
    pub fn save(self) -> Vec<u8> {
        let length = (self.options.len() as u64).to_le_bytes();
        let mut bytes = [MAGIC, &[0; 16][..], &length, self.options, self.program].concat();
        let checksum = xxh3_128(&bytes[24..]);
        bytes[8..24].copy_from_slice(&checksum.to_le_bytes());
        bytes
    }

    pub fn restore(bytes: &'a [u8]) -> Result<Self> {
        let Some(rest) = bytes.strip_prefix(MAGIC) else {
            return Err(Error::invalid(
                "these bytes are not an executable of this version of Fusee",
            ));
        };
        let read = || {
            let (checksum, body) = rest.split_first_chunk()?;
            let (length, parts) = body.split_first_chunk()?;
            let (options, program) = parts.split_at_checked(u64::from_le_bytes(*length) as usize)?;
            (xxh3_128(body) == u128::from_le_bytes(*checksum)).then_some(Self { program, options })
        };
        read().ok_or_else(|| Error::invalid("the serialised executable is damaged"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_very_bytes_that_were_saved_are_restored() {
        let source = Source { program: b"program", options: b"options" };
        let saved = source.save();
        assert_eq!(Source::restore(&saved).unwrap(), source);
        for position in 0..saved.len() {
            let mut changed = saved.clone();
            changed[position] ^= 4;
            assert!(Source::restore(&changed).is_err());
            assert!(Source::restore(&saved[..position]).is_err());
        }
    }
}
