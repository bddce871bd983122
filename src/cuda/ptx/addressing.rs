//! How a segment finds its places in each of its stretches, and the tables that say so.

use foldhash::HashMap;

use super::SLOT_BYTES;
use crate::cuda::plan::{Buffer, Line, Plan, Stretch, TEAM};

/// Where a load or a store goes: `shift` bytes from the start of its buffer, or from the offset
/// that a word of its stretch gives.
#[derive(Clone, Copy)]
pub struct Access {
    pub word: Option<usize>,
    pub shift: i64,
    pub nearness: Nearness,
}

/// In which of a segment's stretches an access goes to a near slot.
#[derive(Clone, Copy, PartialEq)]
pub enum Nearness {
    Never,
    Sometimes,
    Always,
}

pub struct Addressing {
    /// For each load and store.
    pub accesses: Vec<Access>,
    /// For each word, the load or store whose offset it holds.
    pub leaders: Vec<(Buffer, usize)>,
}

fn bytes(buffer: Buffer, stretch: &Stretch, at: usize) -> i64 {
    let unit = if matches!(buffer, Buffer::Operand(_)) { 8 } else { SLOT_BYTES as i64 };
    i64::from(stretch.offsets[at]) * unit
}

impl Addressing {
    pub fn of_segments(plan: &Plan) -> Vec<Self> {
        let mut uses = vec![vec![]; plan.segments.len()];
        plan.stretches.iter().for_each(|stretch| uses[stretch.segment].push(stretch));
        let segments = plan.segments.iter().zip(&uses);
        segments.map(|(lines, own)| Self::new(lines, own, plan.sums.start)).collect()
    }

    /// Accesses that move together from stretch to stretch share a word. Those that stay need none.
    fn new(lines: &[Line], stretches: &[&Stretch], n_near: usize) -> Self {
        let (mut words, mut leaders) = (HashMap::default(), vec![]);
        let access = |(at, buffer)| {
            let first = bytes(buffer, stretches[0], at);
            let is_near =
                |own: &Stretch| buffer == Buffer::Slots && own.offsets[at] < n_near as u32;
            let moves: Vec<_> = stretches
                .iter()
                .map(|own| (bytes(buffer, own, at) - first, is_near(own)))
                .collect();
            let nearness = match moves.iter().filter(|(_, is_near)| *is_near).count() {
                0 => Nearness::Never,
                count if count < moves.len() => Nearness::Sometimes,
                _ => Nearness::Always,
            };
            if moves.iter().all(|&(by, _)| by == 0) {
                return Access { word: None, shift: first, nearness };
            }
            let word = *words.entry((buffer, moves)).or_insert_with(|| {
                leaders.push((buffer, at));
                leaders.len() - 1
            });
            let shift = first - bytes(buffer, stretches[0], leaders[word].1);
            Access { word: Some(word), shift, nearness }
        };
        let buffers = lines.iter().filter_map(|line| match *line {
            Line::Load(buffer) | Line::Store(buffer, _) => Some(buffer),
            _ => None,
        });
        let accesses = buffers.enumerate().map(access).collect();
        Self { accesses, leaders }
    }
}

/// The tables `starts`, `steps` and `words`. All offsets into them are in bytes.
///
/// A step is a segment and the offset of its words. The two numbers after the last segment's mean
/// a barrier and the end. `starts` has the first step of a lone warp, and of each warp of a team.
pub fn tables(plan: &Plan, addressing: &[Addressing]) -> [(&'static str, Vec<usize>); 3] {
    let (mut words, mut pairs) = (vec![0], vec![]);
    for stretch in &plan.stretches {
        pairs.push([stretch.segment, 4 * words.len()]);
        let leaders = addressing[stretch.segment].leaders.iter();
        words.extend(leaders.map(|&(buffer, at)| bytes(buffer, stretch, at) as usize));
    }
    let (barrier, end) = ([plan.segments.len(), 0], [plan.segments.len() + 1, 0]);
    let (mut starts, mut steps) = (vec![], vec![]);
    let alone = plan.schedule.alone().map(Some).collect();
    for list in [alone].into_iter().chain((0..TEAM).map(|warp| plan.schedule.of_warp(warp))) {
        starts.push(4 * steps.len());
        steps.extend(list.iter().flat_map(|step| step.map_or(barrier, |stretch| pairs[stretch])));
        steps.extend(end);
    }
    // Each step reads the one after it ahead of time.
    steps.extend(end);
    [("starts", starts), ("steps", steps), ("words", words)]
}
