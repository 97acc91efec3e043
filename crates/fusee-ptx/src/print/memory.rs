//! Prints loads and stores: addresses, masks, and the grouping of parts into wide accesses.

use std::ops::BitOrAssign;

use fusee_kernel::lane::{Access, Base, Mask, Reg};
use rustc_hash::FxHashMap;

use super::operand::{Class, List, Operand};
use super::{Fixed, Printer};

/// The most bytes that a lane moves in one instruction.
const WIDEST: u32 = 16;

/// `base + index * scale`.
type Sum = (Operand, Operand, i64);

/// The sums that are in registers, so that accesses which differ only in offset share them.
#[derive(Default)]
pub(super) struct Addresses {
    known: FxHashMap<Sum, Operand>,
    order: Vec<Sum>,
}

impl Addresses {
    pub fn mark(&self) -> usize {
        self.order.len()
    }

    pub fn forget_since(&mut self, mark: usize) {
        for sum in self.order.drain(mark..) {
            self.known.remove(&sum);
        }
    }
}

/// A set of sorts of access to memory that can change.
///
/// The lanes of the IR move in step, and a card's need not. So they meet before a store that
/// follows a load, and on both sides of a uniform access, which is the whole warp's although one
/// lane does the store and every lane the load. Lanes that are together anyway meet at no cost.
#[derive(Clone, Copy, Default)]
pub(super) struct Touches(u8);

impl Touches {
    const UNIFORM_LOAD: u8 = 1;
    const UNIFORM_STORE: u8 = 2;
    const VARYING_LOAD: u8 = 4;
    const VARYING_STORE: u8 = 8;
    /// Earlier accesses, and the later ones that must wait for them.
    const CONFLICTS: [(u8, u8); 3] = [
        (Self::UNIFORM_LOAD | Self::VARYING_LOAD, Self::UNIFORM_STORE | Self::VARYING_STORE),
        (Self::UNIFORM_STORE, Self::UNIFORM_LOAD | Self::VARYING_LOAD | Self::VARYING_STORE),
        (Self::VARYING_STORE, Self::UNIFORM_LOAD | Self::UNIFORM_STORE),
    ];
    /// Where the bits for scratch memory start.
    const SCRATCH: u32 = 4;

    fn of(access: &Access, varying: bool, store: bool) -> Touches {
        let sort = match (varying, store) {
            (_, false) if access.read_only => 0,
            (false, false) => Self::UNIFORM_LOAD,
            (false, true) => Self::UNIFORM_STORE,
            (true, false) => Self::VARYING_LOAD,
            (true, true) => Self::VARYING_STORE,
        };
        Touches(if access.base == Base::Scratch { sort << Self::SCRATCH } else { sort })
    }

    pub fn conflicts_with(self, later: Touches) -> bool {
        [0, Self::SCRATCH].into_iter().any(|space| {
            let (earlier, later) = (self.0 >> space, later.0 >> space);
            Self::CONFLICTS
                .iter()
                .any(|(first, second)| earlier & first != 0 && later & second != 0)
        })
    }
}

impl BitOrAssign for Touches {
    fn bitor_assign(&mut self, other: Touches) {
        self.0 |= other.0;
    }
}

/// How the parts of an access are grouped: into registers, and those into instructions.
struct Grouping {
    parts_per_register: usize,
    parts_per_instruction: usize,
    class: Class,
    /// The end of the opcode.
    shape: String,
}

impl Grouping {
    fn new(access: &Access, parts: usize) -> Grouping {
        let bytes = (access.size * parts as u32).min(access.align).min(WIDEST);
        let register = access.size.max(bytes.min(4));
        let ty = format!("{}{}", if register < 4 { 'u' } else { 'b' }, register * 8);
        Grouping {
            parts_per_register: (register / access.size) as usize,
            parts_per_instruction: (bytes / access.size) as usize,
            class: if register == 8 { Class::Wide } else { Class::Word },
            shape: if bytes == register { ty } else { format!("v{}.{ty}", bytes / register) },
        }
    }
}

/// The part of an opcode that says which memory it touches, and through which caches.
fn space(access: &Access) -> &'static str {
    match access.base {
        Base::Scratch => "shared",
        Base::Global(_) if access.read_only => "global.nc",
        Base::Global(_) if access.relaxed => "relaxed.gpu.global",
        Base::Global(_) => "global",
    }
}

fn vector(registers: &[Operand]) -> String {
    match registers {
        [single] => single.to_string(),
        _ => format!("{{{}}}", List(registers)),
    }
}

fn prefix(guard: Option<Operand>) -> String {
    guard.map_or_else(String::new, |guard| format!("@{guard} "))
}

impl Printer<'_> {
    pub(super) fn load(&mut self, parts: &[Reg], access: &Access) {
        self.order(Touches::of(access, self.function.ty(parts[0]).varying, false));
        let (grouping, guard) = (Grouping::new(access, parts.len()), self.guard(access));
        let (address, mut offset) = self.address(access);
        let space = space(access);
        for parts in parts.chunks(grouping.parts_per_instruction) {
            let packs = parts.chunks(grouping.parts_per_register);
            let registers: Vec<_> = packs.clone().map(|_| self.fresh(grouping.class)).collect();
            if guard.is_some() {
                registers.iter().for_each(|&register| self.assign(register, Operand::word(0)));
            }
            let (guard, shape, into) = (prefix(guard), &grouping.shape, vector(&registers));
            emit!(self, "{guard}ld.{space}.{shape} {into}, [{address}+{offset}]");
            packs.zip(registers).for_each(|(pack, from)| self.unpack(pack, from, access.size));
            offset += i64::from(access.size) * parts.len() as i64;
        }
    }

    pub(super) fn store(&mut self, parts: &[Reg], access: &Access) {
        let varying = self.function.ty(parts[0]).varying;
        self.order(Touches::of(access, varying, true));
        let (grouping, mut guard) = (Grouping::new(access, parts.len()), self.guard(access));
        if !varying {
            let leader = self.fixed(Fixed::Leader);
            let both = guard.map(|guard| self.compute(Class::Flag, "and.pred", &[guard, leader]));
            guard = both.or(Some(leader));
        }
        let (address, mut offset) = self.address(access);
        self.show(parts, access, guard, (address, offset));
        let space = space(access);
        for parts in parts.chunks(grouping.parts_per_instruction) {
            let packs = parts.chunks(grouping.parts_per_register);
            let registers: Vec<_> = packs.map(|pack| self.pack(pack, access.size)).collect();
            let (guard, shape, from) = (prefix(guard), &grouping.shape, vector(&registers));
            emit!(self, "{guard}st.{space}.{shape} [{address}+{offset}], {from}");
            offset += i64::from(access.size) * parts.len() as i64;
        }
    }

    pub(super) fn increment(&mut self, access: &Access) {
        self.order(Touches::of(access, true, true));
        let guard = prefix(self.guard(access));
        let (address, offset) = self.address(access);
        emit!(self, "{guard}red.shared.add.u32 [{address}+{offset}], 1");
    }

    /// The first lane draws the ticket, and tells the others.
    pub(super) fn ticket(&mut self, reg: Reg, access: &Access) {
        let (leader, drawn) = (self.fixed(Fixed::Leader), self.copy(Operand::word(0)));
        let ((address, offset), ticket) = (self.address(access), self.define(reg));
        emit!(self, "@{leader} atom.{}.add.u32 {drawn}, [{address}+{offset}], 1", space(access));
        emit!(self, "shfl.sync.idx.b32 {ticket}, {drawn}, 0, 31, -1");
    }

    fn order(&mut self, touch: Touches) {
        if self.unordered.conflicts_with(touch) {
            self.meet();
        }
        self.unordered |= touch;
        self.in_loop |= touch;
    }

    pub(super) fn guard(&mut self, access: &Access) -> Option<Operand> {
        match access.mask {
            Mask::All => None,
            Mask::First(count) => {
                let sources = [self.fixed(Fixed::Lane), Operand::word(count.into())];
                Some(self.compute(Class::Flag, "setp.lt.u32", &sources))
            }
            Mask::Where(mask) => Some(self.register(mask)),
        }
    }

    /// A register, and an offset from it that an instruction can hold.
    pub(super) fn address(&mut self, access: &Access) -> (Operand, i64) {
        let mut address = match access.base {
            Base::Global(base) => self.register(base),
            Base::Scratch => self.fixed(Fixed::Scratch),
        };
        // The lane's term goes first because no loop changes it.
        if access.stride != 0 {
            let lane = self.fixed(Fixed::Lane);
            address = self.sum((address, lane, access.stride));
        }
        if let Some(index) = access.index {
            let index = self.operand(index);
            address = self.sum((address, index, access.scale.into()));
        }
        if access.offset.unsigned_abs() < 1 << 30 {
            return (address, access.offset);
        }
        (self.sum((address, Operand::wide(access.offset), 1)), 0)
    }

    fn sum(&mut self, sum: Sum) -> Operand {
        if let Some(&known) = self.addresses.known.get(&sum) {
            return known;
        }
        let (base, index, scale) = sum;
        let (opcode, index, scale) = match (base.class(), index.class()) {
            (Class::Word, _) => ("mad.lo.s32", self.low_word(index), Operand::word(scale)),
            (_, Class::Wide) => ("mad.lo.s64", index, Operand::wide(scale)),
            _ if i32::try_from(scale).is_ok() => ("mad.wide.s32", index, Operand::word(scale)),
            _ => {
                let index = self.compute(Class::Wide, "cvt.s64.s32", &[index]);
                ("mad.lo.s64", index, Operand::wide(scale))
            }
        };
        let address = self.compute(base.class(), opcode, &[index, scale, base]);
        self.addresses.known.insert(sum, address);
        self.addresses.order.push(sum);
        address
    }
}
