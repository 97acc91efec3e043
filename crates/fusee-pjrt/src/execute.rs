//! Running an executable.

use std::sync::Arc;

use fusee::internal::{self, Argument, Call, Error, Event, Queue, Result, queue};
use smallvec::SmallVec;

use crate::abi::{Handle, Header, Out, Span, entries, slice};
use crate::buffer::Buffer;
use crate::device::Device;
use crate::executable::{Executable, Shared};
use crate::host::UserData;

/// The start of `PJRT_ExecuteOptions`.
#[repr(C)]
struct Options {
    _header: Header,
    _send_and_receive_callbacks: [usize; 4],
    _launch_id: i32,
    not_donated: Span<i64>,
    user_data: Handle<UserData>,
}

/// One item for each device. A call on one device allocates nothing for it.
type PerDevice<T> = SmallVec<[T; 1]>;

/// What one device is given.
struct Given<'a> {
    queue: &'static Arc<Queue>,
    buffers: &'a [Handle<Buffer>],
    /// With their positions. A GPU's program reads and writes its own memory, so host memories go
    /// by way of copies.
    copies: Vec<(usize, internal::Buffer)>,
}

impl<'a> Given<'a> {
    fn new(
        executable: &Executable,
        device: &'static Device,
        buffers: &'a [Handle<Buffer>],
    ) -> Result<Self> {
        let parameters = executable.compiled.executable.parameters();
        for ((buffer, ty), order) in
            buffers.iter().zip(parameters).zip(&executable.parameter_orders)
        {
            // The runtime reports an argument of the wrong type.
            if !std::ptr::eq(buffer.order, *order)
                && buffer.inner.ty() == ty
                && !buffer.order.agrees(order, ty)
            {
                let given = buffer.order;
                return Err(Error::invalid(format!(
                    "the program takes {ty}{order}, not {ty}{given}"
                )));
            }
        }
        let queue = queue(&device.inner);
        let away = buffers.iter().enumerate().filter(|(_, b)| !Arc::ptr_eq(b.memory.queue, queue));
        let copies = away.map(|(position, buffer)| Ok((position, buffer.inner.copy_to(queue)?)));
        Ok(Self { queue, buffers, copies: copies.collect::<Result<_>>()? })
    }

    fn arguments(&self, not_donated: &[i64]) -> Vec<Argument<'_>> {
        // As under XLA, an array that NumPy or DLPack looks at survives being donated.
        let arguments =
            self.buffers.iter().map(|b| Argument { buffer: &b.inner, keep: b.is_held() });
        let mut arguments: Vec<_> = arguments.collect();
        for &position in not_donated {
            if let Some(argument) = arguments.get_mut(position as usize) {
                argument.keep = true;
            }
        }
        for (position, buffer) in &self.copies {
            arguments[*position] = Argument { buffer, keep: false };
        }
        arguments
    }
}

entries!(
    fn create_context(user_data: Out<Handle<UserData>>) {
        user_data.write(Handle::new(UserData::default()));
    }

    fn destroy_context(user_data: Handle<UserData>) {
        // SAFETY: the caller destroys each context once.
        unsafe { user_data.destroy() };
    }

    fn add_user_data(user_data: &'static mut UserData, type_id: i64, address: usize) {
        user_data.0.push((*type_id, *address));
    }

    fn execute(
        executable: Shared,
        options: Handle<Options>,
        argument_lists: Span<*const Handle<Buffer>>,
        argument_count: usize,
        result_lists: *const *mut Handle<Buffer>,
        events: *mut Handle<Event>,
        chosen_device: Option<&'static Device>,
    ) {
        let devices = &executable.devices;
        let is_only = |chosen: &Device| matches!(devices[..], [only] if std::ptr::eq(only, chosen));
        if argument_lists.len() != devices.len() || !chosen_device.is_none_or(is_only) {
            return Err(Error::invalid(
                "an executable runs on all of the devices that it was compiled for, and no others",
            ));
        }
        let given = devices.iter().zip(argument_lists.iter()).map(|(device, &buffers)| {
            // SAFETY: each of the caller's lists has this length.
            Given::new(executable, device, unsafe { slice(buffers, *argument_count) })
        });
        let given = given.collect::<Result<PerDevice<_>>>()?;
        let arguments: PerDevice<_> =
            given.iter().map(|one| one.arguments(&options.not_donated)).collect();

        let no_user_data = UserData::default();
        let context = options.user_data.get().unwrap_or(&no_user_data);
        let calls = given.iter().zip(&arguments);
        let calls: PerDevice<_> =
            calls.map(|(one, arguments)| Call { queue: one.queue, arguments, context }).collect();
        if executable.compiled.executable.may_be_long() {
            crate::interrupt::listen(executable.hooks);
        }
        let mut executions = executable.compiled.executable.execute(&calls)?;

        for (execution, memories) in executions.iter_mut().zip(&executable.result_memories) {
            for (result, memory) in execution.results.iter_mut().zip(memories) {
                if !Arc::ptr_eq(memory.queue, result.queue()) {
                    *result = result.copy_to(memory.queue)?;
                }
            }
        }
        for (rank, execution) in executions.into_iter().enumerate() {
            for (position, result) in execution.results.into_iter().enumerate() {
                let memory = executable.result_memories[rank][position];
                let result = Buffer::handle(result, memory, executable.result_orders[position]);
                // SAFETY: the caller has a list for each device, with room for every result.
                unsafe { result_lists.add(rank).read().add(position).write(result) };
            }
            if !events.is_null() {
                // SAFETY: the caller has room for one event for each device.
                unsafe { events.add(rank).write(Handle::new(execution.done)) };
            }
        }
    }
);
