//! Builds a kustomization with the real kustomize, on a copy of just the files that it names.

mod address;
mod fields;
mod inputs;
mod origins;
mod reference;

pub use inputs::Inputs;

use super::program::Program;
use super::scratch::Scratch;
use super::{Part, RenderContext, failure, lines_of, objects, remote, secrets, sops};
use crate::model::yaml;
use crate::model::{Code, Digest, SyncError, secret};
use fields::Role;
use origins::Origins;
use std::sync::Arc;
use std::time::Instant;

/// Finds and checks what the kustomization in `folder` is made of, without running or fetching anything.
pub fn inspect(ctx: &RenderContext, folder: &str) -> Result<Inputs, SyncError> {
    inputs::gather(ctx, folder, false)
}

pub fn render(ctx: &RenderContext, folder: &str, mut inputs: Inputs) -> Result<Arc<Part>, SyncError> {
    let key = Digest::of([b"kustomization", folder.as_bytes(), inputs.copy.digest(ctx)?.as_ref()]);
    ctx.part(key, || build(ctx, if inputs.has_remote { inputs::gather(ctx, folder, true)? } else { inputs }))
}

fn build(ctx: &RenderContext, mut inputs: Inputs) -> Result<Part, SyncError> {
    inputs.copy.load(ctx)?;
    let mut origins = Origins::default();
    let mut found = Vec::new();
    let mut broken = None;
    for (place, role) in &inputs.roles {
        let Some(file) = inputs.copy.files.get_mut(place) else { continue };
        let sealed = file.content();
        // Decrypt before the build: kustomize reorders and renames, which breaks the MAC.
        let plain = sops::decrypt(ctx, &file.origin, sealed, &mut found)?;
        if !matches!(role, Role::Keyed | Role::Data) {
            match origins.learn(place, &file.origin, sealed, plain.as_deref()) {
                Err(problem) if problem.code == Code::Limit => return Err(problem),
                // kustomize accepts a little more than kubectl, so this error is reported only if the build fails.
                Err(problem) => _ = broken.get_or_insert(problem),
                Ok(()) => {}
            }
        }
        if let Some(plain) = plain {
            file.set_plaintext(plain);
        }
    }
    let scratch = Scratch::new(!found.is_empty())?;
    inputs.copy.write(&scratch)?;
    let restrictor = if inputs.reaches_aside { "LoadRestrictionsNone" } else { "LoadRestrictionsRootOnly" };
    let outcome = Program::find("kustomize", &scratch)
        .map(|kustomize| kustomize.args(["build"]))
        .or_else(|| Program::find("kubectl", &scratch).map(|kubectl| kubectl.args(["kustomize"])))
        .ok_or_else(|| Program::missing("kustomize (or kubectl)", &inputs.file, "https://kustomize.io"))?
        .args(["--load-restrictor", restrictor, &format!("./{}", inputs.root)])
        .run(&inputs.file, ctx.deadline)?;
    let output = outcome.map_err(|said| broken.unwrap_or_else(|| explain(&said, &inputs, &scratch, &found)))?;
    drop(scratch);
    let whole = lines_of(&inputs.file)(0);
    let locate = |_| whole.clone();
    let mut part = objects::read(&output, &locate).map_err(|stop| stop.into_problem(locate))?;
    drop(output);
    part.manifests.iter_mut().for_each(|manifest| origins.place(manifest, &inputs));
    part.secrets = found;
    part.expires = inputs.has_remote.then(|| Instant::now() + remote::FRESH_FOR);
    Ok(part)
}

fn explain(said: &str, inputs: &Inputs, scratch: &Scratch, decrypted: &[String]) -> SyncError {
    let mut hidden = [decrypted, &inputs.literals].concat();
    let mut said = cause(said);
    for (place, role) in &inputs.roles {
        let Some(file) = inputs.copy.files.get(place) else { continue };
        if let Some((_, made)) = place.split_once("/.input-") {
            said = said.replace(place, &format!("{}/{}", reference::SOURCE, file.origin));
            said = said.replace(&format!("./.input-{made}"), &file.origin);
        }
        if matches!(role, Role::Keyed | Role::Data) {
            let text = String::from_utf8_lossy(file.content());
            hidden.extend(
                text.lines().flat_map(|line| [line, line.split_once('=').map_or(line, |it| it.1)]).map(String::from),
            );
        }
        for (_, document) in yaml::values(file.content()).unwrap_or_default() {
            let items = document["items"].as_array().into_iter().flatten();
            for object in items.chain([&document]).filter(|object| secret::is_meant(object)) {
                let fields = object.as_object().into_iter().flatten();
                let values = fields.filter(|(field, _)| secret::may_hold_values(object, field));
                values.for_each(|(_, value)| secrets::add_all(&mut hidden, value));
            }
        }
    }
    failure(format!("kustomize cannot build {}: {}", inputs.file, secrets::retell(&said, scratch, &hidden)))
}

/// The part of kustomize's error that says what is wrong.
fn cause(said: &str) -> String {
    let mut said: String = said.split_inclusive('\n').skip_while(|line| line.starts_with('#')).collect();
    // A plugin's whole configuration is printed between backticks, and objects on the lines after the first.
    if let Some((start, end)) = said.find('`').zip(said.rfind('`')) {
        said.replace_range(start..=end, "…");
    }
    let line =
        said.lines().find(|line| line.to_lowercase().starts_with("error")).or(said.lines().next()).unwrap_or_default();
    // The cause is wrapped once for each base on the way, and every entry is tried as a file and as a folder.
    let line = line.rsplit("recursed accumulation of path ").next().unwrap_or(line);
    let line = match line.split_once("': must build at directory: '") {
        Some((cause, file)) => {
            let cause = cause
                .split_once("resources from '")
                .and_then(|(_, rest)| rest.split_once("': "))
                .map_or(cause, |it| it.1);
            format!("{}: {cause}", file.split("': ").next().unwrap_or(file))
        }
        None => line.to_owned(),
    };
    line.replace("accumulating resources: ", "").replace("accumulation err='", "")
}
