//! Moves a tile's rows between global and shared memory.
//!
//! Lanes that each read their own row would use a few bytes of many memory transactions. So
//! adjacent threads copy adjacent numbers instead, and the lanes read their rows from the copy.

use super::{Printer, WARP, emit};
use crate::operands::Operand;

/// What every card gives a block.
const SHARED_BYTES: usize = 48 << 10;
/// A thread has up to this many loads under way.
const BATCH: usize = 16;

/// The numbers from one copied row to the next. An odd count puts the lanes in different banks.
pub fn stride(operand: &Operand) -> usize {
    operand.width | 1
}

/// For each operand that has a copy, its first byte in shared memory; and the bytes of all.
pub fn layout(operands: &[&Operand]) -> (Vec<Option<usize>>, usize) {
    let mut end = 0;
    let place = |operand: &&Operand| {
        let (start, bytes) = (end, 8 * WARP * stride(operand));
        let fits = operand.per_row && operand.width > 1 && start + bytes <= SHARED_BYTES;
        end += if fits { bytes } else { 0 };
        fits.then_some(start)
    };
    (operands.iter().map(place).collect(), end)
}

impl Printer<'_> {
    /// Copies the `%count` rows from `%tile` on, into shared memory for an input and else out of it.
    pub(super) fn copy(&mut self, index: usize) {
        let (Some(start), operand) = (self.staged[index], self.operands[index]) else { return };
        let (width, batch) = (operand.width, operand.width.min(BATCH));
        emit!(
            self,
            "{{
.reg .pred %has<{batch}>;
.reg .u32 %entry, %end, %padded;
.reg .u64 %rows, %far<{batch}>, %copy<{batch}>;
.reg .f64 %number<{batch}>;"
        );
        self.pointer("%rows", index);
        emit!(
            self,
            "mad.lo.u64 %rows, %tile, {}, %rows;
mul.lo.u32 %end, %count, {width};
mov.u32 %entry, %thread;
COPY{index}:",
            8 * width
        );
        let far = |k| format!("[%far{k}]");
        let copy = |k| format!("[%copy{k}+{start}]");
        let is_input = index < self.n_inputs;
        for k in 0..batch {
            emit!(
                self,
                "setp.lt.u32 %has{k}, %entry, %end;
mad.wide.u32 %far{k}, %entry, 8, %rows;
div.u32 %padded, %entry, {width};
mad.lo.u32 %padded, %padded, {}, %entry;
mad.wide.u32 %copy{k}, %padded, 8, %room;
add.u32 %entry, %entry, %size;",
                stride(operand) - width
            );
            let (space, from) = if is_input { ("global.nc", far(k)) } else { ("shared", copy(k)) };
            emit!(self, "@%has{k} ld.{space}.f64 %number{k}, {from};");
        }
        for k in 0..batch {
            let (space, to) = if is_input { ("shared", copy(k)) } else { ("global", far(k)) };
            emit!(self, "@%has{k} st.{space}.f64 {to}, %number{k};");
        }
        // A vote ends the loop, so that the warp stays together for its next barrier.
        emit!(
            self,
            "setp.ge.u32 %p, %entry, %end;
vote.sync.all.pred %p, %p, 0xffffffff;
@!%p bra.uni COPY{index};
}}"
        );
    }
}
