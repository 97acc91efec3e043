//! Turns a load that has one use into a memory operand of its user.

use super::table::{Extent, Form, LOADS, SPLATS, Scheme, Wide};
use super::{BASE, INDEX, Length, MASK, Memory, Op};
use crate::Isa;
use crate::code::{Code, Inst, Node, Role, Value, members};

/// Folds what it can, given how many `uses` each value has.
pub(super) fn fold_loads(code: &mut Code<Op>, uses: &[u32], isa: Isa) {
    // The positions of the last marker, and of the last marker or write.
    let (mut marker, mut write) = (0, 0);
    for position in 0..code.nodes.len() {
        let (earlier, rest) = code.nodes.split_at_mut(position);
        let user = match &mut rest[0] {
            Node::Inst(user) => user,
            Node::Removed => continue,
            _ => {
                (marker, write) = (position, position);
                continue;
            }
        };
        for slot in members(user.memory.into()) {
            let value = user.inputs[usize::from(slot)].index();
            let source = code.values[value].position as usize;
            if uses[value] == 1
                && source > marker
                && user.tied != 1 << slot
                && let Node::Inst(load) = &earlier[source]
                && let Some(memory) = load.op.memory
                && (memory.read_only || source > write)
                && let Some(broadcast) = fits(load, user, isa)
            {
                user.op.memory = Some(Memory { slot, broadcast, ..memory });
                user.inputs[usize::from(slot)] = Value::NONE;
                (user.inputs[BASE], user.inputs[INDEX]) = (load.inputs[BASE], load.inputs[INDEX]);
                (user.memory, user.tied) = (0, user.tied & !(1 << slot));
                earlier[source] = Node::Removed;
                break;
            }
        }
        if user.role == Role::Effect {
            write = position;
        }
    }
}

/// Whether `user` can read what `load` does, and if so whether by a broadcast.
fn fits(load: &Inst<Op>, user: &Inst<Op>, isa: Isa) -> Option<bool> {
    let (loaded, row) = (load.op.length.extent(load.op.row), user.op.row);
    if load.inputs[MASK].exists() || row.form == Form::Call {
        return None;
    }
    if load.op.row.has(LOADS) {
        return (user.op.length.extent(row) <= loaded).then_some(false);
    }
    let element = if row.wide == Wide::W0 { 4 } else { 8 };
    let broadcasts = isa == Isa::Avx512
        && user.op.length == Length::Zmm
        && row.scheme != Scheme::Vex
        && row.extent == Extent::Full;
    (load.op.row.has(SPLATS) && broadcasts && loaded == element).then_some(true)
}
