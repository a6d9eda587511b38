//! The Git repository and folder behind a Kustomization's `sourceRef`.

use crate::api::sync::{SyncSpec, Verify};
use crate::compat::alterations;
use crate::compat::converted::{Choices, in_secret, public_url, span, without_login};
use crate::compat::settings::{Found, Note, Settings};
use serde_json::Value;
use std::path::Path;

pub struct Sources<'a, 'c> {
    pub all: &'a [Found],
    choices: &'c Choices,
    used: Vec<&'a Found>,
}

impl<'a, 'c> Sources<'a, 'c> {
    pub fn new(all: &'a [Found], choices: &'c Choices) -> Self {
        Self { all, choices, used: Vec::new() }
    }

    pub fn was_used(&self, found: &Found) -> bool {
        self.used.iter().any(|used| std::ptr::eq(*used, found))
    }

    /// Fills in the source, and returns the notes on the GitRepository.
    pub fn resolve(&mut self, flux: &mut Settings<'a>, spec: &mut SyncSpec) -> Result<Vec<Note>, String> {
        let user = flux.found;
        let mut name = flux.text("sourceRef.name").ok_or("it has no spec.sourceRef, so it may be only a patch")?;
        let mut namespace = flux.text("sourceRef.namespace").unwrap_or(&user.id.namespace);
        let mut kind = flux.text("sourceRef.kind").unwrap_or_default();
        flux.text("sourceRef.apiVersion");
        let mut path = trim(flux.text("path").unwrap_or_default()).to_owned();
        if kind == "ExternalArtifact" {
            let makes = |it: &Found| it.id.namespace == namespace && artifact(it, name).is_some();
            let generator = self.find(user, makes).ok_or("no ArtifactGenerator here makes its ExternalArtifact")?;
            let (origin, folder) = trace(generator, name, &path)
                .ok_or("its ArtifactGenerator does more than copy whole folders of one source side by side")?;
            flux.remark("sourceRef", &format!("reads the repository itself, not the copy made by {}", generator.id));
            let text = |field: &str| origin[field].as_str();
            kind = text("kind").unwrap_or_default();
            name = text("name").unwrap_or_default();
            namespace = text("namespace").unwrap_or(namespace);
            path = folder;
        }
        if kind != "GitRepository" {
            return Err(format!("its source is of the kind {kind:?}, and espalier reads Git"));
        }
        spec.source.path = Some(path).filter(|path| !path.is_empty());
        let is_it = |it: &Found| it.id.kind == kind && it.id.namespace == namespace && it.id.name == name;
        match (self.find(user, is_it), &self.choices.repo) {
            (Some(repository), _) => return git_repository(repository, self.all, &user.id.namespace, spec),
            (None, Some(repo)) => {
                if name != "flux-system" && self.lacks_another_repository(namespace, name) {
                    let message = format!("--repo cannot stand for several GitRepositories; pass the file of {name}");
                    flux.block("sourceRef", &message);
                }
                spec.source.repo = Some(without_login(repo, flux, "sourceRef"));
                spec.source.reference.clone_from(&self.choices.reference);
            }
            (None, None) => {
                spec.source.dir = Some(".".into());
                let missing = format!("GitRepository/{namespace}/{name} was not found");
                flux.block(
                    "sourceRef",
                    &format!("{missing}, so the source is a local folder; pass its file, or --repo"),
                );
            }
        }
        Ok(Vec::new())
    }

    fn lacks_another_repository(&self, own_namespace: &str, own_name: &str) -> bool {
        self.all.iter().filter(|found| found.is_flux_kustomization()).any(|user| {
            let source = &user.body["spec"]["sourceRef"];
            let namespace = source["namespace"].as_str().unwrap_or(&user.id.namespace);
            let is_it = |it: &Found| {
                it.id.kind == "GitRepository" && it.id.namespace == namespace && source["name"] == it.id.name
            };
            source["kind"] == "GitRepository"
                && (namespace != own_namespace || source["name"] != own_name)
                && !self.all.iter().any(is_it)
        })
    }

    /// Finds the match whose file is nearest to that of `user`, since the folders of several clusters repeat names.
    fn find(&mut self, user: &Found, is_wanted: impl Fn(&Found) -> bool) -> Option<&'a Found> {
        let file = |found: &Found| found.position.as_ref().map(|it| it.file.clone()).unwrap_or_default();
        let shared = |found: &&Found| {
            Path::new(&*file(found)).iter().zip(Path::new(&*file(user))).take_while(|(a, b)| a == b).count()
        };
        let found = self.all.iter().rev().filter(|found| is_wanted(found)).max_by_key(shared)?;
        self.used.push(found);
        Some(found)
    }
}

fn trim(path: &str) -> &str {
    let path = path.trim_start_matches("./").trim_matches('/');
    if path == "." { "" } else { path }
}

fn artifact<'a>(generator: &'a Found, name: &str) -> Option<&'a Value> {
    let artifacts = generator.body["spec"]["artifacts"].as_array().filter(|_| generator.id.kind == "ArtifactGenerator");
    artifacts?.iter().find(|artifact| artifact["name"] == name)
}

/// The source and folder that `path` of an artifact is a copy of. Every copy must keep its place relative to the
/// others, or a reference such as `../base` would lead somewhere else in the repository.
fn trace<'a>(generator: &'a Found, name: &str, path: &str) -> Option<(&'a Value, String)> {
    let copies = artifact(generator, name)?["copy"].as_array()?.iter().map(|copy| {
        copy.as_object().filter(|fields| fields.keys().all(|name| name == "from" || name == "to"))?;
        let (alias, from) = copy["from"].as_str()?.strip_prefix('@')?.strip_suffix("**")?.split_once('/')?;
        let to = copy["to"].as_str()?.strip_prefix("@artifact/")?;
        let root = from.strip_suffix(to).filter(|root| root.is_empty() || root.ends_with('/'))?;
        (!from.contains(['*', '?', '['])).then_some((alias, root, to))
    });
    let copies: Vec<_> = copies.collect::<Option<_>>()?;
    let (alias, root, _) = *copies.iter().find(|(_, _, to)| format!("{path}/").starts_with(to))?;
    let source = generator.body["spec"]["sources"].as_array()?.iter().find(|source| source["alias"] == alias)?;
    let is_one_tree = copies.iter().all(|copy| (copy.0, copy.1) == (alias, root));
    is_one_tree.then(|| (source, trim(&format!("{root}{path}")).into()))
}

fn git_repository(
    found: &Found,
    all: &[Found],
    sync_namespace: &str,
    spec: &mut SyncSpec,
) -> Result<Vec<Note>, String> {
    let mut git = Settings::of(found);
    let source = &mut spec.source;
    source.repo = Some(public_url(&mut git, "url")?);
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
    if found.id.namespace != sync_namespace && (source.credentials.is_some() || source.verify.is_some()) {
        git.block("secretRef", &format!("a Sync reads Secrets of its own namespace, so copy them to {sync_namespace}"));
    }
    spec.interval = git.take("interval", span);
    spec.suspend = git.flag("suspend").unwrap_or(false);
    git.accept("provider", "generic");
    if spec.source.credentials.is_some() {
        // A GitHub App is recognised by the Secret's keys, so no provider setting is needed.
        git.accept("provider", "github");
    }
    spec.source.recurse_submodules = git.flag("recurseSubmodules").filter(|recurses| *recurses);
    // 60s is the default that the API server fills in.
    git.accept("timeout", "60s");
    git.waive("timeout", "the Sync's timeout covers fetching too");
    git.waive("gitImplementation", "there is only one");
    git.refuse("proxySecretRef", "set https_proxy for the agent");
    git.refuse("ignore", "move the patterns to a .sourceignore file in the repository");
    git.refuse("sparseCheckout", "leave the other folders out with a .sourceignore file in the repository");
    git.refuse("include", "use a submodule, or a remote base of kustomize");
    git.refuse("provider", "cloud identities are not supported; use a token, an SSH key or a GitHub App");
    Ok(alterations::finish(git, all))
}
