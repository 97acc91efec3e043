//! Translates what a program says of where its values lie, and of where its work is done.

use fusee_graph::{Builder, Error, Op, Placement, Result, Sharding, Type, Value, Values, ensure};

use super::frame::{Access, Frame};
use super::mesh::older_shardings;
use super::step::{Step, bad_attribute};
use super::{Slot, Translator};
use crate::module::{Attribute, Operation, Span};

impl<'m, 'a> Translator<'m, 'a> {
    /// One of Shardy's operations, or of the casts around them. Their types are in other dialects
    /// than VHLO, and are not read.
    pub(super) fn shardy(&mut self, operation: &'m Operation<'a>) -> Result<()> {
        let mut values = self.module.operands_of(operation);
        if self.devices.count() > 1 {
            self.builder().location = self.location(operation);
            match operation.name.base {
                "manual_computation" => return self.manual(operation),
                "sharding_constraint" | "reshard" => {
                    let mut values = self.fetch(values)?;
                    let sharding = self.module.attribute(operation, "sharding");
                    let sharding = sharding.ok_or_else(|| bad_attribute("sharding"))?;
                    self.constrain(&mut values, [sharding].into_iter())?;
                    return self.bind_each(operation.results, &values);
                }
                _ => {}
            }
        }
        if let [body] = self.module.regions_of(operation) {
            self.forward(body.arguments, values)?;
            values = self.block(body)?;
        }
        self.forward(operation.results, values)
    }

    /// Translates an operation of a program for several devices, with its own shardings.
    pub(super) fn dispatch_placed(&mut self, step: &mut Step<'m, 'a>) -> Result<Values> {
        if step.attribute("mhlo.sharding").is_some_and(|s| s.as_str() != Some("{replicated}")) {
            return Err(older_shardings());
        }
        if step.attribute("call_target_name").and_then(Attribute::as_str) == Some("InspectSharding")
        {
            return Err(Error::unsupported("inspecting a sharding inside jit (InspectSharding)"));
        }
        let shardings: Vec<_> = self.module.elements(step.attribute("sdy.sharding")).collect();
        if let Some(first) = shardings.first()
            && step.operation.name.is("custom_call")
            && let Some(device) = self.devices.only_device(first)?
        {
            return self.once(device, step);
        }
        let mut results = self.dispatch(step)?;
        if shardings.len() == results.len() {
            self.constrain(&mut results, shardings.into_iter())?;
        }
        Ok(results)
    }

    fn constrain(
        &mut self,
        values: &mut [Value],
        records: impl Iterator<Item = &'m Attribute<'a>>,
    ) -> Result<()> {
        for (value, record) in values.iter_mut().zip(records) {
            let rank = self.builder().ty(*value).rank();
            if rank > 0 {
                let constraint = Placement::Constraint(self.devices.sharding(record, rank)?);
                *value = self.builder().try_add(Op::Placement(Box::new(constraint)), &[*value])?[0];
            }
        }
        Ok(())
    }

    /// A custom call that only `device` makes.
    fn once(&mut self, device: usize, step: &mut Step<'m, 'a>) -> Result<Values> {
        let mut frame = Frame::new(Access::Open);
        frame.builder.location = self.builder().location.clone();
        let parameters = frame.builder.parameters_like(self.builder(), &step.args);
        let args = std::mem::replace(&mut step.args, parameters);
        let (builder, results) = self.within(frame, |this| this.dispatch(step))?;
        let body = builder.finish(&results);
        // JAX names a device for these too, and does not mean it.
        if body.nodes().iter().any(|n| matches!(&n.op, Op::CustomCall(call) if call.takes_tiles()))
        {
            return Ok(self.builder().inline(&body, &args));
        }
        let once = Placement::Once { device, body };
        self.builder().try_add(Op::Placement(Box::new(once)), &args)
    }

    fn manual(&mut self, operation: &'m Operation<'a>) -> Result<()> {
        let module = self.module;
        let records = |name| module.elements(module.attribute(operation, name));
        let [region] = module.regions_of(operation) else {
            return Err(Error::invalid("it needs one region"));
        };
        let mut axes = Vec::new();
        for record in records("in_shardings").chain(records("out_shardings")) {
            let mesh = self.devices.mesh(record)?;
            if mesh.has_axes() {
                axes = self.devices.axes(&mesh, module.attribute(operation, "manual_axes"))?;
                break;
            }
        }

        let args = self.fetch(module.operands_of(operation))?;
        let types = self.builder().types(&args);
        let operands = self.shardings(records("in_shardings"), &types)?;
        let mut frame = Frame::new(Access::Constants);
        let mut tiles = Values::new();
        for (ty, sharding) in types.iter().zip(&operands) {
            let shape = sharding.along(&axes).tile_shape(&ty.shape)?;
            tiles.push(frame.builder.parameter(Type { dtype: ty.dtype, shape }));
        }
        let (builder, returned) = self.within(frame, |this| {
            this.bind_each(region.arguments, &tiles)?;
            let returned = this.block(region)?;
            this.fetch(returned)
        })?;
        let results = self.shardings(records("out_shardings"), &builder.types(&returned))?;
        let manual = Placement::Manual { axes, operands, results, body: builder.finish(&returned) };
        let results = self.builder().try_add(Op::Placement(Box::new(manual)), &args)?;
        self.bind_each(operation.results, &results)
    }

    fn shardings(
        &self,
        records: impl ExactSizeIterator<Item = &'m Attribute<'a>>,
        types: &[Type],
    ) -> Result<Vec<Sharding>> {
        let (given, needed) = (records.len(), types.len());
        ensure!(given == needed, "it has {given} shardings for {needed} tensors");
        records.zip(types).map(|(record, ty)| self.devices.sharding(record, ty.rank())).collect()
    }

    /// Runs `translate` with `frame` as the innermost.
    fn within(
        &mut self,
        frame: Frame,
        translate: impl FnOnce(&mut Self) -> Result<Values>,
    ) -> Result<(Builder, Values)> {
        self.frames.push(frame);
        let results = translate(self);
        Ok((self.frames.swap_remove(self.frames.len() - 1).builder, results?))
    }

    /// Gives each of `values` the same one of `tensors`.
    fn bind_each(&mut self, values: Span, tensors: &[Value]) -> Result<()> {
        let (given, needed) = (tensors.len(), values.len());
        ensure!(given == needed, "it has {given} values for {needed} names");
        let frame = self.frames.len() as u32 - 1;
        for (value, &tensor) in values.values().zip(tensors) {
            let tensors = Span::append(&mut self.tensors, [tensor]);
            self.slots[value.0 as usize] = Some(Slot { frame, tensors });
        }
        Ok(())
    }
}
