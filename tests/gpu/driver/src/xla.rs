//! Lets XLA's CPU platform call a CUDA handler: it gets a stream, and the call's buffers
//! are device memory while it runs.
//!
//! XLA's structs are read as arrays of 8-byte words, counted in `xla/ffi/api/c_api.h`.

use std::collections::BTreeMap;
use std::slice;
use std::sync::Mutex;

use crate::{DEPTH, DRIVER, STREAM, call, require};

pub const HANDLE: usize = 0x57;

const STRUCT_SIZE: usize = 0;
const FRAME_EXTENSION: usize = 1;
const FRAME_API: usize = 2;
const FRAME_ARGUMENTS: usize = 5;
const FRAME_RESULTS: usize = 10;
const LIST_SIZE: usize = 2;
const LIST_ITEMS: usize = 4;
const BUFFER_DATA: usize = 3;
const BUFFER_RANK: usize = 4;
const BUFFER_DIMS: usize = 5;
const API_STREAM_GET: usize = 10;
const STREAM_GET_STREAM: usize = 3;
const EXTENSION_METADATA: usize = 3;
const METADATA_VERSION_NUMBERS: usize = 3;

/// The address of a struct.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Words(usize);

type Handler = unsafe extern "C" fn(Words) -> usize;

/// Locked during a call, as two calls may share a buffer.
static HANDLER: Mutex<Option<Handler>> = Mutex::new(None);

/// All of these are unsafe unless the struct is live, and has the word.
impl Words {
    unsafe fn get(self, word: usize) -> usize {
        // SAFETY: by the contract.
        unsafe { *(self.0 as *const usize).add(word) }
    }

    unsafe fn set(self, word: usize, value: usize) {
        // SAFETY: by the contract.
        unsafe { *(self.0 as *mut usize).add(word) = value }
    }

    unsafe fn follow(self, word: usize) -> Self {
        // SAFETY: by the contract.
        Self(unsafe { self.get(word) })
    }

    /// The address and length of each buffer in the frame's list that starts at `word`.
    unsafe fn buffers(self, word: usize) -> Vec<(usize, usize)> {
        // SAFETY: the list has that many buffers, and each has as many sizes as its rank.
        unsafe {
            let buffer = |index| {
                let buffer = self.follow(word + LIST_ITEMS).follow(index);
                let sizes = (0..buffer.get(BUFFER_RANK)).map(|k| buffer.follow(BUFFER_DIMS).get(k));
                (buffer.get(BUFFER_DATA), sizes.product())
            };
            (0..self.get(word + LIST_SIZE)).map(buffer).collect()
        }
    }
}

unsafe extern "C" fn get_stream(arguments: Words) -> usize {
    // SAFETY: the handler passes an `XLA_FFI_Stream_Get_Args`.
    unsafe { arguments.set(STREAM_GET_STREAM, HANDLE) };
    0
}

/// # Safety
/// `frame` is a live call frame.
unsafe fn with_stream(handler: Handler, frame: Words) -> usize {
    // SAFETY: the copy of XLA's table outlives the handler's call.
    unsafe {
        let api = frame.follow(FRAME_API);
        let mut table =
            slice::from_raw_parts(api.0 as *const usize, api.get(STRUCT_SIZE) / 8).to_vec();
        table[API_STREAM_GET] = get_stream as *const () as usize;
        frame.set(FRAME_API, table.as_ptr() as usize);
        STREAM.set(HANDLE);
        let error = handler(frame);
        STREAM.set(0);
        frame.set(FRAME_API, api.0);
        error
    }
}

/// Sets the handler that [`stand_in_trampoline`] calls.
#[unsafe(no_mangle)]
extern "C" fn stand_in_wrap(handler: Handler) {
    *HANDLER.lock().unwrap() = Some(handler);
}

/// The last result is scratch memory. All others must be written in full.
#[unsafe(no_mangle)]
unsafe extern "C" fn stand_in_trampoline(frame: Words) -> usize {
    let guard = HANDLER.lock().unwrap();
    let handler = guard.expect("a handler was given");
    // SAFETY: XLA passes a live call frame, whose buffers hold 8-byte numbers.
    unsafe {
        if frame.get(FRAME_EXTENSION) != 0 {
            return handler(frame);
        }
        let (inputs, results) = (frame.buffers(FRAME_ARGUMENTS), frame.buffers(FRAME_RESULTS));
        let scratch = results.last().copied();
        let [inputs, results]: [BTreeMap<_, _>; 2] =
            [inputs, results].map(|all| all.into_iter().filter(|buffer| buffer.1 > 0).collect());
        for (buffers, is_result) in [(&inputs, false), (&results, true)] {
            for (&start, &length) in buffers {
                let value = |k| (!is_result).then(|| Words(start).get(k) as u64);
                let values: Vec<_> = (0..length).map(value).collect();
                DRIVER.lock().unwrap().memory.insert(start as u64, 8, &values, is_result);
            }
        }
        let error = with_stream(handler, frame);
        call("handler", |memory| {
            let mut is_written = true;
            inputs.keys().try_for_each(|&start| memory.remove(start as u64).map(drop))?;
            for (start, length) in results {
                for (k, value) in memory.remove(start as u64)?.into_iter().enumerate() {
                    is_written &= value.is_some() || Some((start, length)) == scratch;
                    Words(start).set(k, value.unwrap_or(f64::NAN.to_bits()) as usize);
                }
            }
            require(is_written || error != 0, "a result is uninitialised")?;
            require(DEPTH.get() == 0, "a context is still current")
        });
        error
    }
}

/// A handler that reports version 99.0 of XLA's interface.
#[unsafe(no_mangle)]
unsafe extern "C" fn stand_in_future_handler(frame: Words) -> usize {
    // SAFETY: XLA first asks for the metadata, and then refuses the handler.
    unsafe {
        frame.follow(FRAME_EXTENSION).follow(EXTENSION_METADATA).set(METADATA_VERSION_NUMBERS, 99);
    }
    0
}
