//! Runs a program with bubblewrap, in a read-only root of its own and with no capabilities.
//!
//! It shares this machine's network, since the control plane and the forge are on loopback.

use std::path::Path;

use crate::process::{Signal, read_text, send_signal};
use crate::{Invocation, Running, World, tools};

pub struct Sandbox(Invocation);

impl Sandbox {
    /// The program will be process 1, and have no variables and no mounts but `/proc`, `/dev` and those added.
    pub fn new(w: &World, root: &Path, user: &str, group: &str) -> Self {
        let bwrap =
            w.tool(tools::pinned("bwrap", "bubblewrap=0.11.1"), &["--unshare-user", "--uid", user, "--gid", group]);
        let bwrap = bwrap.args(["--unshare-pid", "--as-pid-1", "--die-with-parent", "--cap-drop", "ALL", "--clearenv"]);
        Self(bwrap.args(["--bind".as_ref(), root]).args(["/", "--proc", "/proc", "--dev", "/dev", "--chdir", "/"]))
    }

    pub fn env(self, name: &str, value: &str) -> Self {
        Self(self.0.args(["--setenv", name, value]))
    }

    /// An empty, writable folder.
    pub fn empty(self, path: &str) -> Self {
        Self(self.0.args(["--tmpfs", path]))
    }

    pub fn writable(self, source: &Path, path: &str) -> Self {
        Self(self.0.args(["--bind".as_ref(), source, path.as_ref()]))
    }

    pub fn read_only(self, source: impl AsRef<Path>, path: &str) -> Self {
        Self(self.0.args(["--ro-bind".as_ref(), source.as_ref(), path.as_ref()]))
    }

    pub fn command(self, words: &[String]) -> Invocation {
        // Last, so that missing mount points are made first, as a container runtime makes them.
        self.0.args(["--remount-ro", "/", "--"]).args(words)
    }
}

/// The program's own process id on this machine.
pub fn inner_pid(sandbox: &Running) -> u32 {
    let children = read_text(format!("/proc/{0}/task/{0}/children", sandbox.pid()).as_ref());
    children.trim().parse().unwrap_or_else(|_| panic!("bubblewrap should have one child, but has {children:?}"))
}

/// Sends the program SIGTERM, which process 1 gets only if it has a handler, and expects it to succeed.
pub fn stop(sandbox: &mut Running) {
    send_signal(inner_pid(sandbox), Signal::TERM);
    sandbox.finish().ok();
}
