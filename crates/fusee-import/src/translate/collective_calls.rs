//! The collectives that JAX spells as custom calls.

use fusee_graph::{
    Binary, Builder, DType, Direction, Error, Indexing, Op, Result, Scalar, Value, Values, ensure,
};
use serde_json::Value as Json;

use super::collective::{Groups, Numbering, listed, perform};
use super::mesh::Devices;
use super::one;
use super::step::{Step, bad_attribute};
use crate::module::Attribute;

/// The collectives that have a call to start them and one to wait, and their names in StableHLO.
const SPLIT: [(&str, &str); 5] = [
    ("all-gather", "all_gather"),
    ("all-reduce", "all_reduce"),
    ("all-to-all", "all_to_all"),
    ("collective-permute", "collective_permute"),
    ("reduce-scatter", "reduce_scatter"),
];

/// The results, if `target` is such a call.
pub(super) fn translate<'m, 'a>(
    b: &mut Builder,
    devices: &Devices<'m, 'a>,
    target: &str,
    step: &mut Step<'m, 'a>,
) -> Option<Result<Values>> {
    if target == "ragged_all_to_all" {
        return Some(ragged(b, devices, step));
    }
    let (collective, half) = target.rsplit_once('-')?;
    let (_, name) = SPLIT.iter().find(|entry| entry.0 == collective)?;
    match half {
        "start" => Some(start(b, devices, name, step)),
        "done" => Some(Ok(step.args.clone())),
        _ => None,
    }
}

/// The whole collective happens at its start.
fn start(b: &mut Builder, devices: &Devices, name: &str, step: &Step) -> Result<Values> {
    const KEY: &str = "async_collective_config";
    let text =
        step.attribute("mhlo.frontend_attributes").and_then(|all| step.module.entry(all, KEY));
    let config = text.and_then(Attribute::as_str).and_then(|text| text.parse::<Json>().ok());
    let config = config.ok_or_else(|| bad_attribute(KEY))?;
    let natural = |json: &Json| Some(json.as_u64()? as usize);
    let list = |json: &Json| json.as_array()?.iter().map(natural).collect();
    let lists = config.get("permutation").or(config.get("replica_groups")).and_then(Json::as_array);
    let lists = lists.and_then(|lists| lists.iter().map(list).collect::<Option<Groups>>());
    let has_channel = natural(&config["channel_id"]) > Some(0);
    let numbering =
        Numbering::new(devices, name, has_channel, config["use_global_device_ids"] == true);
    let lists = numbering.checked(lists.ok_or_else(|| bad_attribute(KEY))?, name, step)?;
    let dim = |key: &str| {
        let key = if key == "all_gather_dim" { "all_gather_dimension" } else { key };
        natural(&config[key]).ok_or_else(|| bad_attribute(key))
    };
    perform(b, step, name, &numbering, &lists, &dim)
}

/// Each device has slices of rows for each member, and says where in that member's output they go.
/// Their sizes are data, so every member gets the whole operand and takes its own rows from it.
fn ragged<'m, 'a>(
    b: &mut Builder,
    devices: &Devices<'m, 'a>,
    step: &mut Step<'m, 'a>,
) -> Result<Values> {
    let [operand, output, starts, sizes, places, _] = step.operands()?;
    step.configuration = step.attribute("mhlo.backend_config").or(step.attribute("backend_config"));
    let name = "all_to_all";
    let numbering = Numbering::new(devices, name, step.integer_or("channel_id", 0)? > 0, false);
    let groups = numbering.positions(&numbering.checked(listed(devices, step)?, name, step)?);
    let (from, to) = (b.shape(operand), b.shape(output));
    let (&[given, ref row @ ..], &[rows, ..], &[slices]) =
        (&from[..], &to[..], &b.shape(starts)[..])
    else {
        return Err(Error::invalid("it needs rows, and lists of offsets"));
    };
    let lists = [starts, sizes, places];
    let is_list = |&list: &Value| b.dtype(list).is_integer() && b.shape(list)[..] == [slices];
    ensure!(slices > 0 && lists.iter().all(is_list), "its offsets and sizes are not alike");
    ensure!(b.dtype(operand) == b.dtype(output) && *row == to[1..], "its rows are not alike");
    if given == 0 {
        return one(output);
    }

    // For each row of the output, and each slice that is meant for this device.
    let (grid, alone) = ([rows, slices], devices.count() == 1);
    let [starts, sizes, places] = lists.map(|list| {
        let list = b.convert(list, DType::I64);
        let own = if alone { list } else { b.all_to_all(list, 0, 0, &groups)? };
        Ok::<_, Error>(b.broadcast(own, &grid, &[1]))
    });
    let (row_number, slice) = (b.iota(DType::I64, &grid, 0), b.iota(DType::I64, &grid, 1));
    let within = b.binary(Binary::Sub, row_number, places?);
    let bounds =
        [b.compare_int(Direction::Ge, within, 0), b.compare(Direction::Lt, within, sizes?)];
    let covers = b.binary(Binary::And, bounds[0], bounds[1]);
    let member = b.binary_int(Binary::Div, slice, (slices / groups[0].len()) as i128);
    let first = b.binary_int(Binary::Mul, member, given as i128);
    let source = [starts?, within].into_iter().fold(first, |a, c| b.binary(Binary::Add, a, c));
    let (nowhere, none) = (b.int_like(source, -1), b.scalar(Scalar::from_int(DType::I64, -1)));
    let source = b.select(covers, source, nowhere);
    let source = b.reduce(Binary::Max, source, none, &[1]);

    let all = if alone { operand } else { b.all_gather(operand, 0, &groups)? };
    let indexing = Indexing {
        window_dims: (1..to.len()).collect(),
        collapsed_dims: [0].into_iter().collect(),
        indexed_dims: [0].into_iter().collect(),
        index_vector_dim: 1,
        ..Indexing::default()
    };
    let lookup = Op::Gather(Box::new(indexing), [&[1], row].concat().into());
    let taken = b.try_add(lookup, &[all, source])?[0];
    let is_written = b.compare_int(Direction::Ge, source, 0);
    let is_written = b.broadcast(is_written, &to, &[0]);
    one(b.select(is_written, taken, output))
}
