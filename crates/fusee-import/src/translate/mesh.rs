//! Reads the devices that a module is written for, its meshes and its shardings.

use std::cmp::Reverse;
use std::sync::Arc;

use fusee_graph::{Axis, Cut, Error, Result, Sharding, ensure};
use rustc_hash::FxHashMap;

use super::step::{bad_attribute, naturals};
use crate::module::{Attribute, Dialect, Module, Operation};

/// The most devices that a program may be written for.
pub(super) const MAX_DEVICES: usize = 1 << 12;

/// The devices of a module. Partition `p` of replica `r` has the position `r * partitions + p`.
pub(super) struct Devices<'m, 'a> {
    module: &'m Module<'a>,
    pub replicas: usize,
    pub partitions: usize,
    meshes: FxHashMap<&'m str, &'m Attribute<'a>>,
}

/// Devices arranged along named axes.
pub(super) struct Mesh<'m> {
    axes: Vec<(&'m str, Axis)>,
    /// The device in each slot; empty if slots are devices.
    pub devices: Arc<[usize]>,
}

impl Mesh<'_> {
    pub fn has_axes(&self) -> bool {
        !self.axes.is_empty()
    }

    /// The number of slots.
    pub fn size(&self) -> usize {
        self.axes.iter().map(|(_, axis)| axis.size).product()
    }
}

impl<'m, 'a> Devices<'m, 'a> {
    /// Those of the module operation `outer`, which holds `operations`.
    pub fn new(
        module: &'m Module<'a>,
        outer: Option<&Operation>,
        operations: &[Operation],
    ) -> Result<Self> {
        let count = |name| {
            let count = outer.and_then(|outer| module.attribute(outer, name)?.as_integer());
            count.unwrap_or(1).max(1) as usize
        };
        let (replicas, partitions) = (count("mhlo.num_replicas"), count("mhlo.num_partitions"));
        if replicas.saturating_mul(partitions) > MAX_DEVICES {
            return Err(Error::limit(format!("the program is for over {MAX_DEVICES} devices")));
        }
        let shardy = operations.iter().filter(|operation| operation.name.dialect == Dialect::Sdy);
        let meshes = shardy.filter_map(|mesh| {
            Some((module.attribute(mesh, "sym_name")?.as_str()?, module.attribute(mesh, "mesh")?))
        });
        Ok(Self { module, replicas, partitions, meshes: meshes.collect() })
    }

    pub fn count(&self) -> usize {
        self.replicas * self.partitions
    }

    fn size(&self, record: &Attribute<'a>, name: &str) -> Result<usize> {
        match self.module.field(record, name).and_then(Attribute::as_integer) {
            Some(size) if (1..=MAX_DEVICES as i64).contains(&size) => Ok(size as usize),
            _ => Err(bad_attribute(name)),
        }
    }

    /// The mesh that `record` holds or names.
    pub fn mesh(&self, record: &'m Attribute<'a>) -> Result<Mesh<'m>> {
        let module = self.module;
        let mut mesh = module.field(record, "mesh").ok_or_else(|| bad_attribute("mesh"))?;
        if let Some(name) = module.field(mesh, "symbol").unwrap_or(mesh).as_str() {
            let undefined = || Error::invalid(format!("the mesh @{name} is not defined"));
            mesh = self.meshes.get(name).ok_or_else(undefined)?;
        }
        let (mut axes, mut stride) = (Vec::new(), 1);
        let listed: Vec<_> = module.elements(module.field(mesh, "axes")).collect();
        for axis in listed.into_iter().rev() {
            let name = module.field(axis, "name").and_then(Attribute::as_str);
            let size = self.size(axis, "size")?;
            axes.push((name.ok_or_else(|| bad_attribute("name"))?, Axis { stride, size }));
            stride *= size;
            ensure!(stride <= self.count(), "a mesh has more than {} devices", self.count());
        }
        let ids = module.field(mesh, "device_ids").and_then(|ids| module.integers(ids));
        let mut devices = naturals(&ids.unwrap_or_default(), "device_ids")?;
        if !axes.is_empty() && !devices.is_empty() {
            let mut sorted = devices.clone();
            sorted.sort_unstable();
            ensure!(sorted.into_iter().eq(0..stride), "{devices:?} does not fill its mesh");
            if devices.is_sorted() {
                devices.clear();
            }
        }
        Ok(Mesh { axes, devices: devices[..].into() })
    }

    /// The axes of `mesh` that a list names, less those of one place.
    pub fn axes(&self, mesh: &Mesh, list: Option<&Attribute<'a>>) -> Result<Vec<Axis>> {
        let module = self.module;
        let mut axes = Vec::new();
        for reference in module.elements(list) {
            let name = module.field(reference, "name").unwrap_or(reference).as_str();
            let name = name.ok_or_else(|| bad_attribute("axes"))?;
            let Some(&(_, mut axis)) = mesh.axes.iter().find(|(known, _)| *known == name) else {
                return Err(Error::invalid(format!("the mesh has no axis \"{name}\"")));
            };
            if let Some(part) = module.field(reference, "sub_axis_info") {
                let (before, size) = (self.size(part, "pre_size")?, self.size(part, "size")?);
                ensure!(axis.size.is_multiple_of(before * size), "\"{name}\" has no such part");
                axis = Axis { stride: axis.stride * axis.size / (before * size), size };
            }
            axes.extend((axis.size > 1).then_some(axis));
        }
        distinct(&axes)?;
        Ok(axes)
    }

    /// The sharding of a tensor of `rank` dimensions.
    pub fn sharding(&self, record: &'m Attribute<'a>, rank: usize) -> Result<Sharding> {
        let (module, mesh) = (self.module, self.mesh(record)?);
        let axes = |record, name| self.axes(&mesh, module.field(record, name));
        let mut unreduced = axes(record, "unreduced")?;
        unreduced.sort_by_key(|axis| Reverse(axis.stride));
        if !unreduced.is_empty() && module.field(record, "reduction").is_some() {
            return Err(Error::unsupported("unreduced axes of a maximum or a minimum"));
        }
        if self.replicas > 1 {
            return Err(Error::unsupported("shardings in a program of several replicas"));
        }
        if !mesh.has_axes() && !mesh.devices.is_empty() {
            return Ok(Sharding::whole(rank));
        }
        let (size, count) = (mesh.size(), self.partitions);
        ensure!(size == 1 || size == count, "a mesh has {size} of the program's {count} devices");
        let cut = |cut| {
            let closed = module.field(cut, "closed").and_then(Attribute::as_integer);
            Ok(Cut { axes: axes(cut, "axes")?, open: closed == Some(0) })
        };
        let cuts = module.elements(module.field(record, "cuts")).map(cut);
        let cuts = cuts.collect::<Result<Vec<_>>>()?;
        ensure!(cuts.len() == rank, "a sharding has {} dimensions of {rank}", cuts.len());
        let used = cuts.iter().flat_map(|cut| &cut.axes).chain(&unreduced);
        distinct(&used.copied().collect::<Vec<_>>())?;
        Ok(Sharding {
            cuts,
            replicated: axes(record, "replicated")?,
            unreduced,
            mesh: mesh.devices,
        })
    }

    /// The sharding among the attributes of a parameter or a result, if there is one.
    pub fn declared(&self, attributes: &'m Attribute<'a>, rank: usize) -> Result<Option<Sharding>> {
        match self.module.entry(attributes, "mhlo.sharding").and_then(Attribute::as_str) {
            Some("{replicated}") => Ok(Some(Sharding::whole(rank))),
            Some(_) => Err(older_shardings()),
            None => {
                let record = self.module.entry(attributes, "sdy.sharding");
                record.map(|record| self.sharding(record, rank)).transpose()
            }
        }
    }

    /// The one device that a sharding names, if it is of that kind.
    pub fn only_device(&self, record: &'m Attribute<'a>) -> Result<Option<usize>> {
        let mesh = self.mesh(record)?;
        let device = mesh.devices.first().copied().filter(|_| !mesh.has_axes());
        ensure!(device < Some(self.count()), "its sharding names a device that the program lacks");
        Ok(device)
    }
}

/// The error for the shardings that came before Shardy's.
pub(super) fn older_shardings() -> Error {
    Error::unsupported("GSPMD's shardings (mhlo.sharding); turn on jax_use_shardy_partitioner")
}

fn distinct(axes: &[Axis]) -> Result<()> {
    let repeats = |(i, axis): (usize, &Axis)| axes[..i].iter().any(|other| axis.overlaps(*other));
    ensure!(!axes.iter().enumerate().any(repeats), "an axis of a mesh is used twice");
    Ok(())
}
