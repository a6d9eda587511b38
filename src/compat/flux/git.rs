//! A GitRepository as a Sync's source.

use super::fetching;
use super::paths::trim;
use crate::api::sync::{SourceSpec, SyncSpec, Verify};
use crate::compat::converted::public_url;
use crate::compat::settings::Settings;
use std::collections::BTreeMap;

pub fn repository(git: &mut Settings, sync_namespace: &str, spec: &mut SyncSpec) -> Result<(), String> {
    let source = &mut spec.source;
    source.repo = Some(public_url(git, "url")?);
    // In Flux's order of precedence.
    let refs =
        ["commit", "name", "semver", "tag", "branch"].map(|kind| Some((kind, git.text(&format!("ref.{kind}"))?)));
    let chosen = refs.into_iter().flatten().next();
    match chosen {
        // Use the full ref, since a branch may have the same name.
        Some(("tag", name)) => source.reference = Some(format!("refs/tags/{name}")),
        Some(("semver", range)) => source.semver = Some(range.into()),
        chosen => source.reference = Some(chosen.map_or("master", |(_, name)| name).into()),
    }
    let mut secret = |path: &str| {
        let name = git.text(&format!("{path}.name"))?;
        Some(fetching::secret(git, path, (&git.found.id.namespace, name), sync_namespace))
    };
    source.credentials = secret("secretRef");
    source.verify = secret("verify.secretRef").map(|allowed_signers| Verify { allowed_signers });
    source.recurse_submodules = git.flag("recurseSubmodules").filter(|recurses| *recurses);
    source.ignore = ignore(git, source.path.as_deref().unwrap_or_default());
    let follows_branch = chosen.is_none_or(|(kind, name)| kind == "branch" || name.starts_with("refs/heads/"));
    git.about_access(|git| access(git, source, follows_branch));
    fetching::polling(git, spec);
    git.waive("gitImplementation", "there is only one");
    git.discard("accessFrom");
    git.refuse("include", "use a submodule, or a remote base of kustomize");
    Ok(())
}

fn access(git: &mut Settings, source: &SourceSpec, follows_branch: bool) {
    if source.verify.is_some() {
        git.remark("verify.secretRef", "OpenPGP keys are read only under names that end in .asc");
        let mode = git.text("verify.mode").unwrap_or("HEAD");
        if !mode.eq_ignore_ascii_case("HEAD") || !follows_branch {
            let difference = "a Sync takes a trusted signature on either a tag or its commit";
            git.block("verify.mode", &format!("{difference}; follow a branch, with the mode HEAD"));
        }
    }
    git.accept("provider", "generic");
    if source.credentials.is_some() {
        // A GitHub App is recognised by the Secret's keys, so no provider setting is needed.
        git.accept("provider", "github");
    }
    for path in ["provider", "serviceAccountName"] {
        git.refuse(path, "Git takes no cloud identity; name a token, an SSH key or a GitHub App in secretRef");
    }
}

/// `ignore` and `sparseCheckout` as one list of patterns, for a Sync of the folder `path`.
fn ignore(git: &mut Settings, path: &str) -> Option<String> {
    let own = git.text("ignore");
    let folders: Vec<_> = git.items("sparseCheckout").iter().filter_map(|item| git.text(item)).map(trim).collect();
    let holds = |folder: &str, path: &str| folder.is_empty() || format!("{path}/").starts_with(&format!("{folder}/"));
    // All of the path is checked out then, and Flux would fail on a reference to what is not.
    if folders.is_empty() || folders.iter().any(|folder| holds(folder, path)) {
        return own.map(String::from);
    }
    // Sorted, so that each folder comes before what is in it.
    let mut kept = BTreeMap::new();
    for folder in folders.iter().filter(|it| !folders.iter().any(|other| other != *it && holds(other, it))) {
        kept.extend(folder.match_indices('/').map(|(end, _)| (&folder[..end], format!("/{}/*\n", &folder[..end]))));
        kept.insert(folder, String::new());
    }
    let patterns: String = kept.iter().map(|(folder, emptied)| format!("!/{folder}\n{emptied}")).collect();
    // Any pattern turns Flux's built-in ones off, so those that match YAML are given again.
    Some(format!("/*\n{patterns}{}", own.unwrap_or(".sops.yaml\n.flux.yaml\n.goreleaser.yml\n")))
}
