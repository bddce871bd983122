//! Moves rows into lanes and back.

use fearless_simd::prelude::*;

use super::hints::prefetch;
use crate::real::{Lanes, Real, enter};

/// A number type that holds one value of each of `LANES` rows.
pub trait Tile: Real<Shared = f64> + Send + Sync + 'static {
    const LANES: usize;

    /// Reads the first `count` rows, of `tiles.len()` entries each. Spare lanes repeat the
    /// last row, so they hold nothing slow or invalid that the data does not.
    fn load(self, tiles: &mut [Self], rows: &[f64], count: usize);

    /// Reads entries that are already (column, lane).
    fn copy(self, tiles: &mut [Self], entries: &[f64]);

    /// Writes the first `count` rows. May overwrite the rest of `rows`.
    fn store(self, tiles: &[Self], rows: &mut [f64], count: usize);

    /// The sum of the first `count` lanes.
    fn total(self, count: usize) -> f64;
}

impl Tile for f64 {
    const LANES: usize = 1;

    fn load(self, tiles: &mut [f64], rows: &[f64], _: usize) {
        tiles.copy_from_slice(&rows[..tiles.len()]);
    }

    fn copy(self, tiles: &mut [f64], entries: &[f64]) {
        self.load(tiles, entries, 1);
    }

    fn store(self, tiles: &[f64], rows: &mut [f64], _: usize) {
        rows[..tiles.len()].copy_from_slice(tiles);
    }

    fn total(self, _: usize) -> f64 {
        self
    }
}

/// The most `f64` in a native vector.
const WIDEST: usize = 8;

/// Interleaves the first `count` vectors, a power of two: entry i of vector j moves to
/// position `i · count + j`. For as many vectors as lanes this is a transpose.
#[inline(always)]
fn interleave<S: Simd>(mut vectors: [S::f64s; WIDEST], count: usize) -> [S::f64s; WIDEST] {
    for _ in 0..count.ilog2() {
        let old = vectors;
        for i in 0..count / 2 {
            (vectors[2 * i], vectors[2 * i + 1]) = old[i].interleave(old[i + count / 2]);
        }
    }
    vectors
}

/// Undoes [`interleave`].
#[inline(always)]
fn deinterleave<S: Simd>(mut vectors: [S::f64s; WIDEST], count: usize) -> [S::f64s; WIDEST] {
    for _ in 0..count.ilog2() {
        let old = vectors;
        for i in 0..count / 2 {
            (vectors[i], vectors[i + count / 2]) = old[2 * i].deinterleave(old[2 * i + 1]);
        }
    }
    vectors
}

/// Calls `block(count, stride, column)` for blocks that cover `width` columns. A block is
/// `count` vectors of `len` entries that lie `stride` apart, and yields `count` columns.
#[inline(always)]
fn for_blocks(width: usize, len: usize, mut block: impl FnMut(usize, usize, usize)) {
    match width {
        1 => block(1, len, 0),
        2 => block(2, len, 0),
        4 if len > 4 => block(4, len, 0),
        // The last block overlaps the one before. In narrow rows it runs into the next.
        _ => {
            for column in (0..width).step_by(len) {
                block(len, width, column.min(width.saturating_sub(len)));
            }
        }
    }
}

/// Whether whole vectors can be used on a full tile without leaving the buffer.
#[inline(always)]
fn fits<S: Simd>(width: usize, available: usize, count: usize) -> bool {
    let overrun = if width.is_power_of_two() { 0 } else { S::f64s::LEN.saturating_sub(width) };
    count == Lanes::<S>::LANES && available >= count * width + overrun
}

impl<S: Simd> Tile for Lanes<S> {
    const LANES: usize = 2 * S::f64s::LEN;

    #[inline(never)]
    fn load(self, tiles: &mut [Self], rows: &[f64], count: usize) {
        enter!(self, {
            let (width, len) = (tiles.len(), S::f64s::LEN);
            if !fits::<S>(width, rows.len(), count) {
                for (column, tile) in tiles.iter_mut().enumerate() {
                    for lane in 0..Self::LANES {
                        tile.0[lane / len][lane % len] = rows[lane.min(count - 1) * width + column];
                    }
                }
                return;
            }
            for half in 0..2 {
                for_blocks(
                    width,
                    len,
                    #[inline(always)]
                    |count: usize, stride: usize, column: usize| {
                        let rows =
                            &rows[half * len * width + column..][..(count - 1) * stride + len];
                        let mut vectors = [self.0[0]; WIDEST];
                        for i in 0..count {
                            prefetch(rows, i * stride + Self::LANES * width);
                            vectors[i] =
                                S::f64s::from_slice(self.simd(), &rows[i * stride..][..len]);
                        }
                        let (vectors, tiles) =
                            (deinterleave::<S>(vectors, count), &mut tiles[column..]);
                        for i in 0..count {
                            if let Some(tile) = tiles.get_mut(i) {
                                tile.0[half] = vectors[i];
                            }
                        }
                    },
                );
            }
        })
    }

    #[inline(never)]
    fn copy(self, tiles: &mut [Self], entries: &[f64]) {
        let ahead = tiles.len() * Self::LANES;
        enter!(
            self,
            for (tile, lanes) in tiles.iter_mut().zip(entries.chunks_exact(Self::LANES)) {
                let (low, high) = lanes.split_at(S::f64s::LEN);
                prefetch(low, ahead);
                prefetch(high, ahead);
                tile.0 =
                    [S::f64s::from_slice(self.simd(), low), S::f64s::from_slice(self.simd(), high)];
            }
        )
    }

    #[inline(never)]
    fn store(self, tiles: &[Self], rows: &mut [f64], count: usize) {
        enter!(self, {
            let (width, len) = (tiles.len(), S::f64s::LEN);
            if !fits::<S>(width, rows.len(), count) {
                for (column, tile) in tiles.iter().enumerate() {
                    for lane in 0..count {
                        rows[lane * width + column] = tile.0[lane / len][lane % len];
                    }
                }
                return;
            }
            for half in 0..2 {
                for_blocks(
                    width,
                    len,
                    #[inline(always)]
                    |count: usize, stride: usize, column: usize| {
                        let (mut vectors, tiles) = ([self.0[0]; WIDEST], &tiles[column..]);
                        for i in 0..count {
                            if let Some(tile) = tiles.get(i) {
                                vectors[i] = tile.0[half];
                            }
                        }
                        let vectors = interleave::<S>(vectors, count);
                        let rows =
                            &mut rows[half * len * width + column..][..(count - 1) * stride + len];
                        for i in 0..count {
                            prefetch(rows, i * stride + Self::LANES * width);
                            vectors[i].store_slice(&mut rows[i * stride..][..len]);
                        }
                    },
                );
            }
        })
    }

    #[inline(always)]
    fn total(self, count: usize) -> f64 {
        if count == Self::LANES {
            return (self.0[0] + self.0[1]).reduce_sum();
        }
        self.0.iter().flat_map(|vector| vector.as_slice()).take(count).sum()
    }
}
