//! Selected instructions over virtual registers, for any processor.
//!
//! Code is a flat list in SSA form, in which markers bracket loops and branches. A node's place in
//! the list is its *position*.

use rustc_hash::FxHashMap;

/// The most values that one instruction reads.
pub const INPUTS: usize = 6;

/// A virtual register.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Value(u32);

impl Value {
    /// Stands where there is no operand.
    pub const NONE: Value = Value(u32::MAX);

    pub fn new(index: usize) -> Value {
        Value(index as u32)
    }

    pub fn index(self) -> usize {
        self.0 as usize
    }

    pub fn exists(self) -> bool {
        self != Value::NONE
    }
}

/// A physical register. Those of all classes share the numbers below 64.
pub type Register = u8;

/// A set of physical registers, a bit for each.
pub type RegisterSet = u64;

/// The registers of a set, lowest first.
pub fn members(mut set: RegisterSet) -> impl Iterator<Item = Register> {
    std::iter::from_fn(move || {
        let lowest = (set != 0).then(|| set.trailing_zeros() as Register);
        set &= set.wrapping_sub(1);
        lowest
    })
}

/// A register file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Class {
    General,
    Vector,
    Mask,
}

impl Class {
    pub const ALL: [Class; 3] = [Class::General, Class::Vector, Class::Mask];
}

/// The contents of a constant.
pub type Words = [u32; 16];

/// What is known of a value before allocation.
#[derive(Clone, Copy)]
pub struct ValueInfo {
    pub class: Class,
    /// A power of two from 8 to 64. Loading the value clears the rest of its register.
    pub bytes: u8,
    /// Its place in [`Code::constants`].
    pub constant: Option<u32>,
    /// The position that defines it; zero for constants and parameters.
    pub position: u32,
}

/// Why an instruction is there.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// For its result.
    Pure,
    /// To set the flags that the next node reads. Moves between the two leave flags alone.
    Condition,
    /// To write memory or to call.
    Effect,
}

/// What the passes must know of an instruction's operation.
pub trait Operation {
    /// The registers that it overwrites. No input is put in one.
    fn clobbers(&self) -> RegisterSet;

    /// Whether it may read memory that the function writes.
    fn reads_mutable_memory(&self) -> bool;
}

/// One instruction.
#[derive(Clone, Copy)]
pub struct Inst<Op> {
    pub op: Op,
    pub result: Value,
    pub inputs: [Value; INPUTS],
    /// A bit for each input that the result may overwrite. Unless there is none, it overwrites one.
    pub tied: u8,
    /// A bit for each input that may be read from memory. At most one is.
    pub memory: u8,
    pub role: Role,
}

/// A test of the flags, in the processor's own numbering, where the low bit inverts the test.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Condition(pub u8);

impl Condition {
    pub fn inverse(self) -> Condition {
        Condition(self.0 ^ 1)
    }
}

/// An instruction, or a marker that indexes [`Code::loops`] or [`Code::branches`].
#[derive(Clone, Copy)]
pub enum Node<Op> {
    Inst(Inst<Op>),
    Loop(usize),
    Repeat(usize),
    Branch(usize),
    SecondArm(usize),
    Join(usize),
    Removed,
}

/// A value that changes from trip to trip.
#[derive(Clone, Copy)]
pub struct Carried {
    pub init: Value,
    pub current: Value,
    pub next: Value,
    /// The last trip's `next`. It is a value of its own, so that spilling it costs the loop nothing.
    pub result: Value,
}

/// A body that runs again while `condition` holds at its end.
#[derive(Default)]
pub struct Loop {
    pub start: u32,
    pub end: u32,
    pub condition: Condition,
    pub carried: Vec<Carried>,
}

/// A value that each arm of a branch gives.
#[derive(Clone, Copy)]
pub struct Merge {
    pub from: [Value; 2],
    pub result: Value,
}

/// Two arms, of which the second runs if `condition` holds. The first is taken to be the likelier.
#[derive(Default)]
pub struct Branch {
    pub middle: u32,
    pub end: u32,
    pub condition: Condition,
    pub merges: Vec<Merge>,
}

/// A whole function.
pub struct Code<Op> {
    pub nodes: Vec<Node<Op>>,
    pub values: Vec<ValueInfo>,
    pub loops: Vec<Loop>,
    pub branches: Vec<Branch>,
    pub constants: Vec<Words>,
    /// The values that arrive in registers.
    pub parameters: Vec<(Value, Register)>,
    interned: FxHashMap<(Class, u8, Words), Value>,
}

impl<Op> Code<Op> {
    /// An empty function with room for about `size` instructions.
    pub fn new(size: usize) -> Code<Op> {
        let mut nodes = Vec::with_capacity(size);
        // Position zero is where parameters and constants are defined.
        nodes.push(Node::Removed);
        Code {
            nodes,
            values: Vec::with_capacity(size),
            loops: Vec::new(),
            branches: Vec::new(),
            constants: Vec::new(),
            parameters: Vec::new(),
            interned: FxHashMap::default(),
        }
    }

    /// The position that the next node will have.
    pub fn position(&self) -> u32 {
        self.nodes.len() as u32
    }

    /// A value that the next node defines.
    pub fn value(&mut self, class: Class, bytes: u8) -> Value {
        self.values.push(ValueInfo { class, bytes, constant: None, position: self.position() });
        Value::new(self.values.len() - 1)
    }

    /// A general value that arrives in `register`.
    pub fn parameter(&mut self, register: Register) -> Value {
        let value = self.value(Class::General, 8);
        self.values[value.index()].position = 0;
        self.parameters.push((value, register));
        value
    }

    /// The value that holds the first `bytes` of `words`.
    pub fn constant(&mut self, class: Class, bytes: u8, words: Words) -> Value {
        *self.interned.entry((class, bytes, words)).or_insert_with(|| {
            let constant = Some(self.constants.len() as u32);
            self.constants.push(words);
            self.values.push(ValueInfo { class, bytes, constant, position: 0 });
            Value::new(self.values.len() - 1)
        })
    }

    /// The contents of a value that is a constant.
    pub fn words(&self, value: Value) -> Option<&Words> {
        Some(&self.constants[self.values[value.index()].constant? as usize])
    }

    /// The instruction that defines a value, if one does.
    pub fn definition(&self, value: Value) -> Option<&Inst<Op>> {
        match &self.nodes[self.values[value.index()].position as usize] {
            Node::Inst(inst) => Some(inst),
            _ => None,
        }
    }

    /// Calls `visit` with each value that the node at `position` reads.
    #[inline(always)]
    pub fn reads(&self, position: usize, mut visit: impl FnMut(Value)) {
        match self.nodes[position] {
            Node::Inst(ref inst) => {
                inst.inputs.into_iter().filter(|input| input.exists()).for_each(visit)
            }
            Node::Loop(id) => self.loops[id].carried.iter().for_each(|c| visit(c.init)),
            Node::Repeat(id) => self.loops[id].carried.iter().for_each(|c| visit(c.next)),
            Node::SecondArm(id) => self.branches[id].merges.iter().for_each(|m| visit(m.from[0])),
            Node::Join(id) => self.branches[id].merges.iter().for_each(|m| visit(m.from[1])),
            Node::Branch(_) | Node::Removed => {}
        }
    }

    /// Removes the instructions that nothing needs, and counts the uses of each value.
    ///
    /// Selection relies on this: it makes every form of a value that may be wanted.
    pub fn sweep(&mut self) -> Vec<u32> {
        let mut uses = vec![0; self.values.len()];
        for position in (0..self.nodes.len()).rev() {
            let needed = match &self.nodes[position] {
                Node::Inst(inst) => match inst.role {
                    Role::Pure => uses[inst.result.index()] > 0,
                    Role::Condition => !matches!(self.nodes[position + 1], Node::Removed),
                    Role::Effect => true,
                },
                &Node::Join(id) => {
                    self.branches[id].merges.retain(|merge| uses[merge.result.index()] > 0);
                    true
                }
                _ => true,
            };
            if needed {
                self.reads(position, |value| uses[value.index()] += 1);
            } else {
                self.nodes[position] = Node::Removed;
            }
        }
        uses
    }
}
