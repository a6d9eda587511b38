//! Who edited which of an object's drifted fields, by its `managedFields`.

use super::diff::below;
use super::fields::FieldSet;
use super::takeover::is_by_hand;
use crate::model::Meta;
use crate::model::drift::Edit;
use crate::model::owner::{FIELD_MANAGER, UPDATE_MANAGER};
use serde_json::Value;
use std::cell::RefCell;

/// Groups the `drifted` pointers by field manager, the earliest editor first. `overruled` is a manager that the repair
/// is known to take fields from.
pub fn edits(meta: &Meta, live: &Value, drifted: &[String], overruled: Option<&str>) -> Vec<Edit> {
    let is_other = |manager: &str, subresource: &str| {
        ![FIELD_MANAGER, UPDATE_MANAGER].contains(&manager) && subresource != "status"
    };
    let mut others: Vec<_> = meta.managed_fields.iter().filter(|it| is_other(&it.manager, &it.subresource)).collect();
    others.sort_by_key(|managed| managed.time);
    let owned: Vec<_> = others.iter().map(|it| (it.manager.as_str(), leaves(it.fields_json(), live))).collect();
    let mut edits: Vec<Edit> = Vec::new();
    for field in drifted {
        let owners = |owns: &dyn Fn(&str) -> bool| -> Vec<&str> {
            owned.iter().filter(|(_, leaves)| leaves.iter().any(|leaf| owns(leaf))).map(|(name, _)| *name).collect()
        };
        let mut managers = owners(&|leaf| is_within(leaf, field));
        if managers.is_empty() {
            // An atomic list or map is owned as a whole.
            managers = owners(&|leaf| is_within(field, leaf));
        }
        // A controller may own other items of the same list, and the repair leaves those alone.
        let is_undone = |manager: &&str| is_by_hand(manager) || Some(*manager) == overruled;
        if managers.iter().any(is_undone) {
            managers.retain(is_undone);
        }
        let nobody = managers.is_empty().then_some(None);
        for manager in managers.into_iter().map(Some).chain(nobody) {
            match edits.iter_mut().find(|edit| edit.manager.as_deref() == manager) {
                Some(edit) if edit.fields.last() == Some(field) => {}
                Some(edit) => edit.fields.push(field.clone()),
                None => edits.push(Edit { manager: manager.map(String::from), fields: vec![field.clone()] }),
            }
        }
    }
    if edits.is_empty() {
        edits.extend(overruled.map(|manager| Edit { manager: Some(manager.into()), fields: Vec::new() }));
    }
    edits.sort_by_key(|edit| owned.iter().position(|(name, _)| Some(*name) == edit.manager.as_deref()));
    edits
}

/// JSON pointers into `live` for the leaves of a field set.
fn leaves(fields_json: &str, live: &Value) -> Vec<String> {
    let leaves = RefCell::new(Vec::<String>::new());
    // This visits each field before those below it, and moves none.
    FieldSet::parse(fields_json).split_off(live, &|path| {
        let pointer: String = path.iter().map(|part| below("", part)).collect();
        let mut leaves = leaves.borrow_mut();
        leaves.pop_if(|parent| is_within(&pointer, parent));
        leaves.push(pointer);
        false
    });
    leaves.into_inner()
}

fn is_within(pointer: &str, parent: &str) -> bool {
    pointer.strip_prefix(parent).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn credited(live: &Value, managers: &[(&str, Value)], drifted: &[&str]) -> Vec<String> {
        let managed = managers.iter().map(|(name, fields)| json!({"manager": name, "fieldsV1": fields}));
        let meta = json!({"managedFields": managed.collect::<Vec<_>>()}).to_string();
        let drifted: Vec<_> = drifted.iter().map(|field| (*field).to_owned()).collect();
        let line = |edit: Edit| format!("{} {}", edit.manager.unwrap_or("-".into()), edit.fields.join(" "));
        edits(&serde_json::from_str(&meta).unwrap(), live, &drifted, None).into_iter().map(line).collect()
    }

    #[test]
    fn each_editor_gets_their_own_keys_and_a_removal_is_nobodys() {
        let live = json!({"data": {"a": "1", "a/b": "2", "ab": "3"}});
        let managers = [
            ("alice", json!({"f:data": {".": {}, "f:a": {}}})),
            ("bob", json!({"f:data": {"f:a/b": {}, "f:ab": {}}})),
            ("bystander", json!({"f:metadata": {"f:labels": {"f:team": {}}}})),
        ];
        assert_eq!(
            credited(&live, &managers, &["/data/a", "/data/a~1b", "/data/ab", "/data/gone"]),
            ["- /data/gone", "alice /data/a", "bob /data/a~1b /data/ab"]
        );
    }

    #[test]
    fn the_items_of_a_list_are_told_apart_by_their_keys() {
        let live =
            json!({"containers": [{"name": "web", "image": "x"}, {"name": "log", "image": "y", "args": ["-v"]}]});
        let of = |name: &str, field: &str| json!({"f:containers": {format!(r#"k:{{"name":"{name}"}}"#): {field: {}}}});
        let managers = [("alice", of("log", "f:image")), ("bob", of("web", "f:image")), ("carol", of("log", "f:args"))];
        assert_eq!(
            credited(&live, &managers, &["/containers/0/image", "/containers/1/image", "/containers/1/args/0"]),
            ["alice /containers/1/image", "bob /containers/0/image", "carol /containers/1/args/0"]
        );
    }

    #[test]
    fn a_controller_is_not_blamed_for_an_item_that_was_added_by_hand_beside_its_own() {
        let live = json!({"env": [{"name": "MESH"}, {"name": "DEBUG"}]});
        let of = |name: &str| json!({"f:env": {format!(r#"k:{{"name":"{name}"}}"#): {".": {}, "f:name": {}}}});
        let managers = [("injector", of("MESH")), ("kubectl-set", of("DEBUG"))];
        assert_eq!(credited(&live, &managers, &["/env"]), ["kubectl-set /env"]);
    }
}
