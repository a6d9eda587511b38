//! Keeps a statically linked glibc from loading the host's name service modules.
//!
//! `nsswitch.conf` often names modules such as `systemd`, `myhostname` or `mdns`. Each is built for the host's own
//! glibc, and can crash a program that carries another. `files` and `dns` are part of glibc since 2.34.

/// Must be called before any thread starts. A dynamically linked build follows `nsswitch.conf`.
#[allow(unsafe_code)]
pub fn pin() {
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    {
        use std::ffi::{c_char, c_int};

        unsafe extern "C" {
            fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
        }
        for (database, services) in [(c"hosts", c"files dns"), (c"passwd", c"files"), (c"group", c"files")] {
            // SAFETY: both strings end in NUL, and there is no other thread yet to look up a name.
            // It fails only for an unknown database or for lack of memory.
            unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
        }
    }
}
