//! `cargo lab bench`: espalier beside its peers, each scenario on a fresh control plane. Linux only.

mod agent;
mod argocd;
mod chart;
mod clusters;
mod flux_local;
mod measure;
mod monorepo;
mod passes;
mod pipeline;
mod pushes;
mod results;
mod scale;
mod table;
mod tree;
mod units;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::time::Instant;

use clap::ValueEnum;

use crate::build_espalier;
use monorepo::Monorepo;
use results::Record;
use tree::Tree;

#[derive(clap::Args)]
pub struct Options {
    /// What to measure [default: all but tree, argocd and argocd-monorepo]
    #[arg(value_name = "SCENARIO")]
    scenarios: Vec<Scenario>,
    /// Use this binary, and do not build one
    #[arg(long, value_name = "FILE")]
    espalier: Option<PathBuf>,
    /// Apps of five objects in the usual workload; all other sizes follow it
    #[arg(long, value_name = "N", default_value_t = 400, value_parser = clap::value_parser!(u16).range(4..=4000))]
    apps: u16,
    /// Where benchmark.json, benchmark.svg and the table in performance.md are updated
    #[arg(long, value_name = "DIR", default_value = "docs")]
    out: PathBuf,
    /// The folder manifests/crds of Argo CD's repository
    #[arg(long, value_name = "DIR", required_if_eq_any([("scenarios", "argocd"), ("scenarios", "argocd-monorepo")]))]
    argocd_crds: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Scenario {
    /// Single passes beside `kubectl apply --server-side`
    Local,
    /// The same, 20 ms away from the server
    Distant,
    /// The daemon: first sync, push, repair, idle requests and memory
    Daemon,
    /// Overlays and charts in one repository: single passes beside a shell loop, and then the daemon
    Monorepo,
    /// `render` and `diff --against` of a Flux repository, beside flux-local
    Tree,
    /// Ten times the objects
    Large,
    /// Many small Syncs in one agent
    Many,
    /// As many Syncs from one SyncSet, in two stages on ten control planes
    Fleet,
    /// Before and after the cluster fills with objects of others
    Unowned,
    /// One, two and four replicas
    Replicas,
    /// Argo CD on the daemon's workload, in a network namespace with only loopback
    Argocd,
    /// The same on the monorepo
    ArgocdMonorepo,
}

impl Scenario {
    fn name(self) -> String {
        self.to_possible_value().expect("no scenario is hidden").get_name().to_owned()
    }

    fn runs_argocd(self) -> bool {
        matches!(self, Self::Argocd | Self::ArgocdMonorepo)
    }

    /// The scenario that takes Argo CD's figures for this one's workload.
    fn under_argocd(self) -> Option<Self> {
        match self {
            Self::Daemon => Some(Self::Argocd),
            Self::Monorepo => Some(Self::ArgocdMonorepo),
            _ => None,
        }
    }

    /// How many it has of what it is about: apps, Syncs or objects of others.
    fn size(self, apps: usize) -> usize {
        match self {
            Self::Local | Self::Distant | Self::Daemon | Self::Argocd => apps,
            Self::Monorepo | Self::ArgocdMonorepo => apps / 5,
            Self::Tree => apps * 3 / 8,
            Self::Large => apps * 10,
            Self::Many | Self::Fleet => apps * 5 / 2,
            Self::Unowned => apps * 125,
            Self::Replicas => apps / 4,
        }
    }
}

/// Runs the scenarios, going on after one that fails. Returns whether all of them ran to their end.
pub fn run(options: &Options) -> bool {
    let program = options.espalier.clone().unwrap_or_else(|| build_espalier("release"));
    let program = std::path::absolute(program).expect("a current folder");
    let mut scenarios = options.scenarios.clone();
    if scenarios.is_empty() {
        scenarios.extend(Scenario::value_variants().iter().filter(|it| !it.runs_argocd() && **it != Scenario::Tree));
    }
    let mut failed = Vec::new();
    for scenario in scenarios {
        if catch_unwind(AssertUnwindSafe(|| run_one(scenario, &program, options))).is_err() {
            failed.push(scenario.name());
        }
    }
    if !failed.is_empty() {
        eprintln!("These scenarios did not finish: {}", failed.join(", "));
    }
    failed.is_empty()
}

fn run_one(scenario: Scenario, program: &Path, options: &Options) {
    if scenario.runs_argocd() && !argocd::is_isolated() {
        return argocd::run_isolated(scenario, program, options);
    }
    println!("{}", scenario.name());
    let (start, apps) = (Instant::now(), usize::from(options.apps));
    let world = measure::new_world(program);
    let w = &world;
    let record = &mut Record::new(w, scenario, apps, &options.out);
    let size = scenario.size(apps);
    match scenario {
        Scenario::Local => passes::local(world, apps, record),
        Scenario::Distant => passes::distant(world, apps, record),
        Scenario::Daemon => agent::daemon(w, apps, record),
        Scenario::Monorepo => {
            let used = pipeline::measure(world, Monorepo::of(size), record);
            pushes::daemon(measure::renewed(used), Monorepo::of(size), record);
        }
        Scenario::Tree => flux_local::measure(w, Tree::of(size), record),
        Scenario::Large => scale::large(w, size, record),
        Scenario::Many => scale::many(w, size, record),
        Scenario::Fleet => clusters::fleet(w, size, record),
        Scenario::Unowned => scale::unowned(w, apps, size, record),
        Scenario::Replicas => scale::replicas(w, size, record),
        Scenario::Argocd => argocd::fleet(w, apps, options, record),
        Scenario::ArgocdMonorepo => argocd::monorepo(w, Monorepo::of(size), options, record),
    }
    println!("  (took {:.0} s)", start.elapsed().as_secs_f64());
}
