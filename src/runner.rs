//! A kernel, ready to run on flat buffers.

use crate::cpu::{self, InstructionSet};
#[cfg(feature = "cuda")]
use crate::cuda;
use crate::device::Device;
use crate::error::Result;
use crate::kernel::{Kernel, Program, Signature, record};
use crate::memory::zeros;

/// The buffers of one call. Each is row-major.
pub struct Buffers<'a, 'b> {
    pub n_rows: usize,
    pub inputs: &'a [&'a [f64]],
    pub outputs: &'a mut [&'b mut [f64]],
}

/// [`Kernel`] without its generic methods.
trait AnyKernel: Send + Sync {
    fn run(&self, signature: &Signature, set: InstructionSet, buffers: Buffers);
    fn record(&self) -> Program;
}

impl<K: Kernel> AnyKernel for K {
    fn run(&self, signature: &Signature, set: InstructionSet, buffers: Buffers) {
        cpu::run(self, signature, set, buffers);
    }

    fn record(&self) -> Program {
        record(self)
    }
}

pub struct Runner {
    kernel: Box<dyn AnyKernel>,
    signature: Signature,
    #[cfg(feature = "cuda")]
    gpu_code: once_cell::race::OnceBox<Option<cuda::Code>>,
}

impl Runner {
    pub fn new(kernel: impl Kernel + 'static) -> Self {
        Self {
            signature: kernel.signature(),
            kernel: Box::new(kernel),
            #[cfg(feature = "cuda")]
            gpu_code: Default::default(),
        }
    }

    pub fn signature(&self) -> &Signature {
        &self.signature
    }

    pub fn record(&self) -> Program {
        self.kernel.record()
    }

    /// None if the kernel runs on the CPU even where a GPU is chosen.
    #[cfg(feature = "cuda")]
    pub fn gpu_code(&self) -> Option<&cuda::Code> {
        self.gpu_code.get_or_init(|| Box::new(cuda::Code::new(self))).as_ref()
    }

    fn check(&self, buffers: &Buffers) -> Result<()> {
        let inputs: Vec<_> = buffers.inputs.iter().map(|buffer| buffer.len()).collect();
        let outputs: Vec<_> = buffers.outputs.iter().map(|buffer| buffer.len()).collect();
        self.signature.check(buffers.n_rows, &inputs, &outputs)
    }

    /// Runs on the chosen device.
    pub fn run(&self, buffers: Buffers) -> Result<()> {
        match Device::chosen()? {
            Device::Cpu => self.run_on_cpu(buffers),
            #[cfg(feature = "cuda")]
            Device::Cuda(context, _) => {
                self.check(&buffers)?;
                cuda::run_with_copies(*context, self, buffers)
            }
        }
    }

    pub fn run_on_cpu(&self, buffers: Buffers) -> Result<()> {
        self.run_with(InstructionSet::best()?, buffers)
    }

    pub fn run_with(&self, set: InstructionSet, buffers: Buffers) -> Result<()> {
        self.check(&buffers)?;
        self.kernel.run(&self.signature, set, buffers);
        Ok(())
    }

    /// The outputs for these inputs, in new buffers.
    pub fn outputs(
        &self, n_rows: usize, inputs: &[&[f64]], run: impl FnOnce(Buffers) -> Result<()>,
    ) -> Result<Vec<Vec<f64>>> {
        let mut results: Vec<_> =
            self.signature.outputs.iter().map(|operand| zeros(operand.len(n_rows))).collect();
        let mut outputs: Vec<_> = results.iter_mut().map(Vec::as_mut_slice).collect();
        run(Buffers { n_rows, inputs, outputs: &mut outputs })?;
        Ok(results)
    }
}
