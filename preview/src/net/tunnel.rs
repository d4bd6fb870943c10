//! Connections through an upstream proxy.

use std::io;
use std::net::IpAddr;

use previewexec_policy::effect::{Destination, Host};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::dial::Dialer;
use super::proxy::{Kind, Proxy};

const MAX_REPLY_BYTES: usize = 16 << 10;

/// Connects to the proxy and, if there is a target, has it open a tunnel. The proxy resolves the name.
pub(super) async fn open(
    dialer: &Dialer,
    proxy: &Proxy,
    target: Option<&Destination>,
) -> io::Result<TcpStream> {
    let (kind, server) = proxy.server.as_ref().map_err(|why| io::Error::other(*why))?;
    let mut stream = dialer.connect(server, &dialer.resolve(&server.host).await?).await?;
    match (kind, target) {
        (_, None) => {}
        (Kind::Http, Some(target)) => http_connect(&mut stream, proxy, target).await?,
        (Kind::Socks5, Some(target)) => {
            socks_sign_in(&mut stream, proxy).await?;
            socks_connect(&mut stream, target).await?;
        }
    }
    Ok(stream)
}

async fn http_connect(stream: &mut TcpStream, proxy: &Proxy, target: &Destination) -> io::Result<()> {
    let request = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{}\r\n", proxy.authorization());
    stream.write_all(request.as_bytes()).await?;
    // Byte by byte, as what follows the reply is the server's.
    let mut reply = Vec::new();
    while !reply.ends_with(b"\n\r\n") && !reply.ends_with(b"\n\n") && reply.len() < MAX_REPLY_BYTES {
        reply.push(stream.read_u8().await?);
    }
    let mut headers = [httparse::EMPTY_HEADER; 100];
    let mut response = httparse::Response::new(&mut headers);
    match (response.parse(&reply), response.code) {
        (Ok(httparse::Status::Complete(_)), Some(200..300)) => Ok(()),
        (_, Some(code)) => Err(io::Error::other(format!("it answered with status {code}"))),
        (_, None) => Err(io::Error::other("its answer is not HTTP")),
    }
}

/// RFC 1928 and, for a password, RFC 1929.
async fn socks_sign_in(stream: &mut TcpStream, proxy: &Proxy) -> io::Result<()> {
    let methods: &[u8] = if proxy.credentials.is_some() { &[5, 2, 0, 2] } else { &[5, 1, 0] };
    stream.write_all(methods).await?;
    let accepted = match (stream.read_u16().await?.to_be_bytes(), &proxy.credentials) {
        ([5, 0], _) => true,
        ([5, 2], Some((name, password))) => {
            stream.write_all(&[vec![1], counted(name)?, counted(password)?].concat()).await?;
            stream.read_u16().await?.to_be_bytes()[1] == 0
        }
        _ => false,
    };
    if accepted { Ok(()) } else { Err(io::Error::other("it did not accept the credentials")) }
}

async fn socks_connect(stream: &mut TcpStream, target: &Destination) -> io::Result<()> {
    let (kind, host) = match &target.host {
        Host::Address(IpAddr::V4(v4)) => (1, v4.octets().into()),
        Host::Name(name) => (3, counted(name.as_bytes())?),
        Host::Address(IpAddr::V6(v6)) => (4, v6.octets().into()),
    };
    stream.write_all(&[&[5, 1, 0, kind][..], &host, &target.port.to_be_bytes()].concat()).await?;
    let address_length = match stream.read_u32().await?.to_be_bytes() {
        [5, 0, _, 1] => 4,
        [5, 0, _, 3] => stream.read_u8().await?.into(),
        [5, 0, _, 4] => 16,
        [_, code, ..] => return Err(io::Error::other(format!("it answered with SOCKS code {code}"))),
    };
    stream.read_exact(&mut vec![0; address_length + 2]).await.map(drop)
}

fn counted(bytes: &[u8]) -> io::Result<Vec<u8>> {
    let length = u8::try_from(bytes.len()).map_err(|_| io::Error::other("its credentials are too long"))?;
    Ok([&[length], bytes].concat())
}
