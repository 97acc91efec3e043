//! Decodes text, however an editor or a shell saved it.

use std::borrow::Cow;

/// The text of `input`, with no byte-order mark, if it is text.
///
/// Only comments and names of files can hold more than ASCII, so a byte that is not UTF-8 is
/// replaced and not refused.
pub(crate) fn decode(input: &[u8]) -> Option<Cow<'_, str>> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<_> = bytes.as_chunks().0.iter().map(|&pair| unit(pair)).collect();
        Cow::Owned(String::from_utf16_lossy(&units))
    };
    let text = match input {
        [0xFF, 0xFE, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xFE, 0xFF, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xEF, 0xBB, 0xBF, rest @ ..] | rest => match str::from_utf8(rest) {
            Ok(text) => Cow::Borrowed(text),
            Err(_) if rest.contains(&0) => return None,
            Err(_) => String::from_utf8_lossy(rest),
        },
    };
    let ends_lines_with_returns = !text.contains('\n') && text.contains('\r');
    Some(if ends_lines_with_returns { Cow::Owned(text.replace('\r', "\n")) } else { text })
}
