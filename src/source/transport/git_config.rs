//! Reads the user's Git configuration.

/// Returns `None` if the setting is unset or empty.
pub fn git_setting(name: &str) -> Option<String> {
    git2::Config::open_default().ok()?.get_string(name).ok().filter(|value| !value.is_empty())
}
