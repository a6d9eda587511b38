//! Keeps the references in `docs/` and the schema in `config/` equal to the code. `REGENERATE=1` rewrites them.

use super::{arguments, schema};
use crate::api::set::SyncSetSpec;
use crate::api::sync::SyncSpec;
use clap::{Arg, Command};
use serde_json::Value;
use std::path::Path;

/// What follows this line in a page is generated.
const MARK: &str =
    "<!-- Generated from the code by `REGENERATE=1 cargo test reference`; edit only above this line. -->\n";

#[track_caller]
fn keep_equal(file: &str, expected: impl Fn(&str) -> String) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(file);
    let written = std::fs::read_to_string(&path).unwrap_or_default();
    if std::env::var_os("REGENERATE").is_some() {
        std::fs::write(path, expected(&written)).unwrap();
    } else {
        assert!(written == expected(&written), "{file} is stale; run `REGENERATE=1 cargo test reference`");
    }
}

#[track_caller]
fn keep_page_equal(file: &str, generated: &str) {
    keep_equal(file, |written| format!("{}{MARK}{generated}", written.split(MARK).next().unwrap()));
}

fn cell(text: &str) -> String {
    let escape = |(n, part): (usize, &str)| match n % 2 {
        0 => part.replace('*', "\\*").replace('<', "&lt;").replace('$', "\\$"),
        _ => part.into(),
    };
    text.split('`').enumerate().map(escape).collect::<Vec<_>>().join("`").replace('|', "\\|").replace('\n', " ")
}

fn flag_row(flag: &Arg) -> String {
    let short = flag.get_short().map(|short| format!("-{short}, ")).unwrap_or_default();
    let mut help = flag.get_help().map(ToString::to_string).unwrap_or_default();
    if flag.get_action().takes_values() {
        let values: Vec<_> = flag.get_possible_values().iter().map(|value| value.get_name().to_owned()).collect();
        if !values.is_empty() && !flag.is_hide_possible_values_set() {
            help += &format!(" [one of: {}]", values.join(", "));
        }
        help.extend(flag.get_default_values().iter().map(|value| format!(" [default: {}]", value.display())));
    }
    let variable = flag.get_env().map(|name| format!("`{}`", name.display())).unwrap_or_default();
    format!("| `{short}{flag}` | {} | {variable} |\n", cell(&help))
}

fn flag_table<'a>(flags: impl Iterator<Item = &'a Arg>) -> String {
    let rows: String = flags.filter(|flag| !flag.is_hide_set() && flag.get_id() != "help").map(flag_row).collect();
    if rows.is_empty() { rows } else { format!("\n| Argument | Meaning | Variable |\n|---|---|---|\n{rows}") }
}

/// A flag is described under the first command that has it.
fn command_section(command: &Command, earlier: &[&Command]) -> String {
    let described_at = |flag: &Arg| {
        let has_it = |other: &&&Command| other.get_arguments().any(|it| flag_row(it) == flag_row(flag));
        earlier.iter().find(has_it).filter(|_| flag.get_help_heading().is_some()).map(|other| other.get_name())
    };
    let own = || command.get_arguments().filter(|flag| !flag.is_global_set());
    let mut text = format!("\n## {}\n\n{}.\n", command.get_name(), command.get_about().unwrap());
    text += &flag_table(own().filter(|flag| described_at(flag).is_none()));
    for name in earlier.iter().map(|other| other.get_name()) {
        let shared = own().filter(|flag| described_at(flag) == Some(name)).filter_map(Arg::get_long);
        let shared: Vec<_> = shared.map(|long| format!("`--{long}`")).collect();
        if !shared.is_empty() {
            text += &format!("\nAs for [{name}](#{name}): {}.\n", shared.join(", "));
        }
    }
    text + &format!("\n```text\n{}\n```\n", command.get_after_help().unwrap())
}

#[test]
fn the_page_on_commands_matches_the_flags() {
    let mut root = arguments::definition().disable_help_subcommand(true);
    root.build();
    let commands: Vec<_> = root.get_subcommands().filter(|command| !command.is_hide_set()).collect();
    let mut page = String::from("\n## Commands\n\n| Command | Job |\n|---|---|\n");
    for command in &commands {
        page +=
            &format!("| [{0}](#{0}) | {1} |\n", command.get_name(), cell(&command.get_about().unwrap().to_string()));
    }
    page += &format!("\n## Global options\n{}", flag_table(root.get_arguments().filter(|flag| flag.is_global_set())));
    page.extend(commands.iter().enumerate().map(|(n, command)| command_section(command, &commands[..n])));
    keep_page_equal("docs/commands.md", &page);
}

fn type_of(schema: &Value) -> String {
    let names = |list: &Value| -> Vec<String> {
        let all = list.as_array().cloned().unwrap_or_else(|| vec![list.clone()]);
        all.iter().filter_map(Value::as_str).filter(|name| *name != "null").map(str::to_owned).collect()
    };
    let alternatives = schema["anyOf"].as_array().into_iter().flatten().map(type_of).filter(|name| !name.is_empty());
    match names(&schema["type"]).join(" or ").as_str() {
        _ if schema["enum"].is_array() => format!("`{}`", names(&schema["enum"]).join("` or `")),
        "array" => format!("list of {}", type_of(&schema["items"])),
        "object" if schema["additionalProperties"].is_object() => "map of string".into(),
        "object" => "map".into(),
        "string" if schema["pattern"].as_str().is_some_and(|pattern| pattern.contains("[a-z]")) => "duration".into(),
        "" => alternatives.collect::<Vec<_>>().join(" or "),
        name => name.into(),
    }
}

fn field_rows(path: &str, schema: &Value) -> String {
    if schema["items"].is_object() {
        return field_rows(&format!("{path}[]"), &schema["items"]);
    }
    let row = |(name, field): (&String, &Value)| {
        let path = format!("{path}.{name}");
        let is_required = schema["required"].as_array().is_some_and(|names| names.contains(&name.as_str().into()));
        let meaning = cell(field["description"].as_str().unwrap_or_else(|| panic!("{path} has no description")));
        let is_keys = field["properties"]["dir"].is_object() && field["properties"]["secretRef"].is_object();
        let (kind, inner) = match name.as_str() {
            _ if is_keys => ("[keys](#keys)".into(), String::new()),
            "secretRef" | "configMapRef" => ("`{name}`".into(), String::new()),
            _ => (type_of(field), field_rows(&path, field)),
        };
        let required = if is_required { ", required" } else { "" };
        format!("| `{}` | {kind}{required} | {meaning} |\n{inner}", path.trim_start_matches('.'))
    };
    schema["properties"].as_object().into_iter().flatten().map(row).collect()
}

#[test]
fn the_page_on_a_sync_matches_its_types() {
    let mut spec = schema::of::<SyncSpec>();
    // These have the fields that they have for the first source.
    for field in ["source", "helm", "kustomize"] {
        spec["properties"]["otherSources"]["items"]["properties"][field]["properties"].take();
    }
    let rows = field_rows("", &spec);
    keep_page_equal(
        "docs/sync.md",
        &format!("\n## The fields of `spec`\n\n| Field | Type | Meaning |\n|---|---|---|\n{rows}"),
    );
}

#[test]
fn the_page_on_fleets_matches_the_types_of_a_set() {
    let mut set = schema::of::<SyncSetSpec>();
    // These have the fields that they have in a Sync.
    set["properties"]["source"]["properties"].take();
    set["properties"]["notify"]["items"]["properties"].take();
    let rows = field_rows("", &set);
    keep_page_equal(
        "docs/fleets.md",
        &format!("\n## The fields of a set's `spec`\n\n| Field | Type | Meaning |\n|---|---|---|\n{rows}"),
    );
}

#[test]
fn the_committed_schema_matches_the_types() {
    keep_equal("config/sync.schema.json", |_| serde_json::to_string_pretty(&schema::schema()).unwrap() + "\n");
}
