//! Calls from several threads share the helpers. The tests look at the order of events; their
//! patience only turns a hang into a failure.

use std::sync::{Condvar, Mutex};
use std::thread;
use std::time::Duration;

use crate::error::{Error, guarded, halt};
use crate::threads::{distribute, n_threads, share};

const PATIENCE: Duration = Duration::from_secs(120);

/// These tests would wait for each other's helpers.
static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

/// How often something has happened.
#[derive(Default)]
struct Events(Mutex<usize>, Condvar);

impl Events {
    fn add(&self) {
        *self.0.lock().unwrap() += 1;
        self.1.notify_all();
    }

    fn reach(&self, count: usize) -> bool {
        let guard = self.0.lock().unwrap();
        *self.1.wait_timeout_while(guard, PATIENCE, |so_far| *so_far < count).unwrap().0 >= count
    }
}

/// Runs `call` while another thread's call holds all helpers, until `call` adds to the events that it
/// gets. Returns whether it did.
fn beside_a_long_call(call: impl FnOnce(&Events)) -> bool {
    let _turn = ONE_AT_A_TIME.lock();
    let (started, released) = (Events::default(), Events::default());
    let hold = |_| {
        started.add();
        Ok(released.reach(1))
    };
    thread::scope(|scope| {
        let long = scope.spawn(|| distribute(n_threads(), hold));
        assert!(started.reach(n_threads()));
        call(&released);
        !long.join().unwrap().unwrap().contains(&false)
    })
}

#[test]
fn a_short_call_ends_while_a_long_one_holds_all_helpers() {
    assert!(beside_a_long_call(|released| {
        assert_eq!(distribute(4, Ok), Ok(vec![0, 1, 2, 3]));
        released.add();
    }));
}

#[test]
fn helpers_join_a_call_that_began_while_they_were_busy() {
    assert!(beside_a_long_call(|released| {
        let joined = Events::default();
        let meet = |_| {
            released.add();
            joined.add();
            Ok(joined.reach(n_threads()))
        };
        assert_eq!(distribute(n_threads(), meet), Ok(vec![true; n_threads()]));
    }));
}

#[test]
fn a_call_that_halts_outlasts_its_helpers() {
    let _turn = ONE_AT_A_TIME.lock();
    let (joined, halting, n_helpers) = (Events::default(), Events::default(), n_threads() - 1);
    let n_done = Mutex::new(0);
    let task = || {
        joined.add();
        halting.reach(1);
        (0..1000).for_each(|_| thread::yield_now());
        *n_done.lock().unwrap() += 1;
    };
    let own = || -> Result<(), _> {
        assert!(joined.reach(n_helpers));
        halting.add();
        halt(Error::Interrupted)
    };
    assert_eq!(guarded(|| share(n_threads(), &task, own)), Err(Error::Interrupted));
    assert_eq!(*n_done.lock().unwrap(), n_helpers);
}

#[test]
fn a_helper_that_halts_ends_the_call() {
    let _turn = ONE_AT_A_TIME.lock();
    if n_threads() > 1 {
        let joined = Events::default();
        let task = || {
            joined.add();
            halt(Error::Interrupted)
        };
        assert_eq!(guarded(|| share(2, &task, || Ok(joined.reach(1)))), Err(Error::Interrupted));
    }
}
