//! A GitRepository as a Sync's source.

use super::fetching;
use crate::api::sync::{SyncSpec, Verify};
use crate::compat::converted::{in_secret, public_url};
use crate::compat::settings::Settings;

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
    source.credentials = git.text("secretRef.name").map(in_secret);
    source.verify = git.text("verify.secretRef.name").map(|name| Verify { allowed_signers: in_secret(name) });
    if source.verify.is_some() {
        git.remark("verify.secretRef", "OpenPGP keys are read only under names that end in .asc");
        let mode = git.text("verify.mode").unwrap_or("HEAD");
        let follows_branch = chosen.is_none_or(|(kind, name)| kind == "branch" || name.starts_with("refs/heads/"));
        if !mode.eq_ignore_ascii_case("HEAD") || !follows_branch {
            git.block("verify.mode", "a trusted signature on either a tag or its commit is enough");
        }
    }
    if source.credentials.is_some() || source.verify.is_some() {
        fetching::check_namespace(git, "secretRef", &git.found.id.namespace, sync_namespace);
    }
    git.accept("provider", "generic");
    if source.credentials.is_some() {
        // A GitHub App is recognised by the Secret's keys, so no provider setting is needed.
        git.accept("provider", "github");
    }
    source.recurse_submodules = git.flag("recurseSubmodules").filter(|recurses| *recurses);
    fetching::polling(git, spec);
    git.waive("gitImplementation", "there is only one");
    git.refuse("ignore", "move the patterns to a .sourceignore file in the repository");
    git.refuse("sparseCheckout", "leave the other folders out with a .sourceignore file in the repository");
    git.refuse("include", "use a submodule, or a remote base of kustomize");
    git.refuse("provider", "Git takes no cloud identity; use a token, an SSH key or a GitHub App");
    Ok(())
}
