//! A panel that stays ready for any number of passes.

use std::ops::Range;
use std::sync::Arc;

use faer::Mat;
use ndarray::{Array1, Array2, Array3, Array4, ArrayView1, ArrayView2, ArrayViewD, Axis};
use once_cell::race::OnceBox;

use super::call::{Outputs, check, flat};
use super::chain::Chain;
use super::condensed::{self, Condensed};
use super::filter::{Filter, Panel, Passes};
use crate::batch::{Buffers, Resident};
use crate::cpu::InstructionSet;
use crate::device::Device;
use crate::error::{Result, check_shape, guarded, require};
use crate::estimate::{Likelihood, Outline};
use crate::filter::{Data, N_DATA, history};
use crate::memory::{collected, filled, zeros};
use crate::optim::{self, Jacobian, Objective, Visitor};
use crate::runner::Runner;
use crate::{dense, threads};

/// Wide per-row outputs are computed for a slab of rows at a time, of about this many entries.
const SLAB_ENTRIES: usize = 1 << 20;
/// A matrix product over fewer rows would wait for memory.
const FEWEST_SLAB_ROWS: usize = 512;
/// A GPU needs this many times the rows to be busy.
const GPU_SLAB_FACTOR: usize = 16;

/// The moments of the latent factors in each period, over all mixture components.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct States {
    /// (n_obs, n_periods, n).
    pub means: Array3<f64>,
    /// (n_obs, n_periods, n).
    pub sds: Array3<f64>,
    /// Of each component, (n_obs, n_periods, n_mixtures).
    pub probabilities: Array3<f64>,
}

/// What the filter holds after each update.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Tables {
    /// (n_obs, n_updates, n_mixtures, n).
    pub states: Array4<f64>,
    /// (n_obs, n_updates, n_mixtures), like the residuals and their sds.
    pub log_mixture_weights: Array3<f64>,
    /// Each update's contribution before it is clipped, (n_obs, n_updates).
    pub loglikes: Array2<f64>,
    /// 0 for a missing measurement.
    pub residuals: Array3<f64>,
    /// 1 for a missing measurement.
    pub residual_sds: Array3<f64>,
    /// After each period's last update, (n_obs, n_periods, n_mixtures, n, n).
    pub upper_chols: ndarray::Array5<f64>,
}

/// A copy of a [`Panel`], in the order and the layout in which a [`Filter`] runs fastest. Each
/// thread keeps its scratch memory between calls.
///
/// Arguments and results are in the panel's own order. A *weight* multiplies an individual's
/// contribution, and must be finite and not negative. A weight of zero removes the individual.
#[derive(Clone)]
pub struct Sample {
    passes: Arc<Passes>,
    resident: Arc<Resident>,
    /// For each resident row, its row in the panel.
    order: Arc<[usize]>,
    ones: Arc<[f64]>,
    condensed: Arc<OnceBox<Option<Condensed>>>,
}

impl Filter {
    /// Copies a panel, to be evaluated at many parameters.
    pub fn sample(&self, panel: Panel<'_>) -> Result<Sample> {
        let (Panel { measurements, controls, observed_factors }, passes) =
            (self.supported(panel)?, self.passes.clone());
        let n_obs = measurements.nrows();
        let (operands, views) = (Data::operands(&passes.prepared), panel.views());
        check(&operands, n_obs, &views)?;
        guarded(|| {
            // A tile stops after its last measurement, so leavers should share tiles.
            let periods = self.model().periods.iter().enumerate();
            let periods: Vec<_> = periods
                .flat_map(|(t, period)| period.measurements.iter().map(move |_| t))
                .collect();
            let last =
                |row: ArrayView1<f64>| row.iter().rposition(|y| y.is_finite()).map(|k| periods[k]);
            let lasts = collected(measurements.outer_iter().map(last));
            let mut order = collected(0..n_obs);
            order.sort_unstable_by_key(|&row| (std::cmp::Reverse(lasts[row]), row));

            let by_period = [&controls, &observed_factors].map(|array| array.lanes(Axis(0)));
            let columns: Vec<_> =
                measurements.columns().into_iter().chain(by_period.into_iter().flatten()).collect();
            let widths = operands.iter().map(|operand| operand.width).collect();
            let resident = Resident::new(&columns, widths, &order, InstructionSet::best()?.lanes());
            Ok(Sample {
                passes,
                resident: Arc::new(resident),
                order: order.into(),
                ones: filled(1.0, n_obs).into(),
                condensed: Arc::default(),
            })
        })
    }
}

impl Sample {
    /// The number of individuals.
    pub fn n_obs(&self) -> usize {
        self.order.len()
    }

    /// The length of the parameter vector.
    pub fn n_params(&self) -> usize {
        self.passes.prepared.model.n_params
    }

    /// Each individual's contribution to the log-likelihood, (n_obs).
    pub fn loglikes(&self, params: ArrayView1<'_, f64>) -> Result<Array1<f64>> {
        Ok(self.per_row(&self.passes.values, params)?.array())
    }

    /// The weighted sum of the contributions, and its gradient.
    pub fn loglike_and_gradient(
        &self, params: ArrayView1<'_, f64>, weights: Option<ArrayView1<'_, f64>>,
    ) -> Result<(f64, Array1<f64>)> {
        self.check_params(params)?;
        guarded(|| {
            let (value, gradient) = match weights {
                None => self.unweighted_gradient(&flat(params))?,
                Some(_) => self.gradient(&flat(params), &self.sorted(weights)?)?,
            };
            Ok((value, gradient.into()))
        })
    }

    /// [`Sample::loglike_and_gradient`] for each row of `params` and of `weights`, side by side.
    /// Either may have one row, which then serves all.
    pub fn loglikes_and_gradients(
        &self, params: ArrayView2<'_, f64>, weights: Option<ArrayView2<'_, f64>>,
    ) -> Result<(Array1<f64>, Array2<f64>)> {
        let n_weights = weights.map_or(1, |weights| weights.nrows());
        let count = if params.nrows() == 1 { n_weights } else { params.nrows() };
        require!(n_weights == 1 || n_weights == count, "weights", "must have 1 or {count} rows");
        guarded(|| {
            let results = threads::each(count, |k| {
                let own = weights.as_ref().map(|weights| weights.row(k % n_weights));
                self.loglike_and_gradient(params.row(k % params.nrows()), own)
            })?;
            let gradients =
                Array2::from_shape_fn((count, self.n_params()), |(k, j)| results[k].1[j]);
            Ok((results.iter().map(|(value, _)| *value).collect(), gradients))
        })
    }

    /// The gradient of each individual's contribution, (n_obs, n_params).
    pub fn scores(&self, params: ArrayView1<'_, f64>) -> Result<Array2<f64>> {
        Ok(self.per_row(&self.passes.scores, params)?.array())
    }

    /// `Σ weight · score scoreᵀ`, (n_params, n_params), without holding all scores at once.
    pub fn outer_product(
        &self, params: ArrayView1<'_, f64>, weights: Option<ArrayView1<'_, f64>>,
    ) -> Result<Array2<f64>> {
        self.check_params(params)?;
        guarded(|| {
            let (size, mut roots) = (params.len(), self.sorted(weights)?);
            roots.iter_mut().for_each(|weight| *weight = weight.sqrt());
            let all = std::slice::from_ref(&(0..size)).to_vec();
            let mut sum = Jacobian::identity(size)
                .outer_products(self, &flat(params), &roots, &all)?
                .remove(0);
            dense::mirror(sum.as_mut());
            Ok(square(&sum))
        })
    }

    /// The exact second derivatives of the weighted sum, (n_params, n_params).
    pub fn hessian(
        &self, params: ArrayView1<'_, f64>, weights: Option<ArrayView1<'_, f64>>,
    ) -> Result<Array2<f64>> {
        self.check_params(params)?;
        guarded(|| Ok(square(&hessian(self, &flat(params), &self.sorted(weights)?)?)))
    }

    /// The states in each period, given the measurements up to it.
    pub fn filtered_states(&self, params: ArrayView1<'_, f64>) -> Result<States> {
        self.states(&self.passes.filtered, params)
    }

    /// The states in each period, given all measurements.
    pub fn smoothed_states(&self, params: ArrayView1<'_, f64>) -> Result<States> {
        self.states(&self.passes.smoothed, params)
    }

    /// The results of each update.
    pub fn tables(&self, params: ArrayView1<'_, f64>) -> Result<Tables> {
        let all = history::Tables::next(&mut self.per_row(&self.passes.tables, params)?);
        Ok(Tables {
            states: Outputs::fixed(all.states),
            log_mixture_weights: Outputs::fixed(all.log_mixture_weights),
            loglikes: Outputs::fixed(all.loglikes),
            residuals: Outputs::fixed(all.residuals),
            residual_sds: Outputs::fixed(all.residual_sds),
            upper_chols: Outputs::fixed(all.upper_chols),
        })
    }

    fn states(&self, runner: &Runner, params: ArrayView1<f64>) -> Result<States> {
        let history::States { means, sds, probabilities } =
            history::States::next(&mut self.per_row(runner, params)?);
        let [means, sds, probabilities] = [means, sds, probabilities].map(Outputs::fixed);
        Ok(States { means, sds, probabilities })
    }

    fn check_params(&self, params: ArrayView1<f64>) -> Result<()> {
        let views: [ArrayViewD<f64>; 1] = [params.into_dyn()];
        check(&self.passes.values.signature().inputs[N_DATA..], self.n_obs(), &views)
    }

    /// The weights of the resident rows.
    fn sorted(&self, weights: Option<ArrayView1<f64>>) -> Result<Vec<f64>> {
        let Some(weights) = weights else { return Ok(filled(1.0, self.n_obs())) };
        check_shape("weights", weights.shape(), &[self.n_obs()])?;
        let is_valid = weights.iter().all(|weight| (0.0..f64::INFINITY).contains(weight));
        require!(is_valid, "weights", "must be finite and not negative");
        Ok(collected(self.order.iter().map(|&row| weights[row])))
    }

    fn run(&self, runner: &Runner, inputs: &[&[f64]]) -> Result<Vec<Vec<f64>>> {
        runner.outputs(self.n_obs(), Some(self.resident.part(0..self.n_obs())), inputs)
    }

    fn gradient_over(
        &self, rows: &Resident, params: &[f64], weights: &[f64],
    ) -> Result<(f64, Vec<f64>)> {
        let (mut tiles, mut weights) = (rows.part(0..rows.n_rows()), weights);
        let (picked, own): (Vec<_>, Vec<_>);
        let n_idle = weights.iter().filter(|weight| **weight == 0.0).count();
        if 8 * n_idle > weights.len() && matches!(Device::chosen()?, Device::Cpu) {
            (picked, own) =
                weights.iter().copied().enumerate().filter(|(_, weight)| *weight > 0.0).unzip();
            (tiles.picked, weights) = (Some(&picked[..]), &own[..]);
        }
        let outputs =
            self.passes.gradient.outputs(weights.len(), Some(tiles), &[params, weights])?;
        let [values, gradient] = outputs.try_into().expect("it has two outputs");
        Ok((dense::weighted_sum(&values, weights), gradient))
    }

    /// From the [`Condensed`] rows wherever that is exact.
    fn unweighted_gradient(&self, params: &[f64]) -> Result<(f64, Vec<f64>)> {
        if condensed::is_quadratic(&self.passes.prepared)
            && let Some(Condensed { rows, weights }) =
                self.condensed.get_or_init(|| Box::new(Condensed::new(&self.resident)))
        {
            let found = self.gradient_over(rows, params, weights)?;
            if found.0 > condensed::LEAST_SUM {
                return Ok(found);
            }
        }
        self.gradient_over(&self.resident, params, &self.ones)
    }

    fn visit_slabs(
        &self, runner: &Runner, params: &[f64],
        mut visit: impl FnMut(Range<usize>, &mut [&mut [f64]]),
    ) -> Result<()> {
        let operands = &runner.signature().outputs;
        let width: usize = operands.iter().map(|operand| operand.width).sum();
        let height = (SLAB_ENTRIES / width.max(1))
            .max(FEWEST_SLAB_ROWS)
            .next_multiple_of(self.resident.lanes())
            * if matches!(Device::chosen()?, Device::Cpu) { 1 } else { GPU_SLAB_FACTOR };
        let mut slabs: Vec<_> =
            operands.iter().map(|operand| zeros(operand.len(height.min(self.n_obs())))).collect();
        for start in (0..self.n_obs()).step_by(height) {
            let rows = start..self.n_obs().min(start + height);
            let parts = slabs.iter_mut().zip(operands);
            let outputs = &mut parts
                .map(|(slab, operand)| &mut slab[..operand.len(rows.len())])
                .collect::<Vec<_>>();
            runner.run(
                Some(self.resident.part(rows.clone())),
                Buffers { n_rows: rows.len(), inputs: &[params], outputs },
            )?;
            visit(rows, outputs);
        }
        Ok(())
    }

    /// Runs a pass whose outputs are all per row.
    fn per_row(&self, runner: &Runner, params: ArrayView1<f64>) -> Result<Outputs> {
        self.check_params(params)?;
        guarded(|| {
            let (operands, params) = (&runner.signature().outputs, flat(params));
            if self.order.is_sorted() {
                let all = self.run(runner, &[&params])?;
                return Ok(Outputs::new(operands, self.n_obs(), all));
            }
            let mut all: Vec<_> =
                operands.iter().map(|operand| zeros(operand.len(self.n_obs()))).collect();
            self.visit_slabs(runner, &params, |rows, slabs| {
                for ((all, slab), operand) in all.iter_mut().zip(slabs).zip(operands) {
                    for (&row, entry) in
                        self.order[rows.clone()].iter().zip(slab.chunks(operand.width.max(1)))
                    {
                        all[row * operand.width..][..operand.width].copy_from_slice(entry);
                    }
                }
            })?;
            Ok(Outputs::new(operands, self.n_obs(), all))
        })
    }
}

/// An objective's second derivatives in its parameters.
pub(crate) fn hessian(
    objective: &dyn Objective, params: &[f64], weights: &[f64],
) -> Result<Mat<f64>> {
    let size = params.len();
    optim::hessian(objective, (params, weights), &vec![true; size], size, |direction, times| {
        times(direction)
    })
}

/// Of a symmetric matrix.
pub(crate) fn square(matrix: &Mat<f64>) -> Array2<f64> {
    crate::memory::expect(8 * matrix.nrows().pow(2));
    Array2::from_shape_fn(matrix.shape(), |(i, j)| matrix[(j, i)])
}

impl Likelihood for Sample {
    fn outline(&self) -> Outline<'_> {
        let prepared = &self.passes.prepared;
        Outline { model: &prepared.model, families: &prepared.families, has_dynamics: true }
    }

    fn data(&self) -> &Resident {
        &self.resident
    }

    fn order(&self) -> &[usize] {
        &self.order
    }

    fn on(&self, data: Resident) -> Result<Arc<dyn Likelihood>> {
        let (order, ones) = (collected(0..data.n_rows()).into(), filled(1.0, data.n_rows()).into());
        // Rows that serve a few passes are not worth condensing.
        let condensed = Arc::new(OnceBox::with_value(Box::new(None)));
        Ok(Arc::new(Self { resident: Arc::new(data), order, ones, condensed, ..self.clone() }))
    }
}

impl Objective for Sample {
    fn is_parallel(&self) -> bool {
        true
    }

    fn gradient(&self, params: &[f64], weights: &[f64]) -> Result<(f64, Vec<f64>)> {
        match weights.iter().all(|&weight| weight == 1.0) {
            true => self.unweighted_gradient(params),
            false => self.gradient_over(&self.resident, params, weights),
        }
    }

    fn curvature(&self, params: &[f64], weights: &[f64], direction: &[f64]) -> Result<Vec<f64>> {
        Ok(self.run(&self.passes.curvature, &[params, weights, direction])?.remove(1))
    }

    fn quick_hessian(
        &self, params: &[f64], weights: &[f64], wanted: &[bool], n_products: usize,
    ) -> Result<Option<Mat<f64>>> {
        if !matches!(Device::chosen()?, Device::Cpu) {
            return Ok(None);
        }
        let chain = Chain::new(&self.passes.prepared, &self.resident, params, wanted, n_products)?;
        chain.map(|own| own.hessian(weights)).transpose()
    }

    fn scores(&self, params: &[f64], visit: Visitor) -> Result<()> {
        self.visit_slabs(&self.passes.scores, params, |rows, outputs| visit(rows, outputs[0]))
    }
}

impl std::fmt::Debug for Sample {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter
            .debug_struct("Sample")
            .field("n_obs", &self.n_obs())
            .field("n_params", &self.n_params())
            .finish_non_exhaustive()
    }
}
