//! The console's cookies. No script can read them, and a browser sends none with another site's form.

use super::origin::header;
use cookie::{Cookie, SameSite};
use http::HeaderMap;
use http::header::COOKIE;
use std::time::Duration;
use url::Url;

pub const SESSION: &str = "session";

pub struct Cookies<'a> {
    pub headers: &'a HeaderMap,
    /// The console's public address.
    pub url: Option<&'a Url>,
}

impl Cookies<'_> {
    pub fn get(&self, name: &str) -> Option<String> {
        let lines = self.headers.get_all(COOKIE).into_iter().filter_map(|line| line.to_str().ok());
        let name = self.full_name(name);
        lines.flat_map(Cookie::split_parse).flatten().find(|cookie| cookie.name() == name).map(|it| it.value().into())
    }

    /// The `Set-Cookie` header. With no path, it holds for the folder that the browser sees, whatever a proxy's prefix.
    pub fn set(&self, name: &str, value: &str, life: Duration) -> String {
        let mut cookie = Cookie::new(self.full_name(name), value);
        cookie.set_http_only(true);
        cookie.set_same_site(SameSite::Lax);
        cookie.set_secure(self.is_https());
        cookie.set_max_age(life.try_into().ok());
        if self.owns_its_host() {
            cookie.set_path("/");
        }
        cookie.to_string()
    }

    fn is_https(&self) -> bool {
        self.url.is_some_and(|url| url.scheme() == "https")
            || header(self.headers, "x-forwarded-proto") == Some("https")
    }

    fn owns_its_host(&self) -> bool {
        self.url.is_some_and(|url| url.scheme() == "https" && url.path() == "/")
    }

    /// `__Host-` keeps a neighbouring domain from setting it. The port keeps two consoles on one host apart.
    fn full_name(&self, name: &str) -> String {
        let of_host = || header(self.headers, "host")?.rsplit_once(':')?.1.parse::<u16>().ok();
        let port = self.url.map_or_else(of_host, Url::port).map(|port| format!("-{port}")).unwrap_or_default();
        format!("{}espalier-{name}{port}", if self.owns_its_host() { "__Host-" } else { "" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cookie_is_as_strict_as_the_address_allows() {
        let headers = HeaderMap::from_iter([(http::header::HOST, "localhost:8080".parse().unwrap())]);
        let set = |url: Option<&str>| {
            let url = url.map(|url| url.parse().unwrap());
            Cookies { headers: &headers, url: url.as_ref() }.set(SESSION, "a", Duration::from_secs(5))
        };
        assert_eq!(set(None), "espalier-session-8080=a; HttpOnly; SameSite=Lax; Max-Age=5");
        assert_eq!(set(Some("https://a.example/x/")), "espalier-session=a; HttpOnly; SameSite=Lax; Secure; Max-Age=5");
        assert!(
            set(Some("https://a.example/"))
                .starts_with("__Host-espalier-session=a; HttpOnly; SameSite=Lax; Secure; Path=/")
        );
    }
}
