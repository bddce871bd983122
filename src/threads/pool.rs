//! Helpers that join a call when they are free.
//!
//! A caller posts a [`Job`] with a number of seats, and works on it too. When it is done, it takes the
//! job down and waits only for the helpers that have a seat. So it never waits for one that is
//! asleep, or busy with another thread's call.
#![allow(unsafe_code)]

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Condvar, Mutex, RwLock};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use crate::interrupt::{self, Flag};

/// How long a thread polls before it sleeps, as waking takes about this: the caller for its helpers,
/// and a helper for the next call, which an optimiser makes within microseconds.
const POLL: Duration = Duration::from_micros(200);
/// Each thread wakes at most this many others, which wake the rest.
const MOST_WAKES: usize = 2;
const UNPOISONED: &str = "nothing panics under this lock";

type Body<'a> = dyn Fn() + Sync + 'a;

/// A caller's task, whose lifetime [`Posted`] guards in place of the compiler.
struct Borrowed(*const Body<'static>);

// SAFETY: it stands for a shared reference to what is `Sync`.
unsafe impl Send for Borrowed {}
// SAFETY: likewise.
unsafe impl Sync for Borrowed {}

struct Job {
    task: Borrowed,
    flag: Flag,
    caller: Thread,
    n_free_seats: AtomicUsize,
    n_running: AtomicUsize,
    /// Why the first helper unwound, if any did.
    failure: Mutex<Option<Box<dyn Any + Send>>>,
}

#[derive(Default)]
pub struct Pool {
    /// A helper takes its seat under this lock.
    jobs: RwLock<Vec<Arc<Job>>>,
    /// Of all time, so that a helper can poll for a new job without the lock.
    n_posted: AtomicUsize,
    /// The helpers that are awake and have no seat.
    n_looking: AtomicUsize,
    bed: Mutex<()>,
    alarm: Condvar,
}

/// Whether the condition came true within [`POLL`].
fn poll(condition: impl Fn() -> bool) -> bool {
    let start = Instant::now();
    while !condition() {
        if start.elapsed() >= POLL {
            return false;
        }
        thread::yield_now();
    }
    true
}

impl Pool {
    /// Runs `own` on this thread, and meanwhile `task` on up to `n_seats` helpers.
    pub fn share<R>(&self, n_seats: usize, task: &Body, own: impl FnOnce() -> R) -> R {
        // SAFETY: only the lifetime changes, and `posted` is dropped before that ends.
        let task = unsafe { std::mem::transmute::<*const Body, *const Body<'static>>(task) };
        let job = Arc::new(Job {
            task: Borrowed(task),
            flag: Flag::of_this_thread(),
            caller: thread::current(),
            n_free_seats: n_seats.into(),
            n_running: 0.into(),
            failure: Mutex::default(),
        });
        let posted = Posted { pool: self, job: &job };
        self.jobs.write().expect(UNPOISONED).push(job.clone());
        self.n_posted.fetch_add(1, SeqCst);
        self.wake();

        let result = own();
        posted.end(interrupt::check);
        let failure = job.failure.lock().expect(UNPOISONED).take();
        failure.map_or(result, |cause| resume_unwind(cause))
    }

    /// A helper's life.
    pub fn serve(&self) -> ! {
        self.n_looking.fetch_add(1, SeqCst);
        loop {
            let seen = self.n_posted.load(SeqCst);
            match self.take_seat() {
                Some(job) => self.help(&job),
                None => self.wait_until(|| self.n_posted.load(SeqCst) != seen),
            }
        }
    }

    fn take_seat(&self) -> Option<Arc<Job>> {
        let take = |job: &&Arc<Job>| {
            job.n_free_seats.fetch_update(SeqCst, SeqCst, |n| n.checked_sub(1)).is_ok()
        };
        let jobs = self.jobs.read().expect(UNPOISONED);
        let job = jobs.iter().find(take)?;
        job.n_running.fetch_add(1, SeqCst);
        Some(job.clone())
    }

    fn help(&self, job: &Job) {
        self.n_looking.fetch_sub(1, SeqCst);
        self.wake();
        // SAFETY: the caller stays in `share` until this helper has counted itself out.
        let run = || job.flag.obey(unsafe { &*job.task.0 });
        if let Err(cause) = catch_unwind(AssertUnwindSafe(run)) {
            job.failure.lock().expect(UNPOISONED).get_or_insert(cause);
        }
        self.n_looking.fetch_add(1, SeqCst);
        if job.n_running.fetch_sub(1, SeqCst) == 1 {
            job.caller.unpark();
        }
    }

    fn wait_until(&self, has_news: impl Fn() -> bool) {
        if !poll(&has_news) {
            let bed = self.bed.lock().expect(UNPOISONED);
            self.n_looking.fetch_sub(1, SeqCst);
            drop(self.alarm.wait_while(bed, |()| !has_news()));
            self.n_looking.fetch_add(1, SeqCst);
        }
    }

    /// Wakes helpers for the seats that those who are looking will not fill.
    fn wake(&self) {
        let seats = |job: &Arc<Job>| job.n_free_seats.load(SeqCst);
        let n_seats: usize = self.jobs.read().expect(UNPOISONED).iter().map(seats).sum();
        let n_missing = n_seats.saturating_sub(self.n_looking.load(SeqCst));
        if n_missing > 0 {
            // A helper on its way to sleep holds this until it can hear the alarm.
            drop(self.bed.lock());
            (0..n_missing.min(MOST_WAKES)).for_each(|_| self.alarm.notify_one());
        }
    }
}

/// Keeps the caller from leaving, also by unwinding, while a helper may use its task.
struct Posted<'a> {
    pool: &'a Pool,
    job: &'a Arc<Job>,
}

impl Posted<'_> {
    /// Takes the job down and waits for its helpers, with a call of `meanwhile` now and then.
    fn end(&self, meanwhile: fn()) {
        self.pool.jobs.write().expect(UNPOISONED).retain(|job| !Arc::ptr_eq(job, self.job));
        let is_over = || self.job.n_running.load(SeqCst) == 0;
        poll(is_over);
        while !is_over() {
            thread::park_timeout(interrupt::INTERVAL);
            meanwhile();
        }
    }
}

impl Drop for Posted<'_> {
    fn drop(&mut self) {
        self.end(|| ());
    }
}
