//! The crate's own threads.

mod pool;

use std::cell::Cell;
use std::num::NonZero;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;

use once_cell::race::OnceBox;

use crate::error::Result;
use crate::interrupt;
use pool::Pool;

/// The helpers of one process. Threads do not survive `fork`, so a child appends its own.
/// No lock guards the list, since a child could inherit it locked.
struct Helpers {
    process: u32,
    count: AtomicUsize,
    have_started: AtomicBool,
    pool: Pool,
    next: OnceBox<Helpers>,
}

impl Helpers {
    fn of_this_process() -> &'static Self {
        static FIRST: OnceBox<Helpers> = OnceBox::new();
        let process = std::process::id();
        let mut helpers = FIRST.get_or_init(|| Self::new(process));
        while helpers.process != process {
            helpers = helpers.next.get_or_init(|| Self::new(process));
        }
        if !helpers.have_started.swap(true, Ordering::Relaxed) {
            helpers.start();
        }
        helpers
    }

    fn new(process: u32) -> Box<Self> {
        let given = std::env::var("RAYON_NUM_THREADS").ok().and_then(|text| text.parse().ok());
        let n_threads = given.or(thread::available_parallelism().ok()).map_or(1, NonZero::get);
        let (have_started, pool, next) = Default::default();
        Box::new(Self { process, count: (n_threads - 1).into(), have_started, pool, next })
    }

    /// As many as the system allows.
    fn start(&'static self) {
        let starts = |index: &usize| {
            let builder = thread::Builder::new().name(format!("skillmodels-{index}"));
            builder.spawn(|| self.pool.serve()).is_ok()
        };
        self.count.store((0..self.count()).take_while(starts).count(), Ordering::Relaxed);
    }

    fn count(&self) -> usize {
        self.count.load(Ordering::Relaxed)
    }
}

/// The most threads that one call uses.
pub fn n_threads() -> usize {
    Helpers::of_this_process().count() + 1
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
    distribute(count, task)
}

/// Like [`each`], for tasks that cannot use threads themselves.
pub fn distribute<T: Send + Sync>(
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

/// Runs `own` on this thread, and meanwhile `task` on helpers, on up to `wanted` threads in all.
///
/// Only helpers that become free before `own` returns take part, so `own` must be able to do all the
/// work.
pub fn share<R>(wanted: usize, task: &(dyn Fn() + Sync), own: impl FnOnce() -> R) -> R {
    let helpers = (wanted > 1 && !IS_BUSY.get()).then(Helpers::of_this_process);
    match helpers.filter(|helpers| helpers.count() > 0) {
        Some(helpers) => helpers.pool.share((wanted - 1).min(helpers.count()), task, own),
        None => own(),
    }
}
