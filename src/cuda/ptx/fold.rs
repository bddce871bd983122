//! The entry point `fold`, which adds up the running sums of all rows.
//!
//! It has one warp for each sum. Each lane adds its own lane of every block in turn, and then the
//! lanes exchange their totals. So the order is fixed.

use super::{Printer, SLOT_BYTES, WARP, emit, number};

impl Printer<'_> {
    pub(super) fn fold(&mut self) {
        self.entry("fold");
        emit!(
            self,
            ".reg .u32 %low, %high;
.reg .u64 %left;
.reg .f64 %total, %term;
mad.wide.u32 %slots, %block, {SLOT_BYTES}, %slots;
mov.f64 %total, {};
mov.u64 %left, %n_blocks;
ADD:
ld.global.f64 %term, [%slots+{}];
add.rn.f64 %total, %total, %term;
add.u64 %slots, %slots, {};
sub.u64 %left, %left, 1;
setp.ne.u64 %p, %left, 0;
@%p bra.uni ADD;",
            number(0.0),
            self.plan.sums.start * SLOT_BYTES,
            self.plan.n_slots * SLOT_BYTES
        );
        for distance in (0..WARP.ilog2()).map(|level| 1 << level) {
            emit!(
                self,
                "mov.b64 {{%low, %high}}, %total;
shfl.sync.bfly.b32 %low, %low, {distance}, 31, 0xffffffff;
shfl.sync.bfly.b32 %high, %high, {distance}, 31, 0xffffffff;
mov.b64 %term, {{%low, %high}};
add.rn.f64 %total, %total, %term;"
            );
        }
        emit!(self, "setp.ne.u32 %p, %lane, 0;\n@%p ret;");
        for index in self.n_inputs..self.operands.len() {
            if !self.operands[index].per_row {
                self.pointer("%at", index);
                emit!(
                    self,
                    "mad.wide.u32 %at, %block, 8, %at;
setp.lt.u32 %p, %block, {0};
@%p st.global.f64 [%at], %total;
@%p ret;
sub.u32 %block, %block, {0};",
                    self.operands[index].width
                );
            }
        }
        emit!(self, "ret;\n}}");
    }
}
