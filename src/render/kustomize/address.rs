//! The address of a remote base.

use url::Url;

/// A folder of a Git repository, as kustomize spells it in a URL.
#[derive(Debug, PartialEq)]
pub struct Address {
    pub repository: Url,
    pub folder: String,
    pub reference: Option<String>,
    /// Whether the URL marks where the repository's name ends, and so cannot be the URL of a single file.
    pub is_marked: bool,
}

impl Address {
    pub fn of(url: &Url) -> Self {
        let path = url.path();
        let after = |mark: &str| path.find(mark).map(|at| at + mark.len());
        let next_slash = |from: usize| path[from..].find('/').map_or(path.len(), |at| from + at);
        let marked = after("/_git/")
            .map(next_slash)
            .or_else(|| path.find("//"))
            .or_else(|| after(".git/").map(|end| end - 1))
            .or_else(|| path.ends_with(".git").then_some(path.len()));
        let end = marked.unwrap_or_else(|| path.match_indices('/').nth(2).map_or(path.len(), |(at, _)| at));
        let parameter = |wanted: &str| url.query_pairs().find(|(name, value)| name == wanted && !value.is_empty());
        let reference = parameter("ref").or_else(|| parameter("version")).map(|(_, value)| value.into());
        let folder = percent_encoding::percent_decode_str(path[end..].trim_matches('/')).decode_utf8_lossy().into();
        let mut repository = url.clone();
        repository.set_path(&path[..end]);
        repository.set_query(None);
        Self { repository, folder, reference, is_marked: marked.is_some() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_cut_where_kustomize_cuts_it() {
        let cases = [
            ("https://git.example/a/b/c/d?ref=v1", "/a/b", "c/d", "v1"),
            ("https://git.example/a/b/c//d?version=v2&timeout=9", "/a/b/c", "d", "v2"),
            ("https://git.example/a.git/b/c", "/a.git", "b/c", "HEAD"),
            ("https://git.example/a/b/_git/c/d", "/a/b/_git/c", "d", "HEAD"),
            ("https://git.example/a/b/c.git", "/a/b/c.git", "", "HEAD"),
        ];
        for (url, repository, folder, reference) in cases {
            let address = Address::of(&url.parse().unwrap());
            assert_eq!(
                (address.repository.path(), &*address.folder, address.reference.as_deref().unwrap_or("HEAD")),
                (repository, folder, reference)
            );
        }
    }
}
