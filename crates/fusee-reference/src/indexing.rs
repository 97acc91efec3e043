//! Gather and scatter.

use fusee_graph::{Dims, Indexing, Literal, Result, Scalar, Scatter, Type, other_dims, pick};

use crate::Sums;
use crate::combine::Combiner;
use crate::element::integer;
use crate::movement::clamp;
use crate::tensor::{at, indices, place, position, tabulate};

/// The table's index at which the window for one `site` of the indices starts. `start` gives the
/// coordinate along a dimension that a component of the index vector addresses.
fn origin(
    dims: &Indexing,
    rank: usize,
    starts: &Literal,
    site: &[usize],
    start: impl Fn(usize, Scalar) -> Option<usize>,
) -> Option<Dims> {
    let mut index = Dims::from_elem(0, starts.ty().rank());
    place(&mut index, &dims.position_dims(starts.ty().rank()), site);
    let mut origin = Dims::from_elem(0, rank);
    place(&mut origin, &dims.table_batch_dims, &pick(&index, &dims.index_batch_dims));
    for (component, &dim) in dims.indexed_dims.iter().enumerate() {
        if let Some(coordinate) = index.get_mut(dims.index_vector_dim) {
            *coordinate = component;
        }
        origin[dim] = start(dim, at(starts, &index))?;
    }
    Some(origin)
}

fn offset(mut origin: Dims, dims: &[usize], within: &[usize]) -> Dims {
    dims.iter().zip(within).for_each(|(&dim, &coordinate)| origin[dim] += coordinate);
    origin
}

pub(crate) fn gather(
    dims: &Indexing,
    sizes: &[usize],
    x: &Literal,
    starts: &Literal,
    ty: &Type,
) -> Literal {
    let shape = &x.ty().shape;
    let site_dims = other_dims(ty.rank(), &[&dims.window_dims]);
    let windowed = dims.table_window_dims(shape.len());
    let start = |dim: usize, start| Some(clamp(start, sizes[dim].max(1), shape[dim]));
    tabulate(ty, |index| {
        // An empty table has no element to give.
        let origin = (x.ty().count() > 0)
            .then(|| origin(dims, shape.len(), starts, &pick(index, &site_dims), start));
        match origin.flatten() {
            Some(origin) => at(x, &offset(origin, &windowed, &pick(index, &dims.window_dims))),
            None => Scalar::from_int(ty.dtype, 0),
        }
    })
}

pub(crate) fn scatter(sums: Sums, scatter: &Scatter, args: &[Literal]) -> Result<Vec<Literal>> {
    let dims = &scatter.indexing;
    let (tables, rest) = args.split_at(args.len() / 2);
    let (starts, updates) = (&rest[0], &rest[1..]);
    let (shape, blocks) = (&tables[0].ty().shape, &updates[0].ty().shape);
    if shape.contains(&0) {
        return Ok(tables.to_vec());
    }
    let site_dims = other_dims(blocks.len(), &[&dims.window_dims]);
    let (windowed, window) = (dims.table_window_dims(shape.len()), pick(blocks, &dims.window_dims));
    let mut sizes = Dims::from_elem(1, shape.len());
    place(&mut sizes, &windowed, &window);
    let start = |dim: usize, start| {
        usize::try_from(integer(start)).ok().filter(|&start| start <= shape[dim] - sizes[dim])
    };

    let combiner = Combiner::new(sums, &scatter.combiner);
    let mut cells: Vec<_> =
        (0..tables[0].ty().count()).map(|i| combiner.start(tables, i)).collect();
    let mut index = blocks.clone();
    for site in indices(&pick(blocks, &site_dims)) {
        let Some(origin) = origin(dims, shape.len(), starts, &site, start) else { continue };
        place(&mut index, &site_dims, &site);
        for within in indices(&window) {
            place(&mut index, &dims.window_dims, &within);
            let cell = position(shape, &offset(origin.clone(), &windowed, &within));
            // A broken promise is a race on some devices. Losing the earlier update makes it show.
            if scatter.unique {
                cells[cell] = combiner.start(tables, cell);
            }
            combiner.add(&mut cells[cell], updates, position(blocks, &index))?;
        }
    }
    let types: Vec<Type> = tables.iter().map(|table| table.ty().clone()).collect();
    Ok(crate::combine::finish(&cells, &types))
}
