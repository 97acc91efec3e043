//! Custom calls: functions outside the program, which run on the host.

use std::any::Any;

use fusee_graph::{CustomCall, Location, Type};

use crate::buffer::host_bytes;
use crate::{Address, Device, Result};

/// The code behind one custom call of a program.
pub trait HostFunction: Send + Sync {
    /// Whether it reads and writes its tensors on the host. If not, it gets the device's addresses,
    /// and queues its work on the device's stream.
    fn needs_host_memory(&self) -> bool;

    /// Runs it. It may compile and run other programs.
    ///
    /// # Safety
    /// `addresses` are those of the operands and then the results, of the types it was linked for.
    unsafe fn call(
        &self,
        addresses: &[Address],
        device: &dyn Device,
        context: &dyn Any,
    ) -> Result<()>;
}

/// Finds the code behind custom calls, when a program is loaded.
pub trait Linker: Sync {
    /// The function for `call` on operands of these types, or `None` if its target is unknown.
    fn link(&self, call: &CustomCall, operands: &[Type]) -> Result<Option<Box<dyn HostFunction>>>;
}

/// The linker that knows no target.
impl Linker for () {
    fn link(&self, _: &CustomCall, _: &[Type]) -> Result<Option<Box<dyn HostFunction>>> {
        Ok(None)
    }
}

/// A custom call that is ready to run.
pub(crate) struct Linked {
    function: Box<dyn HostFunction>,
    operand_bytes: Vec<usize>,
    result_bytes: Vec<usize>,
}

impl Linked {
    pub fn new(
        linker: &dyn Linker,
        call: &CustomCall,
        operands: &[Type],
        location: &Location,
    ) -> Result<Self> {
        let Some(function) = linker.link(call, operands)? else {
            let what =
                format!("the custom call `{}`: no handler is registered for it", call.target);
            return Err(fusee_graph::Error::unsupported(what).at(location).into());
        };
        let sizes = |types: &[Type]| types.iter().map(Type::bytes).collect();
        Ok(Self { function, operand_bytes: sizes(operands), result_bytes: sizes(&call.results) })
    }

    /// Runs the call, through copies on the host if it needs them.
    ///
    /// # Safety
    /// As for [`HostFunction::call`], with addresses on `device`.
    pub unsafe fn call(
        &self,
        addresses: &[Address],
        device: &dyn Device,
        context: &dyn Any,
    ) -> Result<()> {
        if device.info().is_host || !self.function.needs_host_memory() {
            // SAFETY: by this function's contract.
            return unsafe { self.function.call(addresses, device, context) };
        }
        let (operands, results) = addresses.split_at(self.operand_bytes.len());
        let mut copies = Vec::with_capacity(addresses.len());
        for (&from, &bytes) in operands.iter().zip(&self.operand_bytes) {
            copies.push(match bytes {
                0 => Vec::new(),
                // SAFETY: the operand has this size.
                _ => host_bytes(bytes, |to| unsafe { device.download(to, from) })?,
            });
        }
        copies.extend(self.result_bytes.iter().map(|&bytes| vec![0; bytes]));
        let on_host: Vec<_> = copies.iter_mut().map(|copy| copy.as_mut_ptr() as Address).collect();
        // SAFETY: the copies have the sizes of the tensors that they stand for.
        unsafe { self.function.call(&on_host, device, context)? };
        for (&to, copy) in results.iter().zip(&copies[operands.len()..]) {
            if !copy.is_empty() {
                // SAFETY: the result has the size of its copy.
                unsafe { device.upload(to, copy)? };
            }
        }
        Ok(())
    }
}
