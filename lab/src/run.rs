//! One run of a program: setting it up, watching it, and judging what it printed.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::ops::{Deref, DerefMut};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use serde_json::Value;
use tempfile::TempDir;

use crate::activity;
use crate::process::{Process, read_text, scratch, tail};
use crate::repo::{Content, write_file};

/// A run that has not started yet.
#[must_use]
pub struct Invocation {
    command: Command,
    stdin: Vec<u8>,
    limit: Duration,
}

impl Invocation {
    pub fn new(command: Command) -> Self {
        Self { command, stdin: Vec::new(), limit: Duration::from_secs(180) }
    }

    pub fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(arguments);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn current_dir(mut self, folder: impl AsRef<Path>) -> Self {
        self.command.current_dir(folder);
        self
    }

    pub fn stdin(self, content: impl Content) -> Self {
        Self { stdin: content.into_bytes(), ..self }
    }

    /// How long to wait for it to end before failing; three minutes by default.
    pub fn timeout(self, limit: Duration) -> Self {
        Self { limit, ..self }
    }

    #[track_caller]
    pub fn run(self) -> Run {
        self.spawn().finish()
    }

    pub fn spawn(mut self) -> Running {
        let streams = scratch();
        let [stdin, stdout, stderr] = ["stdin", "stdout", "stderr"].map(|name| streams.path().join(name));
        write_file(&stdin, self.stdin);
        let create = |file| File::create(file).expect("a scratch file");
        self.command.stdin(File::open(stdin).expect("a scratch file")).stdout(create(&stdout)).stderr(create(&stderr));
        let arguments: Vec<_> = self.command.get_args().map(OsStr::to_string_lossy).collect();
        let line = format!("{} {}", self.command.get_program().display(), arguments.join(" "));
        let process = Process::spawn(&mut self.command, &stderr);
        activity::track(process.pid());
        Running { process, streams, line, limit: self.limit }
    }
}

/// A run in the background, killed when dropped. It derefs to [`Process`], whose `log` is its standard error.
pub struct Running {
    process: Process,
    streams: TempDir,
    line: String,
    limit: Duration,
}

impl Running {
    /// What it has written to standard output so far.
    pub fn out(&self) -> String {
        read_text(&self.streams.path().join("stdout"))
    }

    /// Waits for it to end. Panics if it does not in time, or if it panicked.
    #[track_caller]
    pub fn finish(&mut self) -> Run {
        let Some(status) = self.process.wait(self.limit) else {
            panic!("`{}` is still running after {:?}:\n{}", self.line, self.limit, tail(&self.log()))
        };
        activity::forget(self.process.pid());
        let code = status.code().or(status.signal().map(|signal| -signal)).expect("an exit status or a signal");
        let run = Run { code, out: self.out(), err: self.log(), line: self.line.clone() };
        assert!(!run.err.contains("panicked at"), "{run:?}");
        run
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        activity::forget(self.process.pid());
        if std::thread::panicking() {
            eprintln!("`{}` had said:\n{}{}", self.line, tail(&self.out()), tail(&self.log()));
        }
    }
}

impl Deref for Running {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Running {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}

/// A run that has ended. Checks chain, and show its output when they fail: `w.sync(&[]).failed().says("b.yaml")`.
#[derive(Clone)]
pub struct Run {
    /// The exit status, or minus the signal that ended it.
    pub code: i32,
    pub out: String,
    pub err: String,
    line: String,
}

impl std::fmt::Debug for Run {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (out, err) = (tail(&self.out), tail(&self.err));
        write!(f, "`{}` exited with {}\n--- stdout\n{out}\n--- stderr\n{err}", self.line, self.code)
    }
}

impl Run {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert!(self.code == code, "expected exit status {code}, but {self:?}");
        self
    }

    /// Exit status 0.
    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    /// Exit status 1.
    #[track_caller]
    pub fn failed(self) -> Self {
        self.exits(1)
    }

    /// Exit status 3: deletions are held.
    #[track_caller]
    pub fn held(self) -> Self {
        self.exits(3)
    }

    /// `words` are on one of its streams.
    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(self.text().contains(words), "expected {words:?}, but {self:?}");
        self
    }

    /// `words` are on neither stream.
    #[track_caller]
    pub fn never_says(self, words: &str) -> Self {
        assert!(!self.text().contains(words), "did not expect {words:?}, but {self:?}");
        self
    }

    /// The report gives the object called `name` this action.
    #[track_caller]
    pub fn did(self, action: &str, name: &str) -> Self {
        assert!(self.action(name) == action, "expected {action} for {name}, but {self:?}");
        self
    }

    /// Both streams.
    pub fn text(&self) -> String {
        format!("{}{}", self.out, self.err)
    }

    /// Standard output, parsed.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|error| panic!("expected JSON ({error}), but {self:?}"))
    }

    /// The first Sync of the JSON report.
    #[track_caller]
    pub fn report(&self) -> Value {
        self.json()["syncs"][0].take()
    }

    /// The first Sync's objects.
    #[track_caller]
    pub fn objects(&self) -> Vec<Value> {
        serde_json::from_value(self.report()["objects"].take()).unwrap_or_else(|_| panic!("no objects: {self:?}"))
    }

    /// The report's first object called `name`, which may be `Kind/name`; null if there is none.
    #[track_caller]
    pub fn object(&self, name: &str) -> Value {
        let (kind, name) = name.split_once('/').map_or((None, name), |(kind, name)| (Some(kind), name));
        let matches = |object: &Value| object["name"] == name && kind.is_none_or(|kind| object["kind"] == kind);
        self.objects().into_iter().find(matches).unwrap_or_default()
    }

    /// That object's action; empty if there is none.
    #[track_caller]
    pub fn action(&self, name: &str) -> String {
        self.object(name)["action"].as_str().unwrap_or_default().to_owned()
    }

    /// Each object's action, by name.
    #[track_caller]
    pub fn actions(&self) -> BTreeMap<String, String> {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        self.objects().iter().map(|object| (text(&object["name"]), text(&object["action"]))).collect()
    }

    /// How many objects have each action, in alphabetical order: `"create 2, unchanged 40"`.
    #[track_caller]
    pub fn tally(&self) -> String {
        let mut counts = BTreeMap::<String, usize>::new();
        for object in self.objects() {
            *counts.entry(object["action"].as_str().unwrap_or_default().to_owned()).or_default() += 1;
        }
        counts.iter().map(|(action, count)| format!("{action} {count}")).collect::<Vec<_>>().join(", ")
    }
}
