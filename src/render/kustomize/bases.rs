//! Fetches the remote bases and files that one build names.

use super::address::Address;
use super::fields::Role;
use super::reference::{Place, SOURCE};
use crate::model::SyncError;
use crate::render::layout::is_manifest;
use crate::render::{RenderContext, failure, lines_of, objects, paths, remote, secrets};
use std::collections::HashMap;

pub struct Bases<'a> {
    ctx: &'a RenderContext<'a>,
    fetches: bool,
    /// Whether anything remote has been named.
    pub is_used: bool,
    /// The root of each repository, by its address and ref.
    roots: HashMap<(String, Option<String>), Place>,
}

pub enum Fetched {
    Nothing,
    File(Vec<u8>),
    Folder(Place),
}

impl<'a> Bases<'a> {
    /// If `fetches` is false, addresses are only checked.
    pub fn new(ctx: &'a RenderContext<'a>, fetches: bool) -> Self {
        Self { ctx, fetches, is_used: false, roots: HashMap::new() }
    }

    /// Fetches what `file` names at `address`. Only a resource may be a folder.
    pub fn fetch(&mut self, address: &Address, role: Role, file: &str) -> Result<Fetched, SyncError> {
        let Address { url, written, .. } = address;
        remote::permit(self.ctx.options, file, url)?;
        if role != Role::Resource && !address.is_web() {
            return Err(failure(format!("{file} needs a file where it names the repository {}", remote::shown(url))));
        }
        self.is_used = true;
        if !self.fetches {
            return Ok(Fetched::Nothing);
        }
        if role != Role::Resource || address.is_web() && is_manifest(url.path()) {
            return remote::download(self.ctx, file, written, url).map(Fetched::File);
        }
        // As in kustomize, a URL that could be a file or a repository is a file if it returns objects.
        if !address.is_marked
            && address.is_web()
            && let Ok(content) = remote::download(self.ctx, file, written, url)
            && objects::read(&content, &lines_of("")).is_ok_and(|part| !part.manifests.is_empty())
        {
            return Ok(Fetched::File(content));
        }
        match self.root(address, file)?.locate(self.ctx.tree, &format!("./{}", address.folder), file)? {
            (folder, true) => Ok(Fetched::Folder(folder)),
            (file, false) => paths::read(file.tree(self.ctx.tree), &file.path).map(Fetched::File),
        }
    }

    fn root(&mut self, address: &Address, file: &str) -> Result<Place, SyncError> {
        let Address { repository, written_repository, reference, .. } = address;
        let key = (written_repository.clone(), reference.clone());
        if let Some(root) = self.roots.get(&key) {
            return Ok(root.clone());
        }
        let tree = remote::repository(self.ctx, file, (repository, written_repository), reference.as_deref())?;
        let name = format!("{}@{}", secrets::without_password(repository), reference.as_deref().unwrap_or("HEAD"));
        let root = Place::remote(tree, format!("remote-{SOURCE}-{}", self.roots.len()), name);
        self.roots.insert(key, root.clone());
        Ok(root)
    }
}
