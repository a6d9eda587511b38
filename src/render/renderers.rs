//! The programs that espalier renders with: which of them are present, and their makers' pinned downloads.

use super::program::{Program, locate};
use crate::model::{Code, SyncError};
use crate::network::{self, ContentId, Deadline, Failure, FetchPolicy, Upstream};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt as _;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use url::Url;

pub use super::program::own_folder;

const LARGEST_DOWNLOAD: u64 = 256 << 20;
const DOWNLOAD_TIME: Duration = Duration::from_mins(10);
const ANSWER_TIME: Duration = Duration::from_secs(20);

#[derive(Clone, Copy)]
pub struct Renderer<'a> {
    pub name: &'static str,
    /// The pinned version, which is the one that the tests run.
    pub version: &'a str,
    /// What needs it.
    pub purpose: &'a str,
    version_arguments: &'a [&'a str],
    /// With `VERSION` and `ARCH` to fill in. It leads to the program itself, or to a `.tar.gz` that holds it.
    url: &'a str,
    /// Of the download for amd64, and for arm64.
    sha256: [&'a str; 2],
}

pub const ALL: [Renderer<'static>; 3] = [
    Renderer {
        name: "kustomize",
        version: "5.8.1",
        purpose: "kustomizations",
        version_arguments: &["version"],
        url: "https://github.com/kubernetes-sigs/kustomize/releases/download/kustomize/vVERSION/kustomize_vVERSION_linux_ARCH.tar.gz",
        sha256: [
            "029a7f0f4e1932c52a0476cf02a0fd855c0bb85694b82c338fc648dcb53a819d",
            "0953ea3e476f66d6ddfcd911d750f5167b9365aa9491b2326398e289fef2c142",
        ],
    },
    Renderer {
        name: "helm",
        version: "4.2.0",
        purpose: "charts",
        version_arguments: &["version", "--template={{.Version}}"],
        url: "https://get.helm.sh/helm-vVERSION-linux-ARCH.tar.gz",
        sha256: [
            "97dbeb971be4ac4b27e3839976d9564c0fb35c6f3b1da89dd1e292d236af4096",
            "1f8de130dfbd04de64978e7b852a7a547be1404956a366608276d2520b678670",
        ],
    },
    Renderer {
        name: "sops",
        version: "3.13.1",
        purpose: "encrypted files",
        version_arguments: &["--version", "--disable-version-check"],
        url: "https://github.com/getsops/sops/releases/download/vVERSION/sops-vVERSION.linux.ARCH",
        sha256: [
            "620a9d7e3352ababeca6908cea24a6e8b14ce89a448ddbd3f94f1ef3398f470a",
            "19576fb1734dbf8fb77eda0cf0f3a2218f99bf4d33b814318e5e10d6babb9820",
        ],
    },
];

impl Renderer<'_> {
    /// The file that a render would run.
    pub fn file(&self) -> Option<PathBuf> {
        Some(locate(self.name)?.0)
    }

    /// The file that does this renderer's work in its absence.
    pub fn stand_in(&self) -> Option<PathBuf> {
        Some(locate("kubectl").filter(|_| self.name == "kustomize")?.0)
    }

    /// The first line that it prints about its version, unless it is absent or fails. Blocks.
    pub fn present_version(&self) -> Option<String> {
        let said = Program::version(self.name, self.version_arguments, Instant::now() + ANSWER_TIME)??;
        Some(String::from_utf8_lossy(&said).lines().next()?.trim_start_matches(self.name).trim().into())
    }

    /// Downloads the pinned version into `folder`, and returns its file. Nothing is kept unless the checksum fits. Blocks.
    pub fn install(&self, folder: &Path, policy: &FetchPolicy) -> Result<PathBuf, SyncError> {
        let name = self.name;
        let (architecture, sha256) = match (std::env::consts::OS, std::env::consts::ARCH) {
            ("linux", "x86_64") => ("amd64", self.sha256[0]),
            ("linux", "aarch64") => ("arm64", self.sha256[1]),
            (system, architecture) => {
                let message = format!("no download of {name} is pinned for {system} on {architecture}; put it on PATH");
                return Err(SyncError::new(Code::Other, message));
            }
        };
        let file = folder.join(name);
        let unwritten = |error| SyncError::new(Code::Other, format!("cannot write {}: {error}", file.display()));
        // Made first, so that a folder which cannot be written costs no download.
        let draft = std::fs::create_dir_all(folder).and_then(|()| tempfile::NamedTempFile::new_in(folder));
        let mut draft = draft.map_err(unwritten)?;
        let url = self.url.replace("VERSION", self.version).replace("ARCH", architecture);
        let content = download(&url, policy).and_then(|content| verified(content, sha256));
        let by_mirror = if policy.mirrors.of(&url).is_some() { " from its mirror" } else { "" };
        let content = content.map_err(|failure| failure.about(&format!("{url}{by_mirror}")))?;
        let copied = match url.ends_with(".tar.gz") {
            true => unpack(&content, name, &mut draft),
            false => io::copy(&mut &content[..], &mut draft),
        };
        copied
            .and_then(|_| draft.as_file().set_permissions(std::fs::Permissions::from_mode(0o755)))
            .map_err(unwritten)?;
        draft.persist(&file).map_err(|refused| unwritten(refused.error))?;
        Ok(file)
    }
}

fn download(url: &str, policy: &FetchPolicy) -> Result<Vec<u8>, Failure> {
    let upstream = Upstream::new(&Url::parse(url).map_err(|error| Failure::invalid(error.to_string()))?, None, policy)?;
    if let Some(file) = upstream.folder() {
        return network::read_file(&file, LARGEST_DOWNLOAD);
    }
    let login = upstream.login().as_ref().map(network::basic);
    let downloader = upstream.downloader(&Deadline::until(Instant::now() + DOWNLOAD_TIME))?;
    network::http::body(downloader.get(&upstream.url, "*/*", login.as_deref())?, LARGEST_DOWNLOAD)
}

fn verified(content: Vec<u8>, sha256: &str) -> Result<Vec<u8>, Failure> {
    let found = ContentId::of(&content);
    if found.hex() == sha256 {
        return Ok(content);
    }
    let message = format!("its SHA-256 is {}, not the pinned {sha256}, so nothing was installed", found.hex());
    Err(Failure::new(network::FailureKind::Untrusted, message))
}

/// Copies the archive's file of this name, from whichever folder has it.
fn unpack(archive: &[u8], name: &str, to: &mut impl io::Write) -> io::Result<u64> {
    for entry in tar::Archive::new(flate2::read::GzDecoder::new(archive)).entries()? {
        let mut entry = entry?;
        if entry.header().entry_type().is_file() && entry.path()?.file_name() == Some(name.as_ref()) {
            return io::copy(entry.by_ref(), to);
        }
    }
    Err(io::Error::other("the download does not hold it"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use espalier_lab::{Reply, Server};

    const PROGRAM: &[u8] = b"#!/bin/sh\necho rendered\n";

    /// Laid out as Helm's is.
    fn archive() -> Vec<u8> {
        let mut archive = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), Default::default()));
        for (name, content) in [("linux-amd64/LICENSE", &b"terms"[..]), ("linux-amd64/helm", PROGRAM)] {
            let mut header = tar::Header::new_gnu();
            header.set_size(content.len() as u64);
            archive.append_data(&mut header, name, content).unwrap();
        }
        archive.into_inner().unwrap().finish().unwrap()
    }

    #[test]
    fn a_download_is_followed_checked_unpacked_and_made_runnable() {
        for (ending, content) in [(".tar.gz", archive()), ("", PROGRAM.to_vec())] {
            let folder = tempfile::tempdir().unwrap();
            let sum = ContentId::of(&content);
            let server = Server::http(move |request| match request.path.as_str() {
                "/asset" => Reply::new(200, content.clone()),
                _ => Reply::new(302, "").with_header("location", "/asset"),
            });
            let url = format!("{}/vVERSION/helm-ARCH{ending}", server.url);
            let pinned = Renderer { url: &url, sha256: [sum.hex(); 2], ..ALL[1] };
            let file = pinned.install(&folder.path().join("new"), &FetchPolicy::default()).unwrap();
            assert_eq!(std::fs::read(&file).unwrap(), PROGRAM);
            assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o755);
            assert!(server.requests()[0].path.starts_with("/v4.2.0/helm-a"));

            let tampered = Renderer { url: &url, ..ALL[1] }.install(folder.path(), &FetchPolicy::default());
            assert_eq!(tampered.unwrap_err().code, Code::Untrusted);
            assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1);
        }
    }

    #[test]
    fn the_pinned_versions_are_those_that_the_tests_install() {
        let lab = include_str!("../../lab/src/tools.rs");
        for Renderer { name, version, .. } in ALL {
            assert!(lab.contains(&format!("{name}={version}\"")), "{name}");
        }
    }
}
