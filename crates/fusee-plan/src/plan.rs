//! A plan: what a device runs, in order, over assigned memory.

use fusee_graph::{CustomCall, Exchange, Literal, Location, Region, Routine, Type};

use crate::Relay;

/// A block of memory whose address is fixed for the length of one call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Base {
    /// An argument's buffer, which is only read.
    Parameter(usize),
    /// A result's buffer, which may hold other values before the result.
    Result(usize),
    /// An entry of [`Plan::constants`].
    Constant(usize),
    /// The call's temporary memory.
    Arena,
    /// The memory on the chip that one task of a resident kernel has to itself.
    Local,
    /// A word that becomes nonzero if the call should stop. A resident kernel that cannot call the
    /// host takes it as its last argument.
    Stop,
}

/// A range of bytes within a base. Its offset is a multiple of 16.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    /// The block.
    pub base: Base,
    /// Bytes from its start.
    pub offset: usize,
    /// The length, which is zero for tokens and empty tensors.
    pub bytes: usize,
}

impl Place {
    /// Whether the two share a byte.
    pub fn overlaps(&self, other: &Place) -> bool {
        let end = (self.offset + self.bytes).min(other.offset + other.bytes);
        self.base == other.base && self.offset.max(other.offset) < end
    }
}

/// One thing that a device does.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// Runs every task of a generated kernel.
    Kernel {
        /// The entry of [`Plan::kernels`].
        kernel: usize,
        /// The kernel's arguments are the addresses of these.
        args: Vec<Place>,
        /// The steps that a resident kernel asks the host to run: its call `n` means `calls[n]`.
        /// Its call [`POLL`] asks whether to stop.
        calls: Vec<Step>,
        /// The user's line of the kernel's last operation.
        location: Location,
    },
    /// Calls one of the device's libraries.
    Library {
        /// The entry of [`Plan::routines`].
        routine: usize,
        /// Where its operands are.
        operands: Vec<Place>,
        /// Where its results go.
        results: Vec<Place>,
        /// The user's line.
        location: Location,
    },
    /// Copies between places of one length that do not overlap.
    Copy {
        /// The source.
        from: Place,
        /// The destination.
        to: Place,
    },
    /// Runs `condition`, and while that leaves a nonzero byte at `predicate`, `body` and
    /// `condition` again.
    While {
        /// Computes the predicate.
        condition: Vec<Step>,
        /// One byte.
        predicate: Place,
        /// One trip.
        body: Vec<Step>,
    },
    /// Runs `body` a number of times that is known in advance.
    Repeat {
        /// How often.
        trips: u64,
        /// One trip.
        body: Vec<Step>,
    },
    /// Runs the branch that the `i32` at `index` names; the last, if it is out of range.
    Case {
        /// Four bytes.
        index: Place,
        /// At least one.
        branches: Vec<Vec<Step>>,
    },
    /// Calls code outside the program. An aliased operand already lies in its result's place.
    Custom {
        /// What is called.
        call: Box<CustomCall>,
        /// Its operands.
        operands: Vec<(Type, Place)>,
        /// Its results.
        results: Vec<(Type, Place)>,
        /// The user's line.
        location: Location,
    },
    /// Learns something from the program's other devices, which all run this same plan.
    Exchange {
        /// What is learnt.
        exchange: Exchange,
        /// Where its operands are.
        operands: Vec<Place>,
        /// Where its result goes.
        result: Place,
        /// The user's line.
        location: Location,
    },
}

impl Step {
    /// The places that the step itself names.
    pub(crate) fn places_mut(&mut self) -> Vec<&mut Place> {
        match self {
            Step::Kernel { args, .. } => args.iter_mut().collect(),
            Step::Library { operands, results, .. } => operands.iter_mut().chain(results).collect(),
            Step::Copy { from, to } => vec![from, to],
            Step::Exchange { operands, result, .. } => {
                operands.iter_mut().chain([result]).collect()
            }
            Step::While { predicate: place, .. } | Step::Case { index: place, .. } => vec![place],
            Step::Repeat { .. } => Vec::new(),
            Step::Custom { operands, results, .. } => {
                operands.iter_mut().chain(results).map(|(_, place)| place).collect()
            }
        }
    }

    /// The lists of steps that the step holds.
    pub(crate) fn blocks_mut(&mut self) -> Vec<&mut Vec<Step>> {
        match self {
            Step::Kernel { calls: block, .. } | Step::Repeat { body: block, .. } => vec![block],
            Step::While { condition, body, .. } => vec![condition, body],
            Step::Case { branches, .. } => branches.iter_mut().collect(),
            Step::Library { .. }
            | Step::Copy { .. }
            | Step::Custom { .. }
            | Step::Exchange { .. } => Vec::new(),
        }
    }
}

/// The number with which a resident kernel calls the host to ask whether it should stop.
pub const POLL: u32 = u32::MAX;

/// Code to be generated. Equal kernels appear once in a plan.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Kernel {
    /// A fused group. Its arguments are the graph's parameters, then its results, and then the
    /// board of its relay.
    Fused(Fused),
    /// Control flow and the small kernels within it.
    Resident(Resident),
}

/// Operations that run as one kernel, and store only the graph's results.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Fused {
    /// The operations. A result that updates a parameter (by `dynamic_update_slice` or `scatter`)
    /// already holds that parameter's contents, so only the update is written.
    pub graph: Region,
    /// Whether some result shares its place with a parameter.
    pub in_place: bool,
    /// How tasks share the rows of its scan, if they may.
    pub relay: Option<Relay>,
}

impl Fused {
    /// The kernel of `graph`, with no relay, whose results lie apart from its parameters.
    pub fn new(graph: Region) -> Fused {
        Fused { graph, in_place: false, relay: None }
    }

    /// The sweep that is the kernel's one operation, if it is such a kernel.
    pub fn sweep(&self) -> Option<&fusee_graph::Sweep> {
        let op = &self.graph.nodes().last()?.op;
        if let fusee_graph::Op::Sweep(sweep) = op { Some(sweep) } else { None }
    }
}

/// A loop that is compiled whole.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Resident {
    /// What its arguments stand for, in the order of their bases.
    pub arguments: Vec<Argument>,
    /// How many independent tasks run it.
    pub tasks: usize,
    /// The size of [`Base::Local`].
    pub local_bytes: usize,
    /// What each task does.
    pub body: Vec<Inline>,
}

/// An argument of a [`Resident`] kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Argument {
    /// What the body calls it. Only with a single task need that be the plan's name too.
    pub base: Base,
    /// Bytes between the parts of neighbouring tasks.
    pub stride: usize,
    /// How far from the start of its part a task reaches.
    pub bytes: usize,
}

/// A step within a [`Resident`] kernel. Those named as a [`Step`] mean the same.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Inline {
    /// A fused group, with its arguments.
    Fused(Fused, Vec<Place>),
    /// Calls the host with this number.
    Call(u32),
    /// `(condition, predicate, body)`.
    While(Vec<Inline>, Place, Vec<Inline>),
    /// `(trips, body)`.
    Repeat(u64, Vec<Inline>),
    /// `(index, branches)`.
    Case(Place, Vec<Vec<Inline>>),
}

/// A routine with its types. Equal calls appear once in a plan, so a device prepares each once.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LibraryCall {
    /// What is computed.
    pub routine: Routine,
    /// The operands' types.
    pub operands: Vec<Type>,
    /// The results' types.
    pub results: Vec<Type>,
}

/// One result of a plan.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Output {
    /// Its type.
    pub ty: Type,
    /// The donated parameter whose contents its buffer must hold when the call starts: that very
    /// buffer, or else a copy. No step then names that parameter's own base.
    pub reuses: Option<usize>,
}

/// A compiled program, short of machine code.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// The name that the user gave the program.
    pub name: String,
    /// The types of the arguments.
    pub parameters: Vec<Type>,
    /// The results, each in a buffer of its own.
    pub results: Vec<Output>,
    /// Tensors to be placed on the device once.
    pub constants: Vec<Literal>,
    /// The size of the temporary memory that one call needs.
    pub arena_bytes: usize,
    /// The code to be generated.
    pub kernels: Vec<Kernel>,
    /// The library calls to be prepared.
    pub routines: Vec<LibraryCall>,
    /// What a call runs.
    pub steps: Vec<Step>,
    /// An estimate of the simple operations in one call; `None` if a loop makes that unknown or
    /// the call leaves the program.
    pub work: Option<u64>,
}
