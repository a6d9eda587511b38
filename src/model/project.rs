//! What an Argo CD project lets its Applications deploy.

use super::ObjectId;
use super::glob::{Glob, alternatives};
use serde::Deserialize;

/// The limits of one Application, whose cluster is known.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Limits {
    /// For messages.
    pub project: String,
    /// The project's own namespace, which is taken for Argo CD's.
    pub namespace: String,
    /// The cluster's address and its name. Either is empty if it is not known.
    pub server: String,
    pub cluster_name: String,
    pub destinations: Vec<Destination>,
    pub cluster_allowed: Vec<Resources>,
    pub cluster_denied: Vec<Resources>,
    /// `None` allows all.
    pub namespaced_allowed: Option<Vec<Resources>>,
    pub namespaced_denied: Vec<Resources>,
}

/// Patterns, each of which denies if it starts with `!`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Destination {
    pub server: String,
    pub name: String,
    pub namespace: String,
}

/// Patterns. An empty group is the core group, and an empty name is any name.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Resources {
    pub group: String,
    pub kind: String,
    pub name: String,
}

impl Resources {
    fn include(&self, id: &ObjectId) -> bool {
        let fits = |pattern: &str, text| pattern == "*" || Glob::new(pattern).is_some_and(|it| it.matches(text));
        // Only the lists of cluster-scoped kinds have names.
        let is_named = self.name.is_empty() || !id.namespace.is_empty() || fits(&self.name, &id.name);
        fits(&self.kind, &id.kind) && fits(&self.group, &id.group) && is_named
    }
}

impl Limits {
    /// Why the object may not be deployed, as the end of a sentence about it.
    pub fn refusal(&self, id: &ObjectId) -> Option<String> {
        let (scope, allowed, denied) = match id.namespace.as_str() {
            "" => ("cluster", Some(&self.cluster_allowed), &self.cluster_denied),
            _ => ("namespace", self.namespaced_allowed.as_ref(), &self.namespaced_denied),
        };
        let has_it = |list: &Vec<Resources>| list.iter().any(|resources| resources.include(id));
        let project = &self.project;
        if has_it(denied) {
            Some(format!("it is in the {scope}ResourceBlacklist of {project}; remove it there, or use another project"))
        } else if !allowed.is_none_or(has_it) {
            Some(format!(
                "it is not in the {scope}ResourceWhitelist of {project}; add it there, or use another project"
            ))
        } else if !id.namespace.is_empty() && !self.permits_namespace(&id.namespace) {
            Some(format!("its namespace is not among the destinations of {project}; add it there, or use another"))
        } else {
            None
        }
    }

    /// Whether any object of its cluster is refused. If none is, the Application can give itself every right there.
    pub fn restricts(&self) -> bool {
        let has_all = |list: &Vec<Resources>| {
            list.iter().any(|it| it.group == "*" && it.kind == "*" && matches!(it.name.as_str(), "" | "*"))
        };
        let admits_all = |it: &Destination| it.namespace == "*" && self.match_of(it, "any") == Match::Admits;
        let is_open = has_all(&self.cluster_allowed)
            && self.namespaced_allowed.as_ref().is_none_or(has_all)
            && self.cluster_denied.is_empty()
            && self.namespaced_denied.is_empty()
            && self.destinations.iter().any(admits_all)
            && !self
                .destinations
                .iter()
                .any(|it| [&it.name, &it.server, &it.namespace].iter().any(|it| it.starts_with('!')));
        !is_open
    }

    /// For an object that is only taken for namespaced: it is refused if it also would be as a cluster-scoped one.
    pub fn refusal_in_any_scope(&self, id: &ObjectId) -> Option<String> {
        self.refusal(id).filter(|_| self.refusal(&ObjectId { namespace: String::new(), ..id.clone() }).is_some())
    }

    /// Some destination must admit it, and none may exclude it.
    pub fn permits_namespace(&self, namespace: &str) -> bool {
        self.destinations.iter().map(|item| self.match_of(item, namespace)).max() == Some(Match::Admits)
    }

    fn match_of(&self, item: &Destination, namespace: &str) -> Match {
        use Match::{Admits, Excludes, Silent};
        let [name, server] = [(&item.name, &self.cluster_name), (&item.server, &self.server)]
            .map(|(pattern, text)| Match::of(pattern, Some(text.as_str()).filter(|text| !text.is_empty())));
        match (name, server, Match::of(&item.namespace, Some(namespace))) {
            (Admits, _, Admits) | (_, Admits, Admits) => Admits,
            // A name excludes a whole cluster. An address or a namespace excludes only where the other one applies.
            (Excludes, _, _) | (_, Excludes, Admits) | (_, Admits, Excludes) => Excludes,
            _ => Silent,
        }
    }
}

/// What a destination, or one of its patterns, says. A later one outranks an earlier one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Match {
    Silent,
    Admits,
    Excludes,
}

impl Match {
    /// No pattern admits a text that is not known.
    fn of(pattern: &str, text: Option<&str>) -> Self {
        match pattern.strip_prefix('!') {
            Some(excluded) if text.is_none_or(|text| fits(excluded, text)) => Self::Excludes,
            None if text.is_none_or(|text| !fits(pattern, text)) => Self::Silent,
            _ => Self::Admits,
        }
    }
}

/// Whether a chart must not see the object. It could copy one that it may not deploy into one that it may.
pub fn hides(limits: Option<&Limits>, id: &ObjectId) -> bool {
    limits.is_some_and(|limits| limits.refusal(id).is_some())
}

/// Some pattern must let the URL pass, and none that starts with `!` may fit it.
pub fn permits_repository(patterns: &[String], url: &str) -> bool {
    let url = comparable(url);
    let fits = |pattern: &str| fits_as(Glob::for_addresses, &comparable(pattern), &url);
    let is_denied = patterns.iter().filter_map(|pattern| pattern.strip_prefix('!')).any(fits);
    !is_denied && patterns.iter().any(|pattern| pattern == "*" || pattern.starts_with('!') || fits(pattern))
}

/// One spelling for addresses that differ in case, in `.git`, or in how SSH is written.
pub fn comparable(url: &str) -> String {
    let url = url.trim().to_lowercase();
    let url = url.strip_suffix(".git").unwrap_or(&url);
    match url.strip_prefix("ssh://") {
        Some(rest) => rest.into(),
        None if url.contains('@') && !url.contains("://") => url.replacen(':', "/", 1),
        None => url.into(),
    }
}

/// Whether one of Argo CD's patterns, which have `*`, `?`, `[a-z]`, `[!a-z]` and `{a,b}`, fits the text.
pub fn fits(pattern: &str, text: &str) -> bool {
    pattern == "*" || fits_as(Glob::new, pattern, text)
}

fn fits_as(read: fn(&str) -> Option<Glob>, pattern: &str, text: &str) -> bool {
    alternatives(pattern, read).is_ok_and(|globs| globs.iter().any(|glob| glob.matches(text)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_combination_of_patterns_admits_excludes_or_says_nothing() {
        // The groups go by name, their thirds by server, and the signs by namespace: each fits, misses, then denies.
        for (cluster_name, expected) in
            [("a", "+.- +.. +.. | +.- ... -.. | +-- --- ---"), ("", "+.- ... -.. | +.- ... -.. | +-- --- ---")]
        {
            let sign = |name: &str, server: &str, namespace: &str| {
                let item = Destination { name: name.into(), server: server.into(), namespace: namespace.into() };
                let open = Destination { name: String::new(), server: "*".into(), namespace: "*".into() };
                let known = Limits { server: "a".into(), cluster_name: cluster_name.into(), ..Limits::default() };
                let permits = |destinations| Limits { destinations, ..known.clone() }.permits_namespace("a");
                match (permits(vec![item.clone()]), permits(vec![open, item])) {
                    (true, _) => "+",
                    (false, true) => ".",
                    (false, false) => "-",
                }
            };
            let all = ["a", "b", "!a"];
            let signs = all.map(|name| all.map(|server| all.map(|it| sign(name, server, it)).concat()).join(" "));
            assert_eq!(signs.join(" | "), expected);
        }
    }
}
