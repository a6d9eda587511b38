//! Fetches a chart from an HTTP or OCI repository.
//!
//! Helm downloads the charts of the operator's Syncs. Its connections cannot be restricted, not even by a proxy, which
//! it skips for loopback. So the agent itself downloads a tenant's charts, and Helm only chooses the version.

mod index;
mod registry;
mod repository;

use crate::model::{SecretData, SyncError, limits};
use crate::network::http::Downloader;
use crate::network::tls::{self, Trust};
use crate::network::{Deadline, Reach};
use crate::render::scratch::Scratch;
use crate::render::{RenderContext, failure, remote, secrets};
use repository::Repository;
use serde_json::{Value, json};
use std::{fs, io};
use url::Url;

pub fn address(repository: &str) -> Option<Url> {
    Url::parse(repository).ok().filter(|url| matches!(url.scheme(), "https" | "http" | "oci") && url.has_host())
}

impl Wanted {
    pub fn shown(&self) -> String {
        format!("{}/{}@{}", remote::shown(&self.repository).trim_end_matches('/'), self.name, self.version)
    }

    /// Whether the version names one release rather than a range.
    pub fn is_exact(&self) -> bool {
        semver::Version::parse(self.version.trim_start_matches('v')).is_ok()
    }
}

/// Downloads the chart's archive.
pub fn pull(ctx: &RenderContext, wanted: &Wanted, credentials: Option<&SecretData>) -> Result<Vec<u8>, SyncError> {
    let is_word = |part: &str| {
        part.starts_with(char::is_alphanumeric) && part.chars().all(|c| c.is_alphanumeric() || "._-".contains(c))
    };
    if !wanted.name.split('/').all(is_word) {
        return Err(failure(format!("{:?} is not the name of a chart", wanted.name)));
    }
    let mut url = wanted.repository.clone();
    let decoded = |text: &str| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
    let key = |name: &str| credentials.and_then(|keys| keys.line(name));
    let user = key("username").unwrap_or_else(|| decoded(url.username()));
    let password = key("password").unwrap_or_else(|| decoded(url.password().unwrap_or_default()));
    _ = (url.set_username(""), url.set_password(None));
    let repository = Repository { url, user, password, authority: credentials.and_then(|keys| keys.get("ca.crt")) };
    match ctx.options.reach.clone() {
        Reach::Anywhere => pull_with_helm(ctx, wanted, &repository),
        limited => download(ctx, wanted, &repository, limited.or_public()),
    }
}

fn download(ctx: &RenderContext, wanted: &Wanted, repository: &Repository, reach: Reach) -> Result<Vec<u8>, SyncError> {
    let explain = |error: io::Error| remote::explain(ctx, &format!("the chart {}", wanted.shown()), &error);
    let authorities = repository.authority.map(|pem| tls::certificates("ca.crt", pem)).transpose().map_err(explain)?;
    let tls = tls::config(Trust::SystemAnd(authorities.unwrap_or_default()), None).map_err(explain)?;
    let downloader = Downloader { reach, tls, deadline: Deadline::until(ctx.deadline) };
    if repository.url.scheme() == "oci" {
        let mut registry = registry::Registry::new(&downloader, repository, &wanted.name).map_err(explain)?;
        let version = if semver::Version::parse(&wanted.version).is_ok() {
            wanted.version.clone()
        } else {
            choose_version(ctx, wanted, &registry.versions().map_err(explain)?)?
        };
        registry.chart(&version).map_err(explain)
    } else {
        let index = index::Index::fetch(&downloader, repository, &wanted.name).map_err(explain)?;
        index.chart(&choose_version(ctx, wanted, &index.versions())?).map_err(explain)
    }
}

/// Has Helm resolve the version against a local index, offline, so that a range means the same for every Sync.
fn choose_version(ctx: &RenderContext, wanted: &Wanted, versions: &[String]) -> Result<String, SyncError> {
    if versions.contains(&wanted.version) {
        return Ok(wanted.version.clone());
    }
    let scratch = Scratch::new(false)?;
    let shown = wanted.shown();
    let entry = |version| json!({"apiVersion": "v2", "name": "chart", "version": version});
    let index = json!({"apiVersion": "v1", "entries": {"chart": versions.iter().map(entry).collect::<Vec<_>>()}});
    scratch.write("cache/local-index.yaml", index.to_string().as_bytes())?;
    scratch.write(super::REPOSITORIES, json!({"repositories": [{"name": "local"}]}).to_string().as_bytes())?;
    let search =
        ["search", "repo", "--repository-cache=cache", "--output=json", &format!("--version={}", wanted.version)];
    let cannot = |why: &str| failure(format!("cannot fetch the chart {shown}: {why}"));
    let found = super::helm(&scratch, &shown)?.args(search).run(&shown, ctx.deadline)?;
    let found = found.map_err(|said| cannot(&secrets::retell(&said, &scratch, &[])))?;
    let found: Value = serde_json::from_slice(&found).unwrap_or_default();
    found[0]["version"].as_str().map(str::to_owned).ok_or_else(|| cannot("the repository has no such version"))
}

fn pull_with_helm(ctx: &RenderContext, wanted: &Wanted, repository: &Repository) -> Result<Vec<u8>, SyncError> {
    let Repository { url, user, password, authority } = repository;
    let shown = wanted.shown();
    let login = repository.login();
    let mut hidden = vec![login.clone(), url.query().unwrap_or_default().to_owned()];
    secrets::add(&mut hidden, if password.is_empty() { user } else { password });

    // The password goes in a file: every user of the machine can read a command line.
    let scratch = Scratch::new(repository.has_login())?;
    let authority = authority.map(|pem| scratch.write("settings/ca.crt", pem)).transpose()?;
    let authority = authority.map(|file| format!("--ca-file={}", file.display()));
    let run = |args: &[&str]| super::helm(&scratch, &shown)?.with_network().args(args).run(&shown, ctx.deadline);
    let version = format!("--version={}", wanted.version);
    let outcome = if url.scheme() == "oci" {
        // With no entry at all, Helm would ask the machine's credential helpers.
        let host = if repository.has_login() { url.authority() } else { "unused.invalid" };
        let host = if host.ends_with("docker.io") { "https://index.docker.io/v1/" } else { host };
        scratch.write(super::REGISTRIES, json!({"auths": {host: {"auth": login}}}).to_string().as_bytes())?;
        let chart = format!("{}/{}", url.as_str().trim_end_matches('/'), wanted.name);
        let mut args = vec!["pull", &chart, &version];
        args.extend(authority.as_deref());
        let is_an_answer =
            |said: &String| ["not found", "status code 401", "status code 403"].iter().any(|it| said.contains(it));
        match repository.may_be_plain().then(|| run(&["pull", &chart, &version, "--plain-http"])).transpose()? {
            Some(outcome) if outcome.as_ref().err().is_none_or(is_an_answer) => outcome,
            _ => run(&args)?,
        }
    } else {
        let mut add = super::helm(&scratch, &shown)?
            .with_network()
            .args(["repo", "add", "repository", url.as_str()])
            .args(authority);
        if !user.is_empty() {
            add = add
                .args([&format!("--username={user}"), "--password-stdin"])
                .stdin(&scratch.write("settings/password", password.as_bytes())?)?;
        }
        match add.run(&shown, ctx.deadline)? {
            Ok(_) => run(&["pull", &format!("repository/{}", wanted.name), &version])?,
            failed => failed,
        }
    };
    outcome.map_err(|said| {
        failure(format!("cannot fetch the chart {shown}: {}", secrets::retell(&said, &scratch, &hidden)))
    })?;
    let files = fs::read_dir(scratch.path()).into_iter().flatten().flatten().map(|entry| entry.path());
    let archive = files.filter(|file| file.is_file()).min();
    let archive = archive.ok_or_else(|| failure(format!("Helm fetched no archive for the chart {shown}")))?;
    if archive.metadata().is_ok_and(|about| about.len() > limits::FILE_BYTES) {
        return Err(limits::exceeded(format!("the chart {shown}"), limits::mebibytes(limits::FILE_BYTES)));
    }
    fs::read(archive).map_err(|error| failure(format!("cannot read the chart {shown}: {error}")))
}

/// A chart in a chart repository.
#[derive(Debug)]
pub struct Wanted {
    /// The chart's folder in the copy.
    pub place: String,
    pub repository: Url,
    pub name: String,
    pub version: String,
}
