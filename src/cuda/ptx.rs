//! Prints [`Stretches`] as PTX, for one individual per thread. Only numbers enter the text.
//!
//! Both entry points take the scratch memory, two counts, and a pointer for each operand.
//!
//! - `rows(scratch, n_rows, n_threads, ...)`: thread t does the rows t, t + n_threads, ...
//! - `fold(scratch, count, kept, ...)`: adds the running sums of `count` threads into those
//!   of the first `kept`. With `kept` = 1 it writes the shared outputs.
//!
//! Scratch memory is (warp, slot, lane), so that a warp reads adjacent numbers. No thread
//! waits for another, and the order of every sum is fixed.

use std::fmt::{Result, Write};

use foldhash::HashMap;

use super::stretches::{Buffer, Line, Stretch, Stretches};
use crate::batch::Signature;
use crate::operands::width;
use crate::tape::{Binary, Op, Unary};

pub const WARP: usize = 32;
const SLOT_BYTES: usize = 8 * WARP;
/// A load is issued this many lines early, so that other work fills its wait.
const AHEAD: usize = 60;

pub fn print(signature: &Signature, stretches: &Stretches) -> String {
    let mut printer = Printer { text: String::new(), signature, stretches };
    printer.module().expect("a string takes any text");
    printer.text
}

struct Printer<'a> {
    text: String,
    signature: &'a Signature,
    stretches: &'a Stretches,
}

macro_rules! emit {
    ($printer:expr, $($text:tt)+) => {
        writeln!($printer.text, $($text)+)?
    };
}

fn bytes(buffer: Buffer, offset: u32) -> usize {
    offset as usize * if matches!(buffer, Buffer::Sums | Buffer::Slots) { SLOT_BYTES } else { 8 }
}

fn buffers(lines: &[Line]) -> impl Iterator<Item = Buffer> {
    lines.iter().filter_map(|line| match *line {
        Line::Load(buffer) | Line::Store(buffer, _) => Some(buffer),
        Line::Compute(_) => None,
    })
}

/// Where a load or a store of a segment goes: `shift` bytes from the start of its buffer, or from
/// the offset that a word of the table gives.
#[derive(Clone, Copy)]
struct Access {
    word: Option<usize>,
    shift: i64,
}

/// How a segment finds its places in all of its stretches.
struct Addressing {
    accesses: Vec<Access>,
    /// For each word, the load or store whose offset it holds.
    leaders: Vec<(Buffer, usize)>,
}

impl Addressing {
    /// Accesses that move together from stretch to stretch share a word. Those that stay need none.
    fn new(lines: &[Line], stretches: &[&Stretch]) -> Self {
        let (mut words, mut leaders) = (HashMap::default(), vec![]);
        let offset =
            |buffer, stretch: &Stretch, at: usize| bytes(buffer, stretch.offsets[at]) as i64;
        let access = |(at, buffer)| {
            let first = offset(buffer, stretches[0], at);
            let moves: Vec<_> =
                stretches.iter().map(|own| offset(buffer, own, at) - first).collect();
            if moves.iter().all(|&by| by == 0) {
                return Access { word: None, shift: first };
            }
            let word = *words.entry((buffer, moves)).or_insert_with(|| {
                leaders.push((buffer, at));
                leaders.len() - 1
            });
            Access {
                word: Some(word),
                shift: first - offset(buffer, stretches[0], leaders[word].1),
            }
        };
        let accesses = buffers(lines).enumerate().map(access).collect();
        Self { accesses, leaders }
    }
}

impl Printer<'_> {
    fn n_operands(&self) -> usize {
        self.signature.inputs.len() + self.signature.outputs.len()
    }

    fn module(&mut self) -> Result {
        let Stretches { segments, stretches, .. } = self.stretches;
        let mut uses = vec![vec![]; segments.len()];
        stretches.iter().for_each(|stretch| uses[stretch.segment].push(stretch));
        let addressing: Vec<_> =
            segments.iter().zip(&uses).map(|(lines, own)| Addressing::new(lines, own)).collect();
        // The table has each stretch's segment and its words, and then a mark for the end.
        emit!(
            self,
            ".version 7.0\n.target sm_60\n.address_size 64\n.global .align 4 .u32 table[] = {{"
        );
        for stretch in stretches {
            write!(self.text, "{},", stretch.segment)?;
            for &(buffer, at) in &addressing[stretch.segment].leaders {
                write!(self.text, "{},", bytes(buffer, stretch.offsets[at]))?;
            }
            emit!(self, "");
        }
        emit!(self, "{}}};", segments.len());
        self.rows(&addressing)?;
        self.fold()
    }

    /// Declares an entry point, and sets `%thread`.
    fn entry(&mut self, name: &str) -> Result {
        emit!(
            self,
            ".visible .entry {name}(.param .u64 scratch, .param .u64 first, .param .u64 second"
        );
        for operand in 0..self.n_operands() {
            emit!(self, ", .param .u64 operand{operand}");
        }
        emit!(
            self,
            ") {{
.reg .pred %p;
.reg .u32 %word, %block, %size;
.reg .u64 %thread, %first, %second, %slots, %at, %part, %row, %next, %index, %base<{}>;
.reg .f64 %x, %total;
ld.param.u64 %first, [first];
ld.param.u64 %second, [second];
mov.u32 %block, %ctaid.x;
mov.u32 %size, %ntid.x;
mov.u32 %word, %tid.x;
cvt.u64.u32 %thread, %word;
mad.wide.u32 %thread, %block, %size, %thread;",
            self.n_operands()
        );
        Ok(())
    }

    /// Sets `%slots` to the first slot of the thread whose number is in `thread`.
    fn locate_slots(&mut self, thread: &str) -> Result {
        emit!(
            self,
            "ld.param.u64 %slots, [scratch];
cvta.to.global.u64 %slots, %slots;
shr.u64 %part, {thread}, {};
mad.lo.u64 %slots, %part, {}, %slots;
and.b64 %part, {thread}, {};
mad.lo.u64 %slots, %part, 8, %slots;",
            WARP.ilog2(),
            self.stretches.n_slots * SLOT_BYTES,
            WARP - 1
        );
        Ok(())
    }

    fn rows(&mut self, addressing: &[Addressing]) -> Result {
        self.entry("rows")?;
        self.locate_slots("%thread")?;
        let labels: String =
            (0..addressing.len()).map(|segment| format!("SEGMENT{segment}, ")).collect();
        emit!(
            self,
            "mov.u64 %index, 0;
mov.f64 %x, 0d0000000000000000;
CLEAR:
setp.ge.u64 %p, %index, {};
@%p bra START;
mad.lo.u64 %at, %index, {SLOT_BYTES}, %slots;
st.global.f64 [%at], %x;
add.u64 %index, %index, 1;
bra CLEAR;
START:
mov.u64 %row, %thread;
ROW:
setp.ge.u64 %p, %row, %first;
@%p ret;
mov.u64 %next, table;
STEP:
ld.global.nc.u32 %word, [%next];
TARGETS: .branchtargets {labels}END;
brx.idx %word, TARGETS;
END:
add.u64 %row, %row, %second;
bra ROW;",
            width(&self.signature.outputs, false)
        );
        for (index, (lines, own)) in self.stretches.segments.iter().zip(addressing).enumerate() {
            emit!(self, "SEGMENT{index}:\n{{\n.reg .f64 %v<{}>;", lines.len());
            emit!(self, ".reg .u64 %place<{}>;", own.leaders.len().max(1));
            self.segment(lines, own)?;
            emit!(self, "}}\nbra STEP;");
        }
        emit!(self, "}}");
        Ok(())
    }

    /// The register that points to this row of a buffer, which is set at its first use.
    fn base(
        &mut self, buffer: Buffer, is_set: &mut [bool],
    ) -> std::result::Result<String, std::fmt::Error> {
        let Signature { inputs, outputs, .. } = self.signature;
        let (index, operand) = match buffer {
            Buffer::Sums | Buffer::Slots => return Ok("%slots".into()),
            Buffer::Input(index) => (index, &inputs[index]),
            Buffer::Output(index) => (inputs.len() + index, &outputs[index]),
        };
        if !std::mem::replace(&mut is_set[index], true) {
            emit!(self, "ld.param.u64 %base{index}, [operand{index}];");
            emit!(self, "cvta.to.global.u64 %base{index}, %base{index};");
            if operand.per_row {
                emit!(self, "mad.lo.u64 %base{index}, %row, {}, %base{index};", 8 * operand.width);
            }
        }
        Ok(format!("%base{index}"))
    }

    fn segment(&mut self, lines: &[Line], Addressing { accesses, leaders }: &Addressing) -> Result {
        let (mut accesses, mut is_set) = (accesses.iter(), vec![false; self.n_operands()]);
        let access = |line: &Line| if let Line::Compute(_) = line { None } else { accesses.next() };
        let mut order: Vec<_> = lines.iter().map(access).enumerate().collect();
        order.sort_by_key(|&(to, _)| match lines[to] {
            Line::Load(Buffer::Input(_) | Buffer::Slots) => to,
            _ => to + AHEAD,
        });
        let mut is_placed = vec![false; leaders.len()];
        for (to, access) in order {
            let line = lines[to];
            let buffer = match line {
                Line::Load(buffer) | Line::Store(buffer, _) => buffer,
                Line::Compute(op) => {
                    self.compute(to, op)?;
                    continue;
                }
            };
            let mut base = self.base(buffer, &mut is_set)?;
            let Access { word, shift } = *access.expect("each load and store has one");
            if let Some(word) = word {
                if !std::mem::replace(&mut is_placed[word], true) {
                    emit!(self, "ld.global.nc.u32 %word, [%next+{}];", 4 * (word + 1));
                    emit!(self, "cvt.u64.u32 %at, %word;\nadd.u64 %place{word}, %at, {base};");
                }
                base = format!("%place{word}");
            }
            let address = format!("[{base}+{shift}]");
            match line {
                Line::Store(_, from) => emit!(self, "st.global.f64 {address}, %v{from};"),
                Line::Load(Buffer::Input(_)) => emit!(self, "ld.global.nc.f64 %v{to}, {address};"),
                _ => emit!(self, "ld.global.f64 %v{to}, {address};"),
            }
        }
        emit!(self, "add.u64 %next, %next, {};", 4 * (leaders.len() + 1));
        Ok(())
    }

    /// An explicit rounding mode keeps the assembler from fusing or reordering.
    fn compute(&mut self, to: usize, op: Op) -> Result {
        let number = |value: f64| format!("0d{:016X}", value.to_bits());
        let (zero, one) = (number(0.0), number(1.0));
        let name = match op {
            Op::Unary(Unary::Neg, _) => "neg",
            Op::Unary(Unary::Abs, _) => "abs",
            Op::Unary(Unary::Sqrt, _) => "sqrt.rn",
            Op::Binary(Binary::Add, ..) => "add.rn",
            Op::Binary(Binary::Sub, ..) => "sub.rn",
            Op::Binary(Binary::Mul, ..) => "mul.rn",
            Op::Binary(Binary::Div, ..) => "div.rn",
            Op::MulAdd(..) => "fma.rn",
            Op::Binary(Binary::Less, ..) => "lt",
            Op::Binary(Binary::AtMost, ..) => "le",
            Op::Binary(Binary::Equals, ..) => "eq",
            _ => "",
        };
        match op {
            Op::Constant(bits) => emit!(self, "mov.f64 %v{to}, {};", number(f64::from_bits(bits))),
            Op::Binary(Binary::Less | Binary::AtMost | Binary::Equals, a, b) => {
                emit!(
                    self,
                    "setp.{name}.f64 %p, %v{a}, %v{b};\nselp.f64 %v{to}, {one}, {zero}, %p;"
                );
            }
            Op::Select(condition, yes, no) => {
                emit!(
                    self,
                    "setp.eq.f64 %p, %v{condition}, {zero};\nselp.f64 %v{to}, %v{no}, %v{yes}, %p;"
                );
            }
            Op::Unary(Unary::Exponent, a) => emit!(
                self,
                "mov.b64 %part, %v{a};\nshr.u64 %part, %part, 52;\nand.b64 %part, %part, 2047;
cvt.rn.f64.u64 %x, %part;\nsub.rn.f64 %v{to}, %x, {};",
                number(1023.0)
            ),
            Op::Unary(Unary::PowerOfTwo, a) => emit!(
                self,
                "add.rn.f64 %x, %v{a}, {};\nmov.b64 %part, %x;\nshl.b64 %part, %part, 52;\nmov.b64 %v{to}, %part;",
                number((1u64 << 52) as f64 + 1023.0)
            ),
            _ => {
                assert!(!name.is_empty(), "stretches hold only arithmetic");
                let operands: String = op.operands().map(|id| format!(", %v{id}")).collect();
                emit!(self, "{name}.f64 %v{to}{operands};");
            }
        }
        Ok(())
    }

    /// Thread `sum · kept + t` adds up that sum of the threads t, t + kept, ...
    fn fold(&mut self) -> Result {
        self.entry("fold")?;
        emit!(
            self,
            "div.u64 %index, %thread, %second;
rem.u64 %thread, %thread, %second;
setp.ge.u64 %p, %index, {};
@%p ret;
mov.f64 %total, 0d0000000000000000;
mov.u64 %row, %thread;
ADD:",
            width(&self.signature.outputs, false)
        );
        self.locate_slots("%row")?;
        emit!(
            self,
            "mad.lo.u64 %at, %index, {SLOT_BYTES}, %slots;
ld.global.f64 %x, [%at];
add.rn.f64 %total, %total, %x;
add.u64 %row, %row, %second;
setp.lt.u64 %p, %row, %first;
@%p bra ADD;"
        );
        self.locate_slots("%thread")?;
        emit!(
            self,
            "mad.lo.u64 %at, %index, {SLOT_BYTES}, %slots;
st.global.f64 [%at], %total;
setp.ne.u64 %p, %second, 1;
@%p ret;"
        );
        let Signature { inputs, outputs, .. } = self.signature;
        for (index, output) in (inputs.len()..).zip(outputs).filter(|(_, output)| !output.per_row) {
            emit!(
                self,
                "ld.param.u64 %at, [operand{index}];
cvta.to.global.u64 %at, %at;
mad.lo.u64 %at, %index, 8, %at;
setp.lt.u64 %p, %index, {0};
@%p st.global.f64 [%at], %total;
@%p ret;
sub.u64 %index, %index, {0};",
                output.width
            );
        }
        emit!(self, "ret;\n}}");
        Ok(())
    }
}
