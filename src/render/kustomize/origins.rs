//! Traces each object that kustomize prints back to its file and line.

use super::fields::Role;
use super::inputs::Inputs;
use crate::model::yaml;
use crate::model::{Manifest, Position, SyncError};
use crate::render::{lines_of, paths};
use serde_json::Value;
use std::collections::HashMap;

const ANNOTATION: &str = "config.kubernetes.io/origin";

/// The objects of each input file, keyed by the file's path in the copy and the objects' kind.
#[derive(Default)]
pub struct Origins(HashMap<(String, String), Vec<Declared>>);

struct Declared {
    name: String,
    namespace: String,
    line: u32,
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

/// Where kustomize says that `object` is from. `None` if a patch has removed that, after which it names the patch.
pub fn of(object: &Value) -> Option<Value> {
    let (_, origin) = yaml::values(object["metadata"]["annotations"][ANNOTATION].as_str()?.as_bytes()).ok()?.pop()?;
    Some(origin).filter(|origin| !text(&origin["configuredBy"]["kind"]).ends_with("Transformer"))
}

impl Origins {
    /// Records the objects in `content`. If `content` is encrypted, their names are read from `plain`.
    pub fn learn(&mut self, place: &str, file: &str, content: &[u8], plain: Option<&[u8]>) -> Result<(), SyncError> {
        let mut plain = plain.and_then(|plain| yaml::values(plain).ok()).unwrap_or_default().into_iter();
        yaml::each_document(content, |document| {
            if let Some(line) = document.repeated_at_top {
                return Err(yaml::Fault::new(line, yaml::REPEATED_AT_TOP));
            }
            let value = plain.next().map_or_else(|| document.value(), |(_, value)| value);
            let items = value["items"].as_array().into_iter().flatten().zip(document.item_lines.iter().copied());
            for (object, line) in items.chain([(&value, document.line)]) {
                let name = text(&object["metadata"]["name"]);
                let namespace = text(&object["metadata"]["namespace"]);
                self.0.entry((place.into(), text(&object["kind"]))).or_default().push(Declared {
                    name,
                    namespace,
                    line,
                });
            }
            Ok(())
        })
        .map_err(|fault| fault.in_file(file))
    }

    /// Sets the position of `manifest`, and removes the origin annotation unless the kustomization asked for it.
    pub fn place(&self, manifest: &mut Manifest, inputs: &Inputs) {
        let mut object = manifest.value();
        let position = self
            .find(&object, inputs)
            .or_else(|| self.guess(&object, inputs))
            .unwrap_or_else(|| manifest.position.clone());
        if !inputs.wants_origins
            && let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut)
            && let Some(annotations) = metadata.get_mut("annotations").and_then(Value::as_object_mut)
            && annotations.remove(ANNOTATION).is_some()
            && annotations.is_empty()
        {
            metadata.remove("annotations");
        }
        *manifest = Manifest::new(&object, position);
    }

    /// Goes by kind and name, for an object whose annotations a patch has replaced.
    fn guess(&self, object: &Value, inputs: &Inputs) -> Option<Position> {
        let kind = text(&object["kind"]);
        let name = text(&object["metadata"]["name"]);
        let namespace = text(&object["metadata"]["namespace"]);
        let files =
            self.0.iter().filter(|((place, its), _)| *its == kind && inputs.roles.get(place) == Some(&Role::Resource));
        let all = files.flat_map(|((place, _), declared)| declared.iter().map(move |it| (place, it)));
        let (place, best) = all
            .filter(|(_, it)| name.contains(&it.name))
            .max_by_key(|(place, it)| (it.name.len(), it.namespace == namespace, *place))?;
        Some(lines_of(&inputs.copy.files.get(place)?.origin)(best.line))
    }

    fn find(&self, object: &Value, inputs: &Inputs) -> Option<Position> {
        let metadata = &object["metadata"];
        let origin = of(object)?;
        let place = paths::follow(&inputs.root, origin["path"].as_str().or(origin["configuredIn"].as_str())?)?;
        let locate = lines_of(&inputs.copy.files.get(&place)?.origin);
        let name = text(&metadata["name"]);
        let namespace = text(&metadata["namespace"]);
        let declared = self.0.get(&(place, text(&object["kind"]))).map(Vec::as_slice).unwrap_or_default();
        let best = match declared {
            [only] => Some(only),
            // Prefixes and suffixes leave the declared name within the final one.
            several => (several.iter().filter(|it| name.contains(&it.name)))
                .max_by_key(|it| (it.name.len(), it.namespace == namespace)),
        };
        Some(locate(best.map_or(0, |declared| declared.line)))
    }
}
