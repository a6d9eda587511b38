//! What the real tools answer, for unit tests of code that must agree with them.

use std::process::Command;

use crate::process::output_of;
use crate::repo::Repo;
use crate::tools;

/// For each pattern, those of `files` that `git ls-files` lists.
pub fn git_lists(files: &[String], patterns: &[String]) -> Vec<Vec<String>> {
    let folder = tempfile::tempdir().expect("a folder for the repository");
    let repo = Repo::init(folder.path());
    repo.write_all(files.iter().map(|file| (file, ""))).git(&["add", "."]);
    let listed = |pattern: &String| repo.git(&["ls-files", "--", pattern]).lines().map(String::from).collect();
    patterns.iter().map(listed).collect()
}

/// The manifests that install Flux, with every CRD.
pub fn flux_manifests() -> String {
    let mut flux = Command::new(tools::require("flux", "flux=2.8.8"));
    output_of(flux.args(["install", "--export", "--components-extra=source-watcher"]))
}
