//! Tells the sorts of GPU code apart by their content, and reads which card each is for.

use std::fmt;

use fusee_ptx::Arch;
use fusee_runtime::{Error, Result};

const ELF_MAGIC: &[u8] = b"\x7fELF\x02\x01";
const FATBIN_MAGIC: &[u8] = &0xba55_ed50_u32.to_le_bytes();
const MACHINE_CUDA: u64 = 190;
const MACHINE_AMDGPU: u64 = 224;

/// An architecture as NVIDIA's tools name it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    /// The compute capability, as in `90`.
    pub number: u32,
    /// `a` for code that only this architecture runs, and `f` for code that only its family does.
    pub suffix: Option<char>,
}

impl Target {
    fn parse(word: &str) -> Option<Target> {
        let number = word.strip_prefix("sm_")?;
        let suffix = number.chars().last().filter(|last| matches!(last, 'a' | 'f'));
        Some(Target { number: number.trim_end_matches(['a', 'f']).parse().ok()?, suffix })
    }

    /// What to assemble or link code of this target for, so that the card `arch` runs it.
    pub fn on(self, arch: Arch) -> Result<Target> {
        let number = arch.number();
        let fits = match self.suffix {
            None => self.number <= number,
            Some('f') => self.number <= number && self.number / 10 == number / 10,
            Some(_) => self.number == number,
        };
        let refusal = || Error::invalid(format!("code for {self} cannot run on {arch}"));
        fits.then_some(Target { number, ..self }).ok_or_else(refusal)
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sm_{}", self.number)?;
        self.suffix.map_or(Ok(()), |suffix| write!(f, "{suffix}"))
    }
}

/// GPU code whose sort is known. The sizes that a binary one states are within its bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Image<'a> {
    /// PTX, with no byte-order mark and no zero byte, and its `.target`.
    Ptx(&'a str, Target),
    /// Machine code for one of NVIDIA's architectures.
    Cubin(&'a [u8], Target),
    /// Cubins and PTX for several.
    Fatbin(&'a [u8]),
    /// Machine code for one of AMD's, such as `amdgcn-amd-amdhsa--gfx90a`.
    Hsaco(&'a [u8], &'a str),
}

impl<'a> Image<'a> {
    /// Finds out what `bytes` are.
    pub fn new(bytes: &'a [u8]) -> Result<Self> {
        let damaged = |what| Error::invalid(format!("the {what} is damaged or cut short"));
        if bytes.starts_with(FATBIN_MAGIC) {
            let end =
                field(bytes, 6, 2).zip(field(bytes, 8, 8)).and_then(|(a, b)| a.checked_add(b));
            let whole = end.is_some_and(|end| end <= bytes.len() as u64);
            return whole.then_some(Image::Fatbin(bytes)).ok_or_else(|| damaged("fatbin"));
        }
        if !bytes.starts_with(ELF_MAGIC) {
            return Self::ptx(bytes);
        }
        check_elf(bytes).ok_or_else(|| damaged("ELF file"))?;
        match field(bytes, 18, 2) {
            Some(MACHINE_CUDA) => Ok(Image::Cubin(bytes, cubin_target(bytes))),
            Some(MACHINE_AMDGPU) => {
                hsaco_target(bytes).map(|id| Image::Hsaco(bytes, id)).ok_or_else(|| {
                    Error::invalid("the HSACO names no target: it must be of version 4 or later")
                })
            }
            _ => Err(Error::invalid("the ELF file holds no code for a GPU")),
        }
    }

    fn ptx(bytes: &'a [u8]) -> Result<Self> {
        let text = str::from_utf8(bytes).unwrap_or_default();
        let text = text.trim_start_matches('\u{feff}').trim_end_matches('\0');
        let mut from_target = words(text).skip_while(|&word| word != ".target").skip(1);
        match from_target.next().and_then(Target::parse) {
            Some(target) if !text.contains('\0') => Ok(Image::Ptx(text, target)),
            _ => {
                Err(Error::invalid("this is not a cubin, a fatbin, an HSACO or PTX with a .target"))
            }
        }
    }

    /// The code itself.
    pub fn bytes(self) -> &'a [u8] {
        match self {
            Image::Ptx(text, _) => text.as_bytes(),
            Image::Cubin(bytes, _) | Image::Fatbin(bytes) | Image::Hsaco(bytes, _) => bytes,
        }
    }
}

/// The words of PTX that are outside comments.
fn words(mut text: &str) -> impl Iterator<Item = &str> {
    let separates = |c: char| c.is_whitespace() || c == ',';
    std::iter::from_fn(move || {
        loop {
            text = text.trim_start_matches(separates);
            let (word, rest) = match text.get(..2)? {
                "//" => ("", text.split_once('\n')?.1),
                "/*" => ("", text[2..].split_once("*/")?.1),
                _ => {
                    let ends = |&(at, c): &(usize, char)| at > 0 && (separates(c) || c == '/');
                    text.split_at(text.char_indices().find(ends).map_or(text.len(), |(at, _)| at))
                }
            };
            text = rest;
            if !word.is_empty() {
                return Some(word);
            }
        }
    })
}

/// The little-endian number of `size` bytes at `offset`.
fn field(bytes: &[u8], offset: u64, size: usize) -> Option<u64> {
    let digits = bytes.get(usize::try_from(offset).ok()?..)?.get(..size)?;
    Some(digits.iter().rev().fold(0, |number, &digit| number << 8 | u64::from(digit)))
}

/// Checks that the tables and the sections lie within the file. The driver is not told a cubin's
/// length, and would read past the end of one that is cut short.
fn check_elf(bytes: &[u8]) -> Option<()> {
    /// Sections of types below `NOBITS` are in the file. NVIDIA's own types may not be.
    const NOBITS: u64 = 8;
    let at = |offset, size| field(bytes, offset, size);
    let within = |start: u64, size: u64| {
        (size == 0 || start.checked_add(size)? <= bytes.len() as u64).then_some(())
    };
    let (sections, stride, count) = (at(40, 8)?, at(58, 2)?, at(60, 2)?);
    within(0, 64)?;
    within(at(32, 8)?, at(54, 2)? * at(56, 2)?)?;
    within(sections, stride * count)?;
    for section in (0..count).map(|index| sections.saturating_add(index * stride)) {
        at(section, 8)?;
        if at(section + 4, 4)? < NOBITS {
            within(at(section + 24, 8)?, at(section + 32, 8)?)?;
        }
    }
    Some(())
}

fn after<'a>(bytes: &'a [u8], marker: &[u8]) -> Option<&'a [u8]> {
    let start = bytes.windows(marker.len()).position(|window| window == marker)?;
    Some(&bytes[start + marker.len()..])
}

fn cubin_target(bytes: &[u8]) -> Target {
    // Version 8 of the ABI moved the number to the second byte of the flags.
    let number = u32::from(bytes[if bytes[8] >= 8 { 49 } else { 48 }]);
    // Every release records the assembler's arguments, whereas the suffix's flag keeps moving.
    let next = after(bytes, format!("-arch sm_{number}").as_bytes()).and_then(<[u8]>::first);
    Target { number, suffix: next.map(|&c| char::from(c)).filter(|c| matches!(c, 'a' | 'f')) }
}

/// Reads one string of the code object's metadata, which is in MessagePack.
fn hsaco_target(bytes: &[u8]) -> Option<&str> {
    let id = match after(bytes, b"amdhsa.target")? {
        [short @ 0xa0..=0xbf, rest @ ..] => rest.get(..usize::from(short & 0x1f))?,
        [0xd9, length, rest @ ..] => rest.get(..usize::from(*length))?,
        _ => return None,
    };
    // It becomes part of a tool's argument, in which a comma would start another target.
    let plain = id.iter().all(|c| c.is_ascii_alphanumeric() || b"-+:".contains(c));
    str::from_utf8(id).ok().filter(|id| plain && id.starts_with("amdgcn-"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_target_is_read_past_comments_and_decides_the_suffix() {
        let text =
            "\u{feff}// .target sm_75\r\n.version 8.1 /* .target sm_80 */\t.target sm_90a//x\0";
        let Ok(Image::Ptx(clean, target)) = Image::new(text.as_bytes()) else { panic!() };
        assert!(clean.starts_with("//") && clean.ends_with('x'));
        assert_eq!(target.on(Arch::SM_90).unwrap().to_string(), "sm_90a");
        let later = Arch::new(10, 0).unwrap();
        assert_eq!(target.on(later).unwrap_err().message(), "code for sm_90a cannot run on sm_100");
        assert_eq!(Target { suffix: None, ..target }.on(later).unwrap().to_string(), "sm_100");
    }

    #[test]
    fn what_is_not_code_is_refused() {
        for bytes in [b"", b"/* .target sm_90".as_slice(), b"\xff", ELF_MAGIC, FATBIN_MAGIC] {
            assert!(Image::new(bytes).is_err());
        }
    }
}
