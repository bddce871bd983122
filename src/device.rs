//! Where calls on host memory run, as `SKILLMODELS_RS_DEVICE` says.

use once_cell::race::OnceBox;

use crate::error::{Error, Result};

const VARIABLE: &str = "SKILLMODELS_RS_DEVICE";

#[derive(Clone)]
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
        let ordinal = if name == "cuda" {
            Some(0u16)
        } else {
            name.strip_prefix("cuda:").and_then(|rest| rest.parse().ok())
        };
        match ordinal {
            None if name.is_empty() || name == "cpu" => Ok(Self::Cpu),
            None => Err(Error::invalid(
                VARIABLE,
                format!("must be cpu, cuda or cuda:N, but is {name:?}"),
            )),
            #[cfg(feature = "cuda")]
            Some(ordinal) => crate::cuda::Context::of_device(ordinal.into())
                .map(|(context, name)| Self::Cuda(context, name)),
            #[cfg(not(feature = "cuda"))]
            Some(_) => {
                Err(Error::invalid(VARIABLE, "names a GPU, which needs the Cargo feature `cuda`"))
            }
        }
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Cpu => "cpu",
            #[cfg(feature = "cuda")]
            Self::Cuda(_, name) => name,
        }
    }
}
