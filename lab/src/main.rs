//! `cargo lab`: the demo, the benchmark, the soak, screenshots, releases, and a control plane to try things on.

use std::io::{IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use espalier_lab::{PROJECT, Plane, World, bench, build_espalier, demo, release, showcase, soak, tools};

/// A throwaway Kubernetes control plane for espalier. It never reads or writes your kubeconfig.
#[derive(Parser)]
#[command(bin_name = "cargo lab")]
enum Command {
    /// Sync an example repository, change it, and show what espalier does
    Demo {
        /// Use this binary, and do not build one
        #[arg(long, env = "ESPALIER", value_name = "FILE")]
        espalier: Option<PathBuf>,
    },
    /// Take a screenshot of each page of the console, wide and narrow, light and dark
    Screenshots {
        folder: PathBuf,
        /// Use this binary, and do not build one
        #[arg(long, env = "ESPALIER", value_name = "FILE")]
        espalier: Option<PathBuf>,
    },
    /// Measure speed and memory, beside kubectl, Argo CD and flux-local; use a quiet machine
    Bench(bench::Options),
    /// Keep a daemon busy, and fail unless its memory, open files and cache stay flat
    Soak(soak::Options),
    /// Build the static binary, the .deb, the image, the manifests, the chart, an SBOM and their checksums
    Release(release::Options),
    /// Run a release's image as its Deployment would, and its .deb as its units would
    TryRelease {
        /// Where `cargo lab release` has written it
        #[arg(default_value = "dist")]
        folder: PathBuf,
    },
    /// Run a control plane until Ctrl-C, and print the shell settings that lead to it
    Up,
    /// Open a shell that has a control plane of its own, for docs/tutorial.md
    Shell(espalier_lab::tutorial::Options),
    /// Install the programs that the tests need, and print where they are
    Tools,
    /// Check the dependencies' licences, sources and duplicates against deny.toml
    Deny,
}

fn main() -> std::io::Result<ExitCode> {
    match Command::parse() {
        Command::Demo { espalier } => {
            let program = std::path::absolute(espalier.unwrap_or_else(|| build_espalier("dev")))?;
            println!("Starting a throwaway etcd, kube-apiserver and kube-controller-manager on loopback.");
            let mut out = std::io::stdout();
            demo::show(&World::on(Plane::start(), program), out.is_terminal(), &mut out)?;
        }
        Command::Screenshots { folder, espalier } => {
            let program = std::path::absolute(espalier.unwrap_or_else(|| build_espalier("dev")))?;
            std::fs::create_dir_all(&folder)?;
            showcase::screenshots(&World::on(Plane::start(), program), &folder);
        }
        Command::Bench(options) => return Ok(exit_code(bench::run(&options))),
        Command::Soak(options) => return Ok(exit_code(soak::run(&options))),
        Command::Release(options) => {
            if let Err(refusal) = release::build(&options) {
                eprintln!("error: {refusal}");
                return Ok(ExitCode::FAILURE);
            }
        }
        Command::TryRelease { folder } => release::try_out(&std::path::absolute(folder)?),
        Command::Deny => {
            let mut deny = std::process::Command::new(tools::pinned("cargo-deny", "cargo-deny=0.19.0"));
            deny.args(["--locked", "check", "--deny", "warnings", "licenses", "bans", "sources"]);
            return Ok(exit_code(deny.current_dir(PROJECT).status()?.success()));
        }
        Command::Up => {
            let plane = Plane::start();
            println!("export KUBECONFIG='{}'", plane.kubeconfig("admin"));
            println!("alias kubectl=\"'{}'\"", tools::path("kubectl").display());
            eprintln!("The API server is at {}. Ctrl-C stops it and removes its data.", plane.url());
            loop {
                std::thread::park();
            }
        }
        Command::Shell(options) => espalier_lab::tutorial::run(options)?,
        Command::Tools => {
            for program in tools::PLANE_PROGRAMS.iter().chain(&tools::RENDER_PROGRAMS) {
                writeln!(std::io::stdout(), "{}", tools::path(program).display())?;
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn exit_code(passed: bool) -> ExitCode {
    if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
