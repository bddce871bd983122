//! Runs a kernel on an NVIDIA GPU.
//!
//! The kernel's generic code is recorded, cut into a [`plan`] and printed as [`ptx`], which
//! the driver compiles. A kernel that has no GPU [`Code`] runs on the CPU.
#![allow(unsafe_code)]

mod calls;
mod check;
mod code;
mod driver;
mod kept;
mod launcher;
mod module;
mod plan;
mod ptx;

use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::batch::{Backend, Buffers, Signature, Tiles};
use crate::error::Result;
pub use code::Code;
pub use driver::{Address, Context, Stream};
use kept::Kept;
use launcher::{Launcher, Room};

/// An interrupt may unwind through a lock. It leaves nothing behind it half changed.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Like [`Buffers`], in device memory.
#[cfg(feature = "python")]
pub struct DeviceBuffers<'a> {
    pub n_rows: usize,
    pub inputs: &'a [Address],
    pub outputs: &'a [Address],
    /// As much as [`Code::modest_blocks`] need.
    pub scratch: Address,
}

/// A kernel on one GPU.
pub struct OnGpu<'a> {
    pub context: Context,
    pub signature: &'a Signature,
    pub code: Option<&'a Code>,
    /// Checks the code at its first use, or runs the kernel if there is none.
    pub cpu: &'a dyn Backend,
}

impl Backend for OnGpu<'_> {
    fn run(&self, resident: Option<Tiles>, buffers: Buffers) -> Result<()> {
        let Some(code) = self.code else { return self.cpu.run(resident, buffers) };
        let first_rows = |n_rows| {
            let mut rows = resident.map_or(vec![], |tiles| tiles.rows(n_rows));
            let others = buffers.inputs.iter().zip(&self.signature.inputs[rows.len()..]);
            rows.extend(others.map(|(input, operand)| input[..operand.len(n_rows)].to_vec()));
            Ok(rows)
        };
        let stream = Stream::of(self.context)?;
        let launcher = Launcher::new(&stream, self, code, buffers.n_rows, first_rows)?;
        let Some(tiles) = resident else {
            return launcher.with_copies(&[], &mut Room::default(), 1, buffers);
        };
        // A sample only ever meets one GPU.
        let upload = || Kept::new(&stream, tiles.whole).map(|kept| Box::new(kept) as Box<_>);
        let kept = tiles.whole.on_device.get_or_try_init(upload)?;
        kept.downcast_ref::<Kept>().expect("it is ours").run(&launcher, tiles, buffers)
    }
}

#[cfg(feature = "python")]
impl OnGpu<'_> {
    /// Queues the kernel. It only waits for the stream at first use, or to run on the CPU.
    ///
    /// # Safety
    /// The buffers have the lengths of the kernel's signature, and live until it has run.
    pub unsafe fn run_in_place(&self, stream: &Stream, buffers: DeviceBuffers) -> Result<()> {
        let first_rows = |n_rows| {
            let download = |(&address, operand): (&Address, &crate::operands::Operand)| {
                let mut numbers = crate::memory::zeros(operand.len(n_rows));
                // SAFETY: the buffer has at least these rows.
                unsafe { stream.download(address, &mut numbers) }.map(|()| numbers)
            };
            buffers
                .inputs
                .iter()
                .zip(&self.signature.inputs)
                .map(download)
                .collect::<Result<Vec<_>>>()
        };
        if let Some(code) = self.code {
            let launcher = Launcher::new(stream, self, code, buffers.n_rows, first_rows)?;
            let DeviceBuffers { n_rows, inputs, outputs, scratch } = buffers;
            let operands: &Vec<_> = &inputs.iter().chain(outputs).map(|&at| (at, 0)).collect();
            let n_blocks = code.modest_blocks(n_rows);
            let job = launcher::Job { n_rows, n_vectors: 1, n_blocks, operands, scratch };
            // SAFETY: by the contract.
            return unsafe { launcher.launch(job) };
        }
        let inputs = first_rows(buffers.n_rows)?;
        let inputs: Vec<_> = inputs.iter().map(Vec::as_slice).collect();
        let on_cpu = |buffers: Buffers| self.cpu.run(None, buffers);
        let outputs = self.signature.outputs_of(buffers.n_rows, &inputs, on_cpu)?;
        // SAFETY: both have the signature's lengths.
        let upload = |(&address, output): (_, &Vec<f64>)| unsafe { stream.upload(address, output) };
        buffers.outputs.iter().zip(&outputs).try_for_each(upload)
    }
}
