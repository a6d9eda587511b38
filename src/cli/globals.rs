//! The flags that every command has.

use crate::cluster::Access;
use crate::resolve::config;
use std::path::PathBuf;
use tracing::level_filters::LevelFilter;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum LogLevel {
    Error,
    #[value(alias = "warning")]
    Warn,
    Info,
    Debug,
    Trace,
}

impl From<LogLevel> for LevelFilter {
    fn from(level: LogLevel) -> Self {
        match level {
            LogLevel::Error => Self::ERROR,
            LogLevel::Warn => Self::WARN,
            LogLevel::Info => Self::INFO,
            LogLevel::Debug => Self::DEBUG,
            LogLevel::Trace => Self::TRACE,
        }
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Global options", next_display_order = 1000)]
pub struct Globals {
    /// The kubeconfig [default: $KUBECONFIG, then ~/.kube/config, then the Pod's account]
    #[arg(long, global = true, env = "ESPALIER_KUBECONFIG", value_name = "FILE")]
    pub(super) kubeconfig: Option<PathBuf>,
    /// The context of the kubeconfig [default: its current one]
    #[arg(long, global = true, env = "ESPALIER_CONTEXT", value_name = "NAME")]
    pub(super) context: Option<String>,
    /// The namespace of the Sync and its ledger [default: the context's; espalier to install or remove the agent]
    #[arg(short, long, global = true, env = "ESPALIER_NAMESPACE", value_parser = config::validate_namespace)]
    pub namespace: Option<String>,
    /// Where fetched repositories are kept [default: $CACHE_DIRECTORY, then $XDG_CACHE_HOME/espalier]
    #[arg(long, global = true, env = "ESPALIER_CACHE_DIR", value_name = "DIR")]
    pub(super) cache_dir: Option<PathBuf>,
    /// Fetch every address that starts with FROM from TO, which may be a local path; may be repeated
    #[arg(long, global = true, env = "ESPALIER_MIRROR", value_name = "FROM=TO", value_delimiter = '\n')]
    #[arg(hide_env_values = true)]
    pub(super) mirror: Vec<String>,
    /// Let SOPS use this process's own cloud identity, and registries its credential helpers; never for a tenant
    #[arg(long, global = true, env = "ESPALIER_CLOUD_IDENTITY")]
    pub(super) cloud_identity: bool,
    /// The form of the result; markdown is for diff
    #[arg(short, long, global = true, env = "ESPALIER_OUTPUT", value_name = "FORMAT", default_value = "text")]
    pub output: Format,
    /// The most requests in flight to one API server
    #[arg(long, global = true, env = "ESPALIER_CONCURRENCY", value_name = "N")]
    #[arg(default_value_t = Access::DEFAULT_CONCURRENCY as u16, value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub(super) concurrency: u16,
    /// The form of the log on standard error
    #[arg(long, global = true, env = "ESPALIER_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    pub log_format: LogFormat,
    /// How much to log
    #[arg(long, global = true, env = "ESPALIER_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    #[arg(ignore_case = true)]
    pub log_level: LogLevel,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
    Markdown,
}
