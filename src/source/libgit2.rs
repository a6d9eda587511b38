//! libgit2's process-wide settings.

use git2::opts;
use std::env;

/// Must be called before any thread starts.
#[allow(unsafe_code)]
pub fn initialize() {
    let variables = ["SSL_CERT_FILE", "SSL_CERT_DIR"].map(|name| (name, env::var_os(name)));
    // SAFETY: there is no other thread yet to read the environment or to use libgit2.
    let results = unsafe {
        // libgit2 parses the CA bundle as it starts, for tens of milliseconds, though our transports do all the TLS.
        env::set_var("SSL_CERT_FILE", "/dev/null");
        let results = [
            // A mounted volume or a CI checkout often belongs to another user, and nothing in it is ever run.
            opts::set_verify_owner_validation(false),
            opts::set_extensions(&["partialclone"]),
            opts::set_mwindow_size(1 << 20),
            opts::set_mwindow_mapped_limit(8 << 20),
            opts::set_mwindow_file_limit(128),
            git2::transport::register(super::transport::SCHEME, super::transport::create),
        ];
        for (name, value) in variables {
            match value {
                Some(value) => env::set_var(name, value),
                None => env::remove_var(name),
            }
        }
        results
    };
    // `Objects` caches the folders that it has parsed, and nothing else is read twice.
    opts::enable_caching(false);
    for error in results.into_iter().filter_map(Result::err) {
        tracing::warn!("cannot set up libgit2: {}", error.message());
    }
}
