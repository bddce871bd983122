//! Cuts flat buffers into their parts.

/// Takes `count` entries from the front of `rest`.
#[inline(always)]
pub fn take<'a, T>(rest: &mut &'a [T], count: usize) -> &'a [T] {
    rest.split_off(..count).expect("the layout matches the signature")
}

/// Takes `count` entries from the front of `rest`.
#[inline(always)]
pub fn take_mut<'a, T>(rest: &mut &'a mut [T], count: usize) -> &'a mut [T] {
    rest.split_off_mut(..count).expect("the layout matches the signature")
}
