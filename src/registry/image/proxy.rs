//! `HTTP_PROXY`, `HTTPS_PROXY` and `NO_PROXY`, in the forms that Go accepts. reqwest's own reading knows no ports and
//! no `*.domain`. Unlike in Go, loopback addresses go through the proxy unless they are listed.

use std::net::IpAddr;

use ipnet::IpNet;
use url::{Host, Url};

pub(super) struct Proxies {
    http: Option<Url>,
    https: Option<Url>,
    exempt: String,
}

impl Proxies {
    /// Fails on a proxy that cannot be read, so that no request goes past it. The value may hold a password.
    pub(super) fn from_environment() -> Result<Self, String> {
        let variable = |name: &str| {
            let mut values = [name, &name.to_lowercase()].map(std::env::var).into_iter().flatten();
            values.find(|value| !value.is_empty())
        };
        let proxy = |name: &str| {
            let Some(address) = variable(name).or_else(|| variable("ALL_PROXY")) else { return Ok(None) };
            let url = Url::parse(&if address.contains("://") { address } else { format!("http://{address}") });
            url.map(Some).map_err(|cause| format!("the proxy in {name} or ALL_PROXY is not a URL: {cause}"))
        };
        Ok(Self {
            http: proxy("HTTP_PROXY")?,
            https: proxy("HTTPS_PROXY")?,
            exempt: variable("NO_PROXY").unwrap_or_default(),
        })
    }

    /// The proxy through which to reach `url`, if any.
    pub(super) fn choose(&self, url: &Url) -> Option<Url> {
        let proxy = if url.scheme() == "https" { &self.https } else { &self.http };
        let is_exempt = self.exempt.split(',').any(|entry| exempts(&entry.trim().to_lowercase(), url));
        if is_exempt { None } else { proxy.clone() }
    }
}

fn exempts(entry: &str, url: &Url) -> bool {
    let address = match url.host() {
        Some(Host::Ipv4(address)) => Some(IpAddr::from(address)),
        Some(Host::Ipv6(address)) => Some(IpAddr::from(address).to_canonical()),
        _ => None,
    };
    if let Ok(network) = entry.parse::<IpNet>() {
        return address.is_some_and(|address| network.contains(&address));
    }
    // A bare IPv6 address has colons too, but no port.
    let with_port = entry.rsplit_once(':').filter(|(host, _)| host.ends_with(']') || !host.contains(':'));
    let (host, port) = with_port.unwrap_or((entry, ""));
    let host_matches = match (host.trim_matches(['[', ']']).parse::<IpAddr>(), url.domain()) {
        (Ok(listed), _) => address == Some(listed.to_canonical()),
        (_, Some(domain)) => match host.strip_prefix("*.").or(host.strip_prefix('.')) {
            Some(parent) => domain.ends_with(&format!(".{parent}")),
            None => !host.is_empty() && format!(".{domain}").ends_with(&format!(".{host}")),
        },
        _ => false,
    };
    entry == "*" || host_matches && (port.is_empty() || port.parse().ok() == url.port_or_known_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_is_read_as_go_reads_it() {
        let hosts = ["a.test", "eu.a.test", "eu.a.test:5000", "aa.test", "10.1.2.3", "10.1.2.3:5000", "[fd00::1]:5000"];
        for (exempt, direct) in [
            ("", "-------"),
            ("x, *", "yyyyyyy"),
            (" A.test ,", "yyy----"),
            (".a.test", "-yy----"),
            ("*.a.test", "-yy----"),
            ("a.test:443", "yy-----"),
            ("*.a.test:5000", "--y----"),
            ("10.1.2.3", "----yy-"),
            ("10.1.2.3:5000,2.3", "-----y-"),
            ("10.1.9.9/16", "----yy-"),
            ("fd00::1", "------y"),
            ("[fd00:0::1]:5000", "------y"),
            ("fd00::/8,:443", "------y"),
        ] {
            let proxies = Proxies { http: None, https: "http://proxy.test".parse().ok(), exempt: exempt.to_owned() };
            let way = |host| proxies.choose(&format!("https://{host}/").parse().unwrap()).map_or('y', |_| '-');
            assert_eq!(String::from_iter(hosts.map(way)), direct, "{exempt}");
        }
    }
}
