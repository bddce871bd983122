//! The crate's own threads.

use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use once_cell::race::OnceBox;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::error::Result;
use crate::interrupt::{self, Flag};

/// How long the caller polls for its helpers before it sleeps, as waking takes about this.
const POLL: Duration = Duration::from_micros(200);

/// The pool of one process. Threads do not survive `fork`, so a child appends its own.
/// No lock guards the list, since a child could inherit it locked.
struct Pools {
    process: u32,
    /// Empty if the system refuses new threads.
    pool: Option<ThreadPool>,
    next: OnceBox<Pools>,
}

fn pool() -> Option<&'static ThreadPool> {
    static FIRST: OnceBox<Pools> = OnceBox::new();
    let (mut cell, process) = (&FIRST, std::process::id());
    loop {
        let entry = cell.get_or_init(|| {
            // Rayon reads `RAYON_NUM_THREADS`, and otherwise the CPU affinity and quota.
            let pool = ThreadPoolBuilder::new()
                .thread_name(|index| format!("skillmodels-{index}"))
                .build();
            Box::new(Pools { process, pool: pool.ok(), next: OnceBox::new() })
        });
        if entry.process == process {
            return entry.pool.as_ref();
        }
        cell = &entry.next;
    }
}

/// The most threads that one call uses.
pub fn n_threads() -> usize {
    pool().map_or(1, ThreadPool::current_num_threads)
}

thread_local! {
    /// Whether this thread is in a task of [`each`], where the other threads have their own.
    static IS_BUSY: Cell<bool> = const { Cell::new(false) };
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
    share(count, &|_| {
        let _busy = Busy(IS_BUSY.replace(true));
        loop {
            interrupt::check();
            let index = next.fetch_add(1, Ordering::Relaxed);
            let Some(slot) = results.get(index) else { break };
            if slot.get_or_init(|| task(index)).is_err() {
                next.store(count, Ordering::Relaxed);
            }
        }
    });
    results.into_iter().filter_map(OnceLock::into_inner).collect()
}

/// Counts a helper out, also when it unwinds.
struct Helper<'a> {
    running: &'a AtomicUsize,
    caller: &'a Thread,
}

impl Drop for Helper<'_> {
    fn drop(&mut self) {
        if self.running.fetch_sub(1, Ordering::Release) == 1 {
            self.caller.unpark();
        }
    }
}

/// Runs `task` on up to `wanted` threads at once. It gets `true` on the caller's thread.
pub fn share(wanted: usize, task: &(dyn Fn(bool) + Sync)) {
    let Some(pool) = (wanted > 1 && !IS_BUSY.get()).then(pool).flatten() else {
        return task(true);
    };
    let n_helpers = wanted.min(pool.current_num_threads()) - 1;
    let (running, caller) = (&AtomicUsize::new(n_helpers), &thread::current());
    let flag = Flag::of_this_thread();
    pool.in_place_scope(|scope| {
        for _ in 0..n_helpers {
            scope.spawn(|_| {
                let _helper = Helper { running, caller };
                flag.obey(|| task(false));
            });
        }
        task(true);
        let start = Instant::now();
        while running.load(Ordering::Acquire) > 0 {
            if start.elapsed() < POLL {
                thread::yield_now();
            } else {
                thread::park_timeout(interrupt::INTERVAL);
                interrupt::check();
            }
        }
    });
}
