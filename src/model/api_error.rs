//! `ApiError`: a failed request to the API server, classified from the reply.

use super::{Code, SyncError, secret};
use serde::Deserialize;
use std::fmt::Display;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ApiErrorKind {
    /// No usable answer. The request may or may not have taken effect.
    Unreachable,
    /// 429, or a 5xx that may pass.
    Busy,
    Unauthorized,
    Forbidden,
    /// A 404 that names the requested object.
    NotFound,
    /// A 404 that names no object: the kind is not served at this path, which proves nothing about the object.
    NotServed,
    MissingNamespace,
    NamespaceTerminating,
    AlreadyExists,
    Conflict,
    Expired,
    /// Every cause says that a field may not change.
    Immutable,
    Invalid,
    /// Server-side apply cannot express the object, as with duplicate list keys. A create or a patch may work.
    Unmergeable,
    /// Every cause says that another Service has the port or the address.
    Allocated,
    OverQuota,
    /// An admission or conversion webhook did not answer.
    WebhookDown,
    /// A webhook has side effects, so the server will not dry-run through it.
    NoDryRun,
    /// Not sent, because the Lease was lost.
    Fenced,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    pub why: ApiErrorKind,
    pub message: String,
    /// The fields that the server blames.
    pub fields: Vec<String>,
    pub objector: Option<Objector>,
    /// For `OverQuota`: the resources that the request would exceed.
    pub excess: Vec<Excess>,
    /// For a Service that is `OverQuota`: the namespace's ResourceQuotas, if they could be read.
    pub quotas: Option<Box<[serde_json::Value]>>,
}

/// What rejected a request. The server says that only in its message, which is parsed once, here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Objector {
    Webhook,
    /// An admission policy.
    Policy,
    ServiceAccount,
    PriorityClass,
    RuntimeClass,
    Rbac,
    /// The cluster serves nothing of the API group.
    AbsentGroup,
}

/// The first match counts.
const OBJECTORS: [(&str, Objector); 8] = [
    ("admission webhook", Objector::Webhook),
    ("AdmissionPolicy", Objector::Policy),
    ("service account", Objector::ServiceAccount),
    ("PriorityClass", Objector::PriorityClass),
    ("RuntimeClass", Objector::RuntimeClass),
    ("cannot ", Objector::Rbac),
    ("may not ", Objector::Rbac),
    ("RBAC", Objector::Rbac),
];

/// A resource of a quota that a request would overdraw.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Excess {
    pub resource: String,
    /// Requested, used and limit. `None` unless all three are plain numbers.
    pub amounts: Option<[usize; 3]>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    reason: String,
    message: String,
    details: Details,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Details {
    name: String,
    kind: String,
    causes: Vec<Cause>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Cause {
    reason: String,
    message: String,
    field: String,
}

/// Definite rejections that the server reports as 500.
const MALFORMED: [&str; 6] = [
    // Comes alone when a manager's fields are recorded at an older API version that lacks the field.
    "field not declared in schema",
    "failed to create typed patch object",
    "failed to convert new object",
    "failed to create typed live object",
    "failed to prune fields",
    "request is too large",
];

const UNMERGEABLE: [&str; 4] =
    ["duplicate entries for key", "omits key field", "may not have a null element", "Invalid value: \"null\""];

const MAY_NOT_CHANGE: [&str; 9] = [
    "immutable",
    "may not change",
    "cannot change",
    "may not be changed",
    "cannot be changed",
    "cannot be modified",
    "forbidden to update",
    "are forbidden",
    "may not be updated",
];

const MAX_MESSAGE: usize = 1500;

impl ApiError {
    pub fn new(why: ApiErrorKind, message: impl Into<String>) -> Self {
        Self { why, message: message.into(), fields: Vec::new(), objector: None, excess: Vec::new(), quotas: None }
    }

    /// Reads an error reply to a request about the resource `plural`. What the server says of a Secret is not kept.
    pub fn from_reply(code: u16, body: &[u8], plural: &str) -> Self {
        let status: Status = serde_json::from_slice(body).unwrap_or_default();
        let why = classify(code, &status, plural);
        let mut fields: Vec<_> = status.details.causes.iter().map(|cause| cause.field.clone()).collect();
        fields.retain(|field| !field.is_empty());
        let message = if plural == "secrets" {
            fields.iter_mut().for_each(|field| *field = without_values(field));
            fields.extend(undeclared_field(&status.message));
            about_a_secret(code, why, &status, &fields)
        } else if status.message.is_empty() {
            format!("the server answered {code}")
        } else {
            abridge(&status.message)
        };
        let excess = if why == ApiErrorKind::OverQuota { excess(&status.message) } else { Vec::new() };
        let objector =
            OBJECTORS.iter().find(|(words, _)| status.message.contains(words)).map(|(_, objector)| *objector);
        Self { why, message, fields, objector, excess, quotas: None }
    }

    /// Whether the same request may succeed later, with nothing changed.
    pub fn is_transient(&self) -> bool {
        matches!(self.why, ApiErrorKind::Unreachable | ApiErrorKind::Busy | ApiErrorKind::WebhookDown)
    }

    /// This error as a `SyncError`, prefixed with `step`, such as "cannot list Pods".
    pub fn problem(&self, step: impl Display) -> SyncError {
        let code = if self.why == ApiErrorKind::Fenced { Code::Lease } else { Code::Cluster };
        SyncError::new(code, format!("{step}: {self}"))
    }
}

fn classify(code: u16, status: &Status, plural: &str) -> ApiErrorKind {
    let says = |words: &str| status.message.contains(words);
    let causes = &status.details.causes;
    let may_not_change = |cause: &Cause| {
        let message = cause.message.to_ascii_lowercase();
        // The verdict follows the quoted value, which may itself hold any words.
        let verdict = message.rsplit_once("\": ").or(message.rsplit_once("}: ")).map_or(&*message, |(_, end)| end);
        MAY_NOT_CHANGE.iter().any(|words| verdict.contains(words))
    };
    match code {
        401 => ApiErrorKind::Unauthorized,
        403 if causes.iter().any(|cause| cause.reason == "NamespaceTerminating") => ApiErrorKind::NamespaceTerminating,
        403 if says("exceeded quota: ") => ApiErrorKind::OverQuota,
        403 => ApiErrorKind::Forbidden,
        404 if status.details.kind == "namespaces" && plural != "namespaces" => ApiErrorKind::MissingNamespace,
        404 if !status.details.name.is_empty() => ApiErrorKind::NotFound,
        404 => ApiErrorKind::NotServed,
        409 if status.reason == "AlreadyExists" => ApiErrorKind::AlreadyExists,
        409 => ApiErrorKind::Conflict,
        410 => ApiErrorKind::Expired,
        422 if !causes.is_empty() && causes.iter().all(may_not_change) => ApiErrorKind::Immutable,
        422 if !causes.is_empty() && causes.iter().all(|it| it.message.contains("already allocated")) => {
            ApiErrorKind::Allocated
        }
        422 | 500 if UNMERGEABLE.iter().any(|words| says(words)) => ApiErrorKind::Unmergeable,
        400 if says("does not support dry run") => ApiErrorKind::NoDryRun,
        408 | 429 => ApiErrorKind::Busy,
        500.. if MALFORMED.iter().any(|words| says(words)) => ApiErrorKind::Invalid,
        500.. if says("failed calling webhook") || says("conversion webhook") => ApiErrorKind::WebhookDown,
        500.. => ApiErrorKind::Busy,
        _ => ApiErrorKind::Invalid,
    }
}

/// The path of a Secret's field, as far as it is made of names. The server puts a key that it rejects in brackets.
fn without_values(field: &str) -> String {
    let is_name = |key: &str| key.split('/').all(secret::is_valid_key);
    match field.split_once('[') {
        None if is_name(field) => field.into(),
        Some((path, key)) if is_name(path) && key.strip_suffix(']').is_some_and(is_name) => field.into(),
        Some((path, _)) if is_name(path) => format!("{path}[***]"),
        _ => "***".into(),
    }
}

/// Reads `…, requested: a=1,b=2, used: a=3,b=4, limited: a=3,b=5`.
fn excess(message: &str) -> Vec<Excess> {
    let pairs = |heading: &str| {
        let list = message.rsplit_once(heading).and_then(|(_, rest)| rest.split(' ').next());
        list.unwrap_or_default().split(',').filter_map(|pair| pair.split_once('='))
    };
    let amounts = |resource: &str| {
        let amount = |heading| pairs(heading).find(|(name, _)| *name == resource)?.1.parse().ok();
        Some([amount("requested: ")?, amount("used: ")?, amount("limited: ")?])
    };
    pairs("requested: ").map(|(resource, _)| Excess { resource: resource.into(), amounts: amounts(resource) }).collect()
}

fn undeclared_field(message: &str) -> Option<String> {
    let path = message.strip_suffix(": field not declared in schema")?.rsplit(' ').next()?;
    path.chars().all(|c| c.is_ascii_alphanumeric() || c == '.').then(|| path.to_owned())
}

fn about_a_secret(code: u16, why: ApiErrorKind, status: &Status, fields: &[String]) -> String {
    let verb = ["get", "list", "watch", "create", "update", "patch", "delete"]
        .into_iter()
        .find(|verb| status.message.contains(&format!("cannot {verb} resource \"secrets\"")));
    let gist = match (why, verb) {
        (ApiErrorKind::Forbidden, Some(verb)) => {
            return format!("this account may not {verb} Secrets there; grant it that right");
        }
        (ApiErrorKind::NotFound, _) => return "there is no such Secret".into(),
        (ApiErrorKind::MissingNamespace, _) => return "its namespace does not exist".into(),
        (ApiErrorKind::NamespaceTerminating, _) => return "its namespace is terminating".into(),
        (ApiErrorKind::Unauthorized, _) => return "the server does not accept these credentials".into(),
        (ApiErrorKind::OverQuota, _) => "it would exceed a quota",
        (ApiErrorKind::Forbidden, None) => "a quota, policy or webhook forbids it",
        (ApiErrorKind::Immutable, _) => "a field is immutable",
        (ApiErrorKind::Invalid | ApiErrorKind::Unmergeable, _) => "the server finds it invalid",
        (ApiErrorKind::WebhookDown, _) => "an admission webhook does not answer",
        _ => "the server refused",
    };
    let blamed = if fields.is_empty() { String::new() } else { format!(" at {}", fields.join(", ")) };
    format!("{gist}{blamed} (status {code}; the server's message is hidden, because it may contain Secret data)")
}

/// Cuts out the middle of a long message, since the server quotes whole values and gives its reason after them.
fn abridge(message: &str) -> String {
    let characters: Vec<char> = message.chars().map(|c| if c.is_control() { ' ' } else { c }).collect();
    if characters.len() <= MAX_MESSAGE {
        return characters.into_iter().collect();
    }
    let head = &characters[..MAX_MESSAGE / 3];
    let tail = &characters[characters.len() - MAX_MESSAGE / 3..];
    // Cut between values, or else between words, because part of a secret value would not be masked.
    let head = String::from_iter(head);
    let tail = String::from_iter(tail);
    let head = head.rfind('"').or(head.rfind(' ')).map_or("", |end| &head[..end]);
    let tail = tail.find('"').or(tail.find(' ')).map_or("", |start| &tail[start + 1..]);
    format!("{head} … {tail}")
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn invalid(causes: &[&str]) -> ApiErrorKind {
        let causes: Vec<_> = causes.iter().map(|message| json!({"field": "spec", "message": message})).collect();
        ApiError::from_reply(422, json!({"details": {"causes": causes}}).to_string().as_bytes(), "jobs").why
    }

    #[test]
    fn only_a_reply_whose_causes_all_forbid_change_is_immutable() {
        assert_eq!(invalid(&["Invalid value: {\"a\":1}: field is immutable"]), ApiErrorKind::Immutable);
        assert_eq!(invalid(&["Invalid value: {}: field is immutable", "Required value"]), ApiErrorKind::Invalid);
        assert_eq!(invalid(&["Invalid value: \"immutable\": must be a number"]), ApiErrorKind::Invalid);
        assert_eq!(invalid(&[]), ApiErrorKind::Invalid);
    }

    #[test]
    fn a_404_proves_absence_only_when_it_names_the_object() {
        let why = |body: &str| ApiError::from_reply(404, body.as_bytes(), "widgets").why;
        assert_eq!(why(r#"{"details": {"name": "w", "kind": "widgets"}}"#), ApiErrorKind::NotFound);
        assert_eq!(why(r#"{"reason": "NotFound", "details": {}}"#), ApiErrorKind::NotServed);
        assert_eq!(why("404 page not found"), ApiErrorKind::NotServed);
    }

    #[test]
    fn a_key_that_may_hold_a_value_is_not_named() {
        let causes = ["data[pin:8675309]", "data[tls.key]", "pin is 8675309"].map(|field| json!({"field": field}));
        let refusal =
            ApiError::from_reply(422, json!({"details": {"causes": causes}}).to_string().as_bytes(), "secrets");
        assert!(refusal.message.contains("at data[***], data[tls.key], *** ("), "{refusal}");
    }

    #[test]
    fn a_long_message_is_not_cut_inside_a_value() {
        let message = format!("spec.a: Invalid value: \"{}\": too long", "marker ".repeat(300));
        assert_eq!(abridge(&message), "spec.a: Invalid value:  … : too long");
    }

    #[test]
    fn words_about_a_secret_are_withheld() {
        let body = json!({"message": "failed to create typed patch object: .data.pin: got 8675309"}).to_string();
        let refusal = ApiError::from_reply(500, body.as_bytes(), "secrets");
        assert!(refusal.why == ApiErrorKind::Invalid && !refusal.message.contains("8675309"));
    }
}
