//! Reads layouts as *orders*: the dimensions of a tensor from the outermost in storage.

use fusee_graph::{Dims, Error, Result, Type, ensure};

/// The order of a layout, which lists the dimensions of `ty` from the innermost.
pub(super) fn order(mut layout: Dims, ty: &Type) -> Result<Dims> {
    let complete = layout.len() == ty.rank() && (0..ty.rank()).all(|dim| layout.contains(&dim));
    ensure!(complete, "{layout:?} is not a layout of {ty}");
    layout.reverse();
    Ok(layout)
}

/// The order that an `mhlo.layout_mode` asks for, unless row-major will do.
pub(super) fn order_of_mode(mode: &str, ty: &Type) -> Result<Option<Dims>> {
    let Some(layout) = mode.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')) else {
        return Ok(None);
    };
    let dims = layout.split_terminator(',').map(str::parse).collect::<Result<_, _>>();
    let order = order(dims.map_err(|_| Error::unsupported(format!("the layout {mode}")))?, ty)?;
    Ok((!order.is_sorted()).then_some(order))
}
