//! Python callbacks: `pure_callback`, `io_callback`, `debug.print` and what is built on them.

use std::any::Any;
use std::ffi::{CStr, CString, c_char, c_void};

use fusee::internal::{
    Address, Attribute, CustomCall, DType, Device, Error, ErrorKind, HostFunction, Result, Type,
};

use super::UserData;
use crate::abi::slice;
use crate::element::Element;

pub const TARGETS: [&str; 4] = [
    "xla_ffi_python_cpu_callback",
    "xla_ffi_python_gpu_callback",
    "xla_ffi_partitioned_python_cpu_callback",
    "xla_ffi_partitioned_python_gpu_callback",
];

/// Calls a Python callable on the tensors at some addresses. If it raises, the traceback goes to
/// `report`.
pub type CallPython = unsafe extern "C" fn(
    callable: *const c_void,
    signature: *const c_char,
    addresses: *const Address,
    report: unsafe extern "C" fn(&mut Option<String>, *const c_char),
    failure: &mut Option<String>,
);

/// jaxlib's `FfiLoadedHostCallbacks`, the only user data that it passes to an execution.
#[repr(C)]
struct Callables {
    start: *const *const c_void,
    count: u32,
}

pub struct Callback {
    hook: CallPython,
    /// Which of the executable's callables this is.
    index: usize,
    /// JSON: the operands' types and the results', each as `[dtype, shape]`, or null for a token.
    signature: CString,
}

impl Callback {
    pub fn new(hook: CallPython, call: &CustomCall, operands: &[Type]) -> Result<Self> {
        let index = call.attributes.iter().find_map(|(name, value)| match value {
            Attribute::Scalar(index) if name == "index" => usize::try_from(index.to_int()?).ok(),
            _ => None,
        });
        let index = index.ok_or_else(|| Error::invalid("a Python callback has no `index`"))?;
        let describe = |ty: &Type| match ty.dtype {
            DType::Token => "null".into(),
            dtype => format!("[{:?},{:?}]", Element::of(dtype).numpy, &ty.shape[..]),
        };
        let list = |types: &[Type]| types.iter().map(describe).collect::<Vec<_>>().join(",");
        let signature = format!("[[{}],[{}]]", list(operands), list(&call.results));
        Ok(Self { hook, index, signature: CString::new(signature).expect("JSON holds no zero") })
    }
}

impl HostFunction for Callback {
    fn needs_host_memory(&self) -> bool {
        true
    }

    unsafe fn call(&self, addresses: &[Address], _: &dyn Device, context: &dyn Any) -> Result<()> {
        unsafe extern "C" fn report(failure: &mut Option<String>, text: *const c_char) {
            // SAFETY: the hook passes a C string.
            *failure = Some(unsafe { CStr::from_ptr(text) }.to_string_lossy().into());
        }

        let callables = UserData::entries(context).first().map_or(&[][..], |&(_, address)| {
            // SAFETY: jaxlib keeps the table and its callables until the execution is done.
            unsafe {
                let table = &*(address as *const Callables);
                slice(table.start, table.count as usize)
            }
        });
        let &callable = callables.get(self.index).ok_or_else(|| {
            Error::invalid("the program calls a Python callback that did not come with it")
        })?;
        let (signature, mut failure) = (self.signature.as_ptr(), None);
        // SAFETY: the addresses are those of the tensors that the signature lists.
        unsafe { (self.hook)(callable, signature, addresses.as_ptr(), report, &mut failure) };
        // Libraries pick errors from callbacks apart by the words that XLA uses.
        let error = |text| format!("CpuCallback error calling callback: {text}");
        failure.map_or(Ok(()), |text| Err(Error::new(ErrorKind::Callback, error(text))))
    }
}
