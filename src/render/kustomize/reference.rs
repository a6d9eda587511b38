//! What the text of a reference means, and where its target goes in the copy.

use super::address::Address;
use super::fields::Role;
use crate::model::SyncError;
use crate::model::tree::Tree;
use crate::render::{failure, paths, secrets};
use std::sync::Arc;

/// The folder of the copy that stands for the source's root.
pub const SOURCE: &str = "source";

pub enum Reference<'a> {
    Local(&'a str),
    /// YAML in place of a path.
    Inline(&'a str),
    Remote(Box<Address>),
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
        match Address::of(text) {
            Ok(Some(address)) => Ok(Self::Remote(Box::new(address))),
            Ok(None) => Ok(Self::Local(text)),
            Err(why) => refuse(why),
        }
    }
}

/// A path with symlinks resolved, in the source or in a remote base.
#[derive(Clone)]
pub struct Place {
    pub base: Option<Arc<Remote>>,
    pub path: String,
    /// Which copy of its tree the path is in. See `Place::again`.
    turn: usize,
}

pub struct Remote {
    tree: Arc<dyn Tree>,
    /// The remote base's root folder in the copy.
    folder: String,
    name: String,
}

impl Place {
    pub fn local(path: &str) -> Self {
        Self { base: None, path: path.into(), turn: 0 }
    }

    /// The same path in another copy of the tree, so that a base can be built with other charts for each user.
    pub fn again(&self, turn: usize) -> Self {
        Self { turn, ..self.clone() }
    }

    pub fn remote(tree: Arc<dyn Tree>, folder: String, name: String) -> Self {
        Self { base: Some(Arc::new(Remote { tree, folder, name })), path: String::new(), turn: 0 }
    }

    /// Another path of the same tree.
    pub fn beside(&self, path: &str) -> Self {
        Self { base: self.base.clone(), path: path.into(), turn: self.turn }
    }

    pub fn tree<'a>(&'a self, source: &'a dyn Tree) -> &'a dyn Tree {
        self.base.as_ref().map_or(source, |base| &*base.tree)
    }

    pub fn in_copy(&self) -> String {
        let root = self.base.as_ref().map_or(SOURCE, |base| &base.folder);
        let root = format!("{}{root}", turn_folder(self.turn));
        if self.path.is_empty() { root } else { paths::join(&root, &self.path) }
    }

    /// Resolves `text`, a path from this folder that `file` gives. The flag is true for a folder.
    pub fn find(&self, source: &dyn Tree, text: &str, file: &str) -> Result<Option<(Self, bool)>, SyncError> {
        let path = paths::follow(&self.path, text)
            .ok_or_else(|| failure(format!("{file} refers to {text}, which is outside the repository")))?;
        Ok(paths::resolve(self.tree(source), &path)?.map(|real| (self.beside(&real.path), real.is_folder)))
    }

    /// Like `find`, for a path that must exist.
    pub fn locate(&self, source: &dyn Tree, text: &str, file: &str) -> Result<(Self, bool), SyncError> {
        self.find(source, text, file)?.ok_or_else(|| failure(format!("{file} refers to {text}, which does not exist")))
    }

    pub fn shown(&self) -> String {
        match &self.base {
            None => paths::shown(&self.path).into(),
            Some(base) => format!("{}//{}", base.name, self.path),
        }
    }
}

/// What the paths of `Place::again` start with.
pub fn turn_folder(turn: usize) -> String {
    if turn == 0 { String::new() } else { format!(".again-{turn}/") }
}

/// The relative path from `folder` to `place`. It starts with a dot, so that kustomize never reads it as a URL.
pub fn relative(folder: &str, place: &str) -> String {
    let shared = folder.split('/').zip(place.split('/')).take_while(|(a, b)| a == b).count();
    let ups = folder.split('/').count() - shared;
    let start = if ups == 0 { vec!["."] } else { vec![".."; ups] };
    start.into_iter().chain(place.split('/').skip(shared)).collect::<Vec<_>>().join("/")
}
