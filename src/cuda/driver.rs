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

/// CUDA 13.0, the first with the next option.
const SPLITTING_DRIVER: i32 = 13_000;
/// From `cuda.h`. As this option's value, zero means all cores.
const CU_JIT_SPLIT_COMPILE: u32 = 34;
const CU_JIT_INPUT_PTX: u32 = 1;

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

/// The shape of a launch.
pub struct Grid {
    pub blocks: [usize; 2],
    /// Of each block, like its shared memory.
    pub threads: usize,
    pub shared_bytes: usize,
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

    /// With `has_parts`, the text has many functions that can be compiled side by side. If the
    /// driver refuses that, the text is compiled whole, which is slower to finish.
    pub fn compile<const N: usize>(
        &self, ptx: &CStr, has_parts: bool, names: [&CStr; N],
    ) -> Result<[Function; N]> {
        let linked = (has_parts && start()? >= SPLITTING_DRIVER).then(|| self.link(ptx));
        let module = match linked {
            Some(Ok(module)) => module,
            // SAFETY: the text ends in a zero.
            _ => unsafe { self.load(ptx.as_ptr()) }?,
        };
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

    /// # Safety
    /// `image` is PTX that ends in a zero, or the linker's output.
    unsafe fn load(&self, image: *const c_char) -> Result<Handle> {
        let mut module = 0;
        // SAFETY: by the contract, and a context is current.
        unsafe { call!(cuModuleLoadData(&mut module => *mut Handle, image => *const c_char)) }?;
        Ok(module)
    }

    /// Compiles on all cores, which the driver only does on the way through its linker.
    fn link(&self, ptx: &CStr) -> Result<Handle> {
        let (mut option, mut n_threads) = (CU_JIT_SPLIT_COMPILE, 0);
        let (options, values) = (&raw mut option, &raw mut n_threads);
        let (mut linker, mut image, mut size) = (0, std::ptr::null(), 0);
        // SAFETY: the options outlive the linker, and its image is loaded before it is destroyed.
        unsafe {
            call!(cuLinkCreate_v2(
                1 => u32, options => *mut u32, values => *mut usize, &mut linker => *mut Handle
            ))?;
            let mut linked = || {
                call!(cuLinkAddData_v2(
                    linker => Handle, CU_JIT_INPUT_PTX => u32, ptx.as_ptr() => *const c_char,
                    ptx.count_bytes() + 1 => usize, c"kernel".as_ptr() => *const c_char,
                    1 => u32, options => *mut u32, values => *mut usize
                ))?;
                call!(cuLinkComplete(
                    linker => Handle, &mut image => *mut *const c_char, &mut size => *mut usize
                ))?;
                self.load(image)
            };
            let module = linked();
            call!(cuLinkDestroy(linker => Handle)).and(module)
        }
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

    /// Queues `function` on a grid.
    ///
    /// # Safety
    /// `function` belongs to this context, takes these 64-bit arguments, and stays within
    /// memory that is live until it has run.
    pub unsafe fn launch(
        &self, function: Function, Grid { blocks, threads, shared_bytes }: Grid,
        arguments: &mut [u64],
    ) -> Result<()> {
        let mut pointers: Vec<*mut c_void> =
            arguments.iter_mut().map(|argument| std::ptr::from_mut(argument).cast()).collect();
        // SAFETY: by the contract. The driver copies the arguments.
        unsafe {
            call!(cuLaunchKernel(
                function.0 => Handle,
                blocks[0] as u32 => u32, blocks[1] as u32 => u32, 1 => u32,
                threads as u32 => u32, 1 => u32, 1 => u32,
                shared_bytes as u32 => u32, self.handle => Handle,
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
