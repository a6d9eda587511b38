//! Runs kustomize on the copy, and explains its failures.

use super::fields::Role;
use super::inputs::Inputs;
use super::origins::Origins;
use super::reference::{SOURCE, turn_folder};
use crate::model::yaml::{self, to_yaml};
use crate::model::{Code, Manifest, SyncError, secret};
use crate::render::program::Program;
use crate::render::scratch::Scratch;
use crate::render::{Part, RenderContext, failure, lines_of, objects, plain, secrets, sops};
use std::time::Instant;

/// A kustomization's files, decrypted and written, ready to be built any number of times.
pub struct Workspace<'a> {
    pub ctx: &'a RenderContext<'a>,
    pub inputs: Inputs,
    /// The decrypted values, and what the files of a plain folder gave rise to besides objects.
    pub notes: Part,
    origins: Origins,
    scratch: Scratch,
    /// Why a file could not be read. kustomize accepts a little more than kubectl, so it counts only if the build fails.
    broken: Option<SyncError>,
}

impl<'a> Workspace<'a> {
    pub fn new(ctx: &'a RenderContext<'a>, mut inputs: Inputs, has_charts: bool) -> Result<Self, SyncError> {
        inputs.copy.load(ctx)?;
        let mut origins = Origins::default();
        let mut notes = Part::default();
        let mut broken = None;
        for (place, role) in &inputs.roles {
            let Some(file) = inputs.copy.files.get_mut(place) else { continue };
            let sealed = file.content();
            // Decrypt before the build: kustomize reorders and renames, which breaks the MAC.
            let Part { secrets, unread, encrypted, .. } = &mut notes;
            let mut decrypt = || sops::decrypt(ctx, &file.origin, sealed, file.is_foreign, secrets, unread, encrypted);
            let mut plain = None;
            let mut only_objects: Option<Vec<u8>> = None;
            if *role == Role::Resource && inputs.loose.contains(&file.origin) {
                // An overlay changes nothing about which files are refused and which documents are skipped.
                let decrypt = || decrypt().inspect(|opened| plain.clone_from(opened));
                let read = plain::read(&file.origin, sealed, decrypt, ctx.options.layout)?;
                if read.manifests.is_empty() || !read.skipped.is_empty() {
                    only_objects = Some(stream(read.manifests.iter().map(Manifest::value)).into());
                }
                notes.skipped.extend(read.skipped);
                notes.warnings.extend(read.warnings);
            } else {
                plain = decrypt()?;
            }
            if !matches!(role, Role::Keyed | Role::Data) && only_objects.as_ref().is_none_or(|it| !it.is_empty()) {
                match origins.learn(place, &file.origin, sealed, plain.as_deref()) {
                    Err(problem) if problem.code == Code::Limit => return Err(problem),
                    Err(problem) => _ = broken.get_or_insert(problem),
                    Ok(()) => {}
                }
            }
            if let Some(plain) = only_objects.or(plain) {
                file.set_plaintext(plain);
            }
        }
        let scratch = Scratch::new(has_charts || !notes.secrets.is_empty())?;
        inputs.copy.write(&scratch)?;
        Ok(Self { ctx, inputs, notes, origins, scratch, broken })
    }

    /// Builds with `more` files, given by their paths in the copy. The objects still need `place`.
    pub fn run(&self, more: &[(&str, String)], secrets: &[String]) -> Result<Part, SyncError> {
        let Self { inputs, scratch, .. } = self;
        more.iter().try_for_each(|(place, content)| scratch.write(place, content.as_bytes()).map(drop))?;
        let restrictor = if inputs.reaches_aside { "LoadRestrictionsNone" } else { "LoadRestrictionsRootOnly" };
        let outcome = Program::find("kustomize", scratch)
            .map(|kustomize| kustomize.args(["build"]))
            .or_else(|| Program::find("kubectl", scratch).map(|kubectl| kubectl.args(["kustomize"])))
            .ok_or_else(|| Program::missing("kustomize", &self.subject()))?
            .args(["--load-restrictor", restrictor, &format!("./{}", inputs.root)])
            .run(&self.subject(), self.ctx.deadline)?;
        let output =
            outcome.map_err(|said| self.broken.clone().unwrap_or_else(|| self.explain(&said, more, secrets)))?;
        let is_overlaid = self.ctx.options.kustomize.is_some();
        let whole = lines_of(&inputs.file)(0);
        let named = if is_overlaid { lines_of(&self.subject())(0) } else { whole.clone() };
        let locate = |_| named.clone();
        let mut part = objects::read(&output, &locate).map_err(|stop| stop.into_problem(locate))?;
        part.manifests.iter_mut().for_each(|manifest| manifest.position = whole.clone());
        Ok(part)
    }

    /// Gives an object of the build its file and line.
    pub fn place(&self, manifest: &mut Manifest) {
        self.origins.place(manifest, &self.inputs);
    }

    fn subject(&self) -> String {
        let overlay = if self.ctx.options.kustomize.is_some() { " with spec.kustomize" } else { "" };
        format!("{}{overlay}", self.inputs.file)
    }

    fn explain(&self, said: &str, more: &[(&str, String)], secrets: &[String]) -> SyncError {
        let inputs = &self.inputs;
        let mut hidden = [&self.notes.secrets[..], &inputs.literals, secrets].concat();
        let mut said = cause(said);
        for (place, role) in &inputs.roles {
            let Some(file) = inputs.copy.files.get(place) else { continue };
            if let Some((_, made)) = place.split_once("/.input-") {
                said = said.replace(place, &format!("{SOURCE}/{}", file.origin));
                said = said.replace(&format!("./.input-{made}"), &file.origin);
            }
            if matches!(role, Role::Keyed | Role::Data) {
                let text = String::from_utf8_lossy(file.content());
                hidden.extend(
                    text.lines()
                        .flat_map(|line| [line, line.split_once('=').map_or(line, |it| it.1)])
                        .map(String::from),
                );
            }
            note_secret_values(file.content(), &mut hidden);
        }
        // Backwards, since the path of the first is the start of that of the tenth.
        for (place, content) in more.iter().rev() {
            said = said.replace(place, &format!("{SOURCE}/the output of a chart"));
            said = said.replace(&format!("./{}", place.rsplit('/').next().unwrap_or(place)), "the output of a chart");
            note_secret_values(content.as_bytes(), &mut hidden);
        }
        let said = (1..=inputs.turns).fold(said, |said, turn| said.replace(&turn_folder(turn), ""));
        failure(format!(
            "kustomize cannot build {}: {}",
            self.subject(),
            secrets::retell(&said, &self.scratch, &hidden)
        ))
    }
}

/// What the program that builds kustomizations says of its version.
pub fn version(deadline: Instant) -> Option<Vec<u8>> {
    Program::version("kustomize", &["version"], deadline)
        .or_else(|| Program::version("kubectl", &["version", "--client"], deadline))?
}

/// `objects` as YAML documents.
pub fn stream(objects: impl Iterator<Item = serde_json::Value>) -> String {
    objects.flat_map(|object| ["---\n".into(), to_yaml(&object)]).collect()
}

/// Adds the values of the Secrets in `content` to `hidden`.
fn note_secret_values(content: &[u8], hidden: &mut Vec<String>) {
    for (_, document) in yaml::values(content).unwrap_or_default() {
        let items = document["items"].as_array().into_iter().flatten();
        for object in items.chain([&document]).filter(|object| secret::is_meant(object)) {
            let fields = object.as_object().into_iter().flatten();
            let values = fields.filter(|(field, _)| secret::may_hold_values(object, field));
            values.for_each(|(_, value)| secrets::add_all(hidden, value));
        }
    }
}

/// The part of kustomize's error that says what is wrong.
fn cause(said: &str) -> String {
    let mut said: String = said.split_inclusive('\n').skip_while(|line| line.starts_with('#')).collect();
    // These name Go's types, which would be taken for a dumped object and left out.
    said = said.replace("map[string]interface {}(nil): ", "").replace("unmarshal errors:\n", "");
    if said.contains("unsupported type: map[interface {}]") {
        return "a map has a number, such as a port, or a boolean as a key; put that key in quotes".into();
    } else if said.contains("produces ID conflict") {
        return "two objects of one kind have the same name once they are moved to one namespace; rename one".into();
    }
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
