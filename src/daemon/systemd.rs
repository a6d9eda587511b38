//! Signs of life, for systemd and for `/healthz`. Without systemd, telling it does nothing.

use super::Manager;
use sd_notify::NotifyState;
use std::time::Duration;

const HEARTBEAT: Duration = Duration::from_secs(5);

pub fn ready() {
    tell(&[NotifyState::Ready]);
}

pub fn reloading() {
    // `Type=notify-reload` wants both in one message.
    let states: Vec<_> = [NotifyState::Reloading].into_iter().chain(NotifyState::monotonic_usec_now()).collect();
    tell(&states);
}

pub fn stopping() {
    tell(&[NotifyState::Stopping]);
}

/// Never returns. It beats while the runtime runs tasks and no owner is stuck; an outage elsewhere is no reason to
/// be restarted.
pub async fn keep_alive(manager: Manager) {
    let watchdog = sd_notify::watchdog_enabled();
    let period = watchdog.map_or(HEARTBEAT, |limit| (limit / 3).clamp(Duration::from_millis(10), HEARTBEAT));
    let mut was_stuck = false;
    loop {
        let probed = manager.clone();
        let stuck = tokio::spawn(async move { probed.stuck() }).await.ok().flatten();
        match &stuck {
            Some(owner) if !was_stuck => tracing::error!(sync = %owner, "its worker is stuck; restart the agent"),
            Some(_) => {}
            None => {
                manager.status_store().heartbeat();
                watchdog.iter().for_each(|_| tell(&[NotifyState::Watchdog]));
            }
        }
        was_stuck = stuck.is_some();
        tokio::time::sleep(period).await;
    }
}

fn tell(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::debug!("cannot notify systemd: {error}");
    }
}
