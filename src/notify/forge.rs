//! The request that sets a commit status on GitHub, GitLab or Gitea. Pure.

use super::news::{CommitResult, CommitState};
use super::post::Post;
use crate::api::sync::{CommitStatus, Forge};
use crate::model::text::one_line;
use crate::source::{github_api, web_address};
use serde_json::json;
use url::Url;

/// GitHub refuses a longer description; the others take 255.
const DESCRIPTION_CHARACTERS: usize = 140;

/// `repo` is the Sync's `source.repo`.
pub fn request(
    settings: &CommitStatus,
    repo: Option<&str>,
    token: &str,
    context: &str,
    mark: &CommitState,
) -> Result<Post, String> {
    let (mut url, repository) = locate(settings, repo)?;
    let mut path = url.path_segments_mut().map_err(|()| NOT_A_URL)?;
    match settings.provider {
        // GitLab takes the project as one path segment, so its slashes are encoded.
        Forge::Gitlab => path.pop_if_empty().extend(["projects", &repository]),
        Forge::Github | Forge::Gitea => path.pop_if_empty().push("repos").extend(repository.split('/')),
    }
    .extend(["statuses", &mark.commit]);
    drop(path);

    let state = match (mark.state, settings.provider) {
        (CommitResult::Success, _) => "success",
        (CommitResult::Pending, _) => "pending",
        (CommitResult::Failure, Forge::Gitlab) => "failed",
        (CommitResult::Failure, _) => "failure",
    };
    // GitHub refuses characters of four bytes.
    let description = one_line(&mark.description, DESCRIPTION_CHARACTERS).replace(|c| c > '\u{ffff}', "?");
    let (name_field, headers) = match settings.provider {
        Forge::Github => {
            let accept = ("accept", "application/vnd.github+json".into());
            ("context", vec![("authorization", format!("Bearer {token}")), accept])
        }
        Forge::Gitlab => ("name", vec![("private-token", token.into())]),
        Forge::Gitea => ("context", vec![("authorization", format!("token {token}"))]),
    };
    Ok(Post { url, headers, body: json!({"state": state, name_field: context, "description": description}) })
}

const NOT_A_URL: &str = "commitStatus.apiUrl is not an http or https URL";

/// The root of the API, and the repository's name there.
fn locate(settings: &CommitStatus, repo: Option<&str>) -> Result<(Url, String), String> {
    let underivable = |field| format!("set commitStatus.{field}, since source.repo is not the URL of a forge");
    let derived = repo.and_then(web_address).map(|(site, path)| {
        let parts: Vec<_> = path.split('/').collect();
        // Gitea may be served under a path before `owner/name`. GitLab's groups nest, so its prefix is unknown.
        let folder = if settings.provider == Forge::Gitea { parts.len().saturating_sub(2) } else { 0 };
        let (folder, name) = parts.split_at(folder);
        ([&[site.as_str()], folder].concat().join("/"), name.join("/"))
    });
    let api = match (&settings.api_url, &derived) {
        (Some(url), _) => url.clone(),
        (None, Some((site, _))) => api_root(settings.provider, site),
        (None, None) => return Err(underivable("apiUrl")),
    };
    let repository = settings.repository.clone().or(derived.map(|(_, name)| name));
    let repository = repository.ok_or_else(|| underivable("repository"))?;
    Ok((Url::parse(&api).map_err(|_| NOT_A_URL)?, repository))
}

fn api_root(provider: Forge, site: &str) -> String {
    match provider {
        Forge::Github => github_api(site),
        Forge::Gitlab => format!("{site}/api/v4"),
        Forge::Gitea => format!("{site}/api/v1"),
    }
}
