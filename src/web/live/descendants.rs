//! The workloads and Pods that an object owns, as a tree. Pure.

use crate::health::HealthChecker;
use crate::model::{Time, Verdict};
use serde_json::Value;
use std::cmp::Reverse;

pub struct Descendant {
    pub kind: &'static str,
    pub name: String,
    uid: String,
    /// The UIDs of its owners.
    pub(super) owners: Vec<String>,
    /// 0 for one that the object owns directly.
    pub depth: usize,
    pub verdict: Verdict,
    pub created: Option<Time>,
    /// A Pod's, its init containers first.
    pub containers: Vec<Container>,
    pub node: String,
    /// A ReplicaSet of an earlier rollout.
    is_retired: bool,
}

pub struct Container {
    pub name: String,
    pub image: String,
    /// Such as `running` or `CrashLoopBackOff`.
    pub state: String,
    pub restarts: u64,
    /// How the run before the last restart ended.
    pub last_end: Option<String>,
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

impl Descendant {
    pub fn of(kind: &'static str, object: &Value) -> Self {
        let metadata = &object["metadata"];
        let spec = &object["spec"];
        let status = &object["status"];
        let container = |spec: &Value| {
            let mut statuses = items(&status["initContainerStatuses"]).chain(items(&status["containerStatuses"]));
            Container::of(spec, statuses.find(|it| it["name"] == spec["name"]).unwrap_or(&Value::Null))
        };
        Self {
            kind,
            name: text(&metadata["name"]),
            uid: text(&metadata["uid"]),
            owners: items(&metadata["ownerReferences"]).map(|owner| text(&owner["uid"])).collect(),
            depth: 0,
            verdict: HealthChecker::default().verdict(object, Some(true)),
            created: text(&metadata["creationTimestamp"]).parse().ok(),
            containers: items(&spec["initContainers"]).chain(items(&spec["containers"])).map(container).collect(),
            node: text(&spec["nodeName"]),
            is_retired: kind == "ReplicaSet" && spec["replicas"] == 0 && status["replicas"].as_u64().unwrap_or(0) == 0,
        }
    }
}

impl Container {
    fn of(spec: &Value, status: &Value) -> Self {
        let end = |state: &Value| {
            let ended = &state["terminated"];
            let code = state["terminated"]["exitCode"].as_i64()?;
            Some(format!("{}, exit code {code}", ended["reason"].as_str().unwrap_or("ended")))
        };
        let state = &status["state"];
        let running =
            state.get("running").map(|_| if status["ready"] == true { "ready" } else { "running, not ready" });
        let named = state["waiting"]["reason"].as_str().or(running).map(String::from);
        Self {
            name: text(&spec["name"]),
            image: text(&spec["image"]),
            state: named.or_else(|| end(state)).unwrap_or("not started".into()),
            restarts: status["restartCount"].as_u64().unwrap_or(0),
            last_end: end(&status["lastState"]),
        }
    }
}

/// Those of `all` that descend from `root`, each after its owner: the unwell first, and then the newest.
pub fn tree(mut all: Vec<Descendant>, root: &Value, takes_all: bool) -> Vec<Descendant> {
    let owned_by = |all: &mut Vec<Descendant>, uid: &str, depth: usize| {
        let mut owned: Vec<_> =
            all.extract_if(.., |it| takes_all || it.owners.iter().any(|owner| owner == uid)).collect();
        owned.retain(|it| !it.is_retired);
        owned.iter_mut().for_each(|it| it.depth = depth);
        owned.sort_by_key(|it| (it.verdict.health, it.created, Reverse(it.name.clone())));
        owned
    };
    let mut open = owned_by(&mut all, &text(root), 0);
    let mut tree = Vec::new();
    while let Some(next) = open.pop() {
        open.extend(owned_by(&mut all, &next.uid, next.depth + 1));
        tree.push(next);
    }
    tree
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn only_what_the_object_owns_is_in_its_tree_and_the_unwell_come_first() {
        let of = |kind, name: &str, owner: &str, rest: Value| {
            let mut object = rest;
            (object["kind"], object["apiVersion"]) = (json!(kind), json!(if kind == "Pod" { "v1" } else { "apps/v1" }));
            object["metadata"] = json!({"name": name, "uid": name, "ownerReferences": [{"uid": owner}]});
            Descendant::of(kind, &object)
        };
        let crashing = json!({"name": "web", "restartCount": 4, "state": {"waiting": {"reason": "CrashLoopBackOff"}},
            "lastState": {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}});
        let all = vec![
            of("Pod", "a", "new", json!({})),
            of(
                "Pod",
                "b",
                "new",
                json!({"spec": {"containers": [{"name": "web"}]}, "status": {"containerStatuses": [crashing]}}),
            ),
            of("Pod", "foreign", "other", json!({})),
            of("ReplicaSet", "old", "web", json!({"spec": {"replicas": 0}})),
            of("ReplicaSet", "new", "web", json!({"spec": {"replicas": 2}})),
        ];
        let tree = tree(all, &json!("web"), false);
        assert_eq!(tree.iter().map(|it| (it.depth, &*it.name)).collect::<Vec<_>>(), [(0, "new"), (1, "b"), (1, "a")]);
        let Container { state, restarts, last_end, .. } = &tree[1].containers[0];
        assert_eq!(
            (&**state, *restarts, last_end.as_deref()),
            ("CrashLoopBackOff", 4, Some("OOMKilled, exit code 137"))
        );
    }
}
