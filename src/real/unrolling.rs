//! Compiles code once for each small number of factors, so that its loops unroll.

use super::{Real, enter};

/// The largest size that [`sized!`] unrolls.
pub(crate) const UNROLLED: usize = 10;

#[inline(always)]
pub(crate) fn is_unrolled<T: Real>(_: T, n: usize) -> bool {
    T::TUNED && !T::HAS_DERIVATIVE && n <= UNROLLED
}

/// Like [`enter!`], and compiles the block once more for each small value of the
/// variable `$n`, so that its loops unroll.
macro_rules! sized {
    ($number:expr, $n:ident, $body:expr) => {
        $crate::real::unrolling::with_size(
            $number,
            $n,
            #[inline(always)]
            |$n| $body,
        )
    };
}
pub(crate) use sized;

#[inline(always)]
pub(crate) fn with_size<T: Real, R>(number: T, n: usize, body: impl FnOnce(usize) -> R) -> R {
    // Second derivatives do three times the work in each loop, and gain little.
    if const { T::TUNED && !T::HAS_DERIVATIVE } {
        match n {
            1 => return enter!(number, body(1)),
            2 => return enter!(number, body(2)),
            3 => return enter!(number, body(3)),
            4 => return enter!(number, body(4)),
            5 => return enter!(number, body(5)),
            6 => return enter!(number, body(6)),
            7 => return enter!(number, body(7)),
            8 => return enter!(number, body(8)),
            9 => return enter!(number, body(9)),
            10 => return enter!(number, body(10)),
            _ => {}
        }
    }
    enter!(number, body(n))
}

/// `for $i in 0..$n`, which is unrolled wherever [`sized!`] has fixed `$n`. The compiler would not
/// unroll so long a body, and the loops within would then have no fixed length.
macro_rules! unroll {
    ($number:expr, $i:ident in $n:ident, $body:expr) => {
        $crate::real::unrolling::for_each(
            $number,
            $n,
            #[inline(always)]
            |$i| $body,
        )
    };
}
pub(crate) use unroll;

#[inline(always)]
pub(crate) fn for_each<T: Real>(number: T, n: usize, mut body: impl FnMut(usize)) {
    macro_rules! each {
        ($($i:literal)+) => {{ $(if $i < n { body($i) })+ }};
    }
    // A debug build would give each copy its own variables, and overflow the stack.
    if const { T::TUNED && !T::HAS_DERIVATIVE && !cfg!(debug_assertions) } && is_unrolled(number, n)
    {
        return each!(0 1 2 3 4 5 6 7 8 9);
    }
    for i in 0..n {
        body(i)
    }
}

/// Declares `$name` as `$length` copies of `$value`, at most `$n`. Where [`sized!`] has unrolled `$n`
/// they live in the processor's registers, which memory behind a pointer cannot. Elsewhere they
/// use `$room`.
macro_rules! scratch {
    ($n:ident, $name:ident = [$value:expr; $length:expr] or $room:expr) => {
        let mut local;
        let $name = if $crate::real::unrolling::is_unrolled($value, $n) {
            local = [$value; $crate::real::unrolling::UNROLLED];
            &mut local[..$length]
        } else {
            $room[..$length].fill($value);
            &mut $room[..$length]
        };
    };
}
pub(crate) use scratch;

/// Declares `$name` as the entries of `$slice`. Where `$n` is unrolled, a few are loaded only once, as
/// no store can then change them.
macro_rules! cached {
    ($n:ident, $name:ident = $slice:expr) => {
        let $name = &$slice[..];
        let mut local: [_; 13];
        let $name = if $crate::real::unrolling::is_unrolled($name[0], $n) && $name.len() <= 13 {
            local = [$name[0]; 13];
            for at in 1..$name.len() {
                local[at] = $name[at];
            }
            &local[..$name.len()]
        } else {
            $name
        };
    };
}
pub(crate) use cached;
