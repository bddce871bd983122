//! A kernel's derivative in one direction, from running it on dual numbers.

use super::{Kernel, Signature};
use crate::memory::filled;
use crate::operands::{Operand, width};
use crate::real::{Real, enter};
use crate::slices::take;
use crate::tape::Dual;

/// Takes the kernel's inputs and the tangents of the `given` ones. Returns its outputs' tangents.
pub struct Tangent<K> {
    kernel: K,
    signature: Signature,
    given: Vec<bool>,
}

pub struct Work<K: Kernel, T: Real> {
    inner: K::Work<Dual<T>>,
    inputs: Vec<Dual<T>>,
    outputs: Vec<Dual<T>>,
    sums: Vec<Dual<T>>,
}

impl<K: Kernel> Tangent<K> {
    pub fn new(kernel: K, given: &[bool]) -> Self {
        Self { signature: kernel.signature(), kernel, given: given.to_vec() }
    }

    /// Moves the shared inputs alone.
    pub fn of_shared(kernel: K) -> Self {
        let given: Vec<_> = kernel.signature().inputs.iter().map(|input| !input.per_row).collect();
        Self::new(kernel, &given)
    }

    /// Pairs the inputs of one kind with their tangents, which follow them in `entries`.
    #[inline(always)]
    fn pair<V: Real>(&self, per_row: bool, entries: &[V], pairs: &mut [Dual<V>]) {
        let (mut values, mut tangents) = entries.split_at(pairs.len());
        let mut pairs = pairs.iter_mut();
        for (operand, &is_given) in self.signature.inputs.iter().zip(&self.given) {
            let count = if operand.per_row == per_row { operand.width } else { 0 };
            let tangents = take(&mut tangents, if is_given { count } else { 0 });
            for ((at, &value), pair) in take(&mut values, count).iter().enumerate().zip(&mut pairs)
            {
                *pair = if is_given {
                    Dual { value, tangent: tangents[at] }
                } else {
                    Dual::still(value)
                };
            }
        }
    }

    fn shared<T: Real>(&self, zero: T, shared: &[T::Shared]) -> Vec<Dual<T::Shared>> {
        let mut pairs = filled(Dual::still(zero.shared(0.0)), width(&self.signature.inputs, false));
        self.pair(false, shared, &mut pairs);
        pairs
    }
}

#[inline(always)]
fn tangents<T: Real>(pairs: &[Dual<T>], tangents: &mut [T]) {
    for (tangent, pair) in tangents.iter_mut().zip(pairs) {
        *tangent = pair.tangent;
    }
}

impl<K: Kernel> Kernel for Tangent<K> {
    type Work<T: Real> = Work<K, T>;

    fn signature(&self) -> Signature {
        let Signature { inputs, outputs, cost } = self.signature.clone();
        let given = inputs.iter().zip(&self.given).filter(|(_, given)| **given);
        let tangents: Vec<Operand> = given.map(|(operand, _)| operand.clone()).collect();
        Signature { inputs: [inputs, tangents].concat(), outputs, cost: 3 * cost }
    }

    fn prepare<T: Real>(&self, zero: T, shared: &[T::Shared]) -> Work<K, T> {
        let (Signature { inputs, outputs, .. }, still) = (&self.signature, Dual::still(zero));
        Work {
            inner: self.kernel.prepare(still, &self.shared(zero, shared)),
            inputs: filled(still, width(inputs, true)),
            outputs: filled(still, width(outputs, true)),
            sums: filled(still, width(outputs, false)),
        }
    }

    fn reuse<T: Real>(&self, work: &mut Work<K, T>, zero: T, shared: &[T::Shared]) {
        self.kernel.reuse(&mut work.inner, Dual::still(zero), &self.shared(zero, shared));
    }

    fn row<T: Real>(&self, work: &mut Work<K, T>, inputs: &[T], outputs: &mut [T]) {
        enter!(inputs[0], self.pair(true, inputs, &mut work.inputs));
        self.kernel.row(&mut work.inner, &work.inputs, &mut work.outputs);
        enter!(inputs[0], tangents(&work.outputs, outputs))
    }

    fn drain<T: Real>(&self, work: &mut Work<K, T>, sums: &mut [T]) {
        self.kernel.drain(&mut work.inner, &mut work.sums);
        enter!(sums[0], tangents(&work.sums, sums))
    }
}
