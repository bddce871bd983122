//! A stand-in for NVIDIA's driver, which interprets PTX on the CPU. For tests only.
//!
//! It has one device, and does all work at once. It prints why it refuses a call.
//! `STAND_IN_FAULT` can be `no_memory`, `old_driver`, `no_linker`, `failing_link`, `unknown_code`,
//! `slow_compiler`, `slow_card` or `miscompute`, and is read at each call.
//!
//! # Safety
//! Each `cu…` function has the contract of its namesake in the CUDA driver API.
#![allow(non_snake_case, clippy::missing_safety_doc)]

mod arithmetic;
mod linker;
mod machine;
mod memory;
mod parse;
mod xla;

use std::cell::Cell;
use std::collections::{BTreeMap, HashMap};
use std::ffi::{CStr, c_char};
use std::slice;
use std::sync::Mutex;

use machine::{Entry, Launch};
use memory::{Memory, Space, Who};

type Result<T> = std::result::Result<T, String>;
type Module = HashMap<String, Entry>;

const SUCCESS: u32 = 0;
const OUT_OF_MEMORY: u32 = 2;
const INVALID_DEVICE: u32 = 101;
const UNKNOWN: u32 = 999;
const CONTEXT: usize = 0xc0;
const NAME: &CStr = c"Stand-in";

struct Driver {
    memory: Memory,
    /// How often each function was called, and under "refusals" how often one was refused.
    /// Launches also count their "instructions", "vectors" and "teams".
    counts: BTreeMap<&'static str, u64>,
}

static DRIVER: Mutex<Driver> =
    Mutex::new(Driver { memory: Memory::new(), counts: BTreeMap::new() });

thread_local! {
    /// The height of this thread's stack of contexts.
    static DEPTH: Cell<usize> = const { Cell::new(0) };
    /// The only stream on which this thread may queue work: XLA's, or else the default one.
    static STREAM: Cell<usize> = const { Cell::new(0) };
}

fn has_fault(name: &str) -> bool {
    std::env::var("STAND_IN_FAULT").is_ok_and(|fault| fault == name)
}

fn require(holds: bool, problem: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(problem.into()) }
}

fn call(name: &'static str, body: impl FnOnce(&mut Memory) -> Result<()>) -> u32 {
    let Driver { memory, counts } = &mut *DRIVER.lock().unwrap();
    *counts.entry(name).or_default() += 1;
    let result = require(counts.contains_key("cuInit"), "cuInit was not called");
    let Err(problem) = result.and_then(|()| body(memory)) else { return SUCCESS };
    eprintln!("the stand-in refuses {name}: {problem}");
    *counts.entry("refusals").or_default() += 1;
    UNKNOWN
}

fn in_context(name: &'static str, body: impl FnOnce(&mut Memory) -> Result<()>) -> u32 {
    call(name, |memory| {
        require(DEPTH.get() > 0, "no context is current").and_then(|()| body(memory))
    })
}

fn on_stream(
    name: &'static str, stream: usize, body: impl FnOnce(&mut Memory) -> Result<()>,
) -> u32 {
    in_context(name, |memory| {
        require(stream == STREAM.get(), "the work is on another stream")?;
        memory.begin_launch();
        body(memory)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn stand_in_count(name: *const c_char) -> u64 {
    // SAFETY: the caller passes a string.
    let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
    DRIVER.lock().unwrap().counts.get(&*name).copied().unwrap_or(0)
}

#[unsafe(no_mangle)]
extern "C" fn cuDriverGetVersion(version: &mut i32) -> u32 {
    let older = [("old_driver", 10_020), ("no_linker", 12_040)];
    *version = older.into_iter().find(|(fault, _)| has_fault(fault)).map_or(13_000, |own| own.1);
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuInit(flags: u32) -> u32 {
    if has_fault("unknown_code") {
        return 4711;
    }
    call("cuInit", |_| require(flags == 0, "the flags must be zero"))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGet(device: *mut i32, ordinal: i32) -> u32 {
    if ordinal != 0 {
        return INVALID_DEVICE;
    }
    answer("cuDeviceGet", device, 0, Ok(()))
}

/// Writes a result, if the call's arguments were `valid`.
fn answer<T>(name: &'static str, to: *mut T, value: T, valid: Result<()>) -> u32 {
    // SAFETY: the driver's caller passes room for the result.
    call(name, |_| valid.map(|()| unsafe { to.write(value) }))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuDeviceGetName(name: *mut c_char, room: i32, device: i32) -> u32 {
    call("cuDeviceGetName", |_| {
        require(device == 0 && room as usize > NAME.count_bytes(), "bad device or length")?;
        // SAFETY: there is room.
        unsafe { name.copy_from(NAME.as_ptr(), NAME.count_bytes() + 1) };
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRetain(context: *mut usize, device: i32) -> u32 {
    answer("cuDevicePrimaryCtxRetain", context, CONTEXT, require(device == 0, "unknown device"))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamGetCtx(stream: usize, context: *mut usize) -> u32 {
    answer("cuStreamGetCtx", context, CONTEXT, require(stream == xla::HANDLE, "unknown stream"))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxPushCurrent_v2(context: usize) -> u32 {
    let push = |()| DEPTH.set(DEPTH.get() + 1);
    call("cuCtxPushCurrent", |_| require(context == CONTEXT, "unknown context").map(push))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxPopCurrent_v2(context: *mut usize) -> u32 {
    let depth = DEPTH.replace(DEPTH.get().saturating_sub(1));
    answer("cuCtxPopCurrent", context, CONTEXT, require(depth > 0, "no context is current"))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleLoadData(module: *mut &'static Module, text: *const c_char) -> u32 {
    if has_fault("slow_compiler") {
        std::thread::sleep(std::time::Duration::from_millis(300));
    }
    in_context("cuModuleLoadData", |memory| {
        // SAFETY: by the contract.
        let entries = parse::module(&unsafe { CStr::from_ptr(text) }.to_string_lossy(), memory)?;
        // SAFETY: by the contract.
        unsafe { module.write(Box::leak(Box::new(entries))) };
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleGetFunction(
    function: *mut &'static Entry, module: &'static Module, name: *const c_char,
) -> u32 {
    in_context("cuModuleGetFunction", |_| {
        // SAFETY: by the contract.
        let entry = module.get(&*unsafe { CStr::from_ptr(name) }.to_string_lossy());
        // SAFETY: by the contract.
        unsafe { function.write(entry.ok_or("unknown entry point")?) };
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemAlloc_v2(address: *mut u64, bytes: usize) -> u32 {
    let largest = std::env::var("STAND_IN_LARGEST_ALLOCATION").ok().and_then(|x| x.parse().ok());
    if has_fault("no_memory") || largest.is_some_and(|largest: usize| bytes > largest) {
        return OUT_OF_MEMORY;
    }
    in_context("cuMemAlloc", |memory| {
        require(bytes > 0, "the size is zero")?;
        let start = memory.reserve(bytes as u64);
        memory.insert(start, 8, &vec![None; bytes / 8], true);
        // SAFETY: by the contract.
        unsafe { address.write(start) };
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFree_v2(address: u64) -> u32 {
    in_context("cuMemFree", |memory| memory.remove(address).map(drop))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyHtoDAsync_v2(
    to: u64, from: *const u64, bytes: usize, stream: usize,
) -> u32 {
    // SAFETY: by the contract.
    let values = unsafe { slice::from_raw_parts(from, bytes / 8) };
    on_stream("cuMemcpyHtoDAsync", stream, |memory| {
        (to..).step_by(8).zip(values).try_for_each(|(at, &value)| {
            memory.write(Who::default(), at, Some(value), Space::Global)
        })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyDtoHAsync_v2(
    to: *mut u64, from: u64, bytes: usize, stream: usize,
) -> u32 {
    // SAFETY: by the contract.
    let values = unsafe { slice::from_raw_parts_mut(to, bytes / 8) };
    on_stream("cuMemcpyDtoHAsync", stream, |memory| {
        let mut pairs = (from..).step_by(8).zip(values);
        pairs.try_for_each(|(at, to)| {
            let value = memory.read(Who::default(), at, 8, Space::Global)?;
            value.map(|value| *to = value).ok_or_else(|| format!("{at:#x} is uninitialised"))
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamSynchronize(stream: usize) -> u32 {
    if has_fault("slow_card") {
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
    on_stream("cuStreamSynchronize", stream, |_| Ok(()))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuLaunchKernel(
    entry: &Entry, blocks: u32, grid_y: u32, grid_z: u32, threads: u32, block_y: u32, block_z: u32,
    shared_bytes: u32, stream: usize, arguments: *const &u64, extra: usize,
) -> u32 {
    let mut n_instructions = 0;
    let result = on_stream("cuLaunchKernel", stream, |memory| {
        let is_plain = [grid_z, block_y, block_z] == [1; 3] && extra == 0;
        let fits = (1..1 << 31).contains(&blocks)
            && (1..1 << 16).contains(&grid_y)
            && (1..=entry.most_threads).contains(&threads)
            && shared_bytes <= 48 << 10;
        require(is_plain && fits, "unknown or invalid configuration")?;
        // SAFETY: by the contract, there is a pointer for each parameter.
        let pointers = unsafe { slice::from_raw_parts(arguments, entry.n_parameters) };
        let arguments: &Vec<_> = &pointers.iter().map(|&&argument| argument).collect();
        let (blocks, miscomputes) = ([blocks, grid_y], has_fault("miscompute"));
        let launch = Launch { blocks, threads, shared_bytes, arguments, miscomputes };
        entry.launch(&launch, memory).map(|count| n_instructions = count)
    });
    let counts = &mut DRIVER.lock().unwrap().counts;
    let work = [
        ("instructions", n_instructions),
        ("vectors", grid_y.into()),
        ("teams", (threads > 32).into()),
    ];
    work.into_iter().for_each(|(name, count)| *counts.entry(name).or_default() += count);
    result
}
