//! The names and shapes of the arrays that a computation reads and writes.
//!
//! Each group of operands is declared once, with [`operands!`]. The maths reads its slices by
//! name, and the Rust API, Python and XLA check their arrays against the same declaration.

/// An array that has an entry of this shape for each row, or that all rows share.
#[derive(Clone, Debug, PartialEq)]
pub struct Operand {
    pub name: &'static str,
    /// The name of its cotangent.
    pub bar_name: &'static str,
    pub shape: Vec<usize>,
    /// The number of entries in `shape`.
    pub width: usize,
    pub per_row: bool,
}

impl Operand {
    pub fn new([name, bar_name]: [&'static str; 2], shape: Vec<usize>, per_row: bool) -> Self {
        let width = shape.iter().fold(1, |width: usize, &size| width.saturating_mul(size));
        Self { name, bar_name, shape, width, per_row }
    }

    pub fn len(&self, n_rows: usize) -> usize {
        if self.per_row { self.width.saturating_mul(n_rows) } else { self.width }
    }

    pub fn full_shape(&self, n_rows: usize) -> Vec<usize> {
        self.per_row.then_some(n_rows).into_iter().chain(self.shape.iter().copied()).collect()
    }

    pub fn cotangent(&self) -> Self {
        Self { name: self.bar_name, ..self.clone() }
    }

    /// The same entries in several arrays, which spares a caller from joining them.
    pub fn pieces(&self, shapes: &[Vec<usize>]) -> Vec<Self> {
        let piece = |shape: &Vec<_>| Self::new([self.name, self.bar_name], shape.clone(), false);
        shapes.iter().map(piece).collect()
    }
}

/// The total width of the operands of one kind.
pub fn width(operands: &[Operand], per_row: bool) -> usize {
    operands.iter().filter(|operand| operand.per_row == per_row).map(|operand| operand.width).sum()
}

/// Declares a struct with a field for each operand, and the operands' shapes for given sizes.
/// In a flat slice they follow each other in this order, each row-major.
macro_rules! operands {
    (@per_row row) => { true };
    (@per_row shared) => { false };
    (
        $(#[$about:meta])*
        $kind:ident $name:ident($sizes:pat => $type:ty) {
            $($(#[$field_about:meta])* $field:ident: [$($size:expr),*],)+
        }
    ) => {
        $(#[$about])*
        #[derive(Clone, Copy)]
        pub struct $name<V = ()> {
            $($(#[$field_about])* pub $field: V,)+
        }

        #[allow(dead_code)]
        impl $name {
            pub fn operands($sizes: $type) -> Vec<$crate::operands::Operand> {
                vec![$($crate::operands::Operand::new(
                    [stringify!($field), concat!("cotangents.", stringify!($field))],
                    vec![$($size),*],
                    operands!(@per_row $kind),
                )),+]
            }

            #[inline(always)]
            pub fn width($sizes: $type) -> usize {
                0 $(+ (1 $(* $size)*))+
            }

            /// Takes the operands from the front of `rest`.
            #[inline(always)]
            pub fn take<'a, T>($sizes: $type, rest: &mut &'a [T]) -> $name<&'a [T]> {
                $name { $($field: $crate::slices::take(rest, 1 $(* $size)*),)+ }
            }

            #[inline(always)]
            pub fn take_mut<'a, T>($sizes: $type, rest: &mut &'a mut [T]) -> $name<&'a mut [T]> {
                $name { $($field: $crate::slices::take_mut(rest, 1 $(* $size)*),)+ }
            }
        }

        #[allow(dead_code)]
        impl<V> $name<V> {
            /// Takes the fields from the front of a list.
            pub fn next(rest: &mut impl Iterator<Item = V>) -> Self {
                Self { $($field: rest.next().expect("the list has these operands"),)+ }
            }

            pub fn list(self) -> Vec<V> {
                vec![$(self.$field),+]
            }
        }
    };
}
pub(crate) use operands;
