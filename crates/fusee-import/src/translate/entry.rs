//! Finds a module's entry function, and reads what its caller needs to know.

use fusee_graph::{Donation, Error, Program, Result, ensure};

use super::frame::Access;
use super::parallel::RUN_PARALLEL;
use super::{Translator, layout};
use crate::check::Test;
use crate::module::{Attribute, Module, Operation};

/// The module operation, if the input has one, and the operations inside it.
fn contents<'m, 'a>(module: &'m Module<'a>) -> (Option<&'m Operation<'a>>, &'m [Operation<'a>]) {
    let top = module.operations_of(&module.top);
    if let [outer] = top
        && outer.name.is("module")
        && let [body] = module.regions_of(outer)
    {
        return (Some(outer), module.operations_of(body));
    }
    (None, top)
}

/// A translator, the name of the entry function, and the name of the program.
pub(super) fn open<'m, 'a>(
    module: &'m Module<'a>,
) -> Result<(Translator<'m, 'a>, &'m str, &'m str)> {
    let (outer, operations) = contents(module);
    let attribute = |name| module.attribute(outer?, name);
    let translator = Translator::new(module, outer, operations)?;
    let functions = &translator.functions;
    let entry = match functions.keys().next() {
        Some(&only) if functions.len() == 1 => only,
        _ => "main",
    };
    let name = attribute("sym_name").and_then(Attribute::as_str).unwrap_or(entry);
    Ok((translator, entry, name))
}

/// Translates the module's `main`, or else its only function.
pub(crate) fn program(module: &Module) -> Result<Program> {
    let (mut translator, entry, name) = open(module)?;
    let mut program = Program::new(name, translator.function(entry)?);
    let (function, body) = translator.definition(entry)?;

    // These attributes belong to whole arguments and results, so they cannot describe tuples.
    let arguments = module.elements(module.attribute(function, "arg_attrs"));
    if body.arguments.len() == program.donations.len() {
        for (donation, attributes) in program.donations.iter_mut().zip(arguments) {
            let integer = |name| module.entry(attributes, name).and_then(Attribute::as_integer);
            if let Some(result) = integer("tf.aliasing_output") {
                let exists = (0..program.graph.results().len() as i64).contains(&result);
                ensure!(exists, "an argument is donated to result {result}, which does not exist");
                *donation = Donation::AliasedTo(result as usize);
            } else if integer("jax.buffer_donor") == Some(1) {
                *donation = Donation::Donated;
            }
        }
    }
    let results = module.elements(module.attribute(function, "res_attrs"));
    if results.len() == program.result_memory_kinds.len() {
        let kind =
            |attributes| Some(module.entry(attributes, "mhlo.memory_kind")?.as_str()?.to_owned());
        program.result_memory_kinds = results.map(kind).collect();
    }
    let devices = &translator.devices;
    program.devices = devices.count();
    let Program {
        graph,
        parameter_orders,
        result_orders,
        parameter_shardings,
        result_shardings,
        ..
    } = &mut program;
    for (name, values, orders, shardings) in [
        ("arg_attrs", graph.parameters(), parameter_orders, parameter_shardings),
        ("res_attrs", graph.results(), result_orders, result_shardings),
    ] {
        let lists = module.elements(module.attribute(function, name));
        if lists.len() == values.len() {
            for (i, (attributes, &value)) in lists.zip(values).enumerate() {
                let mode = module.entry(attributes, "mhlo.layout_mode").and_then(Attribute::as_str);
                orders[i] = layout::order_of_mode(mode.unwrap_or_default(), graph.ty(value))?;
                if devices.count() > 1 {
                    shardings[i] = devices.declared(attributes, graph.ty(value).rank())?;
                }
            }
        } else if devices.count() > 1 && lists.len() > 0 {
            return Err(Error::unsupported("tuples as arguments or results on several devices"));
        }
    }
    if program.devices == 1 {
        program.apply_orders();
    }
    Ok(program)
}

/// Translates the entry function into a program that gives the values of its checks.
pub(crate) fn test(module: &Module) -> Result<Option<Test>> {
    let names = || module.operations.iter().map(|operation| operation.name.base);
    let run = names().position(|name| name == RUN_PARALLEL).map(|at| &module.operations[at]);
    if run.is_none() && names().any(|name| name.starts_with("interpreter.")) {
        return Ok(None);
    }
    let (mut translator, entry, name) = open(module)?;
    if translator.devices.count() > 1 {
        return Err(Error::unsupported("tests for several devices"));
    }
    let infeed = run.map(|run| translator.enlist(run)).transpose()?.unwrap_or_default();
    translator.checks = Some(Vec::new());
    let (frame, _) = translator.frame(translator.definition(entry)?.1, Access::Open, &[])?;
    let (checks, pairs): (Vec<_>, Vec<_>) = translator.checks.into_iter().flatten().unzip();
    let mut program = Program::new(name, frame.builder.finish(pairs.as_flattened()));
    program.devices = translator.devices.count();
    Ok((run.is_some() || !checks.is_empty()).then_some(Test { program, infeed, checks }))
}
