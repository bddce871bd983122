//! Gives a slot to each value that a later stretch reads.
//!
//! The values that one stretch leaves for the same last reader get adjacent slots. Repeated
//! stretches then differ in a few offsets only. A slot is free again after its last reader's round.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::rounds::Round;

/// The first slots are for short lives, and a team has them in shared memory. This many fill the
/// 48 kB that every card gives a block.
pub const NEAR_SLOTS: usize = 192;
/// In rounds.
const SHORT_LIFE: usize = 12;

pub struct Slots {
    pub of_value: HashMap<usize, u32>,
    pub count: usize,
}

/// For each slot of a range, the round from which it is free.
struct Arena(Vec<usize>);

impl Arena {
    /// The first of `length` adjacent free slots. They may reach beyond the arena's end.
    fn find(&self, length: usize, round: usize) -> usize {
        let mut start = 0;
        for (slot, &free_from) in self.0.iter().enumerate() {
            if free_from > round {
                start = slot + 1;
            } else if slot + 1 - start == length {
                break;
            }
        }
        start
    }

    fn occupy(&mut self, start: usize, length: usize, last_round: usize) {
        self.0.resize(self.0.len().max(start + length), 0);
        self.0[start..][..length].fill(last_round + 1);
    }
}

impl Slots {
    /// `homes` has each value's stretch, and `reads` each stretch's values from others. Up to
    /// `n_near` slots are near, and the others start at `first_far`.
    pub fn new(
        rounds: &[Round], homes: &[usize], reads: &[Vec<usize>], n_near: usize, first_far: usize,
    ) -> Self {
        let stretches = |(index, round): (usize, &Round)| {
            round.concat().into_iter().map(move |stretch| (index, stretch))
        };
        let order: Vec<_> = rounds.iter().enumerate().flat_map(stretches).collect();
        let mut last_readers = BTreeMap::new();
        for &(round, stretch) in &order {
            last_readers.extend(reads[stretch].iter().map(|&id| (id, (round, stretch))));
        }
        let mut blocks = vec![BTreeMap::<_, Vec<usize>>::new(); reads.len()];
        for (id, reader) in last_readers {
            blocks[homes[id]].entry(reader).or_default().push(id);
        }

        let (mut near, mut far, mut of_value) = (Arena(vec![]), Arena(vec![]), HashMap::default());
        for &(round, stretch) in &order {
            for (&(last_round, _), ids) in &blocks[stretch] {
                let is_near = last_round - round <= SHORT_LIFE
                    && near.find(ids.len(), round) + ids.len() <= n_near;
                let (arena, first) = if is_near { (&mut near, 0) } else { (&mut far, first_far) };
                let start = arena.find(ids.len(), round);
                arena.occupy(start, ids.len(), last_round);
                of_value.extend(ids.iter().copied().zip((first + start) as u32..));
            }
        }
        Self { of_value, count: first_far + far.0.len() }
    }
}
