//! The driver as an assembler and a linker.

use std::ffi::{CStr, OsStr, c_void};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::ptr::null_mut;

use fusee_runtime::{Error, Result};
use fusee_toolchain::{Assembled, Image, Jit, JitOptions, Version};

use super::Gpu;
use super::api::{self, Api};
use super::module::blame;
use crate::loader::{Handle, Library, Owned, output};

const ERROR_LOG_BYTES: usize = 2 << 10;
const REPORT_BYTES: usize = 1 << 20;

/// Which driver this is.
pub(crate) struct Build {
    /// Its file, whose name ends in its own version.
    pub(crate) path: PathBuf,
    /// The newest release of CUDA that it serves.
    pub(crate) version: Version,
    identity: String,
    pub(super) parameter_info:
        Option<unsafe extern "C" fn(Handle, usize, *mut usize, *mut usize) -> i32>,
    pub(super) device_uuid: Option<unsafe extern "C" fn(*mut [u8; 16], i32) -> i32>,
}

impl Build {
    pub(super) fn of(library: &Library, api: &Api) -> Result<Self> {
        // SAFETY: the output is valid.
        let number = output(|number| unsafe { api.driver_version(number) })? as u32;
        let version = Version(number / 1000, number % 1000 / 10, 0);
        let path = file_of(api.init as *const c_void).unwrap_or_default();
        let file = path.metadata().ok().map(|file| (file.len(), file.mtime()));
        let identity = format!("{version} {:?} {file:?}", path.file_name());
        // SAFETY: the fields' types repeat the declarations in NVIDIA's header.
        let (parameter_info, device_uuid) = unsafe {
            (library.symbol("cuFuncGetParamInfo").ok(), library.symbol("cuDeviceGetUuid").ok())
        };
        Ok(Self { path, version, identity, parameter_info, device_uuid })
    }
}

/// The shared library that holds `address`.
fn file_of(address: *const c_void) -> Option<PathBuf> {
    // SAFETY: zeros are a valid `Dl_info`, and on success its name is a C string or null.
    let name = unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        let known = libc::dladdr(address, &mut found) != 0 && !found.dli_fname.is_null();
        known.then(|| CStr::from_ptr(found.dli_fname))?
    };
    Path::new(OsStr::from_bytes(name.to_bytes())).canonicalize().ok()
}

impl Jit for Gpu {
    fn version(&self) -> Version {
        self.context.build.version
    }

    fn identity(&self) -> &str {
        &self.context.build.identity
    }

    /// Even one module goes through the linker, because that runs in parallel on any number of
    /// threads, whereas loading PTX directly holds a lock of the driver's throughout.
    fn link(&self, parts: &[Image], options: JitOptions) -> Result<Assembled> {
        let api = &self.context.api;
        let mut errors = vec![0_u8; ERROR_LOG_BYTES];
        let mut report = vec![0_u8; if options.report { REPORT_BYTES } else { 1 }];
        let variant = match options.target.suffix {
            Some('a') => api::COMPUTE_ACCELERATED_TARGET_BASE,
            _ => api::COMPUTE_FAMILY_TARGET_BASE,
        };
        let settings = [
            (true, api::JIT_ERROR_LOG_BUFFER, errors.as_mut_ptr() as usize),
            (true, api::JIT_ERROR_LOG_BUFFER_SIZE_BYTES, errors.len() - 1),
            (options.report, api::JIT_INFO_LOG_BUFFER, report.as_mut_ptr() as usize),
            (options.report, api::JIT_INFO_LOG_BUFFER_SIZE_BYTES, report.len() - 1),
            (options.report, api::JIT_LOG_VERBOSE, 1),
            (options.no_opt, api::JIT_OPTIMIZATION_LEVEL, 0),
            (
                options.target.suffix.is_some(),
                api::JIT_TARGET,
                variant + options.target.number as usize,
            ),
        ];
        let chosen = settings.into_iter().filter(|&(on, ..)| on);
        let (mut keys, mut values): (Vec<_>, Vec<_>) =
            chosen.map(|(_, key, value)| (key, value as *mut c_void)).unzip();
        let check = |symbol, status| {
            api.check(symbol, status).map_err(|why| {
                let said = text(&errors).trim().replace('\n', "; ");
                Error::new(blame(status), format!("{why}: {said}"))
            })
        };
        self.context.enter()?;
        // SAFETY: the options and the logs outlive the link, each input has the length given, and
        // the link's cubin is copied while the link lives.
        let cubin = unsafe {
            let link = Owned::new(api.destroy_link, |link| {
                api.create_link(keys.len() as u32, keys.as_mut_ptr(), values.as_mut_ptr(), link)
            })?;
            for part in parts {
                let (kind, mut data) = match part {
                    Image::Ptx(..) => (api::JIT_INPUT_PTX, [part.bytes(), &[0]].concat()),
                    _ => (api::JIT_INPUT_CUBIN, part.bytes().to_vec()),
                };
                let (start, name, none) = (data.as_mut_ptr().cast(), c"fusee".as_ptr(), null_mut());
                let status =
                    (api.add_to_link)(link.raw, kind, start, data.len(), name, 0, none, null_mut());
                check("cuLinkAddData", status)?;
            }
            let (mut cubin, mut bytes) = (Handle::NULL, 0);
            check("cuLinkComplete", (api.complete_link)(link.raw, &mut cubin, &mut bytes))?;
            std::slice::from_raw_parts(cubin.0.cast::<u8>(), bytes).to_vec()
        };
        Ok(Assembled { cubin, report: text(&report) })
    }
}

fn text(log: &[u8]) -> String {
    CStr::from_bytes_until_nul(log).unwrap_or_default().to_string_lossy().into_owned()
}
