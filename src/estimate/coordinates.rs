//! The coordinates of a model: variances for sds, [`ces`], and [`origins`] period by period.

use std::sync::Arc;

use super::ces;
use super::origins::{self, Controls, can_shift, read, shift};
use super::structure::Structure;
use super::summary::Summary;
use crate::filter::model::{Measurement, Value, position, value_in};
use crate::optim::{Atlas, Draft};
use crate::real::Real;
use crate::tape::Symbol;

pub struct Coordinates {
    pub structure: Arc<Structure>,
    pub summary: Arc<Summary>,
    /// The parameters of each general CES function.
    pub general_ces: Vec<Vec<usize>>,
}

impl Atlas for Coordinates {
    fn blocks(&self) -> &[usize] {
        &self.structure.periods
    }

    fn bend(&self, draft: &mut Draft) {
        self.variances(draft);
        let (mut inputs, mut first) = (vec![], 0);
        for (t, period) in self.structure.model.periods.iter().enumerate() {
            let means = self.period(draft, t, first, &inputs);
            let observed = self.summary.observed.get(t).into_iter().flatten();
            inputs = (0..means.len()).map(|j| self.anchored(draft, t, j, means[j])).collect();
            inputs.extend(observed.map(|&own| draft.zero.constant(own)));
            first += period.measurements.len();
        }
        // A transition that runs elsewhere does not say what its inputs are.
        for positions in &self.general_ces {
            let n = positions.len() / 2;
            ces::bend(draft, positions, &vec![draft.zero; n], draft.zero, &vec![0.0; n]);
        }
    }
}

impl Coordinates {
    /// The likelihood reads an sd through its square, so its slope vanishes near zero and says nothing
    /// about a bound there.
    fn variances(&self, draft: &mut Draft) {
        let mut is_sd = self.structure.is_sd.clone();
        (0..is_sd.len()).for_each(|at| is_sd[draft.variable_of(at)] &= is_sd[at]);
        for at in (0..is_sd.len()).filter(|&at| is_sd[at]) {
            if let Some((lower, upper)) =
                draft.room(at).filter(|own| own.0 > 0.0 && draft.variable_of(at) == at)
            {
                draft.bend(
                    &[at],
                    &[(lower * lower, upper * upper)],
                    |z| vec![z[0].sqrt()],
                    |sd| vec![sd[0] * sd[0]],
                );
            }
        }
    }

    fn anchored<'a>(
        &self, draft: &mut Draft<'a, '_>, t: usize, j: usize, mean: Symbol<'a>,
    ) -> Symbol<'a> {
        let period = &self.structure.model.periods[t];
        mean * read(draft, &period.anchoring_scaling_factors[j])
            + read(draft, &period.anchoring_constants[j])
    }

    /// The measurement whose pinned intercept and loading tell a factor's mean, and that loading.
    fn pin(&self, draft: &Draft, t: usize, first: usize, j: usize) -> Option<(usize, f64)> {
        let measurements = self.structure.model.periods[t].measurements.iter().enumerate();
        measurements.filter(|(k, _)| self.summary.means[first + k].is_finite()).find_map(
            |(k, own)| {
                let loading = match own.loadings[..] {
                    [(factor, Value::Fixed(loading))] if factor == j => loading,
                    [(factor, Value::Param(at))] if factor == j && draft.is_fixed(at) => {
                        draft.value(at)
                    }
                    _ => 0.0,
                };
                let is_pinned = !Controls(&self.summary.roots[t]).has_free_intercept(draft, own);
                (loading != 0.0 && is_pinned).then_some((k, loading))
            },
        )
    }

    /// Bends all that leads to a period and is measured in it, and returns the factors' means.
    /// `inputs` has the anchored means of the period before, and `first` counts its measurements.
    fn period<'a>(
        &self, draft: &mut Draft<'a, '_>, t: usize, first: usize, inputs: &[Symbol<'a>],
    ) -> Vec<Symbol<'a>> {
        let (model, controls) = (&self.structure.model, Controls(&self.summary.roots[t]));
        let (measurements, n) = (&model.periods[t].measurements, model.sizes().n_latent);
        let (mut means, mut waiting) = (vec![], vec![]);
        for j in 0..n {
            let pin = self.pin(draft, t, first, j);
            // If the factor's own level cannot follow the pin, the controls must make up for it.
            let implied = match pin.is_some() && self.can_follow(draft, t, j) {
                true => None,
                false => Some(self.implied(draft, t, j, inputs)),
            };
            waiting.extend(implied.is_none().then_some(j));
            means.extend(pin.map_or(implied, |(k, loading)| {
                controls.project(draft, &measurements[k], implied.map(|mean| mean * loading));
                let rest = -controls.mean(draft, &measurements[k]) + self.summary.means[first + k];
                Some(rest * loading.recip())
            }));
        }
        for measurement @ Measurement { loadings, .. } in measurements {
            let zero = draft.zero;
            let level =
                loadings.iter().fold(zero, |sum, (j, own)| sum + read(draft, own) * means[*j]);
            controls.project(draft, measurement, Some(level));
        }
        for j in waiting {
            self.follow(draft, t, j, inputs, means[j]);
        }
        if t > 0 {
            for own in &self.structure.terms.inner {
                origins::centre(draft, own, &model.steps[t - 1].coefficients, inputs, draft.zero);
            }
        }
        means
    }

    /// Whether some free parameter sets a factor's level.
    fn can_follow(&self, draft: &Draft, t: usize, j: usize) -> bool {
        let Structure { model, terms, .. } = &*self.structure;
        let Some(step) = t.checked_sub(1).map(|t| &model.steps[t]) else {
            return can_shift(draft, &model.components[0].state[j]);
        };
        let constant = terms.outputs[j].coefficient_of(&[]);
        let mut levels = constant
            .map(|k| &step.coefficients[k])
            .into_iter()
            .chain([&model.periods[t].anchoring_constants[j]]);
        levels.any(|own| can_shift(draft, own)) || self.general_ces(t, j).is_some()
    }

    /// Measures a factor's level from `mean`.
    fn follow<'a>(
        &self, draft: &mut Draft<'a, '_>, t: usize, j: usize, inputs: &[Symbol<'a>],
        mean: Symbol<'a>,
    ) {
        if t == 0 {
            for component in &self.structure.model.components {
                shift(draft, &component.state[j], -mean);
            }
        } else {
            let level = self.anchored(draft, t, j, mean);
            self.transition(draft, t, j, inputs, level);
        }
    }

    /// A factor's mean by the parameters alone.
    fn implied<'a>(
        &self, draft: &mut Draft<'a, '_>, t: usize, j: usize, inputs: &[Symbol<'a>],
    ) -> Symbol<'a> {
        let (model, zero) = (&self.structure.model, draft.zero);
        if t == 0 {
            let mean = read(draft, &model.components[0].state[j]);
            self.follow(draft, t, j, inputs, mean);
            return mean;
        }
        let level = if self.general_ces(t, j).is_some() { inputs[j] } else { zero };
        let (anchored, period) =
            (self.transition(draft, t, j, inputs, level) + level, &model.periods[t]);
        (anchored - read(draft, &period.anchoring_constants[j]))
            / read(draft, &period.anchoring_scaling_factors[j])
    }

    fn general_ces(&self, t: usize, j: usize) -> Option<&[usize]> {
        let Structure { model, terms, .. } = &*self.structure;
        let own =
            terms.reads[j].iter().filter_map(|&k| position(&model.steps[t - 1].coefficients[k]));
        let is_own = |all: &&Vec<usize>| {
            all.len() == 2 * (model.sizes().n_latent + model.n_observed) + 1
                && own.clone().any(|at| at == all[0])
        };
        self.general_ces.iter().find(is_own).map(Vec::as_slice)
    }

    /// The factors' means in a period at the chart's own point, by their latest measurements.
    fn typical(&self, draft: &Draft, t: usize) -> Vec<f64> {
        let (model, Summary { means, roots, observed, .. }) =
            (&self.structure.model, &*self.summary);
        let value =
            |own: &Value| position(own).map_or_else(|| value_in(&[], own), |at| draft.value(at));
        let (mut typical, mut means) = (vec![0.0; model.sizes().n_latent], means.iter());
        for (period, root) in model.periods.iter().zip(roots).take(t + 1) {
            for (own, mean) in period.measurements.iter().zip(means.by_ref()) {
                let [(j, loading)] = own.loadings[..] else { continue };
                let controls: f64 = own
                    .controls
                    .iter()
                    .zip(root.row(0).iter().skip(1))
                    .map(|(own, mean)| value(own) * mean)
                    .sum();
                let (scale, constant) =
                    (&period.anchoring_scaling_factors[j], &period.anchoring_constants[j]);
                let found = (mean - controls) / value(&loading) * value(scale) + value(constant);
                typical[j] = if found.is_finite() { found } else { typical[j] };
            }
        }
        [typical, observed[t].clone()].concat()
    }

    /// Writes a factor's transition about its inputs' means, and returns its value there less `level`.
    /// If it has no slope in the factor itself, its other terms are taken to carry that along.
    fn transition<'a>(
        &self, draft: &mut Draft<'a, '_>, t: usize, j: usize, inputs: &[Symbol<'a>],
        level: Symbol<'a>,
    ) -> Symbol<'a> {
        let Structure { model, terms, .. } = &*self.structure;
        if let Some(positions) = self.general_ces(t, j) {
            ces::bend(draft, positions, inputs, level, &self.typical(draft, t - 1));
        }
        let is_carried = !terms.is_polynomial[j] && terms.outputs[j].coefficient_of(&[j]).is_none();
        let level = if is_carried { level - inputs[j] } else { level };
        origins::centre(draft, &terms.outputs[j], &model.steps[t - 1].coefficients, inputs, level)
    }
}
