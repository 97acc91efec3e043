//! Runs a grid: its blocks one after another, and the warps of each in turn between barriers.
//!
//! Blocks run last to first, so that a kernel which counts on the order of their numbers deadlocks.

use std::array;

use crate::decode::{Action, Factor, Instruction, Product, Shuffle, Space, Transfer, Usage};
use crate::matrix::{self, Format, Lines};
use crate::memory::Memory;
use crate::parse::Slot;
use crate::{Fault, Kernel, Lanes, Problem, WIDTH};

/// The set of all lanes.
const ALL: u32 = u32::MAX;
/// Lanes miss relaxed writes in up to this many of their warp's first polls, so that waits repeat.
const LATEST: usize = 3;
/// Nothing else runs while a warp polls, so one that polls this often will never stop.
const MOST_POLLS: usize = 1 << 12;

pub fn grid(
    kernel: &Kernel,
    blocks: u32,
    arguments: &[u64],
    mut memory: Memory<'_>,
) -> Result<(), Fault> {
    let mut warps: Vec<_> = (0..kernel.threads as usize / WIDTH)
        .map(|number| Warp::new(kernel, number, arguments))
        .collect();
    for block in (0..blocks).rev() {
        let fault = |problem, warp: &Warp| {
            let (name, number, text) = (&kernel.name, warp.number, &kernel.source[warp.next - 1]);
            let place = format!(
                "{name}, block {block}, warp {number}, instruction {}: `{text}`",
                warp.next
            );
            Fault { problem, place }
        };
        memory.start_block();
        warps.iter_mut().for_each(|warp| warp.restart(kernel, block));
        loop {
            let mut agreed = None;
            for warp in &mut warps {
                let stop =
                    warp.run(&kernel.code, &mut memory).map_err(|problem| fault(problem, warp))?;
                if *agreed.get_or_insert(stop) != stop {
                    return Err(fault(Problem::Divergence, warp));
                }
            }
            match agreed {
                Some(Stop::Barrier(_)) => memory.clock.block_barrier(),
                _ => break,
            }
        }
    }
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
enum Stop {
    /// Waiting to go on at this instruction.
    Barrier(usize),
    Done,
}

struct Warp {
    number: usize,
    /// The position of the next instruction.
    next: usize,
    registers: Vec<Lanes>,
    /// The lanes in which each register has a value.
    defined: Vec<u32>,
    /// The fetches that have not been waited for: the thread, the address and the bytes.
    fetches: Vec<(u16, u64, [u8; 16])>,
    /// The registers that a `wgmma` may still be writing.
    in_flight: Vec<usize>,
    /// How often it has polled in this block.
    polls: usize,
}

impl Warp {
    fn new(kernel: &Kernel, number: usize, arguments: &[u64]) -> Warp {
        let initial = |slot: &Slot| match *slot {
            Slot::Immediate(bits) => [bits; WIDTH],
            Slot::Parameter(position) => [arguments[position]; WIDTH],
            Slot::Thread => array::from_fn(|lane| (number * WIDTH + lane) as u64),
            Slot::Register | Slot::Block => [0; WIDTH],
        };
        let registers = kernel.slots.iter().map(initial).collect();
        let defined = vec![ALL; kernel.slots.len()];
        Warp {
            number,
            next: 0,
            registers,
            defined,
            fetches: Vec::new(),
            in_flight: Vec::new(),
            polls: 0,
        }
    }

    fn restart(&mut self, kernel: &Kernel, block: u32) {
        (self.next, self.polls) = (0, 0);
        for (position, slot) in kernel.slots.iter().enumerate() {
            match slot {
                Slot::Register => self.defined[position] = 0,
                Slot::Block => self.registers[position] = [block.into(); WIDTH],
                _ => {}
            }
        }
    }

    fn read(&self, register: usize, lanes: u32) -> Result<&Lanes, Problem> {
        if self.defined[register] & lanes != lanes {
            return Err(Problem::UndefinedRegister);
        }
        Ok(&self.registers[register])
    }

    fn write(&mut self, register: usize, lanes: Lanes) {
        (self.registers[register], self.defined[register]) = (lanes, ALL);
    }

    /// The lanes in which a predicate is true.
    fn ballot(&self, predicate: usize) -> Result<u32, Problem> {
        Ok(self.read(predicate, ALL)?.iter().rfold(0, |lanes, &bit| lanes << 1 | bit as u32))
    }

    fn run(&mut self, code: &[Instruction], memory: &mut Memory<'_>) -> Result<Stop, Problem> {
        while let Some(Instruction { guard, action }) = code.get(self.next) {
            self.next += 1;
            let active = match *guard {
                Some((predicate, true)) => self.ballot(predicate)?,
                Some((predicate, false)) => !self.ballot(predicate)?,
                None => ALL,
            };
            match *action {
                Action::Compute { operation, into, from: [a, b, c] } => {
                    let from = [self.read(a, ALL)?, self.read(b, ALL)?, self.read(c, ALL)?];
                    self.write(into, operation(from).ok_or(Problem::Division)?);
                }
                Action::Split { into: [low, high], from } => {
                    let whole = *self.read(from, ALL)?;
                    self.write(low, whole.map(|bits| bits & u64::from(u32::MAX)));
                    self.write(high, whole.map(|bits| bits >> 32));
                }
                Action::Shuffle { mode, into, from, lane, bound } => {
                    let from = self.read(from, ALL)?;
                    let source = |own: usize| match mode {
                        Shuffle::Up => own.checked_sub(lane).filter(|&other| other >= bound),
                        Shuffle::Butterfly => Some(own ^ lane).filter(|&other| other <= bound),
                        Shuffle::Index => Some(lane).filter(|&other| other <= bound),
                    };
                    self.write(into, array::from_fn(|own| from[source(own).unwrap_or(own)]));
                }
                Action::Any { into, from } => {
                    self.write(into, [(self.ballot(from)? != 0).into(); WIDTH]);
                }
                Action::Ballot { into, from } => {
                    self.write(into, [self.ballot(from)?.into(); WIDTH]);
                }
                Action::Count(address) => {
                    let addresses = self.addresses(address)?;
                    for lane in (0..WIDTH).filter(|lane| active >> lane & 1 != 0) {
                        memory.increment(addresses[lane], (self.number * WIDTH + lane) as u16)?;
                    }
                }
                Action::Transfer(ref transfer) => self.transfer(transfer, active, memory)?,
                Action::Ticket { into, address } => self.ticket(into, address, active, memory)?,
                Action::Fetch { to, from, bytes } => self.fetch(to, from, bytes, memory)?,
                Action::Arrive => {
                    for (thread, address, mut data) in self.fetches.drain(..) {
                        memory.transfer(Space::Shared, Usage::Write, address, thread, &mut data)?;
                    }
                }
                Action::LoadMatrices { ref into, address, is_transposed } => {
                    let addresses = self.addresses(address)?;
                    let loaded =
                        matrix::load(memory, addresses, is_transposed, self.number * WIDTH)?;
                    into.iter().zip(loaded).for_each(|(&into, lanes)| self.write(into, lanes));
                }
                Action::Multiply(ref product) => self.multiply(product, memory)?,
                Action::AwaitProducts => {
                    self.in_flight.drain(..).for_each(|register| self.defined[register] = ALL);
                }
                Action::Fence => {}
                Action::Branch(target) => match active {
                    ALL => self.next = target,
                    0 => {}
                    _ => return Err(Problem::Divergence),
                },
                Action::WarpBarrier => memory.clock.warp_barrier(self.number),
                Action::BlockBarrier => return Ok(Stop::Barrier(self.next)),
                Action::Return => break,
            }
        }
        Ok(Stop::Done)
    }

    fn addresses(&self, (register, offset): (usize, u64)) -> Result<Lanes, Problem> {
        Ok(self.read(register, ALL)?.map(|address| address.wrapping_add(offset)))
    }

    fn ticket(
        &mut self,
        into: usize,
        address: (usize, u64),
        active: u32,
        memory: &mut Memory<'_>,
    ) -> Result<(), Problem> {
        let addresses = self.addresses(address)?;
        for lane in (0..WIDTH).filter(|lane| active >> lane & 1 != 0) {
            let (thread, mut word) = ((self.number * WIDTH + lane) as u16, [0; 4]);
            memory.transfer(Space::Global, Usage::Poll, addresses[lane], thread, &mut word)?;
            let held = u32::from_le_bytes(word);
            word = held.wrapping_add(1).to_le_bytes();
            memory.transfer(Space::Global, Usage::Post, addresses[lane], thread, &mut word)?;
            self.registers[into][lane] = held.into();
            self.defined[into] |= 1 << lane;
        }
        Ok(())
    }

    /// A fetch may land at any time until it is waited for, so it first spoils its destination.
    fn fetch(
        &mut self,
        to: (usize, u64),
        from: (usize, u64),
        bytes: usize,
        memory: &mut Memory<'_>,
    ) -> Result<(), Problem> {
        let (to, from, bytes) =
            (self.addresses(to)?, self.addresses(from)?, *self.read(bytes, ALL)?);
        for lane in 0..WIDTH {
            let (thread, mut data) = ((self.number * WIDTH + lane) as u16, [0; 16]);
            if bytes[lane] != 0 {
                memory.transfer(Space::Global, Usage::Read, from[lane], thread, &mut data)?;
            }
            memory.transfer(Space::Shared, Usage::Write, to[lane], thread, &mut [0xff; 16])?;
            self.fetches.push((thread, to[lane], data));
        }
        Ok(())
    }

    /// The first `count` rows of a left factor, or columns of a right one.
    fn factor(
        &self,
        format: Format,
        factor: &Factor,
        count: usize,
        memory: &mut Memory<'_>,
    ) -> Result<Lines, Problem> {
        match *factor {
            Factor::Registers(ref registers) => {
                let words = registers.iter().map(|&register| self.read(register, ALL));
                Ok(matrix::in_registers(format, &words.collect::<Result<Vec<_>, _>>()?))
            }
            Factor::Shared(descriptor, is_transposed) => {
                let layout = (self.read(descriptor, ALL)?[0], is_transposed);
                matrix::in_shared(memory, format, layout, (count, self.number * WIDTH))
            }
        }
    }

    fn multiply(&mut self, product: &Product, memory: &mut Memory<'_>) -> Result<(), Problem> {
        let is_async = matches!(product.rhs, Factor::Shared(..));
        if !(is_async && self.in_flight.contains(&product.sums[0])) {
            product.sums.iter().try_for_each(|&sum| self.read(sum, ALL).map(drop))?;
        }
        let mut sums: Vec<Lanes> = product.sums.iter().map(|&sum| self.registers[sum]).collect();
        // Of 64 rows in shared memory, each of four warps has 16.
        let first = if let Factor::Shared(..) = product.lhs { self.number % 4 * 16 } else { 0 };
        let lhs = self.factor(product.format, &product.lhs, first + 16, memory)?;
        let rhs = self.factor(product.format, &product.rhs, 2 * sums.len(), memory)?;
        matrix::multiply(&lhs[first..], &rhs, &mut sums);
        self.in_flight.extend(product.into.iter().filter(|_| is_async));
        product.into.iter().zip(sums).for_each(|(&into, lanes)| self.write(into, lanes));
        self.in_flight.iter().for_each(|&register| self.defined[register] = 0);
        Ok(())
    }

    fn transfer(
        &mut self,
        transfer: &Transfer,
        active: u32,
        memory: &mut Memory<'_>,
    ) -> Result<(), Problem> {
        let &Transfer { space, usage, ref registers, size, address, offset } = transfer;
        let addresses = *self.read(address, active)?;
        self.polls += usize::from(usage == Usage::Poll);
        if self.polls > MOST_POLLS {
            return Err(Problem::Deadlock);
        }
        let reach = if space == Space::Shared { u32::MAX.into() } else { u64::MAX };
        for lane in (0..WIDTH).filter(|lane| active >> lane & 1 != 0) {
            let data = &mut [0; 16][..size * registers.len()];
            if usage.writes() {
                for (bytes, &register) in data.chunks_mut(size).zip(registers) {
                    bytes
                        .copy_from_slice(&self.read(register, active)?[lane].to_le_bytes()[..size]);
                }
            }
            let address = addresses[lane].wrapping_add(offset) & reach;
            memory.transfer(space, usage, address, (self.number * WIDTH + lane) as u16, data)?;
            if usage == Usage::Poll && self.polls <= lane % (LATEST + 1) {
                memory.outdate(address, data);
            }
            if !usage.writes() {
                for (bytes, &register) in data.chunks(size).zip(registers) {
                    let bits = bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
                    self.registers[register][lane] = bits;
                    self.defined[register] |= 1 << lane;
                }
            }
        }
        Ok(())
    }
}
