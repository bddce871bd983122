//! Checks a call from XLA against its kernel, and cuts it into one call for each `vmap` index.
//!
//! The attribute `kernel` is a [`Spec`]. Each buffer starts with `batch_axes` axes from
//! `vmap`, followed by the rows unless it is shared. An input's batch axis may have size 1,
//! and is then reused, so `vmap` never copies the data.

use std::ops::Range;
use std::sync::{Arc, LazyLock, Mutex};

use foldhash::HashMap;

use crate::decoder::Spec;
use crate::error::{Error, Result, require};
use crate::operands::Operand;
use crate::runner::Runner;

/// Kernels kept after their first call. A full cache starts again.
const CACHE_SIZE: usize = 256;

pub fn runner(spec: &[u8]) -> Result<Arc<Runner>> {
    type Cache = HashMap<Box<[u8]>, Arc<Runner>>;
    static CACHE: LazyLock<Mutex<Cache>> = LazyLock::new(Mutex::default);
    let cache = || CACHE.lock().expect("nothing panics under this lock");
    if let Some(runner) = cache().get(spec) {
        return Ok(runner.clone());
    }
    let runner = Arc::new(Spec::build(spec)?);
    let mut cache = cache();
    if cache.len() >= CACHE_SIZE {
        cache.clear();
    }
    Ok(cache.entry(spec.into()).or_insert(runner).clone())
}

/// The shapes of a call, once they are known to fit its kernel.
pub struct Batches<'a> {
    pub n_rows: usize,
    axes: &'a [i64],
}

impl<'a> Batches<'a> {
    pub fn new(
        runner: &Runner, n_axes: usize, inputs: &[&'a [i64]], outputs: &[&'a [i64]],
    ) -> Result<Self> {
        let signature = runner.signature();
        let counts = (signature.inputs.len(), signature.outputs.len());
        require!(
            counts == (inputs.len(), outputs.len()),
            "kernel",
            "needs {counts:?} inputs and outputs"
        );
        // Every kernel's first input is per row.
        let axes = outputs.first().and_then(|shape| shape.get(..n_axes));
        let (Some(axes), Some(&n_rows)) = (axes, inputs[0].get(n_axes)) else {
            return Err(Error::invalid("batch_axes", "is more than the buffers have"));
        };

        let fits = |shape: &[i64], operand: &Operand, may_repeat: bool| {
            let Some((own_axes, rest)) = shape.split_at_checked(n_axes) else { return false };
            let entry = if operand.per_row { rest.strip_prefix(&[n_rows]) } else { Some(rest) };
            own_axes
                .iter()
                .zip(axes)
                .all(|(&size, &axis)| size == axis || (may_repeat && size == 1))
                && entry.is_some_and(|entry| entry.iter().product::<i64>() == operand.width as i64)
        };
        for (argument, shapes, operands) in
            [("inputs", inputs, &signature.inputs), ("outputs", outputs, &signature.outputs)]
        {
            for (index, (shape, operand)) in shapes.iter().zip(operands).enumerate() {
                require!(
                    fits(shape, operand, argument == "inputs"),
                    argument,
                    "has the shape {shape:?} at position {index}, but needs the width {} in {n_rows} rows",
                    operand.width
                );
            }
        }
        Ok(Self { n_rows: n_rows as usize, axes })
    }

    pub fn count(&self) -> usize {
        self.axes.iter().map(|&size| size as usize).product()
    }

    /// The entries that batch number `index` has in a buffer of this shape.
    pub fn entries(&self, shape: &[i64], mut index: usize) -> Range<usize> {
        let (own_axes, tail) = shape.split_at(self.axes.len());
        let length = tail.iter().product::<i64>() as usize;
        let (mut start, mut stride) = (0, length);
        for (&own, &size) in own_axes.iter().zip(self.axes).rev() {
            start += index % own as usize * stride;
            stride *= own as usize;
            index /= size as usize;
        }
        start..start + length
    }
}
