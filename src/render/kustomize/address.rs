//! The address of a remote base or file, in the forms that kustomize takes.

use url::Url;

/// A file on the web, or a folder of a Git repository. There is no `Debug`, since it may hold a password.
pub struct Address {
    pub written: String,
    /// All of it as a URL, to name it, check its host, and download it if it is a file.
    pub url: Url,
    /// The repository as Git knows it.
    pub repository: String,
    /// The start of `written` that names the repository.
    pub written_repository: String,
    pub folder: String,
    pub reference: Option<String>,
    /// Whether it marks where the repository's name ends, and so cannot be the URL of a single file.
    pub is_marked: bool,
}

impl Address {
    /// Returns `None` for a path. An error says what is wrong with the address, without quoting it.
    pub fn of(written: &str) -> Result<Option<Self>, &'static str> {
        let text = without_prefix(written, "git::").unwrap_or(written);
        let (text, query) = text.split_once('?').unwrap_or((text, ""));
        let Some((host, path)) = split_host(text)? else { return Ok(None) };
        let as_url = match host.strip_suffix(':') {
            Some(login) => format!("ssh://{login}/{}", path.trim_start_matches('/')),
            None => format!("{host}{path}"),
        };
        let mut url: Url = as_url.parse().map_err(|_| "is not a valid address")?;
        url.set_query(Some(query).filter(|query| !query.is_empty()));

        let after = |mark: &str| path.find(mark).map(|at| at + mark.len());
        let next_slash = |from: usize| path[from..].find('/').map_or(path.len(), |at| from + at);
        let marked = after("/_git/")
            .map(next_slash)
            .or_else(|| path.find("//"))
            .or_else(|| after(".git/").map(|end| end - 1))
            .or_else(|| path.ends_with(".git").then_some(path.len()));
        let end = marked.unwrap_or_else(|| path.match_indices('/').nth(1).map_or(path.len(), |(at, _)| at));
        let parameter = |wanted: &str| url.query_pairs().find(|(name, value)| name == wanted && !value.is_empty());
        let without_query = written.split('?').next().unwrap_or_default();
        Ok(Some(Self {
            written: written.into(),
            repository: format!("{host}{}", &path[..end]),
            written_repository: without_query.strip_suffix(&path[end..]).unwrap_or(without_query).into(),
            folder: percent_encoding::percent_decode_str(path[end..].trim_matches('/')).decode_utf8_lossy().into(),
            reference: parameter("ref").or_else(|| parameter("version")).map(|(_, value)| value.into()),
            is_marked: marked.is_some(),
            url,
        }))
    }

    pub fn is_web(&self) -> bool {
        self.url.scheme() != "ssh"
    }
}

fn without_prefix<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    text.split_at_checked(prefix.len()).filter(|(start, _)| start.eq_ignore_ascii_case(prefix)).map(|(_, rest)| rest)
}

/// Splits an address into its path, and what Git needs before that: `scheme://host/` or `user@host:`.
fn split_host(text: &str) -> Result<Option<(String, &str)>, &'static str> {
    let on_github = |text| without_prefix(text, "github.com/").or_else(|| without_prefix(text, "github.com:"));
    if let Some(path) = on_github(text) {
        return Ok(Some(("https://github.com/".into(), path)));
    }
    // kustomize takes either separator after GitHub's name, with or without a scheme.
    let login = without_prefix(without_prefix(text, "ssh://").unwrap_or(text), "git@");
    if let Some(path) = login.and_then(on_github).filter(|path| !path.starts_with("22/")) {
        return Ok(Some(("git@github.com:".into(), path)));
    }
    if without_prefix(text, "file:").is_some() {
        return Err("is outside the repository");
    }
    if let Some((scheme, rest)) = text.split_once("://") {
        let scheme = scheme.to_ascii_lowercase();
        if !["https", "http", "ssh"].contains(&scheme.as_str()) {
            return Err("has a scheme that kustomize does not know; use https:// or ssh://");
        }
        let (host, path) = rest.split_once('/').unwrap_or((rest, ""));
        return if host.is_empty() { Err("has no host") } else { Ok(Some((format!("{scheme}://{host}/"), path))) };
    }
    let scp_style = text.split_once(':').filter(|(login, _)| login.contains('@') && !login.contains('/'));
    Ok(scp_style.map(|(login, path)| (format!("{login}:"), path)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_cut_where_kustomize_cuts_it() {
        let cases = [
            ("https://git.example/a/b/c/d?ref=v1", "https://git.example/a/b", "c/d", "v1"),
            ("https://git.example/a/b/c//d?version=v2&timeout=9", "https://git.example/a/b/c", "d", "v2"),
            ("https://git.example/a.git/b/c", "https://git.example/a.git", "b/c", "HEAD"),
            ("https://git.example/a/b/_git/c/d", "https://git.example/a/b/_git/c", "d", "HEAD"),
            ("git::https://git.example/a/b/c.git", "https://git.example/a/b/c.git", "", "HEAD"),
            ("github.com/a/b/c?ref=v1", "https://github.com/a/b", "c", "v1"),
            ("GitHub.com:a/b//c", "https://github.com/a/b", "c", "HEAD"),
            ("git@github.com/a/b/c", "git@github.com:a/b", "c", "HEAD"),
            ("ssh://git@github.com:a/b.git/c", "git@github.com:a/b.git", "c", "HEAD"),
            ("git@git.example:a/b/c?ref=v1", "git@git.example:a/b", "c", "v1"),
            ("me@git.example:/srv/a.git//c", "me@git.example:/srv/a.git", "c", "HEAD"),
            ("git::ssh://git@git.example:2222/a/b/c//d", "ssh://git@git.example:2222/a/b/c", "d", "HEAD"),
        ];
        for (text, repository, folder, reference) in cases {
            let address = Address::of(text).unwrap().unwrap();
            assert_eq!(
                (&*address.repository, &*address.folder, address.reference.as_deref().unwrap_or("HEAD")),
                (repository, folder, reference)
            );
        }
    }

    #[test]
    fn the_repository_is_also_kept_as_it_is_written() {
        assert_eq!(
            Address::of("git::github.com/a/b/c?ref=v1").unwrap().unwrap().written_repository,
            "git::github.com/a/b"
        );
    }

    #[test]
    fn a_path_is_no_address_and_a_broken_address_is_no_path() {
        for path in ["../base", "a@b/c:d", "./git@host:a", "gité", "what?.yaml"] {
            assert!(Address::of(path).unwrap().is_none(), "{path}");
        }
        for bad in ["https://git.example:port/a/b", "FILE:/a", "ssh:///a", "git://git.example/a/b"] {
            assert!(Address::of(bad).is_err(), "{bad}");
        }
    }
}
