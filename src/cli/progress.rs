//! Shows how a pass is going: a bar on a terminal, and plain lines elsewhere.

use super::logging::{self, BARS};
use super::terminal::safe;
use super::view::counted;
use crate::cluster::locked;
use crate::engine::{Listener, Progress};
use crate::model::ObjectId;
use crate::model::revision::short;
use indicatif::{ProgressBar, ProgressStyle};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

/// How many pending objects are named during a wait.
const NAMED: usize = 5;
/// Plain lines about a long step are at least this far apart.
const LINE_GAP: Duration = Duration::from_secs(3);

pub struct Meter {
    name: String,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Created on first use, so that queued Syncs take no room on the screen.
    bar: Option<ProgressBar>,
    done: usize,
    total: usize,
    last_line: String,
    last_line_at: Option<Instant>,
    /// Whether the last line was about a wait for objects.
    is_waiting: bool,
}

impl Meter {
    pub fn new(name: &str) -> Self {
        Self { name: name.into(), state: Mutex::default() }
    }

    /// Returns the listener for `SyncContext::progress`.
    pub fn listener(self: Arc<Self>) -> Option<Listener> {
        self.spin(&mut locked(&self.state), "reading");
        Some(Arc::new(move |progress| self.show(progress)))
    }

    /// Shows a step of unknown length.
    pub fn say(&self, step: &str) {
        let state = &mut locked(&self.state);
        if !self.spin(state, &safe(step)) {
            self.line(state, step);
        }
    }

    fn show(&self, progress: Progress<'_>) {
        match progress {
            Progress::AwaitsSync(other) => self.say(&format!("waiting for Sync {other}")),
            Progress::Checking { revision, objects } => {
                self.say(&format!("checking {} at {}", counted(objects, "object"), short(&revision.id)));
            }
            Progress::Writing { objects: 0 } | Progress::Applied => {}
            Progress::Waiting(pending) if pending.is_empty() => {}
            Progress::Writing { objects } => {
                let state = &mut locked(&self.state);
                state.done = 0;
                state.total = objects;
                if !self.advance(state, "") {
                    self.line(state, &format!("writing {}", counted(objects, "object")));
                }
            }
            Progress::Done(object) => {
                let state = &mut locked(&self.state);
                state.done += 1;
                state.total = state.total.max(state.done);
                if !self.advance(state, &safe(object.id())) && state.is_line_due() {
                    let step = format!("{} of {} done", state.done, state.total);
                    self.line(state, &step);
                }
            }
            Progress::Waiting(pending) => self.wait(pending),
        }
    }

    fn wait(&self, pending: &[(ObjectId, String)]) {
        let head = format!("waiting for {}", counted(pending.len(), "object"));
        let named: Vec<_> = pending.iter().take(NAMED).map(|(id, reason)| safe(format!("{id}: {reason}"))).collect();
        let width = usize::from(console::Term::stderr().size().1).saturating_sub(5);
        let rows: String =
            named.iter().map(|row| format!("\n    {}", console::truncate_str(row, width, "…"))).collect();
        let state = &mut locked(&self.state);
        let is_news = !state.is_waiting || pending.len() <= NAMED || state.is_line_due();
        if !self.spin(state, &format!("{head}{rows}")) && is_news {
            self.line(state, &format!("{head}: {}", named.join("; ")));
            state.is_waiting = true;
        }
    }

    /// Shows `text` beside a spinner. Returns false if progress bars are off.
    fn spin(&self, state: &mut State, text: &str) -> bool {
        let bar = self.bar(state, "{spinner:.cyan} {prefix:.bold} {elapsed:.dim} {msg}");
        bar.map(|bar| bar.set_message(text.to_owned())).is_some()
    }

    /// Updates the bar's position and text. Returns false if progress bars are off.
    fn advance(&self, state: &mut State, text: &str) -> bool {
        let template = "{spinner:.cyan} {prefix:.bold} {elapsed:.dim} [{bar:24.cyan}] {pos}/{len} {wide_msg}";
        let Some(bar) = self.bar(state, template) else { return false };
        bar.set_length(state.total as u64);
        bar.set_position(state.done as u64);
        bar.set_message(text.to_owned());
        true
    }

    fn bar(&self, state: &mut State, template: &str) -> Option<ProgressBar> {
        let style = ProgressStyle::with_template(template).ok().filter(|_| logging::shows_bars())?;
        let bar = state.bar.get_or_insert_with(|| {
            let bar = BARS.add(ProgressBar::no_length().with_prefix(self.name.clone()).with_style(style.clone()));
            bar.enable_steady_tick(Duration::from_millis(100));
            bar
        });
        bar.set_style(style.progress_chars("=> "));
        Some(bar.clone())
    }

    fn line(&self, state: &mut State, text: &str) {
        if state.last_line != text {
            logging::note(format_args!("{}: {text}", self.name));
            (state.last_line, state.is_waiting) = (text.into(), false);
            state.last_line_at = Some(Instant::now());
        }
    }
}

impl State {
    fn is_line_due(&self) -> bool {
        self.last_line_at.is_none_or(|at| at.elapsed() >= LINE_GAP)
    }
}

impl Drop for State {
    fn drop(&mut self) {
        if let Some(bar) = &self.bar {
            bar.finish_and_clear();
            BARS.remove(bar);
        }
    }
}
