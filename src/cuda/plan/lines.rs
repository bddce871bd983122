//! The lines of one stretch: its loads, arithmetic, stores and branches.

use foldhash::HashMap;

use super::branches::{Guard, Item};
use crate::tape::{Binary, Id, Op, Tape};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Buffer {
    /// Counts the inputs, and then the outputs.
    Operand(usize),
    /// The running sums of the shared outputs, which have slots of their own.
    Sums,
    /// No stretch writes a slot that it reads.
    Slots,
}

/// A buffer, and the entry within its row, its shared operand or the slots.
pub type Place = (Buffer, u32);

/// The result of a line is named by its position in the segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Line {
    Load(Buffer),
    Compute(Op),
    Store(Buffer, Id),
    /// Jumps to its `End`, unless the guard holds in some lane.
    Begin(Guard),
    End,
}

/// Where the tape's values come from and go to.
pub struct Places {
    /// For each input of the tape.
    pub inputs: Vec<Place>,
    pub outputs: HashMap<usize, Vec<Place>>,
    pub slots: HashMap<usize, u32>,
}

struct Writer<'a> {
    tape: &'a Tape,
    places: &'a Places,
    /// The lines that hold values of the tape.
    local: HashMap<usize, Id>,
    /// For each open branch, the values that were fetched in it. They are gone if it is skipped.
    fetched: Vec<Vec<usize>>,
    lines: Vec<Line>,
    offsets: Vec<u32>,
}

/// The lines, and the entry of each load and store.
pub fn write(tape: &Tape, places: &Places, items: &[Item]) -> (Vec<Line>, Vec<u32>) {
    let (local, fetched, lines, offsets) = Default::default();
    let mut writer = Writer { tape, places, local, fetched, lines, offsets };
    for &item in items {
        match item {
            Item::Value(id) => writer.value(id),
            Item::Begin(guard) => {
                let condition = writer.fetch(guard.condition as usize);
                writer.lines.push(Line::Begin(Guard { condition, ..guard }));
                writer.fetched.push(vec![]);
            }
            Item::End => {
                writer
                    .fetched
                    .pop()
                    .into_iter()
                    .flatten()
                    .for_each(|id| _ = writer.local.remove(&id));
                writer.lines.push(Line::End);
            }
        }
    }
    (writer.lines, writer.offsets)
}

impl Writer<'_> {
    fn push(&mut self, line: Line, offset: Option<u32>) -> Id {
        self.offsets.extend(offset);
        self.lines.push(line);
        (self.lines.len() - 1) as Id
    }

    /// The line of an operation whose operands have theirs.
    fn evaluate(&mut self, op: Op) -> Id {
        if let Op::Input(index) = op {
            let (buffer, at) = self.places.inputs[index as usize];
            return self.push(Line::Load(buffer), Some(at));
        }
        self.push(Line::Compute(op.map_operands(|id| self.local[&(id as usize)])), None)
    }

    /// The line of a value from elsewhere: an input, a slot, or a function of the parameters.
    fn fetch(&mut self, wanted: usize) -> Id {
        let mut pending = vec![wanted];
        while let Some(&id) = pending.last() {
            let op = self.tape.ops[id];
            let line = if self.local.contains_key(&id) {
                pending.pop();
                continue;
            } else if let Some(&slot) = self.places.slots.get(&id) {
                self.push(Line::Load(Buffer::Slots), Some(slot))
            } else if let Some(missing) = op.operands().find(|id| !self.local.contains_key(id)) {
                pending.push(missing);
                continue;
            } else {
                self.evaluate(op)
            };
            self.local.insert(id, line);
            self.fetched.last_mut().into_iter().for_each(|fetched| fetched.push(id));
        }
        self.local[&wanted]
    }

    fn value(&mut self, id: usize) {
        let op = self.tape.ops[id];
        op.operands().for_each(|operand| _ = self.fetch(operand));
        let line = self.evaluate(op);
        self.local.insert(id, line);
        for &(buffer, at) in self.places.outputs.get(&id).into_iter().flatten() {
            let mut stored = line;
            if buffer == Buffer::Sums {
                let sum = self.push(Line::Load(buffer), Some(at));
                stored = self.push(Line::Compute(Op::Binary(Binary::Add, sum, line)), None);
            }
            self.push(Line::Store(buffer, stored), Some(at));
        }
        if let Some(&slot) = self.places.slots.get(&id) {
            self.push(Line::Store(Buffer::Slots, line), Some(slot));
        }
    }
}
