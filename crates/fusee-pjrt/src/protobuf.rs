//! Just enough of protocol buffers: writing messages, and reading where a program is to run.

use fusee::{Error, Result};

/// What `CompileOptionsProto` says about devices. The rest is meant for XLA, and is ignored.
#[derive(Debug, Default, PartialEq)]
pub struct Placement {
    /// Replicas times partitions.
    pub device_count: u64,
    /// The devices that were chosen, if any.
    pub device_ids: Vec<u64>,
}

impl Placement {
    pub fn read(options: &[u8]) -> Result<Self> {
        let mut placement = Self { device_count: 1, device_ids: Vec::new() };
        let known = each_field(options, &[3], &mut |number, field| match (number, field) {
            (4 | 5, Field::Number(count)) => {
                placement.device_count = placement.device_count.checked_mul(count.max(1))?;
                Some(())
            }
            (9, Field::Bytes(assignment)) => each_field(assignment, &[3], &mut |number, field| {
                match (number, field) {
                    (1, Field::Number(id)) => placement.device_ids.push(id),
                    (1, Field::Bytes(mut packed)) => {
                        while !packed.is_empty() {
                            placement.device_ids.push(read_number(&mut packed)?);
                        }
                    }
                    _ => {}
                }
                Some(())
            }),
            _ => Some(()),
        });
        known.map(|()| placement).ok_or_else(|| Error::invalid("the compile options are damaged"))
    }
}

/// The `DeviceAssignmentProto` of one replica of one partition.
pub fn assignment(device_id: u32) -> Vec<u8> {
    let devices = Message::default().number(1, device_id.into());
    Message::default().number(1, 1).number(2, 1).message(3, devices).0
}

/// A message being written. Each method appends the field with the given number.
#[derive(Default)]
pub struct Message(pub Vec<u8>);

impl Message {
    pub fn number(self, field: u64, value: u64) -> Self {
        self.varint(field << 3).varint(value)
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

enum Field<'a> {
    Number(u64),
    Bytes(&'a [u8]),
}

/// Visits the fields of the messages that the field numbers in `path` lead to.
fn each_field<'a>(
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_assignment_reads_back_and_a_cut_one_is_refused() {
        let assignment = assignment(300);
        let build = [&[4 << 3, 2, 5 << 3, 3, 9 << 3 | 2, assignment.len() as u8], &*assignment];
        let build = build.concat();
        let options = [&[3 << 3 | 2, build.len() as u8], &*build].concat();
        let expected = Placement { device_count: 6, device_ids: vec![300] };
        assert_eq!(Placement::read(&options).unwrap(), expected);
        assert!((1..options.len()).all(|len| Placement::read(&options[..len]).is_err()));
    }
}
