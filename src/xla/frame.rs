//! Reads XLA's call frames, and reports errors back.

use std::ffi::{CString, c_void};
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::{dangling_mut, null_mut, slice_from_raw_parts_mut};
use std::slice;

use super::abi::{self, CallFrame, Growing, Header};
use super::call::{self, Batches};
use super::float_mode::DefaultFloatMode;
use crate::error::{Error, Result, guarded, panic_message, require};
use crate::runner::Runner;

/// A float64 buffer of XLA's, on the host or on a device.
pub struct Buffer<'a> {
    data: *mut f64,
    pub shape: &'a [i64],
}

/// A call whose buffers fit its kernel.
pub struct Call<'a> {
    pub runner: &'a Runner,
    pub batches: Batches<'a>,
    inputs: &'a [Buffer<'a>],
    outputs: &'a [Buffer<'a>],
    /// The results after the kernel's own.
    pub extra: &'a [Buffer<'a>],
}

impl Buffer<'_> {
    pub fn whole(&self) -> *mut [f64] {
        self.part(0..self.shape.iter().product::<i64>() as usize)
    }

    fn part(&self, entries: Range<usize>) -> *mut [f64] {
        let start =
            if entries.is_empty() { dangling_mut() } else { self.data.wrapping_add(entries.start) };
        slice_from_raw_parts_mut(start, entries.len())
    }
}

impl Call<'_> {
    /// The inputs and the outputs of batch number `index`.
    pub fn parts(&self, index: usize) -> [Vec<*mut [f64]>; 2] {
        let part = |buffer: &Buffer| buffer.part(self.batches.entries(buffer.shape, index));
        [self.inputs, self.outputs].map(|buffers| buffers.iter().map(part).collect())
    }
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
    abi::Operands::check(operands.header.struct_size)?;
    let count = operands.count as usize;
    // SAFETY: XLA gives `count` kinds and items.
    let (kinds, pointers) = unsafe { (items(operands.kinds, count), items(operands.items, count)) };
    let buffer = |(&kind, &pointer): (_, &*const abi::Buffer)| {
        require!(kind == abi::OPERAND_BUFFER, "kernel", "takes only buffers");
        // SAFETY: every struct starts with its size.
        abi::Buffer::check(unsafe { (*pointer).header.struct_size })?;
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
unsafe fn decode(
    frame: &CallFrame, n_extra: usize, run: impl FnOnce(Call) -> Result<()>,
) -> Result<()> {
    CallFrame::check(frame.header.struct_size)?;
    let attributes = &frame.attributes;
    abi::Attributes::check(attributes.header.struct_size)?;
    // SAFETY: the frame's table is live.
    abi::Api::check(unsafe { (*frame.api).header.struct_size })?;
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
    let (outputs, extra) = outputs.split_at(outputs.len().saturating_sub(n_extra));
    let [input_shapes, output_shapes] =
        [&inputs[..], outputs].map(|all| all.iter().map(|buffer| buffer.shape).collect::<Vec<_>>());
    let batches = Batches::new(&runner, n_axes, &input_shapes, &output_shapes)?;
    run(Call { runner: &runner, batches, inputs: &inputs, outputs, extra })
}

/// Answers XLA's question about our version, or runs a call that has `n_extra` more results
/// than its kernel. No panic leaves this.
///
/// # Safety
/// `frame` is a live call frame.
pub unsafe fn handle(
    frame: &CallFrame, n_extra: usize, run: impl FnOnce(Call) -> Result<()>,
) -> *mut c_void {
    let extension = frame.header.extension;
    // SAFETY: an extension is null or live, and one of this kind points to the metadata. If
    // that is too small for our answer, XLA finds no version in it, and refuses the handler.
    unsafe {
        if !extension.is_null() && (*extension).kind == abi::EXTENSION_METADATA {
            let metadata = (*extension.cast::<abi::MetadataExtension>()).metadata;
            if abi::Metadata::check((*metadata).struct_size).is_ok() {
                let (major, minor) = abi::API_VERSION;
                (*metadata).version =
                    abi::Version { header: Header::of::<abi::Version>(), major, minor };
                (*metadata).traits = 0;
            }
            return null_mut();
        }
    }
    if frame.stage != abi::STAGE_EXECUTE {
        return null_mut();
    }
    let _mode = DefaultFloatMode::enter();
    // SAFETY: the frame is live and in the execute stage.
    let call = || guarded(|| unsafe { decode(frame, n_extra, run) });
    let (code, message) = match catch_unwind(AssertUnwindSafe(call)) {
        Ok(Ok(())) => return null_mut(),
        Ok(Err(error @ Error::OutOfMemory { .. })) => {
            (abi::RESOURCE_EXHAUSTED, format!("skillmodels-rs: {error}"))
        }
        Ok(Err(error)) => (abi::INVALID_ARGUMENT, format!("skillmodels-rs: {error}")),
        Err(panic) => (abi::INTERNAL, panic_message(&*panic)),
    };
    let message = CString::new(message.replace('\0', " ")).unwrap_or_default();
    let header = Header::of::<abi::ErrorArgs>();
    let mut args = abi::ErrorArgs { header, message: message.as_ptr(), code };
    // SAFETY: the frame's table is live, and XLA copies the message.
    unsafe { ((*frame.api).create_error)(&mut args) }
}
