//! Translates collectives, sends and receives: which devices they name, and what they do.

use fusee_graph::{
    Axis, Binary, Builder, Channel, DType, Direction, Error, Exchange, Graph, Op, Result, Scalar,
    Type, Value, Values, ensure,
};

use super::formula::filled;
use super::mesh::Devices;
use super::one;
use super::stablehlo::{convert, convert_each};
use super::step::{Step, bad_attribute};
use crate::module::{Attribute, Module, Operation};

/// The operations that this file translates.
pub(super) const NAMES: [&str; 12] = [
    "all_gather",
    "all_reduce",
    "all_to_all",
    "collective_broadcast",
    "collective_permute",
    "collective_reduce",
    "cross-replica-sum",
    "partition_id",
    "recv",
    "reduce_scatter",
    "replica_id",
    "send",
];

/// Lists of devices.
pub(super) type Groups = Vec<Vec<usize>>;

pub(super) fn translate<'m, 'a>(
    b: &mut Builder,
    devices: &Devices<'m, 'a>,
    step: &Step<'m, 'a>,
) -> Result<Values> {
    let name = step.operation.name.base;
    if let "partition_id" | "replica_id" = name {
        return one(own_id(b, devices, name == "replica_id"));
    }
    let transfers = matches!(name, "send" | "recv");
    if transfers && step.flag("is_host_transfer")? {
        return Err(Error::unsupported(format!("{} with the host", step.operation.name)));
    }
    if devices.count() == 1 && !transfers {
        return alone(b, step);
    }
    let has_channel = channel(step.module, step.operation) > 0;
    let numbering = Numbering::new(devices, name, has_channel, step.flag("use_global_device_ids")?);
    let lists = numbering.checked(listed(devices, step)?, name, step)?;
    if transfers {
        let sources = sources(&lists, &numbering, true)?;
        let pairs = sources.iter().enumerate().filter_map(|(to, from)| Some([(*from)?, to]));
        return transfer(b, step, pairs.collect());
    }
    perform(b, step, name, &numbering, &lists, &|attribute| step.natural(attribute))
}

/// The collective `name`, among the devices of `lists`. `dimension` reads one of its attributes.
pub(super) fn perform(
    b: &mut Builder,
    step: &Step,
    name: &str,
    numbering: &Numbering,
    lists: &Groups,
    dimension: &dyn Fn(&str) -> Result<usize>,
) -> Result<Values> {
    let has_roots = step.flag("has_dynamic_root")?;
    let operands = step.results.len() + usize::from(has_roots);
    ensure!(step.args.len() == operands, "it needs one result for each operand");
    if matches!(name, "collective_permute" | "collective_broadcast") && !has_roots {
        let sources = sources(lists, numbering, name == "collective_permute")?;
        return step.args.iter().map(|&x| receive(b, x, &sources)).collect();
    }
    let groups = numbering.positions(lists);
    let each = |(position, (&x, result)): (usize, (&Value, &Type))| {
        let x = convert(b, x, result.dtype)?;
        let rank = b.ty(x).rank();
        let dim = |name| match dimension(name)? {
            dim if dim < rank => Ok(dim),
            _ => Err(bad_attribute(name)),
        };
        let combiner = || step.regions::<1>().map(|[combiner]| combiner);
        match name {
            _ if groups.concat().len() == 1 => Ok(x),
            "all_gather" => b.all_gather(x, dim("all_gather_dim")?, &groups),
            "all_to_all" => {
                b.all_to_all(x, dim("split_dimension")?, dim("concat_dimension")?, &groups)
            }
            "reduce_scatter" => {
                b.reduce_scatter(x, dim("scatter_dimension")?, &*combiner()?, &groups)
            }
            "all_reduce" if groups.iter().any(|group| group.len() != groups[0].len()) => {
                reduce_unevenly(b, x, &*combiner()?, &groups)
            }
            "all_reduce" => b.all_reduce(x, &*combiner()?, result.dtype, &groups),
            "collective_broadcast" => {
                let (stack, root) = (b.stack(x, &groups)?, root(b, step, position)?);
                Ok(b.row(stack, root))
            }
            "collective_reduce" => {
                let total = b.all_reduce(x, &*combiner()?, result.dtype, &groups)?;
                let (own, root) = (own_place(b, &groups), root(b, step, position)?);
                let is_root = b.compare(Direction::Eq, own, root);
                Ok(or_zeros(b, is_root, total))
            }
            _ => {
                let add = Builder::combiner(Binary::Add, result.dtype);
                b.all_reduce(x, &add, result.dtype, &groups)
            }
        }
    };
    step.args.iter().zip(&step.results).enumerate().map(each).collect()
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
    let listed = step
        .attribute(list_name(step.operation.name.base))
        .and_then(|ids| step.module.integers(ids));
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

/// Whether the lists of the collective `name` are of a source and its target, and not groups.
fn has_pairs(name: &str) -> bool {
    matches!(name, "collective_permute" | "send" | "recv")
}

fn list_name(name: &str) -> &'static str {
    if has_pairs(name) { "source_target_pairs" } else { "replica_groups" }
}

/// What the ids in a collective's lists stand for: replicas, partitions or devices.
pub(super) struct Numbering {
    /// How many ids there are.
    ids: usize,
    /// Sets of devices that communicate apart from each other. Each id has an equal run of each.
    spans: Groups,
}

impl Numbering {
    pub fn new(devices: &Devices, name: &str, has_channel: bool, is_global: bool) -> Numbering {
        let Devices { replicas, partitions, .. } = *devices;
        let count = devices.count();
        let all: Vec<usize> = (0..count).collect();
        let (ids, spans) = match name {
            _ if !has_channel => {
                let replicas_of = |partition| (partition..count).step_by(partitions).collect();
                (replicas, (0..partitions).map(replicas_of).collect())
            }
            "all_to_all"
            | "collective_permute"
            | "collective_broadcast"
            | "collective_reduce"
            | "send"
            | "recv" => (partitions, all.chunks(partitions).map(<[_]>::to_vec).collect()),
            _ if is_global => (count, vec![all]),
            _ => (replicas, vec![all]),
        };
        Numbering { ids, spans }
    }

    /// `lists`, if they suit the collective `name`. No group at all means one of every id.
    pub fn checked(&self, mut lists: Groups, name: &str, step: &Step) -> Result<Groups> {
        let (ids, what) = (self.ids, list_name(name));
        ensure!(lists.iter().flatten().all(|&id| id < ids), "{what} has an id of {ids} or more");
        if has_pairs(name) {
            return Ok(lists);
        }
        if lists.is_empty() {
            lists.push((0..ids).collect());
        }
        if name != "collective_broadcast" || step.flag("has_dynamic_root")? {
            ensure!(lists.concat().len() == ids, "{what} does not list each of {ids} ids once");
            let is_even = lists.iter().all(|list| list.len() == lists[0].len());
            ensure!(is_even || name == "all_reduce", "its groups are of unequal sizes");
        }
        Ok(lists)
    }

    /// The groups of devices that lists of ids stand for.
    pub fn positions(&self, lists: &Groups) -> Groups {
        let members = |span: &[usize], list: &[usize]| {
            let run = span.len() / self.ids;
            (0..run).flat_map(|i| list.iter().map(move |id| span[id * run + i])).collect()
        };
        self.spans.iter().flat_map(|span| lists.iter().map(|list| members(span, list))).collect()
    }
}

/// The operation's lists of ids.
pub(super) fn listed<'m, 'a>(devices: &Devices<'m, 'a>, step: &Step<'m, 'a>) -> Result<Groups> {
    let (module, name) = (step.module, list_name(step.operation.name.base));
    let attribute = step.attribute(name).ok_or_else(|| bad_attribute(name))?;
    let lists: Groups = match attribute {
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
    Ok(lists)
}

/// For each device, the device from which it receives, if any.
fn sources(lists: &Groups, numbering: &Numbering, permutes: bool) -> Result<Vec<Option<usize>>> {
    let mut sources = vec![None; numbering.spans.concat().len()];
    for list in lists {
        for &target in list.iter().skip(permutes.into()) {
            for span in &numbering.spans {
                let earlier = sources[span[target]].replace(span[list[0]]);
                ensure!(earlier.is_none(), "{target} receives twice");
            }
        }
    }
    Ok(sources)
}

/// The `x` of each device's source, or zeros.
fn receive(b: &mut Builder, x: Value, sources: &[Option<usize>]) -> Result<Value> {
    let own = sources.iter().enumerate().map(|(own, source)| source.unwrap_or(own));
    let received = b.permute(x, own.collect())?;
    if !sources.contains(&None) {
        return Ok(received);
    }
    let receives: Vec<usize> = sources.iter().map(|source| source.is_some().into()).collect();
    let receives = b.by_rank(&receives);
    let receives = b.compare_int(Direction::Ne, receives, 0);
    Ok(or_zeros(b, receives, received))
}

/// `x` where the scalar `condition` holds, and zeros elsewhere.
fn or_zeros(b: &mut Builder, condition: Value, x: Value) -> Value {
    let (condition, zeros) = (b.broadcast(condition, &b.shape(x), &[]), b.int_like(x, 0));
    b.select(condition, x, zeros)
}

/// An all-reduce in groups of several sizes: the members give their `x` in turn.
fn reduce_unevenly(b: &mut Builder, x: Value, combiner: &Graph, groups: &Groups) -> Result<Value> {
    let mut own = vec![None; groups.concat().len()];
    for (group, &device) in groups.iter().flat_map(|group| std::iter::repeat(group).zip(group)) {
        ensure!(own[device].replace(group).is_none(), "device {device} is in two groups");
    }
    let table = |entry: &dyn Fn(usize, &[usize]) -> usize| -> Vec<usize> {
        own.iter().flatten().enumerate().map(|(device, group)| entry(device, group)).collect()
    };
    let (shape, size) = (b.shape(x), b.by_rank(&table(&|_, group| group.len())));
    let mut total = b.permute(x, table(&|_, group| group[0]))?;
    for place in 1..groups.iter().map(Vec::len).max().unwrap_or(0) {
        let next = b.permute(x, table(&|device, group| *group.get(place).unwrap_or(&device)))?;
        let combined = b.combine(combiner, total, next)?;
        let counts = b.compare_int(Direction::Gt, size, place as i128);
        let counts = b.broadcast(counts, &shape, &[]);
        total = b.select(counts, combined, total);
    }
    Ok(total)
}

/// This device's place in its group, an `i32` scalar.
fn own_place(b: &mut Builder, groups: &Groups) -> Value {
    let mut places = vec![0; groups.concat().len()];
    for (place, &device) in groups.iter().flat_map(|group| group.iter().enumerate()) {
        places[device] = place;
    }
    b.by_rank(&places)
}

/// The place in each group of the root of the operand at `position`.
fn root(b: &mut Builder, step: &Step, position: usize) -> Result<Value> {
    let Some(&roots) = step.args.get(step.results.len()) else {
        return Ok(b.scalar(Scalar::from_int(DType::I32, 0)));
    };
    let wanted = Type::new(DType::I32, &[step.results.len()]);
    ensure!(*b.ty(roots) == wanted, "its roots are not {wanted}");
    let root = b.slice_dim(roots, 0, position, position + 1);
    Ok(b.reshape(root, &[]))
}

/// A send or a receive between devices, each of `pairs` being a source and its target.
pub(super) fn transfer(b: &mut Builder, step: &Step, pairs: Vec<[usize; 2]>) -> Result<Values> {
    let channel = Channel { number: channel(step.module, step.operation) as u64, pairs };
    let mut results = Values::new();
    if step.operation.name.is("send") {
        for &x in step.args.split_last().map_or(&[][..], |(_, data)| data) {
            b.try_add(Op::Exchange(Exchange::Send(channel.clone())), &[x])?;
        }
    } else {
        for ty in step.results.split_last().map_or(&[][..], |(_, data)| data) {
            let zeros = filled(b, ty, 0.0);
            results.extend(b.try_add(Op::Exchange(Exchange::Receive(channel.clone())), &[zeros])?);
        }
    }
    results.push(b.token());
    Ok(results)
}

/// The number of the operation's channel; 0 if it has none.
pub(super) fn channel(module: &Module, operation: &Operation) -> i64 {
    let attribute = |name| module.attribute(operation, name);
    let handle = attribute("channel_handle").and_then(|handle| module.field(handle, "handle"));
    handle.or(attribute("channel_id")).and_then(Attribute::as_integer).unwrap_or(0)
}
