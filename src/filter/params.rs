//! Reads a model's values from the parameters, and sums their cotangents.

use super::model::Value;
use crate::real::Real;

pub fn read<T: Real>(zero: T, params: &[T::Shared], value: Value) -> T::Shared {
    match value {
        Value::Param(index) => params[index],
        Value::Fixed(number) => zero.shared(number),
    }
}

pub fn read_all<T: Real>(zero: T, params: &[T::Shared], values: &[Value]) -> Vec<T::Shared> {
    values.iter().map(|&value| read(zero, params, value)).collect()
}

/// The running sums of the parameters' cotangents.
pub struct Bars<T>(pub Vec<T>);

impl<T: Real> Bars<T> {
    #[inline(always)]
    pub fn add(&mut self, value: Value, bar: T) {
        if let Value::Param(index) = value {
            self.0[index] += bar;
        }
    }
}
