//! How a secret value in an address or a path is spelt once that has been parsed, so that it is masked there too.

use super::address::Address;
use crate::api::sync::SyncSpec;
use crate::model::{Redactor, paths};

/// Adds to `secrets` what becomes of each value that the addresses and paths of `spec` hold.
pub fn add_spellings(secrets: &mut Redactor, spec: &SyncSpec) {
    let sources = spec.other_sources.iter().map(|other| (&other.source, &other.helm));
    let mut spellings = Vec::new();
    for (source, helm) in sources.chain([(&spec.source, &spec.helm)]) {
        let chart = helm.iter().flat_map(|helm| &helm.chart).map(|chart| &chart.repo);
        for address in source.repo.iter().chain(chart) {
            spellings.extend(secrets.found_in(address).into_iter().flat_map(|value| in_address(value, address)));
            // An Application's `user@host/path` has become `user@host:path`.
            let with_slash = address.replacen(':', "/", 1);
            let with_colon = secrets.found_in(&with_slash).into_iter().map(|value| value.replacen('/', ":", 1));
            for value in with_colon.filter(|value| value.contains(':') && address.contains(value)) {
                spellings.extend(in_address(&value, address));
                spellings.push(value);
            }
        }
        let in_path = source.path.iter().flat_map(|path| secrets.found_in(path));
        spellings.extend(in_path.filter_map(|value| paths::follow("", value.trim_start_matches('/'))));
    }
    secrets.extend(spellings.iter().map(String::as_str));
}

/// A host and a forge's path lose their case, and an address its login, its ending and, in its key, more.
fn in_address(value: &str, address: &str) -> Vec<String> {
    let bare = value.rsplit_once('@').or(value.split_once("://")).map_or(value, |(_, rest)| rest);
    let bare = bare.trim_matches('/').trim_end_matches(".git");
    let mut spellings = vec![bare.to_owned(), bare.to_lowercase()];
    if bare.contains(['/', ':']) {
        spellings.extend(bare.split_once('/').map(|(host, path)| format!("{}/{path}", host.to_lowercase())));
        spellings.push(super::repository_key(address));
        spellings.extend(Address::parse(address).ok().filter(|_| value == address).map(|it| it.to_string()));
    }
    spellings
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn a_secret_is_masked_in_an_address_as_it_is_shown_and_as_it_is_recorded() {
        for (frame, value) in [
            ("https://github.com/team/{}.git", "HiddenMarker"),
            ("https://{}.example/shop", "HiddenMarker"),
            ("git@gitlab.com:{}", "Team/HiddenMarker.git"),
            ("{}", "https://al:word@Git.Example:8443/HiddenMarker.git"),
            ("{}", "git@ssh.dev.azure.com:v3/Team/HiddenMarker/shop"),
        ] {
            let address = frame.replace("{}", value);
            let mut secrets = Redactor::default();
            secrets.extend([value, "./HiddenFolder/"]);
            let spec = json!({"source": {"repo": address, "path": "./HiddenFolder/"}});
            add_spellings(&mut secrets, &serde_json::from_value(spec).unwrap());
            let parsed = Address::parse(&address).unwrap();
            for text in [parsed.to_string(), parsed.key(), parsed.as_written(), "HiddenFolder/a.yaml".into()] {
                assert!(!secrets.mask(&text).to_lowercase().contains("hidden"), "{text}");
            }
        }
    }

    #[test]
    fn a_secret_is_masked_after_a_colon_has_replaced_its_slash() {
        let mut secrets = Redactor::default();
        secrets.extend(["git@git.example/team/HiddenMarker"]);
        let address = "git@git.example:team/HiddenMarker";
        add_spellings(&mut secrets, &serde_json::from_value(json!({"source": {"repo": address}})).unwrap());
        for text in [address.into(), Address::parse(address).unwrap().to_string()] {
            assert!(!secrets.mask(&text).contains("Hidden"), "{text}");
        }
    }
}
