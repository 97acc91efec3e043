//! The entry points and constants of the CUDA driver, as `cuda.h` declares them.

use std::ffi::{c_char, c_void};

use fusee_runtime::Address;

use crate::loader::{Handle, c_text, entry_points};

pub(crate) const ERROR_OUT_OF_MEMORY: i32 = 2;
pub(crate) const ERROR_NOT_FOUND: i32 = 500;
pub(crate) const ERROR_NOT_READY: i32 = 600;

pub(crate) const DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: u32 = 75;
pub(crate) const DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: u32 = 76;

pub(crate) const STREAM_NON_BLOCKING: u32 = 1;
pub(crate) const STREAM_CAPTURE_MODE_RELAXED: u32 = 2;
pub(crate) const EVENT_DISABLE_TIMING: u32 = 2;
pub(crate) const MEMHOSTALLOC_PORTABLE: u32 = 1;

pub(crate) const FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE: u32 = 8;

pub(crate) const JIT_INFO_LOG_BUFFER: u32 = 3;
pub(crate) const JIT_INFO_LOG_BUFFER_SIZE_BYTES: u32 = 4;
pub(crate) const JIT_ERROR_LOG_BUFFER: u32 = 5;
pub(crate) const JIT_ERROR_LOG_BUFFER_SIZE_BYTES: u32 = 6;
pub(crate) const JIT_OPTIMIZATION_LEVEL: u32 = 7;
pub(crate) const JIT_TARGET: u32 = 9;
pub(crate) const JIT_LOG_VERBOSE: u32 = 12;
pub(crate) const JIT_INPUT_CUBIN: u32 = 0;
pub(crate) const JIT_INPUT_PTX: u32 = 1;
pub(crate) const COMPUTE_ACCELERATED_TARGET_BASE: usize = 0x1_0000;
pub(crate) const COMPUTE_FAMILY_TARGET_BASE: usize = 0x2_0000;

entry_points! {
    /// The driver.
    pub(crate) struct Api {
        init = "cuInit"(flags: u32);
        driver_version = "cuDriverGetVersion"(version: *mut i32);
        error_name = "cuGetErrorName"(status: i32, name: *mut *const c_char);
        device_count = "cuDeviceGetCount"(count: *mut i32);
        device = "cuDeviceGet"(device: *mut i32, ordinal: i32);
        device_name = "cuDeviceGetName"(name: *mut c_char, capacity: i32, device: i32);
        device_attribute = "cuDeviceGetAttribute"(value: *mut i32, attribute: u32, device: i32);
        device_memory = "cuDeviceTotalMem_v2"(bytes: *mut usize, device: i32);
        retain_context = "cuDevicePrimaryCtxRetain"(context: *mut Handle, device: i32);
        set_context = "cuCtxSetCurrent"(context: Handle);

        create_stream = "cuStreamCreate"(stream: *mut Handle, flags: u32);
        synchronize_stream = "cuStreamSynchronize"(stream: Handle);
        query_stream = "cuStreamQuery"(stream: Handle);
        await_event = "cuStreamWaitEvent"(stream: Handle, event: Handle, flags: u32);
        destroy_stream = "cuStreamDestroy_v2"(stream: Handle);
        create_event = "cuEventCreate"(event: *mut Handle, flags: u32);
        record_event = "cuEventRecord"(event: Handle, stream: Handle);
        synchronize_event = "cuEventSynchronize"(event: Handle);
        event_time = "cuEventElapsedTime"(milliseconds: *mut f32, start: Handle, end: Handle);
        query_event = "cuEventQuery"(event: Handle);
        destroy_event = "cuEventDestroy_v2"(event: Handle);

        allocate = "cuMemAlloc_v2"(address: *mut Address, bytes: usize);
        free = "cuMemFree_v2"(address: Address);
        allocate_queued = "cuMemAllocAsync"(address: *mut Address, bytes: usize, stream: Handle);
        free_queued = "cuMemFreeAsync"(address: Address, stream: Handle);
        allocate_host = "cuMemHostAlloc"(memory: *mut Handle, bytes: usize, flags: u32);
        free_host = "cuMemFreeHost"(memory: Handle);
        upload = "cuMemcpyHtoDAsync_v2"(to: Address, from: *const u8, bytes: usize, stream: Handle);
        download = "cuMemcpyDtoHAsync_v2"(to: *mut u8, from: Address, bytes: usize, stream: Handle);
        copy = "cuMemcpyDtoDAsync_v2"(to: Address, from: Address, bytes: usize, stream: Handle);

        create_link = "cuLinkCreate_v2"(
            options: u32, keys: *mut u32, values: *mut *mut c_void, link: *mut Handle);
        add_to_link = "cuLinkAddData_v2"(
            link: Handle, kind: u32, data: *mut c_void, bytes: usize, name: *const c_char,
            options: u32, keys: *mut u32, values: *mut *mut c_void);
        complete_link = "cuLinkComplete"(link: Handle, cubin: *mut Handle, bytes: *mut usize);
        destroy_link = "cuLinkDestroy"(link: Handle);
        load_module = "cuModuleLoadData"(module: *mut Handle, image: *const c_void);
        unload_module = "cuModuleUnload"(module: Handle);
        function = "cuModuleGetFunction"(function: *mut Handle, module: Handle, name: *const c_char);
        function_attribute = "cuFuncGetAttribute"(value: *mut i32, attribute: u32, function: Handle);
        set_function_attribute = "cuFuncSetAttribute"(function: Handle, attribute: u32, value: i32);
        launch = "cuLaunchKernel"(
            function: Handle, grid_x: u32, grid_y: u32, grid_z: u32,
            block_x: u32, block_y: u32, block_z: u32, shared_bytes: u32, stream: Handle,
            parameters: *mut *mut c_void, extra: *mut *mut c_void);

        end_capture = "cuStreamEndCapture"(stream: Handle, graph: *mut Handle);
        instantiate = "cuGraphInstantiateWithFlags"(ready: *mut Handle, graph: Handle, flags: u64);
        launch_graph = "cuGraphLaunch"(ready: Handle, stream: Handle);
        destroy_graph = "cuGraphDestroy"(graph: Handle);
        destroy_instance = "cuGraphExecDestroy"(ready: Handle);
    }
}

impl Api {
    fn describe(&self, status: i32) -> String {
        let mut name = std::ptr::null();
        // SAFETY: the driver stores a static string, or null for a status that it does not know.
        // The pointer is called directly because the method would describe its own failure.
        let name = unsafe {
            (self.error_name)(status, &mut name);
            c_text(name)
        };
        name.unwrap_or_else(|| format!("status {status}"))
    }
}
