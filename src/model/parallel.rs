//! Sharing work that only computes between two threads.

use std::thread;

/// Runs `other` on a thread called `name` while this one runs `own`. If no thread can be started, this one runs both.
pub fn side_by_side<T: Send>(name: &str, own: impl FnOnce() -> T, other: impl Fn() -> T + Sync) -> [T; 2] {
    thread::scope(|scope| {
        let helper = thread::Builder::new().name(name.into()).spawn_scoped(scope, &other);
        let own = own();
        match helper {
            Ok(helper) => [own, helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))],
            Err(_) => [own, other()],
        }
    })
}
