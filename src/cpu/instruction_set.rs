//! The instruction set, chosen when the first kernel runs.

use fearless_simd::Level;
use once_cell::race::OnceBox;

use crate::error::{Error, Result};

const VARIABLE: &str = "SKILLMODELS_RS_SIMD";

/// An instruction set that this processor has.
#[derive(Clone, Copy, Debug)]
pub enum InstructionSet {
    #[cfg(target_arch = "x86_64")]
    Avx512(fearless_simd::Avx512),
    #[cfg(target_arch = "x86_64")]
    Avx2(fearless_simd::Avx2),
    #[cfg(target_arch = "aarch64")]
    Neon(fearless_simd::Neon),
    Scalar,
}

/// Evaluates `$body` with `$zero` bound to the zero of the set's number type.
macro_rules! with_zero {
    ($set:expr, $zero:ident => $body:expr) => {
        match $set {
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx512(simd) => (|$zero| $body)($crate::real::Lanes::splat(simd, 0.0)),
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx2(simd) => (|$zero| $body)($crate::real::Lanes::splat(simd, 0.0)),
            #[cfg(target_arch = "aarch64")]
            InstructionSet::Neon(simd) => (|$zero| $body)($crate::real::Lanes::splat(simd, 0.0)),
            InstructionSet::Scalar => (|$zero| $body)(0.0),
        }
    };
}
pub(super) use with_zero;

impl InstructionSet {
    /// The fastest comes first.
    pub fn available() -> Vec<Self> {
        let level = Level::new();
        let sets = [
            #[cfg(target_arch = "x86_64")]
            level.as_avx512().map(Self::Avx512),
            #[cfg(target_arch = "x86_64")]
            level.as_avx2().map(Self::Avx2),
            #[cfg(target_arch = "aarch64")]
            level.as_neon().map(Self::Neon),
            Some(Self::Scalar),
        ];
        sets.into_iter().flatten().collect()
    }

    /// The one that `SKILLMODELS_RS_SIMD` names, or else the fastest.
    pub fn best() -> Result<Self> {
        static BEST: OnceBox<Result<InstructionSet>> = OnceBox::new();
        BEST.get_or_init(|| Box::new(Self::named(&std::env::var(VARIABLE).unwrap_or_default())))
            .clone()
    }

    fn named(name: &str) -> Result<Self> {
        let available = Self::available();
        available.iter().copied().find(|set| name.is_empty() || set.name() == name).ok_or_else(
            || {
                let names: Vec<_> = available.iter().map(|set| set.name()).collect();
                Error::invalid(VARIABLE, format!("is {name:?}, but this processor has {names:?}"))
            },
        )
    }

    pub fn name(self) -> &'static str {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(_) => "avx512",
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_) => "avx2",
            #[cfg(target_arch = "aarch64")]
            Self::Neon(_) => "neon",
            Self::Scalar => "scalar",
        }
    }
}
