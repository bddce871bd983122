//! Groups of individuals that were sampled together.

use faer::{Col, Mat, MatRef, Side};

use super::estimator::Estimator;
use super::identification::Identification;
use super::standing::{self, Standing};
use super::verdict::Verdict;
use crate::dense;
use crate::error::{Result, require};
use crate::optim::Jacobian;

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

/// An estimate, as far as its clusters are concerned.
#[derive(Clone, Copy)]
pub struct Clustered<'a> {
    estimator: &'a Estimator,
    verdict: &'a Verdict,
    clusters: &'a Clusters,
    count: usize,
}

impl<'a> Clustered<'a> {
    pub fn new(
        estimator: &'a Estimator, verdict: &'a Verdict, clusters: &'a Clusters,
    ) -> Result<Self> {
        let (Clusters { of_individual, strata, corrections }, n_obs) =
            (clusters, estimator.problem.weights.len());
        let count = of_individual.iter().max().map_or(0, |last| last.saturating_add(1));
        let n_strata = strata.iter().max().map_or(1, |last| last.saturating_add(1));
        let fits = of_individual.len() == n_obs
            && count.max(n_strata) <= n_obs
            && [0, count].contains(&strata.len())
            && [0, n_strata].contains(&corrections.len());
        require!(
            fits,
            "clusters",
            "need an entry for each individual, cluster and stratum, counted from zero"
        );
        Ok(Self { estimator, verdict, clusters, count })
    }

    /// Calls `visit` with the clusters of some individuals, and their weighted scores as columns.
    fn scores(
        self, jacobian: &Jacobian, mut visit: impl FnMut(&[usize], MatRef<f64>),
    ) -> Result<()> {
        let (problem, order) = (&self.estimator.problem, self.estimator.likelihood.order());
        jacobian.scores(
            &*problem.objective,
            &problem.params(&self.verdict.point),
            &problem.weights,
            |rows, scores| {
                visit(
                    &rows
                        .iter()
                        .map(|&row| self.clusters.of_individual[order[row]])
                        .collect::<Vec<_>>(),
                    scores,
                )
            },
        )
    }

    /// `Σₕ cₕ nₕ / (nₕ − 1) Σ (s − s̄ₕ)(s − s̄ₕ)ᵀ`, over the summed scores s of the nₕ clusters in each
    /// stratum h. A sole cluster is measured from zero. Clusters without weight do not count.
    pub fn covariance_of_scores(self, jacobian: &Jacobian) -> Result<Mat<f64>> {
        let Clusters { strata, corrections, .. } = self.clusters;
        let (mut sums, mut is_counted) =
            (dense::zeros(jacobian.n_coordinates(), self.count), vec![false; self.count]);
        self.scores(jacobian, |clusters, scores| {
            for (&c, score) in clusters.iter().zip(scores.col_iter()) {
                let mut sum = sums.col_mut(c);
                sum += score;
                is_counted[c] = true;
            }
        })?;
        require!(
            is_counted.iter().filter(|own| **own).count() > 1,
            "clusters",
            "must be two or more"
        );
        let mut members = vec![vec![]; strata.iter().max().map_or(1, |last| last + 1)];
        (0..self.count)
            .filter(|&c| is_counted[c])
            .for_each(|c| members[strata.get(c).map_or(0, |&h| h)].push(c));
        for (h, own) in members.iter().enumerate() {
            let (size, mut mean) = (own.len() as f64, Col::zeros(sums.nrows()));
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

    /// The effective number of clusters for quantities on which an individual has the influence
    /// `u = loadings · score`. With `sₖ = Σ u²` in cluster k, it is `(Σ s)² / Σ s²`.
    pub fn effective_numbers(self, jacobian: &Jacobian, loadings: MatRef<f64>) -> Result<Vec<f64>> {
        let mut squares = dense::zeros(loadings.nrows(), self.count);
        self.scores(jacobian, |clusters, scores| {
            for (&c, influence) in clusters.iter().zip(dense::product(loadings, scores).col_iter())
            {
                squares
                    .col_as_slice_mut(c)
                    .iter_mut()
                    .zip(influence.iter())
                    .for_each(|(sum, u)| *sum += u * u);
            }
        })?;
        Ok(squares.row_iter().map(|own| (own.sum() / own.norm_l2()).powi(2)).collect())
    }

    /// For each parameter, whether it is no longer identified once some single cluster is dropped.
    /// Its summed score is then zero in each cluster, and so is its error.
    ///
    /// Give each cluster a weight of its own. A direction that only one of them informs has its
    /// information multiplied by exactly that weight, so the eigenvalues name the suspects.
    pub fn rests_on_one(self) -> Result<Vec<bool>> {
        let (Self { estimator, verdict: Verdict { point, known, .. }, count, .. }, cluster) =
            (self, &self.clusters.of_individual);
        let weight = |c: usize| 1.0 + (c as f64 + 0.5) / count as f64;
        let other = known.metric_at(&estimator.reweighted(|at| weight(cluster[at])), point)?;
        let ratios = known
            .rank
            .whitened(other.matrices[0].as_ref())
            .self_adjoint_eigenvalues(Side::Lower)
            .unwrap_or_default();
        let suspect = |&ratio: &f64| {
            Some(((ratio - 1.0) * count as f64) as usize)
                .filter(|&c| (ratio - weight(c)).abs() < 1e-8)
        };
        let mut suspects: Vec<_> = ratios.iter().filter_map(suspect).collect();
        suspects.dedup();
        let mut is_lost = vec![false; estimator.problem.region.n_params()];
        for c in suspects {
            let without = estimator.reweighted(|at| f64::from(cluster[at] != c));
            require!(without.problem.n_counted() > 0, "clusters", "must be two or more");
            let point =
                without.problem.evaluate(&point.chart, point.z.clone(), point.values.clone())?;
            let standings = standing::of_each(
                &without.problem,
                &point,
                &Identification::new(&without, &point)?,
            );
            let is_gone = |own| matches!(own, Standing::Unused | Standing::Unidentified { .. });
            is_lost.iter_mut().zip(standings).for_each(|(is_lost, own)| *is_lost |= is_gone(own));
        }
        Ok(is_lost)
    }
}
