//! Prints a [`Plan`] as PTX, with one row for each lane. Only numbers enter the text.
//!
//! Both entry points take the scratch memory, the numbers of rows and of blocks, and for each operand
//! a pointer and a stride. The grid's second axis runs over *vectors*: calls on the same number of
//! rows, whose operands lie their strides apart.
//!
//! In `rows`, a block is one warp or a team. Block b does the *tiles* b, b + n_blocks, ... of 32 rows,
//! and spare lanes repeat the last row. Scratch memory is (vector, block, slot, lane), so that a warp
//! reads adjacent numbers.

mod addressing;
mod fold;
mod segment;
mod staging;

use std::collections::BTreeSet;

use super::plan::{Buffer, Line, Plan, TEAM};
use crate::batch::Signature;
use crate::operands::Operand;
use addressing::Addressing;

pub const WARP: usize = 32;
const SLOT_BYTES: usize = 8 * WARP;
/// Beyond this many lines, each segment is a function. That runs slower, but compiles in parts.
const LONGEST_WHOLE: usize = 20_000;

pub struct Text {
    pub ptx: String,
    pub has_parts: bool,
    /// The bytes of shared memory that a block of `rows` needs, as a lone warp and as a team.
    pub shared_bytes: [usize; 2],
}

pub fn print(Signature { inputs, outputs, .. }: &Signature, plan: &Plan) -> Text {
    let operands: Vec<_> = inputs.iter().chain(outputs).collect();
    let (staged, bytes) =
        if plan.is_staged { staging::layout(&operands) } else { (vec![None; operands.len()], 0) };
    let has_parts = plan.n_lines() > LONGEST_WHOLE;
    let mut printer =
        Printer { text: String::new(), plan, operands, n_inputs: inputs.len(), staged, has_parts };
    printer.module();
    Text {
        ptx: printer.text,
        has_parts,
        shared_bytes: [bytes, bytes + plan.sums.start * SLOT_BYTES],
    }
}

struct Printer<'a> {
    text: String,
    plan: &'a Plan,
    /// The inputs, and then the outputs.
    operands: Vec<&'a Operand>,
    n_inputs: usize,
    /// Where each operand's copy starts in shared memory, if it has one.
    staged: Vec<Option<usize>>,
    has_parts: bool,
}

macro_rules! emit {
    ($printer:expr, $($text:tt)+) => {{
        let line = format!($($text)+);
        $printer.text.extend([&line, "\n"])
    }};
}
use emit;

fn number(value: f64) -> String {
    format!("0d{:016X}", value.to_bits())
}

impl Printer<'_> {
    fn module(&mut self) {
        emit!(self, ".version 7.0\n.target sm_60\n.address_size 64");
        emit!(self, ".extern .shared .align 8 .b8 room[];");
        let addressing = Addressing::of_segments(self.plan);
        for (name, table) in addressing::tables(self.plan, &addressing) {
            let entries: Vec<_> = table.iter().map(usize::to_string).collect();
            emit!(self, ".global .align 4 .u32 {name}[] = {{{}}};", entries.join(","));
        }
        if self.has_parts {
            addressing.iter().enumerate().for_each(|(index, own)| self.function(index, own));
        }
        self.rows(&addressing);
        self.fold();
    }

    /// The operands that a segment reads or writes.
    fn operands_of(&self, segment: usize) -> BTreeSet<usize> {
        let operand = |line: &Line| match *line {
            Line::Load(Buffer::Operand(index)) | Line::Store(Buffer::Operand(index), _) => {
                Some(index)
            }
            _ => None,
        };
        self.plan.segments[segment].iter().filter_map(operand).collect()
    }

    /// The pointers that a segment's function takes, each after `prefix`.
    fn arguments(&self, segment: usize, prefix: &str) -> String {
        let bases = self.operands_of(segment).into_iter().map(|index| format!("%base{index}"));
        let all = ["%words", "%slots", "%near"].map(String::from).into_iter().chain(bases);
        all.map(|name| format!(", {prefix}{name}")).collect()
    }

    fn function(&mut self, index: usize, addressing: &Addressing) {
        emit!(
            self,
            ".visible .func segment{index}(.reg .u32 %spare{}) {{
.reg .pred %valid;
setp.eq.u32 %valid, %spare, 0;",
            self.arguments(index, ".reg .u64 ")
        );
        self.segment(index, addressing);
        emit!(self, "ret;\n}}");
    }

    /// Opens an entry point. `%slots` is this lane's first slot in its vector's first block.
    fn entry(&mut self, name: &str) {
        let operands = (0..self.operands.len())
            .map(|index| format!(",\n.param .u64 operand{index}, .param .u64 stride{index}"));
        emit!(
            self,
            ".visible .entry {name}(.param .u64 scratch, .param .u64 n_rows, .param .u64 n_blocks{})
.maxntid {}, 1, 1 .minnctapersm 1 {{
.reg .pred %p;
.reg .u32 %thread, %lane, %size, %block, %word;
.reg .u64 %n_blocks, %vector, %slots, %at, %part;
mov.u32 %thread, %tid.x;
and.b32 %lane, %thread, {};
mov.u32 %size, %ntid.x;
mov.u32 %block, %ctaid.x;
mov.u32 %word, %ctaid.y;
cvt.u64.u32 %vector, %word;
ld.param.u64 %n_blocks, [n_blocks];
ld.param.u64 %slots, [scratch];
cvta.to.global.u64 %slots, %slots;
mul.lo.u64 %part, %vector, %n_blocks;
mad.lo.u64 %slots, %part, {}, %slots;
mad.wide.u32 %slots, %lane, 8, %slots;",
            operands.collect::<String>(),
            TEAM * WARP,
            WARP - 1,
            self.plan.n_slots * SLOT_BYTES
        );
    }

    /// Sets a register to the start of this vector's operand.
    fn pointer(&mut self, register: &str, index: usize) {
        emit!(
            self,
            "ld.param.u64 {register}, [operand{index}];
cvta.to.global.u64 {register}, {register};
ld.param.u64 %part, [stride{index}];
mad.lo.u64 {register}, %vector, %part, {register};"
        );
    }

    /// The state space in which segments find an operand.
    fn space(&self, index: usize) -> &'static str {
        match self.staged[index] {
            Some(_) => ".shared",
            None if index < self.n_inputs => ".global.nc",
            None => ".global",
        }
    }

    /// Sets `%base` to this lane's row of an operand. Each segment does so afresh, to spare registers.
    fn base(&mut self, index: usize) {
        let (operand, base) = (self.operands[index], format!("%base{index}"));
        if let Some(start) = self.staged[index] {
            emit!(self, "mad.wide.u32 {base}, %own, {}, %room;", 8 * staging::stride(operand));
            return emit!(self, "add.u64 {base}, {base}, {start};");
        }
        self.pointer(&base, index);
        if operand.per_row {
            emit!(self, "mad.lo.u64 {base}, %row, {}, {base};", 8 * operand.width);
        }
    }

    fn rows(&mut self, addressing: &[Addressing]) {
        self.entry("rows");
        self.prepare_block();
        emit!(
            self,
            "mul.wide.u32 %tile, %block, {WARP};
TILE:
bar.sync 0;
ld.param.u64 %part, [n_rows];
setp.ge.u64 %p, %tile, %part;
@%p ret;
sub.u64 %part, %part, %tile;
min.u64 %part, %part, {WARP};
cvt.u32.u64 %count, %part;
setp.lt.u32 %valid, %lane, %count;
sub.u32 %own, %count, 1;
min.u32 %own, %own, %lane;
sub.u32 %spare, %lane, %own;
mad.wide.u32 %row, %own, 1, %tile;"
        );
        (0..self.n_inputs).for_each(|index| self.copy(index));
        let labels: String =
            (0..addressing.len()).map(|index| format!("SEGMENT{index}, ")).collect();
        emit!(
            self,
            "mov.u64 %step, steps;
mad.wide.u32 %step, %start, 1, %step;
ld.global.nc.u32 %coming, [%step];
ld.global.nc.u32 %offset, [%step+4];
BARRIER:
bar.sync 0;
STEP:
mov.u32 %word, %coming;
mov.u64 %words, words;
mad.wide.u32 %words, %offset, 1, %words;
add.u64 %step, %step, 8;
ld.global.nc.u32 %coming, [%step];
ld.global.nc.u32 %offset, [%step+4];
TARGETS: .branchtargets {labels}BARRIER, END;
brx.idx.uni %word, TARGETS;"
        );
        for (index, own) in addressing.iter().enumerate() {
            emit!(self, "SEGMENT{index}:");
            self.operands_of(index).into_iter().for_each(|operand| self.base(operand));
            if self.has_parts {
                emit!(self, "call.uni segment{index}, (%spare{});", self.arguments(index, ""));
            } else {
                emit!(self, "{{");
                self.segment(index, own);
                emit!(self, "}}");
            }
            emit!(self, "bra.uni STEP;");
        }
        emit!(self, "END:\nbar.sync 0;");
        (self.n_inputs..self.operands.len()).for_each(|index| self.copy(index));
        emit!(self, "mad.lo.u64 %tile, %n_blocks, {WARP}, %tile;\nbra.uni TILE;\n}}");
    }

    /// Finds the block's slots and this warp's first step, and clears the running sums.
    fn prepare_block(&mut self) {
        emit!(
            self,
            ".reg .pred %valid, %alone;
.reg .u32 %warp, %start, %count, %own, %spare, %coming, %offset;
.reg .u64 %room, %near, %tile, %row, %step, %words, %base<{}>;
.reg .f64 %zero;
mad.wide.u32 %slots, %block, {}, %slots;
setp.eq.u32 %alone, %size, {WARP};
mov.u64 %room, room;
cvta.shared.u64 %near, %room;
mad.wide.u32 %near, %lane, 8, %near;
@%alone cvta.global.u64 %near, %slots;
shr.u32 %warp, %thread, {};
add.u32 %word, %warp, 1;
@%alone mov.u32 %word, 0;
mov.u64 %at, starts;
mad.wide.u32 %at, %word, 4, %at;
ld.global.nc.u32 %start, [%at];
mov.f64 %zero, {};
shr.u32 %count, %size, {2};
add.u32 %word, %warp, {};
CLEAR:
setp.ge.u32 %p, %word, {};
@%p bra.uni CLEARED;
mad.wide.u32 %at, %word, {SLOT_BYTES}, %slots;
st.global.f64 [%at], %zero;
add.u32 %word, %word, %count;
bra.uni CLEAR;
CLEARED:",
            self.operands.len(),
            self.plan.n_slots * SLOT_BYTES,
            WARP.ilog2(),
            number(0.0),
            self.plan.sums.start,
            self.plan.sums.end
        );
    }
}
