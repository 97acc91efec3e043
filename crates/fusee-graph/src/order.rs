//! Tensors that outside code keeps in another order than row-major.
//!
//! Such a tensor keeps its logical shape, over elements in its *order*: its dimensions from the
//! outermost in storage.

use crate::{Builder, Dims, Program, Value, Values, inverse, pick};

type Convert = fn(&mut Builder, Value, &[usize]) -> Value;

impl Builder {
    /// `x`, with its elements put in `order`.
    pub fn store_in_order(&mut self, x: Value, order: &[usize]) -> Value {
        let stored = self.transpose(x, order);
        self.reshape(stored, &self.shape(x))
    }

    /// Undoes [`Builder::store_in_order`].
    pub fn load_in_order(&mut self, x: Value, order: &[usize]) -> Value {
        let stored = self.reshape(x, &pick(&self.shape(x), order));
        self.transpose(stored, &inverse(order))
    }
}

impl Program {
    /// Makes the graph take and give its tensors in the program's orders. On several devices an
    /// order is that of each tile, so this follows partitioning.
    pub fn apply_orders(&mut self) {
        self.convert_around(Builder::load_in_order, Builder::store_in_order);
    }

    /// Undoes [`Program::apply_orders`], so that every tensor is row-major.
    pub fn remove_orders(&mut self) {
        self.convert_around(Builder::store_in_order, Builder::load_in_order);
        self.parameter_orders.fill(None);
        self.result_orders.fill(None);
    }

    /// Converts each parameter that has an order by `before`, and each such result by `after`.
    fn convert_around(&mut self, before: Convert, after: Convert) {
        fn each(b: &mut Builder, xs: &[Value], orders: &[Option<Dims>], to: Convert) -> Values {
            let one = |(&x, order): (_, &Option<Dims>)| order.as_ref().map_or(x, |o| to(b, x, o));
            xs.iter().zip(orders).map(one).collect()
        }

        let Program { graph, parameter_orders, result_orders, .. } = self;
        if parameter_orders.iter().chain(&*result_orders).any(Option::is_some) {
            *graph = Builder::region(&graph.types(graph.parameters()), |b, parameters| {
                let args = each(b, parameters, parameter_orders, before);
                let results = b.inline(graph, &args);
                each(b, &results, result_orders, after)
            });
        }
    }
}
