//! From several starts to the highest proper maximum.
//!
//! The starts run in heats, round by round. One that could not catch up with the best end so far is
//! dropped. Each distinct end then gets its verdict.

use std::sync::Mutex;

use super::components;
use super::estimator::Estimator;
use super::fit::Estimate;
use super::settings::*;
use super::standing::Standing;
use super::starts::{Source, Starts};
use crate::error::{Result, require};
use crate::filter::model::position;
use crate::optim::{Search, Stop, dot, each, shifted};

/// Where some of the searches ended.
#[derive(Clone, Debug)]
pub struct End {
    pub params: Vec<f64>,
    pub loglike: f64,
    pub n_starts: usize,
    pub is_maximum: bool,
    pub is_collapsed: bool,
}

impl End {
    fn of(estimate: &Estimate) -> Self {
        let (is_maximum, is_collapsed) =
            (estimate.verdict.outcome.is_maximum(), estimate.verdict.collapse.is_some());
        Self {
            params: estimate.params(),
            loglike: estimate.loglike(),
            n_starts: 1,
            is_maximum,
            is_collapsed,
        }
    }

    /// Near a maximum, the slope towards it promises twice what is left to gain.
    fn attracts(&self, search: &Search) -> bool {
        let way = shifted(&self.params, -1.0, &search.problem.params(&search.point));
        let (gap, promise) = (self.loglike - search.point.height, dot(&search.point.slopes, &way));
        self.is_maximum && gap < JOINING && (promise - 2.0 * gap).abs() < gap / 2.0
    }

    /// A proper maximum precedes all that has collapsed, and a failed search of the same height.
    fn merit(&self) -> (bool, f64) {
        (!self.is_collapsed, self.loglike + if self.is_maximum { SAME } else { 0.0 })
    }
}

pub struct Finish {
    pub best: Estimate,
    /// The highest first.
    pub ends: Vec<End>,
    pub n_passes: usize,
}

struct Race<'a> {
    estimator: &'a Estimator,
    /// With the position of its end.
    best: Option<(Estimate, usize)>,
    ends: Vec<End>,
    n_starts: usize,
    n_passes: usize,
}

struct Runner {
    search: Search,
    /// What its last round gained.
    pace: f64,
    stop: Stop,
}

/// None if no start has a finite likelihood and gradient.
pub fn run(estimator: &Estimator, starts: &Starts) -> Result<Option<Finish>> {
    let mut race = Race { estimator, best: None, ends: vec![], n_starts: 0, n_passes: 0 };
    let mut source = Source::new(estimator, starts);
    let mut waiting = source.leading()?;
    let (centre, least) =
        (waiting[0].clone(), if starts.leave_a_choice(estimator) { HEAT } else { 1 });
    waiting.truncate(starts.count.unwrap_or(HEAT));
    // Stored estimates stay where they are, so that they keep their verdict.
    if !starts.is_open.contains(&true)
        && let Some(found) = Estimate::if_maximum(estimator, &centre)?
    {
        (race.n_starts, race.n_passes, waiting) = (1, found.n_passes(), vec![]);
        race.note(End::of(&found), Some(found));
    }
    // The leading starts run first, and give the others a height to beat.
    loop {
        race.heat(&waiting)?;
        let wanted = starts.count.unwrap_or_else(|| race.wanted(least));
        let best = race.best.as_ref().map(|own| &race.ends[own.1]).filter(|own| !own.is_collapsed);
        let best = best.map_or(&centre, |own| &own.params);
        waiting =
            (race.n_starts..wanted).take(HEAT).map(|k| source.further(k, &centre, best)).collect();
        if waiting.is_empty() {
            break;
        }
    }
    // Distant start values can end at a poor maximum.
    if let Some(fallback) = &starts.fallback
        && race.best.is_some()
        && estimator.problem.start(fallback)?.height > race.bar()
    {
        let own = Starts {
            first: fallback.clone(),
            is_open: vec![true; fallback.len()],
            ..starts.clone()
        };
        race.heat(&Source::new(estimator, &own).leading()?)?;
    }
    let Race { best, mut ends, n_passes, .. } = race;
    ends.sort_by(|a, b| b.loglike.total_cmp(&a.loglike));
    Ok(best.map(|(best, _)| Finish { best, ends, n_passes }))
}

impl Race<'_> {
    /// The height to beat.
    fn bar(&self) -> f64 {
        self.ends
            .iter()
            .filter(|own| !own.is_collapsed)
            .map(|own| own.loglike)
            .fold(f64::NEG_INFINITY, f64::max)
    }

    /// How many starts there should be in all, given what they have found so far.
    fn wanted(&self, least: usize) -> usize {
        let Some((best, _)) = &self.best else { return 0 };
        let mut weights = self
            .estimator
            .structure
            .model
            .components
            .iter()
            .filter_map(|own| position(&own.weight));
        let has_twins =
            weights.any(|at| matches!(best.standings[at], Standing::Unidentified { .. }));
        if has_twins || best.verdict.collapse.is_some() {
            return MOST_HEATS * HEAT;
        }
        let is_rival =
            |own: &&End| own.is_maximum && own.loglike < best.loglike() - DISTINCT_HEIGHT;
        least * (1 + self.ends.iter().filter(is_rival).count().min(1) * (MOST_HEATS - 1))
    }

    fn heat(&mut self, starts: &[Vec<f64>]) -> Result<()> {
        let (estimator, objective) = (self.estimator, &*self.estimator.problem.objective);
        let searches = each(objective, starts.len(), |k| Estimate::search(estimator, &starts[k]))?;
        let runner =
            |search| Mutex::new(Runner { search, pace: f64::INFINITY, stop: Stop::OutOfPasses });
        let (mut running, mut budget): (Vec<_>, _) =
            (searches.into_iter().flatten().map(runner).collect(), 0);
        self.n_starts += starts.len();
        while !running.is_empty() {
            budget = (budget + ROUND.max(budget / 4)).min(MOST_PASSES);
            each(objective, running.len(), |k| {
                let Runner { search, pace, stop } =
                    &mut *running[k].lock().expect("no other task has it");
                let before = search.point.height;
                *stop = search.climb(ROUGH_AIM, budget)?;
                *pace = search.point.height - before;
                Ok(())
            })?;
            let mut runners: Vec<_> =
                running.drain(..).map(|own| own.into_inner().expect("no task failed")).collect();
            runners.sort_by(|a, b| b.search.point.height.total_cmp(&a.search.point.height));
            for runner in runners {
                if let Some(known) = self.ends.iter_mut().find(|own| own.attracts(&runner.search)) {
                    known.n_starts += 1;
                    self.n_passes += runner.search.problem.n_passes();
                    continue;
                }
                let is_collapsed = components::collapse(estimator, &runner.search.point).is_some();
                let is_hopeful = runner.search.point.height + PATIENCE * runner.pace + SAME
                    > self.bar()
                    && !(is_collapsed && self.bar().is_finite());
                match runner.stop {
                    Stop::OutOfPasses if is_hopeful && budget < MOST_PASSES => {
                        running.push(Mutex::new(runner))
                    }
                    stop => {
                        self.arrive(runner.search, stop == Stop::Close, is_hopeful, is_collapsed)?
                    }
                }
            }
        }
        Ok(())
    }

    /// Notes where a search has ended. It only goes on to its verdict if that can be a new maximum.
    fn arrive(
        &mut self, search: Search, is_close: bool, is_hopeful: bool, is_collapsed: bool,
    ) -> Result<()> {
        let (params, counter) = (search.problem.params(&search.point), search.problem.clone());
        let end = End {
            params,
            loglike: search.point.height,
            n_starts: 1,
            is_maximum: false,
            is_collapsed,
        };
        let is_new = self.twin(&end).is_none_or(|at| !self.ends[at].is_maximum && !is_collapsed);
        if is_new && (is_close || is_hopeful) {
            let max_passes = if is_hopeful && !is_collapsed {
                MOST_PASSES
            } else {
                counter.n_passes() + 2 * ROUND
            };
            let found =
                Estimate::finish(self.estimator, search, max_passes)?.labelled(max_passes)?;
            self.note(End::of(&found), Some(found));
        } else {
            self.note(end, None);
        }
        self.n_passes += counter.n_passes();
        Ok(())
    }

    fn note(&mut self, end: End, found: Option<Estimate>) {
        let is_best = found.is_some()
            && self.best.as_ref().is_none_or(|(_, at)| end.merit() > self.ends[*at].merit());
        let at = self.twin(&end).unwrap_or(self.ends.len());
        match self.ends.get_mut(at) {
            Some(known) if is_best => *known = End { n_starts: known.n_starts + 1, ..end },
            Some(known) => known.n_starts += 1,
            None => self.ends.push(end),
        }
        if is_best {
            self.best = found.map(|own| (own, at));
        }
    }

    fn twin(&self, end: &End) -> Option<usize> {
        self.ends.iter().position(|own| {
            (own.loglike - end.loglike).abs() < SAME && own.is_collapsed == end.is_collapsed
        })
    }
}

/// One search, which leaves the components' labels as they are.
pub fn single(estimator: &Estimator, start: &[f64]) -> Result<Estimate> {
    let search = Estimate::search(estimator, start)?;
    require!(search.is_some(), "start", "must give a finite likelihood and gradient");
    Estimate::finish(estimator, search.expect("it was checked"), MOST_PASSES)
}
