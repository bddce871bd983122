//! One thread's scratch memory, and its way through a chunk of rows.

use std::any::Any;
use std::cell::RefCell;
use std::ops::Range;
use std::sync::{Arc, Weak};

use super::tile::Tile;
use crate::batch::{Kernel, Signature, Tiles};
use crate::interrupt;
use crate::memory::filled;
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
    pub sums: &'a mut [f64],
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
    outputs: Vec<T>,
    sums: Vec<T>,
    cost: usize,
    /// The work since the last look at whether the call has been interrupted.
    unchecked: usize,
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
            outputs: filled(zero, width(&signature.outputs, true)),
            sums: filled(zero, width(&signature.outputs, false)),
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
            if let Some(Tiles { entries, .. }) = inputs.resident {
                self.zero.copy(take_mut(&mut tiles, n_resident), &entries[row * n_resident..]);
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
            kernel.drain(&mut self.work, &mut self.sums);
            enter!(
                self.zero,
                for (sum, lanes) in chunk.sums.iter_mut().zip(&self.sums) {
                    *sum = lanes.total(count);
                }
            )
        }
    }
}
