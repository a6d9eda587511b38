//! Version ranges and tags as Flux, Argo CD and Helm read them. `semver` has Cargo's rules, so is used only to order.

use crate::api::sync::Deployer;
use semver::{BuildMetadata, Prerelease, Version};

#[derive(Clone, Debug)]
pub struct Range {
    pub text: String,
    pub read_as: Option<Deployer>,
    /// The alternatives separated by `||`, each a list of bounds that must all hold.
    alternatives: Vec<Vec<Bound>>,
}

#[derive(Clone, Debug)]
struct Bound {
    operator: &'static str,
    /// The version, with zero for each omitted or wildcard number.
    version: Version,
    /// How many of the three numbers are given.
    given: usize,
}

/// Longest first, where one starts with another.
const OPERATORS: [&str; 12] = ["!=", ">=", "=>", "<=", "=<", "~>", "=", ">", "<", "~", "^", ""];

impl Range {
    pub fn parse(text: &str, read_as: Option<Deployer>) -> Option<Self> {
        let alternatives = text.split("||").map(bounds).collect::<Option<_>>()?;
        Some(Self { text: text.to_owned(), read_as, alternatives })
    }

    /// The version of `tag`, if it is in the range.
    pub fn admit(&self, tag: &str) -> Option<Version> {
        // Flux skips a moving tag such as `v1` or `v1.2`; Argo CD does not.
        let is_whole = self.read_as == Some(Deployer::ArgoCd) || tag.matches('.').count() >= 2;
        self.version_within(tag).filter(|_| is_whole)
    }

    /// The version of a tag such as `v1.3` or `V1.3.0`, if only its spelling keeps it out of the range.
    pub fn passes_over(&self, tag: &str) -> Option<Version> {
        let is_doubtful = self.read_as.is_none() && tag.contains('.') && self.admit(tag).is_none();
        self.version_within(tag.strip_prefix('V').unwrap_or(tag)).filter(|_| is_doubtful)
    }

    fn version_within(&self, tag: &str) -> Option<Version> {
        let (version, _) = read(tag, false)?;
        let bare = Version { build: BuildMetadata::EMPTY, ..version.clone() };
        let fits = |bounds: &Vec<Bound>| {
            // Pre-releases count only where one is mentioned, as in `>=1.0.0-0`.
            (bare.pre.is_empty() || bounds.iter().any(|bound| !bound.version.pre.is_empty()))
                && bounds.iter().all(|bound| bound.admits(&bare))
        };
        self.alternatives.iter().any(fits).then_some(version)
    }
}

/// Whether Argo CD treats a `targetRevision` as a range rather than a ref name.
pub fn is_range(text: &str) -> bool {
    read(text, false).is_none() && Range::parse(text, None).is_some()
}

fn bounds(text: &str) -> Option<Vec<Bound>> {
    let mut words = text.split(|c: char| c == ',' || c.is_whitespace()).filter(|word| !word.is_empty());
    let mut bounds: Vec<Bound> = Vec::new();
    while let Some(word) = words.next() {
        let (operator, rest) = if word == "-" {
            bounds.last_mut().filter(|low| low.operator.is_empty())?.operator = ">=";
            ("<=", "")
        } else {
            OPERATORS.into_iter().find_map(|operator| Some((operator, word.strip_prefix(operator)?)))?
        };
        let (version, given) = read(if rest.is_empty() { words.next()? } else { rest }, true)?;
        bounds.push(Bound { operator, version: Version { build: BuildMetadata::EMPTY, ..version }, given });
    }
    Some(bounds).filter(|bounds| !bounds.is_empty())
}

/// A version, and how many of its numbers are given. They may be padded, as in `2027.01.1`.
fn read(text: &str, has_wildcards: bool) -> Option<(Version, usize)> {
    fn cut(text: &str, mark: char) -> Option<(&str, &str)> {
        text.split_once(mark).map_or(Some((text, "")), |(before, after)| (!after.is_empty()).then_some((before, after)))
    }
    let (text, build) = cut(text.strip_prefix('v').unwrap_or(text), '+')?;
    let (text, pre) = cut(text, '-')?;
    let mut numbers = [0; 3];
    let mut given = 0;
    for (index, part) in text.split('.').enumerate() {
        let place = numbers.get_mut(index)?;
        if !(has_wildcards && ["x", "X", "*"].contains(&part)) {
            let number = part.parse().ok()?;
            if given == index {
                *place = number;
                given += 1;
            }
        }
    }
    let [major, minor, patch] = numbers;
    let pre = Prerelease::new(pre).ok()?;
    let build = BuildMetadata::new(build).ok()?;
    Some((Version { major, minor, patch, pre, build }, given))
}

impl Bound {
    fn admits(&self, version: &Version) -> bool {
        let Self { operator, version: bound, given } = self;
        let [found, wanted] = [version, bound].map(|it| [it.major, it.minor, it.patch]);
        let compare = |count: usize| found[..count].cmp(&wanted[..count]);
        let is_from = |count: usize| version >= bound && compare(count).is_eq();
        match (*operator, *given) {
            ("" | "=", 3) => version == bound,
            ("~" | "~>", 3) if wanted == [0; 3] => version >= bound,
            ("" | "=" | "~" | "~>", given) => is_from(given.min(2)),
            ("^", given) => {
                let fixed = wanted.iter().position(|number| *number > 0).map_or(3, |at| at + 1);
                is_from(if given == 0 { fixed } else { fixed.min(given) })
            }
            ("!=", 1) => compare(1).is_ne(),
            ("!=", 2) => compare(2).is_ne() || version.pre != bound.pre,
            ("!=", _) => version != bound,
            (">", given @ (1 | 2)) => compare(given).is_gt(),
            (">", _) => version > bound,
            ("<", _) => version < bound,
            ("<=" | "=<", 3) => version <= bound,
            ("<=" | "=<", given) => compare(if given == 1 { 1 } else { 2 }).is_le(),
            _ => version >= bound,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn highest(text: &str, read_as: Option<Deployer>, tags: &str) -> Option<String> {
        let range = Range::parse(text, read_as).unwrap();
        tags.split(' ').filter_map(|tag| Some((range.admit(tag)?, tag.to_owned()))).max().map(|(_, tag)| tag)
    }

    #[test]
    fn a_range_picks_the_tag_that_flux_would() {
        let tags = "0.0.3 v0.9.0 1.2.0 v1.2.5 v1.3 v1.04.0 v1.10.0 v1.11.0-rc.1 v2.0.0 V3.0.0 nightly 20260101";
        for (text, expected) in [
            (">=1.2, <2", "v1.10.0"),
            (">= 1.2.0 < 1.10.0", "v1.04.0"),
            ("1.2.0+build", "1.2.0"),
            ("1.2.x", "v1.2.5"),
            ("~> 1.2", "v1.2.5"),
            ("=<1.02", "v1.2.5"),
            ("^v1.0.0", "v1.10.0"),
            ("^0", "v0.9.0"),
            ("^0.0", "0.0.3"),
            ("*", "v2.0.0"),
            (">=*", "v2.0.0"),
            ("1.x, != 1.10.0, != 1.4", "v1.2.5"),
            ("<1 || 1.2", "v1.2.5"),
            ("1.0 - 1.2 !=1.2.5", "1.2.0"),
            (">=1.0.0-0 <2", "v1.11.0-rc.1"),
            ("1.x-0", "v1.11.0-rc.1"),
        ] {
            assert_eq!(highest(text, None, tags).unwrap(), expected, "{text}");
        }
    }

    #[test]
    fn only_argo_cd_takes_a_short_tag() {
        assert_eq!(highest("1.x", Some(Deployer::ArgoCd), "v1.2.1 v1.3").unwrap(), "v1.3");
        assert_eq!(highest("1.x", Some(Deployer::Flux), "v1 v1.3"), None);
    }

    #[test]
    fn what_is_not_a_range_is_refused() {
        for text in ["", "latest", ">=", "1.2 ||", "=>>1", "- 1", ">1 - 2", "1.2.3.4", "1.2.3-", "1..2"] {
            assert!(Range::parse(text, None).is_none(), "{text}");
        }
    }
}
