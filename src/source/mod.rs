//! A revision's files, from a Git repository, an OCI artifact or a folder.

mod access;
mod address;
mod ancestry;
mod artifact;
mod bases;
mod blocking;
mod cache;
mod commit_tree;
pub mod enrolment;
mod errors;
mod fetch;
mod folder;
mod folder_tree;
mod home;
mod keys;
mod libgit2;
#[cfg(test)]
mod mutation;
mod objects;
mod origin;
mod pack;
mod pattern;
mod repack;
mod selector;
mod signature;
mod sources;
mod spec;
mod spellings;
mod submodule;
#[cfg(test)]
mod tests;
mod transport;

pub use access::Tenant;
pub use address::{github_api, web_address};
pub use artifact::is_artifact;
pub use folder::checkout_around;
pub use home::offer_token_to;
pub use keys::read_keys;
pub use libgit2::initialize;
pub use sources::{FetchSettings, Sources};
pub use spec::{path, validate};
pub use spellings::add_spellings;

use crate::api::sync::SourceSpec;
use crate::model::revision::short;
use crate::model::tree::Checkout;
use crate::model::{Code, Digest, Location, Revision, SecretData, SyncError};
use crate::network::{SharedMap, locked};
use access::Access;
use address::{Address, join};
use artifact::Artifact;
use commit_tree::CommitTree;
use errors::{failure, too_large};
use folder::Folder;
use folder_tree::FolderTree;
use origin::{Origin, Question};
use selector::Selector;
use std::sync::Arc;
use std::time::Instant;

pub struct Request {
    pub spec: SourceSpec,
    pub credentials: Option<SecretData>,
    pub signers: Option<SecretData>,
    pub tenant: Option<Tenant>,
}

/// One Sync's view of its repository or folder.
#[derive(Clone)]
pub struct Source {
    sources: Sources,
    kind: Kind,
    path: String,
}

#[derive(Clone)]
enum Kind {
    Repository { origin: Arc<Origin>, selector: Selector, signers: Option<SecretData> },
    Artifact(Box<Artifact>),
    Folder(Arc<Folder>),
}

/// A name for the repository that is equal for every way of writing its URL.
pub fn repository_key(url: &str) -> String {
    let key = if is_artifact(url) {
        artifact::address(url).map(|it| artifact::key(&it))
    } else {
        Address::parse(url).map(|it| it.key())
    };
    key.unwrap_or_else(|_| url.rsplit('@').next().unwrap_or_default().to_owned())
}

/// The key of a source's repository, and the ref or range that it follows there. `None` for a folder.
pub fn repository_and_ref(source: &SourceSpec) -> Option<(String, String)> {
    Some((repository_key(source.repo.as_deref()?), source.followed()?))
}

pub fn is_local(url: &str) -> bool {
    !is_artifact(url) && matches!(Address::parse(url), Ok(Address::Local(_)))
}

impl Sources {
    pub fn new(settings: FetchSettings) -> Self {
        Self { settings, origins: SharedMap::default(), folders: SharedMap::default(), unpacked: SharedMap::default() }
    }

    /// Validates the request and returns its source. Does not use the network.
    pub fn open(&self, request: Request) -> Result<Source, SyncError> {
        let Request { spec, credentials, signers, tenant } = request;
        validate(&spec)?;
        let path = spec::path(&spec)?;
        let kind = if let Some(dir) = &spec.dir {
            let address = Address::Local(dir.clone());
            Access::new(&address, None, tenant).admit(&address)?;
            let root = address::absolute(dir);
            let key = Digest::of([root.as_os_str().as_encoded_bytes()]);
            Kind::Folder(self.folders.get(key, || Folder::new(root)))
        } else {
            if spec.verify.is_some() && signers.is_none() {
                return Err(SyncError::new(Code::Untrusted, "source.verify is set, but no signers were read"));
            }
            let written = spec.repo.as_deref().unwrap_or_default();
            if is_artifact(written) {
                let policy = self.settings.policy(tenant.as_ref());
                Kind::Artifact(Box::new(Artifact::open(
                    &spec,
                    credentials.as_ref(),
                    signers,
                    &policy,
                    self.unpacked.clone(),
                )?))
            } else {
                let address = Address::parse(written)?;
                let access = Access::new(&address, credentials, tenant);
                let (address, access) = access.by_mirror(address, written, &self.settings.mirrors)?;
                Kind::Repository { origin: self.origin(address, access)?, selector: Selector::of(&spec)?, signers }
            }
        };
        Ok(Source { sources: self.clone(), kind, path })
    }

    fn local_origin(&self, top: std::path::PathBuf) -> Result<Arc<Origin>, SyncError> {
        let address = Address::Local(top);
        let access = Access::new(&address, None, None);
        self.origin(address, access)
    }

    fn origin(&self, address: Address, access: Access) -> Result<Arc<Origin>, SyncError> {
        access.admit(&address)?;
        let key = Digest::of([address.digest(), access.digest()]);
        Ok(self.origins.get(key, || Origin::new(address, access, &self.settings.cache_dir)))
    }
}

impl Source {
    pub fn is_repository(&self) -> bool {
        matches!(self.kind, Kind::Repository { .. })
    }

    pub fn location(&self) -> Location {
        match &self.kind {
            Kind::Repository { origin, .. } => Location { repository: origin.key(), path: self.path.clone() },
            Kind::Artifact(artifact) => Location { repository: artifact.name.clone(), path: self.path.clone() },
            Kind::Folder(folder) => folder.location(&self.path),
        }
    }

    /// The branch that a repository's HEAD stood for when a name was last looked up.
    pub fn default_branch(&self) -> Option<String> {
        if let Kind::Repository { origin, .. } = &self.kind { origin.default_branch() } else { None }
    }

    /// The refs that mean this source's revision, spelt as `followed` is. A checkout stands for its own branch, and for
    /// the default one, which a pull request is to be merged into.
    pub fn refs(&self, followed: Option<String>) -> Vec<String> {
        let mut refs = Vec::from_iter(followed);
        match &self.kind {
            Kind::Repository { .. } => {
                let default = self.default_branch().map(|branch| [String::new(), branch]);
                let default = default.filter(|names| names.iter().any(|name| refs.contains(name)));
                refs.extend(default.into_iter().flatten());
            }
            Kind::Artifact(_) => {}
            Kind::Folder(folder) => refs.extend(folder.branches().into_iter().chain([String::new()])),
        }
        refs
    }

    /// Returns the newest revision. A cached answer is reused only if it was requested at or after `asked_since`.
    pub async fn head(&self, asked_since: Instant, deadline: Instant) -> Result<Checkout, SyncError> {
        match &self.kind {
            Kind::Repository { origin, selector, signers } => {
                let question = Question { selector: selector.clone(), signers: signers.clone() };
                let commit = origin.follow(question, asked_since, deadline).await?;
                Ok(self.checkout(origin.clone(), commit, "", deadline))
            }
            Kind::Artifact(artifact) => artifact.find(None, &self.path, asked_since, deadline).await,
            Kind::Folder(folder) => Ok(Checkout {
                revision: folder.revision(&self.path, asked_since, deadline).await?,
                tree: Arc::new(FolderTree::new(folder.root.clone())),
                path: self.path.clone(),
            }),
        }
    }

    /// Checks out a commit by its id (with no network if it is cached), a short id or any ref; or an artifact by its digest or tag.
    pub async fn at(&self, revision: &str, deadline: Instant) -> Result<Checkout, SyncError> {
        let (origin, signers, root) = match &self.kind {
            Kind::Repository { origin, signers, .. } => (origin.clone(), signers.clone(), String::new()),
            Kind::Artifact(artifact) => {
                return artifact.find(Some(revision), &self.path, Instant::now(), deadline).await;
            }
            Kind::Folder(folder) => {
                // Prefer the working files: `head` returned them, with LFS files and line endings converted.
                let now = self.head(Instant::now(), deadline).await?;
                if now.revision.id == revision {
                    return Ok(now);
                } else if folder::is_working_state(revision) {
                    return Err(failure(format!("{} has changed since revision {revision}", folder.root.display())));
                }
                let (top, inside) = folder.top().ok_or_else(|| {
                    failure(format!(
                        "{} is not a Git checkout, so it has no revision {revision}",
                        folder.root.display()
                    ))
                })?;
                (self.sources.local_origin(top)?, None, inside)
            }
        };
        let question = Question { selector: Selector::typed(revision), signers };
        let commit = origin.find(question, Instant::now(), deadline).await?;
        Ok(self.checkout(origin, commit, &root, deadline))
    }

    /// Whether `earlier` is no ancestor of `head`. `None` if that cannot be told, or the source is no branch.
    pub async fn is_missing_from_history(
        &self,
        head: &Revision,
        earlier: &Revision,
        deadline: Instant,
    ) -> Option<bool> {
        let (origin, branch) = match &self.kind {
            Kind::Repository { origin, selector: it @ Selector::Name { .. }, .. } => (origin.clone(), it.clone()),
            Kind::Folder(folder) => (self.sources.local_origin(folder.top()?.0).ok()?, Selector::typed("HEAD")),
            Kind::Repository { .. } | Kind::Artifact(_) => return None,
        };
        let id = |revision: &Revision| revision.commit.as_ref()?.parse().ok();
        let ancestry = origin.ancestry(branch, id(head)?, deadline).await.ok()?;
        Some(ancestry.lacks(id(earlier)?, earlier.committed_at?.timestamp()))
    }

    /// Explains why syncing `offered`, from `head`, would be an unrequested downgrade from `applied`, if it would.
    pub async fn why_older(&self, offered: &Revision, applied: &Revision) -> Option<String> {
        let new = short(&offered.id);
        let old = short(&applied.id);
        match &self.kind {
            Kind::Repository { origin, selector, .. } => origin.passed_over(selector, &applied.id).map(|tag| {
                format!(
                    "semver would go back to {new}, since {tag}, the tag of the applied {old}, is not written like \
                     v1.2.3; add such a tag, or delete that one"
                )
            }),
            Kind::Artifact(_) => None,
            Kind::Folder(_) => (self.is_older(offered, applied).await)
                .then(|| format!("this checkout, {new}, is older than the applied {old}")),
        }
    }

    /// Whether `checkout` is older than `applied`. Always false for a repository, whose ref states what is wanted.
    pub async fn is_older(&self, checkout: &Revision, applied: &Revision) -> bool {
        let Kind::Folder(folder) = self.kind.clone() else { return false };
        let checkout = checkout.clone();
        let applied = applied.clone();
        tokio::task::spawn_blocking(move || folder.is_older(&checkout, &applied)).await.unwrap_or(true)
    }

    fn checkout(&self, origin: Arc<Origin>, commit: objects::Commit, root: &str, deadline: Instant) -> Checkout {
        let tree = CommitTree::new(self.sources.clone(), origin, &commit, root, deadline);
        Checkout { revision: commit.revision, tree: Arc::new(tree), path: self.path.clone() }
    }
}
