//! Runs a case on a device, through the real runtime.

use std::sync::Arc;

use fusee_graph::Literal;
use fusee_plan::Target;
use fusee_runtime::{Argument, Buffer, Call, Executable, Queue, Result, Strided};
use fusee_testing::Case;

/// The results of `case`, planned for `target` and run on the device behind `queue`.
pub fn run(case: &Case, target: &Target, queue: &Arc<Queue>) -> Result<Vec<Literal>> {
    let plan = fusee_plan::plan(&case.program, target)?;
    let executable = Executable::load(plan, &[queue], &(), None)?;
    let upload =
        |arg: &Literal| Buffer::from_host(queue, arg.ty().clone(), &Strided::from(arg.bytes()));
    let buffers: Vec<Buffer> = case.args.iter().map(upload).collect::<Result<_>>()?;
    let arguments: Vec<_> = buffers.iter().map(|buffer| Argument { buffer, keep: false }).collect();
    let executions = executable.execute(&[Call { queue, arguments: &arguments, context: &() }])?;
    let download = |buffer: &Buffer| Ok(Literal::new(buffer.ty().clone(), buffer.to_host()?)?);
    executions[0].results.iter().map(download).collect()
}
