//! The groups of collectives, and the number of devices that a module needs.
//!
//! A dump often leaves that number out, and then its groups tell it. Shardings are not read: they
//! do not change values, so a module that only has those runs whole on one device.

use std::borrow::Cow;

use fusee_graph::{Axis, DType, Result};

use super::attributes::Draft;
use super::{Fields, Parser, tokens};
use crate::module::{Attribute, AttributeId};
use crate::text::{Reader, Scanner};

/// The most entries that the groups of one collective may have.
const MAX_IDS: usize = 1 << 13;

/// The least numbers that a computation's instructions imply. All are zero if none involves
/// other devices.
#[derive(Clone, Copy, Default)]
pub(super) struct Needs {
    replicas: usize,
    partitions: usize,
    devices: usize,
}

impl Needs {
    pub fn include(&mut self, other: Needs) {
        self.replicas = self.replicas.max(other.replicas);
        self.partitions = self.partitions.max(other.partitions);
        self.devices = self.devices.max(other.devices);
    }
}

/// The product of `extents`, if groups may have that many entries.
fn size(extents: impl IntoIterator<Item = i64>, place: &Scanner) -> Result<usize> {
    let times = |size: usize, extent| size.checked_mul(usize::try_from(extent).ok()?);
    let size = extents.into_iter().try_fold(1, times).filter(|size| (1..=MAX_IDS).contains(size));
    size.ok_or_else(|| place.error(format_args!("groups must have from 1 to {MAX_IDS} members")))
}

impl<'a> Parser<'a> {
    /// Groups or pairs of ids, in any of their three spellings, as a matrix padded with -1.
    /// Gives also how many ids there must be.
    pub(super) fn groups(&mut self) -> Result<(AttributeId, usize)> {
        let start = self.input;
        let groups = if self.input.at("{") {
            self.list(["{", "}"], |parser| parser.integers(["{", "}"]))?
        } else if self.input.eat_word("mesh") {
            self.mesh_groups()?
        } else {
            let shape = self.integers(["[", "]"])?;
            self.input.expect("<=")?;
            let ids = self.iota()?;
            if size(shape.iter().copied(), &start)? != ids.len() {
                return Err(start.error("the two sides differ in size"));
            }
            ids.chunks(shape.last().map_or(1, |&width| width as usize)).map(Vec::from).collect()
        };
        let width = groups.iter().map(Vec::len).max().unwrap_or(0);
        let shape = [groups.len() as i64, width as i64];
        self.spend(size(shape.map(|extent| extent.max(1)), &start)?)?;
        let padded = groups.iter().flat_map(|group| group.iter().chain(&[-1; MAX_IDS]).take(width));
        let bytes = padded.flat_map(|id| id.to_le_bytes()).collect();
        let greatest = groups.iter().flatten().filter_map(|&id| usize::try_from(id).ok()).max();
        let ty = self.array_type(DType::I64, &shape);
        Ok((self.add(Attribute::Dense(ty, Cow::Owned(bytes))), greatest.map_or(0, |id| id + 1)))
    }

    /// `[2,4]T(1,0)`: the numbers from 0 up in that shape, transposed.
    fn iota(&mut self) -> Result<Vec<i64>> {
        let start = self.input;
        let shape = self.integers(["[", "]"])?;
        let count = size(shape.iter().copied(), &start)?;
        let mut order: Vec<i64> = (0..shape.len() as i64).collect();
        if self.input.at("T(") && self.input.eat("T") {
            let identity = std::mem::replace(&mut order, self.integers(["(", ")"])?);
            let mut sorted = order.clone();
            sorted.sort_unstable();
            if sorted != identity {
                return Err(start.error("the transposition does not suit the shape"));
            }
        }
        let strides = fusee_graph::strides(&shape.iter().map(|&n| n as usize).collect::<Vec<_>>());
        let axis =
            |&dim: &i64| Axis { stride: strides[dim as usize], size: shape[dim as usize] as usize };
        let axes: Vec<_> = order.iter().map(axis).filter(|axis| axis.size > 1).collect();
        let mut ids = vec![0; count];
        (0..count).for_each(|id| ids[Axis::place(&axes, id)] = id as i64);
        Ok(ids)
    }

    /// `['x'=2,'y'=4] {'y'}`: the devices that differ along the listed axes alone.
    fn mesh_groups(&mut self) -> Result<Vec<Vec<i64>>> {
        let start = self.input;
        let mesh = self.list(["[", "]"], |Parser { input, .. }| {
            let name = tokens::raw_string(input)?;
            input.expect("=")?;
            Ok((name, input.integer()?))
        })?;
        let count = size(mesh.iter().map(|axis| axis.1), &start)?;
        let mut ids: Vec<i64> = (0..count as i64).collect();
        if self.input.eat(",") {
            ["device_ids", "="].into_iter().try_for_each(|text| self.input.expect(text))?;
            if self.input.at("([") && self.input.eat("(") {
                ids = self.iota()?;
                self.input.expect(")")?;
            } else {
                ids = self.integers(["(", ")"])?;
            }
        }
        let mut axes = self.list(["{", "}"], |Parser { input, .. }| {
            let (place, name) = (*input, tokens::raw_string(input)?);
            let wrong = || place.error("the mesh has no such axis");
            let position = mesh.iter().position(|axis| axis.0 == name).ok_or_else(wrong)?;
            let stride = size(mesh[position + 1..].iter().map(|axis| axis.1), &place)?;
            let whole = Axis { stride, size: mesh[position].1 as usize };
            if !input.eat(":(") {
                return Ok(whole);
            }
            let before = input.integer()?;
            input.expect(")")?;
            let own = input.integer()?;
            let span = size([before, own], &place)?;
            let part = Axis { stride: stride * whole.size / span, size: own as usize };
            if whole.size.is_multiple_of(span) { Ok(part) } else { Err(wrong()) }
        })?;
        axes.retain(|axis| axis.size > 1);
        let repeats = |(i, axis): (usize, &Axis)| axes[..i].iter().any(|a| axis.overlaps(*a));
        if ids.len() != count || axes.iter().enumerate().any(repeats) {
            return Err(start.error("the devices or the axes do not suit the mesh"));
        }
        let members = |slots: Vec<usize>| slots.into_iter().map(|slot| ids[slot]).collect();
        Ok(Axis::groups(&axes, count).into_iter().map(members).collect())
    }

    pub(super) fn has_unequal_groups(&self, draft: &Draft<'a>) -> bool {
        let ids = self.field(draft, "replica_groups").and_then(|ids| self.module.integers(ids));
        ids.is_some_and(|ids| ids.contains(&-1))
    }

    /// Notes the devices that a collective, or a question about the device, implies.
    pub(super) fn note_devices(&mut self, opcode: &str, draft: &Draft<'a>) {
        let mut ids = draft.ids.max(1);
        if let ("all-gather" | "reduce-scatter", 0) = (opcode, draft.ids) {
            let operand = draft.operands.first().map(|operand| &operand.shape);
            let [from, to] = [operand, draft.shape.as_ref()].map(|shape| {
                let ty = self.module.tensor_type(shape?.arrays.first()?.ty).ok()?;
                Some(ty.count()).filter(|&count| count > 0)
            });
            ids = from.zip(to).map_or(1, |(from, to)| from.max(to) / from.min(to));
        }
        let is_set = |name| self.integer(draft, name).is_some_and(|value| value > 0);
        let mut needs = Needs { devices: 1, ..Needs::default() };
        *match opcode {
            _ if !is_set("channel_id") => &mut needs.replicas,
            "all-to-all" | "collective-permute" | "collective-broadcast" => &mut needs.partitions,
            _ if is_set("use_global_device_ids") => &mut needs.devices,
            _ => &mut needs.replicas,
        } = ids;
        self.body.needs.include(needs);
    }

    /// The attributes of the module operation, whose entry has these needs.
    pub(super) fn module_attributes(&mut self, needs: Needs) -> Fields<'a> {
        let mut fields = Fields::new();
        fields.extend(self.header.name.map(|name| ("sym_name", self.add_string(name))));
        if needs.devices > 0 {
            let replicas = self.header.replicas.max(needs.replicas).max(1);
            let partitions = self.header.partitions.max(needs.partitions);
            let partitions = partitions.max(needs.devices.div_ceil(replicas));
            for (name, count) in
                [("mhlo.num_replicas", replicas), ("mhlo.num_partitions", partitions)]
            {
                fields.push((name, self.add_integer(count.try_into().unwrap_or(i64::MAX))));
            }
        }
        fields
    }
}
