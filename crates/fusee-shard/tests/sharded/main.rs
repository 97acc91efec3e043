//! Programs are read, partitioned, and run on the reference interpreter's devices.

mod collectives;
mod placement;
mod propagation;
mod random;
mod work;

use fusee_graph::{DType, Exchange, Literal, Op, Result, Scalar, Type};
use fusee_shard::{Partitioned, partition};

/// Reads and partitions `function`, for four devices in any of three meshes.
fn partitioned(function: &str) -> Result<Partitioned> {
    let text = format!(
        r#"module attributes {{mhlo.num_partitions = 4 : i32}} {{
          sdy.mesh @m = <["x"=2, "y"=2]>
          sdy.mesh @shuffled = <["x"=2, "y"=2], device_ids=[2, 0, 3, 1]>
          sdy.mesh @line = <["i"=4]>
          {function}
        }}"#
    );
    partition(fusee_import::read(text.as_bytes())?, 4)
}

/// Whether `op` moves bytes between devices.
fn travels(op: &Op) -> bool {
    matches!(op, Op::Exchange(exchange) if *exchange != Exchange::Rank)
}

/// Each device's elements of the first result, given each device's of the only parameter.
fn run(partitioned: &Partitioned, tiles: [&[i32]; 4]) -> Vec<Vec<i32>> {
    let graph = &partitioned.program.graph;
    graph.verify().unwrap();
    let literal = |tile: &[i32]| {
        let ty = Type::new(DType::I32, &graph.ty(graph.parameters()[0]).shape);
        assert_eq!(ty.count(), tile.len());
        vec![Literal::from_fn(ty, |i| Scalar::from_int(DType::I32, tile[i].into()))]
    };
    let results = fusee_reference::run_on_devices(graph, &tiles.map(literal)).unwrap();
    let elements = |x: &Literal| (0..x.ty().count()).map(|i| x.get(i).bits as i32).collect();
    results.iter().map(|results| elements(&results[0])).collect()
}
