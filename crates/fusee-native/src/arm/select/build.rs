//! Adds instructions to the code, with the constraints that their rows imply.

use super::Selector;
use crate::arm::table::{Form, Row};
use crate::arm::{A, D, M, N, Op};
use crate::code::{Class, INPUTS, Inst, Node, Role, Value};
use crate::select::Address;

/// An instruction that is being put together.
#[derive(Clone, Copy)]
pub struct Draft {
    op: Op,
    inputs: [Value; INPUTS],
}

/// An instruction with no operands yet.
pub fn op(row: &'static Row, wide: bool) -> Draft {
    Draft { op: Op::new(row, wide, 0), inputs: [Value::NONE; INPUTS] }
}

impl Draft {
    fn input(mut self, slot: usize, value: Value) -> Draft {
        self.inputs[slot] = value;
        self
    }

    pub fn n(self, value: Value) -> Draft {
        self.input(N, value)
    }

    pub fn both(self, n: Value, m: Value) -> Draft {
        self.input(N, n).input(M, m)
    }

    pub fn a(self, value: Value) -> Draft {
        self.input(A, value)
    }

    /// The value that is stored, or that the result is made over.
    pub fn d(self, value: Value) -> Draft {
        self.input(D, value)
    }

    pub fn immediate(mut self, immediate: i64) -> Draft {
        self.op.immediate = immediate;
        self
    }

    /// Takes the bits up to the `last`, and rotates them right.
    pub fn bitfield(self, rotation: i64, last: i64) -> Draft {
        self.immediate(rotation * 64 + last)
    }

    pub fn lane(mut self, lane: usize) -> Draft {
        self.op.lane = lane as u8;
        self
    }
}

impl Selector<'_> {
    /// Adds an instruction, and gives its result if it has one.
    pub(super) fn put(&mut self, Draft { op, inputs }: Draft) -> Value {
        let (role, result) = match op.row.form {
            Form::General => (Role::Pure, self.code.value(Class::General, 8)),
            Form::Vector | Form::Select => (Role::Pure, self.code.value(Class::Vector, 16)),
            Form::Flags => (Role::Condition, Value::NONE),
            Form::Effect | Form::Call => (Role::Effect, Value::NONE),
        };
        let tied = match op.row.form {
            Form::Select => 1 << N | 1 << M | 1 << A,
            _ => u8::from(result.exists() && inputs[D].exists()) << D,
        };
        self.code.nodes.push(Node::Inst(Inst { op, result, inputs, tied, memory: 0, role }));
        result
    }

    /// Adds a load or a store.
    pub(super) fn access(&mut self, mut draft: Draft, address: Address) -> Value {
        draft.op.read_only = address.read_only;
        self.put(draft.n(self.processor.base(address)).immediate(address.offset))
    }
}
