//! `--mirror`: addresses that are fetched from somewhere else.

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
            .filter(|(from, to)| !from.is_empty() && !to.is_empty())
            .ok_or("a mirror is FROM=TO, such as https://git.example/=https://mirror.example/git/")?;
        Ok(Self { from: from.into(), to: to.into() })
    }
}

impl Mirrors {
    pub fn new(all: Vec<Mirror>) -> Self {
        Self(all.into())
    }

    /// Where to fetch `address` from, if a mirror's prefix matches it. The longest wins, and the last among equals.
    pub fn of(&self, address: &str) -> Option<String> {
        let mirror = self.0.iter().filter(|it| address.starts_with(&it.from)).max_by_key(|it| it.from.len())?;
        Some(format!("{}{}", mirror.to, &address[mirror.from.len()..]))
    }
}
