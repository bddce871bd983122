//! A mixture component that has lost its weight is no longer held by the measurements, and a curved
//! transition can take it beyond the range of floats. Zero times that would be NaN.

use super::Prepared;
use super::schedule::Schedule;
use super::updates::Updates;
use crate::kalman::likelihood::Likelihood;
use crate::kalman::predict::Form;
use crate::real::Real;

/// No product of four such numbers overflows, and no measurement comes near.
const FAR: f64 = 1e60;
/// A component has no weight once `Σ e² / S − 2 ln w` exceeds this, and twice its number of terms.
const HOPELESS: f64 = 100.0;

pub struct Watch<T> {
    component: usize,
    is_needed: bool,
    /// That sum, over the first `n_summed` updates.
    misfit: T,
    n_summed: usize,
}

impl<T: Real> Watch<T> {
    #[inline(always)]
    pub fn new(prepared: &Prepared, likelihood: &Likelihood<T>, component: usize) -> Self {
        let is_needed =
            prepared.sizes.n_mixtures > 1 && matches!(prepared.form, Form::Unscented(..));
        Self {
            component,
            is_needed,
            misfit: likelihood.log_weight(component, 0) * -2.0,
            n_summed: 0,
        }
    }

    /// Where the prediction after `period` has escaped so, puts a far point in its place, at which
    /// every later density is zero.
    #[inline(always)]
    pub fn catch(
        &mut self, schedule: &Schedule, period: usize, updates: &Updates<T>, predicted: &mut [T],
    ) -> T::Mask {
        let (zero, far) = (self.misfit.constant(0.0), self.misfit.constant(FAR));
        if !self.is_needed {
            return zero.less(zero);
        }
        let mut size = zero;
        for &entry in &*predicted {
            size += entry.abs();
        }
        if !T::any(!size.less(far)) {
            return zero.less(zero);
        }
        let end = schedule.n_updates_through(period);
        for residual in
            &updates.residuals[self.component * schedule.n_updates()..][self.n_summed..end]
        {
            self.misfit += residual.square();
        }
        self.n_summed = end;
        let has_escaped = !size.less(far) & !self.misfit.less(zero + (HOPELESS + 2.0 * end as f64));
        for (at, entry) in predicted.iter_mut().enumerate() {
            *entry = T::select(has_escaped, if at < schedule.n { far } else { zero }, *entry);
        }
        has_escaped
    }
}
