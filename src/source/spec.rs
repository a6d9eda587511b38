//! Checks a Sync's `source` before anything is read.

use super::address::Address;
use super::artifact::{self, Choice};
use super::errors::invalid;
use super::selector::Selector;
use crate::api::sync::SourceSpec;
use crate::model::SyncError;

pub fn validate(spec: &SourceSpec) -> Result<(), SyncError> {
    match (&spec.repo, &spec.dir) {
        (None, None) => return Err(invalid("the source needs a repo (--repo) or a dir (--dir)")),
        (Some(_), Some(_)) => return Err(invalid("the source has both a repo and a dir; keep one")),
        (Some(url), None) if artifact::is_artifact(url) => drop((artifact::address(url)?, Choice::of(spec)?)),
        (Some(url), None) => drop((Address::parse(url)?, Selector::of(spec)?)),
        (None, Some(dir)) if dir.as_os_str().is_empty() => return Err(invalid("source.dir is empty")),
        (None, Some(_)) => {
            let settings = [
                ("ref", spec.reference.is_some()),
                ("semver", spec.semver.is_some()),
                ("credentials", spec.credentials.is_some()),
                ("verify", spec.verify.is_some()),
            ];
            if let Some((name, _)) = settings.iter().find(|(_, is_set)| *is_set) {
                return Err(invalid(format!(
                    "source.{name} has no effect on a dir, whose files are read as they are; give the folder as repo"
                )));
            }
        }
    }
    path(spec).map(drop)
}

/// The path with no empty, `.` or `..` parts.
pub fn path(spec: &SourceSpec) -> Result<String, SyncError> {
    let written = spec.path.as_deref().unwrap_or_default();
    let mut parts = Vec::new();
    for part in written.split('/') {
        match part {
            "" | "." => {}
            ".." if parts.pop().is_some() => {}
            ".." => return Err(invalid(format!("source.path {written:?} leads out of the source"))),
            name => parts.push(name),
        }
    }
    Ok(parts.join("/"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Code;
    use serde_json::{Value, json};

    fn spec(fields: Value) -> SourceSpec {
        serde_json::from_value(fields).unwrap()
    }

    #[test]
    fn a_source_that_cannot_mean_what_it_says_is_refused() {
        for (fields, words) in [
            (json!({}), "needs a repo"),
            (json!({"repo": "a", "dir": "b"}), "both a repo and a dir"),
            (json!({"repo": "a", "ref": "main", "semver": "1.x"}), "both ref and semver"),
            (json!({"repo": "a", "semver": "newest"}), "not a version range"),
            (json!({"repo": "a", "ref": " "}), "source.ref"),
            (json!({"repo": "a", "path": "x/../../y"}), "leads out"),
            (json!({"repo": "ftp://host/a"}), "ftp"),
            (json!({"repo": "oci://host/a:v1"}), "as source.ref"),
            (json!({"repo": "oci://host"}), "needs a name"),
            (json!({"repo": "oci://host/a", "ref": "sha256:abc"}), "whole sha256"),
            (json!({"repo": "oci://host/a", "ref": "../b"}), "neither a tag"),
            (json!({"dir": "a", "ref": "main"}), "source.ref has no effect"),
            (json!({"dir": "a", "verify": {"allowedSigners": {"dir": "b"}}}), "source.verify has no effect"),
        ] {
            let problem = validate(&spec(fields)).unwrap_err();
            assert!(problem.code == Code::Config && problem.message.contains(words), "{problem}");
        }
    }

    #[test]
    fn every_spelling_of_a_path_is_the_same_path() {
        for written in ["a/b", "./a/b/", "/a//b", "a/c/../b"] {
            assert_eq!(path(&spec(json!({"path": written}))).unwrap(), "a/b");
        }
        assert_eq!(path(&spec(json!({"path": "./"}))).unwrap(), "");
    }
}
