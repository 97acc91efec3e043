//! Runs a function one lane at a time, with every access checked: the oracle of the back ends' tests.

use std::slice;

use super::{Access, Arm, Base, Expr, Function, Kind, Loop, Mask, Reg, Shuffle, Stmt};
use super::{check, evaluate};

/// A rule of the lane IR that a function broke.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    /// The types or fields of a statement do not suit each other.
    #[error("ill-typed statement: {0:?}")]
    IllTyped(Box<Stmt>),
    /// A register is read before its definition, or after the end of its block.
    #[error("{0:?} is used where it is not visible")]
    Invisible(Reg),
    /// A register has two definitions.
    #[error("{0:?} is defined twice")]
    Redefined(Reg),
    /// Fewer arguments were passed than this number, which the function takes.
    #[error("the function takes {0} arguments")]
    Arguments(u32),
    /// An access reaches this address, which is outside every buffer.
    #[error("address {0:#x} is out of bounds in {1:?}")]
    OutOfBounds(u64, Access),
    /// An access starts at this address, which is less aligned than it says.
    #[error("address {0:#x} is misaligned in {1:?}")]
    Misaligned(u64, Access),
    /// The integer division that defines this register divides by zero or overflows.
    #[error("the division that defines {0:?} is by zero or overflows")]
    Division(Reg),
    /// Some warps of a task wait at a barrier that others do not reach.
    #[error("the warps of a task do not reach the same barrier")]
    Barrier,
    /// The function uses a GPU's matrix units or tickets, which only the PTX simulator has.
    #[error("matrix units and tickets are not interpreted")]
    OnlyOnGpu,
}

/// The bits of an address that lie below the number of its buffer.
const OFFSET_BITS: u32 = 40;

/// What scratch memory starts as: a NaN in every float type, so that reading it shows.
const UNDEFINED: u8 = 0xff;

/// The address by which [`interpret`] knows a byte of one of its buffers.
pub fn address(buffer: usize, offset: usize) -> u64 {
    ((buffer as u64 + 1) << OFFSET_BITS) + offset as u64
}

/// Checks `function` and runs its tasks, in order, over `buffers`.
///
/// An argument that points into a buffer is made by [`address`]. `host` answers each
/// [`Stmt::Call`]; the result is its first answer other than zero, or zero.
pub fn interpret(
    function: &Function,
    buffers: &mut [Vec<u8>],
    arguments: &[u64],
    mut host: impl FnMut(u32, &mut [Vec<u8>]) -> u32,
) -> Result<u32, Fault> {
    check(function)?;
    if arguments.len() < function.arguments as usize {
        return Err(Fault::Arguments(function.arguments));
    }
    let mut warps: Vec<_> = (0..function.warps).map(|number| Warp::new(function, number)).collect();
    for number in 0..function.tasks {
        let scratch = vec![UNDEFINED; function.scratch as usize];
        let mut task = Task { number, arguments, buffers, scratch, host: &mut host };
        warps.iter_mut().for_each(|warp| warp.enter(&function.body, Exit::Return));
        loop {
            let mut stops = Vec::new();
            for warp in &mut warps {
                match warp.run(&mut task)? {
                    Stop::Answer(answer) => return Ok(answer),
                    stop => stops.push(stop),
                }
            }
            match stops.first() {
                Some(first) if stops.iter().any(|stop| stop != first) => {
                    return Err(Fault::Barrier);
                }
                Some(Stop::Barrier(_)) => {}
                _ => break,
            }
        }
    }
    Ok(0)
}

type Host<'a> = dyn FnMut(u32, &mut [Vec<u8>]) -> u32 + 'a;

/// What the warps of one task share.
struct Task<'a> {
    number: u64,
    arguments: &'a [u64],
    buffers: &'a mut [Vec<u8>],
    scratch: Vec<u8>,
    host: &'a mut Host<'a>,
}

impl Task<'_> {
    /// The memory of one lane of an access.
    fn bytes(&mut self, access: &Access, start: u64, parts: usize) -> Result<&mut [u8], Fault> {
        if !start.is_multiple_of(access.align.into()) {
            return Err(Fault::Misaligned(start, *access));
        }
        let (memory, offset) = match access.base {
            Base::Scratch => (Some(&mut self.scratch), start),
            Base::Global(_) => {
                let buffer = (start >> OFFSET_BITS).wrapping_sub(1);
                (self.buffers.get_mut(buffer as usize), start % (1 << OFFSET_BITS))
            }
        };
        let length = parts * access.size as usize;
        memory
            .and_then(|memory| memory.get_mut(offset as usize..)?.get_mut(..length))
            .ok_or(Fault::OutOfBounds(start, *access))
    }
}

/// Why a warp stopped running.
#[derive(PartialEq)]
enum Stop {
    Done,
    Barrier(*const Stmt),
    Answer(u32),
}

/// What happens at the end of a block.
#[derive(Clone, Copy)]
enum Exit<'a> {
    Return,
    Repeat(&'a Loop),
    Yield(&'a Arm, &'a [Reg]),
}

struct Warp<'a> {
    function: &'a Function,
    number: u32,
    width: usize,
    /// Each lane of each register. A uniform register holds its value in every lane.
    lanes: Vec<u64>,
    /// The open blocks, kept here and not on the call stack so that a barrier can suspend them.
    blocks: Vec<(slice::Iter<'a, Stmt>, Exit<'a>)>,
}

impl<'a> Warp<'a> {
    fn new(function: &'a Function, number: u32) -> Warp<'a> {
        let width = function.width as usize;
        let initial = function.regs.iter().map(|info| info.constant.unwrap_or(0));
        let lanes = initial.flat_map(|bits| std::iter::repeat_n(bits, width)).collect();
        Warp { function, number, width, lanes, blocks: Vec::new() }
    }

    fn enter(&mut self, body: &'a [Stmt], exit: Exit<'a>) {
        self.blocks.push((body.iter(), exit));
    }

    fn run(&mut self, task: &mut Task) -> Result<Stop, Fault> {
        while let Some((rest, exit)) = self.blocks.last_mut() {
            let (exit, stmt) = (*exit, rest.next());
            match stmt {
                None => self.leave(exit),
                Some(Stmt::Let(reg, expr)) => self.define(*reg, *expr, task)?,
                Some(Stmt::Load(parts, access)) => self.load(parts, access, task)?,
                Some(Stmt::Store(parts, access)) => self.store(parts, access, task)?,
                Some(Stmt::Loop(repeated)) => {
                    self.assign(repeated.carried.iter().map(|value| (value.current, value.init)));
                    self.enter(&repeated.body, Exit::Repeat(repeated));
                }
                Some(Stmt::If(branch)) => {
                    let taken = self.get(branch.condition, 0) != 0;
                    let arm = if taken { &branch.then } else { &branch.otherwise };
                    self.enter(&arm.body, Exit::Yield(arm, &branch.results));
                }
                Some(
                    Stmt::Multiply(_)
                    | Stmt::MultiplyInWarp(_)
                    | Stmt::Fetch(_)
                    | Stmt::Arrive
                    | Stmt::Ticket(..),
                ) => {
                    return Err(Fault::OnlyOnGpu);
                }
                Some(Stmt::Increment(access)) => self.increment(access, task)?,
                Some(Stmt::WarpBarrier) => {}
                Some(barrier @ Stmt::Barrier) => return Ok(Stop::Barrier(barrier)),
                Some(Stmt::Call(number)) => match (task.host)(*number, task.buffers) {
                    0 => {}
                    answer => return Ok(Stop::Answer(answer)),
                },
            }
        }
        Ok(Stop::Done)
    }

    fn leave(&mut self, exit: Exit<'a>) {
        self.blocks.pop();
        match exit {
            Exit::Return => {}
            Exit::Repeat(repeated) => {
                if self.get(repeated.repeat, 0) != 0 {
                    self.enter(&repeated.body, exit);
                }
                self.assign(repeated.carried.iter().map(|value| (value.current, value.next)));
            }
            Exit::Yield(arm, results) => {
                self.assign(results.iter().copied().zip(arm.yields.iter().copied()));
            }
        }
    }

    fn get(&self, reg: Reg, lane: usize) -> u64 {
        self.lanes[reg.index() * self.width + lane]
    }

    fn reg(&mut self, reg: Reg) -> &mut [u64] {
        &mut self.lanes[reg.index() * self.width..][..self.width]
    }

    /// Makes all the moves, each `(to, from)`, at once.
    fn assign(&mut self, moves: impl Iterator<Item = (Reg, Reg)>) {
        let values: Vec<_> = moves.map(|(to, from)| (to, self.reg(from).to_vec())).collect();
        values.iter().for_each(|(to, value)| self.reg(*to).copy_from_slice(value));
    }

    fn define(&mut self, reg: Reg, expr: Expr, task: &Task) -> Result<(), Fault> {
        let operands = expr.operands();
        let operands = operands.as_slice();
        let kind = operands.last().map_or(Kind::I64, |&last| self.function.ty(last).kind);
        let mut inputs = [0; 3];
        for lane in 0..self.width {
            let value = match expr {
                Expr::Argument(position) => task.arguments[position as usize],
                Expr::Task => task.number,
                Expr::Warp => self.number.into(),
                Expr::Lane => lane as u64,
                Expr::Shuffle(Shuffle::Xor(n), a) => self.get(a, lane ^ n as usize),
                Expr::Shuffle(Shuffle::Up(n), a) => {
                    self.get(a, lane.checked_sub(n as usize).unwrap_or(lane))
                }
                Expr::Extract(a, source) => self.get(a, source as usize),
                Expr::Any(a) => self.reg(a).contains(&1).into(),
                Expr::Ballot(a) => self.reg(a).iter().rfold(0, |lanes, bit| lanes << 1 | bit),
                _ => {
                    for position in 0..operands.len() {
                        inputs[position] = self.get(operands[position], lane);
                    }
                    evaluate(expr, kind, &inputs[..operands.len()]).ok_or(Fault::Division(reg))?
                }
            };
            if !self.function.ty(reg).varying {
                self.reg(reg).fill(value);
                break;
            }
            self.lanes[reg.index() * self.width + lane] = value;
        }
        Ok(())
    }

    /// Where one lane's part of an access starts, if it takes part.
    fn start(&self, access: &Access, lane: usize) -> Option<u64> {
        let active = match access.mask {
            Mask::All => true,
            Mask::First(count) => lane < count as usize,
            Mask::Where(mask) => self.get(mask, lane) != 0,
        };
        let base = if let Base::Global(base) = access.base { self.get(base, 0) } else { 0 };
        let index = access.index.map_or(0, |index| match self.function.ty(index).kind {
            Kind::I32 => (self.get(index, lane) as i32).into(),
            _ => self.get(index, lane) as i64,
        });
        let steps =
            [index.wrapping_mul(access.scale.into()), lane as i64 * access.stride, access.offset];
        active.then(|| steps.into_iter().fold(base, u64::wrapping_add_signed))
    }

    fn load(&mut self, parts: &[Reg], access: &Access, task: &mut Task) -> Result<(), Fault> {
        parts.iter().for_each(|&part| self.reg(part).fill(0));
        for lane in 0..self.width {
            let Some(start) = self.start(access, lane) else { continue };
            let memory = task.bytes(access, start, parts.len())?;
            for (&part, bytes) in parts.iter().zip(memory.chunks(access.size as usize)) {
                let mut word = [0; 8];
                word[..bytes.len()].copy_from_slice(bytes);
                self.reg(part)[lane] = u64::from_le_bytes(word);
            }
        }
        Ok(())
    }

    fn increment(&self, access: &Access, task: &mut Task) -> Result<(), Fault> {
        for start in (0..self.width).filter_map(|lane| self.start(access, lane)) {
            let bytes = task.bytes(access, start, 1)?;
            let count = u32::from_le_bytes(std::array::from_fn(|byte| bytes[byte]));
            bytes.copy_from_slice(&count.wrapping_add(1).to_le_bytes());
        }
        Ok(())
    }

    fn store(&self, parts: &[Reg], access: &Access, task: &mut Task) -> Result<(), Fault> {
        for lane in 0..self.width {
            let Some(start) = self.start(access, lane) else { continue };
            let memory = task.bytes(access, start, parts.len())?;
            for (&part, bytes) in parts.iter().zip(memory.chunks_mut(access.size as usize)) {
                bytes.copy_from_slice(&self.get(part, lane).to_le_bytes()[..bytes.len()]);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Binary, Builder, Machine, Regs, Relation};
    use super::*;

    fn builder(width: u32) -> Builder {
        Builder::new(Machine { width, estimates: false, bfloat: false })
    }

    /// One `I32` for each lane, from the `index`th of `base`.
    fn row(base: Base, index: Option<Reg>) -> Access {
        Access { index, stride: 4, ..Access::new(base, 4) }
    }

    fn run(b: Builder, warps: u32, words: usize) -> Result<Vec<u32>, Fault> {
        let mut buffers = [vec![0; 4 * words]];
        interpret(&b.finish(1, 1, warps), &mut buffers, &[address(0, 0)], |number, _| number)?;
        Ok(buffers[0].chunks(4).map(|word| u32::from_le_bytes(word.try_into().unwrap())).collect())
    }

    #[test]
    fn warps_exchange_through_barriers_in_a_loop() {
        let mut b = builder(4);
        b.reserve(32);
        let (warp, lane) = (b.expr(Expr::Warp), b.expr(Expr::Lane));
        let own = b.binary_int(Binary::Mul, warp, 4);
        let other = b.binary_int(Binary::Xor, own, 4);
        let inits = [b.add(own, lane), b.int(Kind::I32, 0)];
        let results = b.repeat(&inits, |b, current| {
            b.store(&current[..1], row(Base::Scratch, Some(own)));
            b.barrier();
            let value = b.load(Kind::I32, 1, row(Base::Scratch, Some(other)))[0];
            b.barrier();
            let trips = b.binary_int(Binary::Add, current[1], 1);
            let next = Regs::from_slice(&[b.shuffle(Shuffle::Xor(1), value), trips]);
            (next, b.compare_int(Relation::Lt, trips, 3))
        });
        let out = Base::Global(b.argument(0));
        b.store(&results[..1], row(out, Some(own)));
        assert_eq!(run(b, 2, 8).unwrap(), [5, 4, 7, 6, 1, 0, 3, 2]);
    }

    #[test]
    fn a_host_answer_ends_the_function() {
        let mut b = builder(4);
        let (lane, out) = (b.expr(Expr::Lane), Base::Global(b.argument(0)));
        b.call(0);
        b.store(&[lane], Access { mask: Mask::First(3), ..row(out, None) });
        b.call(1);
        b.store(&[lane], row(out, None));
        assert_eq!(run(b, 1, 3).unwrap(), [0, 1, 2]);
    }

    #[test]
    fn broken_rules_are_reported() {
        let fault = |value: fn(&mut Builder, Reg) -> Reg, offset| {
            let mut b = builder(8);
            let (lane, out) = (b.expr(Expr::Lane), Base::Global(b.argument(0)));
            let value = value(&mut b, lane);
            b.store(&[value], Access { offset, ..row(out, None) });
            run(b, 1, 8).unwrap_err()
        };
        assert!(matches!(fault(|_, lane| lane, 4), Fault::OutOfBounds(..)));
        assert!(matches!(fault(|_, lane| lane, -4), Fault::OutOfBounds(..)));
        assert!(matches!(fault(|_, lane| lane, 2), Fault::Misaligned(..)));
        assert!(matches!(fault(|b, a| b.binary(Binary::Div, a, a), 0), Fault::Division(_)));
        assert!(matches!(fault(|b, a| b.fma(a, a, a), 0), Fault::IllTyped(_)));
        let escaped = |b: &mut Builder, lane| {
            let (task, mut inner) = (b.expr(Expr::Task), lane);
            let first = b.compare_int(Relation::Eq, task, 0);
            b.when(first, &[], |b| {
                inner = b.add(lane, lane);
                Regs::new()
            });
            inner
        };
        assert!(matches!(fault(escaped, 0), Fault::Invisible(_)));
    }
}
