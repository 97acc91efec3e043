//! Finds the MPI library and binds the few entry points that are used, in either of its two ABIs.
//!
//! MPICH and its relatives name objects by `int` constants, and Open MPI by the addresses of its
//! symbols. Either travels in a register, so one signature with word-sized handles serves both.

use std::ffi::{c_int, c_void};
use std::path::PathBuf;

use fusee_runtime::{Error, ErrorKind, Result};
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};

/// A communicator, a data type or a request. An `int` handle is its low half.
pub(super) type Handle = usize;
/// Room for either ABI's `MPI_Status`.
pub(super) type Status = [usize; 8];

const OPEN_MPI: &[&str] = &["libmpi.so.40"];
const MPICH: &[&str] = &["libmpi.so.12", "libmpich.so.12"];

/// What launchers set, and the libraries that can belong to such a launcher.
const LAUNCHERS: [(&str, &[&[&str]]); 3] = [
    ("OMPI_COMM_WORLD_SIZE", &[OPEN_MPI]),
    ("PMI_RANK", &[MPICH]),
    ("PMIX_RANK", &[OPEN_MPI, MPICH]),
];

/// Declares the table of entry points. Each row becomes a method that checks the status.
macro_rules! entry_points {
    ($($method:ident = $symbol:literal ($($argument:ident: $type:ty),*);)*) => {
        pub(super) struct Mpi {
            pub world: Handle,
            pub byte: Handle,
            pub errors_return: Handle,
            $($method: unsafe extern "C" fn($($type),*) -> c_int,)*
        }

        // The rows are MPI's own.
        #[allow(clippy::too_many_arguments)]
        impl Mpi {
            fn bind(library: &Library, [world, byte, errors_return]: [Handle; 3]) -> Result<Self> {
                let lacks = |error| unavailable(format!("the MPI library is not whole ({error})"));
                // SAFETY: each row repeats a declaration of the MPI standard.
                Ok(unsafe {
                    Self {
                        world,
                        byte,
                        errors_return,
                        $($method: *library.get($symbol.as_bytes()).map_err(lacks)?,)*
                    }
                })
            }

            $(pub unsafe fn $method(&self, $($argument: $type),*) -> Result<()> {
                // SAFETY: the caller meets the requirements of the MPI standard.
                match unsafe { (self.$method)($($argument),*) } {
                    0 => Ok(()),
                    code => Err(unavailable(format!("{} failed with code {code}", $symbol))),
                }
            })*
        }
    };
}

entry_points! {
    initialized = "MPI_Initialized"(flag: *mut c_int);
    initialize = "MPI_Init_thread"(count: usize, words: usize, wanted: c_int, given: *mut c_int);
    thread_level = "MPI_Query_thread"(given: *mut c_int);
    finalize = "MPI_Finalize"();
    duplicate = "MPI_Comm_dup"(group: Handle, copy: *mut Handle);
    size = "MPI_Comm_size"(group: Handle, size: *mut c_int);
    on_error = "MPI_Comm_set_errhandler"(group: Handle, handler: Handle);
    gather = "MPI_Allgather"(
        own: *const c_void, sent: c_int, sent_type: Handle,
        all: *mut c_void, each: c_int, each_type: Handle, group: Handle
    );
    send = "MPI_Isend"(
        from: usize, count: c_int, element: Handle,
        rank: c_int, tag: c_int, group: Handle, request: *mut Handle
    );
    receive = "MPI_Irecv"(
        to: usize, count: c_int, element: Handle,
        rank: c_int, tag: c_int, group: Handle, request: *mut Handle
    );
    test = "MPI_Test"(request: *mut Handle, done: *mut c_int, status: *mut Status);
    count = "MPI_Get_count"(status: *const Status, element: Handle, count: *mut c_int);
    cancel = "MPI_Cancel"(request: *mut Handle);
}

pub(super) fn unavailable(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Unavailable, message)
}

impl Mpi {
    /// Opens the library of the launcher that started this process, for the rest of the process.
    pub fn open() -> Result<Self> {
        let launcher = LAUNCHERS.iter().find(|launcher| std::env::var_os(launcher.0).is_some());
        let Some((_, families)) = launcher else {
            return Err(unavailable(
                "CPU devices in different processes talk through MPI: start them with `mpirun`",
            ));
        };
        let files = families.concat();
        // An installation that the system's loader does not know has its launcher on the PATH.
        let path = std::env::var_os("PATH").unwrap_or_default();
        let folder = std::env::split_paths(&path).find(|folder| folder.join("mpirun").exists());
        let beside =
            files.iter().filter_map(|file| Some(folder.as_ref()?.join("../lib").join(file)));
        // SAFETY: loading MPI has no preconditions. Open MPI's plugins need its symbols.
        let open = |file| unsafe { Library::open(Some(file), RTLD_NOW | RTLD_GLOBAL) }.ok();
        let library = beside.chain(files.iter().map(PathBuf::from)).find_map(open);
        let library = library.ok_or_else(|| {
            let files = files.join(" or ");
            unavailable(format!("MPI did not load: put the folder of {files} in LD_LIBRARY_PATH"))
        })?;
        let library = &*Box::leak(Box::new(library));
        // SAFETY: only the symbol's address is taken.
        let address =
            |name: &str| unsafe { library.get::<Handle>(name.as_bytes()) }.ok().map(|s| *s);
        let handles = ["ompi_mpi_comm_world", "ompi_mpi_byte", "ompi_mpi_errors_return"];
        match handles.map(address) {
            [Some(world), Some(byte), Some(errors)] => Self::bind(library, [world, byte, errors]),
            _ => Self::bind(library, [0x4400_0000, 0x4c00_010d, 0x5400_0001]),
        }
    }
}
