//! A kernel, ready to run on the chosen device.

use std::sync::Arc;

use crate::batch::{Backend, Buffers, Kernel, Program, Signature, Tiles, record};
use crate::cpu::{InstructionSet, OnCpu};
#[cfg(feature = "cuda")]
use crate::cuda::{Code, OnGpu};
use crate::device::Device;
use crate::error::Result;

/// [`Kernel`] without its generic methods.
trait AnyKernel: Send + Sync {
    fn on_cpu(self: Arc<Self>, set: InstructionSet) -> Box<dyn Backend>;
    fn record(&self) -> Program;
}

impl<K: Kernel> AnyKernel for K {
    fn on_cpu(self: Arc<Self>, set: InstructionSet) -> Box<dyn Backend> {
        Box::new(OnCpu::new(self, set))
    }

    fn record(&self) -> Program {
        record(self)
    }
}

pub struct Runner {
    kernel: Arc<dyn AnyKernel>,
    signature: Signature,
    cpu: Box<dyn Backend>,
    #[cfg(feature = "cuda")]
    gpu_code: once_cell::race::OnceBox<Option<Code>>,
}

impl Runner {
    pub fn new(kernel: impl Kernel) -> Result<Self> {
        let (signature, kernel) = (kernel.signature(), Arc::new(kernel));
        Ok(Self {
            cpu: kernel.clone().on_cpu(InstructionSet::best()?),
            kernel,
            signature,
            #[cfg(feature = "cuda")]
            gpu_code: Default::default(),
        })
    }

    pub fn signature(&self) -> &Signature {
        &self.signature
    }

    pub fn record(&self) -> Program {
        self.kernel.record()
    }

    /// None if the kernel runs on the CPU even where a GPU is chosen.
    #[cfg(feature = "cuda")]
    pub fn gpu_code(&self) -> Option<&Code> {
        let code = || Box::new(Code::new(&self.signature, || self.record()));
        self.gpu_code.get_or_init(code).as_ref()
    }

    #[cfg(feature = "cuda")]
    pub fn on_gpu(&self, context: crate::cuda::Context) -> OnGpu<'_> {
        OnGpu { context, signature: &self.signature, code: self.gpu_code(), cpu: &*self.cpu }
    }

    /// The numbers of scratch memory that a call from XLA needs on a GPU.
    #[cfg(feature = "python")]
    pub fn xla_scratch_length(&self, n_rows: usize) -> usize {
        self.gpu_code().map_or(0, |code| code.scratch_length(code.modest_blocks(n_rows)))
    }

    pub fn run(&self, resident: Option<Tiles>, buffers: Buffers) -> Result<()> {
        self.signature.check(resident.map_or(0, |tiles| tiles.widths.len()), &buffers)?;
        match Device::chosen()? {
            Device::Cpu => self.cpu.run(resident, buffers),
            #[cfg(feature = "cuda")]
            Device::Cuda(context, _) => self.on_gpu(*context).run(resident, buffers),
        }
    }

    /// The outputs for these inputs, in new buffers.
    pub fn outputs(
        &self, n_rows: usize, resident: Option<Tiles>, inputs: &[&[f64]],
    ) -> Result<Vec<Vec<f64>>> {
        self.signature.outputs_of(n_rows, inputs, |buffers| self.run(resident, buffers))
    }

    /// Like [`Runner::outputs`], for a kernel that runs too seldom to be compiled for a GPU.
    pub fn outputs_on_cpu(
        &self, n_rows: usize, resident: Option<Tiles>, inputs: &[&[f64]],
    ) -> Result<Vec<Vec<f64>>> {
        self.signature.outputs_of(n_rows, inputs, |buffers| {
            self.signature.check(resident.map_or(0, |tiles| tiles.widths.len()), &buffers)?;
            self.cpu.run(resident, buffers)
        })
    }

    /// Like [`Runner::outputs`], on the CPU with any of its instruction sets.
    #[cfg(any(fuzzing, test))]
    pub fn outputs_with(
        &self, set: InstructionSet, n_rows: usize, inputs: &[&[f64]],
    ) -> Vec<Vec<f64>> {
        let run = |buffers: Buffers| {
            self.signature.check(0, &buffers)?;
            self.kernel.clone().on_cpu(set).run(None, buffers)
        };
        self.signature.outputs_of(n_rows, inputs, run).expect("the buffers match the signature")
    }
}
