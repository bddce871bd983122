//! The driver's linker. It takes one PTX text, which is also its output.

use std::ffi::{CStr, CString, c_char};

use crate::{has_fault, in_context, require};

const SPLIT_COMPILE: u32 = 34;
const INPUT_PTX: u32 = 1;

#[unsafe(no_mangle)]
extern "C" fn cuLinkCreate_v2(
    n_options: u32, option: &u32, _value: &usize, linker: &mut *mut CString,
) -> u32 {
    *linker = Box::into_raw(Box::default());
    in_context("cuLinkCreate", |_| {
        require((n_options, *option) == (1, SPLIT_COMPILE), "unknown option")
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuLinkAddData_v2(
    linker: &mut CString, kind: u32, text: *const c_char, size: usize, _name: *const c_char,
    n_options: u32, option: &u32, _value: &usize,
) -> u32 {
    // SAFETY: by the contract.
    *linker = unsafe { CStr::from_ptr(text) }.into();
    let expected = (INPUT_PTX, linker.count_bytes() + 1, 1, SPLIT_COMPILE);
    in_context("cuLinkAddData", |_| {
        require((kind, size, n_options, *option) == expected, "bad input")
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuLinkComplete(linker: &CString, image: &mut *const c_char, size: &mut usize) -> u32 {
    (*image, *size) = (linker.as_ptr(), linker.count_bytes() + 1);
    in_context("cuLinkComplete", |_| {
        require(!has_fault("failing_link"), "the link fails")?;
        require(!linker.is_empty(), "nothing was added")
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuLinkDestroy(_linker: Box<CString>) -> u32 {
    in_context("cuLinkDestroy", |_| Ok(()))
}
