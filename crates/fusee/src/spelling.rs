//! How StableHLO spells types and attributes.

use std::fmt::{Display, Write};

use fusee_graph::{Class, DType, Type};

pub(crate) fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

pub(crate) fn array(numbers: impl IntoIterator<Item = impl Display>) -> String {
    match list(numbers) {
        none if none.is_empty() => "array<i64>".to_owned(),
        numbers => format!("array<i64: {numbers}>"),
    }
}

pub(crate) fn tensor(ty: &Type) -> String {
    if ty.dtype == DType::Token {
        return "!stablehlo.token".to_owned();
    }
    let extents: String = ty.shape.iter().map(|extent| format!("{extent}x")).collect();
    format!("tensor<{extents}{}>", element(ty.dtype))
}

fn element(dtype: DType) -> String {
    match dtype.class() {
        Class::Bool => "i1".to_owned(),
        Class::Unsigned => format!("ui{}", dtype.bits()),
        Class::Complex => format!("complex<{}>", dtype.real()),
        Class::Float if dtype.bits() < 16 => format!("f{}", dtype.name()[1..].to_uppercase()),
        Class::Signed | Class::Float | Class::Token => dtype.name().to_owned(),
    }
}

/// The elements of a constant, bit for bit.
pub(crate) fn dense(bytes: &[u8]) -> String {
    if bytes.is_empty() {
        return "dense<>".to_owned();
    }
    let digit = |nibble: u8| char::from(b"0123456789ABCDEF"[usize::from(nibble)]);
    let digits: String =
        bytes.iter().flat_map(|byte| [digit(byte >> 4), digit(byte & 15)]).collect();
    format!("dense<\"0x{digits}\">")
}

/// A string from the user, which stays a string whatever it holds.
pub(crate) fn quoted(text: &str) -> String {
    let mut quoted = String::from('"');
    for character in text.chars() {
        if character.is_ascii_control() || matches!(character, '"' | '\\') {
            _ = write!(quoted, "\\{:02X}", u32::from(character));
        } else {
            quoted.push(character);
        }
    }
    quoted + "\""
}
