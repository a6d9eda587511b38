//! An image's name and tag.

use std::fmt;
use std::str::FromStr;

#[derive(Clone, Debug)]
pub struct Reference {
    pub name: String,
    pub tag: String,
}

impl Reference {
    /// As a kubelet asks containerd for it. An image that was loaded under a shorter name is not found.
    pub fn in_full(&self) -> String {
        match split_host(&self.name) {
            (None | Some("docker.io"), path) if !path.contains('/') => format!("docker.io/library/{path}:{}", self.tag),
            (None, _) => format!("docker.io/{self}"),
            _ => self.to_string(),
        }
    }
}

fn split_host(name: &str) -> (Option<&str>, &str) {
    match name.split_once('/') {
        Some((host, path)) if host.contains(['.', ':']) || host == "localhost" => (Some(host), path),
        _ => (None, name),
    }
}

impl FromStr for Reference {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_word = |word: &str, signs: &str| {
            word.starts_with(|c: char| c.is_ascii_alphanumeric())
                && word.chars().all(|c| c.is_ascii_alphanumeric() || signs.contains(c))
        };
        let (name, tag) = text.rsplit_once(':').unwrap_or((text, ""));
        let (host, path) = split_host(name);
        let is_valid = host.is_none_or(|host| is_word(host, ".-:"))
            && path.split('/').all(|part| is_word(part, "._-") && part == part.to_lowercase())
            && is_word(tag, "._-")
            && tag.len() <= 128;
        match is_valid {
            true => Ok(Self { name: name.into(), tag: tag.into() }),
            false => Err(format!("{text} is not a lower-case name and a tag, such as registry.example/espalier:1.0")),
        }
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.name, self.tag)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_name_is_completed_as_a_kubelet_would() {
        for (given, full) in [
            ("espalier:1", "docker.io/library/espalier:1"),
            ("team/espalier:v1-RC", "docker.io/team/espalier:v1-RC"),
            ("localhost:5000/espalier:1", "localhost:5000/espalier:1"),
        ] {
            assert_eq!(given.parse::<Reference>().unwrap().in_full(), full);
        }
    }

    #[test]
    fn what_no_registry_would_take_is_refused() {
        for given in
            ["espalier", "a.example:5000/espalier", "a.example/Team/b:1", "a@sha256:00", "a:1+2", ":1", "a//b:1"]
        {
            assert!(given.parse::<Reference>().is_err(), "{given}");
        }
    }
}
