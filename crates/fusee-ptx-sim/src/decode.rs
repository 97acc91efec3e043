//! Turns the text of one instruction into the form that runs.

use crate::arithmetic::{self, Arithmetic};
use crate::matrix::Format;
use crate::parse::{Names, Slot, literal};

/// An instruction. Operands are positions in the register file.
pub struct Instruction {
    /// A predicate, and the value that it has in the lanes that take part.
    pub guard: Option<(usize, bool)>,
    pub action: Action,
}

pub enum Action {
    Compute {
        operation: Arithmetic,
        into: usize,
        from: [usize; 3],
    },
    /// The halves of a 64-bit register.
    Split {
        into: [usize; 2],
        from: usize,
    },
    Shuffle {
        mode: Shuffle,
        into: usize,
        from: usize,
        lane: usize,
        bound: usize,
    },
    Any {
        into: usize,
        from: usize,
    },
    Ballot {
        into: usize,
        from: usize,
    },
    Transfer(Transfer),
    /// Atomically adds one to the word at a register and an offset, and keeps what it held.
    Ticket {
        into: usize,
        address: (usize, u64),
    },
    /// Adds one, atomically, to the word of shared memory at a register and an offset.
    Count((usize, u64)),
    /// `cp.async` of 16 bytes, which are zeros if the register `bytes` is. Each address is a
    /// register and an offset.
    Fetch {
        to: (usize, u64),
        from: (usize, u64),
        bytes: usize,
    },
    /// Waits for the warp's fetches.
    Arrive,
    LoadMatrices {
        into: Vec<usize>,
        address: (usize, u64),
        is_transposed: bool,
    },
    Multiply(Product),
    /// Waits for the warp's `wgmma`s.
    AwaitProducts,
    /// Orders accesses that the simulator does in order anyway.
    Fence,
    Branch(usize),
    WarpBarrier,
    BlockBarrier,
    Return,
}

#[derive(Clone, Copy)]
pub enum Shuffle {
    Up,
    Butterfly,
    Index,
}

/// `into = sums + lhs * rhs`.
pub struct Product {
    pub format: Format,
    pub into: Vec<usize>,
    pub sums: Vec<usize>,
    pub lhs: Factor,
    pub rhs: Factor,
}

pub enum Factor {
    Registers(Vec<usize>),
    /// A descriptor, and whether the matrix is transposed.
    Shared(usize, bool),
}

/// A load or a store of consecutive values.
pub struct Transfer {
    pub space: Space,
    pub usage: Usage,
    pub registers: Vec<usize>,
    /// The bytes of each value.
    pub size: usize,
    pub address: usize,
    pub offset: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Space {
    Global,
    Shared,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Usage {
    Read,
    /// A read through a cache that the kernel's own writes do not reach.
    ReadNonCoherent,
    Write,
    /// A relaxed read, which may miss a write for a while, but does not race with a relaxed one.
    Poll,
    /// A relaxed write.
    Post,
}

impl Usage {
    pub fn writes(self) -> bool {
        matches!(self, Usage::Write | Usage::Post)
    }
}

pub fn instruction(text: &str, names: &mut Names<'_>) -> Option<Instruction> {
    let (guard, text) = match text.strip_prefix('@') {
        Some(guarded) => {
            let (guard, rest) = guarded.split_once(' ')?;
            let register = names.register(guard.trim_start_matches('!'))?;
            (Some((register, !guard.starts_with('!'))), rest)
        }
        None => (None, text),
    };
    let (opcode, operands) = text.split_once(' ').unwrap_or((text, ""));
    let action = action(opcode, &split_operands(operands), names)?;
    let may_be_guarded = matches!(
        action,
        Action::Transfer(_) | Action::Ticket { .. } | Action::Count(_) | Action::Branch(_)
    );
    (guard.is_none() || may_be_guarded).then_some(Instruction { guard, action })
}

/// Splits at the commas that are not within braces.
fn split_operands(text: &str) -> Vec<&str> {
    let mut braced = false;
    let separates = |c| {
        braced = c == '{' || (braced && c != '}');
        c == ',' && !braced
    };
    text.split(separates).map(str::trim).filter(|operand| !operand.is_empty()).collect()
}

/// The members of `{a, b}`, or a lone operand.
fn members(text: &str) -> Vec<&str> {
    split_operands(text.strip_prefix('{').and_then(|text| text.strip_suffix('}')).unwrap_or(text))
}

fn bracketed(text: &str) -> Option<&str> {
    text.strip_prefix('[')?.strip_suffix(']')
}

/// The register and the offset of `[a+b]`.
fn address(text: &str, names: &mut Names<'_>) -> Option<(usize, u64)> {
    let text = bracketed(text)?;
    let (base, offset) = text.split_once('+').unwrap_or((text, "0"));
    Some((names.value(base)?, offset.parse::<i32>().ok()? as u64))
}

/// The `count` members of `{a, b}`.
fn values(text: &str, count: usize, names: &mut Names<'_>) -> Option<Vec<usize>> {
    let slots: Option<Vec<_>> = members(text).into_iter().map(|text| names.value(text)).collect();
    slots.filter(|slots| slots.len() == count)
}

fn action(opcode: &str, operands: &[&str], names: &mut Names<'_>) -> Option<Action> {
    let words: Vec<_> = opcode.split('.').collect();
    // Only the mask of all lanes is simulated, which is spelled -1.
    Some(match (&words[..], operands) {
        (["ret"], []) => Action::Return,
        // Kernels are simulated one after another.
        (["griddepcontrol", "wait" | "launch_dependents"], []) => Action::WarpBarrier,
        (["bra", "uni"], [label]) => Action::Branch(names.label(label)?),
        (["bar", "sync"], ["0"]) => Action::BlockBarrier,
        (["bar", "warp", "sync"], ["-1"]) => Action::WarpBarrier,
        (["vote", "sync", "any", "pred"], [into, from, "-1"]) => {
            Action::Any { into: names.register(into)?, from: names.register(from)? }
        }
        (["vote", "sync", "ballot", "b32"], [into, from, "-1"]) => {
            Action::Ballot { into: names.register(into)?, from: names.register(from)? }
        }
        (["red", "shared", "add", "u32"], [at, "1"]) => Action::Count(address(at, names)?),
        (["shfl", "sync", mode, "b32"], [into, from, lane, bound, "-1"]) => Action::Shuffle {
            mode: match *mode {
                "up" => Shuffle::Up,
                "bfly" => Shuffle::Butterfly,
                "idx" => Shuffle::Index,
                _ => return None,
            },
            into: names.register(into)?,
            from: names.register(from)?,
            lane: literal(lane).filter(|&lane| lane < 32)? as usize,
            bound: literal(bound).filter(|&bound| bound < 32)? as usize,
        },
        (["cp", "async", "cg", "shared", "global"], [to, from, "16", bytes @ ..]) => {
            Action::Fetch {
                to: address(to, names)?,
                from: address(from, names)?,
                bytes: names.value(bytes.first().unwrap_or(&"16"))?,
            }
        }
        (["cp", "async", "wait_all"], []) => Action::Arrive,
        (
            ["fence", "proxy", "async", "shared::cta"]
            | ["wgmma", "fence" | "commit_group", "sync", "aligned"],
            [],
        ) => Action::Fence,
        (["wgmma", "wait_group", "sync", "aligned"], ["0"]) => Action::AwaitProducts,
        (
            ["ldmatrix", "sync", "aligned", "m8n8", "x4", mode @ .., "shared", "b16"],
            [into, from],
        ) => Action::LoadMatrices {
            into: values(into, 4, names)?,
            address: address(from, names)?,
            is_transposed: mode == ["trans"],
        },
        (["mma", "sync", "aligned", shape, "row", "col", "f32", ty, _, "f32"], [d, a, b, c]) => {
            let format = Format::named(ty).filter(|f| *shape == format!("m16n8k{}", f.depth()))?;
            let (into, sums) = (values(d, 4, names)?, values(c, 4, names)?);
            let (lhs, rhs) = (values(a, 4, names)?, values(b, 2, names)?);
            let [lhs, rhs] = [lhs, rhs].map(Factor::Registers);
            Action::Multiply(Product { format, into, sums, lhs, rhs })
        }
        (
            ["wgmma", "mma_async", "sync", "aligned", shape, "f32", ty @ ("f16" | "bf16"), _],
            [d, a, b, adds @ ("0" | "1"), "1", "1", transposed @ ..],
        ) => {
            let columns: usize = shape.strip_prefix("m64n")?.strip_suffix("k16")?.parse().ok()?;
            let into = values(d, columns / 2, names)?;
            let sums =
                if *adds == "1" { into.clone() } else { vec![names.value("0")?; into.len()] };
            let (lhs, is_transposed) = match *transposed {
                [flag] => (Factor::Registers(values(a, 4, names)?), flag == "1"),
                ["0", flag] => (Factor::Shared(names.register(a)?, false), flag == "1"),
                _ => return None,
            };
            let rhs = Factor::Shared(names.register(b)?, is_transposed);
            Action::Multiply(Product { format: Format::named(ty)?, into, sums, lhs, rhs })
        }
        (["ld", "param", "u64"], [into, from]) => Action::Compute {
            operation: arithmetic::named("mov.b64", 1)?,
            into: names.register(into)?,
            from: [names.parameter(bracketed(from)?)?; 3],
        },
        (["ld", "global", "nc", shape @ ..], [values, address]) => {
            transfer("global", Usage::ReadNonCoherent, shape, values, address, names)?
        }
        (["ld", "relaxed", "gpu", "global", ty], [value, address]) => {
            transfer("global", Usage::Poll, &[ty], value, address, names)?
        }
        (["st", "relaxed", "gpu", "global", ty], [address, value]) => {
            transfer("global", Usage::Post, &[ty], value, address, names)?
        }
        (["atom", "relaxed", "gpu", "global", "add", "u32"], [into, from, "1"]) => {
            Action::Ticket { into: names.register(into)?, address: address(from, names)? }
        }
        (["ld", "volatile", space, shape @ ..] | ["ld", space, shape @ ..], [values, address]) => {
            transfer(space, Usage::Read, shape, values, address, names)?
        }
        (["st", space, shape @ ..], [address, values]) => {
            transfer(space, Usage::Write, shape, values, address, names)?
        }
        (["mov", "b64"], [into, from]) if into.starts_with('{') => {
            let [low, high] = members(into)[..] else { return None };
            let into = [names.register(low)?, names.register(high)?];
            Action::Split { into, from: names.register(from)? }
        }
        (["mov", "b64"], [into, from]) if from.starts_with('{') => {
            compute(opcode, into, &members(from), names)?
        }
        (_, [into, from @ ..]) => compute(opcode, into, from, names)?,
        _ => return None,
    })
}

fn compute(opcode: &str, into: &str, sources: &[&str], names: &mut Names<'_>) -> Option<Action> {
    let operation = arithmetic::named(opcode, sources.len())?;
    let mut from = [names.input(Slot::Immediate(0)); 3];
    for (slot, source) in from.iter_mut().zip(sources) {
        *slot = names.value(source)?;
    }
    Some(Action::Compute { operation, into: names.register(into)?, from })
}

fn transfer(
    space: &str,
    usage: Usage,
    shape: &[&str],
    values: &str,
    address: &str,
    names: &mut Names<'_>,
) -> Option<Action> {
    let space = match space {
        "global" => Space::Global,
        "shared" => Space::Shared,
        _ => return None,
    };
    let (count, ty) = match *shape {
        [ty] => (1, ty),
        ["v2", ty] => (2, ty),
        ["v4", ty] => (4, ty),
        _ => return None,
    };
    let size = match ty {
        "u8" => 1,
        "u16" => 2,
        "b32" | "u32" => 4,
        "b64" | "u64" => 8,
        _ => return None,
    };
    let resolve = |text| if usage.writes() { names.value(text) } else { names.register(text) };
    let registers: Vec<_> = members(values).into_iter().map(resolve).collect::<Option<_>>()?;
    let (address, offset) = self::address(address, names)?;
    (registers.len() == count && count * size <= 16).then_some(Action::Transfer(Transfer {
        space,
        usage,
        registers,
        size,
        address,
        offset,
    }))
}
