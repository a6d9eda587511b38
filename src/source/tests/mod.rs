//! Sources as the engine uses them, against real repositories and Git's own servers.

mod caching;
mod folders;
mod memory;
mod refs;
mod sharing;
mod tenants;

use super::*;
use espalier_lab::{Repo, Request as HttpRequest, Server, git_backend, scratch};
use serde_json::{Value, json};
use std::path::Path;
use std::path::PathBuf;
use std::time::Duration;

struct Scene {
    home: tempfile::TempDir,
    repo: Repo,
    sources: Sources,
}

impl Scene {
    fn new() -> Self {
        static INITIALIZED: std::sync::Once = std::sync::Once::new();
        INITIALIZED.call_once(initialize);
        let home = scratch();
        Self {
            repo: Repo::init(&home.path().join("repo")),
            sources: Sources::new(FetchSettings { cache_dir: home.path().join("cache"), ..FetchSettings::default() }),
            home,
        }
    }

    /// As another process that shares the cache folder.
    fn restart(&mut self) {
        self.sources =
            Sources::new(FetchSettings { cache_dir: self.home.path().join("cache"), ..FetchSettings::default() });
    }

    fn serve_http(&self) -> Server {
        let root = self.home.path().to_owned();
        let server = Server::http(move |request| git_backend(&root, request));
        self.repo.set_url(&format!("{}/repo", server.url));
        server
    }

    /// Commits `value` as the file `a`.
    fn commit(&self, value: &str) -> String {
        self.repo.write("a", value).commit()
    }

    /// A request for the repository, unless `spec` names another source.
    fn request(&self, mut spec: Value) -> Request {
        if spec["dir"].is_null() && spec["repo"].is_null() {
            spec["repo"] = self.repo.url().into();
        }
        Request { spec: serde_json::from_value(spec).unwrap(), credentials: None, signers: None, tenant: None }
    }

    fn open(&self, spec: Value) -> Source {
        self.sources.open(self.request(spec)).unwrap()
    }

    async fn head(&self, spec: Value) -> Result<Checkout, SyncError> {
        self.open(spec).head(Instant::now(), soon()).await
    }

    async fn at(&self, revision: &str) -> Result<Checkout, SyncError> {
        self.open(json!({})).at(revision, soon()).await
    }

    fn cached_files(&self, extension: &str) -> Vec<PathBuf> {
        files_in(&self.home.path().join("cache"))
            .into_iter()
            .filter(|file| file.to_string_lossy().ends_with(extension))
            .collect()
    }
}

fn soon() -> Instant {
    Instant::now() + Duration::from_mins(1)
}

#[track_caller]
fn text(checkout: &Checkout, path: &str) -> String {
    String::from_utf8(checkout.tree.read(path, 1 << 20).unwrap()).unwrap()
}

#[track_caller]
fn assert_refused<T>(result: Result<T, SyncError>, words: &str) {
    let message = result.err().map(|problem| problem.message).unwrap_or_default();
    assert!(message.contains(words), "expected a refusal with {words:?}, got {message:?}");
}

fn keys(pairs: &[(&str, &str)]) -> Option<SecretData> {
    Some(pairs.iter().map(|(name, value)| ((*name).to_owned(), value.as_bytes().to_vec())).collect())
}

fn count(server: &Server, method: &str) -> usize {
    server.requests().iter().filter(|request: &&HttpRequest| request.method == method).count()
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect()
}
