//! The handlers that XLA calls for our primitive.
#![allow(unsafe_code)]

mod abi;
mod call;
mod float_mode;
mod frame;

use std::ffi::c_void;
use std::ptr::null_mut;

use crate::batch::Buffers;
use crate::cuda::{Address, DeviceBuffers, Stream};
use crate::error::{Error, require};
pub use abi::assumptions;
use abi::{CallFrame, Header};
use frame::{Call, handle};

/// The handler for the platform `cpu`.
///
/// # Safety
/// Only XLA may call this, with buffers in host memory.
pub unsafe extern "C" fn cpu_handler(frame: *mut c_void) -> *mut c_void {
    let run = |call: Call| {
        (0..call.batches.count()).try_for_each(|index| {
            let [inputs, outputs] = call.parts(index);
            // SAFETY: each part lies within its buffer's shape. We ask for no aliasing, so
            // XLA gives each result memory of its own.
            let (inputs, mut outputs): (Vec<_>, Vec<_>) = unsafe {
                (
                    inputs.iter().map(|&part| &*part).collect(),
                    outputs.iter().map(|&part| &mut *part).collect(),
                )
            };
            call.runner.run(
                None,
                Buffers { n_rows: call.batches.n_rows, inputs: &inputs, outputs: &mut outputs },
            )
        })
    };
    // SAFETY: XLA passes a live call frame.
    unsafe { handle(&*frame.cast(), 0, run) }
}

/// The handler for the platform `CUDA`. Its last result is scratch memory.
///
/// # Safety
/// Only XLA may call this, with buffers in device memory.
pub unsafe extern "C" fn cuda_handler(frame: *mut c_void) -> *mut c_void {
    // SAFETY: XLA passes a live call frame.
    let frame: &CallFrame = unsafe { &*frame.cast() };
    let run = |call: Call| {
        let (n_rows, scratch) = (call.batches.n_rows, call.extra[0].whole());
        let needed = call.runner.xla_scratch_length(n_rows);
        require!(scratch.len() >= needed, "kernel", "needs {needed} numbers of scratch memory");
        let mut args = abi::StreamArgs {
            header: Header::of::<abi::StreamArgs>(),
            context: frame.context,
            stream: null_mut(),
        };
        // SAFETY: the frame's table and context are live.
        if !unsafe { ((*frame.api).get_stream)(&mut args) }.is_null() {
            return Err(Error::Device("XLA has no CUDA stream for this call".into()));
        }
        // SAFETY: XLA's stream outlives the call, and belongs to the GPU's primary context.
        let stream = unsafe { Stream::borrowed(args.stream) }?;
        let address = |part: *mut [f64]| part.addr() as Address;
        (0..call.batches.count()).try_for_each(|index| {
            let [inputs, outputs] =
                call.parts(index).map(|parts| parts.into_iter().map(address).collect::<Vec<_>>());
            let buffers = DeviceBuffers {
                n_rows,
                inputs: &inputs,
                outputs: &outputs,
                scratch: address(scratch),
            };
            // SAFETY: the parts fit the kernel, and XLA reuses a buffer only in stream order.
            unsafe { call.runner.on_gpu(stream.context).run_in_place(&stream, buffers) }
        })
    };
    // SAFETY: the frame is live.
    unsafe { handle(frame, 1, run) }
}

/// Wraps a handler as JAX expects it.
pub fn capsule(
    py: pyo3::Python<'_>, handler: unsafe extern "C" fn(*mut c_void) -> *mut c_void,
) -> pyo3::PyResult<pyo3::Bound<'_, pyo3::PyAny>> {
    // SAFETY: a function lives as long as the module, so the capsule needs no destructor.
    unsafe {
        pyo3::Bound::from_owned_ptr_or_err(
            py,
            pyo3::ffi::PyCapsule_New(handler as *mut c_void, std::ptr::null(), None),
        )
    }
}
