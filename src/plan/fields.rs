//! Sets of fields, as `managedFields` writes them.

use serde_json::{Map, Value};
use std::collections::BTreeMap;

/// Keys are `f:<name>` for a field, and `k:<json>`, `v:<json>` or `i:<index>` for an item of a list.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FieldSet {
    is_member: bool,
    children: BTreeMap<String, FieldSet>,
}

impl FieldSet {
    pub fn parse(json: &str) -> Self {
        Self { is_member: false, ..Self::from_value(&serde_json::from_str(json).unwrap_or_default()) }
    }

    fn from_value(value: &Value) -> Self {
        let pairs = value.as_object().into_iter().flatten();
        let children: BTreeMap<_, _> =
            pairs.filter(|(key, _)| *key != ".").map(|(key, child)| (key.clone(), Self::from_value(child))).collect();
        Self { is_member: children.is_empty() || value.get(".").is_some(), children }
    }

    pub fn to_value(&self) -> Value {
        let mut map: Map<_, _> = self.children.iter().map(|(key, child)| (key.clone(), child.to_value())).collect();
        if self.is_member && !map.is_empty() {
            map.insert(".".into(), Map::new().into());
        }
        map.into()
    }

    pub fn is_empty(&self) -> bool {
        !self.is_member && self.children.is_empty()
    }

    /// Whether the field itself is in the set, and not only fields below it.
    pub fn is_member(&self) -> bool {
        self.is_member
    }

    pub fn has(&self, path: &[&str]) -> bool {
        path.iter().try_fold(self, |set, name| set.children.get(&format!("f:{name}"))).is_some()
    }

    /// Whether the field is owned as a whole: a scalar, an atomic list or map, or one that was declared empty.
    pub fn is_leaf(&self) -> bool {
        self.children.is_empty() && self.is_member
    }

    pub fn at(&self, field: &Field) -> Option<&Self> {
        field.0.iter().try_fold(self, |set, key| set.children.get(key))
    }

    pub fn field(&self, name: &str) -> Option<&Self> {
        self.children.get(&format!("f:{name}"))
    }

    /// The key of an item of this list, and what is owned of that item.
    pub fn item(&self, item: &Value) -> Option<(&str, &Self)> {
        self.children.iter().find(|(key, _)| is_key_of(key, item)).map(|(key, below)| (key.as_str(), below))
    }

    pub fn leaves(&self) -> Vec<Field> {
        let below = |(key, child): (&String, &Self)| {
            let leaves = if child.children.is_empty() { vec![Field::default()] } else { child.leaves() };
            leaves.into_iter().map(|leaf| Field([vec![key.clone()], leaf.0].concat())).collect::<Vec<_>>()
        };
        self.children.iter().flat_map(below).collect()
    }

    /// The subset of these fields that `value` has.
    pub fn within(&self, value: &Value) -> Self {
        let kept = |(key, child): (&String, &Self)| {
            Some((key.clone(), child.within(locate(key, value).1?))).filter(|(_, child)| !child.is_empty())
        };
        Self { is_member: self.is_member, children: self.children.iter().filter_map(kept).collect() }
    }

    pub fn insert(&mut self, field: &Field) {
        field.0.iter().fold(self, |set, key| set.children.entry(key.clone()).or_default()).is_member = true;
    }

    /// Removes `field` with all below it. True if any of that was in the set.
    pub fn remove(&mut self, field: &Field) -> bool {
        self.remove_keys(&field.0)
    }

    fn remove_keys(&mut self, keys: &[String]) -> bool {
        let Some((key, rest)) = keys.split_first() else { return !std::mem::take(self).is_empty() };
        let was_there = self.children.get_mut(key).is_some_and(|child| child.remove_keys(rest));
        self.children.retain(|_, child| !child.is_empty());
        was_there
    }

    pub fn add(&mut self, other: &Self) {
        self.is_member |= other.is_member;
        for (key, child) in &other.children {
            self.children.entry(key.clone()).or_default().add(child);
        }
    }

    /// Moves out the fields whose path in `object` passes `is_spared`, with their children and parents.
    pub fn split_off(&mut self, object: &Value, is_spared: &impl Fn(&[String]) -> bool) -> Self {
        self.split_below(object, &mut Vec::new(), is_spared)
    }

    fn split_below(&mut self, value: &Value, path: &mut Vec<String>, is_spared: &impl Fn(&[String]) -> bool) -> Self {
        let mut spared = Self::default();
        for (key, child) in &mut self.children {
            let (part, below) = locate(key, value);
            path.push(part);
            let moved = match is_spared(path) {
                true => std::mem::take(child),
                false => child.split_below(below.unwrap_or(&Value::Null), path, is_spared),
            };
            path.pop();
            if !moved.is_empty() {
                spared.children.insert(key.clone(), moved);
            }
        }
        self.children.retain(|_, child| !child.is_empty());
        spared.is_member = !spared.children.is_empty() && std::mem::take(&mut self.is_member);
        spared
    }

    /// Removes these fields from `value`, as the server would, except those that are also in `owned`.
    pub fn remove_from(&self, value: &mut Value, owned: Option<&Self>) {
        for (key, child) in &self.children {
            let (part, Some(_)) = locate(key, value) else { continue };
            let owned = owned.and_then(|owned| owned.children.get(key));
            let goes = child.is_member && owned.is_none();
            match (&mut *value, part.parse::<usize>()) {
                (Value::Object(map), _) if goes => drop(map.remove(&part)),
                (Value::Object(map), _) => map.get_mut(&part).into_iter().for_each(|it| child.remove_from(it, owned)),
                (Value::Array(items), Ok(index)) if goes => drop(items.remove(index)),
                (Value::Array(items), Ok(index)) => child.remove_from(&mut items[index], owned),
                _ => {}
            }
        }
    }
}

/// The name or index that `key` stands for in `parent`, and the value there.
fn locate<'a>(key: &str, parent: &'a Value) -> (String, Option<&'a Value>) {
    let (sort, rest) = key.split_once(':').unwrap_or_default();
    if sort == "f" {
        return (rest.into(), parent.get(rest));
    }
    let is_wanted = |(index, item): &(usize, &Value)| match sort {
        "i" => rest.parse() == Ok(*index),
        _ => is_key_of(key, item),
    };
    let found = parent.as_array().into_iter().flatten().enumerate().find(is_wanted);
    found.map_or((String::new(), None), |(index, item)| (index.to_string(), Some(item)))
}

/// Whether `key` identifies `item`. A manifest may omit a part of the key that has a default, such as `protocol`.
fn is_key_of(key: &str, item: &Value) -> bool {
    let (sort, json) = key.split_once(':').unwrap_or_default();
    let wanted: Value = serde_json::from_str(json).unwrap_or_default();
    let fits = |(name, value): (&String, &Value)| match item.get(name) {
        Some(actual) => actual == value,
        None => name != "protocol" || value == "TCP",
    };
    match (sort, wanted.as_object()) {
        ("k", Some(parts)) => parts.keys().any(|name| item.get(name).is_some()) && parts.iter().all(fits),
        ("v", _) => *item == wanted,
        _ => false,
    }
}

/// The path of one field, as field set keys. Unlike an index, it stays valid across versions of an object.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Field(Vec<String>);

impl Field {
    pub fn named(names: &[&str]) -> Self {
        Self(names.iter().map(|name| format!("f:{name}")).collect())
    }

    pub fn starts_with(&self, names: &[&str]) -> bool {
        self.0.starts_with(&Self::named(names).0)
    }

    /// Returns `None` for an item of a list.
    pub fn name(&self) -> Option<&str> {
        self.0.last()?.strip_prefix("f:")
    }

    pub fn is_item(&self) -> bool {
        self.name().is_none()
    }

    pub fn parent(&self) -> Option<Self> {
        self.0.split_last().map(|(_, parent)| Self(parent.to_vec())).filter(|parent| !parent.0.is_empty())
    }

    pub fn get<'a>(&self, object: &'a Value) -> Option<&'a Value> {
        self.0.iter().try_fold(object, |value, key| locate(key, value).1)
    }

    /// The outermost parent of this field that `body` does not declare, or else the field itself.
    pub fn undeclared_part(&self, body: &Value) -> Self {
        let parent = self.parent().filter(|parent| parent.get(body).is_none());
        parent.map_or_else(|| self.clone(), |parent| parent.undeclared_part(body))
    }

    pub fn within_parent<'a>(&self, parent: &'a Value) -> Option<&'a Value> {
        locate(self.0.last()?, parent).1
    }

    /// The names and indices that lead to this field in `object`.
    pub fn path(&self, object: &Value) -> Vec<String> {
        let step = |value: &mut &Value, key: &String| {
            let (part, below) = locate(key, value);
            *value = below.unwrap_or(&Value::Null);
            Some(part)
        };
        self.0.iter().scan(object, step).collect()
    }

    /// The children of this field, whose value is `value`. A list has children only if `shape` gives its merge keys.
    pub fn children<'a>(&self, value: &'a Value, shape: Option<&FieldSet>) -> Vec<(Self, &'a Value)> {
        let child = |key: String| Self([self.0.clone(), vec![key]].concat());
        let key_of = |item: &Value| {
            let shape = shape?;
            let sibling: Map<String, Value> = match shape.item(item) {
                Some((key, _)) => return Some(key.to_owned()),
                None => serde_json::from_str(shape.children.keys().next()?.strip_prefix("k:")?).ok()?,
            };
            let parts: Option<Map<_, _>> =
                sibling.into_iter().map(|(it, _)| Some((it.clone(), item.get(it)?.clone()))).collect();
            Some(format!("k:{}", Value::from(parts?)))
        };
        match value {
            Value::Object(fields) => fields.iter().map(|(name, field)| (child(format!("f:{name}")), field)).collect(),
            Value::Array(items) => items.iter().filter_map(|item| Some((child(key_of(item)?), item))).collect(),
            _ => Vec::new(),
        }
    }

    pub fn remove_from(&self, object: &mut Value) {
        let Some((last, parents)) = self.0.split_last() else { return };
        let parent = parents.iter().try_fold(object, |value, key| match (locate(key, value).0, value) {
            (index, Value::Array(items)) => items.get_mut(index.parse::<usize>().ok()?),
            (name, value) => value.get_mut(name),
        });
        match (parent, self.name()) {
            (Some(Value::Object(fields)), Some(name)) => drop(fields.remove(name)),
            (Some(Value::Array(items)), None) => items.retain(|item| !is_key_of(last, item)),
            _ => {}
        }
    }
}

pub fn parts(pointer: &str) -> impl Iterator<Item = String> {
    pointer.split('/').skip(1).map(|part| part.replace("~1", "/").replace("~0", "~"))
}

/// Whether `path` is at or below `pointer`. `object` has the items that the pointer may select.
pub fn covers(pointer: &str, path: &[&str], object: &Value) -> bool {
    let mut path = path.iter();
    let mut value = object;
    parts(pointer).all(|part| {
        let Some(actual) = path.next() else { return false };
        let item = actual.parse::<usize>().ok().and_then(|index| value.get(index));
        value = item.unwrap_or(&value[actual]);
        part == "*" || part == *actual || item.zip(Selector::of(&part)).is_some_and(|(item, it)| it.selects(item))
    })
}

/// A part of a pointer such as `[name=proxy]`, which stands for the items of a list that have that text in that field.
#[derive(Clone, Copy)]
pub struct Selector<'a> {
    /// With dots between the names of nested fields.
    field: &'a str,
    text: &'a str,
}

impl<'a> Selector<'a> {
    pub fn of(part: &'a str) -> Option<Self> {
        let (field, text) = part.strip_prefix('[')?.strip_suffix(']')?.split_once('=')?;
        Some(Self { field, text })
    }

    pub fn selects(self, item: &Value) -> bool {
        self.field.split('.').fold(item, |value, name| &value[name]) == self.text
    }
}
