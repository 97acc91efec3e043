//! Runs a case on a device, through the real runtime.

use std::sync::Arc;

use fusee_graph::Literal;
use fusee_plan::{Plan, Target};
use fusee_runtime::{Argument, Buffer, Call, Executable, Queue, Result, Strided};
use fusee_testing::Case;

/// The results of `case`, planned for `target` and run on the device behind `queue`.
pub fn run(case: &Case, target: &Target, queue: &Arc<Queue>) -> Result<Vec<Literal>> {
    run_plan(fusee_plan::plan(&case.program, target)?, &case.args, queue)
}

/// The results of `plan` on `args`.
pub fn run_plan(plan: Plan, args: &[Literal], queue: &Arc<Queue>) -> Result<Vec<Literal>> {
    let executable = Executable::load(plan, &[queue], &(), None)?;
    let upload =
        |arg: &Literal| Buffer::from_host(queue, arg.ty().clone(), &Strided::from(arg.bytes()));
    let buffers: Vec<Buffer> = args.iter().map(upload).collect::<Result<_>>()?;
    let arguments: Vec<_> = buffers.iter().map(|buffer| Argument { buffer, keep: false }).collect();
    let executions = executable.execute(&[Call { queue, arguments: &arguments, context: &() }])?;
    let download = |buffer: &Buffer| Ok(Literal::new(buffer.ty().clone(), buffer.to_host()?)?);
    executions[0].results.iter().map(download).collect()
}
