//! Reads the manifests out of a ManagedResource's Secrets, as Gardener does.

use crate::api::status::ObjectReference;
use crate::model::yaml;
use crate::model::{Code, Discovery, Manifest, ObjectId, Position, SecretData, SyncError, limits};
use serde_json::Value;
use sha2::{Digest as _, Sha256};
use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::io::Read as _;

pub const DEFAULT_NAMESPACE: &str = "default";
const MAX_PROBLEMS: usize = 20;
/// Gardener's checksum hashes a whole value once for each object in it, which is quadratic.
const MAX_HASHED_BYTES: u64 = 16 << 30;

#[derive(Default)]
pub struct Bundle {
    pub manifests: Vec<Manifest>,
    /// What `manifests` declare, less those in mode `Ignore`, with namespaces as written.
    references: Vec<Option<ObjectReference>>,
    /// Where each object is in the two lists above.
    places: HashMap<ObjectId, usize>,
    pub checksum: String,
    /// Decoding errors. While there are any, the bundle is incomplete and nothing may be pruned.
    pub problems: Vec<SyncError>,
}

#[derive(Default)]
struct Decoder {
    bundle: Bundle,
    checksum: Sha256,
    documents: usize,
    expanded_bytes: u64,
    manifest_bytes: u64,
    hashed_bytes: u64,
}

impl Bundle {
    /// Blocks while decoding. Fails only for a bundle that exceeds a limit.
    pub fn decode(secrets: &[(String, SecretData)]) -> Result<Self, SyncError> {
        let mut decoder = Decoder::default();
        for (secret, keys) in secrets {
            for (key, stored) in keys.iter() {
                decoder.value(&format!("{secret}/{key}"), stored)?;
            }
        }
        Ok(Self { checksum: hex::encode(decoder.checksum.finalize()), ..decoder.bundle })
    }

    /// Whether the object is declared in mode `Ignore`.
    pub fn releases(&self, id: &ObjectId) -> bool {
        let namespace = if id.namespace.is_empty() { DEFAULT_NAMESPACE } else { &id.namespace };
        let place = self.places.get(&ObjectId { namespace: namespace.into(), ..id.clone() });
        place.and_then(|place| self.references.get(*place)).is_some_and(Option::is_none)
    }

    /// The entries of `status.resources`, in no order. `labels` are those that every object gets.
    pub fn inventory(&self, labels: &BTreeMap<String, String>, discovery: &Discovery) -> Vec<ObjectReference> {
        let entry = |mut entry: ObjectReference| {
            let id = entry.id();
            let resource = discovery.nearest(&id.group_kind(), entry.version());
            if !resource.map_or(!id.is_namespace(), |resource| resource.namespaced) {
                entry.namespace.clear();
            }
            entry.labels.extend(labels.clone());
            entry
        };
        self.references.iter().flatten().cloned().map(entry).collect()
    }
}

impl Decoder {
    fn value(&mut self, file: &str, stored: &[u8]) -> Result<(), SyncError> {
        let Some(text) = self.expand(file, stored)? else { return Ok(()) };
        let mut objects = 0;
        for (lines_before, piece) in pieces(&text) {
            match yaml::documents(file, piece) {
                Ok(documents) => {
                    for (Position { file, line }, object) in documents {
                        objects += u64::from(self.document(Position { file, line: line + lines_before }, &object)?);
                    }
                }
                Err(problem) if problem.code == Code::Limit => {
                    return Err(relocated(problem, file, lines_before, piece));
                }
                Err(problem) => self.note(|| relocated(problem, file, lines_before, piece)),
            }
        }
        self.hashed_bytes += objects * stored.len() as u64;
        if self.hashed_bytes > MAX_HASHED_BYTES {
            let what = format!("{file} needs splitting into smaller keys: its size times its number of objects");
            return Err(limits::exceeded(what, limits::mebibytes(MAX_HASHED_BYTES)));
        }
        (0..objects).for_each(|_| self.checksum.update(stored));
        Ok(())
    }

    fn expand<'a>(&mut self, file: &str, stored: &'a [u8]) -> Result<Option<Cow<'a, [u8]>>, SyncError> {
        if !file.ends_with(".br") {
            return Ok(Some(stored.into()));
        }
        let mut text = Vec::new();
        let room = limits::DECOMPRESSED_BYTES - self.expanded_bytes;
        let read = brotli_decompressor::Decompressor::new(stored, 4096).take(room + 1).read_to_end(&mut text);
        self.expanded_bytes += text.len() as u64;
        if self.expanded_bytes > limits::DECOMPRESSED_BYTES {
            let limit = limits::mebibytes(limits::DECOMPRESSED_BYTES);
            return Err(limits::exceeded(format!("with {file}, the decompressed bundle"), limit));
        }
        if read.is_err() {
            let message = format!("{file} is not a whole Brotli stream; compress it, or drop .br from its key");
            self.note(|| SyncError::new(Code::Render, message));
            return Ok(None);
        }
        Ok(Some(text.into()))
    }

    /// Adds a document. Returns true if it counts towards the checksum.
    fn document(&mut self, position: Position, object: &Value) -> Result<bool, SyncError> {
        self.documents += 1;
        if self.documents > limits::OBJECTS {
            return Err(limits::exceeded(position, format!("{} objects", limits::OBJECTS)));
        }
        if !object.is_object() {
            self.note(|| SyncError::new(Code::Render, format!("{position}: the document is not an object")));
            return Ok(false);
        }
        let manifest = Manifest::new(object, position);
        self.manifest_bytes += manifest.json().len() as u64;
        if self.manifest_bytes > limits::DECOMPRESSED_BYTES {
            let limit = limits::mebibytes(limits::DECOMPRESSED_BYTES);
            return Err(limits::exceeded(format!("at {}, the bundle", manifest.position), limit));
        }
        let reference = reference_to(object);
        let is_managed = reference.annotations.get("resources.gardener.cloud/mode").is_none_or(|mode| mode != "Ignore");
        let Bundle { manifests, references, places, .. } = &mut self.bundle;
        // Gardener applies a repeated object each time, so the last one stands.
        let place = *places.entry(reference.id()).or_insert(manifests.len());
        let reference = is_managed.then_some(reference);
        match manifests.get_mut(place).zip(references.get_mut(place)) {
            Some(earlier) => (*earlier.0, *earlier.1) = (manifest, reference),
            None => {
                manifests.push(manifest);
                references.push(reference);
            }
        }
        Ok(is_managed)
    }

    fn note(&mut self, problem: impl FnOnce() -> SyncError) {
        if self.bundle.problems.len() < MAX_PROBLEMS {
            self.bundle.problems.push(problem());
        }
    }
}

/// Splits at each `---` line, so that one bad document hides no other. Yields each piece with its line offset.
fn pieces(text: &[u8]) -> impl Iterator<Item = (u32, &[u8])> {
    let mut rest = text;
    let mut lines_before = 0;
    let is_separator = |line: &[u8]| line.strip_prefix(b"---").is_some_and(|rest| rest.trim_ascii().is_empty());
    std::iter::from_fn(move || {
        let mut lines = rest.split_inclusive(|byte| *byte == b'\n');
        let taken = [lines.next()?].into_iter().chain(lines.take_while(|line| !is_separator(line)));
        let (count, length) = taken.fold((0, 0), |(count, length), line| (count + 1, length + line.len()));
        let piece = rest.split_off(..length)?;
        let start = lines_before;
        lines_before += count;
        Some((start, piece))
    })
}

/// The same problem, with its line counted from the start of the value.
fn relocated(problem: SyncError, file: &str, lines_before: u32, piece: &[u8]) -> SyncError {
    let padded = [&vec![b'\n'; lines_before as usize], piece].concat();
    yaml::documents(file, &padded).err().unwrap_or(problem)
}

fn reference_to(object: &Value) -> ObjectReference {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let map = |value: &Value| value.as_object().into_iter().flatten().map(|(k, v)| (k.clone(), text(v))).collect();
    let metadata = &object["metadata"];
    let namespace = Some(text(&metadata["namespace"])).filter(|namespace| !namespace.is_empty());
    let mut reference = ObjectReference {
        api_version: text(&object["apiVersion"]),
        kind: text(&object["kind"]),
        namespace: namespace.unwrap_or(DEFAULT_NAMESPACE.into()),
        name: text(&metadata["name"]),
        labels: map(&metadata["labels"]),
        annotations: map(&metadata["annotations"]),
        ..ObjectReference::default()
    };
    if reference.id().is_secret() {
        // This annotation holds the Secret's values, and more people can read status than Secrets.
        reference.annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
    }
    reference
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two ConfigMaps, compressed by the reference encoder.
    const PACKED: &str = "1b6d00208cd463ad315b48ddd697fa8275a15bc28407c3e5412cf200810d38010928c07d59006ecca6c3d224e1da56d11ba8856e8867ba90710dfcd63fce901b245d0d";

    fn config_map(name: &str, more: &str) -> String {
        format!("---\napiVersion: v1\nkind: ConfigMap\nmetadata: {{name: {name}, {more}}}\n")
    }

    fn decode(values: &[(&str, &[u8])]) -> Result<Bundle, SyncError> {
        let keys = values.iter().map(|(key, value)| (key.to_string(), value.to_vec())).collect();
        Bundle::decode(&[("bundle".into(), keys)])
    }

    fn places(bundle: &Bundle) -> Vec<String> {
        bundle.manifests.iter().map(|manifest| manifest.position.to_string()).collect()
    }

    #[test]
    fn the_checksum_takes_a_value_once_for_each_managed_object_in_key_order() {
        let two = config_map("a", "") + &config_map("b", "");
        let one = config_map("c", "") + &config_map("d", "annotations: {resources.gardener.cloud/mode: Ignore}");
        let bundle = decode(&[("z", two.as_bytes()), ("Z", one.as_bytes()), ("empty", b"---\n# none\n")]).unwrap();
        assert_eq!(bundle.checksum, hex::encode(Sha256::digest(format!("{one}{two}{two}"))));
        assert_eq!((bundle.manifests.len(), bundle.inventory(&BTreeMap::new(), &Discovery::default()).len()), (4, 3));
        assert_eq!(decode(&[]).unwrap().checksum, hex::encode(Sha256::digest("")));
    }

    #[test]
    fn an_undecodable_document_is_named_by_line_and_hides_no_other() {
        let text = config_map("a", "") + "---\nkind: a: b\n---\n- list\n" + &config_map("b", "");
        for text in [text.clone(), format!("\u{feff}{}", text.replace('\n', "\r\n"))] {
            let bundle = decode(&[("all", text.as_bytes())]).unwrap();
            assert_eq!(places(&bundle), ["bundle/all:2", "bundle/all:10"]);
            let blamed: Vec<_> = bundle.problems.iter().filter_map(|it| it.message.split(": ").next()).collect();
            assert_eq!(blamed, ["bundle/all:6", "bundle/all:8"]);
        }
    }

    #[test]
    fn a_stream_of_json_is_read_and_the_last_of_a_repeated_object_stands() {
        let json = |value| format!(r#"{{"apiVersion":"v1","kind":"ConfigMap","metadata":{{"name":"a"}},"x":{value}}}"#);
        let bundle = decode(&[("all", (json(1) + &json(2)).as_bytes())]).unwrap();
        assert_eq!(bundle.manifests.iter().map(|it| it.value()["x"].clone()).collect::<Vec<_>>(), [2]);
    }

    #[test]
    fn brotli_is_expanded_and_every_truncation_of_it_is_a_problem() {
        let packed = hex::decode(PACKED).unwrap();
        let bundle = decode(&[("data.yaml.br", &packed)]).unwrap();
        assert_eq!((bundle.manifests.len(), bundle.problems.len()), (2, 0));
        assert_eq!(bundle.checksum, hex::encode(Sha256::digest(packed.repeat(2))));
        for length in 0..packed.len() {
            assert_eq!(decode(&[("data.yaml.br", &packed[..length])]).unwrap().problems.len(), 1, "{length} bytes");
        }
    }

    #[test]
    fn a_secrets_last_applied_values_stay_out_of_the_inventory() {
        let text = config_map("a", "annotations: {kubectl.kubernetes.io/last-applied-configuration: hunter2}");
        let bundle = decode(&[("all", text.replace("ConfigMap", "Secret").as_bytes())]).unwrap();
        assert!(bundle.inventory(&BTreeMap::new(), &Discovery::default())[0].annotations.is_empty());
    }
}
