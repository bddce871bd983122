//! One thread's scratch memory, and its way through a chunk of rows.

use std::any::Any;
use std::cell::RefCell;
use std::ops::Range;
use std::sync::{Arc, Weak};

use super::tile::Tile;
use crate::batch::{Kernel, Signature, Tiles};
use crate::interrupt;
use crate::memory::{filled, reserve};
use crate::operands::width;
use crate::real::enter;
use crate::slices::{take, take_mut};

/// The work between two looks at whether the call has been interrupted. About 1 ms.
const INTERRUPT_COST: usize = 2_000_000;
/// How many workers a thread keeps between calls. A fit takes turns with three passes.
const KEPT_WORKERS: usize = 4;

/// A kernel's token, and its worker.
type Kept = (Weak<()>, Box<dyn Any>);

thread_local! {
    /// Each with the token of its kernel. The latest is last.
    static KEPT: RefCell<Vec<Kept>> = RefCell::default();
}

pub struct Chunk<'a> {
    pub rows: Range<usize>,
    /// This chunk's part of each per-row output.
    pub outputs: Vec<&'a mut [f64]>,
    pub sums: &'a mut Vec<f64>,
}

/// The per-row inputs of a call.
pub struct Inputs<'a> {
    pub resident: Option<Tiles<'a>>,
    /// The others, with their widths.
    pub rows: Vec<(usize, &'a [f64])>,
}

pub struct Worker<K: Kernel, T: Tile> {
    work: K::Work<T>,
    zero: T,
    inputs: Vec<T>,
    /// Room for a tile of picked rows.
    gathered: Vec<f64>,
    outputs: Vec<T>,
    sums: Vec<T>,
    /// How many numbers the last chunk has collected.
    n_totals: usize,
    cost: usize,
    /// The work since the last look at whether the call has been interrupted.
    unchecked: usize,
}

/// One tile from rows of others. Spare lanes repeat the last row.
fn gather<'a, T: Tile>(
    entries: &[f64], width: usize, rows: &[usize], tile: &'a mut Vec<f64>,
) -> &'a [f64] {
    tile.resize(width * T::LANES, 0.0);
    for lane in 0..T::LANES {
        let row = rows[lane.min(rows.len() - 1)];
        let source = entries[row / T::LANES * tile.len()..].chunks_exact(T::LANES);
        for (to, from) in tile.chunks_exact_mut(T::LANES).zip(source) {
            to[lane] = from[row % T::LANES];
        }
    }
    tile
}

impl<K: Kernel, T: Tile> Worker<K, T> {
    /// The one that this thread has kept under `token`, or else a new one.
    pub fn get(
        kernel: &K, signature: &Signature, token: &Arc<()>, zero: T, shared: &[f64],
    ) -> Box<Self> {
        let kept = KEPT.with_borrow_mut(|kept| {
            kept.retain(|(owner, _)| owner.strong_count() > 0);
            let position =
                kept.iter().position(|(owner, _)| owner.as_ptr() == Arc::as_ptr(token))?;
            kept.remove(position).1.downcast::<Self>().ok()
        });
        if let Some(mut worker) = kept {
            kernel.reuse(&mut worker.work, zero, shared);
            return worker;
        }
        Box::new(Self {
            work: kernel.prepare(zero, shared),
            zero,
            inputs: filled(zero, width(&signature.inputs, true)),
            gathered: Vec::new(),
            outputs: filled(zero, width(&signature.outputs, true)),
            sums: filled(zero, width(&signature.outputs, false)),
            n_totals: 0,
            cost: signature.cost.max(1),
            unchecked: 0,
        })
    }

    pub fn keep(self: Box<Self>, token: &Arc<()>) {
        KEPT.with_borrow_mut(|kept| {
            kept.drain(..(kept.len() + 1).saturating_sub(KEPT_WORKERS));
            kept.push((Arc::downgrade(token), self));
        });
    }

    pub fn run(&mut self, kernel: &K, inputs: &Inputs, mut chunk: Chunk) {
        let count = chunk.rows.len().min(T::LANES);
        let widths: Vec<_> =
            chunk.outputs.iter().map(|output| output.len() / chunk.rows.len()).collect();
        let n_resident = inputs.resident.map_or(0, |tiles| tiles.widths.iter().sum());
        for row in chunk.rows.clone().step_by(T::LANES) {
            self.unchecked += self.cost;
            if self.unchecked >= INTERRUPT_COST {
                self.unchecked = 0;
                interrupt::check();
            }
            let mut tiles = &mut self.inputs[..];
            if let Some(Tiles { entries, picked, .. }) = inputs.resident {
                let own = match picked {
                    None => &entries[row * n_resident..],
                    Some(picked) => gather::<T>(
                        entries,
                        n_resident,
                        &picked[row..][..count],
                        &mut self.gathered,
                    ),
                };
                self.zero.copy(take_mut(&mut tiles, n_resident), own);
            }
            for &(width, input) in inputs.rows.iter().filter(|(width, _)| *width > 0) {
                self.zero.load(take_mut(&mut tiles, width), &input[row * width..], count);
            }
            kernel.row(&mut self.work, &self.inputs, &mut self.outputs);
            let mut tiles = &self.outputs[..];
            for (output, &width) in
                chunk.outputs.iter_mut().zip(&widths).filter(|(_, width)| **width > 0)
            {
                let rows = &mut output[(row - chunk.rows.start) * width..];
                self.zero.store(take(&mut tiles, width), rows, count);
            }
        }
        if !self.sums.is_empty() {
            let (zero, totals) = (self.zero, chunk.sums);
            reserve(totals, self.n_totals);
            kernel.collect(&mut self.work, &mut self.sums, &mut |sums| {
                let start = totals.len();
                reserve(totals, sums.len());
                totals.resize(start + sums.len(), 0.0);
                enter!(
                    zero,
                    for (total, lanes) in totals[start..].iter_mut().zip(sums) {
                        *total = std::mem::replace(lanes, zero).total(count);
                    }
                )
            });
            self.n_totals = totals.len();
        }
    }

    /// The kernel's sums, from the totals of what all chunks have collected.
    pub fn finish(
        &mut self, kernel: &K, mut totals: &[f64],
    ) -> impl Iterator<Item = f64> + use<'_, K, T> {
        let zero = self.zero;
        kernel.finish(&mut self.work, &mut self.sums, &mut |sums| {
            let own = take(&mut totals, sums.len());
            enter!(
                zero,
                for (lanes, &total) in sums.iter_mut().zip(own) {
                    *lanes = zero.spread(total);
                }
            )
        });
        self.sums.iter().map(|lanes| lanes.total(1))
    }
}
