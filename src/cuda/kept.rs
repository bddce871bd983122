//! What stays on the card for a resident sample, and how calls on it share launches.
//!
//! The columns of a Hessian, the starts of a fit and the draws of a bootstrap run on threads of their
//! own. Each leaves its call in a queue. Whoever has the card next takes all calls like its own
//! along, as the vectors of one launch. A call's results do not depend on its company.
#![allow(unsafe_code)]

use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError};

use super::driver::{Memory, Stream};
use super::launcher::{Launcher, Room};
use super::lock;
use crate::batch::{Buffers, Resident, Tiles};
use crate::error::Result;
use crate::memory::{collected, zeros};

pub struct Kept {
    /// Each operand, row by row.
    data: Vec<Memory>,
    queue: Mutex<Queue>,
    turn_is_over: Condvar,
}

struct Queue {
    calls: Vec<Arc<Call>>,
    /// None during someone's turn.
    room: Option<Room>,
}

/// Hands the card on when it is dropped.
struct Turn<'a> {
    kept: &'a Kept,
    room: Room,
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        lock(&self.kept.queue).room = Some(std::mem::take(&mut self.room));
        self.kept.turn_is_over.notify_all();
    }
}

/// Each output of a launch, for one vector after the other.
type Outputs = Arc<Result<Vec<Vec<f64>>>>;

struct Call {
    /// The address of its code, its first row and its number of rows.
    kind: [usize; 3],
    inputs: Vec<Vec<f64>>,
    /// Its vector's number, and the outputs of all.
    answer: OnceLock<(usize, Outputs)>,
}

impl Kept {
    pub fn new(stream: &Stream, resident: &Resident) -> Result<Self> {
        let upload = |numbers: Vec<f64>| {
            let memory = stream.allocate(numbers.len())?;
            // SAFETY: it has this length.
            unsafe { stream.upload(memory.address, &numbers) }.map(|()| memory)
        };
        let data = resident.rows().into_iter().map(upload).collect::<Result<_>>()?;
        let queue = Mutex::new(Queue { calls: vec![], room: Some(Room::default()) });
        Ok(Self { data, queue, turn_is_over: Condvar::new() })
    }

    /// None once another thread has answered the call. Otherwise the calls to run, with it first.
    fn wait(&self, call: &Arc<Call>) -> Option<(Turn<'_>, Vec<Arc<Call>>)> {
        let mut queue = lock(&self.queue);
        queue.calls.push(call.clone());
        let must_wait = |queue: &mut Queue| call.answer.get().is_none() && queue.room.is_none();
        queue =
            self.turn_is_over.wait_while(queue, must_wait).unwrap_or_else(PoisonError::into_inner);
        let room = queue.room.take_if(|_| call.answer.get().is_none())?;
        // The call itself has left the queue if a thread that took it along has unwound.
        let alike = queue.calls.extract_if(.., |other| other.kind == call.kind);
        let calls =
            [call.clone()].into_iter().chain(alike.filter(|other| !Arc::ptr_eq(other, call)));
        Some((Turn { kept: self, room }, calls.collect()))
    }

    pub fn run(&self, launcher: &Launcher, tiles: Tiles, buffers: Buffers) -> Result<()> {
        let Buffers { n_rows, inputs, outputs } = buffers;
        let call = Arc::new(Call {
            kind: [std::ptr::from_ref(launcher.code).addr(), tiles.first_row, n_rows],
            inputs: inputs.iter().map(|input| collected(input.iter().copied())).collect(),
            answer: OnceLock::new(),
        });
        if let Some((mut turn, calls)) = self.wait(&call) {
            let joined = |index: usize| {
                calls.iter().map(|own| &own.inputs[index][..]).collect::<Vec<_>>().concat()
            };
            let inputs: Vec<_> = (0..inputs.len()).map(joined).collect();
            let mut all: Vec<_> =
                outputs.iter().map(|own| zeros(calls.len() * own.len())).collect();
            let start = |(memory, width): (&Memory, &usize)| {
                memory.address + (8 * tiles.first_row * width) as u64
            };
            let resident: Vec<_> = self.data.iter().zip(tiles.widths).map(start).collect();
            let buffers = Buffers {
                n_rows,
                inputs: &inputs.iter().map(Vec::as_slice).collect::<Vec<_>>(),
                outputs: &mut all.iter_mut().map(Vec::as_mut_slice).collect::<Vec<_>>(),
            };
            let outcome = launcher.with_copies(&resident, &mut turn.room, calls.len(), buffers);
            let all = Arc::new(outcome.map(|()| all));
            for (vector, own) in calls.iter().enumerate() {
                own.answer.get_or_init(|| (vector, all.clone()));
            }
        }
        let (vector, all) = call.answer.get().expect("it has been answered");
        for (output, all) in outputs.iter_mut().zip((**all).as_ref().map_err(Clone::clone)?) {
            output.copy_from_slice(&all[vector * output.len()..][..output.len()]);
        }
        Ok(())
    }
}
