//! Cuts a recorded program into stretches, of which many share their code.
//!
//! A whole filter is too long to unroll, but its updates and predicts differ only in where
//! they read and write. So a *stretch* is a *segment* of code with an offset for each load and
//! store. A value that a later stretch needs waits in a *slot* of the thread's scratch memory.
//! What depends on the parameters alone is computed again wherever it is needed.

use std::collections::BTreeMap;

use foldhash::HashMap;

use crate::batch::Program;
use crate::operands::Operand;
use crate::real::{Real, Special, elementary, normal};
use crate::tape::{Binary, Id, Op, Tape, Unary};

/// Longer stretches are cut, as the assembler's time grows faster than their length.
const LONGEST_STRETCH: usize = 1200;
/// The most lines in all segments, which the assembler takes about a minute for.
const MOST_LINES: usize = 200_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Buffer {
    Input(usize),
    Output(usize),
    /// The running sums of the shared outputs, which take the first slots.
    Sums,
    /// No stretch writes a slot that it reads.
    Slots,
}

/// The result of a line is named by its position in the segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Line {
    Load(Buffer),
    Compute(Op),
    Store(Buffer, Id),
}

pub struct Stretch {
    pub segment: usize,
    /// For each load and store, the entry within its row, its shared operand or the slots.
    pub offsets: Vec<u32>,
}

#[derive(Default)]
pub struct Stretches {
    pub segments: Vec<Vec<Line>>,
    pub stretches: Vec<Stretch>,
    pub n_slots: usize,
}

/// The same values from arithmetic, comparisons and selects alone, if that is possible.
fn arithmetic(tape: Tape) -> Option<Tape> {
    let tape = tape.without_proxies();
    if tape.ops.iter().any(|op| {
        matches!(op, Op::Unary(Unary::Special(Special::Sin | Special::Cos | Special::Atan), _))
    }) {
        return None;
    }
    Some(Tape::record(tape.n_inputs, |zero, inputs| {
        let mut values = Vec::with_capacity(tape.ops.len());
        for (position, &op) in tape.ops.iter().enumerate() {
            if tape.stretches.binary_search(&position).is_ok() {
                zero.begin_stretch();
            }
            let value = |id: Id| values[id as usize];
            values.push(match op {
                Op::Unary(Unary::Exp, a) => elementary::exp(value(a)),
                Op::Unary(Unary::ExpM1, a) => elementary::exp_m1(value(a)),
                Op::Unary(Unary::Ln, a) => elementary::ln(value(a)),
                Op::Unary(Unary::Ln1p, a) => elementary::ln_1p(value(a)),
                Op::Unary(Unary::Tanh, a) => elementary::tanh(value(a)),
                Op::Unary(Unary::Special(Special::Erf), a) => normal::erf(value(a)),
                Op::Unary(Unary::Special(Special::Erfc), a) => normal::erfc(value(a)),
                Op::Binary(Binary::Pow, a, b) => elementary::powf(value(a), value(b)),
                Op::Binary(Binary::Max, a, b) => elementary::max(value(a), value(b)),
                _ => op.apply(zero, inputs, &values),
            });
        }
        tape.outputs_among(&values)
    }))
}

/// For each entry of the operands: its operand's index, and its position in it.
fn entries(operands: &[Operand]) -> Vec<(usize, u32)> {
    let of =
        |(index, operand): (usize, &Operand)| (0..operand.width as u32).map(move |at| (index, at));
    operands.iter().enumerate().flat_map(of).collect()
}

/// Writes one stretch after the other.
struct Writer<'a> {
    tape: &'a Tape,
    inputs: Vec<(usize, u32)>,
    /// The slots of the values that earlier stretches have left.
    slots: HashMap<usize, u32>,
    /// The lines of this stretch that hold values of the tape.
    local: HashMap<usize, Id>,
    lines: Vec<Line>,
    offsets: Vec<u32>,
}

impl Writer<'_> {
    fn push(&mut self, line: Line, offset: Option<u32>) -> Id {
        self.offsets.extend(offset);
        self.lines.push(line);
        (self.lines.len() - 1) as Id
    }

    /// The line that holds a value, after those of any operands that are not there yet.
    fn line(&mut self, wanted: usize) -> Id {
        let mut pending = vec![wanted];
        while let Some(&id) = pending.last() {
            let op = self.tape.ops[id];
            let line = if let Some(&line) = self.local.get(&id) {
                line
            } else if let Some(&slot) = self.slots.get(&id) {
                self.push(Line::Load(Buffer::Slots), Some(slot))
            } else if let Op::Input(index) = op {
                let (operand, at) = self.inputs[index as usize];
                self.push(Line::Load(Buffer::Input(operand)), Some(at))
            } else if let Some(missing) = op.operands().find(|id| !self.local.contains_key(id)) {
                pending.push(missing);
                continue;
            } else {
                self.push(Line::Compute(op.map_operands(|id| self.local[&(id as usize)])), None)
            };
            self.local.insert(id, line);
            pending.pop();
        }
        self.local[&wanted]
    }

    fn output(&mut self, id: usize, (buffer, at): (Buffer, u32)) {
        let mut line = self.line(id);
        if buffer == Buffer::Sums {
            let sum = self.push(Line::Load(buffer), Some(at));
            line = self.push(Line::Compute(Op::Binary(Binary::Add, sum, line)), None);
        }
        self.push(Line::Store(buffer, line), Some(at));
    }
}

impl Stretches {
    /// None if the program has an operation without a GPU form, or too much code.
    pub fn new(Program { signature, tape }: Program) -> Option<Self> {
        let (tape, inputs) = (arithmetic(tape)?, entries(&signature.inputs));
        let varies = tape.depends_on(|input| signature.inputs[inputs[input].0].per_row);
        let is_kept = |id: usize| varies[id] && !matches!(tape.ops[id], Op::Input(_));
        let bounds = [&[0], &tape.stretches[..], &[tape.ops.len()]].concat();
        let spans = bounds.windows(2).map(|span| (span[0]..span[1]).filter(|&id| is_kept(id)));
        let spans: Vec<Vec<usize>> = spans.map(Iterator::collect).collect();
        let parts: Vec<&[usize]> =
            spans.iter().flat_map(|span| span.chunks(LONGEST_STRETCH)).collect();

        let mut last_reader = vec![0; tape.ops.len()];
        for (stretch, part) in parts.iter().enumerate() {
            part.iter()
                .flat_map(|&id| tape.ops[id].operands())
                .for_each(|id| last_reader[id] = stretch);
        }
        let (mut result, mut destinations) = (Self::default(), HashMap::<usize, Vec<_>>::default());
        let mut leftovers = Vec::new();
        for (&id, (operand, at)) in tape.outputs.iter().zip(entries(&signature.outputs)) {
            let mut place = (Buffer::Output(operand), at);
            if !signature.outputs[operand].per_row {
                place = (Buffer::Sums, result.n_slots as u32);
                result.n_slots += 1;
            }
            match is_kept(id as usize) {
                true => destinations.entry(id as usize).or_default().push(place),
                false => leftovers.push((id as usize, place)),
            }
        }

        let (slots, local) = Default::default();
        let mut writer =
            Writer { tape: &tape, inputs, slots, local, lines: vec![], offsets: vec![] };
        // The values that one stretch leaves for the same last reader get adjacent slots. Repeated
        // stretches then differ in a few offsets only.
        let (mut known, mut free) = (HashMap::default(), HashMap::<u32, Vec<u32>>::default());
        let mut expiring = vec![vec![]; parts.len()];
        for (stretch, part) in parts.iter().enumerate() {
            let mut blocks = BTreeMap::<usize, Vec<usize>>::new();
            for &id in part.iter().filter(|&&id| last_reader[id] > stretch) {
                blocks.entry(last_reader[id]).or_default().push(id);
            }
            let mut slots = HashMap::default();
            for (reader, ids) in blocks {
                let length = ids.len() as u32;
                let first = free.entry(length).or_default().pop().unwrap_or(result.n_slots as u32);
                result.n_slots = result.n_slots.max((first + length) as usize);
                slots.extend(ids.into_iter().zip(first..));
                expiring[reader].push((first, length));
            }
            for &id in *part {
                let line = writer.line(id);
                destinations
                    .get(&id)
                    .into_iter()
                    .flatten()
                    .for_each(|&place| writer.output(id, place));
                if let Some(&slot) = slots.get(&id) {
                    writer.push(Line::Store(Buffer::Slots, line), Some(slot));
                }
            }
            writer.slots.extend(slots);
            expiring[stretch]
                .iter()
                .for_each(|&(first, length)| free.entry(length).or_default().push(first));
            result.finish_stretch(&mut writer, &mut known)?;
        }
        for part in leftovers.chunks(LONGEST_STRETCH) {
            part.iter().for_each(|&(id, place)| writer.output(id, place));
            result.finish_stretch(&mut writer, &mut known)?;
        }
        Some(result)
    }

    fn finish_stretch(
        &mut self, writer: &mut Writer, known: &mut HashMap<Vec<Line>, usize>,
    ) -> Option<()> {
        writer.local.clear();
        let segment = *known.entry(std::mem::take(&mut writer.lines)).or_insert_with_key(|lines| {
            self.segments.push(lines.clone());
            self.segments.len() - 1
        });
        self.stretches.push(Stretch { segment, offsets: std::mem::take(&mut writer.offsets) });
        (self.segments.iter().map(Vec::len).sum::<usize>() <= MOST_LINES).then_some(())
    }
}
