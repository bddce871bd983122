//! The delta method, for any smooth function of the parameters.
//!
//! Its gradient g is taken to the coordinates, as `Jᵀg`. The function is *estimable* if it is level
//! along every direction that the data leave open. All generalised inverses then give it one variance.

use faer::{Mat, MatRef};

use super::clusters::Clustered;
use super::covariance::{Covariance, Gap};
use super::fit::Estimate;
use super::standing::Standing;
use crate::dense;
use crate::error::Result;
use crate::optim::{Jacobian, dot};

/// A function is level along a direction if less than this share of its moves is left there.
const LEVEL: f64 = 1e-5;

/// With a row for each function.
pub struct Delta {
    pub covariance: Mat<f64>,
    /// Its derivatives in the coordinates, in their units.
    pub slopes: Mat<f64>,
    /// How far it moves along each flat direction and ridge, or 0 where it is level.
    pub loose: Mat<f64>,
    /// Whether it changes with an unused or a diverging parameter, or moves along those directions.
    pub is_lost: Vec<bool>,
    pub gaps: Vec<Option<Gap>>,
    /// With clusters, its effective number of them.
    pub n_clusters: Option<Vec<f64>>,
}

fn pulled_back(jacobian: &Jacobian, gradients: &[&[f64]]) -> Mat<f64> {
    let mut columns = dense::zeros(jacobian.n_coordinates(), gradients.len());
    jacobian
        .pull_back(&gradients.iter().map(|&own| (1.0, own)).collect::<Vec<_>>(), columns.as_mut());
    columns
}

impl Estimate {
    /// The effective numbers of clusters, for the gradients in the covariance's coordinates as rows.
    fn effective_numbers(
        &self, covariance: &Covariance, loadings: impl FnOnce(MatRef<f64>) -> Mat<f64>,
    ) -> Result<Option<Vec<f64>>> {
        let Some((clusters, inverse)) = &covariance.clustered else { return Ok(None) };
        let own = Clustered::new(&self.estimator, &self.verdict, clusters)?;
        own.effective_numbers(&covariance.jacobian, loadings(inverse.as_ref()).as_ref()).map(Some)
    }

    /// With clusters, each parameter's effective number of them.
    pub fn n_clusters(&self, covariance: &Covariance) -> Result<Option<Vec<f64>>> {
        self.effective_numbers(covariance, |inverse| covariance.jacobian.product(inverse))
    }

    /// For each parameter, about how far it moves if each coordinate moves by its standard error given
    /// the others. It is 0 for a fixed one.
    pub fn units(&self) -> Vec<f64> {
        self.estimator.problem.jacobian(&self.verdict.point).sizes(&self.verdict.known.rank.units)
    }

    /// How far these parameters move, as rows, if one coordinate moves by its unit.
    pub fn moves(&self, positions: &[usize]) -> Mat<f64> {
        let (point, units) = (&self.verdict.point, &self.verdict.known.rank.units);
        let (jacobian, mut moves) =
            (self.estimator.problem.jacobian(point), dense::zeros(positions.len(), units.len()));
        for j in (0..units.len()).filter(|&j| !point.is_at_bound(j)) {
            for &(at, slope) in jacobian.column(j) {
                positions
                    .iter()
                    .position(|&own| own == at)
                    .inspect(|&row| moves[(row, j)] = slope * units[j]);
            }
        }
        moves
    }

    /// Each gradient has an entry for each parameter.
    pub fn delta(&self, covariance: &Covariance, gradients: &[&[f64]]) -> Result<Delta> {
        let (point, known, count) = (&self.verdict.point, &self.verdict.known, gradients.len());
        let (whole, units) =
            (pulled_back(&self.estimator.problem.jacobian(point), gradients), &known.rank.units);
        let inner: Vec<_> = (0..point.z.len()).filter(|&j| !point.is_at_bound(j)).collect();
        let size = |k: usize| inner.iter().map(|&j| whole[(j, k)].abs() * units[j]).sum::<f64>();
        let sizes: Vec<_> = (0..count).map(size).collect();
        let moves = |directions: &[Vec<f64>]| {
            let length = |own: &Vec<f64>| {
                own.iter().zip(units).map(|(own, unit)| own.abs() / unit).fold(0.0, f64::max)
            };
            let lengths: Vec<_> = directions.iter().map(length).collect();
            Mat::from_fn(count, directions.len(), |k, d| {
                Some(dot(whole.col_as_slice(k), &directions[d]) / lengths[d])
                    .filter(|own| own.abs() > LEVEL * sizes[k])
                    .unwrap_or(0.0)
            })
        };
        let ridges = known.ridges.iter().map(|own| own.direction.clone());
        let loose = moves(&known.rank.directions().into_iter().chain(ridges).collect::<Vec<_>>());
        let open = moves(&covariance.open.0);

        let scales = self.units();
        let reads = |k: usize, is_among: &dyn Fn(usize) -> bool| {
            (0..scales.len()).any(|at| {
                is_among(at) && gradients[k][at].abs() * scales[at] > LEVEL * LEVEL * sizes[k]
            })
        };
        let is_void =
            |at: usize| matches!(self.standings[at], Standing::Unused | Standing::Diverges);
        let gap = |k: usize| match open.row(k).norm_max() > 0.0 {
            true => Some(covariance.open.1),
            false => reads(k, &|at| covariance.is_lone[at]).then_some(Gap::OneUnit),
        };
        let own = pulled_back(&covariance.jacobian, gradients);
        let mut matrix = dense::product(
            own.transpose(),
            dense::product(covariance.inner.as_ref(), own.as_ref()).as_ref(),
        );
        dense::symmetrize(matrix.as_mut());
        Ok(Delta {
            covariance: matrix,
            slopes: Mat::from_fn(count, units.len(), |k, j| whole[(j, k)] * units[j]),
            is_lost: (0..count)
                .map(|k| loose.row(k).norm_max() > 0.0 || reads(k, &is_void))
                .collect(),
            gaps: (0..count).map(gap).collect(),
            n_clusters: self.effective_numbers(covariance, |inverse| {
                dense::product(own.transpose(), inverse)
            })?,
            loose,
        })
    }
}
