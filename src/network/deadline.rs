//! A deadline for blocking work, which another thread can cancel.

use std::io;
use std::net::{Shutdown, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, TryLockError, Weak};
use std::time::{Duration, Instant};

#[derive(Clone, Debug)]
pub struct Deadline(Arc<State>);

#[derive(Debug)]
struct State {
    deadline: Instant,
    abandoned: AtomicBool,
    /// The socket in use. Shutting it down wakes a thread that is waiting on a silent remote.
    socket: Mutex<Weak<TcpStream>>,
}

impl Deadline {
    pub fn until(deadline: Instant) -> Self {
        Self(Arc::new(State { deadline, abandoned: AtomicBool::new(false), socket: Mutex::default() }))
    }

    /// For files that are fetched when first read, which may be after `deadline`. Such a fetch gets a minute.
    pub fn or_late(deadline: Instant) -> Self {
        let now = Instant::now();
        Self::until(if now < deadline { deadline } else { now + Duration::from_mins(1) })
    }

    /// Ignores poisoning, as `locked` does.
    pub fn lock<'a, T>(&self, mutex: &'a Mutex<T>) -> io::Result<MutexGuard<'a, T>> {
        self.wait_for(|| match mutex.try_lock() {
            Ok(guard) => Some(guard),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        })
    }

    pub fn is_spent(&self) -> bool {
        self.remaining().is_err()
    }

    /// Returns the time left, or a timeout error. Never returns zero, which is not a valid socket timeout.
    pub fn remaining(&self) -> io::Result<Duration> {
        let left = self.0.deadline.saturating_duration_since(Instant::now());
        if left.is_zero() || self.0.abandoned.load(Ordering::SeqCst) {
            return Err(io::Error::new(io::ErrorKind::TimedOut, "timed out"));
        }
        Ok(left.max(Duration::from_millis(1)))
    }

    /// Polls `ready` until it returns `Some` or the deadline passes, for operations that have no timed wait.
    pub fn wait_for<T>(&self, mut ready: impl FnMut() -> Option<T>) -> io::Result<T> {
        let mut pause = Duration::from_micros(500);
        loop {
            if let Some(answer) = ready() {
                return Ok(answer);
            }
            std::thread::sleep(pause.min(self.remaining()?));
            pause = (pause * 3 / 2).min(Duration::from_millis(50));
        }
    }

    pub fn watch(&self, socket: &Arc<TcpStream>) -> io::Result<()> {
        *self.socket() = Arc::downgrade(socket);
        self.remaining().map(drop)
    }

    /// Expires the deadline now, and interrupts any wait on the socket in use.
    pub fn abandon(&self) {
        self.0.abandoned.store(true, Ordering::SeqCst);
        if let Some(socket) = self.socket().upgrade() {
            // Fails only if the socket is closed already.
            let _ = socket.shutdown(Shutdown::Both);
        }
    }

    fn socket(&self) -> MutexGuard<'_, Weak<TcpStream>> {
        self.0.socket.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
