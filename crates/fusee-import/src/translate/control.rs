//! Sends each operation to its translation, and translates those that need more than their
//! operands: control flow, calls, and whatever has regions.

use fusee_graph::{DType, Error, Op, Region, Result, Type, Unary, Value, Values, ensure};

use super::frame::Access;
use super::parallel::RUN_PARALLEL;
use super::step::{Step, bad_attribute};
use super::{
    Translator, chlo, collective, collective_calls, custom_call, random, stablehlo, unknown,
};
use crate::check::{Check, Comparison};
use crate::limits::Size;
use crate::module::{self, Dialect};

impl<'m, 'a> Translator<'m, 'a> {
    pub(super) fn dispatch(&mut self, step: &mut Step<'m, 'a>) -> Result<Values> {
        let name = step.operation.name;
        match (name.dialect, name.base) {
            (Dialect::Stablehlo | Dialect::Chlo, "constant") => self.constant(step),
            (Dialect::Stablehlo, "call") => self.call(step, "callee"),
            (Dialect::Stablehlo, "composite") => self.composite(step),
            (Dialect::Stablehlo, "custom_call") => self.custom_call(step),
            (Dialect::Stablehlo, "while") => self.while_loop(step),
            (Dialect::Stablehlo, "case" | "if") => self.branch(step),
            (Dialect::Stablehlo, "rng") => {
                self.generators += 1;
                let stream = self.generators;
                random::draw(self.builder(), step, stream)
            }
            (Dialect::Other, RUN_PARALLEL) if self.processes.is_some() => self.run_parallel(step),
            // What a test prints is not judged.
            (Dialect::Other, "interpreter.print") if self.processes.is_some() => Ok(Values::new()),
            (Dialect::Stablehlo, "send" | "recv")
                if self.processes.is_some() && step.flag("is_host_transfer")? =>
            {
                self.relay(step)
            }
            (Dialect::Stablehlo, base) if collective::NAMES.contains(&base) => {
                self.combiners(step)?;
                let innermost = self.frames.len() - 1;
                collective::translate(&mut self.frames[innermost].builder, &self.devices, step)
            }
            (Dialect::Stablehlo, _) => {
                self.combiners(step)?;
                stablehlo::translate(self.builder(), step)
            }
            (Dialect::Chlo, _) => {
                self.combiners(step)?;
                chlo::translate(self.builder(), name.base, step)
            }
            (Dialect::Hlo, _) => {
                self.combiners(step)?;
                super::hlo::translate(self.builder(), step)
            }
            (Dialect::Check, _) => self.check(step, Comparison::of_operation(name.base)),
            (Dialect::Vhlo | Dialect::Sdy | Dialect::Other, _) => Err(unknown(step)),
        }
    }

    /// A test's inputs are all constants. Behind a barrier they reach the kernels, and do not fold.
    fn constant(&mut self, step: &Step) -> Result<Values> {
        let hidden = self.checks.is_some() && self.frames.iter().all(|f| f.access == Access::Open);
        let builder = self.builder();
        let value = stablehlo::constant(builder, step)?;
        if hidden { builder.try_add(Op::Barrier, &[value]) } else { super::one(value) }
    }

    /// Translates the functions that an operation names, and the regions that it holds.
    fn combiners(&mut self, step: &mut Step<'m, 'a>) -> Result<()> {
        for name in self.module.elements(step.attribute("called_computations")) {
            let name = name.as_str().ok_or_else(|| bad_attribute("called_computations"))?;
            step.regions.push(self.function(name)?);
        }
        for region in self.module.regions_of(step.operation) {
            let (frame, results) = self.frame(region, Access::Constants, &[])?;
            step.regions.push(frame.builder.finish(&results));
        }
        Ok(())
    }

    /// Closes an operation's regions over the same outer values, which it appends to `args`.
    fn closed_regions(&mut self, step: &Step, args: &mut Values) -> Result<Vec<Region>> {
        let (mut open, mut captured) = (Vec::new(), Vec::<Value>::new());
        for region in self.module.regions_of(step.operation) {
            let (frame, results) = self.frame(region, Access::Open, &captured)?;
            captured.clone_from(&frame.captured);
            open.push((frame, results));
        }
        args.extend_from_slice(&captured);
        let lacking = open.iter().map(|(frame, _)| captured.len() - frame.captured.len());
        self.count(Size { operations: lacking.sum(), parts: 0 })?;
        let outer = self.builder();
        let close = |(mut frame, results): (super::Frame, Values)| {
            for &value in &captured[frame.captured.len()..] {
                frame.capture(outer, value);
            }
            frame.builder.finish(&results)
        };
        Ok(open.into_iter().map(close).collect())
    }

    fn while_loop(&mut self, step: &mut Step) -> Result<Values> {
        let mut args = step.args.clone();
        step.regions = self.closed_regions(step, &mut args)?;
        self.builder().try_add(Op::While(step.regions()?), &args)
    }

    fn branch(&mut self, step: &Step) -> Result<Values> {
        let [mut index] = step.operands()?;
        if step.operation.name.base == "if" {
            let b = self.builder();
            ensure!(*b.ty(index) == Type::scalar(DType::Bool), "the condition is not one boolean");
            let otherwise = b.unary(Unary::Not, index);
            index = b.convert(otherwise, DType::I32);
        }
        let mut args = Values::from_slice(&[index]);
        let branches = self.closed_regions(step, &mut args)?;
        self.builder().try_add(Op::Case(branches), &args)
    }

    fn call(&mut self, step: &Step<'m, 'a>, attribute: &str) -> Result<Values> {
        let callee = self.function(step.string(attribute)?)?;
        self.builder().try_add(Op::Call(callee), &step.args)
    }

    /// A composite is its decomposition, unless the graph has the operation itself.
    fn composite(&mut self, step: &mut Step<'m, 'a>) -> Result<Values> {
        if let Some(name @ ("erf" | "top_k" | "scan")) = step.string("name")?.strip_prefix("chlo.")
        {
            self.combiners(step)?;
            if name != "scan" || chlo::cumulative(step).is_some() {
                step.configuration = step.attribute("composite_attributes");
                return chlo::translate(self.builder(), name, step);
            }
        }
        self.call(step, "decomposition")
    }

    fn custom_call(&mut self, step: &mut Step<'m, 'a>) -> Result<Values> {
        let target = step.string("call_target_name")?;
        if let Some(check) = target.strip_prefix("check.") {
            return self.check(step, Comparison::of_target(check));
        }
        self.combiners(step)?;
        let innermost = self.frames.len() - 1;
        let b = &mut self.frames[innermost].builder;
        collective_calls::translate(b, &self.devices, target, step)
            .unwrap_or_else(|| custom_call::translate(b, target, step))
    }

    /// Notes a check. Its two values become results of the test, for the caller to compare.
    fn check(&mut self, step: &Step, comparison: Option<Comparison>) -> Result<Values> {
        let comparison = match comparison.ok_or_else(|| unknown(step))? {
            Comparison::Within(default) => {
                Comparison::Within(step.float("tolerance").unwrap_or(default))
            }
            Comparison::Ulps(default) => {
                Comparison::Ulps(step.natural_or("max_ulp_difference", default as i64)? as u64)
            }
            exact => exact,
        };
        let outermost = self.frames.len() == 1;
        let b = self.builder();
        let [actual, expected] = match (&step.args[..], step.attribute("value")) {
            (&[actual], Some(module::Attribute::Dense(..))) => {
                [actual, stablehlo::constant(b, step)?]
            }
            _ => step.operands()?,
        };
        let (actual_type, expected_type) = (b.ty(actual), b.ty(expected));
        ensure!(actual_type == expected_type, "it compares {actual_type} with {expected_type}");
        let check = Check { comparison, location: b.location.clone() };
        // A check that fails ends its test, so the program only goes on to see it pass.
        let passed = step.results.iter().map(|ty| super::formula::filled(b, ty, 1.0)).collect();
        match &mut self.checks {
            // Outside a test nobody would see the verdict, so it need not be reached.
            None if step.results.is_empty() => {}
            None => return Err(Error::unsupported("using a check's verdict outside a test")),
            Some(checks) if outermost => checks.push((check, [actual, expected])),
            Some(_) => return Err(Error::unsupported("a check outside the entry function's body")),
        }
        Ok(passed)
    }
}
