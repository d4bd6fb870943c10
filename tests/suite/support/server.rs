//! A loopback server that counts what it sees.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use super::wait_until;

pub struct Server {
    pub port: u16,
    seen: Arc<Seen>,
}

#[derive(Default)]
struct Seen {
    /// The client's port of each connection.
    clients: Mutex<Vec<u16>>,
    /// The server's own connections, which only mark a place in the queue.
    markers: Mutex<Vec<TcpStream>>,
    bytes: Mutex<Vec<u8>>,
    stopped: AtomicBool,
}

impl Server {
    /// Answers every HTTP request with `body`.
    pub fn http(body: &str) -> Self {
        let response =
            format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{body}", body.len());
        Self::start(move |mut stream, seen| {
            let (mut head, mut byte) = (Vec::new(), [0]);
            while !head.ends_with(b"\r\n\r\n") && stream.read_exact(&mut byte).is_ok() {
                head.extend(byte);
                seen.bytes.lock().unwrap().extend(byte);
            }
            let _ = stream.write_all(response.as_bytes());
        })
    }

    /// Hands each connection to `serve`, on a thread of its own.
    pub fn with(serve: impl Fn(TcpStream) + Send + Sync + 'static) -> Self {
        Self::start(move |stream, _| serve(stream))
    }

    /// How many connections were made before this call, accepted yet or not.
    pub fn connections(&self) -> usize {
        let mut markers = self.seen.markers.lock().unwrap();
        markers.push(TcpStream::connect((Ipv4Addr::LOCALHOST, self.port)).unwrap());
        drop(markers);
        wait_until("the server to catch up", || self.seen.markers.lock().unwrap().is_empty());
        self.seen.clients.lock().unwrap().len()
    }

    /// The requests that [`http`](Self::http) has read.
    pub fn received(&self) -> String {
        String::from_utf8_lossy(&self.seen.bytes.lock().unwrap()).into_owned()
    }

    fn start(serve: impl Fn(TcpStream, &Seen) + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let server = Self { port: listener.local_addr().unwrap().port(), seen: Arc::default() };
        let (seen, serve) = (Arc::clone(&server.seen), Arc::new(serve));
        thread::spawn(move || {
            while let Ok((stream, client)) = listener.accept() {
                if seen.stopped.load(Ordering::SeqCst) {
                    return;
                }
                let mut markers = seen.markers.lock().unwrap();
                if let Some(index) = markers.iter().position(|marker| marker.local_addr().unwrap() == client)
                {
                    markers.remove(index);
                    continue;
                }
                seen.clients.lock().unwrap().push(client.port());
                let (seen, serve) = (Arc::clone(&seen), Arc::clone(&serve));
                thread::spawn(move || serve(stream, &seen));
            }
        });
        server
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.seen.stopped.store(true, Ordering::SeqCst);
        let _ = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port));
    }
}
