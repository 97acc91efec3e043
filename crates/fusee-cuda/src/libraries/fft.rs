//! Fourier transforms through cuFFT.

use std::path::PathBuf;
use std::ptr::null_mut;
use std::sync::{Arc, Mutex};

use fusee_graph::{DType, Fft, FftKind, Type};
use fusee_runtime::{Address, Error, Result};

use super::Call;
use super::helpers::{Helper, Helpers};
use crate::loader::{Handle, Owned, Package, entry_points, output, status_name};
use crate::lock;

pub(super) const PACKAGE: Package = Package {
    name: "cuFFT",
    wheel: "nvidia-cufft",
    file: "libcufft.so.12",
    companions: &["libnvJitLink.so.13"],
};

const STATUSES: &[(i32, &str)] = &[
    (2, "out of memory"),
    (4, "invalid value"),
    (5, "internal error"),
    (6, "execution failed"),
    (8, "invalid size"),
    (16, "not supported"),
    (17, "a library that it needs is missing"),
];

const C2C: u32 = 0x29;
const R2C: u32 = 0x2a;
const C2R: u32 = 0x2c;
const Z2Z: u32 = 0x69;
const D2Z: u32 = 0x6a;
const Z2D: u32 = 0x6c;
const FORWARD: i32 = -1;
const INVERSE: i32 = 1;

entry_points! {
    pub(super) struct Api {
        create = "cufftCreate"(plan: *mut i32);
        destroy = "cufftDestroy"(plan: i32);
        set_auto_allocation = "cufftSetAutoAllocation"(plan: i32, allocate: i32);
        make_plan = "cufftMakePlanMany64"(
            plan: i32, rank: i32, lengths: *mut i64,
            input_shape: *mut i64, input_stride: i64, input_step: i64,
            output_shape: *mut i64, output_stride: i64, output_step: i64,
            kind: u32, batch: i64, workspace_bytes: *mut usize);
        set_workspace = "cufftSetWorkArea"(plan: i32, workspace: Address);
        set_stream = "cufftSetStream"(plan: i32, stream: Handle);
        execute = "cufftXtExec"(plan: i32, input: Address, output: Address, direction: i32);
    }
}

impl Api {
    pub(super) fn open(roots: &[PathBuf]) -> Result<Self> {
        Self::bind(&PACKAGE.open(roots)?, str::to_owned)
    }

    fn describe(&self, status: i32) -> String {
        status_name(STATUSES, status)
    }
}

/// A transform that is ready to be queued.
pub(super) struct Transform {
    api: Arc<Api>,
    /// A plan holds its stream and its workspace, so it serves one call at a time.
    plan: Mutex<Owned<i32>>,
    workspace_bytes: usize,
    direction: i32,
    /// What a transform to real values needs, to prepare its input.
    to_real: Option<(Arc<Helpers>, Fft, Type)>,
}

impl Transform {
    pub(super) fn plan(
        api: Arc<Api>,
        helpers: &Arc<Helpers>,
        fft: &Fft,
        input: &Type,
    ) -> Result<Self> {
        let ([single, double], direction) = match fft.kind {
            FftKind::Forward => ([C2C, Z2Z], FORWARD),
            FftKind::Inverse => ([C2C, Z2Z], INVERSE),
            FftKind::RealForward => ([R2C, D2Z], FORWARD),
            FftKind::RealInverse => ([C2R, Z2D], INVERSE),
        };
        if fft.normalised && direction == INVERSE {
            return Err(Error::internal("an inverse FFT reached the GPU with its scaling"));
        }
        let kind = if input.dtype.real() == DType::F64 { double } else { single };
        let mut lengths: Vec<i64> = fft.lengths.iter().map(|&length| length as i64).collect();
        let batch: usize = input.shape[..input.rank() - lengths.len()].iter().product();
        // SAFETY: the entry points belong together. Null shapes mean dense arrays.
        let (plan, workspace_bytes) = unsafe {
            let plan = Owned::new(api.destroy, |plan| api.create(plan))?;
            api.set_auto_allocation(plan.raw, 0)?;
            let (rank, lengths, dense) = (lengths.len() as i32, lengths.as_mut_ptr(), null_mut());
            let bytes = output(|bytes| {
                let batch = batch as i64;
                api.make_plan(plan.raw, rank, lengths, dense, 1, 0, dense, 1, 0, kind, batch, bytes)
            })?;
            (Mutex::new(plan), bytes)
        };
        let to_real = match fft.kind {
            FftKind::RealInverse => {
                helpers.load(Helper::hermitian(input.dtype))?;
                Some((helpers.clone(), fft.clone(), input.clone()))
            }
            _ => None,
        };
        Ok(Self { api, plan, workspace_bytes, direction, to_real })
    }

    pub(super) fn scratch_bytes(&self) -> usize {
        let copied = self.to_real.as_ref().filter(|(_, fft, _)| !fft.padded);
        self.workspace_bytes + copied.map_or(0, |(.., spectrum)| spectrum.bytes())
    }

    /// # Safety
    /// The call's buffers have the types that were planned for.
    pub(super) unsafe fn queue(&self, call: &mut Call) -> Result<()> {
        let (api, mut input) = (&self.api, call.operands[0]);
        // SAFETY: the caller's promise, and the lock makes the plan ours.
        unsafe {
            if let Some((helpers, fft, spectrum)) = &self.to_real {
                // This kind overwrites its input, and trusts it to be a real signal's spectrum.
                let copy =
                    if fft.padded { call.results[0] } else { call.scratch(spectrum.bytes())? };
                if copy != input {
                    call.stream.copy(copy, input, spectrum.bytes())?;
                }
                helpers.make_hermitian(call.stream, copy, input, spectrum, &fft.lengths)?;
                input = copy;
            }
            let workspace = call.scratch(self.workspace_bytes)?;
            let plan = lock(&self.plan);
            api.set_stream(plan.raw, call.stream.raw)?;
            api.set_workspace(plan.raw, workspace)?;
            api.execute(plan.raw, input, call.results[0], self.direction)
        }
    }
}
