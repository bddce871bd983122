//! Where calls on host memory run: on the CPU, unless `SKILLMODELS_RS_DEVICE` names a GPU.

use once_cell::race::OnceBox;

use crate::error::{Error, Result};

const VARIABLE: &str = "SKILLMODELS_RS_DEVICE";

pub enum Device {
    Cpu,
    /// A GPU and its name.
    #[cfg(feature = "cuda")]
    Cuda(crate::cuda::Context, String),
}

impl Device {
    /// Reads the variable when the first kernel runs.
    pub fn chosen() -> Result<&'static Self> {
        static CHOSEN: OnceBox<Result<Device>> = OnceBox::new();
        let named = || Box::new(Self::named(&std::env::var(VARIABLE).unwrap_or_default()));
        CHOSEN.get_or_init(named).as_ref().map_err(Error::clone)
    }

    fn named(name: &str) -> Result<Self> {
        match (name, name.strip_prefix("cuda:").and_then(|rest| rest.parse().ok())) {
            ("" | "cpu", _) => Ok(Self::Cpu),
            ("cuda", _) => Self::gpu(0),
            (_, Some(ordinal)) => Self::gpu(ordinal),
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
