//! Where calls on host memory run: as `SKILLMODELS_RS_DEVICE` says, or else by the size of the job.

use once_cell::race::OnceBox;

use crate::error::{Error, Result};

const VARIABLE: &str = "SKILLMODELS_RS_DEVICE";

/// Passes × individuals × parameters × components. This takes 16 cores about as long as it takes
/// a GPU to compile and finish.
const WORTH_A_GPU: f64 = 2e10;

#[derive(Clone)]
pub enum Device {
    Cpu,
    /// A GPU and its name.
    #[cfg(feature = "cuda")]
    Cuda(crate::cuda::Context, String),
}

impl Device {
    /// Reads the variable when the first kernel runs.
    fn demanded() -> Result<Option<&'static Self>> {
        static DEMANDED: OnceBox<Result<Option<Device>>> = OnceBox::new();
        let named = || Box::new(Self::named(&std::env::var(VARIABLE).unwrap_or_default()));
        DEMANDED.get_or_init(named).as_ref().map(Option::as_ref).map_err(Error::clone)
    }

    pub fn chosen() -> Result<&'static Self> {
        Ok(Self::demanded()?.unwrap_or(&Self::Cpu))
    }

    /// For a job of this size, in the unit of [`WORTH_A_GPU`], which may use the GPU `offered`.
    pub fn for_job(size: f64, offered: Option<u16>) -> Result<Self> {
        match (Self::demanded()?, offered.filter(|_| size >= WORTH_A_GPU)) {
            (Some(device), _) => Ok(device.clone()),
            #[cfg(feature = "cuda")]
            (None, Some(ordinal)) if crate::cuda::has_fast_doubles(ordinal.into())? => {
                Self::gpu(ordinal)
            }
            _ => Ok(Self::Cpu),
        }
    }

    fn named(name: &str) -> Result<Option<Self>> {
        match (name, name.strip_prefix("cuda:").and_then(|rest| rest.parse().ok())) {
            ("", _) => Ok(None),
            ("cpu", _) => Ok(Some(Self::Cpu)),
            ("cuda", _) => Self::gpu(0).map(Some),
            (_, Some(ordinal)) => Self::gpu(ordinal).map(Some),
            _ => Err(Error::invalid(
                VARIABLE,
                format!("must be cpu, cuda or cuda:N, but is {name:?}"),
            )),
        }
    }

    #[cfg(feature = "cuda")]
    fn gpu(ordinal: u16) -> Result<Self> {
        let (context, name) = crate::cuda::Context::of_device(ordinal.into())?;
        Ok(Self::Cuda(context, name))
    }

    #[cfg(not(feature = "cuda"))]
    fn gpu(_: u16) -> Result<Self> {
        Err(Error::invalid(VARIABLE, "names a GPU, which needs the Cargo feature `cuda`"))
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Cpu => "cpu",
            #[cfg(feature = "cuda")]
            Self::Cuda(_, name) => name,
        }
    }
}
