//! The tables of functions that the caller gets: the API itself and its extensions.

use std::ffi::c_void;

use fusee::internal::Error;

use super::error::{self, Status};
use super::{Header, entries};
use crate::{
    buffer, client, cluster, compile, device, event, executable, execute, layout, memory, profiler,
    transfer,
};

pub type Entry = unsafe extern "C" fn(*mut c_void) -> Status;

/// Lists functions in the order of their slots. A name alone is a function that is refused: the
/// caller would crash on an empty slot.
macro_rules! slots {
    ($($name:ident $(=> $entry:path)?,)*) => { [$(slots!(@ $name $($entry)?)),*] };
    (@ $name:ident $entry:path) => { $entry as Entry };
    (@ $name:ident) => {{
        extern "C" fn refuse(_: *mut c_void) -> Status {
            let message = concat!("Fusee does not support PJRT_", stringify!($name));
            error::status(Err(Error::unsupported(message)))
        }
        refuse as Entry
    }};
}

/// `PJRT_Api`.
#[repr(C)]
pub struct Api {
    size: usize,
    extensions: &'static Link,
    version: Version,
    entries: [Entry; 138],
}

#[repr(C)]
struct Version {
    header: Header,
    major: i32,
    minor: i32,
}

/// The start of an extension, which leads to the next.
#[repr(C)]
struct Link {
    size: usize,
    kind: u32,
    next: Option<&'static Link>,
}

#[repr(C)]
struct Extension<const N: usize> {
    link: Link,
    entries: [Entry; N],
}

impl<const N: usize> Extension<N> {
    const fn new(kind: u32, next: Option<&'static Link>, entries: [Entry; N]) -> Self {
        Self { link: Link { size: size_of::<Self>(), kind, next }, entries }
    }
}

entries!(
    fn nothing_to_do() {}
);

pub static API: Api = Api {
    size: size_of::<Api>(),
    extensions: &FFI.link,
    version: Version { header: Header::of::<Version>(), major: 0, minor: 114 },
    entries: ENTRIES,
};

/// Without this one, JAX does not pass a program's Python callbacks.
static FFI: Extension<3> = Extension::new(
    5,
    Some(&LAYOUTS.link),
    slots![FFI_Type_Register, FFI_UserData_Add => execute::add_user_data, FFI_Register_Handler,],
);

/// Without this one and the next, JAX asks for the program and parses it after every compilation.
static LAYOUTS: Extension<7> = Extension::new(
    4,
    Some(&SHARDINGS.link),
    slots![
        Layouts_MemoryLayout_Destroy => nothing_to_do,
        Layouts_MemoryLayout_Serialize => layout::text,
        Layouts_Client_GetDefaultLayout => layout::of_shape,
        Layouts_Buffer_MemoryLayout => layout::of_buffer,
        Layouts_Topology_GetDefaultLayout => layout::of_shape,
        Layouts_Executable_GetOutputLayouts => executable::result_layouts,
        Layouts_Executable_GetParameterLayouts => executable::parameter_layouts,
    ],
);

static SHARDINGS: Extension<2> = Extension::new(
    19,
    Some(&STREAM.link),
    slots![
        Shardings_Executable_ParameterShardings => executable::parameter_shardings,
        Shardings_Executable_OutputShardings => executable::result_shardings,
    ],
);

/// Orders DLPack exchanges with another library's stream.
static STREAM: Extension<2> = Extension::new(
    3,
    Some(&PROFILER.link),
    slots![
        Get_Stream_For_External_Ready_Events => transfer::stream_for_imports,
        Wait_Until_Buffer_Ready_On_Stream => transfer::wait_for_export,
    ],
);

#[repr(C)]
struct ProfilerExtension {
    link: Link,
    api: &'static profiler::Api,
    context_id: i64,
}

static PROFILER: ProfilerExtension = ProfilerExtension {
    link: Link { size: size_of::<ProfilerExtension>(), kind: 1, next: None },
    api: &profiler::API,
    context_id: 0,
};

const ENTRIES: [Entry; 138] = slots![
    Error_Destroy => error::destroy,
    Error_Message => error::message,
    Error_GetCode => error::code,
    Plugin_Initialize => nothing_to_do,
    Plugin_Attributes => client::plugin_attributes,
    Event_Destroy => event::destroy,
    Event_IsReady => event::is_ready,
    Event_Error => event::wait,
    Event_Await => event::wait,
    Event_OnReady => event::on_ready,
    Client_Create => client::create,
    Client_Destroy => cluster::destroy_client,
    Client_PlatformName => client::platform_name,
    Client_ProcessIndex => client::process_index,
    Client_PlatformVersion => client::platform_version,
    Client_Devices => client::devices,
    Client_AddressableDevices => client::own_devices,
    Client_LookupDevice => client::device_by_id,
    Client_LookupAddressableDevice => client::own_device,
    Client_AddressableMemories => client::memories,
    Client_Compile => compile::compile,
    Client_DefaultDeviceAssignment => client::default_assignment,
    Client_BufferFromHostBuffer => transfer::upload,
    DeviceDescription_Id => device::id,
    DeviceDescription_ProcessIndex => device::process_index,
    DeviceDescription_Attributes => device::description_attributes,
    DeviceDescription_Kind => device::kind,
    DeviceDescription_DebugString => device::short_name,
    DeviceDescription_ToString => device::long_name,
    Device_GetDescription => device::description,
    Device_IsAddressable => device::is_addressable,
    Device_LocalHardwareId => device::ordinal,
    Device_AddressableMemories => device::memories,
    Device_DefaultMemory => device::default_memory,
    Device_MemoryStats => device::memory_stats,
    Memory_Id => memory::id,
    Memory_Kind => memory::kind,
    Memory_DebugString => memory::name,
    Memory_ToString => memory::name,
    Memory_AddressableByDevices => memory::devices,
    Executable_Destroy => executable::destroy,
    Executable_Name => executable::name,
    Executable_NumReplicas => executable::replicas,
    Executable_NumPartitions => executable::partitions,
    Executable_NumOutputs => executable::result_count,
    Executable_SizeOfGeneratedCodeInBytes => executable::code_size,
    Executable_GetCostAnalysis => executable::cost,
    Executable_OutputMemoryKinds => executable::result_memories,
    Executable_OptimizedProgram => executable::program,
    Executable_Serialize => compile::save,
    LoadedExecutable_Destroy => executable::destroy,
    LoadedExecutable_GetExecutable => executable::share,
    LoadedExecutable_AddressableDevices => executable::devices,
    LoadedExecutable_Delete,
    LoadedExecutable_IsDeleted,
    LoadedExecutable_Execute => execute::execute,
    Executable_DeserializeAndLoad => compile::restore,
    LoadedExecutable_Fingerprint => executable::fingerprint,
    Buffer_Destroy => buffer::destroy,
    Buffer_ElementType => buffer::element,
    Buffer_Dimensions => buffer::dimensions,
    Buffer_UnpaddedDimensions => buffer::dimensions,
    Buffer_DynamicDimensionIndices => buffer::dynamic_dimensions,
    Buffer_GetMemoryLayout,
    Buffer_OnDeviceSizeInBytes => buffer::size,
    Buffer_Device => buffer::device,
    Buffer_Memory => buffer::memory,
    Buffer_Delete => buffer::delete,
    Buffer_IsDeleted => buffer::is_deleted,
    Buffer_CopyToDevice => transfer::copy_to_device,
    Buffer_ToHostBuffer => transfer::download,
    Buffer_IsOnCpu => buffer::is_on_host,
    Buffer_ReadyEvent => buffer::ready,
    Buffer_UnsafePointer => buffer::address,
    Buffer_IncreaseExternalReferenceCount => buffer::hold,
    Buffer_DecreaseExternalReferenceCount => buffer::release,
    Buffer_OpaqueDeviceMemoryDataPointer => buffer::address,
    CopyToDeviceStream_Destroy,
    CopyToDeviceStream_AddChunk,
    CopyToDeviceStream_TotalBytes,
    CopyToDeviceStream_GranuleSize,
    CopyToDeviceStream_CurrentBytes,
    TopologyDescription_Create,
    TopologyDescription_Destroy,
    TopologyDescription_PlatformName,
    TopologyDescription_PlatformVersion,
    TopologyDescription_GetDeviceDescriptions,
    TopologyDescription_Serialize,
    TopologyDescription_Attributes,
    Compile,
    Executable_OutputElementTypes => executable::result_elements,
    Executable_OutputDimensions => executable::result_dimensions,
    Buffer_CopyToMemory => transfer::copy_to_memory,
    Client_CreateViewOfDeviceBuffer => transfer::view,
    Executable_Fingerprint => executable::fingerprint,
    Client_TopologyDescription,
    Executable_GetCompiledMemoryStats => executable::memory,
    Memory_Kind_Id => memory::kind_id,
    ExecuteContext_Create => execute::create_context,
    ExecuteContext_Destroy => execute::destroy_context,
    Buffer_CopyRawToHost,
    AsyncHostToDeviceTransferManager_Destroy,
    AsyncHostToDeviceTransferManager_TransferData,
    Client_CreateBuffersForAsyncHostToDevice,
    AsyncHostToDeviceTransferManager_RetrieveBuffer,
    AsyncHostToDeviceTransferManager_Device,
    AsyncHostToDeviceTransferManager_BufferCount,
    AsyncHostToDeviceTransferManager_BufferSize,
    AsyncHostToDeviceTransferManager_SetBufferError,
    AsyncHostToDeviceTransferManager_AddMetadata,
    Client_DmaMap,
    Client_DmaUnmap,
    Client_CreateUninitializedBuffer => transfer::allocate,
    Client_UpdateGlobalProcessInfo => nothing_to_do,
    TopologyDescription_Deserialize,
    Client_CreateAliasBuffer,
    Client_FulfillAliasBuffer,
    LoadedExecutable_GetDeviceAssignment => executable::assignment,
    Client_CreateErrorBuffer,
    AsyncHostToDeviceTransferManager_TransferLiteral,
    Buffer_CopyRawToHostFuture,
    Device_PoisonExecution,
    Device_CreateAsyncTrackingEvent,
    AsyncTrackingEvent_Destroy,
    Executable_GetCompileOptions => executable::options,
    Buffer_DonateWithControlDependency,
    Event_Create,
    Event_Set,
    Device_GetAttributes => device::attributes,
    Client_Load,
    LoadedExecutable_AddressableDeviceLogicalIds => executable::logical_ids,
    Buffer_Bitcast,
    Error_ForEachPayload => nothing_to_do,
    TopologyDescription_Fingerprint,
    Executable_ParameterMemoryKinds,
    Device_ClearMemoryStats,
    TopologyDescription_MakeCanonicalShapeForMemorySpace,
    TopologyDescription_GetMemorySpaceKindIds,
];
