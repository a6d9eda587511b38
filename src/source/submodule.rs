//! Where a submodule's repository is.

use super::access::Access;
use super::address::{Address, Endpoint, absolute};
use super::failure;
use super::folder::upstream;
use super::objects::Objects;
use super::origin::Origin;
use crate::model::SyncError;
use crate::model::mirror::Mirrors;
use git2::Oid;

/// Finds the address and credentials of the submodule at `path`. `declarations` is the parent's `.gitmodules`.
pub fn locate(
    parent: &Origin,
    declarations: &str,
    path: &str,
    commit: Oid,
    mirrors: &Mirrors,
) -> Result<(Address, Access), SyncError> {
    let written = parent.access.mirrored.as_ref().unwrap_or(&parent.address);
    let mut base = written.clone();
    if let Address::Local(folder) = written {
        let checked_out = folder.join(path);
        if Objects::new(checked_out.clone()).commit(commit).is_ok() {
            return Ok((Address::Local(checked_out), parent.access.clone()));
        }
        // As in Git, a clone's relative URLs start at the repository that it was cloned from.
        base = parent.objects.with(|repository| Ok(upstream(repository))).ok().flatten().unwrap_or(base);
    }
    let url = declared_url(declarations, path).ok_or_else(|| failure(".gitmodules gives no URL for it"))?;
    let address = resolve(&base, &url)?;
    if matches!((written, &address), (Address::Remote(_), Address::Local(_))) {
        return Err(failure("its URL is a local path, which a remote repository may not refer to"));
    }
    let url = if is_relative(&url) { address.as_written() } else { url };
    parent.access.clone().or_for(&base).by_mirror(address, &url, mirrors)
}

fn is_relative(url: &str) -> bool {
    url.starts_with("./") || url.starts_with("../")
}

fn resolve(base: &Address, url: &str) -> Result<Address, SyncError> {
    match base {
        Address::Local(folder) if is_relative(url) => Ok(Address::Local(absolute(&folder.join(url)))),
        Address::Remote(parent) if is_relative(url) => {
            let mut parts: Vec<&str> = parent.path.trim_end_matches('/').split('/').collect();
            for part in url.split('/').filter(|part| !matches!(*part, "" | ".")) {
                if part != ".." {
                    parts.push(part);
                } else if parts.pop().is_none_or(str::is_empty) {
                    return Err(failure("its relative URL climbs above the host"));
                }
            }
            Ok(Address::Remote(Endpoint { path: parts.join("/"), ..parent.clone() }))
        }
        _ => match (base, Address::parse(url)?) {
            (Address::Remote(parent), Address::Remote(own)) if own.site() == parent.site() && own.user.is_none() => {
                Ok(Address::Remote(Endpoint { path: own.path, ..parent.clone() }))
            }
            (_, address) => Ok(address),
        },
    }
}

/// Parsed by hand, because libgit2 reads configuration only from disk, and follows `include`s to any file there.
fn declared_url(declarations: &str, path: &str) -> Option<String> {
    let mut is_ours = false;
    let mut url = None;
    for line in declarations.trim_start_matches('\u{feff}').lines().map(str::trim).chain(["["]) {
        if line.starts_with('[') {
            if is_ours {
                return url;
            }
            url = None;
        } else if let Some((key, written)) = line.split_once('=') {
            match key.trim().to_ascii_lowercase().as_str() {
                "path" => is_ours = value(written).trim_end_matches('/') == path,
                "url" => url = Some(value(written)),
                _ => {}
            }
        }
    }
    None
}

fn value(written: &str) -> String {
    let mut value = String::new();
    let mut is_quoted = false;
    let mut characters = written.chars();
    while let Some(character) = characters.next() {
        match character {
            '"' => is_quoted = !is_quoted,
            '\\' => value.extend(characters.next()),
            '#' | ';' if !is_quoted => break,
            other => value.push(other),
        }
    }
    value.trim().to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_path_gets_the_url_of_its_own_section() {
        let text = "[submodule \"a\"]\r\n\turl = ../a.git # shared\r\n\tpath = x/a\r\n[submodule \"b\"]\n PATH=\"b; c\"\n\
                    url=https://git.example/b\n[submodule \"c\"]\npath = c\n";
        assert_eq!(declared_url(text, "x/a").as_deref(), Some("../a.git"));
        assert_eq!(declared_url(text, "b; c").as_deref(), Some("https://git.example/b"));
        assert_eq!([declared_url(text, "c"), declared_url(text, "a")], [None, None]);
    }

    #[test]
    fn a_relative_url_starts_at_its_parent() {
        let resolved = |base: &str, url: &str| resolve(&Address::parse(base).unwrap(), url).map(|to| to.to_string());
        assert_eq!(resolved("https://git.example/a/b.git/", "../c.git").unwrap(), "https://git.example/a/c.git");
        assert_eq!(resolved("git@git.example:a/b", "../../c/./d").unwrap(), "git.example:c/d");
        assert!(resolved("https://git.example/a", "../../c").is_err());
    }
}
