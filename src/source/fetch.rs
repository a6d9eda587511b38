//! Brings one commit of a remote repository into the cache, by the cheapest way that the server allows.
//!
//! An address or a ref may hold a secret value, which only the Sync can mask. So errors name them, and the log does not.

use super::access::Access;
use super::address::Endpoint;
use super::cache::Cache;
use super::failure;
use super::objects::{Objects, reason};
use super::selector::{Pick, Refs, Selector, is_short_id};
use super::transport::{Remote, Session};
use crate::model::SyncError;
use crate::network::Deadline;
use git2::{ErrorClass, Oid, Repository};
use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

/// libgit2's depth for the whole history.
const ALL: i32 = 0;
/// The depth to try before the whole history, since pinned commits are mostly recent.
const RECENT: i32 = 64;

pub struct Fetcher {
    remote: Arc<Remote>,
    pub cache: Cache,
    pub objects: Arc<Objects>,
}

/// A commit or annotated tag that is available locally, and the ref that it was found under.
#[derive(Clone)]
pub struct Target {
    pub id: Oid,
    pub name: Option<String>,
}

/// The refs that the remote last advertised.
#[derive(Default)]
pub struct Listing {
    pub refs: Refs,
    /// The result of listing the refs in this round, or `None` if they have not been listed yet.
    outcome: Option<Result<(), SyncError>>,
    /// Cached results of history searches, valid until a ref moves.
    searches: HashMap<String, Option<Oid>>,
}

impl Listing {
    pub fn expire(&mut self) {
        self.outcome = None;
    }

    pub fn annotated_tags_of(&self, commit: Oid) -> Vec<String> {
        let peeled = self.refs.iter().filter(|(_, id)| **id == commit);
        peeled.filter_map(|(name, _)| name.strip_suffix("^{}")).map(str::to_owned).collect()
    }
}

/// Why a fetch straight into the cache did not bring the commit.
enum FetchFallback {
    /// The commit cannot be fetched alone, so history is needed.
    History,
    /// The cache may be corrupt. A successful fetch into an empty repository confirms that.
    Damage,
}

impl Fetcher {
    pub fn new(endpoint: Endpoint, access: Access, cache_dir: &Path) -> Self {
        let cache = Cache::new(cache_dir, &endpoint, &access);
        let objects = Arc::new(Objects::new(cache.repository_path()));
        Self { remote: Arc::new(Remote::new(endpoint, access)), cache, objects }
    }

    pub fn obtain(&self, listing: &mut Listing, selector: &Selector, deadline: &Deadline) -> Result<Target, SyncError> {
        let known = match listing.outcome.clone().transpose()? {
            Some(()) => self.cached(listing, &self.pick(listing, selector)?)?,
            None => None,
        };
        let target = match known {
            Some(target) => target,
            None => match self.fetch_directly(listing, selector, deadline)? {
                Ok(target) => target,
                Err(fallback) => self.fetch_aside(listing, selector, fallback, deadline)?,
            },
        };
        self.cache.keep(target.id);
        Ok(target)
    }

    pub fn repair(&self, listing: &mut Listing, commit: Oid, deadline: &Deadline) -> Result<(), SyncError> {
        let selector = Selector::Commit(commit);
        // A commit that is missing entirely was only evicted, so the rest of the cache is intact.
        if self.objects.commit(commit).is_err() {
            return self.obtain(listing, &selector, deadline).map(drop);
        }
        self.fetch_aside(listing, &selector, FetchFallback::Damage, deadline).map(drop)
    }

    /// Lets `read` see the newest commits of a branch. The cache gets none of them.
    pub fn with_recent_history<T>(
        &self,
        listing: &mut Listing,
        branch: &Selector,
        deadline: &Deadline,
        read: impl FnOnce(&Repository) -> Result<T, git2::Error>,
    ) -> Result<T, SyncError> {
        let writer = self.cache.lock(deadline)?;
        let (_folder, scratch) = writer.scratch()?;
        let mut session = self.connect(&scratch, listing, deadline)?;
        let Pick::Ref { name, .. } = self.pick(listing, branch)? else {
            return Err(self.no_commit(&branch.to_string()));
        };
        let fetched = session.download(&[name], RECENT);
        // Only a repository that is opened again knows where its history is cut off.
        fetched.and_then(|()| read(&Repository::open(scratch.path())?)).map_err(|error| self.cannot_fetch(&error))
    }

    fn fetch_directly(
        &self,
        listing: &mut Listing,
        selector: &Selector,
        deadline: &Deadline,
    ) -> Result<Result<Target, FetchFallback>, SyncError> {
        let repository = self.cache.open(deadline)?;
        let mut session = self.connect(&repository, listing, deadline)?;
        let pick = self.pick(listing, selector)?;
        if let Some(target) = self.cached(listing, &pick)? {
            return Ok(Ok(target));
        }
        let (wanted, target) = match &pick {
            Pick::Ref { name, id } => (name.clone(), Target { id: *id, name: Some(name.clone()) }),
            Pick::Commit(id) => (id.to_string(), Target { id: *id, name: None }),
            Pick::Search(_) => return Ok(Err(FetchFallback::History)),
        };
        let writer = self.cache.lock(deadline)?;
        // Another process may have fetched the commit while this one waited for the lock.
        if self.objects.commit(target.id).is_ok() {
            return Ok(Ok(target));
        }
        writer.offer(&self.objects)?;
        tracing::debug!("fetching {} into {}", target.id, self.cache.repository_path().display());
        let fetched = session.download(&[wanted], 1);
        drop(session);
        drop(repository);
        self.objects.close();
        match fetched {
            Ok(()) if self.objects.commit(target.id).is_ok() => {
                self.cache.keep(target.id);
                writer.tidy(&self.objects, deadline);
                Ok(Ok(target))
            }
            Err(error) if error.class() == ErrorClass::Os || deadline.is_spent() => Err(self.cannot_fetch(&error)),
            _ if target.name.is_none() => Ok(Err(FetchFallback::History)),
            Err(error) if lacks_shallow(&error) => Ok(Err(FetchFallback::History)),
            Err(error) if error.class() == ErrorClass::Net => Err(self.cannot_fetch(&error)),
            _ => Ok(Err(FetchFallback::Damage)),
        }
    }

    /// Fetches into an empty repository, deeper each time, and copies just the one commit to the cache.
    fn fetch_aside(
        &self,
        listing: &mut Listing,
        selector: &Selector,
        fallback: FetchFallback,
        deadline: &Deadline,
    ) -> Result<Target, SyncError> {
        let writer = self.cache.lock(deadline)?;
        let depths =
            if matches!(fallback, FetchFallback::Damage) { [1, RECENT, ALL].as_slice() } else { &[RECENT, ALL] };
        for &depth in depths {
            let (_folder, scratch) = writer.scratch()?;
            let mut session = self.connect(&scratch, listing, deadline)?;
            let pick = self.pick(listing, selector)?;
            let wanted = match &pick {
                Pick::Ref { name, .. } => vec![name.clone()],
                Pick::Commit(id) if depth == 1 => vec![id.to_string()],
                _ => ["HEAD", "refs/heads/*:refs/heads/*", "refs/tags/*:refs/tags/*"].map(str::to_owned).into(),
            };
            match session.download(&wanted, depth) {
                Err(error) if lacks_shallow(&error) || (depth == 1 && matches!(pick, Pick::Commit(_))) => continue,
                other => other.map_err(|error| self.cannot_fetch(&error))?,
            }
            let Some(target) = locate(&scratch, &listing.refs, &pick) else { continue };
            self.objects.close();
            if matches!(fallback, FetchFallback::History) {
                writer.copy(&scratch, target.id, deadline)?;
            }
            if matches!(fallback, FetchFallback::Damage) || self.objects.commit(target.id).is_err() {
                tracing::warn!("the cache {} was damaged, and is rebuilt", self.cache.repository_path().display());
                writer.reset()?;
                writer.copy(&scratch, target.id, deadline)?;
                self.objects.close();
            }
            if let Pick::Search(text) = pick {
                listing.searches.insert(text, Some(target.id));
            }
            self.cache.keep(target.id);
            writer.tidy(&self.objects, deadline);
            return Ok(target);
        }
        listing.searches.insert(selector.to_string().to_lowercase(), None);
        Err(self.no_commit(&selector.to_string()))
    }

    fn connect<'a>(
        &self,
        into: &'a Repository,
        listing: &mut Listing,
        deadline: &Deadline,
    ) -> Result<Session<'a>, SyncError> {
        let connected = self.remote.connect(into, deadline).map_err(|error| self.cannot_fetch(&error));
        if connected.is_ok() || !deadline.is_spent() {
            listing.outcome = Some(connected.as_ref().map(drop).map_err(SyncError::clone));
        }
        let (session, refs) = connected?;
        if refs != listing.refs {
            listing.refs = refs;
            listing.searches.clear();
        }
        Ok(session)
    }

    fn pick(&self, listing: &Listing, selector: &Selector) -> Result<Pick, SyncError> {
        selector.pick(&listing.refs).map_err(|lack| failure(format!("{} {lack}", self.remote.endpoint)))
    }

    /// Returns the target if the cache has it. Fails if an earlier search showed that the remote lacks it.
    fn cached(&self, listing: &Listing, pick: &Pick) -> Result<Option<Target>, SyncError> {
        let searched = |text: &str| match listing.searches.get(&text.to_lowercase()) {
            Some(None) => Err(self.no_commit(text)),
            _ => Ok(listing.searches.get(text).copied().flatten()),
        };
        let (id, name) = match pick {
            Pick::Ref { name, id } => (Some(*id), Some(name.clone())),
            Pick::Commit(id) if self.objects.commit(*id).is_ok() => (Some(*id), None),
            Pick::Commit(id) => (searched(&id.to_string())?, None),
            Pick::Search(text) if is_short_id(text) => {
                (searched(text)?.or_else(|| self.objects.search(text).ok()), None)
            }
            Pick::Search(text) => (searched(text)?, None),
        };
        Ok(id.filter(|id| self.objects.commit(*id).is_ok()).map(|id| Target { id, name }))
    }

    fn cannot_fetch(&self, error: &git2::Error) -> SyncError {
        let advice =
            if error.class() == ErrorClass::Os { "; free some space, or choose another --cache-dir" } else { "" };
        failure(format!("cannot fetch {}: {}{advice}", self.remote.endpoint, reason(error)))
    }

    fn no_commit(&self, name: &str) -> SyncError {
        failure(format!("{} has no commit {name} on any branch or tag", self.remote.endpoint))
    }
}

fn lacks_shallow(error: &git2::Error) -> bool {
    error.message() == "server doesn't support shallow"
}

fn locate(scratch: &Repository, refs: &Refs, pick: &Pick) -> Option<Target> {
    let (id, name) = match pick {
        Pick::Ref { name, id } => (*id, Some(name.clone())),
        Pick::Commit(id) => (*id, None),
        Pick::Search(text) => {
            let (start, steps) = text.split_at(text.find(['~', '^']).unwrap_or(text.len()));
            let expression = match Selector::typed(start).pick(refs) {
                Ok(Pick::Ref { id, .. }) => format!("{id}{steps}"),
                _ => text.clone(),
            };
            (scratch.revparse_single(&expression).ok()?.id(), None)
        }
    };
    scratch.find_object(id, None).ok()?.peel_to_commit().ok().map(|_| Target { id, name })
}
