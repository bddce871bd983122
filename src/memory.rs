//! Allocations whose size the caller decides. Unlike `vec!`, they do not abort the process
//! when memory runs out, but [`halt`] the call.

use crate::error::{Error, halt};

/// An empty vector with room for `length` entries.
pub fn with_room<T>(length: usize) -> Vec<T> {
    let mut entries = Vec::new();
    reserve(&mut entries, length);
    entries
}

/// Makes room for `more` entries.
pub fn reserve<T>(entries: &mut Vec<T>, more: usize) {
    if entries.try_reserve(more).is_err() {
        halt(Error::OutOfMemory { bytes: more.max(entries.len()).saturating_mul(size_of::<T>()) });
    }
}

pub fn filled<T: Clone>(value: T, length: usize) -> Vec<T> {
    let mut entries = with_room(length);
    entries.resize(length, value);
    entries
}

/// Like [`filled`], but the system provides the zeros, as each page is first touched.
pub fn zeros(length: usize) -> Vec<f64> {
    bytemuck::try_zeroed_vec(length)
        .unwrap_or_else(|()| halt(Error::OutOfMemory { bytes: length.saturating_mul(8) }))
}

pub fn collected<T>(entries: impl ExactSizeIterator<Item = T>) -> Vec<T> {
    let mut all = with_room(entries.len());
    all.extend(entries);
    all
}

/// Comes before work that will take about this much in many small pieces.
pub fn expect(bytes: usize) {
    std::hint::black_box(with_room::<u8>(bytes));
}
