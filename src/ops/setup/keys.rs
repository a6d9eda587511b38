//! Turns the folders and logins that a Sync is given on this machine into Secrets that the agent can read.

use super::requirements::unmet;
use super::step::{self, Step};
use crate::api::sync::{KeysRef, NameRef, SourceSpec, Sync};
use crate::cluster::{Cluster, Write};
use crate::model::secret::is_valid_key;
use crate::model::{ApiResource, Code, Live, ObjectId, SecretData, SyncError};
use crate::plan::deployers::other_owner;
use crate::resolve::absent;
use crate::source::enrolment::{Credentials, Repository};
use crate::source::{Request, Sources, Tenant, read_keys};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::{Value, json};
use std::time::{Duration, Instant};

/// On a Secret that was stored here: the site that its login is for, or else what its keys do.
const STORED_FOR: &str = "espalier.dev/stored-for";
pub(super) const CANNOT_DECRYPT: &str =
    "has no key to decrypt with; an age identity must be in a file *.agekey, and a private PGP key in *.asc";
const TRIAL_TIME: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Git,
    Signers,
    Decryption,
}

/// A Secret of the Sync's that is to hold what was given here.
pub struct Wanted {
    pub id: ObjectId,
    pub purpose: Purpose,
    given: Option<SecretData>,
}

/// A [`Wanted`] Secret whose content is settled.
pub struct Secret {
    id: ObjectId,
    purpose: Purpose,
    stored_for: String,
    live: Option<Live>,
    pub content: Credentials,
}

impl Purpose {
    fn name(self) -> &'static str {
        match self {
            Self::Git => "git",
            Self::Signers => "signers",
            Self::Decryption => "decryption",
        }
    }

    pub fn secret_of(self, sync: &Sync) -> ObjectId {
        ObjectId::new("", "Secret", &sync.namespace, &format!("{}-{}", sync.name, self.name()))
    }
}

/// Points the Sync at Secrets in place of folders, and returns those Secrets. `has_login` says that there is a
/// login for the repository even if no folder is named.
pub fn move_into_secrets(sync: &mut Sync, has_login: bool) -> Result<Vec<Wanted>, SyncError> {
    let ids = [Purpose::Git, Purpose::Signers, Purpose::Decryption].map(|purpose| (purpose, purpose.secret_of(sync)));
    let source = &mut sync.spec.source;
    if has_login {
        source.credentials.get_or_insert_default();
    }
    let places = [
        source.credentials.as_mut(),
        source.verify.as_mut().map(|verify| &mut verify.allowed_signers),
        sync.spec.decryption.as_mut().and_then(|decryption| decryption.credentials.as_mut()),
    ];
    let mut wanted = Vec::new();
    for ((purpose, id), place) in ids.into_iter().zip(places) {
        let is_own = |keys: &KeysRef| purpose == Purpose::Git && keys.secret_ref == Some(NameRef::new(&id.name));
        let Some(place) = place.filter(|keys| keys.secret_ref.is_none() || has_login && is_own(keys)) else { continue };
        let given = place.dir.as_deref().map(read_keys).transpose()?;
        if let Some((dir, keys)) = place.dir.as_ref().zip(given.as_ref()) {
            let refuse = |fault| Err(SyncError::new(Code::Config, format!("{} {fault}", dir.display())));
            match keys.iter().map(|(name, _)| name).find(|name| !is_valid_key(name)) {
                Some(name) => return refuse(format!("has a file {name:?}, which no key of a Secret may be called")),
                None if keys.iter().next().is_none() => {
                    return refuse("has no file; put one there for each key".into());
                }
                None if purpose == Purpose::Decryption && !crate::render::can_decrypt_with(keys) => {
                    return refuse(CANNOT_DECRYPT.into());
                }
                None => {}
            }
        }
        *place = KeysRef { dir: None, secret_ref: Some(NameRef::new(&id.name)) };
        wanted.push(Wanted { id, purpose, given });
    }
    Ok(wanted)
}

/// Fails unless a Secret that the user has named exists.
pub(super) async fn require(cluster: &Cluster, id: &ObjectId) -> Result<(), SyncError> {
    step::read(cluster, &crate::resolve::resource_of(id), id).await?.map(drop).ok_or_else(|| absent(id))
}

impl Wanted {
    /// Returns `None` if the user has made a Secret of this name, and there is nothing new to put into it.
    pub(super) async fn settle(self, cluster: &Cluster, repository: &Repository) -> Result<Option<Secret>, SyncError> {
        let Self { id, purpose, given } = self;
        let stored_for = if purpose == Purpose::Git { repository.site.clone() } else { purpose.name().into() };
        let live = step::read(cluster, &ApiResource::secrets(), &id).await?;
        if let Some(Live { metadata, .. }) = &live {
            let is_ours = other_owner(&id, metadata).is_none();
            match metadata.annotation(STORED_FOR).filter(|_| is_ours) {
                Some(site) if site == stored_for => {}
                Some(site) => {
                    let advice = "delete it if nothing needs it, or pass another --name";
                    return Err(unmet(format!("{id} holds the login for {site}, not for {stored_for}; {advice}")));
                }
                None if given.is_none() && !repository.has_login() => return Ok(None),
                None => {
                    let flag = if purpose == Purpose::Git { "credentials" } else { purpose.name() };
                    let advice = format!("to use it as it is, pass only --{flag}-secret {}", id.name);
                    return Err(unmet(format!("{id} belongs to someone else, so it is not overwritten; {advice}")));
                }
            }
        }
        let stored = live.as_ref().map(keys_in).unwrap_or_default();
        let plain = |keys| Credentials { keys, ..Credentials::default() };
        let content = match purpose {
            Purpose::Git => {
                let repository = repository.clone();
                let gathering = tokio::task::spawn_blocking(move || repository.credentials(given.as_ref(), &stored));
                gathering.await.map_err(|error| unmet(format!("cannot gather the credentials: {error}")))??
            }
            // A signer that is left out must lose its trust.
            Purpose::Signers => plain(given.unwrap_or_default()),
            Purpose::Decryption => plain(with_more(&id, &stored, &given.unwrap_or_default())?),
        };
        Ok(Some(Secret { id, purpose, stored_for, live, content }))
    }
}

pub(super) fn keys_in(secret: &Live) -> SecretData {
    SecretData::of(&secret.value(), true)
}

/// The cluster may hold the only copy of a decryption key, so none is removed or replaced.
fn with_more(id: &ObjectId, stored: &SecretData, given: &SecretData) -> Result<SecretData, SyncError> {
    if let Some((name, _)) = given.iter().find(|(name, value)| stored.get(name).is_some_and(|old| old != *value)) {
        let advice = "give the new file another name to keep both, or edit the Secret";
        return Err(unmet(format!("{id} has another {name}, which may be the only copy of that key; {advice}")));
    }
    Ok(stored.iter().chain(given.iter()).map(|(name, value)| (name.to_owned(), value.to_vec())).collect())
}

impl Secret {
    fn stored(&self) -> Option<SecretData> {
        self.live.as_ref().map(keys_in)
    }

    /// Whether it exists, and is to hold something else.
    pub(super) fn is_changed(&self) -> bool {
        self.stored().is_some_and(|stored| stored != self.content.keys)
    }

    /// Fails if new credentials are to replace some that work, and do not. A server that this machine cannot reach
    /// answers neither, and so is no obstacle.
    pub(super) async fn check_login(&self, sources: &Sources, spec: &SourceSpec) -> Result<(), SyncError> {
        let read_with = async |keys: SecretData| {
            // The agent will have none of this user's own logins.
            let tenant = Some(Tenant::anonymous());
            let spec = SourceSpec { verify: None, ..spec.clone() };
            let source = sources.open(Request { spec, credentials: Some(keys), signers: None, tenant })?;
            source.head(Instant::now(), Instant::now() + TRIAL_TIME).await.map(drop)
        };
        let Some(stored) = self.stored().filter(|_| self.purpose == Purpose::Git && self.is_changed()) else {
            return Ok(());
        };
        match read_with(self.content.keys.clone()).await {
            Err(problem) if read_with(stored).await.is_ok() => Err(unmet(format!(
                "{} is left as it is, since its credentials work and the new ones do not: {problem}",
                self.id
            ))),
            _ => Ok(()),
        }
    }

    pub(super) async fn store(&self, cluster: &Cluster) -> Result<Step, SyncError> {
        let ObjectId { namespace, name, .. } = &self.id;
        let metadata = json!({"name": name, "annotations": {STORED_FOR: self.stored_for}});
        let new = || json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata});
        let mut secret = self.live.as_ref().map_or_else(new, Live::value);
        secret["data"] = Value::from_iter(self.content.keys.iter().map(|(key, it)| (key, BASE64_STANDARD.encode(it))));
        let write = if self.live.is_some() { Write::Replace(&secret) } else { Write::Create(&secret) };
        let written = cluster.write(&ApiResource::secrets(), namespace, name, write).await;
        let written = written.map_err(|refusal| refusal.problem(format_args!("cannot store {}", self.id)))?;
        Ok(Step::of_write(&self.id, self.live.as_ref(), &written.object))
    }
}
