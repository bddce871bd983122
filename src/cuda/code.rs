//! A kernel's GPU code, and the shape of its launches.

use std::ffi::CString;
use std::sync::Arc;

use super::module::Modules;
use super::plan::{Plan, TEAM};
use super::ptx::{self, Text, WARP};
use crate::batch::{Program, Signature};
use crate::operands::width;

/// Recording a costlier kernel would take seconds and gigabytes.
const HIGHEST_COST: usize = 3_000_000;
/// A kernel's arguments must fit in 4 kB.
const MOST_OPERANDS: usize = 250;
/// Offsets into a block's scratch memory must fit in 31 bits.
const MOST_SLOTS: usize = 1 << 20;
/// About as many warps as the largest cards run at once: with 255 registers for each thread, and at all.
const FULL_CARD: usize = 1 << 10;
const MOST_BLOCKS: usize = 1 << 13;
/// Teams work while lone warps would leave half of such a card idle, if they gain this much.
const LEAST_TEAM_GAIN: f64 = 1.2;
/// Scratch memory of this many numbers is always granted.
const SMALL_SCRATCH: usize = 6_000_000;
/// XLA cannot try again with less. There it is small, or at most this multiple of the inputs.
const SCRATCH_PER_INPUT: usize = 4;

pub struct Code {
    pub ptx: CString,
    pub(super) has_parts: bool,
    pub(super) modules: Arc<Modules>,
    shared_bytes: [usize; 2],
    has_teams: bool,
    /// Of one block, in numbers.
    scratch: usize,
    row_width: usize,
}

impl Code {
    /// None for a kernel that is too large.
    pub fn new(signature: &Signature, record: impl FnOnce() -> Program) -> Option<Self> {
        let Signature { inputs, outputs, cost } = signature;
        if *cost > HIGHEST_COST || inputs.len() + outputs.len() > MOST_OPERANDS {
            return None;
        }
        let plan = Plan::new(record()).filter(|plan| plan.n_slots <= MOST_SLOTS)?;
        let Text { ptx, has_parts, shared_bytes } = ptx::print(signature, &plan);
        let ptx = CString::new(ptx).expect("PTX has no zero byte");
        Some(Self {
            modules: Modules::shared(&ptx),
            ptx,
            has_parts,
            shared_bytes,
            has_teams: plan.schedule.gain >= LEAST_TEAM_GAIN,
            scratch: WARP * plan.n_slots,
            row_width: width(inputs, true),
        })
    }

    /// At least one, and up to `most`. Each does about as many tiles.
    pub(super) fn n_blocks(n_rows: usize, most: usize) -> usize {
        let n_tiles = n_rows.div_ceil(WARP).max(1);
        n_tiles.div_ceil(n_tiles.div_ceil(most.max(1)))
    }

    /// How many blocks fill the card.
    pub(super) fn most_blocks(&self) -> usize {
        (SMALL_SCRATCH / self.scratch.max(1)).clamp(FULL_CARD, MOST_BLOCKS)
    }

    /// The blocks of a call through XLA.
    pub fn modest_blocks(&self, n_rows: usize) -> usize {
        let room = SMALL_SCRATCH.max(n_rows.saturating_mul(SCRATCH_PER_INPUT * self.row_width));
        Self::n_blocks(n_rows, (room / self.scratch.max(1)).min(self.most_blocks()))
    }

    /// In numbers.
    pub fn scratch_length(&self, n_blocks: usize) -> usize {
        n_blocks * self.scratch
    }

    /// The threads and the bytes of shared memory of each block. A team gives the same bits as a
    /// lone warp.
    pub(super) fn block(&self, n_blocks: usize) -> (usize, usize) {
        let is_team = self.has_teams && 2 * n_blocks <= FULL_CARD;
        (if is_team { TEAM * WARP } else { WARP }, self.shared_bytes[usize::from(is_team)])
    }
}
