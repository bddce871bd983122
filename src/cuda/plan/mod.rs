//! Cuts a recorded program into stretches, of which many share their code.
//!
//! A whole filter is too long to unroll, but its updates and predicts differ only in where
//! they read and write. So a *stretch* is a *segment* of code with an offset for each load and
//! store. A value that a later stretch needs waits in a *slot* of the row's scratch memory.
//! What depends on the parameters alone is computed again wherever it is needed.

mod arithmetic;
mod branches;
mod lines;
mod rounds;
mod slots;

use std::collections::BTreeSet;
use std::ops::Range;

use foldhash::HashMap;

use crate::batch::{Program, Signature};
use crate::operands::{Operand, width};
use crate::tape::{Op, Tape};
pub use branches::Guard;
use branches::{Guards, Item};
pub use lines::{Buffer, Line};
use lines::{Place, Places};
use rounds::Schedule;
pub use rounds::TEAM;
use slots::{NEAR_SLOTS, Slots};

/// Longer stretches are cut, as the assembler's time grows faster than their length.
const LONGEST_STRETCH: usize = 1200;
/// The most lines in all segments, which the assembler takes about a minute for.
const MOST_LINES: usize = 200_000;
/// With fewer operations than this for each number in a row, a kernel waits for memory.
const OPERATIONS_PER_NUMBER: usize = 100;

pub struct Stretch {
    pub segment: usize,
    /// For each load and store, the entry within its row, its shared operand or the slots.
    pub offsets: Vec<u32>,
}

pub struct Plan {
    pub segments: Vec<Vec<Line>>,
    pub stretches: Vec<Stretch>,
    pub schedule: Schedule,
    /// Whether the rows pass through shared memory. Otherwise the near slots have it.
    pub is_staged: bool,
    /// The slots of the running sums. The near ones come before them.
    pub sums: Range<usize>,
    pub n_slots: usize,
}

/// The place of each entry of these operands, whose numbers start at `first`.
fn entries(operands: &[Operand], first: usize) -> impl Iterator<Item = (Place, bool)> {
    (first..).zip(operands).flat_map(|(index, operand)| {
        (0..operand.width as u32).map(move |at| ((Buffer::Operand(index), at), operand.per_row))
    })
}

/// The items of each stretch. Its values are those that differ by row, and in the last ones any
/// other outputs.
fn cut(tape: &Tape, is_kept: impl Fn(usize) -> bool) -> Vec<Vec<Item>> {
    let bounds = [&[0], &tape.stretches[..], &[tape.ops.len()]].concat();
    let spans =
        bounds.windows(2).map(|span| (span[0]..span[1]).filter(|&id| is_kept(id)).collect());
    let outputs = tape.outputs.iter().map(|&id| id as usize);
    let others: BTreeSet<_> = outputs.filter(|&id| !is_kept(id)).collect();
    let spans: Vec<Vec<usize>> = spans.chain([others.into_iter().collect()]).collect();
    let guards = Guards::of(tape);
    spans
        .iter()
        .flat_map(|span| span.chunks(LONGEST_STRETCH))
        .map(|ids| guards.items(ids))
        .collect()
}

impl Plan {
    /// None if the program has too much code.
    pub fn new(Program { signature, tape }: Program) -> Option<Self> {
        let (Signature { inputs, outputs, .. }, tape) = (signature, arithmetic::arithmetic(tape));
        let (sources, per_row): (Vec<_>, Vec<_>) = entries(&inputs, 0).unzip();
        let varies = tape.depends_on(|input| per_row[input]);
        let is_kept = |id: usize| varies[id] && !matches!(tape.ops[id], Op::Input(_));
        let parts = cut(&tape, is_kept);

        let (mut homes, mut reads) = (vec![0; tape.ops.len()], vec![vec![]; parts.len()]);
        for (stretch, items) in parts.iter().enumerate() {
            for &item in items {
                match item {
                    Item::Value(id) => {
                        homes[id] = stretch;
                        reads[stretch].extend(tape.ops[id].operands());
                    }
                    Item::Begin(guard) => reads[stretch].push(guard.condition as usize),
                    Item::End => {}
                }
            }
            reads[stretch].retain(|&id| is_kept(id) && homes[id] != stretch);
        }
        let needs: Vec<_> =
            reads.iter().map(|ids| ids.iter().map(|&id| homes[id]).collect()).collect();
        let lengths: Vec<_> = parts.iter().map(Vec::len).collect();
        let schedule = Schedule::new(&lengths, &needs);

        let n_moved = width(&inputs, true) + width(&outputs, true);
        let is_staged = lengths.iter().sum::<usize>() < OPERATIONS_PER_NUMBER * n_moved;
        let n_near = if is_staged { 0 } else { NEAR_SLOTS };
        let sums = n_near..n_near + width(&outputs, false);
        let slots = Slots::new(&schedule.rounds, &homes, &reads, n_near, sums.end);
        let mut places =
            Places { inputs: sources, outputs: HashMap::default(), slots: slots.of_value };
        let mut sum_places = sums.clone().map(|slot| (Buffer::Sums, slot as u32));
        for (&id, (own, per_row)) in tape.outputs.iter().zip(entries(&outputs, inputs.len())) {
            let place = if per_row { Some(own) } else { sum_places.next() };
            places.outputs.entry(id as usize).or_default().extend(place);
        }

        let (mut segments, mut stretches, mut known) = (vec![], vec![], HashMap::default());
        for items in &parts {
            let (lines, offsets) = lines::write(&tape, &places, items);
            let segment = *known.entry(lines).or_insert_with_key(|lines| {
                segments.push(lines.clone());
                segments.len() - 1
            });
            stretches.push(Stretch { segment, offsets });
        }
        let plan = Self { segments, stretches, schedule, is_staged, sums, n_slots: slots.count };
        (plan.n_lines() <= MOST_LINES).then_some(plan)
    }

    /// In all segments.
    pub fn n_lines(&self) -> usize {
        self.segments.iter().map(Vec::len).sum()
    }
}
