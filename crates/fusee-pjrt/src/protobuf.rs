//! Just enough of protocol buffers: writing messages, and visiting the fields of one.

/// A message being written. Each method appends the field with the given number.
#[derive(Default)]
pub struct Message(pub Vec<u8>);

impl Message {
    pub fn number(self, field: u64, value: u64) -> Self {
        self.varint(field << 3).varint(value)
    }

    pub fn numbers(self, field: u64, values: impl Iterator<Item = u64>) -> Self {
        self.message(field, values.fold(Self::default(), Self::varint))
    }

    pub fn text(self, field: u64, text: &str) -> Self {
        self.bytes(field, text.as_bytes())
    }

    pub fn message(self, field: u64, message: Message) -> Self {
        self.bytes(field, &message.0)
    }

    fn bytes(self, field: u64, bytes: &[u8]) -> Self {
        let mut message = self.varint(field << 3 | 2).varint(bytes.len() as u64);
        message.0.extend(bytes);
        message
    }

    fn varint(mut self, mut value: u64) -> Self {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
        self
    }
}

pub enum Field<'a> {
    Number(u64),
    Bytes(&'a [u8]),
}

impl Field<'_> {
    /// Appends the numbers of a repeated field, packed or not, to `list`.
    pub fn numbers(self, list: &mut Vec<u64>) -> Option<()> {
        match self {
            Field::Number(number) => list.push(number),
            Field::Bytes(mut packed) => {
                while !packed.is_empty() {
                    list.push(read_number(&mut packed)?);
                }
            }
        }
        Some(())
    }
}

/// Visits the fields of the messages that the field numbers in `path` lead to.
pub fn each_field<'a>(
    mut message: &'a [u8],
    path: &[u64],
    visit: &mut dyn FnMut(u64, Field<'a>) -> Option<()>,
) -> Option<()> {
    while !message.is_empty() {
        let tag = read_number(&mut message)?;
        let field = match tag & 7 {
            0 => Field::Number(read_number(&mut message)?),
            1 => Field::Bytes(message.split_off(..8)?),
            2 => {
                let len = usize::try_from(read_number(&mut message)?).ok()?;
                Field::Bytes(message.split_off(..len)?)
            }
            5 => Field::Bytes(message.split_off(..4)?),
            _ => return None,
        };
        match (path, field) {
            ([], field) => visit(tag >> 3, field)?,
            ([number, rest @ ..], Field::Bytes(inner)) if *number == tag >> 3 => {
                each_field(inner, rest, visit)?;
            }
            _ => {}
        }
    }
    Some(())
}

fn read_number(bytes: &mut &[u8]) -> Option<u64> {
    let mut number = 0;
    for shift in (0..64).step_by(7) {
        let byte = *bytes.split_off_first()?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}
