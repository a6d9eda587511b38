//! Reads what kind of event a forge sent, and which repository it is about.

use crate::source::repository_key;
use http::HeaderMap;
use serde_json::Value;

const EVENT_HEADERS: [&str; 5] =
    ["x-forgejo-event", "x-gitea-event", "x-github-event", "x-gitlab-event", "x-event-key"];

/// The events that may have moved a ref.
const PUSHES: [&str; 10] = [
    "push",
    "create",
    "delete",
    "Push Hook",
    "Tag Push Hook",
    "System Hook",
    "repo:push",
    "repo:refs_changed",
    "pr:merged",
    "mirror:repo_synchronized",
];

const URLS: [&str; 8] = [
    // GitHub, Gitea and Forgejo.
    "/repository/clone_url",
    "/repository/ssh_url",
    "/repository/html_url",
    // GitLab.
    "/project/git_http_url",
    "/project/git_ssh_url",
    "/repository/git_http_url",
    "/repository/git_ssh_url",
    // Bitbucket Cloud.
    "/repository/links/html/href",
];

/// A request that names no event, as from a script, counts as a push.
pub fn is_push(headers: &HeaderMap) -> bool {
    let event = EVENT_HEADERS.iter().find_map(|name| headers.get(*name));
    event.is_none_or(|event| PUSHES.iter().any(|push| push.as_bytes().eq_ignore_ascii_case(event.as_bytes())))
}

/// The keys of the repository that a body names, if any. The body is JSON, or a form with JSON under `payload`.
pub fn repositories(body: &[u8]) -> Vec<String> {
    let from_form = || {
        let (_, payload) = url::form_urlencoded::parse(body).find(|(name, _)| name == "payload")?;
        serde_json::from_str(&payload).ok()
    };
    let event: Value = serde_json::from_slice(body).ok().or_else(from_form).unwrap_or_default();
    // Bitbucket Data Center.
    let clone_links = event.pointer("/repository/links/clone").and_then(Value::as_array).into_iter().flatten();
    let urls = URLS.iter().filter_map(|at| event.pointer(at)).chain(clone_links.filter_map(|link| link.get("href")));
    let urls = urls.filter_map(Value::as_str).filter(|url| !url.is_empty()).take(2 * URLS.len());
    let mut keys: Vec<_> = urls.map(repository_key).collect();
    keys.sort();
    keys.dedup();
    keys
}
