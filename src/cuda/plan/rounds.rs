//! Deals the stretches out to a team of warps, which works on the same 32 rows.
//!
//! A small sample cannot fill the card with one warp for each 32 rows. Sigma points and mixture
//! components are independent, so a team does them side by side. It meets at a barrier after each
//! *round*, and a stretch only reads what earlier rounds or its own warp have left.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

pub const TEAM: usize = 4;
/// Starting a stretch takes about as long as this many lines.
const OVERHEAD: usize = 100;

/// The stretches of each warp.
pub type Round = [Vec<usize>; TEAM];

pub struct Schedule {
    pub rounds: Vec<Round>,
    /// How many times as long one warp would take.
    pub gain: f64,
}

impl Schedule {
    /// `needs` has the earlier stretches that each one reads.
    pub fn new(lengths: &[usize], needs: &[BTreeSet<usize>]) -> Self {
        let costs: Vec<_> = lengths.iter().map(|length| length + OVERHEAD).collect();
        // The stretch with the longest chain after it goes first.
        let (mut chains, mut readers) = (costs.clone(), vec![vec![]; costs.len()]);
        for (stretch, needs) in needs.iter().enumerate().rev() {
            for &earlier in needs {
                chains[earlier] = chains[earlier].max(costs[earlier] + chains[stretch]);
                readers[earlier].push(stretch);
            }
        }
        let ranked = |stretch: usize| (chains[stretch], Reverse(stretch));
        let mut n_missing: Vec<_> = needs.iter().map(BTreeSet::len).collect();
        let mut ready: BinaryHeap<_> =
            (0..costs.len()).filter(|&stretch| n_missing[stretch] == 0).map(ranked).collect();

        let (mut rounds, mut time) = (Vec::<Round>::new(), 0);
        while !ready.is_empty() {
            let (mut round, mut loads) = (Round::default(), [0; TEAM]);
            while let Some(&(_, Reverse(stretch))) = ready.peek() {
                let warp = (0..TEAM).min_by_key(|&warp| loads[warp]).expect("there are warps");
                let load = loads[warp] + costs[stretch];
                if loads[warp] > 0 && loads.iter().all(|&other| other < load) {
                    break;
                }
                ready.pop();
                loads[warp] = load;
                round[warp].push(stretch);
            }
            time += loads.into_iter().max().unwrap_or(0);
            for &reader in round.iter().flatten().flat_map(|&stretch| &readers[stretch]) {
                n_missing[reader] -= 1;
                if n_missing[reader] == 0 {
                    ready.push(ranked(reader));
                }
            }
            rounds.push(round);
        }
        Self { rounds, gain: costs.iter().sum::<usize>() as f64 / time.max(1) as f64 }
    }

    /// The order in which one warp does them all.
    pub fn alone(&self) -> impl Iterator<Item = usize> {
        self.rounds.iter().flatten().flatten().copied()
    }

    /// A warp's stretches, with None for each barrier. The first warp needs none to wait for itself.
    pub fn of_warp(&self, warp: usize) -> Vec<Option<usize>> {
        let is_solo = |round: &Round| round[1].is_empty();
        let together = self.rounds.chunk_by(|a, b| is_solo(a) && is_solo(b));
        let own = together.flat_map(|rounds| {
            rounds.iter().flat_map(|round| round[warp].iter().copied().map(Some)).chain([None])
        });
        own.collect()
    }
}
