//! What writing out an allocated function takes on every processor.

use crate::allocate::{Allocation, Place, Step};
use crate::code::{Code, Condition, INPUTS, Inst, Node, Register, Value};

/// Turns the steps of an allocation into machine code.
pub trait Writer<Op> {
    /// Writes `inst` on these registers.
    fn instruction(&mut self, inst: &Inst<Op>, result: Register, inputs: &[Register; INPUTS]);

    /// Copies `bytes`, to or from a register, and leaves the flags alone.
    fn copy(&mut self, to: Place, from: Place, bytes: u8);

    /// Places a label, which is `hot` at the top of an innermost loop.
    fn label(&mut self, label: u32, hot: bool);

    /// Jumps, always or on a condition.
    fn jump(&mut self, condition: Option<Condition>, label: u32);

    /// Writes all the steps. A value that is ever read back is stored as soon as it is defined.
    fn body(&mut self, code: &Code<Op>, allocation: &Allocation) {
        let define = |writer: &mut Self, value: Value, register: Register| {
            if value.exists() && allocation.stored[value.index()] {
                let bytes = code.values[value.index()].bytes;
                writer.copy(Place::Home(value), Place::Register(register), bytes);
            }
        };
        for step in &allocation.steps {
            match *step {
                Step::Inst { position, result, ref inputs } => {
                    let Node::Inst(inst) = &code.nodes[position as usize] else {
                        unreachable!("a step names an instruction")
                    };
                    self.instruction(inst, result, inputs);
                    define(self, inst.result, result);
                }
                Step::Move { to, from, bytes } => self.copy(to, from, bytes),
                Step::Define(value, register) => define(self, value, register),
                Step::Label { label, hot } => self.label(label, hot),
                Step::Jump(condition, label) => self.jump(condition, label),
            }
        }
    }
}

/// The constants that a function reads from memory. They follow its instructions.
pub struct Pool {
    pub bytes: Vec<u8>,
    offsets: Vec<Option<u32>>,
}

impl Pool {
    pub fn new<Op>(code: &Code<Op>) -> Pool {
        Pool { bytes: Vec::new(), offsets: vec![None; code.constants.len()] }
    }

    /// The offset of `value` in the pool, if it is a constant. It is a multiple of its size.
    pub fn offset<Op>(&mut self, code: &Code<Op>, value: Value) -> Option<u32> {
        let info = code.values[value.index()];
        let (constant, bytes) = (info.constant? as usize, usize::from(info.bytes));
        Some(*self.offsets[constant].get_or_insert_with(|| {
            let offset = self.bytes.len().next_multiple_of(bytes);
            self.bytes.resize(offset, 0);
            let words = &code.constants[constant][..bytes / 4];
            self.bytes.extend(words.iter().flat_map(|word| word.to_le_bytes()));
            offset as u32
        }))
    }
}
