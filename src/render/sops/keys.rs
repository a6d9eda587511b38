//! The keys that a file's metadata lists, in their groups.

use crate::render::secrets::without_password;
use serde_json::{Map, Value, json};
use std::collections::BTreeSet;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Provider {
    Age,
    Pgp,
    Vault,
    Aws,
    Gcp,
    Azure,
    Huawei,
}

impl Provider {
    const ALL: [Self; 7] = [Self::Age, Self::Pgp, Self::Vault, Self::Aws, Self::Gcp, Self::Azure, Self::Huawei];

    /// The name of its list in the metadata.
    fn field(self) -> &'static str {
        match self {
            Self::Age => "age",
            Self::Pgp => "pgp",
            Self::Vault => "hc_vault",
            Self::Aws => "kms",
            Self::Gcp => "gcp_kms",
            Self::Azure => "azure_kv",
            Self::Huawei => "hckms",
        }
    }

    /// The fields of an entry that say which key it is, and how to reach it.
    fn naming_fields(self) -> &'static [&'static str] {
        match self {
            Self::Age => &["recipient"],
            Self::Pgp => &["fp"],
            Self::Vault => &["vault_address", "engine_path", "key_name"],
            Self::Aws => &["arn", "role", "aws_profile"],
            Self::Gcp => &["resource_id"],
            Self::Azure => &["vault_url", "name", "version"],
            Self::Huawei => &["key_id"],
        }
    }
}

/// Any one key of a group unwraps the group's share of the data key.
pub type Group = Vec<(Provider, Value)>;

pub struct Keys {
    pub groups: Vec<Group>,
    /// How many groups it takes.
    pub needed: usize,
}

impl Keys {
    pub fn of(metadata: &Value) -> Self {
        // As in sops, keys at the top hide any groups.
        let groups = match group(metadata) {
            top if top.is_empty() => metadata["key_groups"].as_array().into_iter().flatten().map(group).collect(),
            top => vec![top],
        };
        let threshold = &metadata["shamir_threshold"];
        let threshold = threshold.as_u64().or_else(|| threshold.as_str()?.parse().ok());
        let needed = match threshold.and_then(|it| usize::try_from(it).ok()) {
            Some(threshold @ 2..) if groups.len() > 1 => threshold,
            _ => groups.len().max(1),
        };
        Self { groups, needed }
    }

    /// The public name of each key, with its group if there are several.
    pub fn recipients(&self) -> BTreeSet<String> {
        let mut all = BTreeSet::new();
        for (number, group) in (1..).zip(&self.groups) {
            for (provider, entry) in group {
                let parts = provider.naming_fields().iter().map(|field| without_password(text(entry, field)));
                let name = parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" ");
                all.insert(match self.groups.len() {
                    1 => format!("{} {name}", provider.field()),
                    _ => format!("{} {name} (group {number}, with {} needed)", provider.field(), self.needed),
                });
            }
        }
        all
    }

    /// The same groups with only their age keys.
    pub fn age_only(&self) -> Vec<Group> {
        let age = |group: &Group| group.iter().filter(|(provider, _)| *provider == Provider::Age).cloned().collect();
        self.groups.iter().map(age).collect()
    }
}

fn group(lists: &Value) -> Group {
    let entries = |provider: Provider| {
        let listed = lists[provider.field()].as_array().into_iter().flatten().filter(|entry| entry.is_object());
        listed.map(move |entry| (provider, entry.clone()))
    };
    Provider::ALL.into_iter().flat_map(entries).collect()
}

/// The fields of the metadata that list `groups`. Empty groups are left out, since a flat file cannot express them.
pub fn fields(groups: &[Group]) -> Map<String, Value> {
    let lists = |group: &Group| {
        let list = |provider: Provider| {
            let entries: Vec<_> = group.iter().filter(|(of, _)| *of == provider).map(|(_, it)| it.clone()).collect();
            (!entries.is_empty()).then(|| (provider.field().to_owned(), entries.into()))
        };
        Provider::ALL.into_iter().filter_map(list).collect::<Map<_, _>>()
    };
    match groups {
        [only] => lists(only),
        _ => {
            let all: Vec<_> = groups.iter().filter(|group| !group.is_empty()).map(lists).collect();
            Map::from_iter([("key_groups".into(), json!(all))])
        }
    }
}

/// A field of an entry or of credentials. It is empty if it is missing or is not text.
pub fn text<'a>(entry: &'a Value, field: &str) -> &'a str {
    entry[field].as_str().unwrap_or_default()
}

/// Whether `part` can be put in a URL's path without leading anywhere else.
pub fn is_path_segment(part: &str) -> bool {
    !matches!(part, "" | "." | "..") && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:@+".contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_groups_are_needed_unless_a_threshold_says_otherwise() {
        let three = json!([{"age": [{}]}, {"pgp": [{}]}, {"kms": [{}, 7]}]);
        for (metadata, groups, needed) in [
            (json!({"key_groups": three}), 3, 3),
            (json!({"key_groups": three, "shamir_threshold": 2}), 3, 2),
            (json!({"key_groups": three, "shamir_threshold": "2"}), 3, 2),
            (json!({"key_groups": three, "shamir_threshold": -1}), 3, 3),
            (json!({"key_groups": three, "shamir_threshold": 2, "age": [{}]}), 1, 1),
            (json!({"age": "none"}), 0, 1),
        ] {
            let keys = Keys::of(&metadata);
            assert_eq!((keys.groups.len(), keys.needed), (groups, needed), "{metadata}");
        }
    }
}
