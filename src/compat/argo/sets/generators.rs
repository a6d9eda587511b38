//! Runs generators. The second generator of a matrix runs once for each row of the first, so every step takes all of a
//! generator's runs together, and the number of batches of templates does not grow with the number of rows.

use super::context::{Context, entries, items, refusal, text, within};
use super::parameters::{check_selector, flatten, normalized, overlay, printed, selects, selects_all};
use super::{dialect, git, shape};
use crate::compat::argo::registered::{self, Cluster};
use crate::model::{SyncError, yaml};
use serde_json::{Map, Value, json};
use std::collections::{BTreeMap, HashMap};

/// Stands for `{{` in a parameter while it is inside a generator that is filled in again. Unicode never assigns it.
const SHIELD: &str = "\u{fdd0}";

type Rows = Vec<Value>;

#[derive(Clone)]
struct Run<'a> {
    /// The item of `generators` as it is written.
    written: &'a Value,
    /// The same, filled in with `outer`.
    filled: &'a Value,
    /// The rows of the matrices that this is in the second half of, outermost first.
    outer: Vec<&'a Value>,
}

/// The rows of the generator `kind` in an item of the set's own `generators`.
pub fn rows(context: &Context, entry: &Value, kind: &str, field: &str) -> Result<Rows, SyncError> {
    let run = Run { written: entry, filled: entry, outer: Vec::new() };
    Ok(generate(context, &[run], kind, field)?.into_iter().flatten().collect())
}

/// The rows of each run.
fn generate(context: &Context, runs: &[Run], kind: &str, entry_field: &str) -> Result<Vec<Rows>, SyncError> {
    let field = &format!("{entry_field}.{kind}");
    let mut all = match kind {
        "matrix" => matrix(context, runs, field)?,
        "merge" => merge(context, runs, field)?,
        _ => terminal(context, runs, kind, field)?,
    };
    for (run, rows) in runs.iter().zip(&mut all).filter(|(run, _)| !selects_all(&run.filled["selector"])) {
        check_selector(&run.filled["selector"], &format!("{entry_field}.selector"))?;
        for row in std::mem::take(rows) {
            if selects(&run.filled["selector"], &flatten(context, &row)?) {
                rows.push(row);
            }
        }
    }
    Ok(all)
}

/// Runs the generator at `index` of each run's matrix or merge.
fn inner(context: &Context, runs: &[Run], kind: &str, index: usize, field: &str) -> Result<Vec<Rows>, SyncError> {
    let runs = runs.iter().map(|run| Run {
        written: &run.written[kind]["generators"][index],
        filled: &run.filled[kind]["generators"][index],
        outer: run.outer.clone(),
    });
    nested(context, &runs.collect::<Vec<_>>(), &format!("{field}.generators.{index}"))
}

fn nested(context: &Context, runs: &[Run], field: &str) -> Result<Vec<Rows>, SyncError> {
    match runs.first().and_then(|run| shape::kinds_in(run.written).next()) {
        Some(kind) => generate(context, runs, kind, field),
        None => Ok(Vec::new()),
    }
}

fn terminal(context: &Context, runs: &[Run], kind: &str, field: &str) -> Result<Vec<Rows>, SyncError> {
    let mut known = HashMap::new();
    let mut all = Vec::new();
    let mut count = 0;
    for run in runs {
        let generator = &run.filled[kind];
        if !known.contains_key(generator) {
            let mut rows = match kind {
                "list" => list(context, generator, field)?,
                "clusters" => clusters(context, generator, field)?,
                _ => git::rows(context, generator).map_err(within(field))?,
            };
            rows.iter_mut().for_each(|row| dialect::replace(row, SHIELD, "{{"));
            known.insert(generator, rows);
        }
        let rows: &Rows = &known[generator];
        count += rows.len();
        context.count(count, field)?;
        rows.iter().try_for_each(|row| context.spend(row))?;
        all.push(rows.clone());
    }
    add_values(context, runs, kind, &mut all, field)?;
    for (_, rows) in runs.iter().zip(&mut all).filter(|(run, _)| run.written[kind]["flatList"] == true) {
        *rows = vec![json!({"clusters": std::mem::take(rows)})];
    }
    Ok(all)
}

fn add_values(context: &Context, runs: &[Run], kind: &str, all: &mut [Rows], field: &str) -> Result<(), SyncError> {
    let Some(first) = runs.first() else { return Ok(()) };
    let values = entries(&first.written[kind]["values"]);
    let values: Vec<_> = values.filter_map(|(name, template)| Some((name, template.as_str()?))).collect();
    if values.is_empty() {
        return Ok(());
    }
    let mut jobs = Vec::new();
    for (run, row) in runs.iter().zip(&*all).flat_map(|(run, rows)| rows.iter().map(move |row| (run, row))) {
        context.spend(&first.written[kind]["values"])?;
        jobs.extend(values.iter().map(|(_, template)| (*template, [&run.outer[..], &[row]].concat())));
    }
    let mut results = dialect::render(context, &jobs, &format!("{field}.values"))?.into_iter();
    for row in all.iter_mut().flatten() {
        let named = values.iter().map(|(name, _)| (*name).clone()).zip(results.by_ref().map(Value::from));
        if context.is_go {
            row["values"] = named.collect::<Map<_, _>>().into();
        } else {
            named.for_each(|(name, value)| row[format!("values.{name}")] = value);
        }
    }
    Ok(())
}

fn list(context: &Context, generator: &Value, field: &str) -> Result<Rows, SyncError> {
    let mut rows = Vec::new();
    for (index, element) in items(&generator["elements"]).iter().enumerate() {
        let mut row = json!({});
        for (name, value) in entries(element) {
            match value {
                _ if context.is_go => row[name] = value.clone(),
                Value::String(_) if name != "values" => row[name] = value.clone(),
                Value::Object(values) if name == "values" && values.values().all(Value::is_string) => {
                    values.iter().for_each(|(name, value)| row[format!("values.{name}")] = value.clone());
                }
                _ => {
                    let shape = if name == "values" { "a map of strings" } else { "a string" };
                    let why = format!("must be {shape}, unless goTemplate is set");
                    return Err(refusal(&format!("{field}.elements.{index}.{name}"), &why));
                }
            }
        }
        rows.push(row);
    }
    let field = &format!("{field}.elementsYaml");
    let documents = yaml::values(text(&generator["elementsYaml"]).as_bytes()).map_err(|fault| fault.in_file(field))?;
    match documents.into_iter().next() {
        None => {}
        Some((_, Value::Array(elements))) if elements.iter().all(Value::is_object) => rows.extend(elements),
        Some(_) => return Err(refusal(field, "must give a list of maps")),
    }
    Ok(rows)
}

fn clusters(context: &Context, generator: &Value, field: &str) -> Result<Rows, SyncError> {
    let selector = &generator["selector"];
    check_selector(selector, &format!("{field}.selector"))?;
    let homes = registered::homes(&context.set.id.namespace).map(|home| registered::clusters(context.all, home));
    let mut known = homes.into_iter().find(|clusters| !clusters.is_empty()).unwrap_or_default();
    known.retain(|cluster| selects(selector, &cluster.metadata["labels"]));
    let is_own_implied = selects_all(selector) && !known.iter().any(|it| it.server == registered::OWN_SERVER);
    let by_name: BTreeMap<_, _> = known.iter().map(|cluster| (&cluster.name, cluster)).collect();
    let plain = |it: &Cluster| json!({"name": it.name, "nameNormalized": normalized(&it.name), "server": it.server, "project": it.project});
    let mut rows = Vec::new();
    for cluster in by_name.into_values() {
        let mut metadata = json!({});
        for part in ["labels", "annotations"] {
            entries(&cluster.metadata[part]).for_each(|(name, value)| metadata[part][name] = value.clone());
        }
        let mut row = plain(cluster);
        row["metadata"] = metadata;
        rows.push(if context.is_go { row } else { flatten(context, &row)? });
    }
    rows.extend(is_own_implied.then(|| plain(&Cluster::own())));
    Ok(rows)
}

fn matrix(context: &Context, runs: &[Run], field: &str) -> Result<Vec<Rows>, SyncError> {
    let firsts = inner(context, runs, "matrix", 0, field)?;
    let pairs = firsts.iter().enumerate().flat_map(|(index, rows)| rows.iter().map(move |row| (index, row)));
    let pairs: Vec<_> = pairs.collect();
    fn second(entry: &Value) -> &Value {
        &entry["matrix"]["generators"][1]
    }
    let second_field = &format!("{field}.generators.1");

    let drafts: Vec<_> = runs.iter().map(|run| to_fill(second(run.filled))).collect();
    let is_filled_again = drafts.iter().any(|draft| draft.get("matrix").or(draft.get("merge")).is_some());
    let mut shielded = Vec::new();
    for (index, row) in &pairs {
        context.spend(&drafts[*index])?;
        let mut row = (*row).clone();
        if is_filled_again {
            dialect::replace(&mut row, "{{", SHIELD);
        }
        shielded.push(row);
    }
    let drafts: Vec<_> = pairs.iter().zip(&shielded).map(|((index, _), row)| (&drafts[*index], row)).collect();
    let mut filled = dialect::fill(context, &drafts, second_field)?;
    // Argo CD does not fill in the selector beside the generator.
    for ((index, _), entry) in pairs.iter().zip(&mut filled) {
        entry["selector"] = second(runs[*index].filled)["selector"].clone();
    }
    let second_runs = pairs.iter().zip(&filled).map(|(&(index, row), filled)| Run {
        written: second(runs[index].written),
        filled,
        outer: [&runs[index].outer[..], &[row]].concat(),
    });
    let seconds = nested(context, &second_runs.collect::<Vec<_>>(), second_field)?;

    let mut all = vec![Vec::new(); runs.len()];
    for ((index, first), rows) in pairs.into_iter().zip(seconds) {
        for row in rows {
            context.spend(first)?;
            all[index].push(combined(context, first, row, field)?);
        }
    }
    Ok(all)
}

/// The parts of an entry that a matrix fills in. `values` wait for the generator's own rows, and a nested generator's
/// `template` has no effect.
fn to_fill(entry: &Value) -> Value {
    let mut draft = json!({});
    for kind in shape::kinds_in(entry) {
        let kept = entries(&entry[kind]).filter(|(name, _)| !["values", "template"].contains(&name.as_str()));
        draft[kind] = kept.map(|(name, value)| (name.clone(), value.clone())).collect::<Map<_, _>>().into();
        for (index, inner) in items(&entry[kind]["generators"]).iter().enumerate() {
            draft[kind]["generators"][index] = to_fill(inner);
            draft[kind]["generators"][index]["selector"] = inner["selector"].clone();
        }
    }
    draft
}

fn combined(context: &Context, first: &Value, mut second: Value, field: &str) -> Result<Value, SyncError> {
    if context.is_go {
        overlay(&mut second, first);
        return Ok(second);
    }
    let mut row = Map::new();
    for (name, value) in entries(first).chain(entries(&second)) {
        let value = Value::from(printed(value));
        if row.insert(name.clone(), value.clone()).is_some_and(|earlier| earlier != value) {
            let why = format!("gets two values for {name}; rename one, or give a Git generator a pathParamPrefix");
            return Err(refusal(field, &why));
        }
    }
    Ok(row.into())
}

fn merge(context: &Context, runs: &[Run], field: &str) -> Result<Vec<Rows>, SyncError> {
    let mut all = inner(context, runs, "merge", 0, field)?;
    let count = runs.first().map_or(0, |run| items(&run.written["merge"]["generators"]).len());
    for index in 1..count {
        for ((run, base), others) in runs.iter().zip(&mut all).zip(inner(context, runs, "merge", index, field)?) {
            let names = items(&run.filled["merge"]["mergeKeys"]);
            let places = by_key(context, base, names, &format!("{field}.generators.0"))?;
            for (key, other) in by_key(context, &others, names, &format!("{field}.generators.{index}"))? {
                let Some(row) = places.get(&key).map(|place| &mut base[*place]) else { continue };
                if context.is_go {
                    overlay(row, &others[other]);
                } else {
                    entries(&others[other]).for_each(|(name, value)| row[name] = value.clone());
                }
            }
        }
    }
    Ok(all)
}

/// The place of each row by its values for the merge keys, which are looked up at the top level only.
fn by_key(
    context: &Context,
    rows: &Rows,
    names: &[Value],
    field: &str,
) -> Result<HashMap<Vec<Value>, usize>, SyncError> {
    let key = |row: &Value| names.iter().map(|name| row[text(name)].clone()).collect();
    let places: HashMap<_, _> = rows.iter().map(key).zip(0..).collect();
    if places.len() < rows.len() {
        let is_nested = context.is_go && names.iter().any(|name| text(name).contains('.'));
        let advice = if is_nested { "with goTemplate, a key cannot be nested" } else { "add a key that differs" };
        return Err(refusal(field, &format!("gives the same values for mergeKeys twice; {advice}")));
    }
    Ok(places)
}
