//! Lets the caller stop a long call, as Ctrl-C does.
//!
//! Long loops call [`check`]. On the thread that made the call, that now and then asks the
//! caller whether to go on. Its helpers learn the answer from a shared flag.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use crate::error::{Error, Result, guarded, halt};

/// The time between two questions to the caller.
pub const INTERVAL: Duration = Duration::from_millis(100);

/// What the threads of one call share.
#[derive(Clone, Default)]
pub struct Flag(Option<Arc<Shared>>);

#[derive(Default)]
struct Shared {
    is_stopped: AtomicBool,
    done: AtomicUsize,
}

/// Gets the units of work that are done, and returns whether to stop.
type Question = Box<dyn FnMut(usize) -> bool>;

#[derive(Default)]
struct Watch {
    flag: Flag,
    /// With when it was last asked.
    question: Option<(Question, Instant)>,
}

thread_local! {
    static WATCH: RefCell<Watch> = RefCell::default();
    static IS_UNCOUNTED: Cell<bool> = const { Cell::new(false) };
}

/// Puts the outer call's watch back, also when a call unwinds.
struct Restore(Watch);

impl Drop for Restore {
    fn drop(&mut self) {
        WATCH.set(std::mem::take(&mut self.0));
    }
}

/// Runs `call`, which halts with [`Error::Interrupted`] once `should_stop` says so.
/// Also returns the units of work that it has done.
pub fn watched<T>(
    should_stop: impl FnMut(usize) -> bool + 'static, call: impl FnOnce() -> T,
) -> (T, usize) {
    let (question, shared) =
        (Some((Box::new(should_stop) as _, Instant::now())), Arc::<Shared>::default());
    let _outer = Restore(WATCH.replace(Watch { flag: Flag(Some(shared.clone())), question }));
    (call(), shared.done.load(Ordering::Relaxed))
}

impl Flag {
    pub fn of_this_thread() -> Self {
        WATCH.with_borrow(|watch| watch.flag.clone())
    }

    /// Runs a helper's share of the call.
    pub fn obey(&self, task: impl FnOnce()) {
        let _outer = Restore(WATCH.replace(Watch { flag: self.clone(), question: None }));
        task()
    }
}

/// Counts a unit of work.
pub fn advance() {
    if let (Flag(Some(flag)), false) = (Flag::of_this_thread(), IS_UNCOUNTED.get()) {
        flag.done.fetch_add(1, Ordering::Relaxed);
    }
}

/// Runs a task that is itself one unit of work, without counting its own.
pub fn uncounted<T>(task: impl FnOnce() -> Result<T>) -> Result<T> {
    let outer = IS_UNCOUNTED.replace(true);
    let result = guarded(task);
    IS_UNCOUNTED.set(outer);
    result
}

/// Halts if the call has been stopped.
pub fn check() {
    let Flag(Some(flag)) = Flag::of_this_thread() else { return };
    // The answer may come from code that calls us again, so nothing stays borrowed.
    let is_due = |(_, asked): &mut (_, Instant)| asked.elapsed() >= INTERVAL;
    if let Some((mut ask, _)) = WATCH.with_borrow_mut(|watch| watch.question.take_if(is_due)) {
        if ask(flag.done.load(Ordering::Relaxed)) {
            flag.is_stopped.store(true, Ordering::Relaxed);
        } else {
            WATCH.with_borrow_mut(|watch| watch.question = Some((ask, Instant::now())));
        }
    }
    if flag.is_stopped.load(Ordering::Relaxed) {
        halt(Error::Interrupted);
    }
}
