//! A quadratic model of the objective, and its maximum in the box.
//!
//! The model's inverse curvature H starts from a damped [`Metric`](super::metric::Metric). Each pair
//! of a step s and the fall y of the gradient along it corrects H, as in limited-memory BFGS.

use std::collections::{BTreeMap, VecDeque};

use faer::linalg::solvers::Solve;
use faer::{Col, Mat};

use super::metric::Damped;
use super::problem::Point;
use super::settings::MOST_PAIRS;
use super::{axis, dot};

/// Of the changes to the set of coordinates that are held at their bounds.
const MOST_ROUNDS: usize = 30;

struct Pair {
    s: Vec<f64>,
    y: Vec<f64>,
    /// `1 / sᵀy`.
    inverse: f64,
}

#[derive(Default)]
pub struct Pairs(VecDeque<Pair>);

static NO_PAIRS: Pairs = Pairs(VecDeque::new());

impl Pairs {
    /// Keeps a pair that shows a positive curvature.
    pub fn push(&mut self, s: Vec<f64>, y: Vec<f64>) {
        let curvature = dot(&s, &y);
        if curvature > 0.0 && curvature.recip().is_finite() {
            self.0.drain(..(self.0.len() + 1).saturating_sub(MOST_PAIRS));
            self.0.push_back(Pair { s, y, inverse: curvature.recip() });
        }
    }

    /// `yᵀ H y / sᵀy` for the last pair: by how much `base` alone would overshoot along it.
    pub fn excess(&self, base: &Damped) -> f64 {
        self.0.back().map_or(1.0, |Pair { y, inverse, .. }| {
            let mut solved = y.clone();
            base.solve(&mut solved);
            inverse * dot(y, &solved)
        })
    }
}

#[derive(Clone, Copy)]
pub struct QuasiNewton<'a> {
    pub base: &'a Damped,
    pub pairs: &'a Pairs,
}

fn add(vector: &mut [f64], factor: f64, other: &[f64]) {
    vector.iter_mut().zip(other).for_each(|(entry, other)| *entry += factor * other);
}

impl<'a> QuasiNewton<'a> {
    /// From a metric alone.
    pub fn of(base: &'a Damped) -> Self {
        Self { base, pairs: &NO_PAIRS }
    }

    /// `H vector`.
    fn times(self, mut vector: Vec<f64>) -> Vec<f64> {
        let mut shares = Vec::with_capacity(self.pairs.0.len());
        for Pair { s, y, inverse } in self.pairs.0.iter().rev() {
            shares.push(inverse * dot(s, &vector));
            add(&mut vector, -shares[shares.len() - 1], y);
        }
        self.base.solve(&mut vector);
        for (Pair { s, y, inverse }, share) in self.pairs.0.iter().zip(shares.iter().rev()) {
            let rest = share - inverse * dot(y, &vector);
            add(&mut vector, rest, s);
        }
        vector
    }

    /// The step from a point to the model's maximum in the box.
    ///
    /// It is `H (g + Σ μⱼ eⱼ)`, where the multipliers μ put the *held* coordinates j on their bounds.
    /// This is an active-set method: each round goes as far towards that step as the box allows, and
    /// then holds one more coordinate or lets some go.
    pub fn step(self, Point { chart, z, .. }: &Point, gradient: &[f64]) -> Vec<f64> {
        let free_step = self.times(gradient.to_vec());
        let room =
            |j: usize, is_up: bool| if is_up { chart.upper[j] } else { chart.lower[j] } - z[j];
        // For each held coordinate, whether it is at its upper bound.
        let pressed = (0..z.len()).map(|j| (j, gradient[j] > 0.0));
        let mut held: BTreeMap<_, _> =
            pressed.filter(|&(j, is_up)| room(j, is_up) == 0.0 && self.base.can_move(j)).collect();
        let (mut columns, mut step) = (BTreeMap::new(), vec![0.0; z.len()]);
        for _ in 0..MOST_ROUNDS + 2 * held.len() {
            for &j in held.keys() {
                columns.entry(j).or_insert_with(|| self.times(axis(z.len(), j, 1.0)));
            }
            let own: Vec<_> =
                held.keys().map(|j| (*j, &columns[j], columns[j][*j].sqrt())).collect();
            let coupling = Mat::from_fn(own.len(), own.len(), |a, b| {
                own[b].1[own[a].0] / (own[a].2 * own[b].2)
            });
            let gaps = Col::from_fn(own.len(), |a| {
                (room(own[a].0, held[&own[a].0]) - free_step[own[a].0]) / own[a].2
            });
            let multipliers = coupling.partial_piv_lu().solve(gaps);
            let mut target = free_step.clone();
            own.iter()
                .zip(multipliers.iter())
                .for_each(|((_, column, size), mu)| add(&mut target, mu / size, column));
            held.iter().for_each(|(&j, &is_up)| target[j] = room(j, is_up));

            let obstacle = |j: usize| {
                let is_up = target[j] > step[j];
                ((room(j, is_up) - step[j]) / (target[j] - step[j]), j, is_up)
            };
            let obstacles: Vec<_> = (0..z.len())
                .filter(|&j| target[j] != step[j])
                .map(obstacle)
                .filter(|(share, ..)| *share < 1.0)
                .collect();
            let share = obstacles.iter().map(|obstacle| obstacle.0).fold(1.0, f64::min).max(0.0);
            step.iter_mut()
                .zip(&target)
                .for_each(|(own, target)| *own = target - (1.0 - share) * (target - *own));
            if share < 1.0 {
                held.extend(
                    obstacles
                        .iter()
                        .filter(|obstacle| obstacle.0 <= share)
                        .map(|&(_, j, is_up)| (j, is_up)),
                );
                continue;
            }
            // A multiplier that pulls a coordinate towards its bound is not needed.
            let pull =
                |(&(j, ..), mu): (&(usize, _, _), &f64)| (if held[&j] { *mu } else { -mu }, j);
            match own.iter().zip(multipliers.iter()).map(pull).max_by(|a, b| a.0.total_cmp(&b.0)) {
                Some((pull, j)) if pull > 0.0 => held.remove(&j),
                _ => break,
            };
        }
        step
    }
}
