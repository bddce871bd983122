//! The crate's own threads.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use once_cell::race::OnceBox;
use rayon::{ThreadPool, ThreadPoolBuilder};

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
    let Some(pool) = (wanted > 1).then(pool).flatten() else {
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
