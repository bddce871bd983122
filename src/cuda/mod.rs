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

use std::sync::PoisonError;

use crate::batch::{Backend, Buffers, Resident, Signature, Tiles};
use crate::error::Result;
use crate::operands::width;
pub use code::Code;
pub use driver::{Address, Context, Stream};
use driver::{Function, Memory};
use ptx::WARP;

/// A launch of `fold` divides the number of running sums by this.
const FOLD: usize = 32;

/// Like [`Buffers`], in device memory.
pub struct DeviceBuffers<'a> {
    pub n_rows: usize,
    pub inputs: &'a [Address],
    pub outputs: &'a [Address],
    /// As much as the call's threads need.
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
                launcher.with_copies(&[], &mut vec![], buffers)
            })
        })?;
        Ok(launcher)
    }

    /// # Safety
    /// The buffers have the lengths of the kernel's signature, and live until it has run. The
    /// scratch memory is enough for `count` threads.
    unsafe fn launch(
        &self, DeviceBuffers { n_rows, inputs, outputs, scratch }: DeviceBuffers, mut count: usize,
    ) -> Result<()> {
        let arguments = |first: usize, second: usize| {
            [&[scratch, first as u64, second as u64], inputs, outputs].concat()
        };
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

    /// Runs on `resident` inputs and on buffers in host memory, which together fit the signature.
    ///
    /// `memory` holds the allocations of the call before, and then those of this one. The scratch
    /// memory is the largest that the card has room for.
    fn with_copies(
        &self, resident: &[Address], memory: &mut Vec<Memory>,
        Buffers { n_rows, inputs, outputs }: Buffers,
    ) -> Result<()> {
        let lengths =
            inputs.iter().map(|input| input.len()).chain(outputs.iter().map(|output| output.len()));
        let lengths: Vec<_> = lengths.collect();
        let mut choices = self.code.choices(n_rows);
        let reused = memory.split_last().and_then(|(scratch, others)| {
            let fits = others.iter().map(|own| own.length).eq(lengths.iter().copied());
            choices.clone().find(|&(_, length)| fits && length == scratch.length)
        });
        let count = match reused {
            Some((count, _)) => count,
            None => {
                memory.clear();
                let mut own: Vec<_> = lengths
                    .iter()
                    .map(|&length| self.stream.allocate(length))
                    .collect::<Result<_>>()?;
                let allocate =
                    |(count, length)| self.stream.allocate(length).map(|scratch| (count, scratch));
                let first = allocate(choices.next().expect("one warp is always a choice"));
                let (count, scratch) =
                    choices.fold(first, |found, fewer| found.or_else(|_| allocate(fewer)))?;
                own.push(scratch);
                *memory = own;
                count
            }
        };
        let addresses: Vec<_> = memory.iter().map(|memory| memory.address).collect();
        let (from, to) = addresses[..lengths.len()].split_at(inputs.len());
        let (all, scratch) = ([resident, from].concat(), addresses[lengths.len()]);
        // SAFETY: each allocation has its buffer's length, and outlives the downloads.
        unsafe {
            from.iter()
                .zip(inputs)
                .try_for_each(|(&address, input)| self.stream.upload(address, input))?;
            self.launch(DeviceBuffers { n_rows, inputs: &all, outputs: to, scratch }, count)?;
            to.iter()
                .zip(outputs)
                .try_for_each(|(&address, output)| self.stream.download(address, output))
        }
    }
}

/// What stays on the card for a [`Resident`].
struct Kept {
    /// Each operand, row by row.
    data: Vec<Memory>,
    last_call: Vec<Memory>,
}

impl Kept {
    fn new(stream: &Stream, resident: &Resident) -> Result<Self> {
        let upload = |numbers: Vec<f64>| {
            let memory = stream.allocate(numbers.len())?;
            // SAFETY: it has this length.
            unsafe { stream.upload(memory.address, &numbers) }.map(|()| memory)
        };
        Ok(Self {
            data: resident.rows().into_iter().map(upload).collect::<Result<_>>()?,
            last_call: vec![],
        })
    }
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
        let Some(Tiles { whole, widths, first_row, .. }) = resident else {
            return launcher.with_copies(&[], &mut vec![], buffers);
        };
        // Host calls all use one device. Those on the same data take turns.
        let mut kept = whole.on_device.lock().unwrap_or_else(PoisonError::into_inner);
        if kept.is_none() {
            *kept = Some(Box::new(Kept::new(&stream, whole)?));
        }
        let Kept { data, last_call } =
            kept.as_mut().and_then(|kept| kept.downcast_mut()).expect("it has been set");
        let start =
            |(memory, width): (&Memory, &usize)| memory.address + (8 * first_row * width) as u64;
        launcher.with_copies(
            &data.iter().zip(widths).map(start).collect::<Vec<_>>(),
            last_call,
            buffers,
        )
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
            let (count, _) = code.modest(buffers.n_rows);
            // SAFETY: by the contract.
            return unsafe { launcher.launch(buffers, count) };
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
