//! What is asked of one row of random numbers.

use serde::Deserialize;

use super::walk::{Control, Path, Walker};
use crate::error::{Result, require};
use crate::filter::model::{Component, Model};
use crate::operands::operands;
use crate::real::Real;
use crate::tape::{Symbol, Tape};

operands! {
    row Draw(model => &Model) {
        normals: [model.periods.len(), model.sizes().n_latent],
        observed_factors: [model.steps.len(), model.n_observed],
        /// For the factors themselves, a uniform number that chooses the component. For a mean, which
        /// goes over all components, the row's weight.
        weights: [],
    }
}

operands! {
    shared Parameters(model => &Model) {
        params: [model.n_params],
    }
}

/// A period, and the position of a factor among the latent and the observed ones.
type Place = (usize, usize);

#[derive(Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Quantity {
    /// Each row's factors.
    Factors,
    /// The mean changes that the shifts cause.
    Effects,
    /// For each factor, its mean derivative in each one of this period.
    Slopes(usize),
    Means,
    /// The means of `(a − centre)(b − centre)`, for pairs of positions among the factors.
    Products {
        pairs: Vec<(usize, usize)>,
        centres: Vec<f64>,
    },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Question {
    pub quantity: Quantity,
    factors: Vec<Place>,
    shifts: Vec<(Place, f64)>,
    /// Of the factors and the shifts.
    is_anchored: bool,
    control: Option<Control>,
}

impl Question {
    pub fn check(&self, model: &Model) -> Result<()> {
        let (n, n_all, n_periods) =
            (model.sizes().n_latent, model.sizes().n_all(), model.periods.len());
        let fits = |Control { investment, predictors, first_slope }: &Control| {
            predictors.iter().chain([investment]).all(|&j| j < n_all)
                && model.steps.iter().all(|own| {
                    first_slope.saturating_add(predictors.len()) < own.coefficients.len()
                })
        };
        let is_valid = self.factors.iter().all(|&(t, j)| t < n_periods && j < n)
            && self.shifts.iter().all(|&((t, j), _)| t < n_periods && j < n_all)
            && self.control.as_ref().is_none_or(fits)
            && match &self.quantity {
                Quantity::Slopes(t) => *t < n_periods,
                Quantity::Products { pairs, centres } => {
                    centres.len() == self.factors.len()
                        && pairs.iter().all(|&(a, b)| a.max(b) < centres.len())
                }
                _ => true,
            };
        require!(is_valid, "question", "names what the model does not have");
        Ok(())
    }

    /// The factors that are asked for, without the `shifts` and with them.
    fn both<T: Real>(
        &self, walker: Walker<T>, start: Vec<T>, shifts: &[(Place, T)],
    ) -> [Vec<T>; 2] {
        let (n_all, last) =
            (walker.model.sizes().n_all(), self.factors.iter().map(|own| own.0).max().unwrap_or(0));
        let mut table = vec![start[0].constant(0.0); walker.model.periods.len() * n_all];
        let plain = walker.walk(start.clone(), last, &table, None);
        for &((t, j), amount) in shifts {
            table[t * n_all + j] +=
                if self.is_anchored { amount / walker.anchoring(t, j).0 } else { amount };
        }
        let read = |path: &Path<T>| {
            let own = |&(t, j): &Place| match (self.is_anchored, walker.anchoring(t, j)) {
                (true, (scale, constant)) => path.factors[t][j] * scale + constant,
                (false, _) => path.factors[t][j],
            };
            self.factors.iter().map(own).collect()
        };
        [read(&plain), read(&walker.walk(start, last, &table, Some(&plain)))]
    }

    /// The derivatives of the shifted factors in shifts of zero.
    fn slopes<'a>(
        &self, walker: Walker<Symbol<'a>>, start: &[Symbol<'a>], period: usize,
    ) -> Vec<Symbol<'a>> {
        let (n_all, zero) = (walker.model.sizes().n_all(), start[0].constant(0.0));
        let parts = [&vec![zero; n_all][..], start, walker.normals, walker.observed, walker.params];
        let tape = Tape::record(parts.concat().len(), |_, mut rest| {
            let [shifts, start, normals, observed, params] =
                parts.map(|own| crate::slices::take(&mut rest, own.len()));
            let shifts: Vec<_> =
                shifts.iter().enumerate().map(|(j, &own)| ((period, j), own)).collect();
            let walker =
                Walker { model: walker.model, control: walker.control, params, normals, observed };
            let [_, shifted] = self.both(walker, start.to_vec(), &shifts);
            shifted
        });
        let values = tape.values(zero, &parts.concat());
        let of = |k: usize| {
            let bars: Vec<_> =
                (0..self.factors.len()).map(|own| (own == k).then(|| zero + 1.0)).collect();
            tape.pull_back(zero, &values, &bars, |input| input < n_all).into_iter().take(n_all)
        };
        (0..self.factors.len()).flat_map(of).collect()
    }

    pub fn answer<'a>(
        &self, model: &Model, draw: Draw<&[Symbol<'a>]>, params: &[Symbol<'a>],
    ) -> Vec<Symbol<'a>> {
        let (control, normals, observed) =
            (self.control.as_ref(), draw.normals, draw.observed_factors);
        let (walker, zero) =
            (Walker { model, control, params, normals, observed }, normals[0].constant(0.0));
        let shifts: Vec<_> =
            self.shifts.iter().map(|&(place, amount)| (place, zero + amount)).collect();
        let share = |own: &Component| {
            if model.components.len() > 1 { walker.read(&own.weight) } else { zero + 1.0 }
        };
        if let Quantity::Factors = self.quantity {
            let (mut start, mut below) = (walker.start(&model.components[0]), zero);
            for own in &model.components {
                let pairs = walker.start(own).into_iter().zip(start);
                start = pairs
                    .map(|(new, old)| Real::select(below.at_most(draw.weights[0]), new, old))
                    .collect();
                below += share(own);
            }
            let [_, shifted] = self.both(walker, start, &shifts);
            return shifted;
        }
        let weighted = |own: &Component| {
            let [plain, shifted] = self.both(walker, walker.start(own), &shifts);
            let values = match &self.quantity {
                Quantity::Factors | Quantity::Means => shifted,
                Quantity::Effects => shifted.iter().zip(plain).map(|(&a, b)| a - b).collect(),
                Quantity::Slopes(period) => self.slopes(walker, &walker.start(own), *period),
                Quantity::Products { pairs, centres } => pairs
                    .iter()
                    .map(|&(a, b)| (shifted[a] - centres[a]) * (shifted[b] - centres[b]))
                    .collect(),
            };
            values
                .into_iter()
                .map(|value| value * (share(own) * draw.weights[0]))
                .collect::<Vec<_>>()
        };
        let sums = model
            .components
            .iter()
            .map(weighted)
            .reduce(|sums, own| sums.into_iter().zip(own).map(|(a, b)| a + b).collect());
        sums.expect("there is a component")
    }
}
