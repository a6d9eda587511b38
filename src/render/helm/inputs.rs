//! What a chart's output depends on. Only a change to these inputs starts a release and regenerates random values.

use super::reads::{Reads, is_documentation};
use super::workspace::ROOT;
use super::{archive, schema, within_subcharts};
use crate::model::chart::Inputs;
use crate::model::yaml;
use crate::model::{Code, Digest, Manifest, SyncError};
use crate::plan::chart::{generated, id_as_written};
use crate::render::copy::{Copy, File};
use crate::render::layout::CHART_FILE;
use crate::render::{RenderContext, paths, sops};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::Value;
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

/// The limit on the total size of a chart's `Role::Other` files. Helm cannot store a chart nearly this large.
const MAX_KEPT_BYTES: usize = 8 << 20;

/// The template functions whose result is random.
const GENERATORS: [&str; 18] = [
    "randAlpha",
    "randAlphaNum",
    "randAscii",
    "randBytes",
    "randInt",
    "randNumeric",
    "shuffle",
    "uuidv4",
    "bcrypt",
    "htpasswd",
    "encryptAES",
    "genCA",
    "genCAWithKey",
    "genPrivateKey",
    "genSelfSignedCert",
    "genSelfSignedCertWithKey",
    "genSignedCert",
    "genSignedCertWithKey",
];
/// The template functions whose result comes in a random order.
const UNORDERED: [&str; 2] = ["keys", "values"];

#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// Compared by parsed content, ignoring comments and layout.
    Settings,
    Template,
    Crd,
    /// `NOTES.txt`, which yields no manifest.
    Notes,
    /// A file that templates can read only through `.Files`.
    Other,
}

/// Returns `None` for a file that is not part of the chart, such as the Sync's values.
fn role_of(place: &str) -> Option<Role> {
    Some(match within_subcharts(paths::within(ROOT, place)?) {
        CHART_FILE | "requirements.yaml" | "values.yaml" => Role::Settings,
        "templates/NOTES.txt" => Role::Notes,
        inner if inner.starts_with("templates/") || inner == ".helmignore" => Role::Template,
        inner if inner.starts_with("crds/") => Role::Crd,
        _ => Role::Other,
    })
}

/// Returns `copy` with its `Role::Other` files replaced by `files`, which came from `Survey::other_files`.
pub fn with_other_files(ctx: &RenderContext, copy: &Copy, files: &BTreeMap<String, String>) -> Result<Copy, SyncError> {
    let is_other = |place: &str| role_of(place) == Some(Role::Other);
    let mut then = Copy::default();
    for (place, file) in copy.files.iter().filter(|(place, _)| !is_other(place)) {
        then.put(place.clone(), file.origin.clone(), file.content().into())?;
    }
    for (place, content) in files.iter().filter(|(place, _)| is_other(place)) {
        let content = BASE64_STANDARD.decode(content).unwrap_or_default();
        let plaintext = match copy.files.get(place).filter(|file| file.as_committed() == content) {
            Some(unchanged) => Some(unchanged.content().into()),
            None => {
                match sops::decrypt(ctx, place, &content, true, &mut Vec::new(), &mut Vec::new(), &mut Vec::new()) {
                    // An outage must not make the two renders differ.
                    Err(problem) if matches!(problem.code, Code::Timeout | Code::Reference) => return Err(problem),
                    opened => opened.ok().flatten(),
                }
            }
        };
        then.put(place.clone(), place.clone(), plaintext.unwrap_or(content))?;
    }
    // Anyone who can write the ledger controls these files, so they get the same checks as the source's.
    archive::unpack_all(&mut then, ROOT)?;
    schema::check(&mut then, ctx.options, &mut Vec::new())?;
    Ok(then)
}

/// The content to compare: normalised JSON for a settings file, and the raw bytes for any other.
fn meaning(role: Role, file: &File) -> Cow<'_, [u8]> {
    match (role == Role::Settings).then(|| yaml::values(file.content())) {
        Some(Ok(all)) => all.into_iter().map(|(_, value)| value).collect::<Value>().to_string().into_bytes().into(),
        _ => file.content().into(),
    }
}

/// A chart's files by role, and its values, as Helm is about to see them.
pub struct Survey<'a> {
    files: Vec<(Role, &'a str, &'a File)>,
    pub values: &'a Value,
}

impl<'a> Survey<'a> {
    /// `values` are the Sync's merged values.
    pub fn of(copy: &'a Copy, values: &'a Value) -> Self {
        let file = |(place, file): (&'a String, &'a File)| Some((role_of(place)?, place.as_str(), file));
        Self { files: copy.files.iter().filter_map(file).collect(), values }
    }

    /// The files of the Secrets that have a value which neither the chart nor its values spell out. Two renders cannot
    /// tell, since they agree on a password that `lookup` keeps.
    pub fn generating_files(&self, manifests: &[Manifest]) -> Vec<Arc<str>> {
        let is_given = |text: &String| {
            let is_in = |file: &File| str::from_utf8(file.content()).is_ok_and(|content| content.contains(text));
            let quoted = Value::from(text.as_str()).to_string();
            self.values.to_string().contains(&quoted[1..quoted.len() - 1]) || self.files.iter().any(|it| is_in(it.2))
        };
        let is_generated = |object: Value| {
            let keys: usize = ["data", "stringData"].iter().filter_map(|it| Some(object[it].as_object()?.len())).sum();
            let texts = generated::secret_values(&object);
            id_as_written(&object).is_secret() && (texts.len() < keys || !texts.iter().all(is_given))
        };
        let secrets = manifests.iter().filter(|it| it.json().contains("\"Secret\"") && is_generated(it.value()));
        if self.may_generate() { secrets.map(|it| it.position.file.clone()).collect() } else { Vec::new() }
    }

    pub fn inputs(&self, release_name: &str, namespace: &str, upgrades: u64) -> Inputs {
        let digest = |(role, place, file): &(Role, &str, &File)| Digest::of([place.as_bytes(), &meaning(*role, file)]);
        // An empty file, such as an ignore file that has been applied already, changes nothing.
        let of = |roles: &[Role]| {
            let counts = |(role, _, file): &&(Role, &str, &File)| {
                roles.contains(role) && (*role == Role::Other || !file.content().is_empty())
            };
            Digest::of(self.files.iter().filter(counts).map(digest))
        };
        let chart = of(&[Role::Settings, Role::Template, Role::Crd]);
        let values = self.values.to_string();
        Inputs {
            chart: Digest::of([chart.as_ref(), values.as_bytes(), release_name.as_bytes(), namespace.as_bytes()]),
            files: if self.reads_files() { of(&[Role::Other]) } else { Digest::default() },
            upgrades,
        }
    }

    /// The value of `Output::files`, or `None` if too large. Encrypted files stay so, as they may be another cluster's.
    pub fn other_files(&self) -> Option<BTreeMap<String, String>> {
        let reads_files = self.reads_files();
        let files = self.files.iter().filter(|(role, ..)| *role == Role::Other && reads_files);
        let is_small = files.clone().map(|(.., file)| file.content().len()).sum::<usize>() <= MAX_KEPT_BYTES;
        is_small.then(|| {
            files.map(|(_, place, file)| ((*place).into(), BASE64_STANDARD.encode(file.as_committed()))).collect()
        })
    }

    /// Whether a file that differs from `earlier` may go into a random value, where no render shows it.
    pub fn may_derive_from_change(&self, earlier: &BTreeMap<String, String>) -> bool {
        let Some(now) = self.other_files().filter(|_| self.may_call(&GENERATORS)) else { return false };
        let reads = Reads::of(self.texts(), |text| has_word(text.as_bytes(), &[&GENERATORS[..], &["define"]].concat()));
        now.keys().chain(earlier.keys()).any(|place| now.get(place) != earlier.get(place) && reads.may_read(place))
    }

    /// A digest of the other files that a template may read. Unlike `Inputs::files`, a README does not change it.
    pub fn readable_files(&self) -> Digest {
        let reads = if self.reads_files() { Reads::of(self.texts(), |_| true) } else { Reads::default() };
        let read = self.files.iter().filter(|(role, place, _)| *role == Role::Other && reads.may_read(place));
        Digest::of(read.flat_map(|(_, place, file)| [place.as_bytes(), file.content()]))
    }

    /// Every text that may run as a template. `tpl` can run any value, and any file that is read.
    fn texts(&self) -> impl Iterator<Item = String> {
        let may_run = |(role, place, file): &&(Role, &str, &File)| match role {
            Role::Other => !is_documentation(place) && has_word(file.content(), &["Files"]),
            role => matches!(role, Role::Settings | Role::Template),
        };
        let files = self.files.iter().filter(may_run).map(|(role, _, file)| meaning(*role, file));
        files.map(|text| String::from_utf8_lossy(&text).into()).chain([self.values.to_string()])
    }

    /// Whether the chart may generate values. False only if two renders are certain to be identical.
    pub fn may_generate(&self) -> bool {
        self.may_tell_the_time() || self.may_call(&[&GENERATORS[..], &UNORDERED].concat())
    }

    pub fn may_tell_the_time(&self) -> bool {
        self.may_call(&["now", "ago"])
    }

    pub fn may_look_up(&self) -> bool {
        self.may_call(&["lookup"])
    }

    /// The files in `crds/` of the chart and of its subcharts, each with its path in the copy.
    pub fn crd_files(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.files.iter().filter(|(role, ..)| *role == Role::Crd).map(|(_, place, file)| (*place, file.content()))
    }

    fn reads_files(&self) -> bool {
        self.mentions(&["Files"], &[Role::Settings, Role::Template])
    }

    /// Values and readable files are searched too, because `tpl` can run them as templates.
    fn may_call(&self, functions: &[&str]) -> bool {
        self.mentions(functions, &[Role::Settings, Role::Template])
            || self.reads_files() && self.mentions(functions, &[Role::Other])
    }

    fn mentions(&self, words: &[&str], roles: &[Role]) -> bool {
        let values = self.values.to_string();
        let files = self.files.iter().filter(|(role, ..)| roles.contains(role)).map(|(.., file)| file.content());
        files.chain([values.as_bytes()]).any(|text| has_word(text, words))
    }
}

fn has_word(text: &[u8], words: &[&str]) -> bool {
    text.split(|it| !it.is_ascii_alphanumeric()).any(|found| words.iter().any(|word| word.as_bytes() == found))
}
