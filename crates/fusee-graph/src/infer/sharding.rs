//! The types of the operations that concern several devices.

use smallvec::smallvec;

use super::{Types, cloned, result_types, signature, wrong_operand_count};
use crate::{DType, Exchange, Placement, Result, Sharding, Type, ensure};

pub(super) fn exchange(exchange: &Exchange, args: &[&Type]) -> Result<Types> {
    let x = match (exchange, args) {
        (Exchange::Rank, []) => return Ok(smallvec![Type::scalar(DType::U32)]),
        (_, [x]) if *exchange != Exchange::Rank => *x,
        _ => return Err(wrong_operand_count()),
    };
    ensure!(x.dtype != DType::Token, "a token cannot be exchanged");
    let mut result = x.clone();
    match exchange {
        Exchange::Gather { groups } => result.shape.insert(0, group_size(groups)?),
        Exchange::Swap { groups } => {
            let rows = group_size(groups)?;
            ensure!(x.shape.first() == Some(&rows), "{x} does not have {rows} rows");
        }
        Exchange::Permute { sources } => {
            ensure!(sources.iter().all(|&at| at < sources.len()), "{sources:?} are not devices");
        }
        Exchange::Send(_) => result = Type::scalar(DType::Token),
        Exchange::Rank | Exchange::Receive(_) => {}
    }
    Ok(smallvec![result])
}

fn group_size(groups: &[Vec<usize>]) -> Result<usize> {
    let size = groups.first().map_or(0, Vec::len);
    let mut members = groups.concat();
    members.sort_unstable();
    let even = size > 0 && groups.iter().all(|group| group.len() == size);
    let complete = members.iter().copied().eq(0..members.len());
    ensure!(even && complete, "the groups {groups:?} do not share out the devices evenly");
    Ok(size)
}

pub(super) fn placement(placement: &Placement, args: &[&Type]) -> Result<Types> {
    match (placement, args) {
        (Placement::Constraint(sharding), [x]) => {
            has_rank(sharding, x)?;
            Ok(cloned(args))
        }
        (Placement::Manual { axes, operands, results, body }, _) => {
            let given = result_types(body);
            let counted = operands.len() == args.len() && results.len() == given.len();
            ensure!(counted, "each operand and result needs a sharding");
            let tile = |(x, sharding): (&&Type, &Sharding)| {
                Ok(Type { dtype: x.dtype, shape: sharding.along(axes).tile_shape(&x.shape)? })
            };
            let tiles = args.iter().zip(operands).map(tile).collect::<Result<Vec<_>>>()?;
            signature(body, &tiles.iter().collect::<Vec<_>>(), &given)?;
            let joined = |(tile, sharding): (&&Type, &Sharding)| {
                has_rank(sharding, tile)?;
                let extents = tile.shape.iter().zip(sharding.along(axes).tile_counts());
                let shape = extents.map(|(extent, count)| extent.saturating_mul(count)).collect();
                Ok(Type { dtype: tile.dtype, shape })
            };
            given.iter().zip(results).map(joined).collect()
        }
        (Placement::Once { body, .. }, _) => {
            let results = result_types(body);
            signature(body, args, &results)?;
            Ok(cloned(&results))
        }
        _ => Err(wrong_operand_count()),
    }
}

fn has_rank(sharding: &Sharding, x: &Type) -> Result<()> {
    let rank = sharding.cuts.len();
    ensure!(rank == x.rank(), "a sharding of {rank} dimensions does not suit {x}");
    Ok(())
}
