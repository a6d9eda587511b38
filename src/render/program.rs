//! Runs kustomize, Helm or sops with a clean environment, a deadline and bounded output.

use super::failure;
use super::scratch::Scratch;
use crate::model::{Code, SyncError, limits};
use crate::network::{Deadline, locked};
use rustix::process::{Pid, Signal, kill_process_group};
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::Metadata;
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};
use std::{env, thread};

const SMALL_INPUT: usize = 256 << 10;
const STDERR_BYTES: u64 = 1 << 20;
/// The proxy and CA variables that are passed on to a program that needs the network.
const NETWORK_SETTINGS: [&str; 8] =
    ["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy", "NO_PROXY", "no_proxy", "SSL_CERT_FILE", "SSL_CERT_DIR"];

pub struct Program {
    name: &'static str,
    command: Command,
}

/// A program's stdout on success, or else its stderr, which may hold secrets and must be redacted.
pub type Outcome = Result<Vec<u8>, String>;

impl Program {
    /// Returns `None` if there is no such program on `PATH`.
    pub fn find(name: &'static str, scratch: &Scratch) -> Option<Self> {
        let mut program = Self::at(name, &locate(name)?.0, scratch);
        program.command.envs(env::join_paths(search_path()).ok().map(|path| ("PATH", path)));
        Some(program)
    }

    /// What the program prints for `args`, or `Some(None)` if it fails. It is asked again only once its file has changed,
    /// and never past the deadline. Returns `None` if there is no such program.
    pub fn version(name: &'static str, args: &[&str], deadline: Instant) -> Option<Option<Vec<u8>>> {
        type Known = Option<((PathBuf, u64, Option<SystemTime>), Vec<u8>)>;
        static VERSIONS: Mutex<BTreeMap<&str, Arc<Mutex<Known>>>> = Mutex::new(BTreeMap::new());
        let (file, metadata) = locate(name)?;
        let stamp = (file, metadata.len(), metadata.modified().ok());
        let known = locked(&VERSIONS).entry(name).or_default().clone();
        let limit = Deadline::until(deadline);
        let Ok(mut known) = limit.lock(&known) else { return Some(None) };
        if known.as_ref().is_none_or(|(of, _)| *of != stamp) {
            if limit.is_spent() {
                return Some(None);
            }
            let ask = |scratch| Self::find(name, &scratch)?.args(args).run("its version", deadline).ok()?.ok();
            *known = Scratch::new(false).ok().and_then(ask).map(|version| (stamp, version));
        }
        Some(known.as_ref().map(|(_, version)| version.clone()))
    }

    pub fn at(name: &'static str, file: &Path, scratch: &Scratch) -> Self {
        let mut command = Command::new(file);
        command.env_clear().env("HOME", scratch.path()).env("TMPDIR", scratch.path()).current_dir(scratch.path());
        if scratch.bytes_written() < SMALL_INPUT {
            command.envs(settings_for_a_short_run(name).iter().copied());
        }
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        Self { name, command }
    }

    pub fn missing(name: &str, needed_by: &str) -> SyncError {
        let advice = format!("`espalier install-renderers {name}` downloads it");
        failure(format!("{needed_by} needs the program {name}, which is not on PATH; {advice}"))
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(args);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn with_network(mut self) -> Self {
        self.command.envs(NETWORK_SETTINGS.into_iter().filter_map(|name| Some((name, env::var_os(name)?))));
        self
    }

    /// Runs the program. `subject` names its input, for messages.
    pub fn run(mut self, subject: &str, deadline: Instant) -> Result<Outcome, SyncError> {
        let name = self.name;
        let broken = |error: io::Error| failure(format!("cannot run {name} for {subject}: {error}"));
        let late = || SyncError::new(Code::Timeout, format!("timed out waiting for {name} to finish with {subject}"));
        let left = || deadline.saturating_duration_since(Instant::now());
        let mut running = Running(self.command.spawn().map_err(broken)?);
        running.restrain(left());
        let stdout = collect(running.0.stdout.take(), limits::RENDERER_OUTPUT_BYTES + 1, false).map_err(broken)?;
        let stderr = collect(running.0.stderr.take(), STDERR_BYTES, true).map_err(broken)?;
        let output = stdout.recv_timeout(left()).map_err(|_| late())?.map_err(broken)?;
        if output.len() as u64 > limits::RENDERER_OUTPUT_BYTES {
            let what = format!("the output of {name} for {subject}");
            return Err(limits::exceeded(what, limits::mebibytes(limits::RENDERER_OUTPUT_BYTES)));
        }
        let said = stderr.recv_timeout(left()).map_err(|_| late())?.map_err(broken)?;
        let status = running.wait(deadline).map_err(broken)?.ok_or_else(late)?;
        let said = String::from_utf8_lossy(&said);
        if status.success() {
            Ok(Ok(output))
        } else if ["out of memory", "cannot allocate memory"].iter().any(|it| said.contains(&format!("runtime: {it}")))
        {
            let what = format!("the memory that {name} needs for {subject}");
            Err(limits::exceeded(what, limits::mebibytes(limits::RENDERER_MEMORY_BYTES)))
        } else {
            Ok(Err(if said.trim().is_empty() { format!("it ended with {status}") } else { said.into_owned() }))
        }
    }
}

/// A Go program spends a quarter of a short run on collecting garbage, and on the threads for that.
fn settings_for_a_short_run(name: &str) -> &'static [(&'static str, &'static str)] {
    match name {
        // Helm's start alone would set off a collection. The soft limit keeps a busy template from taking more memory.
        "helm" => &[("GOGC", "800"), ("GOMEMLIMIT", "96MiB"), ("GOMAXPROCS", "1")],
        // Overlays can multiply a small base, and near a limit kustomize would then take twice as long.
        _ => &[("GOGC", "400"), ("GOMAXPROCS", "1")],
    }
}

/// Where programs are installed for this user. It is searched after `PATH`.
pub fn own_folder() -> Option<PathBuf> {
    let data = env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
    Some(data.or_else(|| Some(env::home_dir()?.join(".local/share")))?.join("espalier/bin"))
}

/// A relative entry would find programs in whatever checkout is the working folder.
fn search_path() -> Vec<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path).chain(own_folder()).filter(|path| path.is_absolute()).collect()
}

pub fn locate(name: &str) -> Option<(PathBuf, Metadata)> {
    let files = search_path().into_iter().map(|folder| folder.join(name));
    let mut found = files.filter_map(|file| file.metadata().ok().map(|metadata| (file, metadata)));
    found.find(|(_, it)| it.is_file() && it.permissions().mode() & 0o111 != 0)
}

/// Reads up to `most` bytes on a separate thread. If `drains` is set, reads and discards the rest.
fn collect(
    pipe: Option<impl Read + Send + 'static>,
    most: u64,
    drains: bool,
) -> io::Result<Receiver<io::Result<Vec<u8>>>> {
    let mut pipe = pipe.ok_or(io::ErrorKind::BrokenPipe)?;
    let (sender, receiver) = mpsc::channel();
    thread::Builder::new().name("render-output".into()).stack_size(128 << 10).spawn(move || {
        let mut bytes = Vec::new();
        let mut chunk = Vec::with_capacity(1 << 16);
        // `read_to_end` would double the buffer for the one byte that shows the limit to be passed.
        let outcome = loop {
            chunk.clear();
            match pipe.by_ref().take(1 << 16).read_to_end(&mut chunk) {
                Ok(0) => break Ok(bytes),
                Ok(_) if bytes.len() as u64 >= most && drains => {}
                Ok(_) if bytes.len() as u64 >= most => break Ok(bytes),
                Ok(length) => {
                    if (bytes.len() + length) as u64 >= most {
                        bytes.reserve_exact(length);
                    }
                    bytes.extend_from_slice(&chunk);
                }
                Err(error) => break Err(error),
            }
        };
        _ = sender.send(outcome);
    })?;
    Ok(receiver)
}

/// A child process that is killed on drop, with its process group, unless it has been reaped.
struct Running(Child);

impl Running {
    /// Sets resource limits. The CPU limit ends a runaway template even if this process is killed first.
    #[cfg(target_os = "linux")]
    fn restrain(&self, left: Duration) {
        use rustix::process::{Resource, Rlimit, getrlimit, prlimit};
        let seconds = left.as_secs().saturating_add(1).saturating_mul(8);
        let bounds = [
            (Resource::Data, limits::RENDERER_MEMORY_BYTES),
            (Resource::Fsize, limits::DECOMPRESSED_BYTES),
            (Resource::Cpu, seconds),
            (Resource::Core, 0),
        ];
        for (resource, most) in bounds {
            let most = Some(getrlimit(resource).current.map_or(most, |own| own.min(most)));
            _ = prlimit(Some(Pid::from_child(&self.0)), resource, Rlimit { current: most, maximum: most });
        }
    }

    #[cfg(not(target_os = "linux"))]
    fn restrain(&self, _: Duration) {}

    fn wait(&mut self, deadline: Instant) -> io::Result<Option<ExitStatus>> {
        loop {
            let status = self.0.try_wait()?;
            if status.is_some() || Instant::now() >= deadline {
                return Ok(status);
            }
            thread::sleep(Duration::from_millis(1));
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let pid = Pid::from_child(&self.0);
        // Kill only a child that has not been reaped, since its pid may be reused after that.
        let options = rustix::process::WaitIdOptions::EXITED
            | rustix::process::WaitIdOptions::NOHANG
            | rustix::process::WaitIdOptions::NOWAIT;
        if rustix::process::waitid(rustix::process::WaitId::Pid(pid), options).is_ok() {
            _ = kill_process_group(pid, Signal::KILL);
            _ = self.0.wait();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(script: &str, time: Duration) -> Result<Outcome, SyncError> {
        let scratch = Scratch::new(false).unwrap();
        Program::find("sh", &scratch).unwrap().args(["-c", script]).run("apps", Instant::now() + time)
    }

    #[test]
    fn a_program_sees_none_of_the_agents_environment() {
        let output = String::from_utf8(shell("env", Duration::from_secs(60)).unwrap().unwrap()).unwrap();
        let names: Vec<_> = output.lines().filter_map(|line| line.split('=').next()).collect();
        let own = ["HOME", "TMPDIR", "GOGC", "GOMAXPROCS", "PATH", "PWD", "SHLVL", "_"];
        assert!(names.contains(&"HOME") && env::var_os("CARGO").is_some());
        assert!(names.iter().all(|name| own.contains(name)), "{names:?}");
    }

    #[test]
    fn a_program_is_stopped_at_the_deadline() {
        let problem = shell("sleep 100; echo", Duration::from_millis(100)).unwrap_err();
        assert_eq!(problem, SyncError::new(Code::Timeout, "timed out waiting for sh to finish with apps"));
    }

    #[test]
    fn past_the_deadline_only_a_known_version_is_told() {
        let version = |time| Program::version("echo", &["v1"], Instant::now() + time);
        assert_eq!(version(Duration::ZERO), Some(None));
        for time in [Duration::from_secs(60), Duration::ZERO] {
            assert_eq!(version(time), Some(Some(b"v1\n".into())));
        }
    }

    #[test]
    fn endless_output_is_refused() {
        let problem = shell("cat /dev/zero", Duration::from_secs(60)).unwrap_err();
        assert_eq!(problem, SyncError::new(Code::Limit, "the output of sh for apps is past the limit of 128 MiB"));
    }
}
