//! The user's upstream proxies, as the environment names them.

use std::ffi::OsString;
use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use base64::Engine;
use ipnet::IpNet;
use percent_encoding::percent_decode_str;
use previewexec_policy::effect::{Destination, Host};
use previewexec_policy::host::split_authority;

const VARIABLES: [&str; 3] = ["http_proxy", "https_proxy", "all_proxy"];

/// Where allowed connections go next. The default is to dial directly.
#[derive(Clone, Debug, Default)]
pub struct Proxies {
    chosen: Selection,
    no_proxy: String,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Selection {
    pub http: Option<Arc<Proxy>>,
    pub https: Option<Arc<Proxy>>,
}

pub(super) struct Proxy {
    /// Messages name the variable, as its value may hold a password.
    pub variable: String,
    /// A value that cannot be used fails the connections that need it, and no other command.
    pub server: Result<(Kind, Destination), &'static str>,
    pub credentials: Option<(Vec<u8>, Vec<u8>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Http,
    Socks5,
}

impl Proxies {
    /// Reads the proxy variables and removes them from `env`, with the copies that tools make of them, such
    /// as `npm_config_proxy`. The command then names its real destination, and never sees a password.
    pub fn take_from(env: &mut Vec<(OsString, OsString)>) -> Self {
        let get = |lower: &str| {
            [lower.to_owned(), lower.to_ascii_uppercase()].into_iter().find_map(|name| {
                let (_, value) = env.iter().find(|(key, value)| *key == *name && !value.is_empty())?;
                Some((name, value.to_string_lossy().trim().to_owned()))
            })
        };
        let is_standard = |name: &OsString| VARIABLES.iter().any(|known| name.eq_ignore_ascii_case(known));
        let values: Vec<_> =
            env.iter().filter(|(name, _)| is_standard(name)).map(|(_, value)| value.clone()).collect();
        if values.is_empty() {
            return Self::default();
        }
        let [http, https, all] = VARIABLES.map(|name| Some(Arc::new(Proxy::parse(get(name)?))));
        let no_proxy = get("no_proxy").map(|(_, list)| list.to_ascii_lowercase()).unwrap_or_default();
        env.retain(|(name, value)| {
            let name = name.to_string_lossy().to_ascii_lowercase();
            !(name.ends_with("_proxy") && !name.ends_with("no_proxy") && values.contains(value))
        });
        Self { chosen: Selection { http: http.or(all.clone()), https: https.or(all) }, no_proxy }
    }

    /// `None` if the destination is dialled directly, whatever the protocol.
    pub(super) fn select(&self, destination: &Destination) -> Option<Selection> {
        let is_local = match &destination.host {
            Host::Name(name) => name == "localhost",
            Host::Address(address) => address.is_loopback(),
        };
        let is_exempt = || self.no_proxy.split([',', ' ']).any(|entry| exempts(entry.trim(), destination));
        let has_any = self.chosen.http.is_some() || self.chosen.https.is_some();
        (has_any && !is_local && !is_exempt()).then(|| self.chosen.clone())
    }
}

/// One entry of `NO_PROXY`: `*`, a range, an address, or a domain with all beneath it. A port narrows it.
fn exempts(entry: &str, destination: &Destination) -> bool {
    let (host, port) = split_authority(entry);
    if port.is_some_and(|port| port.parse() != Ok(destination.port)) {
        return false;
    }
    match &destination.host {
        _ if host == "*" => true,
        Host::Address(address) => {
            host.trim_matches(['[', ']']).parse::<IpAddr>() == Ok(*address)
                || host.parse::<IpNet>().is_ok_and(|range| range.contains(address))
        }
        Host::Name(name) => {
            let domain = host.trim_start_matches('*').trim_matches('.');
            let rest = name.strip_suffix(domain).filter(|_| !domain.is_empty());
            rest.is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
        }
    }
}

/// Reads `host` or `host:port`.
pub(super) fn parse_authority(text: &str, default_port: u16) -> Option<Destination> {
    let (host, port) = split_authority(text);
    let port = port.filter(|port| !port.is_empty()).map_or(Ok(default_port), str::parse).ok()?;
    Some(Destination { host: host.parse().ok()?, port })
}

impl Proxy {
    fn parse((variable, url): (String, String)) -> Self {
        let (scheme, rest) = url.split_once("://").unwrap_or(("http", &url));
        let (user, address) = rest.rsplit_once('@').map_or((None, rest), |(user, rest)| (Some(user), rest));
        let kind = match scheme.to_ascii_lowercase().as_str() {
            "http" => Ok((Kind::Http, 80)),
            "socks5" | "socks5h" | "socks" => Ok((Kind::Socks5, 1080)),
            _ => Err("only http:// and socks5:// proxies are supported"),
        };
        let server = kind.and_then(|(kind, port)| {
            let address = parse_authority(address.split('/').next().unwrap_or(address), port);
            Ok((kind, address.ok_or("its value is not of the form http://host:port")?))
        });
        let credentials = user.map(|user| {
            let (name, password) = user.split_once(':').unwrap_or((user, ""));
            (percent_decode_str(name).collect(), percent_decode_str(password).collect())
        });
        Self { variable, server, credentials }
    }

    /// Plain HTTP is handed over request by request, as many proxies tunnel only to port 443.
    pub fn forwards_http(&self) -> bool {
        matches!(self.server, Ok((Kind::Http, _)))
    }

    /// The header line that carries the credentials, or nothing.
    pub fn authorization(&self) -> String {
        let header = self.credentials.as_ref().map(|(name, password)| {
            let token = base64::prelude::BASE64_STANDARD.encode([name, &b":"[..], password].concat());
            format!("Proxy-Authorization: Basic {token}\r\n")
        });
        header.unwrap_or_default()
    }
}

impl fmt::Debug for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Proxy").field("server", &self.server).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn take(variables: &[(&str, &str)]) -> (Proxies, Vec<OsString>) {
        let mut env: Vec<(OsString, OsString)> =
            variables.iter().map(|(k, v)| (k.into(), v.into())).collect();
        (Proxies::take_from(&mut env), env.into_iter().map(|(name, _)| name).collect())
    }

    #[test]
    fn proxy_variables_and_their_copies_are_taken_away() {
        let url = "http://me:p%40ss@Proxy.test:3128/";
        let (proxies, left) = take(&[
            ("HTTPS_PROXY", url),
            ("npm_config_https_proxy", url),
            ("NO_PROXY", "x.test"),
            ("API_PROXY", "http://localhost:4000"),
        ]);
        assert_eq!(left, ["NO_PROXY", "API_PROXY"]);
        let proxy = proxies.chosen.https.as_ref().unwrap();
        assert_eq!(proxy.server, Ok((Kind::Http, "proxy.test:3128".parse().unwrap())));
        assert_eq!(proxy.authorization(), "Proxy-Authorization: Basic bWU6cEBzcw==\r\n");
        assert!(proxies.chosen.http.is_none());
        assert!(!format!("{proxies:?}").contains("ss@"));
    }

    #[test]
    fn no_proxy_is_matched_by_label_range_and_port() {
        let list = "a.test, .b.test,*.C.test,d.test:8080,10.0.0.0/8,2001:db8::1,,";
        let (proxies, _) = take(&[("all_proxy", "proxy.test:3128"), ("no_proxy", list)]);
        let is_direct = |text: &str| proxies.select(&text.parse().unwrap()).is_none();
        for direct in
            ["a.test", "x.a.test", "b.test", "x.c.test", "d.test:8080", "10.2.3.4", "[2001:db8::1]:80"]
        {
            assert!(is_direct(direct), "{direct}");
        }
        assert!(is_direct("localhost:80"));
        for proxied in ["xa.test", "a.test.e.test", "d.test:443", "11.0.0.1"] {
            assert!(!is_direct(proxied), "{proxied}");
        }
    }
}
