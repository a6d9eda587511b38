//! Child processes and scratch folders that cannot outlive this process, however it ends.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};
use tempfile::TempDir;

/// Destructors do not run for statics or after a kill, but the kernel always closes our pipes. So every child joins
/// one process group, and a shell outside it waits for its input to close, kills the group and removes the folder.
struct Reaper {
    /// Keeps the group alive while it has no other member.
    anchor: Child,
    _shell: Child,
    folder: PathBuf,
}

const REAP: &str = r#"
trap '' HUP INT TERM PIPE
read -r _
kill -s KILL -- "-$1" 2>/dev/null
for _ in 1 2 3 4 5; do sleep 0.1; rm -rf "$2" 2>/dev/null && break; chmod -R u+rwx "$2"; done
"#;

static REAPER: LazyLock<Reaper> = LazyLock::new(|| {
    let start = |command: &mut Command| {
        command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).spawn().expect("a POSIX shell and cat")
    };
    let anchor = start(&mut Command::new("cat"));
    let folder = tempfile::Builder::new().prefix("espalier-lab-").tempdir().expect("a temporary folder").keep();
    let shell = start(Command::new("sh").args(["-c", REAP, "reaper", &anchor.id().to_string()]).arg(&folder));
    Reaper { anchor, _shell: shell, folder }
});

/// A new empty folder, removed when dropped or when this process ends.
pub fn scratch() -> TempDir {
    tempfile::Builder::new().prefix("x").tempdir_in(&REAPER.folder).expect("a scratch folder")
}

/// A background process, killed when dropped or when this process ends.
pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    /// Starts `command` with no input, appending both of its output streams to the file `log`.
    pub fn start(command: &mut Command, log: &Path) -> Self {
        let file = File::options().create(true).append(true).open(log).expect("a log file");
        Self::spawn(command.stdin(Stdio::null()).stdout(file.try_clone().expect("a log file")).stderr(file), log)
    }

    /// Starts `command` with the streams that it already has; `log` is where one of them goes.
    pub fn spawn(command: &mut Command, log: &Path) -> Self {
        let started = command.process_group(REAPER.anchor.id().cast_signed()).spawn();
        let child = started.unwrap_or_else(|error| panic!("cannot start {:?}: {error}", command.get_program()));
        Self { child, log: log.to_owned() }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// What it has written so far.
    pub fn log(&self) -> String {
        read_text(&self.log)
    }

    /// Sends a signal, unless it has ended.
    pub fn signal(&mut self, signal: Signal) {
        if self.is_running() {
            send_signal(self.pid(), signal);
        }
    }

    pub fn is_running(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    /// How it ended, or `None` if it is still running after `limit`.
    pub fn wait(&mut self, limit: Duration) -> Option<ExitStatus> {
        let start = Instant::now();
        while self.is_running() && start.elapsed() < limit {
            // Short at first, so that a quick run is timed closely.
            std::thread::sleep((start.elapsed() / 100).clamp(Duration::from_millis(1), Duration::from_millis(20)));
        }
        self.child.try_wait().expect("the state of a child")
    }

    /// A memory figure of the running process in MiB, such as `VmRSS` or `VmHWM`. Linux only.
    pub fn memory_mib(&self, field: &str) -> f64 {
        let status = read_text(Path::new(&format!("/proc/{}/status", self.pid())));
        let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        let kib = value.and_then(|value| value.split_whitespace().next()?.parse::<f64>().ok());
        kib.unwrap_or_else(|| panic!("process {} has no {field}", self.pid())) / 1024.0
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Both fail only if it has ended already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Signals a child by its id, for a thread that does not hold its [`Process`], such as a proxy's.
pub fn send_signal(pid: u32, signal: Signal) {
    // Fails only if it has ended already.
    let _ = kill_process(Pid::from_raw(pid.cast_signed()).expect("a process id"), signal);
}

/// Runs a short command and returns what it printed. Panics if it fails.
#[track_caller]
pub fn output_of(command: &mut Command) -> String {
    let name = format!("{:?} {:?}", command.get_program(), command.get_args().collect::<Vec<_>>());
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {name}: {error}"));
    assert!(output.status.success(), "{name} failed: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

pub(crate) fn read_bytes(file: &Path) -> Vec<u8> {
    fs::read(file).unwrap_or_else(|error| panic!("cannot read {}: {error}", file.display()))
}

pub(crate) fn read_text(file: &Path) -> String {
    String::from_utf8_lossy(&read_bytes(file)).into_owned()
}

/// The files in a folder and below it, sorted. Links are followed.
pub(crate) fn files_under(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap_or_else(|error| panic!("cannot read {}: {error}", folder.display()));
    let paths = entries.map(|entry| entry.expect("a folder's entry").path());
    let mut files: Vec<_> =
        paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect();
    files.sort();
    files
}

/// The end of `text`, for a failure's message.
pub(crate) fn tail(text: &str) -> &str {
    &text[text.floor_char_boundary(text.len().saturating_sub(4000))..]
}
