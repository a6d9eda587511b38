//! What a visitor asked to see. It is all in the query, so the pages work under any proxy's prefix.

use crate::model::owner::OwnerKind;
use crate::model::{Code, ObjectId, Owner, SyncError};
use crate::ops::Request;
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use url::form_urlencoded;

/// The fields of a query or a form.
#[derive(Default, Serialize, Deserialize)]
pub struct Fields(HashMap<String, String>);

impl Fields {
    pub fn parse(encoded: &[u8]) -> Self {
        Self(form_urlencoded::parse(encoded).into_owned().collect())
    }

    pub fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("", |value| value.trim())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct View {
    /// `None` for the list.
    pub owner: Option<Owner>,
    /// One of its objects.
    pub object: Option<ObjectId>,
    /// `grid` for the list, `diff` for a Sync, and `previous` for a log.
    pub tab: String,
    /// The state, the kind and the namespace to filter by. Empty for all.
    pub show: String,
    pub kind: String,
    pub namespace: String,
    pub find: String,
    /// The page number, from 0.
    pub page: usize,
    /// The action to confirm, and the release to roll back to.
    pub action: String,
    pub to: String,
    /// Whose log to show.
    pub pod: String,
    pub container: String,
    /// Set just after an action.
    pub done: String,
}

impl View {
    /// What its action asks for, of the record with this `serial`.
    pub fn request(&self, form: &Fields, serial: u64) -> Result<Request, SyncError> {
        let invalid = |why: String| SyncError::new(Code::Config, why);
        let reason = form.get("reason").to_owned();
        Ok(match self.action.as_str() {
            "reconcile" => Request::Reconcile { upgrade: false },
            "suspend" => {
                let length = Some(form.get("for")).filter(|length| !length.is_empty()).map(str::parse).transpose();
                Request::Suspend { reason, length: length.map_err(invalid)? }
            }
            "resume" => Request::Resume {},
            "rollback" if self.to.parse::<u64>().is_ok() => Request::Rollback { to: Some(self.to.clone()) },
            "unpin" => Request::Unpin {},
            "promote" | "skip-gates" => {
                Request::Promote { revision: None, skip_gates: self.action != "promote", reason }
            }
            "approve" => Request::Approve { serial },
            _ => return Err(invalid("the address names no action".into())),
        })
    }

    pub fn parse(query: &str) -> Self {
        let fields = Fields::parse(query.as_bytes());
        let kind = if fields.get("kind") == "ManagedResource" { OwnerKind::ManagedResource } else { OwnerKind::Sync };
        let owner = Owner { kind, namespace: fields.get("namespace").into(), name: fields.get("name").into() };
        let object = <[&str; 4]>::try_from(fields.get("object").splitn(4, '/').collect::<Vec<_>>());
        let mut view = Self {
            owner: Some(owner).filter(|owner| !owner.name.is_empty()),
            object: object.ok().map(|[group, kind, namespace, name]| ObjectId::new(group, kind, namespace, name)),
            page: fields.get("page").parse::<usize>().unwrap_or(1).saturating_sub(1),
            ..Self::default()
        };
        view.texts().into_iter().for_each(|(name, text)| *text = fields.get(name).into());
        view
    }

    fn texts(&mut self) -> [(&'static str, &mut String); 10] {
        [
            ("tab", &mut self.tab),
            ("show", &mut self.show),
            ("of", &mut self.kind),
            ("in", &mut self.namespace),
            ("find", &mut self.find),
            ("do", &mut self.action),
            ("to", &mut self.to),
            ("pod", &mut self.pod),
            ("container", &mut self.container),
            ("done", &mut self.done),
        ]
    }

    pub fn of(owner: &Owner) -> Self {
        Self { owner: Some(owner.clone()), ..Self::default() }
    }

    pub fn of_object(owner: &Owner, id: ObjectId) -> Self {
        Self { object: Some(id), ..Self::of(owner) }
    }

    pub fn of_action(owner: &Owner, action: &str) -> Self {
        Self { action: action.into(), ..Self::of(owner) }
    }

    pub fn of_diff(owner: &Owner) -> Self {
        Self { tab: "diff".into(), ..Self::of(owner) }
    }

    /// The query's parameters, without those that have their default.
    pub fn pairs(&self) -> Vec<(&'static str, String)> {
        let mut pairs = self.owner.as_ref().map(Owner::query).unwrap_or_default();
        pairs.extend(
            self.object.as_ref().map(|id| ("object", [&*id.group, &id.kind, &id.namespace, &id.name].join("/"))),
        );
        pairs.extend(self.clone().texts().map(|(name, text)| (name, std::mem::take(text))));
        pairs.extend((self.page > 0).then(|| ("page", (self.page + 1).to_string())));
        pairs.retain(|(_, value)| !value.is_empty());
        pairs
    }

    pub fn href(&self) -> String {
        format!("?{}", form_urlencoded::Serializer::new(String::new()).extend_pairs(self.pairs()).finish())
    }
}
