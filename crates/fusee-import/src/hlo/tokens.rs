//! The tokens in which HLO differs from MLIR: names, strings and values with no brackets.

use std::borrow::Cow;

use fusee_graph::Result;

use crate::text::Scanner;

/// A name, without the `%` that older text puts before it.
pub(super) fn name<'a>(input: &mut Scanner<'a>) -> Result<&'a str> {
    let rest = input.rest();
    let bare = rest.strip_prefix('%').unwrap_or(rest);
    if !bare.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_') {
        return Err(input.expected("a name"));
    }
    let continues = |byte: &u8| byte.is_ascii_alphanumeric() || b"_.-".contains(byte);
    let length = bare.bytes().take_while(continues).count();
    input.advance(rest.len() - bare.len() + length);
    Ok(&bare[..length])
}

/// A value such as `3x3`, `0_1x-1_0`, `-inf` or `b01f_01io->b01f`.
pub(super) fn run<'a>(input: &mut Scanner<'a>) -> Result<&'a str> {
    let continues = |byte: &u8| byte.is_ascii_alphanumeric() || b"_.-+>?%".contains(byte);
    match input.rest().bytes().take_while(continues).count() {
        0 => Err(input.expected("a value")),
        length => Ok(input.advance(length)),
    }
}

/// What is between single or double quotes, escapes and all. It may span lines.
pub(super) fn raw_string<'a>(input: &mut Scanner<'a>) -> Result<&'a str> {
    let Some(quote @ (b'"' | b'\'')) = input.peek() else { return Err(input.expected("a string")) };
    let (text, mut end) = (input.rest().as_bytes(), 1);
    loop {
        match text.get(end) {
            Some(&byte) if byte == quote => return Ok(&input.advance(end + 1)[1..end]),
            Some(b'\\') => end += 2,
            Some(_) => end += 1,
            None => return Err(input.error("this string is not closed")),
        }
    }
}

/// The bytes that a string with C's escapes stands for.
pub(super) fn unescape(raw: &str) -> Cow<'_, [u8]> {
    let mut raw = raw.as_bytes();
    if !raw.contains(&b'\\') {
        return Cow::Borrowed(raw);
    }
    let number = |digits: &[u8], radix: u32, most: usize| {
        let digits = digits.iter().take(most).map_while(|&byte| char::from(byte).to_digit(radix));
        digits.fold((0, 0), |(value, length), digit| (value * radix + digit, length + 1))
    };
    let mut bytes = Vec::with_capacity(raw.len());
    loop {
        let (byte, length) = match *raw {
            [] => return Cow::Owned(bytes),
            [b'\\', b'0'..=b'7', ..] => {
                let (value, length) = number(&raw[1..], 8, 3);
                (value as u8, 1 + length)
            }
            [b'\\', b'x', ..] => {
                let (value, length) = number(&raw[2..], 16, 2);
                (value as u8, 2 + length)
            }
            // These letters stand for the characters 7 to 13.
            [b'\\', escaped, ..] => match b"abtnvfr".iter().position(|&letter| letter == escaped) {
                Some(position) => (7 + position as u8, 2),
                None => (escaped, 2),
            },
            [plain, ..] => (plain, 1),
        };
        bytes.push(byte);
        raw = &raw[length..];
    }
}

/// Moves past a string, a [`run`], or a bracket with all that it holds.
pub(super) fn skip_value(input: &mut Scanner) -> Result<()> {
    let start = *input;
    let mut depth = 0_usize;
    loop {
        let step = match input.peek() {
            Some(b'"' | b'\'') => raw_string(input).map(|_| 0)?,
            Some(b'(' | b'[' | b'{') => {
                depth += 1;
                1
            }
            _ if depth == 0 => run(input).map(|_| 0)?,
            Some(b')' | b']' | b'}') => {
                depth -= 1;
                1
            }
            Some(_) => {
                let plain = |byte: &u8| !b"\"'()[]{}/".contains(byte);
                1 + input.rest().bytes().skip(1).take_while(plain).count()
            }
            None => return Err(start.error("this bracket is not closed")),
        };
        input.advance(step);
        if depth == 0 {
            return Ok(());
        }
    }
}

/// `1_2x3_4`: a group of integers for each dimension, with as many as `widths` allows.
pub(super) fn groups(
    input: &mut Scanner,
    widths: std::ops::RangeInclusive<usize>,
) -> Result<Vec<Vec<i64>>> {
    let start = *input;
    let group = |group: &str| {
        let integers = group.split('_').map(str::parse).collect::<Result<Vec<i64>, _>>();
        integers.ok().filter(|integers| widths.contains(&integers.len()))
    };
    let example = if *widths.start() == 1 { "2x2" } else { "0_0x1_1" };
    let groups = run(input)?.split('x').map(group).collect::<Option<_>>();
    groups.ok_or_else(|| start.expected(format_args!("integers in the form {example}")))
}
