//! Adds instructions to the code, with the constraints that their rows imply.

use super::Selector;
use crate::code::{Class, INPUTS, Inst, Node, Role, Value};
use crate::select::Address;
use crate::x86::table::{COMMUTES, Extent, Form, LEA, Output, Row, Scheme};
use crate::x86::{BASE, FIRST, INDEX, Length, MASK, Memory, Op, SECOND, THIRD};

/// The largest displacement that is sure to be encodable once the frame's size is added.
const REACH: u64 = 1 << 30;

/// An instruction that is being put together.
#[derive(Clone, Copy)]
pub struct Draft {
    op: Op,
    inputs: [Value; INPUTS],
    offset: i64,
}

/// An instruction with no operands yet.
pub fn op(row: &'static Row, length: Length) -> Draft {
    let op = Op { row, length, immediate: 0, memory: None };
    Draft { op, inputs: [Value::NONE; INPUTS], offset: 0 }
}

impl Draft {
    fn input(mut self, slot: usize, value: Value) -> Draft {
        self.inputs[slot] = value;
        self
    }

    pub fn first(self, value: Value) -> Draft {
        self.input(FIRST, value)
    }

    pub fn second(self, value: Value) -> Draft {
        self.input(SECOND, value)
    }

    pub fn third(self, value: Value) -> Draft {
        self.input(THIRD, value)
    }

    pub fn mask(self, value: Value) -> Draft {
        self.input(MASK, value)
    }

    pub fn both(self, first: Value, second: Value) -> Draft {
        self.first(first).second(second)
    }

    pub fn immediate(mut self, immediate: i32) -> Draft {
        self.op.immediate = immediate;
        self
    }

    /// Makes the `r/m` operand the memory at `address`.
    pub fn at(mut self, address: Address) -> Draft {
        let Address { base, index, scale, offset, read_only } = address;
        let (slot, displacement) = (SECOND as u8, offset as i32);
        self.op.memory = Some(Memory { displacement, slot, scale, broadcast: false, read_only });
        self.offset = offset;
        self.input(BASE, base).input(INDEX, index)
    }
}

impl Selector<'_> {
    /// Adds an instruction, and gives its result if it has one.
    pub(super) fn put(&mut self, draft: Draft) -> Value {
        let Draft { mut op, mut inputs, offset } = draft;
        if let Some(memory) = op.memory.as_mut().filter(|_| offset.unsigned_abs() > REACH) {
            let far = Address { index: self.integer(offset as u64), ..Address::new(inputs[BASE]) };
            (inputs[BASE], memory.displacement) = (self.address_of(far), 0);
        }
        let (row, legacy) = (op.row, op.row.scheme == Scheme::Legacy);
        let (role, class) = match row.output {
            _ if row.form == Form::Out && op.memory.is_some() => (Role::Effect, None),
            Output::Nothing => (Role::Effect, None),
            Output::Flags => (Role::Condition, None),
            Output::General => (Role::Pure, Some((Class::General, 8))),
            Output::Mask => (Role::Pure, Some((Class::Mask, 8))),
            Output::Vector => (Role::Pure, Some((Class::Vector, op.length.max(Length::Xmm) as u8))),
        };
        let sources: u8 = match row.form {
            Form::Fused => 1 << FIRST | 1 << SECOND | 1 << THIRD,
            _ if row.has(COMMUTES) => 1 << FIRST | 1 << SECOND,
            _ => 1 << SECOND,
        };
        let tied = match row.form {
            _ if role != Role::Pure => 0,
            Form::Fused => sources,
            Form::Merge => 1 << THIRD,
            Form::Plain if legacy && row.has(COMMUTES) => sources,
            Form::Plain if legacy && inputs[FIRST].exists() => 1 << FIRST,
            Form::Digit(_) if legacy && inputs[SECOND].exists() => 1 << SECOND,
            _ => 0,
        };
        let mut memory = 0;
        if op.memory.is_none() && row.extent != Extent::Never {
            let extent = op.length.extent(row);
            for slot in [FIRST, SECOND, THIRD] {
                let info = self.code.values.get(inputs[slot].index());
                memory |= u8::from(info.is_some_and(|info| info.bytes >= extent)) << slot;
            }
        }
        let result = class.map_or(Value::NONE, |(class, bytes)| self.code.value(class, bytes));
        let memory = memory & sources;
        self.code.nodes.push(Node::Inst(Inst { op, result, inputs, tied, memory, role }));
        result
    }

    /// `row` on two whole vectors.
    pub(super) fn vector(&mut self, row: &'static Row, first: Value, second: Value) -> Value {
        self.put(op(row, self.full()).both(first, second))
    }

    /// `row` on one whole vector and an immediate.
    pub(super) fn vector_by(&mut self, row: &'static Row, value: Value, immediate: i32) -> Value {
        self.put(op(row, self.full()).second(value).immediate(immediate))
    }

    /// `address` in a general register.
    pub(super) fn address_of(&mut self, address: Address) -> Value {
        self.put(op(&LEA, Length::Qword).at(address))
    }
}
