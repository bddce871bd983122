//! The CUDA driver, which cudarc loads when it is first called.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_void};
use std::marker::PhantomData;
use std::ptr::null_mut;

use cudarc::driver::result::{self, DriverError};
use cudarc::driver::sys::{self, CUresult};
use once_cell::race::OnceBox;

use crate::error::{Error, Result};

/// CUDA 11.0, the first that reads our PTX.
const OLDEST_DRIVER: i32 = 11_000;
const OLD_DRIVER: &str = "the NVIDIA driver is too old. Install one that supports CUDA 11 or later";

/// A pointer to device memory.
pub type Address = sys::CUdeviceptr;

impl From<DriverError> for Error {
    fn from(DriverError(code): DriverError) -> Self {
        let cause = match code {
            CUresult::CUDA_ERROR_OUT_OF_MEMORY => {
                "the GPU is out of memory. Pass fewer rows at a time, or keep JAX from claiming \
                 it with XLA_PYTHON_CLIENT_PREALLOCATE=false"
            }
            CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION => OLD_DRIVER,
            CUresult::CUDA_ERROR_SYSTEM_DRIVER_MISMATCH => {
                "libcuda and the NVIDIA kernel module differ in version. Reboot after an upgrade"
            }
            CUresult::CUDA_ERROR_STUB_LIBRARY => {
                "libcuda is the CUDA toolkit's stub. Take its folder out of LD_LIBRARY_PATH"
            }
            CUresult::CUDA_ERROR_JIT_COMPILER_NOT_FOUND => {
                "the NVIDIA driver's compiler, libnvidia-ptxjitcompiler, is not installed"
            }
            CUresult::CUDA_ERROR_NO_BINARY_FOR_GPU | CUresult::CUDA_ERROR_INVALID_PTX => {
                "the driver cannot compile our code, which needs compute capability 6.0 or later"
            }
            CUresult::CUDA_ERROR_NO_DEVICE | CUresult::CUDA_ERROR_INVALID_DEVICE => {
                "there is no such GPU"
            }
            CUresult::CUDA_ERROR_NOT_INITIALIZED => {
                "CUDA cannot run in a forked process. Start workers with `spawn`"
            }
            _ => "the CUDA driver refused a call",
        };
        Self::Device(format!("{cause} ({code:?})"))
    }
}

/// Loads the driver once, since looking for it searches the file system.
fn start() -> Result<()> {
    static STARTED: OnceBox<Result<()>> = OnceBox::new();
    STARTED.get_or_init(|| Box::new(load())).clone()
}

/// Makes sure that no later call panics in cudarc, for lack of the library or a symbol.
fn load() -> Result<()> {
    // SAFETY: loading the driver runs only its own initialisers.
    if !unsafe { sys::is_culib_present() } {
        return Err(Error::Device("no NVIDIA driver is installed (libcuda was not found)".into()));
    }
    let mut version = 0;
    // SAFETY: the pointer is to a local value.
    unsafe { sys::cuDriverGetVersion(&mut version) }.result()?;
    if version < OLDEST_DRIVER {
        return Err(Error::Device(format!("{OLD_DRIVER} (it reports {version})")));
    }
    Ok(result::init()?)
}

/// The context of a GPU, which lives as long as the process.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Context(usize);

impl Context {
    pub fn of_device(ordinal: i32) -> Result<(Self, String)> {
        start()?;
        let device = result::device::get(ordinal)?;
        // SAFETY: the device came from the driver. The context is never released.
        let context = unsafe { result::primary_ctx::retain(device) }?;
        Ok((Self(context as usize), result::device::get_name(device)?))
    }
}

/// A kernel in a module that is never unloaded, since a stream may still be running it.
#[derive(Clone, Copy)]
pub struct Function(usize);

/// A stream whose context is current on this thread until it is dropped.
pub struct Stream {
    pub context: Context,
    handle: sys::CUstream,
}

/// Device memory of our own.
pub struct Memory<'a>(pub Address, PhantomData<&'a Stream>);

impl Stream {
    /// The context's default stream.
    pub fn of(context: Context) -> Result<Self> {
        // SAFETY: a `Context` is live.
        unsafe { sys::cuCtxPushCurrent_v2(context.0 as _) }.result()?;
        Ok(Self { context, handle: null_mut() })
    }

    /// # Safety
    /// `handle` is a stream that outlives the result, in a context that is never destroyed.
    #[cfg(feature = "python")]
    pub unsafe fn borrowed(handle: *mut c_void) -> Result<Self> {
        start()?;
        let mut context = null_mut();
        // SAFETY: by the contract.
        unsafe { sys::cuStreamGetCtx(handle.cast(), &mut context) }.result()?;
        let mut stream = Self::of(Context(context as usize))?;
        stream.handle = handle.cast();
        Ok(stream)
    }

    pub fn compile<const N: usize>(&self, ptx: &CStr, names: [&CStr; N]) -> Result<[Function; N]> {
        // SAFETY: the text ends in a zero, and a context is current.
        let module = unsafe { result::module::load_data(ptx.as_ptr().cast()) }?;
        let mut functions = [Function(0); N];
        for (function, name) in functions.iter_mut().zip(names) {
            // SAFETY: the module is loaded.
            function.0 =
                unsafe { result::module::get_function(module, CString::from(name)) }? as usize;
        }
        Ok(functions)
    }

    /// Room for `length` numbers.
    pub fn allocate(&self, length: usize) -> Result<Memory<'_>> {
        // SAFETY: a context is current. The driver refuses a size of zero.
        Ok(Memory(unsafe { result::malloc_sync(length.max(1).saturating_mul(8)) }?, PhantomData))
    }

    /// # Safety
    /// `to` has room for the numbers.
    pub unsafe fn upload(&self, to: Address, numbers: &[f64]) -> Result<()> {
        if !numbers.is_empty() {
            // SAFETY: by the contract. The copy is over before the borrow is.
            unsafe { result::memcpy_htod_async(to, numbers, self.handle) }?;
        }
        self.wait()
    }

    /// # Safety
    /// `from` holds as many numbers.
    pub unsafe fn download(&self, from: Address, numbers: &mut [f64]) -> Result<()> {
        if !numbers.is_empty() {
            // SAFETY: by the contract. The copy is over before the borrow is.
            unsafe { result::memcpy_dtoh_async(numbers, from, self.handle) }?;
        }
        self.wait()
    }

    fn wait(&self) -> Result<()> {
        // SAFETY: the stream is live.
        Ok(unsafe { result::stream::synchronize(self.handle) }?)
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
        let (grid, block) = ((blocks as u32, 1, 1), (threads as u32, 1, 1));
        // SAFETY: by the contract. The driver copies the arguments.
        Ok(unsafe {
            result::launch_kernel(function.0 as _, grid, block, 0, self.handle, &mut pointers)
        }?)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: undoes the push in `Stream::of`, on the same thread, as this is not `Send`.
        unsafe { sys::cuCtxPopCurrent_v2(&mut null_mut()) };
    }
}

impl Drop for Memory<'_> {
    fn drop(&mut self) {
        // SAFETY: the memory is ours, and the driver waits for kernels that use it. An error
        // here has already been returned by the call that caused it.
        let _ = unsafe { result::free_sync(self.0) };
    }
}
