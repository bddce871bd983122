//! Runs a kernel on an NVIDIA GPU.
//!
//! The kernel's generic code is recorded, cut into [`stretches`] and printed as [`ptx`], which
//! the driver compiles. A kernel that has no GPU [`Code`] runs on the CPU.
#![allow(unsafe_code)]

mod calls;
mod check;
mod code;
mod driver;
mod module;
mod ptx;
mod stretches;

use crate::batch::{Backend, Buffers, Signature, Tiles};
use crate::error::Result;
use crate::operands::{Operand, width};
pub use code::Code;
use driver::Function;
pub use driver::{Address, Context, Stream};
use ptx::WARP;

/// A launch of `fold` divides the number of running sums by this.
const FOLD: usize = 32;

/// Like [`Buffers`], in device memory.
pub struct DeviceBuffers<'a> {
    pub n_rows: usize,
    pub inputs: &'a [Address],
    pub outputs: &'a [Address],
    /// [`Code::scratch_length`] numbers.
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

/// A kernel that is ready to run on a stream.
struct Launcher<'a> {
    stream: &'a Stream,
    signature: &'a Signature,
    code: &'a Code,
    rows: Function,
    fold: Function,
}

impl<'a> Launcher<'a> {
    /// Compiles once for each context. `first_rows` gives the inputs of that many rows.
    fn new(
        stream: &'a Stream, &OnGpu { signature, cpu, .. }: &OnGpu<'a>, code: &'a Code,
        n_rows: usize, first_rows: impl FnOnce(usize) -> Result<Vec<Vec<f64>>>,
    ) -> Result<Self> {
        let module = code.modules.of(stream.context);
        let [rows, fold] = module.functions(stream, &code.ptx)?;
        let launcher = Self { stream, signature, code, rows, fold };
        module.check(|| {
            let n_rows = n_rows.min(check::ROWS);
            check::against_cpu(signature, cpu, n_rows, &first_rows(n_rows)?, |buffers| {
                launcher.with_copies(buffers)
            })
        })?;
        Ok(launcher)
    }

    /// # Safety
    /// The buffers have the lengths of the kernel's signature, and live until it has run.
    unsafe fn launch(
        &self, DeviceBuffers { n_rows, inputs, outputs, scratch }: DeviceBuffers,
    ) -> Result<()> {
        let arguments = |first: usize, second: usize| {
            [&[scratch, first as u64, second as u64], inputs, outputs].concat()
        };
        let mut count = self.code.n_threads(n_rows);
        // SAFETY: each thread stays within its slots and its rows. With one warp to a block,
        // a small sample spreads over the whole card.
        unsafe {
            self.stream.launch(self.rows, (count / WARP, WARP), &mut arguments(n_rows, count))
        }?;
        let n_sums = width(&self.signature.outputs, false);
        while n_sums > 0 && count > 1 {
            let kept = count.div_ceil(FOLD);
            let blocks = (n_sums * kept).div_ceil(WARP);
            // SAFETY: it reads the sums of `count` threads, and writes the shared outputs.
            unsafe { self.stream.launch(self.fold, (blocks, WARP), &mut arguments(count, kept)) }?;
            count = kept;
        }
        Ok(())
    }

    /// Runs on buffers in host memory, which fit the signature.
    fn with_copies(&self, Buffers { n_rows, inputs, outputs }: Buffers) -> Result<()> {
        let lengths =
            inputs.iter().map(|input| input.len()).chain(outputs.iter().map(|output| output.len()));
        let memory: Vec<_> =
            lengths.map(|length| self.stream.allocate(length)).collect::<Result<_>>()?;
        let scratch = self.stream.allocate(self.code.scratch_length(n_rows))?;
        let addresses: Vec<_> = memory.iter().map(|memory| memory.0).collect();
        let (from, to) = addresses.split_at(inputs.len());
        // SAFETY: each allocation has its buffer's length, and outlives the downloads.
        unsafe {
            from.iter()
                .zip(inputs)
                .try_for_each(|(&address, input)| self.stream.upload(address, input))?;
            self.launch(DeviceBuffers { n_rows, inputs: from, outputs: to, scratch: scratch.0 })?;
            to.iter()
                .zip(outputs)
                .try_for_each(|(&address, output)| self.stream.download(address, output))
        }
    }
}

impl Backend for OnGpu<'_> {
    fn run(&self, resident: Option<Tiles>, buffers: Buffers) -> Result<()> {
        let Some(code) = self.code else { return self.cpu.run(resident, buffers) };
        let Buffers { n_rows, inputs, outputs } = buffers;
        let data = resident.map_or(vec![], |tiles| tiles.rows(n_rows));
        let inputs: Vec<_> = data.iter().map(Vec::as_slice).chain(inputs.iter().copied()).collect();
        let first_rows = |n_rows| {
            let part =
                |(input, operand): (&&[f64], &Operand)| input[..operand.len(n_rows)].to_vec();
            Ok(inputs.iter().zip(&self.signature.inputs).map(part).collect())
        };
        Launcher::new(&Stream::of(self.context)?, self, code, n_rows, first_rows)?
            .with_copies(Buffers { n_rows, inputs: &inputs, outputs })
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
            let download = |(&address, operand): (&Address, &Operand)| {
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
            // SAFETY: by the contract.
            return unsafe { launcher.launch(buffers) };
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
