//! The Hessian from the chain of periods, which is far cheaper than a whole pass for each column.
//!
//! A [`Link`] maps an individual's state b and its own parameters θ to the next state. On dual numbers
//! it gives, with the next state's cotangent held,
//!
//! ```text
//! [A F] = ∂b' / ∂[b θ]        [S_b S_θ] = ∂b̄ / ∂[b θ]        L = Σ ∂θ̄ / ∂θ
//! ```
//!
//! Let W be the second derivative of all later periods in b', and K their mixed one in b' and their
//! own parameters. From the last period back, with sums over the individuals,
//!
//! ```text
//! H[θ, θ] = L + Σ Fᵀ W F        H[θ, later] = Σ Fᵀ K
//! W ← S_b + Aᵀ W A              K ← [Aᵀ K, S_θ + Aᵀ W F]
//! ```
//!
//! A matrix for a block of individuals has theirs one below the other, so each sum is one product.

use faer::linalg::matmul::matmul;
use faer::{Accum, Mat, MatMut, MatRef, Par};
use ndarray::ArrayView1;

use crate::batch::{Resident, Tangent};
use crate::error::Result;
use crate::filter::Prepared;
use crate::filter::link::{Link, State, per_component};
use crate::filter::model::{Value, position, value_in};
use crate::memory::{collected, zeros};
use crate::optim::axis;
use crate::runner::Runner;
use crate::{dense, interrupt, threads};

/// K has about this many entries, within these numbers of individuals.
const BLOCK_ENTRIES: usize = 1 << 24;
const BLOCK_ROWS: [usize; 2] = [64, 1024];
/// A matrix product does this many multiply-adds in the time of one of the filter's operations.
const PRODUCT_GAIN: f64 = 3.0;

struct Period {
    link: Link,
    plain: Runner,
    dual: Runner,
    /// Those of its own parameters that are wanted.
    moving: Vec<usize>,
    /// Its columns of the data.
    columns: Vec<usize>,
}

pub struct Chain<'a> {
    prepared: &'a Prepared,
    data: &'a Resident,
    params: &'a [f64],
    periods: Vec<Period>,
    /// The length of a state.
    size: usize,
}

/// Some individuals, with their weights and their last periods.
struct Block {
    rows: Vec<usize>,
    weights: Vec<f64>,
    lasts: Vec<usize>,
}

/// Sets or adds to each individual's part of `to` the transpose of theirs in `left` times theirs in `right`.
fn each_product(mut to: MatMut<f64>, accum: Accum, left: MatRef<f64>, right: MatRef<f64>) {
    let size = left.ncols();
    for i in 0..to.nrows() / size {
        matmul(
            to.as_mut().subrows_mut(i * size, size),
            accum,
            left.subrows(i * size, size).transpose(),
            right.subrows(i * size, size),
            1.0,
            Par::Seq,
        );
    }
}

impl<'a> Chain<'a> {
    /// None if it is no cheaper than this many whole passes on dual numbers, or does not apply.
    pub fn new(
        prepared: &'a Prepared, data: &'a Resident, params: &'a [f64], wanted: &[bool],
        n_passes: usize,
    ) -> Result<Option<Self>> {
        let (model, size) = (&prepared.model, State::width(prepared.sizes));
        let (count, n_periods) =
            (wanted.iter().filter(|own| **own).count() as f64, model.periods.len());
        let products = (count + size as f64).powi(2) * size as f64
            / 2.0
            / PRODUCT_GAIN
            / (9 * prepared.cost()) as f64;
        if !model.clipping.is_distant()
            || 1.5 * (count / n_periods as f64 + size as f64) + products > n_passes as f64
        {
            return Ok(None);
        }
        let (n_updates, n_controls) = (prepared.families.len(), model.n_controls);
        let period = |t: usize| {
            let link = Link::new(prepared, t);
            let moving = (0..link.positions.len()).filter(|&k| wanted[link.positions[k]]).collect();
            // The period that follows in a link has no measurements, so any controls serve it.
            let controls = (0..link.prepared.model.periods.len())
                .flat_map(|_| (0..n_controls).map(|j| n_updates + t * n_controls + j));
            let first = n_updates + n_periods * n_controls + t * model.n_observed;
            let columns = prepared
                .updates_of(t)
                .chain(controls)
                .chain(first..first + model.n_observed * link.prepared.model.steps.len())
                .collect();
            let dual = Runner::new(Tangent::new(
                link.clone(),
                &[false, false, false, false, false, true, false, true],
            ))?;
            Ok(Period { plain: Runner::new(link.clone())?, dual, link, moving, columns })
        };
        Ok(Some(Self {
            prepared,
            data,
            params,
            periods: (0..n_periods).map(period).collect::<Result<_>>()?,
            size,
        }))
    }

    /// Where each entry of the first state comes from, and whether it is that value's logarithm.
    fn start(&self) -> impl Iterator<Item = (Value, bool)> {
        let (sizes, n) = (self.prepared.sizes, self.prepared.sizes.n_latent);
        self.prepared.model.components.iter().flat_map(move |own| {
            let triangle = (0..n).flat_map(move |i| &own.upper_chol[i * n + i..(i + 1) * n]);
            own.state
                .iter()
                .chain(triangle)
                .map(|&value| (value, false))
                .chain([(own.weight, true)])
                .take(per_component(sizes))
        })
    }

    /// A link's inputs for each row, and its parameters.
    fn inputs(
        &self, t: usize, block: &Block, before: &[f64], after_bar: &[f64],
    ) -> (Resident, Vec<f64>) {
        let (own, count) = (&self.periods[t], block.rows.len());
        let mut columns: Vec<_> = own
            .columns
            .iter()
            .map(|&k| collected(block.rows.iter().map(|&row| self.data.get(row, k))))
            .collect();
        columns.extend([
            collected(block.lasts.iter().map(|&last| f64::from(last > t))),
            block.weights.clone(),
        ]);
        columns.extend([before, after_bar].iter().flat_map(|all| {
            (0..self.size).map(|a| collected((0..count).map(|i| all[i * self.size + a])))
        }));
        let widths = own
            .plain
            .signature()
            .inputs
            .iter()
            .filter(|input| input.per_row)
            .map(|input| input.width)
            .collect();
        let columns: Vec<_> = columns.iter().map(ArrayView1::from).collect();
        let params = own.link.positions.iter().map(|&at| self.params[at]).collect();
        (Resident::new(&columns, widths, &collected(0..count), self.data.lanes()), params)
    }

    /// The cotangent and the W of the last state. A mixture ends with `ln Σ exp` of its components.
    fn end(&self, block: &Block, state: &[f64]) -> (Vec<f64>, Mat<f64>) {
        let (size, width) = (self.size, per_component(self.prepared.sizes));
        let (mut bar, mut second) = (zeros(state.len()), dense::zeros(state.len(), size));
        let logs = || (width - 1..size).step_by(width).filter(|_| size > width);
        for (i, (state, weight)) in state.chunks(size).zip(&block.weights).enumerate() {
            let share = |a: usize| logs().map(|b| (state[b] - state[a]).exp()).sum::<f64>().recip();
            for a in logs() {
                bar[i * size + a] = weight * share(a);
                logs().for_each(|b| {
                    second[(i * size + a, b)] = weight * share(a) * (f64::from(a == b) - share(b))
                });
            }
        }
        (bar, second)
    }

    /// Adds a block's part to `sum`, whose columns are the periods' parameters from the last period
    /// back, and then the first state. Only the blocks on and below its diagonal are written.
    fn add(&self, block: &Block, mut sum: MatMut<f64>, mixed: MatMut<f64>) -> Result<()> {
        let (size, count) = (self.size, block.rows.len());
        let (height, n_periods) =
            (count * size, block.lasts.iter().max().map_or(0, |last| last + 1));
        let first: Vec<_> = self
            .start()
            .map(|(value, is_log)| {
                if is_log {
                    value_in(self.params, &value).ln()
                } else {
                    value_in(self.params, &value)
                }
            })
            .collect();
        let (mut states, none) = (vec![first.repeat(count)], zeros(height));
        for (t, own) in self.periods.iter().enumerate().take(n_periods) {
            let (rows, params) = self.inputs(t, block, &states[t], &none);
            states.push(
                own.plain.outputs_on_cpu(count, Some(rows.part(0..count)), &[&params])?.remove(0),
            );
        }
        let (mut bar, mut second) = self.end(block, &states[n_periods]);
        let skipped: usize = self.periods[n_periods..].iter().map(|own| own.moving.len()).sum();
        let (mut mixed, mut done) = (mixed.subrows_mut(0, height), skipped);
        for (t, own) in self.periods.iter().enumerate().take(n_periods).rev() {
            let ((rows, params), width) =
                (self.inputs(t, block, &states[t], &bar), own.moving.len());
            let run = |k: usize| {
                let state = if k < size { axis(size, k, 1.0).repeat(count) } else { zeros(height) };
                let moves = axis(
                    params.len(),
                    k.checked_sub(size).map_or(usize::MAX, |k| own.moving[k]),
                    1.0,
                );
                own.dual.outputs_on_cpu(
                    count,
                    Some(rows.part(0..count)),
                    &[&params, &state, &moves],
                )
            };
            let found = threads::distribute(size + width, run)?;
            let [slopes, mut back] =
                [0, 1].map(|part| dense::from_columns(height, size + width, |k| &found[k][part]));
            let ((a, f), mut weighted) =
                (slopes.as_ref().split_at_col(size), dense::zeros(height, size + width));
            dense::for_panels(weighted.as_mut(), |k, panel| {
                let right = slopes.subcols(k, panel.ncols());
                each_product(panel, Accum::Replace, second.as_ref(), right)
            });
            dense::for_panels(back.as_mut(), |k, panel| {
                let right = weighted.subcols(k, panel.ncols());
                each_product(panel, Accum::Add, a, right)
            });
            let local = Mat::from_fn(width, width, |i, j| found[size + j][2][own.moving[i]]);
            let mut diagonal = sum.as_mut().submatrix_mut(done, done, width, width);
            diagonal += local + dense::product(f.transpose(), weighted.subcols(size, width));

            let later = skipped..done;
            dense::add_product(
                sum.as_mut().get_mut(done..done + width, later.clone()),
                f.transpose(),
                mixed.as_ref().get(.., later.clone()),
            );
            dense::for_panels(mixed.as_mut().get_mut(.., later), |_, mut panel| {
                let mut old = Mat::zeros(size, panel.ncols());
                for i in 0..count {
                    let own = panel.as_mut().subrows_mut(i * size, size);
                    old.copy_from(&own);
                    each_product(own, Accum::Replace, a.subrows(i * size, size), old.as_ref());
                }
            });
            mixed.as_mut().subcols_mut(done, width).copy_from(back.subcols(size, width));
            (second, done) = (back.subcols(0, size).to_owned(), done + width);
            bar = own.plain.outputs_on_cpu(count, Some(rows.part(0..count)), &[&params])?.remove(1);
            interrupt::advance();
        }
        // The first state is the same for all. A logarithm's own curvature is −1 in its unit.
        for i in 0..count {
            let (mut left, mut corner) =
                sum.as_mut().get_mut(done.., skipped..).split_at_col_mut(done - skipped);
            left += mixed.as_ref().get(i * size..(i + 1) * size, skipped..done);
            corner += second.subrows(i * size, size);
            self.start()
                .enumerate()
                .filter(|own| own.1.1)
                .for_each(|(a, _)| corner[(a, a)] -= bar[i * size + a]);
        }
        Ok(())
    }

    /// Right in the rows and columns of the wanted parameters, if the first R is upper triangular and no
    /// covariance is singular.
    pub fn hessian(&self, weights: &[f64]) -> Result<Mat<f64>> {
        // Each column of the sum, as its period, its parameter, and its derivative in that.
        let mut columns = vec![];
        for (t, own) in self.periods.iter().enumerate().rev() {
            columns.extend(own.moving.iter().map(|&k| (t + 1, Some(own.link.positions[k]), 1.0)));
        }
        columns.extend(self.start().map(|(value, is_log)| {
            (0, position(&value), if is_log { value_in(self.params, &value).recip() } else { 1.0 })
        }));
        let last = |row: usize| {
            let is_measured =
                |t| self.prepared.updates_of(t).any(|k| self.data.get(row, k).is_finite());
            (0..self.periods.len()).rposition(is_measured).filter(|_| weights[row] > 0.0)
        };
        let rows: Vec<_> = (0..weights.len()).filter_map(|row| Some((row, last(row)?))).collect();
        let count = columns.len();
        let height = (BLOCK_ENTRIES / (count * self.size))
            .clamp(BLOCK_ROWS[0], BLOCK_ROWS[1])
            .next_multiple_of(self.data.lanes());
        let (mut sum, mut mixed) =
            (dense::zeros(count, count), dense::zeros(height.min(rows.len()) * self.size, count));
        for part in rows.chunks(height) {
            let (rows, lasts): (Vec<_>, _) = part.iter().copied().unzip();
            let block =
                Block { weights: rows.iter().map(|&row| weights[row]).collect(), rows, lasts };
            self.add(&block, sum.as_mut(), mixed.as_mut())?;
        }
        drop(mixed);
        let mut hessian = dense::zeros(self.params.len(), self.params.len());
        for (j, &(t, second, by)) in columns.iter().enumerate() {
            for (i, &(s, first, slope)) in columns.iter().enumerate() {
                if let Some(at) = first.zip(second) {
                    hessian[at] += slope * by * if s <= t { sum[(i, j)] } else { sum[(j, i)] };
                }
            }
        }
        Ok(hessian)
    }
}
