//! Runs a kernel over the rows of a batch, on SIMD lanes and threads.
//!
//! A *tile* is one row for each lane, and a *chunk* is a run of tiles that one thread does.
//! The chunks depend on the kernel and the number of rows alone, and their sums are added
//! in order, so the bits do not depend on the number of threads.

mod hints;
mod instruction_set;
mod threads;
mod tile;

use std::ops::Range;
use std::sync::Mutex;

use crate::interrupt;
use crate::kernel::{Kernel, Operand, Signature, width};
use crate::memory::filled;
use crate::real::enter;
use crate::runner::Buffers;
use crate::slices::{take, take_mut};
pub use instruction_set::InstructionSet;
pub use threads::n_threads;
use tile::Tile;

/// The least work in a chunk, in operations on tiles. About 3 µs.
const CHUNK_COST: usize = 6_000;
/// The work that pays for waking one more thread.
const THREAD_COST: usize = 15_000;
/// Moving a number between its row and its lane costs about this many operations.
const COST_PER_MOVE: usize = 3;
/// Emptying a running sum costs about this many operations, times what it may add.
const COST_PER_SUM: usize = 400;
/// The work between two looks at whether the call has been interrupted. About 1 ms.
const INTERRUPT_COST: usize = 2_000_000;
const MAX_CHUNKS: usize = 256;
/// With many sums there are fewer chunks, so that their partial sums stay below this.
const MAX_PARTIAL_SUMS: usize = 1 << 19;

struct Chunk<'a> {
    rows: Range<usize>,
    /// This chunk's part of each per-row output.
    outputs: Vec<&'a mut [f64]>,
    sums: &'a mut [f64],
}

pub fn run<K: Kernel>(kernel: &K, signature: &Signature, set: InstructionSet, buffers: Buffers) {
    instruction_set::with_zero!(set, zero => run_tiles(kernel, signature, zero, buffers))
}

/// The rows of each chunk. A last tile that is not full is a chunk of its own, so that
/// its spare lanes can be left out of the sums.
fn chunk_rows(n_rows: usize, lanes: usize, cost: usize, n_sums: usize) -> Vec<Range<usize>> {
    let (n_tiles, full) = (n_rows / lanes, n_rows - n_rows % lanes);
    let most = (MAX_PARTIAL_SUMS / n_sums.max(1)).clamp(8, MAX_CHUNKS);
    let tiles = CHUNK_COST.max(COST_PER_SUM * n_sums).div_ceil(cost).max(n_tiles.div_ceil(most));
    let starts = (0..full).step_by(tiles * lanes);
    let whole = starts.map(|start| start..full.min(start + tiles * lanes));
    whole.chain((full < n_rows).then_some(full..n_rows)).collect()
}

fn run_tiles<K: Kernel, T: Tile>(kernel: &K, signature: &Signature, zero: T, buffers: Buffers) {
    let Buffers { n_rows, inputs, outputs } = buffers;
    let (mut shared, mut row_inputs) = (Vec::new(), Vec::new());
    for (&input, operand) in inputs.iter().zip(&signature.inputs) {
        match operand.per_row {
            true => row_inputs.push((operand.width, input)),
            false => shared.extend_from_slice(input),
        }
    }
    let (row_outputs, sum_outputs): (Vec<_>, Vec<_>) = outputs
        .iter_mut()
        .map(|output| &mut **output)
        .zip(&signature.outputs)
        .partition(|(_, operand)| operand.per_row);
    let (mut row_outputs, row_operands): (Vec<&mut [f64]>, Vec<Operand>) =
        row_outputs.into_iter().unzip();

    row_outputs.iter_mut().for_each(|output| hints::prefer_huge_pages(output));

    let n_sums = width(&signature.outputs, false);
    let n_moved = width(&signature.inputs, true) + width(&signature.outputs, true);
    let cost = (signature.cost + COST_PER_MOVE * n_moved).max(1);
    let ranges = chunk_rows(n_rows, T::LANES, cost, n_sums);
    let mut partial_sums = filled(0.0, ranges.len() * n_sums);
    let mut rest = &mut partial_sums[..];
    let chunks: Vec<_> = ranges
        .into_iter()
        .map(|rows| {
            let parts = row_outputs.iter_mut().zip(&row_operands);
            let outputs =
                parts.map(|(output, operand)| take_mut(output, operand.len(rows.len()))).collect();
            Chunk { rows, outputs, sums: take_mut(&mut rest, n_sums) }
        })
        .collect();

    let wanted = (cost.saturating_mul(n_rows / T::LANES) / THREAD_COST).min(chunks.len());
    let chunks = Mutex::new(chunks.into_iter());
    threads::share(wanted, &|is_caller| {
        // From opposite ends, two threads meet the same rows in each call, still in cache.
        let next = || {
            let mut chunks = chunks.lock().expect("nothing panics under this lock");
            if is_caller { chunks.next() } else { chunks.next_back() }
        };
        let mut worker = None;
        while let Some(chunk) = next() {
            worker
                .get_or_insert_with(|| Worker::new(kernel, signature, zero, &shared))
                .run(&row_inputs, chunk);
        }
    });
    drop(chunks);

    let mut start = 0;
    for (output, operand) in sum_outputs {
        output.fill(0.0);
        for sums in partial_sums.chunks(n_sums.max(1)) {
            output.iter_mut().zip(&sums[start..]).for_each(|(total, sum)| *total += sum);
        }
        start += operand.width;
    }
}

/// One thread's scratch memory.
struct Worker<'a, K: Kernel, T: Tile> {
    kernel: &'a K,
    work: K::Work<T>,
    zero: T,
    inputs: Vec<T>,
    outputs: Vec<T>,
    sums: Vec<T>,
    cost: usize,
    /// The work since the last look at whether the call has been interrupted.
    unchecked: usize,
}

impl<'a, K: Kernel, T: Tile> Worker<'a, K, T> {
    fn new(kernel: &'a K, signature: &Signature, zero: T, shared: &[f64]) -> Self {
        Self {
            kernel,
            work: kernel.prepare(zero, shared),
            zero,
            inputs: filled(zero, width(&signature.inputs, true)),
            outputs: filled(zero, width(&signature.outputs, true)),
            sums: filled(zero, width(&signature.outputs, false)),
            cost: signature.cost.max(1),
            unchecked: 0,
        }
    }

    fn run(&mut self, inputs: &[(usize, &[f64])], mut chunk: Chunk) {
        let count = chunk.rows.len().min(T::LANES);
        let widths: Vec<_> =
            chunk.outputs.iter().map(|output| output.len() / chunk.rows.len()).collect();
        for row in chunk.rows.clone().step_by(T::LANES) {
            self.unchecked += self.cost;
            if self.unchecked >= INTERRUPT_COST {
                self.unchecked = 0;
                interrupt::check();
            }
            let mut tiles = &mut self.inputs[..];
            for &(width, input) in inputs {
                self.zero.load(take_mut(&mut tiles, width), &input[row * width..], count);
            }
            self.kernel.row(&mut self.work, &self.inputs, &mut self.outputs);
            let mut tiles = &self.outputs[..];
            for (output, &width) in chunk.outputs.iter_mut().zip(&widths) {
                self.zero.store(
                    take(&mut tiles, width),
                    &mut output[(row - chunk.rows.start) * width..],
                    count,
                );
            }
        }
        if !self.sums.is_empty() {
            self.kernel.drain(&mut self.work, &mut self.sums);
            enter!(
                self.zero,
                for (sum, lanes) in chunk.sums.iter_mut().zip(&self.sums) {
                    *sum = lanes.total(count);
                }
            )
        }
    }
}
