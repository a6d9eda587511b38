//! The results as rows, with each peer's figure beside espalier's, and as a Markdown table.

use clap::ValueEnum;
use serde_json::Value;

use super::Scenario;
use super::clusters::PLANES;
use super::measure::{namespaces, objects};
use super::monorepo::Monorepo;
use super::scale::SMALL_SYNC;
use super::tree::Tree;

const OPENING: &str = "<!-- figures -->";
const CLOSING: &str = "<!-- /figures -->";

/// The peers that run in espalier's own scenario. A figure holds a peer's value under its name.
const PEERS: [&str; 3] = [KUBECTL, SHELL_LOOP, FLUX_LOCAL];
pub const KUBECTL: &str = "kubectl";
pub const SHELL_LOOP: &str = "shell loop";
pub const FLUX_LOCAL: &str = "flux-local";

/// The unit of CPU time, of which a tool takes less, where it would otherwise be called faster.
pub const CPU_SECONDS: &str = "CPU s";

pub struct Section {
    pub title: String,
    pub rows: Vec<Row>,
}

pub struct Row {
    pub what: String,
    pub unit: String,
    pub ours: f64,
    pub peer: Option<(&'static str, f64)>,
}

pub fn sections(results: &Value) -> Vec<Section> {
    let section = |scenario: &Scenario| {
        let run = &results[scenario.name()];
        let title = title(*scenario, usize::try_from(run["apps"].as_u64()?).ok()?)?;
        let argocd = scenario.under_argocd().map(|it| &results[it.name()]).filter(|it| it["apps"] == run["apps"]);
        let rivals = argocd.and_then(|it| it["figures"].as_array());
        let row = |figure: &Value| {
            let rival = || rivals?.iter().find(|rival| rival["what"] == figure["what"])?["value"].as_f64();
            let peer = PEERS.into_iter().find_map(|peer| Some((peer, figure[peer].as_f64()?)));
            Some(Row {
                what: figure["what"].as_str()?.to_owned(),
                unit: figure["unit"].as_str()?.to_owned(),
                ours: figure["value"].as_f64()?,
                peer: peer.or_else(|| Some(("Argo CD", rival()?))),
            })
        };
        Some(Section { title, rows: run["figures"].as_array()?.iter().filter_map(row).collect() })
    };
    Scenario::value_variants().iter().filter_map(section).collect()
}

fn title(scenario: Scenario, apps: usize) -> Option<String> {
    let (size, usual) = (scenario.size(apps), grouped(objects(apps)));
    Some(match scenario {
        Scenario::Local => format!("One pass over {usual} objects"),
        Scenario::Distant => format!("One pass over {usual} objects, 20 ms from the server"),
        Scenario::Daemon => format!("The daemon, with {usual} objects in {} Syncs", namespaces(apps).len()),
        Scenario::Monorepo => Monorepo::of(size).title(),
        Scenario::Tree => Tree::of(size).title(),
        Scenario::Large => format!("{} objects in one Sync", grouped(objects(size))),
        Scenario::Many => format!("{} Syncs of {SMALL_SYNC} objects in one agent", grouped(size)),
        Scenario::Fleet => format!("{} generated Syncs of {SMALL_SYNC} objects on {PLANES} clusters", grouped(size)),
        Scenario::Unowned => format!("{usual} objects among {} ConfigMaps of others", grouped(size)),
        Scenario::Replicas => format!("Replicas that share {} new Syncs of {SMALL_SYNC} objects", grouped(size)),
        Scenario::Argocd | Scenario::ArgocdMonorepo => return None,
    })
}

fn grouped(number: usize) -> String {
    if number < 1000 { number.to_string() } else { format!("{},{:03}", grouped(number / 1000), number % 1000) }
}

pub fn quantity(value: f64, unit: &str) -> String {
    match unit {
        "" => grouped(value.round() as usize),
        CPU_SECONDS => quantity(value, "s"),
        "s" if value < 1.0 => format!("{:.0} ms", value * 1000.0),
        _ if value < 100.0 => format!("{value:.1} {unit}"),
        _ => format!("{value:.0} {unit}"),
    }
}

/// Such as `12× faster` or `1.20× slower`.
pub fn verdict(ours: f64, theirs: f64, unit: &str) -> String {
    let (better, worse) = if unit == "s" { ("faster", "slower") } else { ("less", "more") };
    let (ratio, word) = if ours <= theirs { (theirs / ours, better) } else { (ours / theirs, worse) };
    let decimals = usize::from(ratio < 10.0) + usize::from(ratio < 2.0);
    format!("{ratio:.decimals$}× {word}")
}

pub fn markdown(sections: &[Section]) -> String {
    let mut text = "| | espalier | Peer | espalier is |\n|---|--:|--:|--:|\n".to_owned();
    for Section { title, rows } in sections {
        text += &format!("| **{title}** | | | |\n");
        for Row { what, unit, ours, peer } in rows {
            let beside =
                |(name, theirs)| format!("{name} {} | {}", quantity(theirs, unit), verdict(*ours, theirs, unit));
            text += &format!("| {what} | {} | {} |\n", quantity(*ours, unit), peer.map_or("|".to_owned(), beside));
        }
    }
    text
}

/// `page` with `table` between its two figures comments, if it has them.
pub fn splice(page: &str, table: &str) -> Option<String> {
    let (before, rest) = page.split_once(OPENING)?;
    Some(format!("{before}{OPENING}\n\n{table}\n{CLOSING}{}", rest.split_once(CLOSING)?.1))
}
