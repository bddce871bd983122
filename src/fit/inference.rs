//! Covariances of an estimate, by the delta method.
//!
//! Coordinates at a bound are held there. On the others, with the outer product B, minus the
//! Hessian A, and the covariance M of the summed scores, the covariance is B⁻¹, A⁻¹ or A⁻¹ M A⁻¹.
//!
//! Identification is judged from B for all of them. A flat direction is one in which every
//! individual's score vanishes. The Hessian only shows that exactly at the maximum.

use faer::Mat;

use super::chart::Jacobian;
use super::estimate::{Estimate, cached};
use super::identification::Rank;
use crate::dense;
use crate::error::{Result, require};
use crate::memory::filled;

/// Why a parameter has a standard error, or none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Standing {
    /// It has one.
    Estimated,
    /// The constraints leave it no choice.
    Fixed,
    /// It is at a bound, or part of an inequality that binds.
    AtBound,
    /// The data cannot tell it from a change in the other parameters of its group.
    Unidentified {
        /// The position of one of them, which is the same for all.
        group: usize,
    },
}

/// Groups of individuals that were sampled together.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Clusters {
    /// For each individual, their cluster, counted from zero.
    pub of_individual: Vec<usize>,
    /// For each cluster, its stratum, counted from zero. Empty if there is only one.
    pub strata: Vec<usize>,
    /// For each stratum, the factor that corrects its variance for a finite population. Empty if
    /// they are all 1.
    pub corrections: Vec<f64>,
}

/// An estimator of the covariance.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Method<'a> {
    /// The inverse of the scores' outer product.
    Jacobian,
    /// The inverse of minus the Hessian.
    Hessian,
    /// The sandwich, which holds even if the likelihood is only an approximation.
    Robust,
    /// The sandwich, with the scores summed within clusters.
    Clustered(&'a Clusters),
}

/// What the scores say about an estimate.
pub struct Spread {
    pub standings: Vec<Standing>,
    /// The coordinates that are neither at a bound nor held for being unidentified.
    pub kept: Vec<usize>,
    rank: Rank,
    /// With the kept columns.
    jacobian: Jacobian,
}

/// What the Hessian says, on the kept coordinates.
pub struct Curvature {
    pub information: Mat<f64>,
    /// Of the coordinates in which the likelihood curves down.
    inverse: Mat<f64>,
    jacobian: Jacobian,
    /// The parameters that move in the other directions.
    is_flat: Vec<bool>,
}

impl Estimate {
    pub fn standings(&self) -> Result<&[Standing]> {
        Ok(&self.spread()?.standings)
    }

    /// The number of directions that the data determine, bounds aside.
    pub fn n_identified(&self) -> Result<usize> {
        Ok(self.spread()?.kept.len()
            + (0..self.chart.len()).filter(|&j| self.is_at_bound(j)).count())
    }

    fn is_at_bound(&self, coordinate: usize) -> bool {
        [self.chart.lower[coordinate], self.chart.upper[coordinate]]
            .contains(&self.point.z[coordinate])
    }

    pub(super) fn spread(&self) -> Result<&Spread> {
        cached(&self.spread, || {
            let (region, metric, values) =
                (&*self.problem.region, self.metric()?, &self.point.values);
            let (whole, n_params) = (self.chart.jacobian(values), region.variable_of.len());
            let inner: Vec<_> = (0..self.chart.len()).filter(|&j| !self.is_at_bound(j)).collect();
            let scales: Vec<_> = inner.iter().map(|&j| metric.scales[j]).collect();
            let rank = match inner.len() == self.chart.len() {
                true => Rank::new(metric.matrices[0].as_ref(), &scales),
                false => {
                    Rank::new(dense::select(metric.matrices[0].as_ref(), &inner).as_ref(), &scales)
                }
            };

            let mut standings = vec![Standing::Fixed; n_params];
            let mut mark = |coordinate: usize, standing| {
                whole.column(coordinate).iter().for_each(|&(param, _)| standings[param] = standing);
            };
            (0..self.chart.len()).for_each(|j| mark(j, Standing::AtBound));
            inner.iter().for_each(|&j| mark(j, Standing::Estimated));
            let groups = rank.groups(&whole.select(&inner), n_params);
            let is_on_bound =
                |at: usize| [region.lower[at], region.upper[at]].contains(&values[at]);
            let binding = region.slacks.iter().filter(|(slack, _)| is_on_bound(*slack));
            let binding: Vec<_> =
                binding.map(|&(_, equation)| &region.equations[equation].terms).collect();
            for (param, &at) in region.variable_of.iter().enumerate() {
                let is_bound =
                    is_on_bound(at) || binding.iter().any(|terms| terms.contains_key(&at));
                match (standings[param], groups[param]) {
                    (Standing::Estimated, _) if is_bound => standings[param] = Standing::AtBound,
                    (Standing::Estimated, Some(group)) => {
                        standings[param] = Standing::Unidentified { group }
                    }
                    _ => {}
                }
            }
            let kept: Vec<_> = rank.kept.iter().map(|&j| inner[j]).collect();
            Ok(Spread { standings, jacobian: whole.select(&kept), kept, rank })
        })
    }

    pub(super) fn curvature(&self) -> Result<&Curvature> {
        cached(&self.curvature, || {
            let Spread { jacobian, standings, .. } = self.spread()?;
            let information = self.problem.information(jacobian, &self.point.values)?;
            let scales: Vec<_> = information
                .diagonal()
                .column_vector()
                .iter()
                .map(|entry| entry.max(0.0).sqrt())
                .collect();
            let rank = Rank::new(information.as_ref(), &scales);
            let is_flat =
                rank.groups(jacobian, standings.len()).iter().map(Option::is_some).collect();
            Ok(Curvature {
                information,
                inverse: rank.inverse(),
                jacobian: jacobian.select(&rank.kept),
                is_flat,
            })
        })
    }

    /// (n_params, n_params), with NaN for each parameter that has no standard error.
    pub fn covariance(&self, method: Method) -> Result<Vec<f64>> {
        let Spread { standings, rank, jacobian, .. } = self.spread()?;
        let mut has_error: Vec<_> =
            standings.iter().map(|standing| *standing == Standing::Estimated).collect();
        if !has_error.contains(&true) {
            return Ok(filled(f64::NAN, has_error.len().pow(2)));
        }
        if method == Method::Jacobian {
            return Ok(expanded(&rank.inverse(), jacobian, &has_error));
        }
        let Curvature { inverse, jacobian, is_flat, .. } = self.curvature()?;
        has_error.iter_mut().zip(is_flat).for_each(|(has_error, is_flat)| *has_error &= !is_flat);
        let (values, size) = (&self.point.values, inverse.ncols());
        let mut meat = match method {
            Method::Clustered(clusters) => self.clustered(jacobian, clusters)?,
            Method::Robust => self
                .problem
                .outer_products(
                    jacobian,
                    values,
                    |weight| weight,
                    std::slice::from_ref(&(0..size)),
                )?
                .remove(0),
            Method::Jacobian | Method::Hessian => {
                return Ok(expanded(inverse, jacobian, &has_error));
            }
        };
        dense::mirror(meat.as_mut());
        let mut sandwich = dense::product(
            inverse.as_ref(),
            dense::product(meat.as_ref(), inverse.as_ref()).as_ref(),
        );
        dense::symmetrize(sandwich.as_mut());
        Ok(expanded(&sandwich, jacobian, &has_error))
    }

    /// `Σₕ cₕ nₕ / (nₕ − 1) Σ (s − s̄ₕ)(s − s̄ₕ)ᵀ`, over the summed scores s of the nₕ clusters in each
    /// stratum h. A sole cluster is measured from zero. Clusters without weight do not count.
    fn clustered(&self, jacobian: &Jacobian, clusters: &Clusters) -> Result<Mat<f64>> {
        let (Clusters { of_individual, strata, corrections }, order) =
            (clusters, self.problem.objective.order());
        let count = of_individual.iter().max().map_or(0, |last| last.saturating_add(1));
        let n_strata = strata.iter().max().map_or(1, |last| last.saturating_add(1));
        let fits = of_individual.len() == order.len()
            && count.max(n_strata) <= order.len()
            && [0, count].contains(&strata.len())
            && [0, n_strata].contains(&corrections.len());
        require!(
            fits,
            "clusters",
            "need an entry for each individual, cluster and stratum, counted from zero"
        );
        let (mut sums, mut is_counted) =
            (dense::zeros(jacobian.n_coordinates(), count), vec![false; count]);
        self.problem.scores(
            jacobian,
            &self.point.values,
            |weight| weight,
            |rows, scores| {
                for (row, score) in rows.zip(scores.col_iter()) {
                    let mut sum = sums.col_mut(of_individual[order[row]]);
                    sum += score;
                    is_counted[of_individual[order[row]]] |= self.problem.weights[row] > 0.0;
                }
            },
        )?;
        require!(
            is_counted.iter().filter(|counted| **counted).count() > 1,
            "clusters",
            "must be two or more"
        );

        let mut members = vec![vec![]; n_strata];
        (0..count)
            .filter(|&c| is_counted[c])
            .for_each(|c| members[strata.get(c).map_or(0, |&h| h)].push(c));
        for (h, own) in members.iter().enumerate() {
            let (size, mut mean) = (own.len() as f64, faer::Col::zeros(sums.nrows()));
            own.iter().filter(|_| size > 1.0).for_each(|&c| mean += sums.col(c) / size);
            let factor = (corrections.get(h).unwrap_or(&1.0) * size / (size - 1.0).max(1.0)).sqrt();
            for &c in own {
                let centred = (sums.col(c) - &mean) * factor;
                sums.col_mut(c).copy_from(centred);
            }
        }
        let mut meat = dense::zeros(sums.nrows(), sums.nrows());
        dense::add_gram(meat.as_mut(), sums.as_ref());
        Ok(meat)
    }
}

/// `J inner Jᵀ`.
fn expanded(inner: &Mat<f64>, jacobian: &Jacobian, has_error: &[bool]) -> Vec<f64> {
    let (n_params, mut entries) = (has_error.len(), crate::memory::zeros(has_error.len().pow(2)));
    let blank: Vec<_> =
        has_error.iter().map(|&has_error| if has_error { 0.0 } else { f64::NAN }).collect();
    for j in 0..inner.ncols() {
        let mut column = blank.clone();
        for (i, entry) in inner.col_as_slice(j).iter().enumerate() {
            jacobian.column(i).iter().for_each(|&(param, slope)| column[param] += slope * entry);
        }
        for &(param, slope) in jacobian.column(j) {
            entries[param * n_params..]
                .iter_mut()
                .zip(&column)
                .for_each(|(to, entry)| *to += slope * entry);
        }
    }
    for (row, _) in
        entries.chunks_mut(n_params).zip(has_error).filter(|(_, has_error)| !**has_error)
    {
        row.fill(f64::NAN);
    }
    entries
}
