//! Prints each figure, merges it into `benchmark.json`, and redraws what is made from that file.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::{Scenario, chart, table};
use crate::process::read_text;
use crate::repo::write_file;
use crate::{World, output_of};

/// One run of one scenario. Its first figure replaces the run before it.
pub struct Record {
    scenario: Scenario,
    folder: PathBuf,
    run: Value,
}

impl Record {
    pub fn new(w: &World, scenario: Scenario, apps: usize, folder: &Path) -> Self {
        let client: Value = serde_json::from_str(&w.kubectl(&["version", "--output=json"])).expect("kubectl's version");
        let etcd = output_of(w.command(crate::tools::path("etcd")).arg("--version"));
        let versions = json!({
            "espalier": last_word(&w.run(&["--version"]).ok().out),
            "kubectl": client["clientVersion"]["gitVersion"],
            "Kubernetes": client["serverVersion"]["gitVersion"],
            "etcd": last_word(&etcd),
        });
        let run = json!({"apps": apps, "hardware": hardware(), "versions": versions, "figures": []});
        Self { scenario, folder: folder.to_owned(), run }
    }

    /// Notes the version of a further program, from what it prints about itself.
    pub fn version(&mut self, program: &str, text: &str) {
        self.run["versions"][program] = last_word(text).into();
    }

    pub fn add(&mut self, what: &str, value: f64, unit: &str) {
        println!("  {what}: {}", table::quantity(value, unit));
        self.save(json!({"what": what, "value": rounded(value), "unit": unit}));
    }

    /// A figure with that of one of the table's peers.
    pub fn beside(&mut self, peer: &str, what: &str, ours: f64, theirs: f64, unit: &str) {
        let [our_text, their_text] = [ours, theirs].map(|value| table::quantity(value, unit));
        println!("  {what}: {our_text}, {peer} {their_text}, {}", table::verdict(ours, theirs, unit));
        self.save(json!({"what": what, "value": rounded(ours), "unit": unit, peer: rounded(theirs)}));
    }

    fn save(&mut self, figure: Value) {
        self.run["figures"].as_array_mut().expect("a list").push(figure);
        let file = self.folder.join("benchmark.json");
        let mut results: Value = match fs::read(&file) {
            Err(error) if error.kind() == ErrorKind::NotFound => json!({}),
            _ => serde_json::from_str(&read_text(&file))
                .unwrap_or_else(|error| panic!("{} is not JSON ({error}); remove it", file.display())),
        };
        results[self.scenario.name()] = self.run.clone();
        write_file(&file, format!("{results:#}\n"));
        let sections = table::sections(&results);
        write_file(&self.folder.join("benchmark.svg"), chart::draw(&sections));
        let page = self.folder.join("performance.md");
        if page.exists() {
            match table::splice(&read_text(&page), &table::markdown(&sections)) {
                Some(text) => write_file(&page, text),
                None => eprintln!("{} has no pair of figures comments to put the table between", page.display()),
            }
        }
    }
}

fn rounded(value: f64) -> f64 {
    (value * 1e4).round() / 1e4
}

fn last_word(text: &str) -> &str {
    text.lines().next().and_then(|line| line.split_whitespace().last()).unwrap_or_default()
}

fn hardware() -> Value {
    let field = |file: &str, name: &str| {
        let text = read_text(Path::new(file));
        text.lines().find_map(|line| Some(line.strip_prefix(name)?.split_once(':')?.1.trim().to_owned()))
    };
    let kib = field("/proc/meminfo", "MemTotal").and_then(|text| text.trim_end_matches(" kB").parse::<u64>().ok());
    json!({
        "processor": field("/proc/cpuinfo", "model name"),
        "architecture": std::env::consts::ARCH,
        "cores": std::thread::available_parallelism().map(usize::from).ok(),
        "memoryGiB": kib.map(|kib| kib >> 20),
    })
}
