//! A kernel's GPU code, and how many threads run it.

use std::ffi::CString;
use std::sync::Arc;

use super::module::Modules;
use super::ptx::{self, WARP};
use super::stretches::Stretches;
use crate::batch::{Program, Signature};
use crate::operands::width;

/// Recording a costlier kernel would take seconds and gigabytes.
const HIGHEST_COST: usize = 3_000_000;
/// A kernel's arguments must fit in 4 kB.
const MOST_OPERANDS: usize = 500;
/// Offsets into a warp's scratch memory must fit in 31 bits.
const MOST_SLOTS: usize = 1 << 20;
/// About as many as the largest cards run at once with 255 registers each.
const MOST_THREADS: usize = 1 << 15;
/// XLA cannot try again with less scratch memory, so there it stays below this many numbers, or a multiple of the inputs if that is more.
const SMALL_SCRATCH: usize = 6_000_000;
const SCRATCH_PER_INPUT: usize = 4;

pub struct Code {
    pub ptx: CString,
    pub(super) modules: Arc<Modules>,
    n_slots: usize,
    row_width: usize,
}

impl Code {
    /// None for a kernel that the GPU code does not cover.
    pub fn new(signature: &Signature, record: impl FnOnce() -> Program) -> Option<Self> {
        let Signature { inputs, outputs, cost } = signature;
        if *cost > HIGHEST_COST || inputs.len() + outputs.len() > MOST_OPERANDS {
            return None;
        }
        let stretches =
            Stretches::new(record()).filter(|stretches| stretches.n_slots <= MOST_SLOTS)?;
        let ptx = CString::new(ptx::print(signature, &stretches)).expect("PTX has no zero byte");
        let modules = Modules::shared(&ptx);
        Some(Self { ptx, modules, n_slots: stretches.n_slots, row_width: width(inputs, true) })
    }

    /// A positive multiple of the warp size. Each thread does about as many rows.
    fn n_threads(n_rows: usize, most: usize) -> usize {
        n_rows.div_ceil(n_rows.div_ceil(most).max(1)).max(1).next_multiple_of(WARP)
    }

    /// Numbers of threads with the scratch memory that they need, from a full card down to one warp.
    pub fn choices(&self, n_rows: usize) -> impl Iterator<Item = (usize, usize)> + Clone {
        let fewer =
            move |&count: &usize| (count > WARP).then(|| Self::n_threads(n_rows, count / 2));
        let counts = std::iter::successors(Some(Self::n_threads(n_rows, MOST_THREADS)), fewer);
        counts.map(|count| (count, count * self.n_slots))
    }

    /// The threads and the scratch memory of a call through XLA.
    #[cfg_attr(not(feature = "python"), allow(dead_code))]
    pub fn modest(&self, n_rows: usize) -> (usize, usize) {
        let room = SMALL_SCRATCH.max(n_rows.saturating_mul(SCRATCH_PER_INPUT * self.row_width));
        let count = Self::n_threads(n_rows, (room / self.n_slots.max(1)).clamp(1, MOST_THREADS));
        (count, count * self.n_slots)
    }
}
