//! Standard error: the log, and what a command tells the person who ran it.

use super::Globals;
use super::globals::{LogFormat, LogLevel};
use super::terminal::{safe, safe_json, safe_lines};
use console::style;
use indicatif::MultiProgress;
use std::fmt::Display;
use std::io::Write;
use std::sync::{LazyLock, OnceLock};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// The progress bars, which are hidden while each log line is written.
pub static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);
static SETTINGS: OnceLock<(LogFormat, LogLevel)> = OnceLock::new();

fn settings() -> (LogFormat, LogLevel) {
    SETTINGS.get().copied().unwrap_or((LogFormat::Text, LogLevel::Info))
}

pub fn start(globals: &Globals, is_daemon: bool) {
    let (format, level) = *SETTINGS.get_or_init(|| (globals.log_format, globals.log_level));
    // Commands print their own progress, so the engine's info logs would repeat it.
    let engine_level = if level == LogLevel::Info && !is_daemon { LogLevel::Warn } else { level };
    // Libraries log requests, headers and bodies, any of which can hold a secret, so only our own events pass.
    let ours = Targets::new().with_target("espalier", engine_level).with_target(module_path!(), level);
    // Each deletion is logged as it happens, since a command that is killed prints no report.
    let ours = ours.with_target("espalier::engine::delete", level);
    let layer = tracing_subscriber::fmt::layer().with_ansi(false).with_target(false).with_writer(|| Events);
    let layer = match format {
        LogFormat::Text => layer.boxed(),
        LogFormat::Json => layer.json().flatten_event(true).with_span_list(false).boxed(),
    };
    let _ = tracing::subscriber::set_global_default(tracing_subscriber::registry().with(layer).with(ours));
}

pub fn shows_bars() -> bool {
    settings().0 == LogFormat::Text && settings().1 >= LogLevel::Info && !BARS.is_hidden()
}

pub fn note(text: impl Display) {
    match settings() {
        (LogFormat::Json, _) => tracing::info!("{text}"),
        (_, LogLevel::Info | LogLevel::Debug | LogLevel::Trace) => write_line(&safe(text)),
        _ => {}
    }
}

pub fn warn(text: impl Display) {
    match settings() {
        (LogFormat::Json, _) => tracing::warn!("{text}"),
        (_, LogLevel::Error) => {}
        _ => write_line(&format!("{} {}", style("warning:").for_stderr().yellow().bold(), indented(text))),
    }
}

pub fn error(text: impl Display) {
    match settings() {
        (LogFormat::Json, _) => tracing::error!("{text}"),
        _ => write_line(&format!("{} {}", style("error:").for_stderr().red().bold(), indented(text))),
    }
}

/// Indents continuation lines, so that none can be mistaken for a separate message.
fn indented(text: impl Display) -> String {
    safe_lines(text).trim_end().replace('\n', "\n  | ")
}

pub fn write_line(line: &str) {
    // There is nowhere to report that standard error is closed.
    let _ = BARS.suspend(|| std::io::stderr().write_all(format!("{line}\n").as_bytes()));
}

/// The log's writer. Each `write` receives one whole event.
struct Events;

impl Write for Events {
    fn write(&mut self, event: &[u8]) -> std::io::Result<usize> {
        let line = String::from_utf8_lossy(event.trim_ascii_end());
        write_line(&if settings().0 == LogFormat::Json { safe_json(line.into()) } else { safe(line) });
        Ok(event.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
