//! Parses the command line, with `ESPALIER_*` variables standing in for what was not typed.

use super::errors::usage;
use super::exit::Exit;
use super::{Cli, logging, terminal};
use crate::model::{Owner, Report, SyncReport};
use clap::builder::{BoolishValueParser, TypedValueParser as _, ValueParser};
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, Command, CommandFactory as _, FromArgMatches as _};
use std::borrow::Cow;
use std::ffi::OsString;

/// Flags that lift a guard, with the value that lifts it if only one does. Environment variables are easily
/// forgotten, so these flags must be typed for each run.
const GUARDS: [(&str, Option<bool>); 11] = [
    ("adopt", None),
    ("allow-older", None),
    ("allow-prune", None),
    ("delete-persistent-volume-claims", None),
    ("ignore-windows", None),
    ("keep-objects", Some(false)),
    ("max-prune", None),
    ("prune", Some(true)),
    ("show-secrets", None),
    ("skip-gates", None),
    ("yes", None),
];

/// Every command and flag.
pub fn definition() -> Command {
    each_flag(Cli::command(), &|_, flag| {
        let flag = flag.hide_env_values(true);
        if flag.get_value_parser().type_id() != ValueParser::bool().type_id() {
            return flag;
        }
        let flag = flag.value_parser(BoolishValueParser::new());
        match flag.get_action() {
            // An `Option<bool>`, as in `--prune[=false]`.
            ArgAction::Set => flag
                .num_args(0..=1)
                .require_equals(true)
                .default_missing_value("true")
                .value_name("BOOL")
                .hide_possible_values(true),
            _ => flag,
        }
    })
}

fn each_flag(command: Command, change: &dyn Fn(&str, Arg) -> Arg) -> Command {
    let name = command.get_name().to_owned();
    command.mut_args(|flag| change(&name, flag)).mut_subcommands(|inner| each_flag(inner, change))
}

/// Returns the command, and a warning for each ignored variable. `Err` means that help or an error has been printed.
pub fn parse() -> Result<(Cli, Vec<String>), Exit> {
    let words: Vec<_> = std::env::args_os().collect();
    let mut command = definition();
    let mut ignored = Vec::new();
    if std::env::vars_os().any(|(name, _)| name.as_encoded_bytes().starts_with(b"ESPALIER_")) {
        let (chosen, overruled) = overruled(&words);
        let flags = command.find_subcommand(&chosen).into_iter().flat_map(Command::get_arguments);
        ignored.extend(flags.filter_map(lifted_guard));
        command = each_flag(command, &|name, flag| {
            let is_empty = flag.get_env().and_then(std::env::var_os).is_some_and(|value| value.is_empty());
            let is_overruled = name == chosen && overruled.contains(flag.get_id());
            if is_empty || is_overruled || lifted_guard(&flag).is_some() { flag.env(None) } else { flag }
        });
    }
    let parsed = command.try_get_matches_from(&words).and_then(|matches| Cli::from_arg_matches(&matches));
    parsed.map(|cli| (cli, ignored)).map_err(|error| explain(&error, &words))
}

fn lifted_guard(flag: &Arg) -> Option<String> {
    let (long, lifting) = GUARDS.iter().find(|(long, _)| flag.get_long() == Some(long))?;
    let variable = format!("ESPALIER_{}", long.to_ascii_uppercase().replace('-', "_"));
    let value = std::env::var_os(&variable).filter(|value| !value.is_empty())?;
    let lifts = |lifting| BoolishValueParser::new().parse_ref(&Command::new(""), None, &value).ok() == Some(lifting);
    let typed = if *lifting == Some(false) { "=false" } else { "" };
    lifting.is_none_or(lifts).then(|| format!("{variable} is ignored, as it would lift a guard; pass --{long}{typed}"))
}

/// The chosen command, and its flags that conflict with a typed one: `--dir` wins over `ESPALIER_REPO`.
fn overruled(words: &[OsString]) -> (String, Vec<clap::Id>) {
    let mut bare = each_flag(definition(), &|_, flag| flag.env(None)).ignore_errors(true);
    let matches = bare.try_get_matches_from_mut(words).unwrap_or_default();
    let Some((name, matches)) = matches.subcommand() else { return Default::default() };
    let Some(command) = bare.find_subcommand(name) else { return Default::default() };
    let is_typed = |flag: &Arg| matches.value_source(flag.get_id().as_str()) == Some(ValueSource::CommandLine);
    let own = command.get_arguments().filter(|flag| !flag.is_global_set());
    let pairs = own.flat_map(|flag| command.get_arg_conflicts_with(flag).into_iter().map(move |rival| (flag, rival)));
    let losers = pairs.flat_map(|(a, b)| [(a, b), (b, a)]).filter(|(winner, _)| is_typed(winner));
    (name.into(), losers.map(|(_, loser)| loser.get_id().clone()).collect())
}

fn explain(error: &clap::Error, words: &[OsString]) -> Exit {
    if !error.use_stderr() {
        let _ = error.print();
        return Exit::Succeeded;
    }
    let words: Vec<_> = words.iter().map(|word| word.to_string_lossy()).collect();
    // A URL in the wrong place is quoted back, and may hold a password.
    let logins = words.iter().filter_map(|word| Some(word.split_once("://")?.1.rsplit_once('@')?.0));
    let text = logins.fold(error.to_string(), |text, login| text.replace(&format!("{login}@"), "***@"));
    let text =
        stray_value(&words).map_or(text, |joined| format!("error: a switch takes its value after =; write {joined}"));
    logging::write_line(terminal::safe_lines(&text).trim_end());
    if wants_report(&words.join(" ")) {
        let sentence = text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
        let problem = usage(sentence.split_whitespace().collect::<Vec<_>>().join(" "));
        let _ = terminal::print_json(&Report { syncs: vec![SyncReport::failed(&Owner::sync("", ""), problem)] });
    }
    Exit::Usage
}

/// Suggests `--prune=false` to someone who typed `--prune false`.
fn stray_value(words: &[Cow<'_, str>]) -> Option<String> {
    let command = definition();
    let switches =
        command.get_subcommands().flat_map(Command::get_arguments).filter(|flag| flag.is_require_equals_set());
    let switches: Vec<_> = switches.filter_map(Arg::get_long).map(|long| format!("--{long}")).collect();
    let is_stray =
        |flag: &str, value: &str| switches.iter().any(|it| it == flag) && ["true", "false", "data"].contains(&value);
    words.windows(2).find(|pair| matches!(pair, [flag, value] if is_stray(flag, value))).map(|pair| pair.join("="))
}

/// Whether a command line that does not parse asks for the JSON report.
fn wants_report(line: &str) -> bool {
    let line = format!("{} ", line.replace('=', " ").replace(" --output ", " -o ").replace(" -ojson", " -o json"));
    let by_variable = !line.contains(" -o ") && std::env::var_os("ESPALIER_OUTPUT").is_some_and(|it| it == "json");
    let reports = [" --once ", " diff ", " delete ", " status "].iter().any(|command| line.contains(command));
    reports && (by_variable || line.contains(" -o json "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_definition_is_consistent_and_every_help_has_an_example() {
        definition().debug_assert();
        for command in definition().get_subcommands() {
            let after = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            assert!(after.contains(&format!("espalier {}", command.get_name())), "{}", command.get_name());
        }
    }
}
