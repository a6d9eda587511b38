//! The server that a source is from, and the servers that may be offered the environment's token.

use super::address::{Address, Endpoint};
use super::folder::upstream;
use crate::api::sync::SourceSpec;
use crate::network::{locked, variable};
use std::collections::BTreeSet;
use std::sync::Mutex;

pub const TOKEN: &str = "ESPALIER_GIT_TOKEN";

/// The token names no host, and anyone who can commit chooses the addresses of a tree's children.
static SITES: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

/// For a checkout, that of the repository that it was cloned from.
pub fn home(source: &SourceSpec) -> Option<Endpoint> {
    let address = match &source.dir {
        Some(dir) => Address::Local(dir.clone()),
        None => Address::parse(source.repo.as_deref()?).ok()?,
    };
    let address = match address {
        Address::Local(folder) => upstream(&git2::Repository::discover(folder).ok()?)?,
        remote => remote,
    };
    if let Address::Remote(endpoint) = address { Some(endpoint) } else { None }
}

/// Lets the token go to the server of a source that the operator has named.
pub fn offer_token_to(source: &SourceSpec) {
    let site = variable(&[TOKEN]).and_then(|_| Some(home(source)?.site()));
    locked(&SITES).extend(site);
}

pub fn token_for(endpoint: &Endpoint) -> Option<String> {
    variable(&[TOKEN]).filter(|_| locked(&SITES).contains(&endpoint.site()))
}
