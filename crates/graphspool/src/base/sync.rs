//! The standard locks, without poisoning: a panic becomes an error, and the process lives on.
//!
//! `parking_lot` would do this, but it lists waiting threads in one table for the whole process,
//! and a forked child crashes on the entries of threads that it does not have.

use std::cell::Cell;
use std::sync::{self, PoisonError, TryLockError};
use std::thread::ThreadId;

pub use sync::MutexGuard;

thread_local!(static CALLER: Cell<Option<ThreadId>> = const { Cell::new(None) });

/// The user's thread that this one works for, which may be itself.
pub fn caller() -> ThreadId {
    CALLER.get().unwrap_or_else(|| std::thread::current().id())
}

pub fn work_for(caller: ThreadId) {
    CALLER.set(Some(caller));
}

#[derive(Default)]
pub struct Mutex<T>(sync::Mutex<T>);

impl<T> Mutex<T> {
    pub fn new(value: T) -> Self {
        Self(sync::Mutex::new(value))
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        match self.0.try_lock() {
            Ok(guard) => Some(guard),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }
}

/// A condition variable whose waits end after a while, so that they can look for a cancellation.
#[derive(Default)]
pub struct Signal(sync::Condvar);

impl Signal {
    pub fn wait<'a, T>(
        &self,
        guard: MutexGuard<'a, T>,
        most: std::time::Duration,
    ) -> MutexGuard<'a, T> {
        self.0.wait_timeout(guard, most).unwrap_or_else(PoisonError::into_inner).0
    }

    pub fn notify(&self) {
        self.0.notify_all();
    }
}

impl<T> From<T> for Mutex<T> {
    fn from(value: T) -> Self {
        Self::new(value)
    }
}
