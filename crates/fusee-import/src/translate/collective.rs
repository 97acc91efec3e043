//! Builds every collective from one gather, and from what each device then does alone.

use fusee_graph::{
    Axis, Binary, Builder, DType, Direction, Error, Exchange, Op, Result, Scalar, Value, Values,
    ensure,
};

use super::formula::filled;
use super::mesh::Devices;
use super::one;
use super::stablehlo::{convert, convert_each};
use super::step::{Step, bad_attribute};
use crate::module::Attribute;

/// The operations that this file translates.
pub(super) const NAMES: [&str; 10] = [
    "all_gather",
    "all_reduce",
    "all_to_all",
    "collective_broadcast",
    "collective_permute",
    "collective_reduce",
    "cross-replica-sum",
    "partition_id",
    "reduce_scatter",
    "replica_id",
];

/// Lists of devices.
type Groups = Vec<Vec<usize>>;

pub(super) fn translate<'m, 'a>(
    b: &mut Builder,
    devices: &Devices<'m, 'a>,
    step: &Step<'m, 'a>,
) -> Result<Values> {
    let name = step.operation.name.base;
    if let "partition_id" | "replica_id" = name {
        return one(own_id(b, devices, name == "replica_id"));
    }
    if devices.count() == 1 {
        return alone(b, step);
    }
    if name == "collective_reduce" || step.flag("has_dynamic_root")? {
        let name = step.operation.name;
        return Err(Error::unsupported(format!("{name} with a root, among several devices")));
    }
    ensure!(step.args.len() == step.results.len(), "it needs one result for each operand");
    let numbering = Numbering::of(devices, step)?;
    if let "collective_permute" | "collective_broadcast" = name {
        let sources = sources(devices, step, &numbering)?;
        return step.args.iter().map(|&x| receive(b, x, &numbering.spans, &sources)).collect();
    }
    let groups = numbering.positions(&listed(devices, step, numbering.ids)?);
    let each = |(&x, result): (&Value, &fusee_graph::Type)| {
        let x = convert(b, x, result.dtype)?;
        let rank = b.ty(x).rank();
        let dim = |name| match step.natural(name)? {
            dim if dim < rank => Ok(dim),
            _ => Err(bad_attribute(name)),
        };
        let stack = gather(b, x, &groups)?;
        match name {
            "all_gather" => Ok(join(b, stack, dim("all_gather_dim")?)),
            "all_to_all" => {
                let parts = own_part(b, stack, dim("split_dimension")? + 1, &groups)?;
                Ok(join(b, parts, dim("concat_dimension")?))
            }
            "reduce_scatter" => {
                let parts = own_part(b, stack, dim("scatter_dimension")? + 1, &groups)?;
                combine(b, parts, step)
            }
            _ => combine(b, stack, step),
        }
    };
    step.args.iter().zip(&step.results).map(each).collect()
}

fn own_id(b: &mut Builder, devices: &Devices, replica: bool) -> Value {
    if (if replica { devices.replicas } else { devices.partitions }) == 1 {
        return b.scalar(Scalar::from_int(DType::U32, 0));
    }
    let rank = b.add(Op::Exchange(Exchange::Rank), &[]);
    b.binary_int(if replica { Binary::Div } else { Binary::Rem }, rank, devices.partitions as i128)
}

/// Among one device, a collective gives that device its own values.
fn alone(b: &mut Builder, step: &Step) -> Result<Values> {
    let listed = step.attribute(list_name(step)).and_then(|ids| step.module.integers(ids));
    let ids = listed.unwrap_or_default();
    ensure!(ids.iter().all(|&id| id <= 0), "it names several devices, and the program has one");
    if step.operation.name.is("collective_permute") && ids.is_empty() {
        return one(filled(b, &step.result()?, 0.0));
    }
    // A further operand would name the root.
    let mut values: Values = step.args.iter().copied().take(step.results.len()).collect();
    convert_each(b, &mut values, &step.results)?;
    Ok(values)
}

fn list_name(step: &Step) -> &'static str {
    let permutes = step.operation.name.is("collective_permute");
    if permutes { "source_target_pairs" } else { "replica_groups" }
}

/// What the ids in a collective's lists stand for: replicas, partitions or devices.
struct Numbering {
    /// How many ids there are.
    ids: usize,
    /// Sets of devices that communicate apart from each other. Each id has an equal run of each.
    spans: Groups,
}

impl Numbering {
    fn of(devices: &Devices, step: &Step) -> Result<Numbering> {
        let Devices { replicas, partitions, .. } = *devices;
        let handle = step.attribute("channel_handle").and_then(|h| step.module.field(h, "handle"));
        let channel = handle.or(step.attribute("channel_id")).and_then(Attribute::as_integer);
        let count = devices.count();
        let all: Vec<usize> = (0..count).collect();
        let (ids, spans) = match step.operation.name.base {
            _ if channel.unwrap_or(0) <= 0 => {
                let replicas_of = |partition| (partition..count).step_by(partitions).collect();
                (replicas, (0..partitions).map(replicas_of).collect())
            }
            "all_to_all" | "collective_permute" | "collective_broadcast" => {
                (partitions, all.chunks(partitions).map(<[_]>::to_vec).collect())
            }
            _ if step.flag("use_global_device_ids")? => (count, vec![all]),
            _ => (replicas, vec![all]),
        };
        Ok(Numbering { ids, spans })
    }

    /// The groups of devices that lists of ids stand for.
    fn positions(&self, lists: &Groups) -> Groups {
        let members = |span: &[usize], list: &[usize]| {
            let run = span.len() / self.ids;
            (0..run).flat_map(|i| list.iter().map(move |id| span[id * run + i])).collect()
        };
        self.spans.iter().flat_map(|span| lists.iter().map(|list| members(span, list))).collect()
    }
}

/// The operation's lists of ids, each id below `ids`.
fn listed<'m, 'a>(devices: &Devices<'m, 'a>, step: &Step<'m, 'a>, ids: usize) -> Result<Groups> {
    let (module, name) = (step.module, list_name(step));
    let attribute = step.attribute(name).ok_or_else(|| bad_attribute(name))?;
    let mut lists: Groups = match attribute {
        Attribute::Record(_) => {
            let mesh = devices.mesh(attribute)?;
            let axes = devices.axes(&mesh, module.field(attribute, "axes"))?;
            let device = |slot: usize| mesh.devices.get(slot).copied().unwrap_or(slot);
            let groups = Axis::groups(&axes, mesh.size()).into_iter();
            groups.map(|group| group.into_iter().map(device).collect()).collect()
        }
        Attribute::Dense(ty, _) => {
            let width = module.tensor_type(*ty)?.shape.last().map_or(1, |&width| width.max(1));
            let flat = module.integers(attribute).ok_or_else(|| bad_attribute(name))?;
            // Short lists are padded with -1.
            let unpadded = |row: &[i64]| row.iter().filter_map(|&id| id.try_into().ok()).collect();
            flat.chunks(width).map(unpadded).collect()
        }
        _ => return Err(bad_attribute(name)),
    };
    ensure!(lists.iter().flatten().all(|&id| id < ids), "{name} has an id of {ids} or more");
    if name == "replica_groups" {
        if lists.is_empty() {
            lists.push((0..ids).collect());
        }
        if !step.operation.name.is("collective_broadcast") {
            ensure!(lists.concat().len() == ids, "{name} does not list each of {ids} ids once");
            if lists.iter().any(|list| list.len() != lists[0].len()) {
                return Err(Error::unsupported("groups of devices of unequal sizes"));
            }
        }
    }
    Ok(lists)
}

/// For each device, the id from which it receives, if any.
fn sources<'m, 'a>(
    devices: &Devices<'m, 'a>,
    step: &Step<'m, 'a>,
    numbering: &Numbering,
) -> Result<Vec<Option<usize>>> {
    let skipped = usize::from(step.operation.name.is("collective_permute"));
    let mut sources = vec![None; devices.count()];
    for list in listed(devices, step, numbering.ids)? {
        for &target in list.iter().skip(skipped) {
            for span in &numbering.spans {
                let earlier = sources[span[target]].replace(list[0]);
                ensure!(earlier.is_none(), "{target} receives twice");
            }
        }
    }
    Ok(sources)
}

/// The `x` of each device's source in its span, or zeros.
fn receive(b: &mut Builder, x: Value, spans: &Groups, sources: &[Option<usize>]) -> Result<Value> {
    let stack = gather(b, x, spans)?;
    let none = spans[0].len();
    let source = b.by_rank(&sources.iter().map(|id| id.unwrap_or(none)).collect::<Vec<_>>());
    let received = b.row(stack, source);
    if !sources.contains(&None) {
        return Ok(received);
    }
    let receives = b.compare_int(Direction::Ne, source, none as i128);
    let (receives, zeros) = (b.broadcast(receives, &b.shape(x), &[]), b.int_like(x, 0));
    Ok(b.select(receives, received, zeros))
}

fn gather(b: &mut Builder, x: Value, groups: &Groups) -> Result<Value> {
    Ok(b.try_add(Op::Exchange(Exchange::Gather { groups: groups.clone() }), &[x])?[0])
}

/// The rows of `stack`, joined along their dimension `dim`.
fn join(b: &mut Builder, stack: Value, dim: usize) -> Value {
    let mut shape = b.shape(stack);
    let order: Vec<usize> = (1..=dim).chain([0]).chain(dim + 1..shape.len()).collect();
    let members = shape.remove(0);
    shape[dim] *= members;
    let adjacent = b.transpose(stack, &order);
    b.reshape(adjacent, &shape)
}

/// Cuts `dim` into a part for each member of a group, and gives this device's.
fn own_part(b: &mut Builder, x: Value, dim: usize, groups: &Groups) -> Result<Value> {
    let (mut shape, members) = (b.shape(x), groups[0].len());
    ensure!(shape[dim].is_multiple_of(members), "{} does not divide by {members}", shape[dim]);
    shape[dim] /= members;
    let mut places = vec![0; groups.len() * members];
    for (place, &device) in groups.iter().flat_map(|group| group.iter().enumerate()) {
        places[device] = place;
    }
    let place = b.by_rank(&places);
    Ok(b.tile(x, &shape, &[(dim, place)]))
}

/// Combines the rows of `stack` from first to last, so that every member gets the same bits.
fn combine(b: &mut Builder, stack: Value, step: &Step) -> Result<Value> {
    let (shape, dtype) = (b.shape(stack), b.dtype(stack));
    let combiner = match step.operation.name.base {
        "cross-replica-sum" => Builder::combiner(Binary::Add, dtype),
        _ => step.regions::<1>()?[0].clone(),
    };
    let ends = [combiner.parameters(), combiner.results()];
    let typed = ends.concat().into_iter().all(|value| combiner.ty(value).dtype == dtype);
    ensure!(typed && ends.map(<[_]>::len) == [2, 1], "its region does not combine two {dtype}");
    let row = |b: &mut Builder, member: usize| {
        let row = b.slice_dim(stack, 0, member, member + 1);
        b.reshape(row, &shape[1..])
    };
    (1..shape[0]).try_fold(row(b, 0), |total, member| {
        let next = row(b, member);
        Ok(b.map(&combiner, &shape[1..], &[total, next])?[0])
    })
}
