//! Reads the tokens of text, and words errors with their place in it.

use std::borrow::Cow;
use std::fmt::Display;

use fusee_graph::{Error, Result};

/// How much of a long line an error shows on each side of its place.
const CONTEXT: usize = 60;

/// A position in the text. Between calls it rests at the start of a token.
#[derive(Clone, Copy)]
pub(crate) struct Scanner<'a> {
    source: Source<'a>,
    position: usize,
}

/// A piece of text and where it came from.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Source<'a> {
    /// The name of its file, for messages.
    pub file: &'a str,
    /// The line of that file on which it starts, from 1.
    pub first_line: u32,
    /// The text itself.
    pub text: &'a str,
}

fn continues_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.' | b'$')
}

impl<'a> Scanner<'a> {
    pub fn new(source: Source<'a>) -> Self {
        let mut scanner = Self { source, position: 0 };
        scanner.advance(0);
        scanner
    }

    pub fn source(&self) -> Source<'a> {
        self.source
    }

    pub fn position(&self) -> usize {
        self.position
    }

    pub fn rest(&self) -> &'a str {
        &self.source.text[self.position..]
    }

    /// The text from an earlier position up to here.
    pub fn since(&self, earlier: &Self) -> &'a str {
        self.source.text[earlier.position..self.position].trim_end()
    }

    /// Takes `length` bytes, and moves past the spaces and comments after them.
    pub fn advance(&mut self, length: usize) -> &'a str {
        let (taken, mut rest) = self.rest().split_at(length);
        rest = rest.trim_ascii_start();
        loop {
            rest = match rest.as_bytes() {
                [b'/', b'/', ..] => rest.split_once(['\n', '\r']).map_or("", |(_, after)| after),
                [b'/', b'*', ..] => rest[2..].split_once("*/").map_or("", |(_, after)| after),
                _ => break,
            }
            .trim_ascii_start();
        }
        self.position = self.source.text.len() - rest.len();
        taken
    }

    fn length_while(&self, from: usize, test: impl Fn(u8) -> bool) -> usize {
        from + self.rest().bytes().skip(from).take_while(|&byte| test(byte)).count()
    }

    pub fn peek(&self) -> Option<u8> {
        self.rest().bytes().next()
    }

    pub fn at(&self, text: &str) -> bool {
        self.rest().starts_with(text)
    }

    /// Takes the punctuation `text` if it is next.
    pub fn eat(&mut self, text: &str) -> bool {
        let found = self.at(text);
        if found {
            self.advance(text.len());
        }
        found
    }

    pub fn expect(&mut self, text: &str) -> Result<()> {
        if self.eat(text) { Ok(()) } else { Err(self.expected(format_args!("`{text}`"))) }
    }

    /// The bare word that is next, or else nothing.
    pub fn peek_word(&self) -> &'a str {
        let starts = self.peek().is_some_and(|byte| byte.is_ascii_alphabetic() || byte == b'_');
        &self.rest()[..if starts { self.length_while(0, continues_word) } else { 0 }]
    }

    pub fn eat_word(&mut self, word: &str) -> bool {
        self.peek_word() == word && self.eat(word)
    }

    pub fn word(&mut self) -> Result<&'a str> {
        match self.peek_word().len() {
            0 => Err(self.expected("a name")),
            length => Ok(self.advance(length)),
        }
    }

    /// A bare word, or a string without its quotes.
    pub fn name(&mut self) -> Result<&'a str> {
        if self.at("\"") { self.raw_string() } else { self.word() }
    }

    /// A name such as `%0` or `^bb0`, with its sigil.
    pub fn identifier(&mut self, sigil: &str) -> Result<&'a str> {
        let length = self.length_while(1, |byte| continues_word(byte) || byte == b'-');
        if !self.at(sigil) || length == 1 {
            return Err(self.expected(format_args!("a name that starts with `{sigil}`")));
        }
        Ok(self.advance(length))
    }

    /// A run of decimal digits.
    pub fn unsigned(&mut self) -> Result<usize> {
        let length = self.length_while(0, |byte| byte.is_ascii_digit());
        let value = self.rest()[..length].parse().map_err(|_| self.expected("a whole number"))?;
        self.advance(length);
        Ok(value)
    }

    /// A decimal or hexadecimal number, as it is written.
    pub fn number(&mut self) -> Result<&'a str> {
        let text = self.rest().as_bytes();
        let sign = usize::from(self.at("-"));
        let digits = |from| self.length_while(from, |byte| byte.is_ascii_digit());
        let mut length = digits(sign);
        if length == sign {
            return Err(self.expected("a number"));
        }
        if text[sign..].starts_with(b"0x") {
            length = self.length_while(sign + 2, |byte| byte.is_ascii_hexdigit());
        } else {
            if text.get(length) == Some(&b'.') {
                length = digits(length + 1);
            }
            length = match text[length..] {
                [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] => digits(length + 2),
                [b'e' | b'E', b'0'..=b'9', ..] => digits(length + 1),
                _ => length,
            };
        }
        Ok(self.advance(length))
    }

    /// A number of type `T`.
    pub fn parsed<T: std::str::FromStr>(&mut self, what: &str) -> Result<T> {
        let start = *self;
        self.number()?.parse().map_err(|_| start.expected(what))
    }

    pub fn integer(&mut self) -> Result<i64> {
        self.parsed("a 64-bit integer")
    }

    /// What is between a string's quotes, escapes and all.
    pub fn raw_string(&mut self) -> Result<&'a str> {
        if !self.at("\"") {
            return Err(self.expected("a string"));
        }
        let text = self.rest().as_bytes();
        let mut end = 1;
        loop {
            match text.get(end) {
                Some(b'"') => return Ok(&self.advance(end + 1)[1..end]),
                Some(b'\\') => end += 2,
                Some(b'\n') | None => return Err(self.error("this string is not closed")),
                Some(_) => end += 1,
            }
        }
    }

    pub fn string(&mut self) -> Result<Cow<'a, [u8]>> {
        let start = *self;
        let mut raw = self.raw_string()?.as_bytes();
        if !raw.contains(&b'\\') {
            return Ok(Cow::Borrowed(raw));
        }
        let mut bytes = Vec::with_capacity(raw.len());
        loop {
            let (byte, length) = match *raw {
                [] => return Ok(Cow::Owned(bytes)),
                [b'\\', b'n', ..] => (Some(b'\n'), 2),
                [b'\\', b't', ..] => (Some(b'\t'), 2),
                [b'\\', escaped @ (b'\\' | b'"'), ..] => (Some(escaped), 2),
                [b'\\', ..] => (raw.get(1..3).and_then(hex_byte), 3),
                [plain, ..] => (Some(plain), 1),
            };
            bytes.push(byte.ok_or_else(|| start.error("this string has an unknown escape"))?);
            raw = &raw[length..];
        }
    }

    /// Moves past the bracket that is next, its partner, and whatever is between them.
    pub fn skip_brackets(&mut self) -> Result<()> {
        let start = *self;
        let mut depth = 0_usize;
        loop {
            match self.rest().as_bytes() {
                [] => return Err(start.error("this bracket is not closed")),
                [b'"', ..] => _ = self.raw_string()?,
                [b'-', b'>', ..] => _ = self.advance(2),
                [b'(' | b'[' | b'{' | b'<', ..] => {
                    depth += 1;
                    self.advance(1);
                }
                _ if depth == 0 => {}
                [b')' | b']' | b'}' | b'>', ..] => {
                    depth -= 1;
                    self.advance(1);
                }
                _ => {
                    self.advance(self.length_while(1, |byte| !b"\"-([{<>}])\n".contains(&byte)));
                }
            }
            if depth == 0 {
                let moved = self.position != start.position;
                return if moved { Ok(()) } else { Err(self.expected("an opening bracket")) };
            }
        }
    }

    pub fn expected(&self, what: impl Display) -> Error {
        let found = match self.rest().chars().next() {
            None => ", but the text ends".to_owned(),
            // A space that is not ASCII's, as web pages have, would look right in the line.
            Some(next) if !next.is_ascii_graphic() => format!(", not U+{:04X}", u32::from(next)),
            Some(_) => String::new(),
        };
        self.error(format_args!("expected {what}{found}"))
    }

    /// An error that shows the file, the line and the column, and marks the place in the line.
    pub fn error(&self, message: impl Display) -> Error {
        let Source { file, first_line, text } = self.source;
        let place = self.position.min(text.trim_end().len());
        let (before, after) = text.split_at(place);
        let line = first_line as usize + before.matches('\n').count();
        let before = before.rsplit('\n').next().unwrap_or_default().replace('\t', " ");
        let width = before.chars().count();
        let shown: String = before.chars().skip(width.saturating_sub(CONTEXT)).collect();
        let after: String =
            after.lines().next().unwrap_or_default().chars().take(CONTEXT).collect();
        let (column, indent) = (width + 1, " ".repeat(width.min(CONTEXT)));
        Error::invalid(format!("{file}:{line}:{column}: {message}\n  {shown}{after}\n  {indent}^"))
    }
}

/// The byte that two hexadecimal digits spell.
pub(super) fn hex_byte(digits: &[u8]) -> Option<u8> {
    let &[high, low] = digits else { return None };
    Some((char::from(high).to_digit(16)? << 4 | char::from(low).to_digit(16)?) as u8)
}
