//! The crate's own threads.

use std::cell::Cell;
use std::num::NonZero;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use once_cell::race::OnceBox;
use rayon::{Scope, ThreadPool, ThreadPoolBuilder, Yield};

use crate::error::Result;
use crate::interrupt::{self, Flag};

/// How long a thread polls before it sleeps, as waking takes about this: the caller for its helpers,
/// and a helper for the next call.
const POLL: Duration = Duration::from_micros(200);

/// The pool of one process. Threads do not survive `fork`, so a child appends its own.
/// No lock guards the list, since a child could inherit it locked.
struct Pools {
    process: u32,
    /// The caller's helpers. Empty if it needs none, or the system refuses new threads.
    pool: Option<ThreadPool>,
    next: OnceBox<Pools>,
}

fn pool() -> Option<&'static ThreadPool> {
    static FIRST: OnceBox<Pools> = OnceBox::new();
    let (mut cell, process) = (&FIRST, std::process::id());
    loop {
        let entry = cell.get_or_init(|| {
            let given = std::env::var("RAYON_NUM_THREADS").ok().and_then(|text| text.parse().ok());
            let count = given.or(thread::available_parallelism().ok()).map_or(1, NonZero::get);
            let builder =
                ThreadPoolBuilder::new().thread_name(|index| format!("skillmodels-{index}"));
            let pool = (count > 1).then(|| builder.num_threads(count - 1).build().ok()).flatten();
            Box::new(Pools { process, pool, next: OnceBox::new() })
        });
        if entry.process == process {
            return entry.pool.as_ref();
        }
        cell = &entry.next;
    }
}

/// The most threads that one call uses.
pub fn n_threads() -> usize {
    pool().map_or(1, |pool| pool.current_num_threads() + 1)
}

thread_local! {
    /// Whether this thread is in a task of [`each`], where the other threads have their own.
    static IS_BUSY: Cell<bool> = const { Cell::new(false) };
    static IS_LINGERING: Cell<bool> = const { Cell::new(false) };
}

/// Ends a thread's share of [`each`], also when it unwinds.
struct Busy(bool);

impl Drop for Busy {
    fn drop(&mut self) {
        IS_BUSY.set(self.0);
    }
}

/// The results of `task(0)` to `task(count − 1)`, which run side by side.
///
/// Too few tasks to keep all threads busy run one after the other, and can then use the threads
/// themselves.
pub fn each<T: Send + Sync>(
    count: usize, task: impl Fn(usize) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    if count < n_threads() {
        return (0..count).map(task).collect();
    }
    spread(count, task)
}

/// Like [`each`], for tasks that cannot use threads themselves.
pub fn spread<T: Send + Sync>(
    count: usize, task: impl Fn(usize) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let results: Vec<OnceLock<Result<T>>> = (0..count).map(|_| OnceLock::new()).collect();
    let next = AtomicUsize::new(0);
    let work = || {
        let _busy = Busy(IS_BUSY.replace(true));
        loop {
            interrupt::check();
            let index = next.fetch_add(1, Ordering::Relaxed);
            let Some(slot) = results.get(index) else { break };
            if slot.get_or_init(|| task(index)).is_err() {
                next.store(count, Ordering::Relaxed);
            }
        }
    };
    share(count, &work, work);
    results.into_iter().filter_map(OnceLock::into_inner).collect()
}

/// What the helpers of one call share.
struct Helpers<'a> {
    task: &'a (dyn Fn() + Sync),
    flag: Flag,
    running: AtomicUsize,
    caller: Thread,
}

/// Counts a helper out, also when it unwinds.
struct Leaving<'a>(&'a Helpers<'a>);

impl Drop for Leaving<'_> {
    fn drop(&mut self) {
        if self.0.running.fetch_sub(1, Ordering::Release) == 1 {
            self.0.caller.unpark();
        }
    }
}

impl<'a> Helpers<'a> {
    /// Starts `count` helpers. Each starts half of those that are left, so no thread wakes many.
    fn start(&'a self, scope: &Scope<'a>, mut count: usize) {
        while count > 0 {
            let others = (count - 1) / 2;
            count -= others + 1;
            scope.spawn(move |scope| {
                let _leaving = Leaving(self);
                self.start(scope, others);
                self.flag.obey(self.task);
                if !IS_LINGERING.get() {
                    rayon::spawn(linger);
                }
            });
        }
    }
}

/// Keeps a helper awake for the next call, which an optimiser makes within microseconds.
fn linger() {
    if IS_LINGERING.replace(true) {
        return;
    }
    let mut last_task = Instant::now();
    while last_task.elapsed() < POLL {
        match rayon::yield_now() {
            Some(Yield::Executed) => last_task = Instant::now(),
            _ => thread::yield_now(),
        }
    }
    IS_LINGERING.set(false);
}

/// Runs `own` on this thread, and meanwhile `task` on helpers, on up to `wanted` threads in all.
pub fn share<R>(wanted: usize, task: &(dyn Fn() + Sync), own: impl FnOnce() -> R) -> R {
    let Some(pool) = (wanted > 1 && !IS_BUSY.get()).then(pool).flatten() else {
        return own();
    };
    let count = (wanted - 1).min(pool.current_num_threads());
    let (flag, caller) = (Flag::of_this_thread(), thread::current());
    let helpers = &Helpers { task, flag, running: AtomicUsize::new(count), caller };
    pool.in_place_scope(|scope| {
        helpers.start(scope, count);
        let result = own();
        let start = Instant::now();
        while helpers.running.load(Ordering::Acquire) > 0 {
            if start.elapsed() < POLL {
                thread::yield_now();
            } else {
                thread::park_timeout(interrupt::INTERVAL);
                interrupt::check();
            }
        }
        result
    })
}
