//! One repository as seen with one set of credentials. Syncs with the same of both share its results.

use super::access::Access;
use super::address::Address;
use super::ancestry::Ancestry;
use super::fetch::{Fetcher, Listing, Target};
use super::objects::{Commit, Objects, reason};
use super::selector::{HEAD_IS, Pick, Refs, Selector};
use super::{blocking, failure, locked, signature};
use crate::model::{Digest, SecretData, SyncError};
use crate::network::Deadline;
use git2::{ErrorCode, Oid};
use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Instant;

pub struct Origin {
    pub address: Address,
    pub access: Access,
    pub objects: Arc<Objects>,
    /// The key of the repository that gave the last answer. A link to a local one may lead elsewhere by now.
    key: Mutex<String>,
    /// `None` for a local repository, which is read in place.
    fetcher: Option<Fetcher>,
    /// Only the lock's holder talks to the remote. Callers queued behind it reuse the answers stored here.
    round: Arc<tokio::sync::Mutex<Round>>,
    /// For each commit, the signed tag that made it trusted, in case that tag is later moved or deleted.
    signing_tags: Mutex<HashMap<Oid, Oid>>,
    /// The last result of `Selector::passed_over` for each range. Outside `round`, so reads never wait for a remote.
    passed_over: Mutex<HashMap<String, Refs>>,
    default_branch: Mutex<Option<String>>,
    /// The last result of `follow`. After a push, the pass of every Sync asks for it again by its id.
    followed: Mutex<Option<Commit>>,
    /// The last that was asked for. The Syncs of a stage all ask for the same.
    ancestry: Mutex<Option<Arc<Ancestry>>>,
}

#[derive(Clone)]
pub struct Question {
    pub selector: Selector,
    pub signers: Option<SecretData>,
}

/// One listing of the refs, and the answers derived from it.
#[derive(Default)]
struct Round {
    began: Option<Instant>,
    listing: Listing,
    answers: HashMap<Digest, Result<Commit, SyncError>>,
}

impl Question {
    fn digest(&self) -> Digest {
        Digest::of([format!("{:?} {:?}", self.selector, self.signers.as_ref().map(SecretData::digest))])
    }
}

impl Origin {
    pub fn new(address: Address, access: Access, cache_dir: &Path) -> Self {
        let (objects, fetcher) = match &address {
            Address::Local(path) => (Arc::new(Objects::new(path.clone())), None),
            Address::Remote(endpoint) => {
                let fetcher = Fetcher::new(endpoint.clone(), access.clone(), cache_dir);
                (fetcher.objects.clone(), Some(fetcher))
            }
        };
        Self {
            key: Mutex::new(key_of(&address, &access)),
            address,
            access,
            objects,
            fetcher,
            round: Arc::default(),
            signing_tags: Mutex::default(),
            passed_over: Mutex::default(),
            default_branch: Mutex::default(),
            followed: Mutex::default(),
            ancestry: Mutex::default(),
        }
    }

    pub fn key(&self) -> String {
        locked(&self.key).clone()
    }

    /// Like `find`, but also keeps the commit in the cache for as long as a Sync polls for it.
    pub async fn follow(
        self: &Arc<Self>,
        question: Question,
        since: Instant,
        end: Instant,
    ) -> Result<Commit, SyncError> {
        let key = question.digest();
        let commit = self.look_up(question, since, end).await?;
        self.fetcher.iter().for_each(|fetcher| fetcher.cache.follow(key, commit.id));
        Ok(locked(&self.followed).insert(commit).clone())
    }

    pub async fn find(self: &Arc<Self>, question: Question, since: Instant, end: Instant) -> Result<Commit, SyncError> {
        let followed = locked(&self.followed).clone().filter(|_| question.signers.is_none());
        match followed.filter(|it| matches!(question.selector, Selector::Commit(id) if id == it.id)) {
            Some(commit) => Ok(commit),
            None => self.look_up(question, since, end).await,
        }
    }

    /// Also marks the commit as in use in the cache.
    async fn look_up(self: &Arc<Self>, question: Question, since: Instant, end: Instant) -> Result<Commit, SyncError> {
        // A commit that is available locally must not queue behind a remote that hangs.
        if matches!(question.selector, Selector::Commit(_)) {
            let origin = self.clone();
            let question = question.clone();
            if let Some(commit) = blocking::run(&self.address, end, move |_| Ok(origin.at_hand(&question))).await? {
                return Ok(commit);
            }
        }
        // After a push every Sync of the repository asks the same, and all but the first need not queue.
        if let Some(answer) = self.round.try_lock().ok().and_then(|round| round.answer(question.digest(), since)) {
            return answer;
        }
        blocking::driven(self.clone().take_turn(question, since, end)).await
    }

    async fn take_turn(self: Arc<Self>, question: Question, since: Instant, end: Instant) -> Result<Commit, SyncError> {
        let mut round = blocking::within(&self.address, end, self.round.clone().lock_owned()).await?;
        let key = question.digest();
        if let Some(answer) = round.answer(key, since) {
            return answer;
        }
        if !round.is_as_new_as(since) {
            round.begin();
        }
        let origin = self.clone();
        blocking::run(&self.address, end, move |deadline| {
            let repository = key_of(&origin.address, &origin.access);
            let answer = origin.answer(&mut round.listing, &question, deadline);
            if answer.is_ok() {
                *locked(&origin.key) = repository;
            }
            // A timeout is not cached, since another caller may have a later deadline.
            if answer.is_ok() || !deadline.is_spent() {
                round.answers.insert(key, answer.clone());
            }
            answer
        })
        .await
    }

    /// `head` is a commit of `branch`.
    pub async fn ancestry(
        self: Arc<Self>,
        branch: Selector,
        head: Oid,
        end: Instant,
    ) -> Result<Arc<Ancestry>, SyncError> {
        let mut round = blocking::within(&self.address, end, self.round.clone().lock_owned()).await?;
        if let Some(known) = locked(&self.ancestry).clone().filter(|known| known.head == head) {
            return Ok(known);
        }
        let origin = self.clone();
        blocking::run(&self.address, end, move |deadline| {
            let read = |repository: &git2::Repository| Ancestry::read(repository, head);
            let ancestry = match &origin.fetcher {
                Some(fetcher) => fetcher.with_recent_history(&mut round.listing, &branch, deadline, read)?,
                None => origin.objects.with(read).map_err(|error| origin.unreadable(&branch, &error))?,
            };
            Ok(locked(&origin.ancestry).insert(Arc::new(ancestry)).clone())
        })
        .await
    }

    /// The branch that HEAD stood for when the refs were last listed.
    pub fn default_branch(&self) -> Option<String> {
        locked(&self.default_branch).clone()
    }

    /// A tag of `commit` that was skipped for a lower one when `selector` was last resolved.
    pub fn passed_over(&self, selector: &Selector, commit: &str) -> Option<String> {
        let all = locked(&self.passed_over);
        all.get(&format!("{selector:?}"))?.iter().find(|(_, id)| id.to_string() == commit).map(|(tag, _)| tag.clone())
    }

    /// Finds or fetches a submodule's commit, blocking the calling thread.
    pub fn find_blocking(&self, id: Oid, deadline: &Deadline) -> Result<Commit, SyncError> {
        let question = Question { selector: Selector::Commit(id), signers: None };
        if let Some(commit) = self.at_hand(&question) {
            return Ok(commit);
        }
        self.answer(&mut self.begin_blocking(deadline)?.listing, &question, deadline)
    }

    /// Fetches a partly unreadable commit again, unless `is_whole` shows that another caller already has.
    pub fn repair(&self, id: Oid, deadline: &Deadline, is_whole: impl Fn() -> bool) -> Result<(), SyncError> {
        let Some(fetcher) = &self.fetcher else { return Ok(()) };
        let mut round = self.begin_blocking(deadline)?;
        if is_whole() { Ok(()) } else { fetcher.repair(&mut round.listing, id, deadline) }
    }

    fn begin_blocking(&self, deadline: &Deadline) -> Result<tokio::sync::MutexGuard<'_, Round>, SyncError> {
        // Polling keeps this future's place in the queue, which trying the lock again and again would not.
        let mut turn = std::pin::pin!(tokio::task::unconstrained(self.round.lock()));
        let ready = || futures::FutureExt::now_or_never(turn.as_mut());
        let mut round = deadline.wait_for(ready).map_err(|_| blocking::timed_out(&self.address))?;
        round.begin();
        Ok(round)
    }

    fn at_hand(&self, question: &Question) -> Option<Commit> {
        let Selector::Commit(id) = question.selector else { return None };
        let commit = self.objects.commit(id).ok()?;
        if let Some(signers) = &question.signers {
            let mut witnesses = std::iter::once(commit.id).chain(self.tags_at_hand(commit.id));
            witnesses.find(|id| signature::verify(&self.objects, *id, None, signers).is_ok())?;
        }
        self.fetcher.iter().for_each(|fetcher| fetcher.cache.keep(id));
        Some(commit)
    }

    fn tags_at_hand(&self, commit: Oid) -> impl Iterator<Item = Oid> {
        let mut ids: Vec<Oid> = locked(&self.signing_tags).get(&commit).copied().into_iter().collect();
        match &self.fetcher {
            Some(fetcher) => ids.extend(fetcher.cache.kept()),
            None => ids.extend(self.objects.refs().unwrap_or_default().into_values()),
        }
        ids.into_iter().filter(move |id| *id != commit && self.objects.commit(*id).is_ok_and(|to| to.id == commit))
    }

    fn answer(&self, listing: &mut Listing, question: &Question, deadline: &Deadline) -> Result<Commit, SyncError> {
        self.objects.close();
        let target = self.obtain_newest(listing, &question.selector, deadline)?;
        let commit = self.objects.commit(target.id).map_err(|error| self.unreadable(&question.selector, &error))?;
        let Some(signers) = &question.signers else { return Ok(commit) };
        let tag = target.name.as_deref().and_then(|name| name.strip_prefix("refs/tags/"));
        let Err(untrusted) = signature::verify(&self.objects, target.id, tag, signers) else {
            if target.id != commit.id {
                locked(&self.signing_tags).insert(commit.id, target.id);
            }
            return Ok(commit);
        };
        if target.name.is_some() && !matches!(question.selector, Selector::Commit(_)) {
            return Err(untrusted);
        }
        // A commit that is requested by id is also trusted if any of its tags is signed.
        for tag in listing.annotated_tags_of(commit.id) {
            self.obtain(listing, &Selector::typed(&tag), deadline)?;
        }
        self.at_hand(&Question { selector: Selector::Commit(commit.id), ..question.clone() }).ok_or(untrusted)
    }

    /// As in Flux, the newest commit wins among tags of the same version.
    fn obtain_newest(
        &self,
        listing: &mut Listing,
        selector: &Selector,
        deadline: &Deadline,
    ) -> Result<Target, SyncError> {
        let target = self.obtain(listing, selector, deadline)?;
        if !matches!(selector, Selector::Range(_)) {
            return Ok(target);
        }
        let local = self.fetcher.is_none().then(|| self.objects.refs().unwrap_or_default());
        let refs = local.as_ref().unwrap_or(&listing.refs);
        let rivals = selector.rivals(refs);
        let mut passed_over = selector.passed_over(refs);
        // A local repository's refs do not say where an annotated tag leads.
        passed_over.values_mut().for_each(|id| *id = self.objects.commit(*id).map_or(*id, |commit| commit.id));
        locked(&self.passed_over).insert(format!("{selector:?}"), passed_over);
        let rivals = rivals.iter().map(|rival| self.obtain(listing, rival, deadline)).collect::<Result<Vec<_>, _>>()?;
        let committed = |rival: &Target| self.objects.commit(rival.id).ok()?.revision.committed_at;
        Ok(rivals.into_iter().max_by_key(committed).unwrap_or(target))
    }

    fn obtain(&self, listing: &mut Listing, selector: &Selector, deadline: &Deadline) -> Result<Target, SyncError> {
        if let Some(fetcher) = &self.fetcher {
            return fetcher.obtain(listing, selector, deadline).inspect(|_| self.note_default_branch(&listing.refs));
        }
        let refs = self.objects.refs().map_err(|error| match error.code() {
            ErrorCode::NotFound => failure(format!(
                "there is no Git repository at {}; a URL needs its scheme, and a plain folder is a dir",
                self.address
            )),
            _ => failure(format!("cannot read {}: {}", self.address, reason(&error))),
        })?;
        self.note_default_branch(&refs);
        match selector.pick(&refs).map_err(|lack| self.lacking(&lack))? {
            Pick::Ref { name, id } => Ok(Target { id, name: Some(name) }),
            Pick::Commit(id) => Ok(Target { id, name: None }),
            Pick::Search(text) => match self.objects.search(&text) {
                Ok(id) => Ok(Target { id, name: None }),
                Err(error) => Err(self.unreadable(selector, &error)),
            },
        }
    }

    fn note_default_branch(&self, refs: &Refs) {
        let branch = refs.keys().find_map(|name| name.strip_prefix(HEAD_IS)?.strip_prefix("refs/heads/"));
        *locked(&self.default_branch) = branch.map(String::from);
    }

    fn lacking(&self, lack: &str) -> SyncError {
        let is_shallow =
            self.fetcher.is_none() && self.objects.with(|repository| Ok(repository.is_shallow())) == Ok(true);
        let advice = if is_shallow { "; it is a shallow clone, so fetch that first" } else { "" };
        failure(format!("{} {lack}{advice}", self.address))
    }

    fn unreadable(&self, selector: &Selector, error: &git2::Error) -> SyncError {
        match error.code() {
            ErrorCode::NotFound => self.lacking(&format!("has no commit {selector}")),
            _ => failure(format!("cannot read {selector} of {}: {}", self.address, reason(error))),
        }
    }
}

/// A mirror stands for the address that was written.
fn key_of(address: &Address, access: &Access) -> String {
    access.mirrored.as_ref().unwrap_or(address).key()
}

impl Round {
    fn is_as_new_as(&self, since: Instant) -> bool {
        self.began.is_some_and(|began| began >= since)
    }

    fn answer(&self, question: Digest, since: Instant) -> Option<Result<Commit, SyncError>> {
        self.answers.get(&question).filter(|_| self.is_as_new_as(since)).cloned()
    }

    fn begin(&mut self) {
        self.began = Some(Instant::now());
        self.listing.expire();
        self.answers.clear();
    }
}
