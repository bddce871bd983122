//! Launches a compiled kernel, on buffers on the card or on copies of the host's.
#![allow(unsafe_code)]

use super::driver::{Address, Function, Grid, Memory, Stream};
use super::ptx::WARP;
use super::{Code, OnGpu, check};
use crate::batch::{Buffers, Signature};
use crate::error::Result;
use crate::operands::width;

/// The calls of one launch.
pub struct Job<'a> {
    pub n_rows: usize,
    pub n_vectors: usize,
    /// For each vector.
    pub n_blocks: usize,
    /// The inputs and then the outputs, each with the bytes from one vector's to the next.
    pub operands: &'a [(Address, usize)],
    pub scratch: Address,
}

/// A kernel that is ready to run on a stream.
pub struct Launcher<'a> {
    stream: &'a Stream,
    signature: &'a Signature,
    pub code: &'a Code,
    rows: Function,
    fold: Function,
}

/// Memory on the card, which serves one call after another.
#[derive(Default)]
pub struct Room {
    buffers: Vec<Option<Memory>>,
    scratch: Option<Memory>,
    /// The most blocks in a launch, once the card has had no room for more.
    limit: Option<usize>,
}

/// The address of at least `length` numbers.
fn reserve(stream: &Stream, kept: &mut Option<Memory>, length: usize) -> Result<Address> {
    let memory = kept.take().filter(|memory| memory.length >= length);
    Ok(kept.insert(memory.map_or_else(|| stream.allocate(length), Ok)?).address)
}

impl<'a> Launcher<'a> {
    /// Compiles once for each context. `first_rows` gives the inputs of that many rows.
    pub fn new(
        stream: &'a Stream, &OnGpu { signature, cpu, .. }: &OnGpu<'a>, code: &'a Code,
        n_rows: usize, first_rows: impl FnOnce(usize) -> Result<Vec<Vec<f64>>>,
    ) -> Result<Self> {
        let module = code.modules.of(stream.context);
        let [rows, fold] = module.functions(stream, code)?;
        let launcher = Self { stream, signature, code, rows, fold };
        module.check(|| {
            let n_rows = n_rows.min(check::ROWS);
            check::against_cpu(signature, cpu, n_rows, &first_rows(n_rows)?, |buffers| {
                launcher.with_copies(&[], &mut Room::default(), 1, buffers)
            })
        })?;
        Ok(launcher)
    }

    /// # Safety
    /// For each vector, the operands have the lengths of the kernel's signature. The scratch memory
    /// is enough for all blocks. Both live until the kernel has run.
    pub unsafe fn launch(&self, job: Job) -> Result<()> {
        let Job { n_rows, n_vectors, n_blocks, operands, scratch } = job;
        let mut arguments = vec![scratch, n_rows as u64, n_blocks as u64];
        arguments.extend(operands.iter().flat_map(|&(address, stride)| [address, stride as u64]));
        let (threads, shared_bytes) = self.code.block(n_blocks * n_vectors);
        let grid = Grid { blocks: [n_blocks, n_vectors], threads, shared_bytes };
        // SAFETY: each block stays within its slots, its rows and its shared memory.
        unsafe { self.stream.launch(self.rows, grid, &mut arguments) }?;
        let n_sums = width(&self.signature.outputs, false);
        if n_sums > 0 {
            let grid = Grid { blocks: [n_sums, n_vectors], threads: WARP, shared_bytes: 0 };
            // SAFETY: it reads the sums of all blocks, and writes the shared outputs.
            unsafe { self.stream.launch(self.fold, grid, &mut arguments) }?;
        }
        Ok(())
    }

    /// Runs on `resident` inputs, which all vectors share, and on buffers in host memory, which hold
    /// one vector after the other. Together they fit the signature.
    pub fn with_copies(
        &self, resident: &[Address], room: &mut Room, n_vectors: usize,
        Buffers { n_rows, inputs, outputs }: Buffers,
    ) -> Result<()> {
        let lengths =
            inputs.iter().map(|input| input.len()).chain(outputs.iter().map(|output| output.len()));
        let mut operands: Vec<_> = resident.iter().map(|&address| (address, 0)).collect();
        room.buffers.resize_with(room.buffers.len().max(inputs.len() + outputs.len()), || None);
        for (length, kept) in lengths.zip(&mut room.buffers) {
            operands.push((reserve(self.stream, kept, length)?, 8 * length / n_vectors));
        }
        let (n_blocks, at_once, scratch) = self.fit_into(room, n_rows, n_vectors)?;
        let (from, to) = operands[resident.len()..].split_at(inputs.len());
        for (&(address, _), input) in from.iter().zip(inputs) {
            // SAFETY: it has been reserved with this length.
            unsafe { self.stream.upload(address, input) }?;
        }
        for first in (0..n_vectors).step_by(at_once) {
            let moved =
                |&(address, stride): &(Address, usize)| (address + (first * stride) as u64, stride);
            let operands = &operands.iter().map(moved).collect::<Vec<_>>();
            let n_vectors = at_once.min(n_vectors - first);
            // SAFETY: `room` has all of these vectors, and outlives the downloads.
            unsafe { self.launch(Job { n_rows, n_vectors, n_blocks, operands, scratch }) }?;
        }
        // SAFETY: each has been reserved with this length.
        let download = |(&(address, _), output): (&(Address, usize), &mut &mut [f64])| unsafe {
            self.stream.download(address, output)
        };
        to.iter().zip(outputs).try_for_each(download)
    }

    /// The blocks for each vector, the vectors in a launch, and their scratch memory. It fills the
    /// card, and is halved while there is no room. A vector's blocks are the last to go, as they set
    /// the order of its sums.
    fn fit_into(
        &self, room: &mut Room, n_rows: usize, n_vectors: usize,
    ) -> Result<(usize, usize, Address)> {
        loop {
            let most = self.code.most_blocks().min(room.limit.unwrap_or(usize::MAX));
            let n_blocks = Code::n_blocks(n_rows, most);
            let at_once = n_vectors.min(most / n_blocks);
            let length = self.code.scratch_length(n_blocks * at_once);
            match reserve(self.stream, &mut room.scratch, length) {
                Ok(scratch) => return Ok((n_blocks, at_once, scratch)),
                Err(error) if n_blocks * at_once == 1 => {
                    room.limit = None;
                    return Err(error);
                }
                Err(_) if at_once > 1 => room.limit = Some(n_blocks * (at_once / 2)),
                Err(_) => room.limit = Some(n_blocks / 2),
            }
        }
    }
}
