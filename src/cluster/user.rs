//! Asking the API server who we are, and what we may do.

use super::{Cluster, Write};
use crate::model::{ApiError, ApiResource, Live};
use serde_json::json;

impl Cluster {
    /// The name of the user that the credentials belong to. It is asked for once.
    pub async fn user(&self) -> Result<String, ApiError> {
        let ask = async || {
            let reviews = ApiResource::known("authentication.k8s.io", "v1", "SelfSubjectReview", "selfsubjectreviews");
            let review = json!({"apiVersion": reviews.api_version(), "kind": reviews.kind});
            let agent = self.as_agent();
            let answer = agent.write::<Live>(&reviews, "", "", Write::Create(&review)).await?.object.value();
            Ok(answer["status"]["userInfo"]["username"].as_str().unwrap_or_default().to_owned())
        };
        self.server.user.get_or_try_init(ask).await.cloned()
    }

    /// Whether this identity has every right in every namespace.
    pub async fn may_do_anything(&self) -> Result<bool, ApiError> {
        let kind = "SelfSubjectAccessReview";
        let reviews = ApiResource::known("authorization.k8s.io", "v1", kind, "selfsubjectaccessreviews");
        let spec = json!({"resourceAttributes": {"verb": "*", "group": "*", "resource": "*"}});
        let review = json!({"apiVersion": reviews.api_version(), "kind": kind, "spec": spec});
        Ok(self.write::<Live>(&reviews, "", "", Write::Create(&review)).await?.object.value()["status"]["allowed"]
            == true)
    }
}
