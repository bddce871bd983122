//! Covariances of an estimate, by the delta method.
//!
//! Coordinates at a bound, on a ridge or in a flat direction are held. On the others, with the outer
//! product B, minus the Hessian A, and the covariance M of the summed scores, the covariance is B⁻¹,
//! A⁻¹ or A⁻¹ M A⁻¹.

use faer::Mat;

use super::clusters::{Clustered, Clusters};
use super::estimator::Estimator;
use super::settings::WEAK;
use super::standing::{Standing, is_lost};
use super::verdict::Verdict;
use crate::dense;
use crate::error::Result;
use crate::optim::settings::FLAT;
use crate::optim::{Jacobian, Rank};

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

/// Why a method has no error for a parameter that is estimated.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Gap {
    /// The scores' outer product is singular for lack of individuals.
    FewIndividuals,
    /// The Hessian does not curve down.
    NotConcave,
    /// Without one cluster, or without one individual, it would not be identified.
    OneUnit,
}

/// Of the coordinates that a method determines.
pub struct Covariance {
    /// The parameters' derivatives in them.
    pub(super) jacobian: Jacobian,
    pub(super) inner: Mat<f64>,
    /// The directions that the method leaves open, beyond the flat ones, and why.
    pub(super) open: (Vec<Vec<f64>>, Gap),
    /// With clusters: those, and the matrix that turns a score into its influence.
    pub(super) clustered: Option<(Clusters, Mat<f64>)>,
    /// For each parameter, whether it rests on a single cluster or individual.
    pub(super) is_lone: Vec<bool>,
    pub gaps: Vec<Option<Gap>>,
}

/// Minus the Hessian in the coordinates that the verdict keeps. Its other entries are zero.
pub struct Curvature {
    pub information: Mat<f64>,
    rank: Rank,
}

impl Curvature {
    pub fn new(estimator: &Estimator, Verdict { point, known, .. }: &Verdict) -> Result<Self> {
        let (problem, kept, size) = (&estimator.problem, &known.rank.kept, point.z.len());
        let own = problem.hessian(point, kept)?;
        let mut information = dense::zeros(size, size);
        for (b, &j) in kept.iter().enumerate() {
            kept.iter().enumerate().for_each(|(a, &i)| information[(i, j)] = -own[(a, b)]);
        }
        let scales: Vec<_> = (0..size).map(|j| information[(j, j)].max(0.0).sqrt()).collect();
        let mut rank = Rank::new(information.as_ref(), &scales, kept, FLAT);
        (0..size).filter(|&j| scales[j] == 0.0).for_each(|j| {
            rank.units[j] = if kept.contains(&j) { known.rank.units[j] } else { 0.0 }
        });
        Ok(Self { information, rank })
    }
}

impl Covariance {
    /// `curvature` is only called if the method needs it.
    pub(super) fn new<'a>(
        estimator: &Estimator, verdict: &Verdict, standings: &[Standing], method: Method,
        curvature: impl FnOnce() -> Result<&'a Curvature>,
    ) -> Result<Self> {
        let (Verdict { point, known, .. }, problem) = (verdict, &estimator.problem);
        let (whole, mut gaps) = (problem.jacobian(point), vec![None; standings.len()]);
        let mut note = |is_lost: Vec<bool>, gap| {
            let own = gaps
                .iter_mut()
                .zip(is_lost)
                .zip(standings)
                .filter(|((_, is_lost), own)| *is_lost && **own == Standing::Estimated);
            own.for_each(|((to, _), _)| *to = to.or(Some(gap)));
        };
        let of_data;
        let rank = match method {
            Method::Jacobian if known.lacks_individuals() => {
                of_data = Rank::new(
                    known.own.matrices[0].as_ref(),
                    &known.metric().scales,
                    &known.rank.kept,
                    WEAK / 100.0,
                );
                &of_data
            }
            Method::Jacobian => &known.rank,
            _ => &curvature()?.rank,
        };
        let gap = if method == Method::Jacobian { Gap::FewIndividuals } else { Gap::NotConcave };
        let open = (if std::ptr::eq(rank, &known.rank) { vec![] } else { rank.directions() }, gap);
        note(if open.0.is_empty() { vec![] } else { is_lost(&whole, rank) }, gap);
        let (jacobian, inverse, mut is_lone) =
            (whole.select(&rank.kept), rank.inverse(), vec![false; standings.len()]);
        let meat = match method {
            Method::Jacobian | Method::Hessian => None,
            Method::Robust => {
                // A direction that one individual alone informs always brings in the copies.
                if known.lacks_individuals() {
                    let each = Clusters {
                        of_individual: (0..problem.weights.len()).collect(),
                        ..Clusters::default()
                    };
                    is_lone = Clustered::new(estimator, verdict, &each)?.rests_on_one()?;
                }
                let all = std::slice::from_ref(&(0..rank.kept.len())).to_vec();
                problem.outer_products(point, &jacobian, |weight| weight, &all)?.pop()
            }
            Method::Clustered(clusters) => {
                let own = Clustered::new(estimator, verdict, clusters)?;
                let meat = own.covariance_of_scores(&jacobian)?;
                is_lone = own.rests_on_one()?;
                Some(meat)
            }
        };
        let inner = meat.map(|mut meat| {
            dense::mirror(meat.as_mut());
            let mut sandwich = dense::product(
                inverse.as_ref(),
                dense::product(meat.as_ref(), inverse.as_ref()).as_ref(),
            );
            dense::symmetrize(sandwich.as_mut());
            sandwich
        });
        note(is_lone.clone(), Gap::OneUnit);
        let clustered = if let Method::Clustered(own) = method {
            Some((own.clone(), inverse.clone()))
        } else {
            None
        };
        Ok(Self { jacobian, inner: inner.unwrap_or(inverse), open, clustered, is_lone, gaps })
    }

    /// (n_params, n_params), with NaN for each parameter that has no standard error.
    pub fn matrix(&self, standings: &[Standing]) -> Vec<f64> {
        let has_error = standings
            .iter()
            .zip(&self.gaps)
            .map(|(own, gap)| *own == Standing::Estimated && gap.is_none());
        expanded(&self.inner, &self.jacobian, &has_error.collect::<Vec<_>>())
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
