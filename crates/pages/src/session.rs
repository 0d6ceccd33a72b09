//! The login cookie, and the headers that keep other sites from using it. The server and `trainyard web` share this.

use http::header::{CONTENT_SECURITY_POLICY, COOKIE, HOST, ORIGIN, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderMap, HeaderName, HeaderValue, Method};

pub const PAGE_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";
/// The policy for all other responses, such as a job's own HTML. If a browser shows one at all, it runs nothing and has
/// no origin.
const SANDBOX_POLICY: &str = "sandbox; default-src 'none'; frame-ancestors 'none'";
pub const CROSS_SITE_ERROR: &str = "with a login cookie, a change has to come from trainyard's own pages";
const COOKIE_LIFETIME_S: u32 = 30 * 24 * 3600;

/// Adds the security headers that every response has.
pub fn protect(headers: &mut HeaderMap) {
    headers.entry(CONTENT_SECURITY_POLICY).or_insert(HeaderValue::from_static(SANDBOX_POLICY));
    headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.insert(REFERRER_POLICY, HeaderValue::from_static("same-origin"));
    // Another port of this host is the same site, and would get the cookie sent with its pictures and scripts.
    headers.insert(HeaderName::from_static("cross-origin-resource-policy"), HeaderValue::from_static("same-origin"));
}

/// The value of a request's login cookie.
pub fn find(headers: &HeaderMap) -> Option<&str> {
    let name = cookie_name(headers);
    let all = headers.get_all(COOKIE).into_iter().filter_map(|it| it.to_str().ok());
    all.flat_map(|line| line.split(';')).find_map(|pair| pair.trim().strip_prefix(&name)?.strip_prefix('='))
}

/// The `Set-Cookie` that answers a request. Without a value it ends the login.
pub fn cookie(headers: &HeaderMap, value: Option<&str>) -> String {
    let secure =
        if header_text(headers, ORIGIN).is_some_and(|origin| origin.starts_with("https:")) { "; Secure" } else { "" };
    let age = value.map_or(0, |_| COOKIE_LIFETIME_S);
    format!(
        "{}={}; Path=/; Max-Age={age}; HttpOnly; SameSite=Lax{secure}",
        cookie_name(headers),
        value.unwrap_or_default()
    )
}

/// Whether a request changes nothing, or comes from a page of the address that it goes to.
pub fn is_safe(method: &Method, headers: &HeaderMap) -> bool {
    // Behind a proxy the host may have been rewritten, but a browser says this only over TLS and on loopback.
    let by_fetch_metadata = header_text(headers, "sec-fetch-site").map(|site| site == "same-origin");
    let origin = header_text(headers, ORIGIN).and_then(|origin| Some(origin.split_once("://")?.1));
    method.is_safe() || by_fetch_metadata.unwrap_or(origin.is_some() && origin == header_text(headers, HOST))
}

/// The name has the port in it, since a browser keeps one set of cookies for all ports of a host.
fn cookie_name(headers: &HeaderMap) -> String {
    let port = header_text(headers, HOST).and_then(|host| host.rsplit_once(':')?.1.parse::<u16>().ok());
    format!("trainyard{}", port.map(|port| format!("-{port}")).unwrap_or_default())
}

fn header_text(headers: &HeaderMap, name: impl http::header::AsHeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}
