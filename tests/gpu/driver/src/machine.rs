//! How the threads of a block run an entry point.
//!
//! Each runs until it needs its warp or its block. A value that nobody has set is *undefined*, and
//! so is all that is computed from it. It must not reach an address, a branch or the host.

use std::ops::Range;

use crate::Result;
use crate::arithmetic::{Function, bits, real};
use crate::memory::{Memory, Space, Who};

const WARP: usize = 32;

#[derive(Clone, Copy)]
pub enum Value {
    Register(usize),
    Number(u64),
}

/// The first registers. An entry's parameters follow them.
pub const SPECIAL_REGISTERS: [&str; 4] = ["%ctaid.x", "%ctaid.y", "%ntid.x", "%tid.x"];

/// A base and an offset.
pub type Address = (Value, u64);

pub enum Action {
    Compute {
        to: usize,
        function: Function,
        operands: [Value; 3],
    },
    /// The first operand where the third is 1, and else the second.
    Select {
        to: usize,
        operands: [Value; 3],
    },
    Load {
        to: usize,
        from: Address,
        size: u64,
        space: Space,
    },
    Store {
        to: Address,
        from: Value,
        space: Space,
    },
    /// These registers have just been declared.
    Forget(Range<usize>),
    /// To the label with that index in the list. All lanes of a warp must go the same way.
    Branch {
        index: Value,
        labels: Vec<usize>,
    },
    /// Whether a predicate holds in all lanes.
    Vote {
        to: usize,
        from: usize,
    },
    /// From the lane whose number differs in these bits.
    Shuffle {
        to: usize,
        from: usize,
        bits: usize,
    },
    Barrier,
    Return,
}

pub struct Instruction {
    /// A predicate, and the value that it must have.
    pub guard: Option<(usize, u64)>,
    pub action: Action,
}

pub struct Entry {
    pub n_parameters: usize,
    pub n_registers: usize,
    pub most_threads: u32,
    pub instructions: Vec<Instruction>,
    /// The instruction after each label.
    pub labels: Vec<usize>,
}

pub struct Launch<'a> {
    pub blocks: [u32; 2],
    pub threads: u32,
    pub shared_bytes: u32,
    pub arguments: &'a [u64],
    /// Whether every stored number is slightly off.
    pub miscomputes: bool,
}

#[derive(Clone)]
struct Thread {
    registers: Vec<Option<u64>>,
    /// None once it has returned.
    next: Option<usize>,
    /// A digest of the branches that it has taken.
    path: u64,
}

impl Entry {
    /// Returns the number of instructions that the first lanes of all warps have run.
    pub fn launch(&self, launch: &Launch, memory: &mut Memory) -> Result<u64> {
        memory.begin_launch();
        let thread = Thread { registers: vec![None; self.n_registers], next: None, path: 0 };
        let (mut threads, mut count) = (vec![thread; launch.threads as usize], 0);
        let [width, height] = launch.blocks;
        for block in 0..width * height {
            for (number, thread) in (0..).zip(&mut threads) {
                let special = [block % width, block / width, launch.threads, number].map(u64::from);
                let given = special.into_iter().chain(launch.arguments.iter().copied());
                thread.registers.iter_mut().zip(given).for_each(|(to, value)| *to = Some(value));
                (thread.next, thread.path) = (Some(0), 0);
            }
            memory.begin_block(launch.shared_bytes);
            for epoch in 0.. {
                for (first, warp) in (0..).step_by(WARP).zip(threads.chunks_mut(WARP)) {
                    count +=
                        self.run_warp(launch, Who { block, epoch, thread: first }, warp, memory)?;
                }
                if threads.iter().any(|thread| thread.next != threads[0].next) {
                    return Err("the threads of a block do not meet at one barrier".into());
                }
                if threads[0].next.is_none() {
                    break;
                }
            }
        }
        Ok(count)
    }

    /// Up to its next barrier.
    fn run_warp(
        &self, launch: &Launch, first: Who, warp: &mut [Thread], memory: &mut Memory,
    ) -> Result<u64> {
        let mut count = 0;
        loop {
            for (lane, thread) in (0..).zip(&mut *warp) {
                let who = Who { thread: first.thread + lane, ..first };
                let own = self.run(launch, who, thread, memory)?;
                count += if lane == 0 { own } else { 0 };
            }
            if warp.iter().any(|own| (own.next, own.path) != (warp[0].next, warp[0].path)) {
                return Err("the lanes of a warp have parted".into());
            }
            let all = |from: usize| warp.iter().map(|own| own.registers[from]).collect::<Vec<_>>();
            match warp[0].next.map(|next| &self.instructions[next - 1].action) {
                Some(Action::Vote { .. } | Action::Shuffle { .. }) if warp.len() < WARP => {
                    return Err("a warp lacks lanes".into());
                }
                // An undefined predicate may have any value.
                Some(&Action::Vote { to, from }) => {
                    let holds = !all(from).contains(&Some(0));
                    warp.iter_mut().for_each(|own| own.registers[to] = Some(holds.into()));
                }
                Some(&Action::Shuffle { to, from, bits }) => {
                    let values = all(from);
                    (0..WARP).for_each(|lane| warp[lane].registers[to] = values[lane ^ bits]);
                }
                _ => return Ok(count),
            }
        }
    }

    fn run(
        &self, launch: &Launch, who: Who, thread: &mut Thread, memory: &mut Memory,
    ) -> Result<u64> {
        let (Some(mut next), registers) = (thread.next.take(), &mut thread.registers) else {
            return Ok(0);
        };
        let mut count = 0;
        while let Some(Instruction { guard, action }) = self.instructions.get(next) {
            (next, count) = (next + 1, count + 1);
            let get = |value| match value {
                Value::Number(number) => Some(number),
                Value::Register(index) => registers[index],
            };
            let known = |value| get(value).ok_or("an address or a branch is uninitialised");
            let locate =
                |(base, offset): Address| known(base).map(|base| base.wrapping_add(offset));
            if let Some((predicate, wanted)) = *guard
                && known(Value::Register(predicate))? != wanted
            {
                continue;
            }
            match *action {
                Action::Compute { to, function, operands: [a, b, c] } => {
                    registers[to] = (|| Some(function([get(a)?, get(b)?, get(c)?])))();
                }
                Action::Select { to, operands: [a, b, c] } => {
                    registers[to] = get(c).and_then(|c| get(if c == 1 { a } else { b }));
                }
                Action::Load { to, from, size, space } => {
                    registers[to] = memory.read(who, locate(from)?, size, space)?;
                }
                Action::Store { to, from, space } => {
                    let wrong = |value| bits(real(value) * (1.0 + 1e-7));
                    let value = if launch.miscomputes { get(from).map(wrong) } else { get(from) };
                    memory.write(who, locate(to)?, value, space)?;
                }
                Action::Forget(ref range) => registers[range.clone()].fill(None),
                Action::Branch { index, ref labels } => {
                    let label =
                        labels.get(known(index)? as usize).ok_or("a branch has no target")?;
                    thread.path = thread.path.wrapping_mul(1_000_003).wrapping_add(next as u64);
                    next = self.labels[*label];
                }
                Action::Vote { .. } | Action::Shuffle { .. } | Action::Barrier => {
                    thread.next = Some(next);
                    break;
                }
                Action::Return => break,
            }
        }
        Ok(count)
    }
}
