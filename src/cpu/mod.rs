//! Runs a kernel over the rows of a batch, on SIMD lanes and threads.
//!
//! A *tile* is one row for each lane, and a *chunk* is a run of tiles that one thread does.
//! The chunks depend on the kernel and the number of rows alone, and their sums are added
//! in order, so the bits do not depend on the number of threads.

mod hints;
mod instruction_set;
mod tile;
mod worker;

use std::ops::Range;
use std::sync::{Arc, Mutex};

use crate::batch::{Backend, Buffers, Kernel, Signature, Tiles};
use crate::error::Result;
use crate::memory::zeros;
use crate::operands::{Operand, width};
use crate::slices::take_mut;
use crate::threads;
pub use instruction_set::InstructionSet;
use tile::Tile;
use worker::{Chunk, Inputs, Worker};

/// The least work in a chunk, in operations on tiles. About 3 µs.
const CHUNK_COST: usize = 6_000;
/// The work that pays for waking one more thread.
const THREAD_COST: usize = 15_000;
/// Moving a number between its row and its lane costs about this many operations.
const COST_PER_MOVE: usize = 3;
/// Emptying a running sum costs about this many operations, times what it may add.
const COST_PER_SUM: usize = 200;
const MAX_CHUNKS: usize = 256;
/// With many sums there are fewer chunks, so that their partial sums stay below this.
const MAX_PARTIAL_SUMS: usize = 1 << 20;
/// Adding this many partial sums pays for one more thread.
const SUMS_PER_THREAD: usize = 1 << 14;

pub struct OnCpu<K> {
    kernel: Arc<K>,
    signature: Signature,
    set: InstructionSet,
    /// Names this kernel's workers, for as long as it lives.
    token: Arc<()>,
}

impl<K: Kernel> OnCpu<K> {
    pub fn new(kernel: Arc<K>, set: InstructionSet) -> Self {
        Self { signature: kernel.signature(), kernel, set, token: Arc::default() }
    }
}

impl<K: Kernel> Backend for OnCpu<K> {
    fn run(&self, resident: Option<Tiles>, buffers: Buffers) -> Result<()> {
        instruction_set::with_zero!(self.set, zero => run_tiles(self, zero, resident, buffers));
        Ok(())
    }
}

impl InstructionSet {
    /// The number of rows in a tile.
    pub fn lanes(self) -> usize {
        fn lanes<T: Tile>(_: T) -> usize {
            T::LANES
        }
        instruction_set::with_zero!(self, zero => lanes(zero))
    }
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

fn run_tiles<K: Kernel, T: Tile>(
    on: &OnCpu<K>, zero: T, resident: Option<Tiles>, buffers: Buffers,
) {
    let (OnCpu { kernel, signature, token, .. }, Buffers { n_rows, inputs, outputs }) =
        (on, buffers);
    assert!(
        resident.is_none_or(|tiles| tiles.lanes == T::LANES),
        "a process has one instruction set"
    );
    let (mut shared, mut row_inputs) = (Vec::new(), Inputs { resident, rows: Vec::new() });
    for (&input, operand) in
        inputs.iter().zip(&signature.inputs[signature.inputs.len() - inputs.len()..])
    {
        match operand.per_row {
            true => row_inputs.rows.push((operand.width, input)),
            false => shared.extend_from_slice(input),
        }
    }
    let (row_outputs, sum_outputs): (Vec<_>, Vec<_>) = outputs
        .iter_mut()
        .map(|output| &mut **output)
        .zip(&signature.outputs)
        .partition(|(_, operand)| operand.per_row);
    let (mut row_outputs, row_operands): (Vec<&mut [f64]>, Vec<&Operand>) =
        row_outputs.into_iter().unzip();

    row_outputs.iter_mut().for_each(|output| hints::prefer_huge_pages(output));

    let n_sums = width(&signature.outputs, false);
    let n_moved = width(&signature.inputs, true) + width(&signature.outputs, true);
    let cost = (signature.cost + COST_PER_MOVE * n_moved).max(1);
    let ranges = chunk_rows(n_rows, T::LANES, cost, n_sums);
    let mut partial_sums = vec![vec![]; ranges.len()];
    let chunks: Vec<_> = ranges
        .into_iter()
        .zip(&mut partial_sums)
        .map(|(rows, sums)| {
            let parts = row_outputs.iter_mut().zip(&row_operands);
            let outputs =
                parts.map(|(output, operand)| take_mut(output, operand.len(rows.len()))).collect();
            Chunk { rows, outputs, sums }
        })
        .collect();

    let wanted = (cost.saturating_mul(n_rows / T::LANES) / THREAD_COST).min(chunks.len());
    let chunks = Mutex::new(chunks.into_iter());
    let new_worker = || Worker::get(&**kernel, signature, token, zero, &shared);
    let keep = |worker: Box<Worker<K, T>>| _ = resident.map(|_| worker.keep(token));
    let work = |is_from_front: bool| {
        let next = || {
            let mut chunks = chunks.lock().expect("nothing panics under this lock");
            if is_from_front { chunks.next() } else { chunks.next_back() }
        };
        let mut worker = None;
        while let Some(chunk) = next() {
            worker.get_or_insert_with(new_worker).run(kernel, &row_inputs, chunk);
        }
        worker
    };
    // From opposite ends, two threads meet the same rows in each call, still in cache. But resident
    // rows are sorted by their work, and the longest should start first.
    let help = || work(resident.is_some()).into_iter().for_each(keep);
    let mut worker = threads::share(wanted, &help, || work(true));
    drop(chunks);

    let sums = sum_outputs.into_iter().flat_map(|(output, _)| output);
    if n_sums > 0 && n_rows > 0 {
        let found = worker.get_or_insert_with(new_worker).finish(kernel, &add_up(&partial_sums));
        sums.zip(found).for_each(|(sum, found)| *sum = found);
    } else {
        sums.for_each(|sum| *sum = 0.0);
    }
    worker.into_iter().for_each(keep);
}

/// Each total is added in the chunks' order.
fn add_up(partial_sums: &[Vec<f64>]) -> Vec<f64> {
    const BLOCK: usize = 128;
    let mut totals = zeros(partial_sums[0].len());
    let wanted = partial_sums.len() * totals.len() / SUMS_PER_THREAD;
    let blocks = Mutex::new(totals.chunks_mut(BLOCK).enumerate());
    let next = || blocks.lock().expect("nothing panics under this lock").next();
    let add = || {
        while let Some((block, totals)) = next() {
            for sums in partial_sums {
                totals
                    .iter_mut()
                    .zip(&sums[block * BLOCK..])
                    .for_each(|(total, sum)| *total += sum);
            }
        }
    };
    threads::share(wanted, &add, add);
    totals
}
