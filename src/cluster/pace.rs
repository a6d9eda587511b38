//! How many requests to have in flight: more while the server keeps up, fewer on a 429 or as it slows.

use super::locked;
use std::sync::Mutex;
use std::time::Duration;
use tokio::sync::{Semaphore, SemaphorePermit};

const OPENING_WIDTH: usize = 16;
/// Waiting this much longer than the quickest answer means that requests queue inside the server.
const QUEUEING: Duration = Duration::from_millis(150);

pub struct AdaptiveLimit {
    slots: Semaphore,
    state: Mutex<State>,
}

struct State {
    window: Window,
    /// The permits that exist, taken or not. Above the window's width, they are dropped as they come back.
    issued: usize,
}

pub struct Slot<'a> {
    pace: &'a AdaptiveLimit,
    permit: Option<SemaphorePermit<'a>>,
}

impl AdaptiveLimit {
    pub fn new(widest: usize) -> Self {
        let window = Window::new(widest);
        Self { slots: Semaphore::new(window.width()), state: Mutex::new(State { issued: window.width(), window }) }
    }

    pub async fn enter(&self) -> Slot<'_> {
        Slot { pace: self, permit: self.slots.acquire().await.ok() }
    }
}

impl Slot<'_> {
    pub fn leave(self, took: Duration, throttled: bool) {
        let mut state = locked(&self.pace.state);
        state.window.observe(took, throttled);
        let width = state.window.width();
        if state.issued < width {
            self.pace.slots.add_permits(width - state.issued);
            state.issued = width;
        } else if let Some(permit) = self.permit.filter(|_| state.issued > width) {
            permit.forget();
            state.issued -= 1;
        }
    }
}

struct Window {
    width: f64,
    widest: f64,
    quickest: Duration,
    typical: Duration,
}

impl Window {
    fn new(widest: usize) -> Self {
        let width = OPENING_WIDTH.min(widest) as f64;
        Self { width, widest: widest as f64, quickest: Duration::MAX, typical: Duration::ZERO }
    }

    fn width(&self) -> usize {
        self.width as usize
    }

    fn observe(&mut self, took: Duration, throttled: bool) {
        if throttled {
            self.width = (self.width / 2.0).max(1.0);
            return;
        }
        self.quickest = self.quickest.min(took);
        self.typical = (self.typical * 7 + took) / 8;
        let is_slowing = self.typical > self.quickest * 2 + QUEUEING;
        // Latency alone never narrows the window below 4, since a slow webhook does not mean a busy server.
        let narrowest = self.width.min(4.0);
        self.width = (self.width + if is_slowing { -0.5 } else { 0.5 }).clamp(narrowest, self.widest);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(window: &mut Window, answers: usize, milliseconds: u64) -> usize {
        (0..answers).for_each(|_| window.observe(Duration::from_millis(milliseconds), false));
        window.width()
    }

    #[test]
    fn widens_to_its_cap_and_narrows_under_strain() {
        let mut window = Window::new(48);
        assert_eq!(after(&mut window, 100, 20), 48);
        window.observe(Duration::ZERO, true);
        assert_eq!(window.width(), 24);
        assert_eq!(after(&mut window, 100, 900), 4);
        assert_eq!(after(&mut window, 200, 20), 48);
    }

    #[test]
    fn a_cap_of_one_is_kept() {
        assert_eq!(after(&mut Window::new(1), 50, 1), 1);
    }
}
