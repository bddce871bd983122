//! Contexts, streams, memory and launches, on the CUDA driver.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_void};
use std::marker::PhantomData;
use std::ptr::null_mut;

use super::calls::{call, start};
use crate::error::Result;

/// A pointer to device memory.
pub type Address = u64;
/// The driver's pointer to one of its own objects.
type Handle = usize;

/// The context of a GPU, which lives as long as the process.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Context(Handle);

impl Context {
    pub fn of_device(ordinal: i32) -> Result<(Self, String)> {
        start()?;
        let (mut device, mut context, mut name) = (0, 0, [0u8; 256]);
        // SAFETY: the pointers are to local values. The context is never released.
        unsafe {
            call!(cuDeviceGet(&mut device => *mut i32, ordinal => i32))?;
            call!(cuDevicePrimaryCtxRetain(&mut context => *mut Handle, device => i32))?;
            call!(cuDeviceGetName(name.as_mut_ptr() => *mut u8, 255 => i32, device => i32))?;
        }
        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default();
        Ok((Self(context), name.to_string_lossy().into()))
    }
}

/// A kernel in a module that is never unloaded, since a stream may still be running it.
#[derive(Clone, Copy)]
pub struct Function(Handle);

/// A stream whose context is current on this thread until it is dropped.
pub struct Stream {
    pub context: Context,
    handle: Handle,
    not_send: PhantomData<*mut ()>,
}

/// Device memory of our own.
pub struct Memory {
    pub address: Address,
    /// In numbers.
    pub length: usize,
    context: Context,
}

impl Stream {
    /// The context's default stream.
    pub fn of(context: Context) -> Result<Self> {
        // SAFETY: a `Context` is live.
        unsafe { call!(cuCtxPushCurrent_v2(context.0 => Handle)) }?;
        Ok(Self { context, handle: 0, not_send: PhantomData })
    }

    /// # Safety
    /// `handle` is a stream that outlives the result, in a context that is never destroyed.
    #[cfg(feature = "python")]
    pub unsafe fn borrowed(handle: *mut c_void) -> Result<Self> {
        start()?;
        let (handle, mut context) = (handle.expose_provenance(), 0);
        // SAFETY: by the contract.
        unsafe { call!(cuStreamGetCtx(handle => Handle, &mut context => *mut Handle)) }?;
        let mut stream = Self::of(Context(context))?;
        stream.handle = handle;
        Ok(stream)
    }

    pub fn compile<const N: usize>(&self, ptx: &CStr, names: [&CStr; N]) -> Result<[Function; N]> {
        let mut module = 0;
        // SAFETY: the text ends in a zero, and a context is current.
        unsafe {
            call!(cuModuleLoadData(&mut module => *mut Handle, ptx.as_ptr() => *const c_char))
        }?;
        let mut functions = [Function(0); N];
        for (function, name) in functions.iter_mut().zip(names) {
            // SAFETY: the module is loaded.
            unsafe {
                call!(cuModuleGetFunction(
                    &mut function.0 => *mut Handle, module => Handle, name.as_ptr() => *const c_char
                ))
            }?;
        }
        Ok(functions)
    }

    /// Room for `length` numbers.
    pub fn allocate(&self, length: usize) -> Result<Memory> {
        let (mut address, bytes) = (0, length.max(1).saturating_mul(8));
        // SAFETY: a context is current. The driver refuses a size of zero.
        unsafe { call!(cuMemAlloc_v2(&mut address => *mut Address, bytes => usize)) }?;
        Ok(Memory { address, length, context: self.context })
    }

    /// # Safety
    /// `to` has room for the numbers.
    pub unsafe fn upload(&self, to: Address, numbers: &[f64]) -> Result<()> {
        if !numbers.is_empty() {
            // SAFETY: by the contract. The copy is over before the borrow is.
            unsafe {
                call!(cuMemcpyHtoDAsync_v2(
                    to => Address, numbers.as_ptr() => *const f64, size_of_val(numbers) => usize,
                    self.handle => Handle
                ))
            }?;
        }
        self.wait()
    }

    /// # Safety
    /// `from` holds as many numbers.
    pub unsafe fn download(&self, from: Address, numbers: &mut [f64]) -> Result<()> {
        if !numbers.is_empty() {
            // SAFETY: by the contract. The copy is over before the borrow is.
            unsafe {
                call!(cuMemcpyDtoHAsync_v2(
                    numbers.as_mut_ptr() => *mut f64, from => Address, size_of_val(numbers) => usize,
                    self.handle => Handle
                ))
            }?;
        }
        self.wait()
    }

    fn wait(&self) -> Result<()> {
        // SAFETY: the stream is live.
        unsafe { call!(cuStreamSynchronize(self.handle => Handle)) }
    }

    /// Queues `function` on `blocks` blocks of `threads` threads.
    ///
    /// # Safety
    /// `function` belongs to this context, takes these 64-bit arguments, and stays within
    /// memory that is live until it has run.
    pub unsafe fn launch(
        &self, function: Function, (blocks, threads): (usize, usize), arguments: &mut [u64],
    ) -> Result<()> {
        let mut pointers: Vec<*mut c_void> =
            arguments.iter_mut().map(|argument| std::ptr::from_mut(argument).cast()).collect();
        // SAFETY: by the contract. The driver copies the arguments.
        unsafe {
            call!(cuLaunchKernel(
                function.0 => Handle,
                blocks as u32 => u32, 1 => u32, 1 => u32,
                threads as u32 => u32, 1 => u32, 1 => u32,
                0 => u32, self.handle => Handle,
                pointers.as_mut_ptr() => *mut *mut c_void, null_mut() => *mut *mut c_void
            ))
        }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: undoes the push in `Stream::of`, on the same thread, as this is not `Send`.
        let _ = unsafe { call!(cuCtxPopCurrent_v2(&mut 0 => *mut Handle)) };
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        let _current = Stream::of(self.context);
        // SAFETY: the memory is ours, and the driver waits for kernels that use it. An error
        // here has already been returned by the call that caused it.
        let _ = unsafe { call!(cuMemFree_v2(self.address => Address)) };
    }
}
