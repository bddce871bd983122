//! Runs a [`Plan`] on blocks of points.

use std::ops::Range;

use super::plan::{Instruction, Kind, ONE, Plan, Term};
use crate::memory::filled;
use crate::real::{Real, enter};
use crate::slices::take;
use crate::tape::{Binary, Unary};

/// The most points in a block. More would push the registers out of the first-level cache.
const BLOCK: usize = 9;

pub struct Registers<T>(Vec<[T; BLOCK]>);

/// The points `start..start + width` of arrays that have `n_points` entries per row.
struct Block<'a, T: Real> {
    plan: &'a Plan,
    table: &'a [T::Shared],
    n_points: usize,
    start: usize,
    inputs: [&'a [T]; 2],
    outputs: [&'a mut [T]; 2],
    sums: &'a mut [T],
}

impl<T: Real> Registers<T> {
    pub fn new(zero: T, plans: &[&Plan]) -> Self {
        let count = plans.iter().map(|plan| plan.n_registers).max().unwrap_or(2);
        let mut registers = filled([zero; BLOCK], count);
        registers[ONE as usize] = [zero.constant(1.0); BLOCK];
        Self(registers)
    }

    /// `inputs` and `outputs` hold `n_points` consecutive entries for each variable. Each runs on
    /// from its first slice into its second.
    pub fn run<'a>(
        &mut self, plan: &'a Plan, table: &'a [T::Shared], n_points: usize, inputs: [&'a [T]; 2],
        outputs: [&'a mut [T]; 2], sums: &'a mut [T],
    ) {
        let registers = &mut self.0[..];
        let one = registers[ONE as usize][0];
        let mut block = Block { plan, table, n_points, start: 0, inputs, outputs, sums };
        if const { T::RECORDS } {
            return block.record(registers);
        }
        while block.start < n_points {
            let (left, all) = (n_points - block.start, &plan.instructions[..]);
            block.start += match if T::TUNED { left.div_ceil(left.div_ceil(BLOCK)) } else { 1 } {
                9 => enter!(one, block.run::<9>(all, registers)),
                8 => enter!(one, block.run::<8>(all, registers)),
                7 => enter!(one, block.run::<7>(all, registers)),
                6 => enter!(one, block.run::<6>(all, registers)),
                5 => enter!(one, block.run::<5>(all, registers)),
                3 => enter!(one, block.run::<3>(all, registers)),
                _ => enter!(one, block.run::<1>(all, registers)),
            };
        }
    }
}

/// Sets each point of a register from the same point of others.
macro_rules! pointwise {
    ($registers:ident, $width:expr, $to:expr, |$($operand:ident),+| $value:expr) => {
        for point in 0..$width {
            $(let $operand = $registers[$operand as usize][point];)+
            $registers[$to as usize][point] = $value;
        }
    };
}

impl<T: Real> Block<'_, T> {
    /// All points share one stretch of code. The sums over them come in stretches of their own, so
    /// that no point waits for another.
    fn record(&mut self, registers: &mut [[T; BLOCK]]) {
        let (one, all) = (registers[ONE as usize][0], &self.plan.instructions);
        let n_own = all.partition_point(|own| !matches!(own, Instruction::Accumulate { .. }));
        let n_points = self.n_points;
        let at_point = |point| {
            one.begin_stretch();
            self.start = point;
            self.run::<1>(&all[..n_own], registers);
            registers.to_vec()
        };
        let mut points: Vec<_> = (0..n_points).map(at_point).collect();
        for sums in all[n_own..].chunks(1) {
            one.begin_stretch();
            points.iter_mut().for_each(|registers| _ = self.run::<1>(sums, registers));
        }
        one.begin_stretch();
    }

    /// The slice that has a variable, and this block's place in it.
    #[inline(always)]
    fn locate(&self, variable: u32, first_length: usize) -> (usize, usize) {
        let at = variable as usize * self.n_points + self.start;
        at.checked_sub(first_length).map_or((0, at), |rest| (1, rest))
    }

    /// Returns the number of points done.
    #[inline(always)]
    fn run<const WIDTH: usize>(
        &mut self, instructions: &[Instruction], registers: &mut [[T; BLOCK]],
    ) -> usize {
        let one = registers[ONE as usize][0];
        for instruction in instructions {
            match *instruction {
                Instruction::Load { to, input } => {
                    let (part, at) = self.locate(input, self.inputs[0].len());
                    let from = &self.inputs[part][at..][..WIDTH];
                    copy(one, &mut registers[to as usize][..WIDTH], from);
                }
                Instruction::Store { output, from } => {
                    let (part, at) = self.locate(output, self.outputs[0].len());
                    let to = &mut self.outputs[part][at..][..WIDTH];
                    copy(one, to, &registers[from as usize][..WIDTH]);
                }
                Instruction::Sum { to, ref terms } => {
                    let totals = self.sum::<WIDTH>(one, registers, terms.clone());
                    registers[to as usize][..WIDTH].copy_from_slice(&totals);
                }
                Instruction::Accumulate { factor, ref partners } => {
                    let mut factors = [one; WIDTH];
                    copy(one, &mut factors, &registers[factor as usize]);
                    for &(sum, partner) in &self.plan.partners[partners.clone()] {
                        let partner = &registers[partner as usize];
                        let mut total = self.sums[sum as usize];
                        for point in 0..WIDTH {
                            total = factors[point].mul_add(partner[point], total);
                        }
                        self.sums[sum as usize] = total;
                    }
                }
                Instruction::Select { to, comparison, a, b, yes, no } => match comparison {
                    Binary::Less => pointwise!(registers, WIDTH, to, |a, b, yes, no| T::select(
                        a.less(b),
                        yes,
                        no
                    )),
                    Binary::AtMost => pointwise!(registers, WIDTH, to, |a, b, yes, no| T::select(
                        a.at_most(b),
                        yes,
                        no
                    )),
                    _ => pointwise!(registers, WIDTH, to, |a, b, yes, no| T::select(
                        a.equals(b),
                        yes,
                        no
                    )),
                },
                Instruction::Binary { to, op: Binary::Mul, a, b } => {
                    pointwise!(registers, WIDTH, to, |a, b| a * b)
                }
                Instruction::Binary { to, op: Binary::Max, a, b } => {
                    pointwise!(registers, WIDTH, to, |a, b| a.max(b))
                }
                Instruction::Unary { to, op, a } => unary(registers, WIDTH, to, op, a),
                Instruction::Binary { to, op, a, b } => binary(registers, WIDTH, to, op, [a, b]),
            }
        }
        WIDTH
    }

    #[inline(always)]
    fn sum<const WIDTH: usize>(
        &self, one: T, registers: &[[T; BLOCK]], range: Range<usize>,
    ) -> [T; WIDTH] {
        // Adding to minus zero changes nothing, not even the sign of a zero.
        let mut totals = [one.constant(-0.0); WIDTH];
        let (mut terms, mut table) = (&self.plan.terms[range.clone()], &self.table[range]);
        while let Some(&Term { kind, run, .. }) = terms.first() {
            let (terms, table) = (take(&mut terms, run as usize), take(&mut table, run as usize));
            if kind == Kind::Scaled {
                for (term, &coefficient) in terms.iter().zip(table) {
                    let (coefficient, a) = (one.spread(coefficient), &registers[term.a as usize]);
                    for point in 0..WIDTH {
                        totals[point] = coefficient.mul_add(a[point], totals[point]);
                    }
                }
                continue;
            }
            for term in terms {
                let (a, b) = (&registers[term.a as usize], &registers[term.b as usize]);
                if kind == Kind::Product {
                    for point in 0..WIDTH {
                        totals[point] = a[point].mul_add(b[point], totals[point]);
                    }
                } else {
                    for point in 0..WIDTH {
                        totals[point] = (-a[point]).mul_add(b[point], totals[point]);
                    }
                }
            }
        }
        totals
    }
}

/// The product keeps the compiler from calling `memcpy`, which is slower at this size.
#[inline(always)]
fn copy<T: Real>(one: T, to: &mut [T], from: &[T]) {
    for point in 0..to.len() {
        to[point] = from[point] * one;
    }
}

// These are long, so all widths share one copy.

#[inline(never)]
fn unary<T: Real>(registers: &mut [[T; BLOCK]], width: usize, to: u32, op: Unary, a: u32) {
    enter!(
        registers[0][0],
        match op {
            Unary::Exp => pointwise!(registers, width, to, |a| a.exp()),
            Unary::Abs => pointwise!(registers, width, to, |a| a.abs()),
            Unary::Ln => pointwise!(registers, width, to, |a| a.ln()),
            _ => pointwise!(registers, width, to, |a| op.apply(a)),
        }
    )
}

#[inline(never)]
fn binary<T: Real>(
    registers: &mut [[T; BLOCK]], width: usize, to: u32, op: Binary, [a, b]: [u32; 2],
) {
    enter!(
        registers[0][0],
        match op {
            Binary::Div => pointwise!(registers, width, to, |a, b| a / b),
            Binary::SlopeTimes => pointwise!(registers, width, to, |a, b| a.slope_times(b)),
            _ => pointwise!(registers, width, to, |a, b| op.apply(a, b)),
        }
    )
}
