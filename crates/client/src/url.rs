//! Parsing and showing a server's URL.

use std::fmt;
use std::str::FromStr;

use hyper::Uri;

/// A server's address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Url {
    pub(crate) tls: bool,
    pub(crate) host: String,
    pub(crate) port: u16,
    pub(crate) authority: String,
}

impl FromStr for Url {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let read = |uri: Uri| {
            let (tls, usual_port) = match uri.scheme_str()? {
                "https" => (true, 443),
                "http" => (false, 80),
                _ => return None,
            };
            let authority = uri.authority()?.to_string();
            let host = uri.host()?;
            let port = if authority == host { usual_port } else { uri.port_u16()? };
            let is_bare = uri.path() == "/" && uri.query().is_none() && !authority.contains('@');
            is_bare.then(|| Self { tls, host: host.trim_matches(['[', ']']).to_owned(), port, authority })
        };
        text.trim().parse().ok().and_then(read).ok_or_else(|| "expected a URL like https://head:7070".to_owned())
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", if self.tls { "https" } else { "http" }, self.authority)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_a_scheme_a_host_and_a_port() {
        let parts = |text: &str| text.parse().map(|url: Url| format!("{} {} {}", url.tls, url.host, url.port)).ok();
        assert_eq!(parts("https://head:7070/\r").as_deref(), Some("true head 7070"));
        assert_eq!(parts("http://[::1]").as_deref(), Some("false ::1 80"));
        for text in ["head:7070", "head", "ftp://head", "https://head/v1", "https://a:b@head", "https://head:99999"] {
            assert_eq!(parts(text), None, "{text}");
        }
    }
}
