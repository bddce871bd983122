//! The handler that XLA calls for our primitive.
#![allow(unsafe_code)]

mod abi;
mod call;
mod float_mode;

use std::ffi::{CString, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;
use std::slice;

use crate::error::{Result, require};
use crate::runner::{Buffers, Runner};
use abi::{CallFrame, Header};
use call::Batches;

/// A float64 buffer of XLA's, on the host or on a device.
struct Buffer<'a> {
    data: *mut f64,
    shape: &'a [i64],
}

/// A call whose buffers fit its kernel.
struct Call<'a> {
    runner: &'a Runner,
    batches: Batches<'a>,
    inputs: &'a [Buffer<'a>],
    outputs: &'a [Buffer<'a>],
}

/// # Safety
/// Unless `count` is zero, `data` points to that many values, which outlive `'a`.
unsafe fn items<'a, T>(data: *const T, count: usize) -> &'a [T] {
    // SAFETY: by the contract. An empty array may have a null pointer.
    if count == 0 { &[] } else { unsafe { slice::from_raw_parts(data, count) } }
}

/// # Safety
/// `operands` is part of a live call frame.
unsafe fn buffers(operands: &abi::Operands) -> Result<Vec<Buffer<'_>>> {
    let count = operands.count as usize;
    // SAFETY: XLA gives `count` kinds and items.
    let (kinds, pointers) = unsafe { (items(operands.kinds, count), items(operands.items, count)) };
    let buffer = |(&kind, &pointer): (_, &*const abi::Buffer)| {
        require!(kind == abi::OPERAND_BUFFER, "kernel", "takes only buffers");
        // SAFETY: an item of this kind is a buffer with `rank` dimensions.
        let (buffer, shape) =
            unsafe { (&*pointer, items((*pointer).dims, (*pointer).rank as usize)) };
        let data = buffer.data.cast::<f64>();
        require!(
            buffer.dtype == abi::DTYPE_F64 && data.is_aligned(),
            "kernel",
            "takes only aligned float64 buffers"
        );
        Ok(Buffer { data, shape })
    };
    kinds.iter().zip(pointers).map(buffer).collect()
}

/// # Safety
/// `frame` is a live call frame in the execute stage.
unsafe fn decode(frame: &CallFrame, run: impl FnOnce(Call) -> Result<()>) -> Result<()> {
    let attributes = &frame.attributes;
    // SAFETY: XLA gives `count` kinds.
    let kinds = unsafe { items(attributes.kinds, attributes.count as usize) };
    require!(
        kinds == [abi::ATTRIBUTE_SCALAR, abi::ATTRIBUTE_STRING],
        "kernel",
        "must be a string, beside the number `batch_axes`"
    );
    // SAFETY: there are two attributes, of these kinds.
    let (scalar, spec) = unsafe {
        let text = &*(*attributes.items.add(1)).cast::<abi::Bytes>();
        (&*(*attributes.items).cast::<abi::Scalar>(), items(text.data, text.len))
    };
    require!(scalar.dtype == abi::DTYPE_S64, "batch_axes", "must be an int64");
    // SAFETY: the scalar has this type.
    let n_axes = unsafe { *scalar.value.cast::<i64>() } as usize;
    let runner = call::runner(spec)?;
    // SAFETY: both are part of the frame.
    let (inputs, outputs) = unsafe { (buffers(&frame.arguments)?, buffers(&frame.results)?) };
    let [input_shapes, output_shapes] =
        [&inputs, &outputs].map(|all| all.iter().map(|buffer| buffer.shape).collect::<Vec<_>>());
    let batches = Batches::new(&runner, n_axes, &input_shapes, &output_shapes)?;
    run(Call { runner: &runner, batches, inputs: &inputs, outputs: &outputs })
}

/// Answers XLA's question about our version, or runs the call. No panic leaves this.
///
/// # Safety
/// `frame` is a live call frame.
unsafe fn handle(frame: &CallFrame, run: impl FnOnce(Call) -> Result<()>) -> *mut c_void {
    let extension = frame.header.extension;
    // SAFETY: an extension is null or live, and one of this kind points to the metadata.
    unsafe {
        if !extension.is_null() && (*extension).kind == abi::EXTENSION_METADATA {
            let metadata = (*extension.cast::<abi::MetadataExtension>()).metadata;
            let (major, minor) = abi::API_VERSION;
            (*metadata).version =
                abi::Version { header: Header::of::<abi::Version>(), major, minor };
            (*metadata).traits = 0;
            return null_mut();
        }
    }
    if frame.stage != abi::STAGE_EXECUTE {
        return null_mut();
    }
    let _mode = float_mode::DefaultFloatMode::enter();
    // SAFETY: the frame is live and in the execute stage.
    let message = match catch_unwind(AssertUnwindSafe(|| unsafe { decode(frame, run) })) {
        Ok(Ok(())) => return null_mut(),
        Ok(Err(error)) => format!("skillmodels-rs: {error}"),
        Err(panic) => crate::error::panic_message(&*panic),
    };
    let message = CString::new(message.replace('\0', " ")).unwrap_or_default();
    let header = Header::of::<abi::ErrorArgs>();
    let mut args =
        abi::ErrorArgs { header, message: message.as_ptr(), code: abi::INVALID_ARGUMENT };
    // SAFETY: the frame's table is live, and XLA copies the message.
    unsafe { ((*frame.api).create_error)(&mut args) }
}

/// The handler for the platform `cpu`.
///
/// # Safety
/// Only XLA may call this, with buffers in host memory.
pub unsafe extern "C" fn cpu_handler(frame: *mut c_void) -> *mut c_void {
    let run = |Call { runner, batches, inputs, outputs }: Call| {
        (0..batches.count()).try_for_each(|index| {
            let part = |buffer: &Buffer| {
                let entries = batches.entries(buffer.shape, index);
                let start = if entries.is_empty() {
                    std::ptr::dangling_mut()
                } else {
                    buffer.data.wrapping_add(entries.start)
                };
                std::ptr::slice_from_raw_parts_mut(start, entries.len())
            };
            // SAFETY: each part lies within its buffer's shape. We ask for no aliasing, so
            // XLA gives each result memory of its own.
            let (inputs, mut outputs): (Vec<_>, Vec<_>) = unsafe {
                (
                    inputs.iter().map(|input| &*part(input)).collect(),
                    outputs.iter().map(|output| &mut *part(output)).collect(),
                )
            };
            runner.run(Buffers { n_rows: batches.n_rows, inputs: &inputs, outputs: &mut outputs })
        })
    };
    // SAFETY: XLA passes a live call frame.
    unsafe { handle(&*frame.cast(), run) }
}

/// Wraps a handler as JAX expects it.
pub fn capsule(
    py: pyo3::Python<'_>,
    handler: unsafe extern "C" fn(*mut c_void) -> *mut c_void,
) -> pyo3::PyResult<pyo3::Bound<'_, pyo3::PyAny>> {
    // SAFETY: a function lives as long as the module, so the capsule needs no destructor.
    unsafe {
        pyo3::Bound::from_owned_ptr_or_err(
            py,
            pyo3::ffi::PyCapsule_New(handler as *mut c_void, std::ptr::null(), None),
        )
    }
}
