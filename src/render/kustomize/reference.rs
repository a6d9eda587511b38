//! What the text of a reference means, and where its target goes in the copy.

use super::fields::Role;
use crate::model::SyncError;
use crate::model::tree::Tree;
use crate::render::{failure, paths, secrets};
use std::sync::Arc;
use url::Url;

/// The folder of the copy that stands for the source's root.
pub const SOURCE: &str = "source";

pub enum Reference<'a> {
    Local(&'a str),
    /// YAML in place of a path.
    Inline(&'a str),
    Remote(Url),
}

impl<'a> Reference<'a> {
    pub fn of(text: &'a str, role: Role, file: &str) -> Result<Self, SyncError> {
        if text.contains('\n') || text.trim_start().starts_with('{') {
            return match role {
                Role::InlineOrPatch | Role::Plugin => Ok(Self::Inline(text)),
                _ => Err(failure(format!("{file} has YAML or several lines where a path belongs"))),
            };
        }
        let refuse = |why: &str| {
            let address = secrets::without_password(text.split('?').next().unwrap_or_default());
            Err(failure(format!("{file} refers to {address}, which {why}")))
        };
        let address = text.strip_prefix("git::").unwrap_or(text);
        let starts = |start: &str| address.get(..start.len()).is_some_and(|it| it.eq_ignore_ascii_case(start));
        let is_scp_style = address.split_once(':').is_some_and(|(host, _)| host.contains('@') && !host.contains('/'));
        let url = match address {
            _ if starts("https://") || starts("http://") => address.to_owned(),
            _ if starts("github.com/") || starts("github.com:") => {
                format!("https://github.com/{}", &address["github.com/".len()..])
            }
            _ if starts("file:") => return refuse("is outside the repository"),
            _ if address.contains("://") || is_scp_style => {
                return refuse("would need the agent's credentials; use an https:// address or a submodule");
            }
            _ => return Ok(Self::Local(text)),
        };
        url.parse().map(Self::Remote).or_else(|_| refuse("is not a valid address"))
    }
}

/// A path with symlinks resolved, in the source or in a remote base.
#[derive(Clone)]
pub struct Place {
    pub base: Option<Arc<Remote>>,
    pub path: String,
}

pub struct Remote {
    tree: Arc<dyn Tree>,
    /// The remote base's root folder in the copy.
    folder: String,
    name: String,
}

impl Place {
    pub fn remote(tree: Arc<dyn Tree>, folder: String, name: String) -> Self {
        Self { base: Some(Arc::new(Remote { tree, folder, name })), path: String::new() }
    }

    /// Another path of the same tree.
    pub fn beside(&self, path: &str) -> Self {
        Self { base: self.base.clone(), path: path.into() }
    }

    pub fn tree<'a>(&'a self, source: &'a dyn Tree) -> &'a dyn Tree {
        self.base.as_ref().map_or(source, |base| &*base.tree)
    }

    pub fn in_copy(&self) -> String {
        let root = self.base.as_ref().map_or(SOURCE, |base| &base.folder);
        if self.path.is_empty() { root.into() } else { paths::join(root, &self.path) }
    }

    pub fn shown(&self) -> String {
        match &self.base {
            None => paths::shown(&self.path).into(),
            Some(base) => format!("{}//{}", base.name, self.path),
        }
    }
}

/// The relative path from `folder` to `place`. It starts with a dot, so that kustomize never reads it as a URL.
pub fn relative(folder: &str, place: &str) -> String {
    let shared = folder.split('/').zip(place.split('/')).take_while(|(a, b)| a == b).count();
    let ups = folder.split('/').count() - shared;
    let start = if ups == 0 { vec!["."] } else { vec![".."; ups] };
    start.into_iter().chain(place.split('/').skip(shared)).collect::<Vec<_>>().join("/")
}
