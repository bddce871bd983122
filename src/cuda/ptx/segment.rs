//! The body of one segment.
//!
//! It reads `%words`, `%slots` and `%near`, which point to its stretch's words and its lane's far
//! and near slots; `%valid`, which is false in a spare lane; and `%base` for each of its operands.

use super::addressing::{Access, Addressing, Nearness};
use super::{Printer, SLOT_BYTES, emit, number};
use crate::cuda::plan::{Buffer, Guard, Line};
use crate::tape::{Binary, Op, Unary};

/// A load is issued this many lines early, so that other work fills its wait.
const AHEAD: usize = 60;

/// The lines in the order in which they are issued. No load passes a branch.
fn issued(lines: &[Line]) -> Vec<usize> {
    let mut order: Vec<_> = (0..lines.len()).collect();
    for block in order.split_mut(|&at| matches!(lines[at], Line::Begin(_) | Line::End)) {
        block.sort_by_key(|&at| if let Line::Load(_) = lines[at] { at } else { at + AHEAD });
    }
    order
}

impl Printer<'_> {
    pub(super) fn segment(&mut self, index: usize, addressing: &Addressing) {
        let (lines, n_words) = (&self.plan.segments[index], addressing.leaders.len());
        emit!(
            self,
            ".reg .pred %p;\n.reg .u32 %word;\n.reg .f64 %x, %v<{}>;\n.reg .u64 %bits, %place<{}>;",
            lines.len(),
            n_words.max(1)
        );
        let mut rest = addressing.accesses.iter();
        let accesses = lines.iter().map(|line| match line {
            Line::Load(_) | Line::Store(..) => rest.next().copied(),
            _ => None,
        });
        let accesses: Vec<_> = accesses.collect();
        // The words that have been read, and for each open branch its line and their count.
        let (mut placed, mut open) = (vec![], vec![]);
        for to in issued(lines) {
            let mut locate = |printer: &mut Self, buffer| {
                printer.locate(buffer, accesses[to].expect("it loads or stores"), &mut placed)
            };
            match lines[to] {
                Line::Compute(op) => self.compute(to, op, lines),
                Line::Load(buffer) => {
                    let (space, address) = locate(self, buffer);
                    emit!(self, "ld{space}.f64 %v{to}, {address};");
                }
                Line::Store(buffer, from) => {
                    let (space, address) = locate(self, buffer);
                    let guard = if buffer == Buffer::Slots { "" } else { "@%valid " };
                    emit!(self, "{guard}st{space}.f64 {address}, %v{from};");
                }
                Line::Begin(Guard { condition, is_set }) => {
                    open.push((to, placed.len()));
                    emit!(
                        self,
                        "setp.{}.f64 %p, %v{condition}, {};
vote.sync.all.pred %p, %p, 0xffffffff;
@%p bra.uni SKIP{index}_{to};",
                        if is_set { "eq" } else { "neu" },
                        number(0.0)
                    );
                }
                Line::End => {
                    let (begin, n_placed) = open.pop().expect("each end has its beginning");
                    placed.truncate(n_placed);
                    emit!(self, "SKIP{index}_{begin}:");
                }
            }
        }
    }

    /// The state space and the address of an access. Near slots have generic addresses, as they
    /// lie in shared memory only for a team.
    fn locate(
        &mut self, buffer: Buffer, Access { word, shift, nearness }: Access,
        placed: &mut Vec<usize>,
    ) -> (&'static str, String) {
        let (space, mut base) = match (buffer, nearness) {
            (Buffer::Operand(index), _) => (self.space(index), format!("%base{index}")),
            (_, Nearness::Never) => (".global", "%slots".into()),
            _ => ("", "%near".into()),
        };
        let Some(word) = word else { return (space, format!("[{base}+{shift}]")) };
        if !placed.contains(&word) {
            placed.push(word);
            emit!(self, "ld.global.nc.u32 %word, [%words+{}];", 4 * word);
            if nearness == Nearness::Sometimes {
                emit!(
                    self,
                    "cvta.global.u64 %bits, %slots;
setp.lt.u32 %p, %word, {};
selp.u64 %bits, %near, %bits, %p;",
                    self.plan.sums.start * SLOT_BYTES
                );
                base = "%bits".into();
            }
            emit!(self, "mad.wide.u32 %place{word}, %word, 1, {base};");
        }
        (space, format!("[%place{word}+{shift}]"))
    }

    /// An explicit rounding mode keeps the assembler from fusing or reordering.
    fn compute(&mut self, to: usize, op: Op, lines: &[Line]) {
        let (zero, one) = (number(0.0), number(1.0));
        let name = match op {
            Op::Unary(Unary::Neg, _) => "neg",
            Op::Unary(Unary::Abs, _) => "abs",
            Op::Unary(Unary::Sqrt, _) => "sqrt.rn",
            Op::Binary(Binary::Add, ..) => "add.rn",
            Op::Binary(Binary::Sub, ..) => "sub.rn",
            Op::Binary(Binary::Mul | Binary::SlopeTimes, ..) => "mul.rn",
            Op::Binary(Binary::Div, ..) => "div.rn",
            Op::MulAdd(..) => "fma.rn",
            Op::Binary(Binary::Less, ..) => "lt",
            Op::Binary(Binary::AtMost, ..) => "le",
            Op::Binary(Binary::Equals, ..) => "eq",
            _ => "",
        };
        match op {
            Op::Constant(bits) => emit!(self, "mov.f64 %v{to}, {};", number(f64::from_bits(bits))),
            Op::Binary(Binary::Div, a, b)
                if lines[a as usize] == Line::Compute(Op::Constant(1f64.to_bits())) =>
            {
                emit!(self, "rcp.rn.f64 %v{to}, %v{b};")
            }
            Op::Binary(Binary::Less | Binary::AtMost | Binary::Equals, a, b) => {
                emit!(
                    self,
                    "setp.{name}.f64 %p, %v{a}, %v{b};\nselp.f64 %v{to}, {one}, {zero}, %p;"
                )
            }
            Op::Select(condition, yes, no) => emit!(
                self,
                "setp.eq.f64 %p, %v{condition}, {zero};\nselp.f64 %v{to}, %v{no}, %v{yes}, %p;"
            ),
            Op::Unary(Unary::Exponent, a) => emit!(
                self,
                "mov.b64 %bits, %v{a};\nshr.u64 %bits, %bits, 52;\nand.b64 %bits, %bits, 2047;
cvt.rn.f64.u64 %x, %bits;\nsub.rn.f64 %v{to}, %x, {};",
                number(1023.0)
            ),
            Op::Unary(Unary::PowerOfTwo, a) => emit!(
                self,
                "add.rn.f64 %x, %v{a}, {};\nmov.b64 %bits, %x;\nshl.b64 %bits, %bits, 52;
mov.b64 %v{to}, %bits;",
                number((1u64 << 52) as f64 + 1023.0)
            ),
            _ => {
                assert!(!name.is_empty(), "stretches hold only arithmetic");
                let operands: String = op.operands().map(|id| format!(", %v{id}")).collect();
                emit!(self, "{name}.f64 %v{to}{operands};");
            }
        }
    }
}
