//! The person behind one request, and their rights.

use super::link::OneTimeLink;
use super::users::{self, Credential, REVIEW_LIFE, Users};
use crate::cluster::{Cluster, Permission, User};
use crate::engine;
use crate::model::owner::OwnerKind;
use crate::model::{ApiResource, Code, Digest, Owner, SyncError};
use futures::stream::{self, StreamExt as _, TryStreamExt as _};
use std::collections::HashSet;
use std::sync::Arc;

const REVIEWS_AT_ONCE: usize = 16;
/// A list of more Syncs than this keeps its refusals for longer, so that a user with rights by name costs no more.
const REVIEWS_PER_LIST: usize = 100;

pub struct Viewer<'a> {
    pub(super) role: Role<'a>,
    pub credential: Credential,
}

pub enum Role<'a> {
    Nobody,
    /// The user of `espalier ui`, whose every request the API server judges.
    Owner(&'a OneTimeLink),
    User(&'a Users, Arc<User>),
}

/// A cluster, and the one who wants to read there.
pub struct Reader<'a> {
    pub cluster: Cluster,
    role: Role<'a>,
}

fn permission(verb: &'static str, owner: &Owner) -> Permission {
    let (group, resource) = match owner.kind {
        OwnerKind::Sync => ("espalier.dev", "syncs"),
        OwnerKind::ManagedResource => ("resources.gardener.cloud", "managedresources"),
    };
    let Owner { namespace, name, .. } = owner.clone();
    Permission { verb, group: group.into(), resource: resource.into(), subresource: "", namespace, name }
}

impl<'a> Viewer<'a> {
    pub fn name(&self) -> Option<&str> {
        match &self.role {
            Role::Nobody => None,
            Role::Owner(link) => Some(&link.user),
            Role::User(_, user) => Some(&user.username),
        }
    }

    /// The name under which an action on this cluster is recorded.
    pub async fn name_at(&self, cluster: &Cluster) -> String {
        match &self.role {
            Role::Owner(link) => engine::user_name(cluster, &link.agent).await,
            _ => self.name().unwrap_or_default().into(),
        }
    }

    /// Whether RBAC on Syncs limits what they see.
    pub fn is_reviewed(&self) -> bool {
        matches!(self.role, Role::User(..))
    }

    /// Whether everything is read with their own kubeconfig.
    pub fn is_owner(&self) -> bool {
        matches!(self.role, Role::Owner(_))
    }

    pub fn can_log_out(&self) -> bool {
        self.is_reviewed() && matches!(self.credential, Credential::Session(_))
    }

    /// Every form has it. Another site cannot know it, so cannot submit one.
    pub fn form_token(&self) -> String {
        match &self.credential {
            Credential::Bearer(secret) | Credential::Session(secret) => Digest::of(["form", secret]).short(32),
            Credential::None => String::new(),
        }
    }

    /// For what is shown. The answer may be a few seconds old.
    pub async fn may(&self, verb: &'static str, owner: &Owner) -> Result<bool, SyncError> {
        match &self.role {
            Role::Nobody => Ok(verb == "get"),
            Role::Owner(_) => Ok(true),
            Role::User(users, user) => {
                users.allows_lately(&users.cluster().await?, user, permission(verb, owner), REVIEW_LIFE).await
            }
        }
    }

    /// For an action. The error is the same whether or not the Sync exists.
    pub async fn require(&self, verb: &'static str, owner: &Owner) -> Result<(), SyncError> {
        let why = match &self.role {
            Role::Owner(_) => return Ok(()),
            Role::Nobody => {
                format!(
                    "this console has no login, so nobody may {verb}; start the agent with --oidc-issuer or --token-login"
                )
            }
            Role::User(users, user) => match permission(verb, owner) {
                asked if users::allows(&users.cluster().await?, user, &asked).await? => return Ok(()),
                Permission { group, resource, .. } => {
                    format!(
                        "{} may not {verb} {owner}; that takes the verb {verb} on {resource}.{group}",
                        user.username
                    )
                }
            },
        };
        Err(SyncError::new(Code::Forbidden, why))
    }

    pub async fn visible(&self, owners: Vec<Owner>) -> Result<HashSet<Owner>, SyncError> {
        let Role::User(users, user) = &self.role else { return Ok(owners.into_iter().collect()) };
        let cluster = &users.cluster().await?;
        let refusal_life = REVIEW_LIFE * (owners.len() / REVIEWS_PER_LIST).clamp(1, 12) as u32;
        let review = |owner: Owner| async move {
            Ok(users.allows_lately(cluster, user, permission("get", &owner), refusal_life).await?.then_some(owner))
        };
        let reviews = stream::iter(owners).map(review).buffer_unordered(REVIEWS_AT_ONCE);
        reviews.try_filter_map(|owner| std::future::ready(Ok(owner))).try_collect().await
    }

    /// Another cluster is asked about the same name and groups, apart from those that only the agent's own can confirm.
    pub async fn reader(&self, cluster: Cluster) -> Result<Reader<'a>, SyncError> {
        let (users, user) = match &self.role {
            Role::Nobody => return Ok(Reader { cluster, role: Role::Nobody }),
            Role::Owner(link) => return Ok(Reader { cluster, role: Role::Owner(link) }),
            Role::User(users, user) => (*users, user),
        };
        let own = users.cluster().await?;
        if own.address() == cluster.address() {
            return Ok(Reader { cluster: own, role: Role::User(users, user.clone()) });
        }
        let is_portable = |name: &String| !name.starts_with("system:");
        if !is_portable(&user.username) {
            let why =
                format!("{} is an account of the agent's cluster, and has no rights on this Sync's", user.username);
            return Err(SyncError::new(Code::Forbidden, why));
        }
        let groups = user.groups.iter().filter(|it| is_portable(it)).cloned().collect();
        let user = User { username: user.username.clone(), groups, ..User::default() };
        Ok(Reader { cluster, role: Role::User(users, Arc::new(user)) })
    }
}

impl Reader<'_> {
    /// Whether the requests are made with the reader's own credentials, and not the agent's.
    pub fn is_direct(&self) -> bool {
        matches!(self.role, Role::Owner(_))
    }

    /// An empty name stands for all.
    pub async fn require(
        &self,
        verb: &'static str,
        (resource, subresource): (&ApiResource, &'static str),
        namespace: &str,
        name: &str,
    ) -> Result<(), SyncError> {
        let group = resource.group.clone();
        let plural = &resource.plural;
        let asked = Permission {
            verb,
            group,
            resource: plural.clone(),
            subresource,
            namespace: namespace.into(),
            name: name.into(),
        };
        let why = match &self.role {
            Role::Owner(_) => return Ok(()),
            Role::Nobody => "this console has no login, so it shows nothing that needs a user's rights".into(),
            Role::User(users, user) if users.allows_lately(&self.cluster, user, asked, REVIEW_LIFE).await? => {
                return Ok(());
            }
            Role::User(..) => {
                let what = [plural.as_str(), subresource].join("/");
                let place = if namespace.is_empty() { String::new() } else { format!(" in namespace {namespace}") };
                format!("you may not {verb} {}{place}", what.trim_end_matches('/'))
            }
        };
        Err(SyncError::new(Code::Forbidden, why))
    }
}
