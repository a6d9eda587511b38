//! What every command gets from the global flags, and the handling of interrupts.

use super::errors::{failed, usage};
use super::globals::{Format, Globals};
use super::logging;
use super::named::Named;
use super::server::Server;
use super::terminal::shell_word;
use crate::cluster::{Access, Cluster, Target};
use crate::model::mirror::Mirrors;
use crate::model::report::Approval;
use crate::model::{Owner, SyncError, SyncReport};
use crate::resolve::SyncResolver;
use crate::source::FetchSettings;
use std::path::PathBuf;
use tempfile::TempDir;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

pub struct Context {
    pub access: Access,
    /// The namespace given by `-n`.
    pub given_namespace: Option<String>,
    pub fetching: FetchSettings,
    /// The output format. Only `diff` ever sees Markdown.
    pub output: Format,
    /// The console that `--server` names.
    pub server: Option<Server>,
    /// A temporary cache folder, for a user with no home folder.
    _scratch: Option<TempDir>,
}

impl Context {
    pub fn new(globals: Globals, server: Option<url::Url>) -> Result<Self, SyncError> {
        let Globals { kubeconfig, context, namespace, cache_dir, output, concurrency, mirror, cloud_identity, .. } =
            globals;
        let (cache_dir, scratch) = match cache_dir.or_else(default_cache_dir) {
            Some(folder) => (folder, None),
            None => {
                let made = TempDir::new().map_err(|error| failed(format!("no cache: {error}; pass --cache-dir")))?;
                (made.path().to_owned(), Some(made))
            }
        };
        let access = Access { kubeconfig, context, concurrency: concurrency.into() };
        // Parsed here, since clap would quote a mirror and its password.
        let mirrors = mirror.iter().map(|line| line.trim()).filter(|line| !line.is_empty()).map(str::parse);
        let mirrors = Mirrors::new(mirrors.collect::<Result<_, _>>().map_err(usage)?);
        let fetching = FetchSettings { cache_dir, mirrors, cloud_identity };
        let server = server.map(|url| Server::new(url, access.clone()));
        Ok(Self { access, given_namespace: namespace, fetching, output, server, _scratch: scratch })
    }

    /// A resolver for a command that runs outside the in-cluster agent.
    pub fn resolver(&self) -> SyncResolver {
        SyncResolver::new(self.access.clone(), self.fetching.clone(), None)
    }

    /// Formats a command to suggest, with the flags that make it reach the same cluster as this one.
    pub fn suggestion(&self, words: &[&str], namespace: &str) -> String {
        self.suggestion_in(None, words, namespace)
    }

    pub fn suggestion_in(&self, context: Option<&str>, words: &[&str], namespace: &str) -> String {
        let kubeconfig = self.access.kubeconfig.as_ref().map(|file| file.to_string_lossy());
        let can_ask = matches!(words, ["espalier", verb, ..] if *verb != "delete");
        let flags = [
            ("-n", Some(namespace).filter(|namespace| !namespace.is_empty())),
            ("--server", self.server.as_ref().filter(|_| can_ask).map(|it| it.url.as_str().trim_end_matches('/'))),
            ("--context", context.or(self.access.context.as_deref())),
            ("--kubeconfig", kubeconfig.as_deref()),
        ];
        let flags = flags.into_iter().filter_map(|(flag, value)| Some([flag, value?])).flatten();
        words.iter().copied().chain(flags).map(shell_word).collect::<Vec<_>>().join(" ")
    }

    /// `espalier VERB NAME` for this owner, with `flags`.
    pub fn command_for(&self, verb: &str, owner: &Owner, flags: &[&str]) -> String {
        self.suggestion(&[&["espalier", verb, &Named::shown(owner)], flags].concat(), &owner.namespace)
    }

    /// The command that releases the holds of `report`, and no others.
    pub fn approve_command(&self, report: &SyncReport) -> String {
        let approval = report.approval();
        let flags = approval.as_ref().map(Approval::flags).unwrap_or_default();
        let words = [&["espalier", "approve", &report.name], &flags[..]].concat();
        self.suggestion_in(report.context.as_deref(), &words, &report.namespace)
    }

    /// The namespace to work in, for a command that can do without a kubeconfig.
    pub async fn namespace(&self) -> String {
        match &self.given_namespace {
            Some(given) => given.clone(),
            None => self.access.default_namespace(&Target::Own).await.unwrap_or("default".into()),
        }
    }

    /// Connects to the cluster, and returns it with the namespace to work in.
    pub async fn connect(&self) -> Result<(Cluster, String), SyncError> {
        let cluster = Cluster::connect(&self.access, Target::Own).await?.failing_fast();
        let namespace = self.given_namespace.clone().unwrap_or_else(|| cluster.default_namespace());
        Ok((cluster, namespace))
    }
}

fn default_cache_dir() -> Option<PathBuf> {
    let named = |variable| std::env::split_paths(&std::env::var_os(variable)?).next().filter(|it| it.is_absolute());
    let home = || std::env::home_dir().filter(|home| home.is_dir()).map(|home| home.join(".cache"));
    named("CACHE_DIRECTORY").or_else(|| Some(named("XDG_CACHE_HOME").or_else(home)?.join("espalier")))
}

/// Returns a token that the first SIGINT or SIGTERM cancels. The second exits at once, which is safe for the ledger.
pub fn interruption() -> Result<CancellationToken, SyncError> {
    let listen = |kind| signal(kind).map_err(|error| failed(format!("cannot listen for signals: {error}")));
    let mut interrupt = listen(SignalKind::interrupt())?;
    let mut terminate = listen(SignalKind::terminate())?;
    let cancel = CancellationToken::new();
    let token = cancel.clone();
    tokio::spawn(async move {
        let mut next = async || tokio::select! { _ = interrupt.recv() => 130, _ = terminate.recv() => 143 };
        next().await;
        logging::note("stopping after the writes in hand; interrupt again to stop at once");
        cancel.cancel();
        std::process::exit(next().await)
    });
    Ok(token)
}
