//! As much of HTTP/1 as it takes to find every request in a stream, and the names in it.

use std::ops::Range;

use previewexec_policy::effect::Destination;

use super::Refusal;

const MAX_HEADERS: usize = 256;
const UNREADABLE: Refusal = Refusal::Unreadable("HTTP request");

/// What the start of a stream says about its protocol.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum FirstLine {
    Http,
    Http2,
    /// Unfinished, and starts as a request does, so it is worth waiting for the rest.
    Likely,
    /// Unfinished. It may as well be a whole message of another protocol, which awaits an answer.
    Possible,
    Other,
}

/// Takes for HTTP whatever a lenient server might. [`Head::parse`] is strict.
pub(super) fn first_line(stream: &[u8]) -> FirstLine {
    let stream = stream.trim_ascii_start();
    let end = stream.iter().position(|byte| *byte == b'\n');
    let line = &stream[..end.unwrap_or(stream.len())];
    let (method, rest) = line.split_at(line.iter().take_while(|byte| is_token(**byte)).count());
    let has_version = rest.windows(5).any(|word| word.eq_ignore_ascii_case(b"HTTP/"));
    match rest.first() {
        Some(byte) if !b" \t\r\x0b\x0c".contains(byte) => FirstLine::Other,
        _ if line.starts_with(b"PRI * HTTP/2") => FirstLine::Http2,
        _ if has_version && end.is_some() => FirstLine::Http,
        _ if end.is_some() => FirstLine::Other,
        _ if has_version || rest.starts_with(b" /") && method.iter().all(u8::is_ascii_uppercase) => {
            FirstLine::Likely
        }
        _ => FirstLine::Possible,
    }
}

pub(super) enum Body {
    Length(u64),
    Chunked,
}

/// A request's line and headers.
pub(super) struct Head {
    pub length: usize,
    pub hosts: Vec<String>,
    /// The server that the target names, if it is a URL or the request is `CONNECT`.
    pub onward: Option<String>,
    pub body: Body,
    pub switches_protocol: bool,
    method: String,
    path: String,
    minor_version: u8,
    /// Where the headers are, with the empty line after them.
    headers: Range<usize>,
}

impl Head {
    /// `None` until all of it is there. Refuses a request whose end two servers could see differently.
    pub fn parse(bytes: &[u8]) -> Result<Option<Self>, Refusal> {
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut request = httparse::Request::new(&mut headers);
        let httparse::Status::Complete(length) = request.parse(bytes).map_err(|_| UNREADABLE)? else {
            return Ok(None);
        };
        let (Some(method), Some(target), Some(minor_version)) =
            (request.method, request.path, request.version)
        else {
            return Err(UNREADABLE);
        };
        let values = |name: &str| -> Vec<String> {
            let named = request.headers.iter().filter(|header| header.name.eq_ignore_ascii_case(name));
            named.map(|header| String::from_utf8_lossy(header.value).into_owned()).collect()
        };
        let body = match (&values("content-length")[..], &values("transfer-encoding")[..]) {
            ([], []) => Body::Length(0),
            ([length, repeats @ ..], [])
                if length.bytes().all(|byte| byte.is_ascii_digit())
                    && repeats.iter().all(|n| n == length) =>
            {
                Body::Length(length.parse().map_err(|_| UNREADABLE)?)
            }
            ([], [coding]) if coding.eq_ignore_ascii_case("chunked") && minor_version == 1 => Body::Chunked,
            _ => return Err(UNREADABLE),
        };
        let is_connect = method.eq_ignore_ascii_case("CONNECT");
        let (onward, path) = match target.split_once("://") {
            _ if is_connect => (Some(target), ""),
            _ if target.starts_with('/') => (None, target),
            _ if target == "*" => (None, ""),
            Some((_, rest)) => {
                let (authority, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
                (Some(authority), path)
            }
            None => return Err(UNREADABLE),
        };
        let line_start = bytes.len() - bytes.trim_ascii_start().len();
        let line_length = bytes[line_start..].iter().position(|byte| *byte == b'\n').ok_or(UNREADABLE)?;
        Ok(Some(Self {
            length,
            hosts: values("host"),
            onward: onward.map(str::to_owned),
            body,
            switches_protocol: is_connect || !values("upgrade").is_empty(),
            method: method.to_owned(),
            path: path.to_owned(),
            minor_version,
            headers: line_start + line_length + 1..length,
        }))
    }
}

/// How to address requests to a proxy.
pub(super) struct Forwarding {
    pub destination: Destination,
    pub authorization: String,
}

impl Forwarding {
    /// The URL is made from the checked destination, whatever the request said.
    pub fn rewrite(&self, head: &Head, bytes: &[u8]) -> Result<Vec<u8>, Refusal> {
        let Head { method, path, minor_version, .. } = head;
        // A proxy may answer TRACE by quoting the request, credentials and all.
        if ["CONNECT", "TRACE"].iter().any(|barred| method.eq_ignore_ascii_case(barred)) {
            return Err(Refusal::Unreadable("request to the upstream proxy"));
        }
        let authority = self.destination.to_string();
        let authority = authority.strip_suffix(":80").unwrap_or(&authority);
        let line =
            format!("{method} http://{authority}{path} HTTP/1.{minor_version}\r\n{}", self.authorization);
        Ok([line.as_bytes(), &bytes[head.headers.clone()]].concat())
    }
}

pub(super) fn chunk_size(line: &[u8]) -> Option<u64> {
    let digits = line.split(|byte| *byte == b';').next()?.trim_ascii_end();
    let digits =
        str::from_utf8(digits).ok().filter(|text| text.bytes().all(|byte| byte.is_ascii_hexdigit()))?;
    u64::from_str_radix(digits, 16).ok()
}

/// Whether a line is a header field, and so cannot be a request's first.
pub(super) fn is_field(line: &[u8]) -> bool {
    line.iter().find(|byte| !is_token(**byte)) == Some(&b':')
}

fn is_token(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte)
}
