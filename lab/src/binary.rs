//! Builds espalier from the checkout that the lab belongs to.

use std::env;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::process::output_of;

/// The top folder of that checkout.
pub const PROJECT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// Builds the binary with a Cargo profile, `dev` or `release`, and returns its path.
pub fn build_espalier(profile: &str) -> PathBuf {
    executable_from(compiler("build").args(["--profile", profile]))
}

/// Builds a release binary that needs no library. `image` becomes the default of `espalier install --image`.
pub(crate) fn build_static(image: Option<&str>) -> PathBuf {
    let mut cargo = compiler("rustc");
    cargo.env("LIBZ_SYS_STATIC", "1").env_remove("OPENSSL_NO_VENDOR").env_remove("ESPALIER_DEFAULT_IMAGE");
    cargo.envs(image.map(|image| ("ESPALIER_DEFAULT_IMAGE", image)));
    // Not in RUSTFLAGS, which would reach the procedural macros too. Those cannot be static.
    cargo.args(["--release", "--locked", "--", "-C", "target-feature=+crt-static"]);
    // std asks for this only weakly. Without it a renderer is started by `fork`, and each page of the heap then faults.
    executable_from(cargo.args(["-C", "link-arg=-Wl,--undefined=posix_spawn_file_actions_addchdir_np"]))
}

pub(crate) fn cargo() -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    // `cargo run` set these for us. Build scripts watch them, and would run again.
    for (name, _) in env::vars_os() {
        if name.to_str().is_some_and(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")) {
            cargo.env_remove(name);
        }
    }
    cargo.current_dir(PROJECT).stderr(Stdio::inherit());
    cargo
}

fn compiler(subcommand: &str) -> Command {
    let mut cargo = cargo();
    cargo.args([subcommand, "--bin", "espalier", "--message-format", "json-render-diagnostics"]);
    cargo
}

fn executable_from(cargo: &mut Command) -> PathBuf {
    let executable = |line| Some(serde_json::from_str::<Value>(line).ok()?["executable"].as_str()?.into());
    output_of(cargo).lines().find_map(executable).expect("cargo to name the binary that it built")
}
