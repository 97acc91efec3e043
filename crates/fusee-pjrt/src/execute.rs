//! Running an executable.

use std::sync::Arc;

use fusee::internal::{Argument, Call, Event, queue};
use fusee::{Error, Result};

use crate::abi::{Handle, Header, Out, Span, entries, slice};
use crate::buffer::Buffer;
use crate::device::Device;
use crate::executable::Shared;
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
        result_lists: Handle<*mut Handle<Buffer>>,
        events: *mut Handle<Event>,
        chosen_device: Option<&'static Device>,
    ) {
        let device = executable.device;
        let elsewhere = chosen_device.is_some_and(|chosen| !std::ptr::eq(chosen, device));
        let (&[buffers], false) = (&**argument_lists, elsewhere) else {
            return Err(Error::invalid(
                "an executable runs only on the device it was compiled for",
            ));
        };
        // SAFETY: each of the caller's lists has this length.
        let buffers = unsafe { slice(buffers, *argument_count) };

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

        // A GPU's program reads and writes its own memory, so host memories go by way of copies.
        let queue = queue(&device.inner);
        let is_at_home = |memory: &crate::memory::Memory| Arc::ptr_eq(memory.queue, queue);
        let away = buffers.iter().enumerate().filter(|(_, buffer)| !is_at_home(buffer.memory));
        let copies = away.map(|(position, buffer)| Ok((position, buffer.inner.copy_to(queue)?)));
        let copies = copies.collect::<Result<Vec<_>>>()?;

        // As under XLA, an array that NumPy or DLPack looks at survives being donated.
        let arguments = buffers.iter().map(|b| Argument { buffer: &b.inner, keep: b.is_held() });
        let mut arguments: Vec<_> = arguments.collect();
        for &position in options.not_donated.iter() {
            if let Some(argument) = arguments.get_mut(position as usize) {
                argument.keep = true;
            }
        }
        for (position, buffer) in &copies {
            arguments[*position] = Argument { buffer, keep: false };
        }

        let no_user_data = UserData::default();
        let context = options.user_data.get().unwrap_or(&no_user_data);
        let calls = [Call { queue, arguments: &arguments, context }];
        let mut execution = executable.compiled.executable.execute(&calls)?.remove(0);

        for (result, memory) in execution.results.iter_mut().zip(&executable.result_memories) {
            if !is_at_home(memory) {
                *result = result.copy_to(memory.queue)?;
            }
        }
        for (position, result) in execution.results.into_iter().enumerate() {
            let memory = executable.result_memories[position];
            let result = Buffer::handle(result, memory, executable.result_orders[position]);
            // SAFETY: the caller's list has room for every result.
            unsafe { result_lists.add(position).write(result) };
        }
        if !events.is_null() {
            // SAFETY: the caller has room for one event for each device.
            unsafe { events.write(Handle::new(execution.done)) };
        }
    }
);
