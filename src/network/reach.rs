//! Which hosts and addresses the agent may connect to on someone's behalf. Pure.

use ipnet::Ipv4Net;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use url::Host;

/// The entry of `--tenant-hosts` that stands for every host with a public address.
pub const ANY_PUBLIC: &str = "*";

const fn network(a: u8, b: u8, c: u8, d: u8, length: u8) -> Ipv4Net {
    Ipv4Net::new_assert(Ipv4Addr::new(a, b, c, d), length)
}

const NOT_PUBLIC: [Ipv4Net; 11] = [
    // Unspecified. Linux connects 0.0.0.0 to loopback.
    network(0, 0, 0, 0, 8),
    network(10, 0, 0, 0, 8),
    // Carrier-grade NAT, which many clusters use for Pods.
    network(100, 64, 0, 0, 10),
    network(127, 0, 0, 0, 8),
    // Azure's host agent.
    network(168, 63, 129, 16, 32),
    // Link-local, which includes cloud metadata services.
    network(169, 254, 0, 0, 16),
    network(172, 16, 0, 0, 12),
    // Protocol assignments.
    network(192, 0, 0, 0, 24),
    network(192, 168, 0, 0, 16),
    // Benchmarking.
    network(198, 18, 0, 0, 15),
    // Multicast, reserved and broadcast.
    network(224, 0, 0, 0, 3),
];

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Reach {
    /// For the operator's own Syncs.
    #[default]
    Anywhere,
    /// For tenants. A host that is `named`, exactly or as `*.suffix`, may have any address.
    Limited { named: Vec<String>, public: bool },
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Refused {
    #[error("{0} is not among the hosts that tenants are allowed to use; see --tenant-hosts")]
    NotListed(String),
    /// The message omits the address, since a tenant must not learn what internal names resolve to.
    #[error("{0} has a loopback or private address, which tenants may use only if --tenant-hosts names the host")]
    Private(String),
}

impl Reach {
    /// `hosts` is the value of `--tenant-hosts`.
    pub fn of_tenant(hosts: Option<&[String]>) -> Self {
        let public = hosts.is_none_or(|hosts| hosts.iter().any(|entry| entry == ANY_PUBLIC));
        Self::Limited { named: hosts.into_iter().flatten().map(|entry| canonical(entry)).collect(), public }
    }

    /// Also allows every public address, because chart repositories commonly redirect to a CDN.
    pub fn or_public(self) -> Self {
        match self {
            Self::Limited { named, .. } => Self::Limited { named, public: true },
            Self::Anywhere => self,
        }
    }

    /// Also allows `host`, which the operator has named as a mirror.
    pub fn trusting(mut self, host: Option<&str>) -> Self {
        if let Self::Limited { named, .. } = &mut self {
            named.extend(host.map(canonical));
        }
        self
    }

    /// Whether `host` is allowed whatever it resolves to.
    pub fn trusts(&self, host: &str) -> bool {
        let Self::Limited { named, .. } = self else { return true };
        let host = canonical(host);
        named.iter().any(|entry| match entry.strip_prefix('*') {
            Some(suffix) => suffix.starts_with('.') && host.ends_with(suffix) && host.parse::<IpAddr>().is_err(),
            None => host == *entry,
        })
    }

    /// Checks only the host's name. A connection must also pass [`Self::admit_addresses`].
    pub fn admit_name(&self, host: &str) -> Result<(), Refused> {
        self.admit_addresses(host, [])
    }

    /// Checks a host with all that it resolves to. The caller connects to these addresses, and does not resolve again.
    pub fn admit_addresses(&self, host: &str, resolved: impl IntoIterator<Item = IpAddr>) -> Result<(), Refused> {
        if self.trusts(host) {
            return Ok(());
        }
        let host = canonical(host);
        if matches!(self, Self::Limited { public: false, .. }) {
            return Err(Refused::NotListed(host));
        }
        if !resolved.into_iter().chain(host.parse().ok()).all(is_public) {
            return Err(Refused::Private(host));
        }
        Ok(())
    }

    /// Checks a host that a proxy will resolve again. To the proxy, a name under `localhost` is its own machine.
    pub(super) fn admit_proxied(&self, host: &str, resolved: impl IntoIterator<Item = IpAddr>) -> Result<(), Refused> {
        let is_localhost = canonical(host).rsplit('.').next() == Some("localhost");
        self.admit_addresses(host, resolved.into_iter().chain(is_localhost.then_some(Ipv4Addr::LOCALHOST.into())))
    }
}

impl Refused {
    /// The same error without the host's name, for a URL that is entirely secret.
    pub fn without_host(&self) -> Self {
        match self {
            Self::NotListed(_) => Self::NotListed("its host".into()),
            Self::Private(_) => Self::Private("its host".into()),
        }
    }

    pub fn within(error: &io::Error) -> Option<&Self> {
        error.get_ref()?.downcast_ref()
    }
}

impl From<Refused> for io::Error {
    fn from(refused: Refused) -> Self {
        Self::other(refused)
    }
}

/// One spelling for each host: `0x7f.1` is `127.0.0.1`, and `Git.Example.` is `git.example`.
fn canonical(host: &str) -> String {
    let host = super::unbracketed(host.trim()).trim_end_matches('.');
    let without_zone = host.split('%').next().unwrap_or_default();
    match (without_zone.parse::<Ipv6Addr>(), Host::parse(host)) {
        (Ok(address), _) => address.to_string(),
        (_, Ok(parsed)) => parsed.to_string(),
        _ => host.to_ascii_lowercase(),
    }
}

fn is_public(address: IpAddr) -> bool {
    let embedded = |high: u16, low: u16| is_public(Ipv4Addr::from_bits(u32::from(high) << 16 | u32::from(low)).into());
    match address {
        IpAddr::V4(address) => !NOT_PUBLIC.iter().any(|network| network.contains(&address)),
        IpAddr::V6(address) => match address.segments() {
            // IPv4-mapped, NAT64 and 6to4 addresses lead to the IPv4 address inside them.
            [0, 0, 0, 0, 0, 0xffff, high, low] | [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
                embedded(high, low)
            }
            // Teredo, benchmarking and other protocol assignments.
            [0x2001, 0..0x200, ..] => false,
            // Global unicast. Loopback, link-local, unique local and multicast addresses are all outside it.
            [first, ..] => (0x2000..0x4000).contains(&first),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listing(hosts: &[&str]) -> Reach {
        Reach::of_tenant(Some(&hosts.iter().map(|host| (*host).to_owned()).collect::<Vec<_>>()))
    }

    fn addresses(list: &str) -> Vec<IpAddr> {
        list.split_whitespace().map(|address| address.parse().unwrap()).collect()
    }

    #[test]
    fn only_addresses_of_the_internet_are_public() {
        let private = "0.0.0.0 0.1.2.3 10.0.0.1 100.64.0.0 100.127.255.255 127.255.0.1 168.63.129.16 169.254.169.254 \
            172.16.0.0 172.31.255.255 192.0.0.192 192.168.1.1 198.19.0.1 224.0.0.1 240.0.0.1 255.255.255.255 :: ::1 \
            ::127.0.0.1 ::ffff:10.0.0.1 ::ffff:0:10.0.0.1 64:ff9b::a9fe:a9fe 64:ff9b:1::1 2001::1 2002:7f00:1:: fc00::1 \
            fd00:ec2::254 fe80::1 fec0::1 ff02::1";
        let public = "1.0.0.0 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 172.15.255.255 172.32.0.0 198.20.0.0 \
            223.255.255.255 ::ffff:11.0.0.1 64:ff9b::b00:1 2002:b00:1:: 2001:200::1 2a00::1";
        addresses(private).into_iter().for_each(|address| assert!(!is_public(address), "{address}"));
        addresses(public).into_iter().for_each(|address| assert!(is_public(address), "{address}"));
    }

    #[test]
    fn every_spelling_of_a_private_host_is_refused_by_default() {
        let hosts = "127.1 0x7f.1 2130706433 0177.0.0.1 10.0.0.1. 0 [::1] [::ffff:7f00:1] [fe80::1%1]";
        for host in hosts.split(' ') {
            assert!(matches!(Reach::of_tenant(None).admit_name(host), Err(Refused::Private(_))), "{host}");
            assert_eq!(Reach::Anywhere.admit_name(host), Ok(()));
        }
        let passes_a_proxy = |host| Reach::of_tenant(None).admit_proxied(host, []).is_ok();
        assert_eq!(["LocalHost.", "a.localhost", "localhost.example"].map(passes_a_proxy), [false, false, true]);
    }

    #[test]
    fn one_private_address_refuses_a_name_unless_the_name_is_listed() {
        let mixed = addresses("11.0.0.1 fd00::1");
        let refused = Err(Refused::Private("git.example".into()));
        assert_eq!(Reach::of_tenant(None).admit_addresses("git.example", addresses("11.0.0.1 2a00::1")), Ok(()));
        assert_eq!(Reach::of_tenant(None).admit_addresses("git.example", mixed.clone()), refused);
        assert_eq!(listing(&["*", "fd00::1"]).admit_addresses("git.example", mixed.clone()), refused);
        assert_eq!(listing(&["git.example"]).admit_addresses("git.example", mixed), Ok(()));
    }

    #[test]
    fn a_list_covers_its_names_and_those_below_a_wildcard() {
        let reach = listing(&["Git.Example", "*.corp.example", "[0:0::1]", "*.0.1"]);
        for host in ["git.example", "GIT.example.", "a.b.corp.example", "::1"] {
            assert_eq!(reach.admit_name(host), Ok(()), "{host}");
        }
        for host in ["a.git.example", "corp.example", "acorp.example", "", "10.0.0.1"] {
            assert!(matches!(reach.admit_name(host), Err(Refused::NotListed(_))), "{host}");
        }
        assert!(listing(&[]).admit_name("git.example").is_err() && listing(&["*"]).admit_name("git.example").is_ok());
        assert!(reach.clone().or_public().admit_name("cdn.example").is_ok());
        assert!(reach.or_public().admit_name("10.0.0.1").is_err());
    }
}
