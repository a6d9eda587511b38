//! Asking the API server who someone is, and what they may do.

use super::{Cluster, Write};
use crate::model::{ApiError, ApiResource, Live};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::collections::BTreeMap;

/// A user as a TokenReview describes them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct User {
    pub username: String,
    pub uid: String,
    pub groups: Vec<String>,
    pub extra: BTreeMap<String, Vec<String>>,
}

/// The `resourceAttributes` of an access review. An empty namespace or name stands for all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize)]
pub struct Permission {
    pub verb: &'static str,
    pub group: String,
    pub resource: String,
    pub subresource: &'static str,
    pub namespace: String,
    pub name: String,
}

impl Cluster {
    /// The name of the user that the credentials belong to. It is asked for once.
    pub async fn user(&self) -> Result<String, ApiError> {
        let ask = async || {
            let status = self.as_agent().review("authentication", "SelfSubjectReview", None).await?;
            Ok(status["userInfo"]["username"].as_str().unwrap_or_default().to_owned())
        };
        self.server.user.get_or_try_init(ask).await.cloned()
    }

    /// Whether this identity has every right in every namespace.
    pub async fn may_do_anything(&self) -> Result<bool, ApiError> {
        self.may(&Permission { verb: "*", group: "*".into(), resource: "*".into(), ..Permission::default() }).await
    }

    pub async fn may(&self, permission: &Permission) -> Result<bool, ApiError> {
        let spec = json!({"resourceAttributes": permission});
        Ok(self.review("authorization", "SelfSubjectAccessReview", Some(spec)).await?["allowed"] == true)
    }

    /// Returns `None` if the server does not accept the token.
    pub async fn owner_of_token(&self, token: &str) -> Result<Option<User>, ApiError> {
        let status = self.review("authentication", "TokenReview", Some(json!({"token": token}))).await?;
        Ok(User::deserialize(&status["user"]).ok().filter(|_| status["authenticated"] == true))
    }

    pub async fn allows(&self, user: &User, permission: &Permission) -> Result<bool, ApiError> {
        let User { username, uid, groups, extra } = user;
        let spec =
            json!({"user": username, "uid": uid, "groups": groups, "extra": extra, "resourceAttributes": permission});
        Ok(self.review("authorization", "SubjectAccessReview", Some(spec)).await?["allowed"] == true)
    }

    /// Returns the review's status.
    async fn review(&self, group: &str, kind: &str, spec: Option<Value>) -> Result<Value, ApiError> {
        let reviews = ApiResource::known(&format!("{group}.k8s.io"), "v1", kind, &format!("{}s", kind.to_lowercase()));
        let mut review = json!({"apiVersion": reviews.api_version(), "kind": kind});
        spec.into_iter().for_each(|spec| review["spec"] = spec);
        Ok(self.write::<Live>(&reviews, "", "", Write::Create(&review)).await?.object.value()["status"].take())
    }
}
