//! The fit's enumerations, as Python sees them.

use pyo3::prelude::*;

use crate::estimate::{self, Standing};

macro_rules! mirrored {
    ($name:ident from $source:ident { $($variant:ident),+ }) => {
        #[pyclass(frozen, eq, hash, from_py_object, module = "skillmodels_rs._native")]
        #[derive(Clone, Copy, PartialEq, Eq, Hash)]
        pub enum $name {
            $($variant),+
        }

        impl From<estimate::$source> for $name {
            fn from(own: estimate::$source) -> Self {
                match own {
                    $(estimate::$source::$variant { .. } => Self::$variant),+
                }
            }
        }
    };
}

mirrored!(Outcome from Outcome { Converged, NoStepImproves, AtEdge, OutOfPasses, Stalled, Saddle, Collapsed, BadStart });
mirrored!(Status from Standing { Estimated, Fixed, Unused, AtBound, Unidentified, Diverges });
mirrored!(Gap from Gap { FewIndividuals, NotConcave, OneUnit });

#[pyclass(frozen, eq, hash, from_py_object, module = "skillmodels_rs._native")]
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Method {
    Jacobian,
    Hessian,
    /// By cluster, if there are clusters.
    Robust,
}

pub(crate) fn group(standing: &Standing) -> Option<usize> {
    if let Standing::Unidentified { group } = *standing { Some(group) } else { None }
}
