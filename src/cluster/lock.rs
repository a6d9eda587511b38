//! Locking a mutex.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// No critical section leaves its value half-changed, so a poisoned lock is still good.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
