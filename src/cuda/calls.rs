//! The driver's functions, with their results read as integers.
//!
//! cudarc finds and loads the library. Its own wrappers return a closed enum, for which a code
//! from a newer driver would be undefined behaviour.
#![allow(unsafe_code)]

use cudarc::driver::sys::{self, CUresult};
use once_cell::race::OnceBox;

use crate::error::{Error, Result};

/// CUDA 11.0, the first that reads our PTX.
const OLDEST_DRIVER: i32 = 11_000;
const OLD_DRIVER: &str = "the NVIDIA driver is too old. Install one that supports CUDA 11 or later";

const CAUSES: [(&[CUresult], &str); 8] = [
    (
        &[CUresult::CUDA_ERROR_OUT_OF_MEMORY],
        "the GPU is out of memory. Pass fewer rows at a time, or keep JAX from claiming it with \
         XLA_PYTHON_CLIENT_PREALLOCATE=false",
    ),
    (&[CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION], OLD_DRIVER),
    (
        &[CUresult::CUDA_ERROR_SYSTEM_DRIVER_MISMATCH],
        "libcuda and the NVIDIA kernel module differ in version. Reboot after an upgrade",
    ),
    (
        &[CUresult::CUDA_ERROR_STUB_LIBRARY],
        "libcuda is the CUDA toolkit's stub. Take its folder out of LD_LIBRARY_PATH",
    ),
    (
        &[CUresult::CUDA_ERROR_JIT_COMPILER_NOT_FOUND],
        "the NVIDIA driver's compiler, libnvidia-ptxjitcompiler, is not installed",
    ),
    (
        &[CUresult::CUDA_ERROR_NO_BINARY_FOR_GPU, CUresult::CUDA_ERROR_INVALID_PTX],
        "the driver cannot compile our code, which needs compute capability 6.0 or later",
    ),
    (
        &[CUresult::CUDA_ERROR_NO_DEVICE, CUresult::CUDA_ERROR_INVALID_DEVICE],
        "there is no such GPU",
    ),
    (
        &[CUresult::CUDA_ERROR_NOT_INITIALIZED],
        "CUDA cannot run in a forked process. Start workers with `spawn`",
    ),
];

pub fn outcome(function: &str, code: u32) -> Result<()> {
    if code == 0 {
        return Ok(());
    }
    let known = CAUSES.iter().find(|(codes, _)| codes.iter().any(|&known| known as u32 == code));
    let cause = known.map_or("the CUDA driver refused a call", |&(_, cause)| cause);
    Err(Error::Device(format!("{cause} ({function} returned the CUDA error {code})")))
}

/// Calls a function of the driver, as in `call!(cuInit(0 => u32))`. It is unsafe: the library
/// must be present, the types those of `cuda.h`, and the function's own contract met.
macro_rules! call {
    ($name:ident($($value:expr => $type:ty),*)) => {{
        type Function = unsafe extern "C" fn($($type),*) -> u32;
        let name = stringify!($name);
        match cudarc::driver::sys::culib().get::<Function>(name.as_bytes()) {
            Ok(function) => $crate::cuda::calls::outcome(name, function($($value),*)),
            Err(_) => Err($crate::Error::Device(format!("the NVIDIA driver lacks {name}"))),
        }
    }};
}
pub(super) use call;

/// Loads the driver once, since looking for it searches the file system. Returns its version.
pub fn start() -> Result<i32> {
    static STARTED: OnceBox<Result<i32>> = OnceBox::new();
    STARTED.get_or_init(|| Box::new(load())).clone()
}

fn load() -> Result<i32> {
    // SAFETY: loading the driver runs only its own initialisers.
    if !unsafe { sys::is_culib_present() } {
        return Err(Error::Device("no NVIDIA driver is installed (libcuda was not found)".into()));
    }
    let mut version = 0;
    // SAFETY: the pointer is to a local value.
    unsafe { call!(cuDriverGetVersion(&mut version => *mut i32)) }?;
    if version < OLDEST_DRIVER {
        return Err(Error::Device(format!("{OLD_DRIVER} (it reports {version})")));
    }
    // SAFETY: the flags must be zero.
    unsafe { call!(cuInit(0 => u32)) }.map(|()| version)
}
