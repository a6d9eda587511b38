//! What may be fetched from the network, and the fetching of single files.

use super::{Options, RenderContext, failure};
use crate::model::tree::Tree;
use crate::model::{Code, SyncError, limits};
use crate::network::http::{self, Downloader};
use crate::network::tls::{self, Trust};
use crate::network::{Deadline, Failure, FailureKind, basic, read_file};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};
use url::Url;

/// How long a render stays cached if it fetched something that can change without a commit.
pub const FRESH_FOR: Duration = Duration::from_secs(600);

/// The URL for messages, without its user, password and query, any of which may be a credential.
pub fn shown(url: &Url) -> String {
    format!("{}://{}", url.scheme(), &url[url::Position::BeforeHost..url::Position::AfterPath])
}

/// Checks that the source file `file` is allowed to refer to `url`.
pub fn permit(options: &Options, file: &str, url: &Url) -> Result<(), SyncError> {
    if !options.allow_remote {
        let advice = "copy it into the repository, or set source.allowRemoteBases: true";
        return Err(failure(format!(
            "{file} refers to {}, and this Sync fetches nothing remote; {advice}",
            shown(url)
        )));
    }
    permit_host(options, file, url)
}

/// Checks the host's name. Its IP addresses are checked at each connection.
pub fn permit_host(options: &Options, named_by: &str, url: &Url) -> Result<(), SyncError> {
    options
        .reach
        .admit_name(url.host_str().unwrap_or_default())
        .map_err(|refused| failure(format!("{named_by} refers to {}, but {refused}", shown(url))))
}

/// A base is fetched here rather than by kustomize, so that its references are checked too.
pub fn repository(
    ctx: &RenderContext,
    file: &str,
    (url, written): (&str, &str),
    reference: Option<&str>,
) -> Result<Arc<dyn Tree>, SyncError> {
    let repositories = ctx.options.repositories.as_ref();
    let repositories =
        repositories.ok_or_else(|| failure(format!("{file} names a remote base, which cannot be fetched here")))?;
    repositories.tree(url, written, reference, ctx.deadline).map_err(|problem| {
        let code = if problem.code == Code::Timeout { Code::Timeout } else { Code::Render };
        SyncError::new(code, format!("{file} names a base that cannot be read: {problem}"))
    })
}

/// Fetches a single file, from a mirror if one matches. `written` is `url` as `file` spells it.
pub fn download(ctx: &RenderContext, file: &str, written: &str, url: &Url) -> Result<Vec<u8>, SyncError> {
    permit(ctx.options, file, url)?;
    let Options { mirrors, reach, .. } = ctx.options;
    let get = |url: &Url, reach, login: Option<String>| {
        let tls = tls::config(Trust::SystemAnd(Vec::new()), None)?;
        let downloader = Downloader { reach, tls, deadline: Deadline::until(ctx.deadline) };
        http::body(downloader.get(url, "*/*", login.as_deref())?, limits::FILE_BYTES)
    };
    let content = match mirrors.of(written).or_else(|| mirrors.of(url.as_str())) {
        None => get(url, reach.clone(), None),
        Some(mirror) => match Url::parse(&mirror) {
            Ok(web) if matches!(web.scheme(), "http" | "https") => {
                let login = (decoded(web.username()), decoded(web.password().unwrap_or_default()));
                get(&web, reach.clone().trusting(web.host_str()), (!login.0.is_empty()).then(|| basic(&login)))
            }
            _ => local_path(&mirror).and_then(|path| read_file(&path, limits::FILE_BYTES)),
        },
    };
    content.map_err(|error| explain(ctx, &format!("{} for {file}", shown(url)), &error))
}

/// The file that a mirror gives for a URL. The URL's query and escapes are still in `mirror`.
fn local_path(mirror: &str) -> Result<PathBuf, Failure> {
    let path = mirror.split(['?', '#']).next().unwrap_or_default();
    let path = path.strip_prefix("file://").unwrap_or(path);
    if path.contains("://") {
        return Err(Failure::invalid("its mirror serves no single files"));
    }
    Ok(decoded(path).into())
}

fn decoded(text: &str) -> String {
    percent_encoding::percent_decode_str(text).decode_utf8_lossy().into()
}

/// Why `subject` could not be downloaded.
fn explain(ctx: &RenderContext, subject: &str, error: &Failure) -> SyncError {
    if error.kind == FailureKind::TooLarge {
        limits::exceeded(subject, limits::mebibytes(limits::FILE_BYTES))
    } else if Instant::now() >= ctx.deadline {
        SyncError::new(Code::Timeout, format!("timed out while fetching {subject}"))
    } else {
        failure(format!("cannot fetch {subject}: {error}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::network::Reach;

    #[test]
    fn a_host_is_allowed_exactly_or_by_its_suffix() {
        let hosts = ["Git.example".into(), "*.charts.example".into()];
        let options = Options { reach: Reach::of_tenant(Some(&hosts)), ..Options::default() };
        let allows = |url: &str| permit_host(&options, "a", &url.parse().unwrap()).is_ok();
        assert!(allows("https://git.example:8443/x") && allows("oci://EU.charts.example/x"));
        assert!(
            !allows("https://a.git.example")
                && !allows("https://xcharts.example")
                && !allows("https://git.example@b.example")
        );
    }
}
