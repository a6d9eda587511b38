//! `cargo lab try-release`: runs a release's image and Debian package against a control plane.

mod bastion;
mod pod;
mod sandbox;
mod unpack;
mod workloads;

use std::path::{Path, PathBuf};
use std::process::Command;

use super::{ARCHITECTURE, checksums};
use crate::process::{output_of, read_text};
use crate::{Certificates, Plane, Server, World, git_backend};

/// Panics at the first thing that does not work.
pub fn try_out(folder: &Path) {
    let sums = read_text(&folder.join(checksums::FILE));
    output_of(Command::new("sha256sum").args(["--check", "--strict", checksums::FILE]).current_dir(folder));
    // Only a file whose checksum was checked is run.
    let file = |ending: &str| -> PathBuf {
        let mut names = sums.lines().filter_map(|line| Some(line.split_once("  ")?.1));
        let name = names.find(|name| name.ends_with(ending));
        folder.join(name.unwrap_or_else(|| panic!("{} lists no *{ending}", checksums::FILE)))
    };
    passed("the checksums match");

    let w = World::on(Plane::start(), file(&format!("espalier-linux-{ARCHITECTURE}")));
    let (certificates, repositories) = (Certificates::generate(), w.home.clone());
    let forge = Server::https(&certificates, move |request| git_backend(&repositories, request));
    // By name, so that the static binary has to look it up.
    w.repo.set_url(&format!("{}/repo", forge.url.replace("127.0.0.1", "localhost")));

    let image = unpack::image(&w, &file(&format!("espalier-image-{ARCHITECTURE}.tar")));
    pod::try_out(&w, &image, &file("install.yaml"), &certificates.authority);
    bastion::try_out(&w, &file(&format!("_{ARCHITECTURE}.deb")), &certificates.authority);
}

fn passed(what: &str) {
    println!("ok  {what}");
}
