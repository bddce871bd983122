//! Finds the runs of a tape that a warp can branch past.
//!
//! The maths chooses with selects. If a value only reaches the outputs through one side of a
//! select, nobody needs it where the condition points to the other side. So a run of such values
//! is skipped if that holds in all lanes, as for the predicts after a leaver's last measurement.
//! A lane's results never depend on whether its warp skipped.

use std::rc::Rc;

use crate::tape::{Id, Op, Tape};

/// A shorter run costs less than the vote and the break in the assembler's schedule.
const SHORTEST_RUN: usize = 48;
/// Of nested conditions, only this many outer ones are followed.
const MOST_GUARDS: usize = 6;

/// Holds in the lanes where `condition` is not zero, or else in those where it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Guard {
    pub condition: Id,
    pub is_set: bool,
}

/// A stretch's work, in order.
#[derive(Clone, Copy)]
pub enum Item {
    Value(usize),
    /// What follows, up to its `End`, is only needed where the guard holds.
    Begin(Guard),
    End,
}

/// For each operation, the guards that hold wherever it is needed.
pub struct Guards(Vec<Option<Rc<[Guard]>>>);

impl Guards {
    pub fn of(tape: &Tape) -> Self {
        let mut all = Self(vec![None; tape.ops.len()]);
        let none = Rc::from([]);
        tape.outputs.iter().for_each(|&id| all.demand(id as usize, &none));
        for (id, &op) in tape.ops.iter().enumerate().rev() {
            let Some(own) = all.0[id].clone() else { continue };
            let Op::Select(condition, yes, no) = op else {
                op.operands().for_each(|operand| all.demand(operand, &own));
                continue;
            };
            let with = |more: &[Guard]| {
                let new = more.iter().filter(|guard| !own.contains(guard));
                own.iter().chain(new).copied().take(MOST_GUARDS).collect()
            };
            // `a & b` is recorded as `select(a, b, 0)`, and implies a.
            let first = match tape.ops[condition as usize] {
                Op::Select(a, _, no) if tape.ops[no as usize] == Op::Constant(0) => Some(a),
                _ => None,
            };
            let set = first.into_iter().chain([condition]);
            let set: Vec<_> = set.map(|condition| Guard { condition, is_set: true }).collect();
            all.demand(condition as usize, &own);
            all.demand(yes as usize, &with(&set));
            all.demand(no as usize, &with(&[Guard { condition, is_set: false }]));
        }
        all
    }

    /// One more reader needs `id` where `guards` hold.
    fn demand(&mut self, id: usize, guards: &Rc<[Guard]>) {
        let known = self.0[id].get_or_insert_with(|| guards.clone());
        if !known.iter().all(|guard| guards.contains(guard)) {
            *known = known.iter().copied().filter(|guard| guards.contains(guard)).collect();
        }
    }

    fn at(&self, id: usize) -> &[Guard] {
        self.0[id].as_deref().unwrap_or_default()
    }

    /// The values `ids`, with their long runs marked, the longest outermost.
    pub fn items(&self, ids: &[usize]) -> Vec<Item> {
        let mut items = Vec::new();
        self.mark(ids, &[], &mut items);
        items
    }

    fn mark(&self, mut ids: &[usize], open: &[Guard], items: &mut Vec<Item>) {
        while let Some(&first) = ids.first() {
            let is_usable =
                |guard: &&Guard| (guard.condition as usize) < first && !open.contains(guard);
            let length = |guard| ids.iter().take_while(|&&id| self.at(id).contains(guard)).count();
            let runs = self.at(first).iter().filter(is_usable).map(|guard| (*guard, length(guard)));
            match runs.rev().max_by_key(|&(_, length)| length) {
                Some((guard, length)) if length >= SHORTEST_RUN => {
                    items.push(Item::Begin(guard));
                    self.mark(&ids[..length], &[open, &[guard]].concat(), items);
                    items.push(Item::End);
                    ids = &ids[length..];
                }
                _ => {
                    items.push(Item::Value(first));
                    ids = &ids[1..];
                }
            }
        }
    }
}
