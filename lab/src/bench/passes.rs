//! Single passes beside `kubectl apply --server-side`, each tool with its own copy of the fleet.

use std::time::Duration;

use super::measure::{FLEET, PATIENCE, REPEATS, SLOW_REPEATS, afresh, children_cpu, median, objects, timed};
use super::results::Record;
use super::table::KUBECTL;
use crate::{Relay, World, fleet, tools};

#[derive(Clone, Copy, PartialEq)]
pub enum Change {
    FromNothing,
    Nothing,
    OneObject,
    EveryObject,
}

use Change::{EveryObject, FromNothing, Nothing, OneObject};

impl Change {
    fn label(self) -> &'static str {
        match self {
            FromNothing => "From nothing",
            Nothing => "Nothing changed",
            OneObject => "One object changed",
            EveryObject => "Every object changed",
        }
    }

    /// The files to write to bring this change about, for the `round`th time.
    fn files(self, apps: usize, prefix: &str, round: usize) -> Vec<(String, String)> {
        let annotated = format!("\nmetadata:\n  annotations:\n    wave: round-{round}\n");
        let annotate = |text: String| text.replace("\nmetadata:\n", &annotated);
        match self {
            FromNothing => fleet::files(apps, prefix),
            Nothing => Vec::new(),
            OneObject => vec![fleet::app(3, prefix, round + 1)],
            EveryObject => fleet::files(apps, prefix).into_iter().map(|(path, text)| (path, annotate(text))).collect(),
        }
    }

    /// What a pass must report for its time to count.
    fn tally(self, objects: usize) -> String {
        match self {
            FromNothing => format!("create {objects}"),
            Nothing => format!("unchanged {objects}"),
            OneObject => format!("unchanged {}, update 1", objects - 1),
            EveryObject => format!("update {objects}"),
        }
    }
}

pub struct Cost {
    pub seconds: f64,
    cpu_seconds: f64,
    /// Zero unless the pass ran as the audited user.
    requests: f64,
}

impl Cost {
    fn typical(costs: &[Self]) -> Self {
        Self {
            seconds: median(costs.iter().map(|cost| cost.seconds)),
            // A mean, since the kernel counts in hundredths of a second.
            cpu_seconds: costs.iter().map(|cost| cost.cpu_seconds).sum::<f64>() / costs.len() as f64,
            requests: median(costs.iter().map(|cost| cost.requests)),
        }
    }
}

/// Commits `change` and runs the Sync called `prefix`. All but the first pass are repeated, for a median.
pub fn pass(w: &World, apps: usize, prefix: &str, change: Change) -> Cost {
    let rounds = match change {
        FromNothing => 1,
        Nothing | OneObject => REPEATS,
        EveryObject => SLOW_REPEATS,
    };
    let once = |round| {
        if change != Nothing {
            w.repo.write_all(change.files(apps, prefix, round)).commit();
        }
        let (mark, cpu) = (w.mark(), children_cpu());
        let (seconds, run) = timed(|| w.pass(prefix).args(["--timeout", "15m"]).timeout(PATIENCE).run());
        let cpu_seconds = children_cpu() - cpu;
        assert_eq!(run.ok().tally(), change.tally(objects(apps)));
        Cost { seconds, cpu_seconds, requests: w.requests(mark).len() as f64 }
    };
    Cost::typical(&(0..rounds).map(once).collect::<Vec<_>>())
}

fn kubectl(w: &World, apps: usize, change: Change, round: usize) -> f64 {
    for (path, text) in change.files(apps, "kubectl", round) {
        // kubectl goes by the order of file names, and needs each Namespace first.
        w.write(&path.replace("namespace.yaml", "0-namespace.yaml"), text);
    }
    let apply = w.tool(tools::path("kubectl"), &["apply", "--server-side", "--recursive", "--filename", "apps"]);
    let (seconds, run) = timed(|| apply.timeout(PATIENCE).run());
    assert_eq!(run.ok().out.lines().count(), objects(apps));
    seconds
}

pub fn local(w: World, apps: usize, record: &mut Record) {
    let mut add = |change: Change, theirs: f64, ours: Cost| {
        record.beside(KUBECTL, change.label(), ours.seconds, theirs, "s");
        record.add(&format!("{}: espalier's own CPU", change.label()), ours.cpu_seconds, "s");
    };
    let (w, (), firsts) = afresh(w, |w| ((kubectl(w, apps, FromNothing, 0), pass(w, apps, FLEET, FromNothing)), ()));
    let (theirs, ours): (Vec<_>, Vec<_>) = firsts.into_iter().unzip();
    add(FromNothing, median(theirs), Cost::typical(&ours));
    for change in [Nothing, OneObject, EveryObject] {
        let theirs = median((0..SLOW_REPEATS).map(|round| kubectl(&w, apps, change, round)));
        add(change, theirs, pass(&w, apps, FLEET, change));
    }
    // Requests are counted on a third copy, so that the audit log slows no timed run.
    let audited = World::on(w.plane.clone(), &w.program);
    for change in [FromNothing, Nothing, OneObject, EveryObject] {
        record.add(&format!("{}: requests", change.label()), pass(&audited, apps, "counted", change).requests, "");
    }
}

pub fn distant(w: World, apps: usize, record: &mut Record) {
    let (w, _relay, firsts) = afresh(w, |w| {
        let relay = Relay::start(&w.plane, "admin", Duration::from_millis(20));
        w.set_env("KUBECONFIG", &relay.kubeconfig);
        (pass(w, apps, FLEET, FromNothing).seconds, relay)
    });
    // kubectl waits for one round trip after another, which takes too long to repeat.
    record.beside(KUBECTL, FromNothing.label(), median(firsts), kubectl(&w, apps, FromNothing, 0), "s");
    // kubectl sends every object whatever has changed, so one repeat stands for both cases.
    let theirs = kubectl(&w, apps, Nothing, 0);
    for change in [Nothing, OneObject] {
        record.beside(KUBECTL, change.label(), pass(&w, apps, FLEET, change).seconds, theirs, "s");
    }
}
