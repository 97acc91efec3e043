//! Tensors that outside code keeps in another order than row-major.
//!
//! Such a tensor keeps its logical shape, over elements in its *order*: its dimensions from the
//! outermost in storage.

use fusee_graph::{
    Builder, Dims, Error, Program, Result, Type, Value, Values, ensure, inverse, pick,
};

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

/// `x`, with its elements put in `order`.
pub(super) fn store(b: &mut Builder, x: Value, order: &[usize]) -> Value {
    let stored = b.transpose(x, order);
    b.reshape(stored, &b.shape(x))
}

/// Undoes [`store`].
pub(super) fn load(b: &mut Builder, x: Value, order: &[usize]) -> Value {
    let stored = b.reshape(x, &pick(&b.shape(x), order));
    b.transpose(stored, &inverse(order))
}

/// Makes the graph take and give its tensors in the program's orders.
pub(super) fn apply_orders(program: &mut Program) {
    type Convert = fn(&mut Builder, Value, &[usize]) -> Value;
    fn each(b: &mut Builder, xs: &[Value], orders: &[Option<Dims>], convert: Convert) -> Values {
        let one = |(&x, order): (_, &Option<Dims>)| order.as_ref().map_or(x, |o| convert(b, x, o));
        xs.iter().zip(orders).map(one).collect()
    }

    let Program { graph, parameter_orders, result_orders, .. } = program;
    if parameter_orders.iter().chain(&*result_orders).any(Option::is_some) {
        *graph = Builder::region(&graph.types(graph.parameters()), |b, parameters| {
            let args = each(b, parameters, parameter_orders, load);
            let results = b.inline(graph, &args);
            each(b, &results, result_orders, store)
        });
    }
}
