//! `--mirror`: addresses that are fetched from somewhere else.

use percent_encoding::percent_decode_str;
use std::str::FromStr;
use std::sync::Arc;

/// One `FROM=TO`. There is no `Debug`, since `to` may hold a password.
#[derive(Clone)]
pub struct Mirror {
    from: String,
    to: String,
}

#[derive(Clone, Default)]
pub struct Mirrors(Arc<[Mirror]>);

impl FromStr for Mirror {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (from, to) = text
            .split_once('=')
            .filter(|(from, to)| !from.is_empty() && !to.is_empty() && !to.ends_with("://"))
            .ok_or("--mirror takes FROM=TO, such as https://git.example/=https://mirror.example/git/")?;
        let slash = if from.ends_with('/') && !to.ends_with(['/', ':']) { "/" } else { "" };
        Ok(Self { from: from.into(), to: format!("{to}{slash}") })
    }
}

impl Mirrors {
    pub fn new(all: Vec<Mirror>) -> Self {
        Self(all.into())
    }

    /// Where to fetch `address` from, if a mirror's prefix matches it. The longest wins, and the last among equals.
    pub fn of(&self, address: &str) -> Option<String> {
        let matching = self.0.iter().filter_map(|mirror| Some((mirror, address.strip_prefix(&mirror.from)?)));
        let (mirror, rest) =
            matching.filter(|(mirror, rest)| mirror.confines(rest)).max_by_key(|(it, _)| it.from.len())?;
        Some(format!("{}{rest}", mirror.to))
    }
}

impl Mirror {
    /// Whether `rest`, which a tenant or a file may have chosen, stays on the mirror's host and below its path.
    fn confines(&self, rest: &str) -> bool {
        let climbs = percent_decode_str(rest).decode_utf8_lossy().split(['/', '\\']).any(|part| part == "..");
        // `https://git.example` is no prefix of `https://git.example.com`, nor `…/shop` of `…/shop-private`.
        let is_whole = !self.from.ends_with(char::is_alphanumeric)
            || ["", ".git"].contains(&rest.split('/').next().unwrap_or_default());
        // A URL parser drops tabs and line breaks, which could join two dots.
        if climbs || !is_whole || rest.contains(char::is_control) {
            return false;
        }
        let Some((_, after)) = self.to.split_once("://").filter(|(scheme, _)| *scheme != "file") else {
            return true;
        };
        let keeps_host = after.contains('/') || rest.is_empty() || rest.starts_with('/');
        keeps_host && !rest.contains('@')
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_prefix_wins_and_no_address_leaves_its_mirror() {
        let all = [
            "https://a.example/=/any/",
            "https://a.example/team/=/team",
            "https://a.example/shop=/shop",
            "https://b.example=https://u:p@mirror",
        ];
        let mirrors = Mirrors::new(all.map(|text| text.parse().unwrap()).into());
        for (address, expected) in [
            ("https://a.example/x.git", Some("/any/x.git")),
            ("https://a.example/team/x.git", Some("/team/x.git")),
            ("https://b.example/x", Some("https://u:p@mirror/x")),
            ("https://a.example/shop.git", Some("/shop.git")),
            ("https://a.example/shop-private", Some("/any/shop-private")),
            ("http://a.example/x.git", None),
            ("https://a.example/team/%2e%2e/../etc", None),
            ("https://b.example/.\t./x", None),
            ("https://b.example.other/x", None),
            ("https://b.example/x@other.example/y", None),
        ] {
            assert_eq!(mirrors.of(address).as_deref(), expected, "{address}");
        }
        assert!(["a", "=b", "a="].iter().all(|text| text.parse::<Mirror>().is_err()));
    }
}
