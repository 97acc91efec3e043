//! Handlers written for XLA's foreign function interface, version 0.5: those of `jax.ffi`, and any
//! of jaxlib's own that Fusee has no operation for.

mod api;
mod frame;

use std::any::Any;

use fusee::internal::{Address, CustomCall, Device, HostFunction, Result, Type};

use self::api::{Failure, Invocation, States};
use self::frame::{Attributes, Frame, Tensor};
use super::UserData;

/// Returns null, or an error that the handler made through the API.
type Handler = unsafe extern "C" fn(&mut Frame) -> Option<Box<Failure>>;

/// The stages at which a handler may be called, in order.
#[derive(Clone, Copy)]
#[repr(u32)]
enum Stage {
    /// Once, when the program is loaded.
    Instantiate,
    Prepare,
    Initialize,
    Execute,
}

/// A target's handler for each [`Stage`].
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Handlers([Option<Handler>; 4]);

impl Handlers {
    pub fn can_execute(&self) -> bool {
        self.0[Stage::Execute as usize].is_some()
    }
}

/// One custom call, bound to its handlers.
pub struct Function {
    handlers: Handlers,
    /// The operands' types, then the results', each with the FFI's number for its elements.
    tensors: Vec<(u32, Type)>,
    operand_count: usize,
    attributes: Attributes,
    /// What the handler kept when it was instantiated.
    states: States,
}

impl Function {
    pub fn new(handlers: Handlers, call: &CustomCall, operands: &[Type]) -> Result<Self> {
        let types = operands.iter().chain(&call.results);
        let tensors = types.map(|ty| Ok((frame::data_type(ty.dtype)?, ty.clone())));
        let mut function = Self {
            handlers,
            tensors: tensors.collect::<Result<_>>()?,
            operand_count: operands.len(),
            attributes: Attributes::new(&call.attributes)?,
            states: States::default(),
        };
        let mut invocation = Invocation::new(None, &[], function.states);
        let nowhere = vec![0; function.tensors.len()];
        // SAFETY: at this stage a handler sees the tensors' types, but not their contents.
        unsafe { function.run(&[Stage::Instantiate], &nowhere, &mut invocation)? };
        function.states = invocation.states;
        Ok(function)
    }

    /// # Safety
    /// If the stages touch the tensors, `addresses` are theirs.
    unsafe fn run(
        &self,
        stages: &[Stage],
        addresses: &[Address],
        invocation: &mut Invocation,
    ) -> Result<()> {
        let tensors = self.tensors.iter().zip(addresses);
        let tensors: Vec<_> = tensors.map(|((code, ty), &at)| Tensor::new(*code, ty, at)).collect();
        let pointers: Vec<_> = tensors.iter().collect();
        let kinds = vec![frame::TENSOR; tensors.len()];
        let (operands, results) = pointers.split_at(self.operand_count);
        for &stage in stages {
            let Some(handler) = self.handlers.0[stage as usize] else { continue };
            let lists = [operands, results];
            let mut frame = Frame::new(invocation, stage, &kinds, lists, &self.attributes);
            // SAFETY: all that the frame points to outlives the call, and the wait for its future.
            if let Some(failure) = unsafe { handler(&mut frame) } {
                return Err(failure.error);
            }
            frame.future.map_or(Ok(()), |future| future.wait())?;
        }
        Ok(())
    }
}

impl HostFunction for Function {
    fn needs_host_memory(&self) -> bool {
        false
    }

    unsafe fn call(
        &self,
        addresses: &[Address],
        device: &dyn Device,
        context: &dyn Any,
    ) -> Result<()> {
        let mut invocation = Invocation::new(Some(device), UserData::entries(context), self.states);
        // This also makes the GPU's context current for the handler.
        invocation.stream = device.native_stream()?;
        let stages = [Stage::Prepare, Stage::Initialize, Stage::Execute];
        // SAFETY: by this method's contract.
        unsafe { self.run(&stages, addresses, &mut invocation) }
    }
}
