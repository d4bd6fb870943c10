//! A command that has started, on pipes or on a terminal.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, JoinHandle};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};

use super::Run;
use super::wait::poll;

/// Dropping it kills the command's process group.
pub struct Running {
    child: Child,
    description: String,
    input: Option<mpsc::Sender<Vec<u8>>>,
    terminal: Option<OwnedFd>,
    stdout: Capture,
    stderr: Capture,
    report: Option<PathBuf>,
}

impl Running {
    pub(super) fn on_pipes(mut command: Command, report: Option<PathBuf>) -> Self {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().expect("setsid, from util-linux");
        Self {
            description: describe(&command),
            input: Some(feed(child.stdin.take().unwrap())),
            terminal: None,
            stdout: Capture::of(child.stdout.take().unwrap()),
            stderr: Capture::of(child.stderr.take().unwrap()),
            child,
            report,
        }
    }

    pub(super) fn on_terminal(mut command: Command, report: Option<PathBuf>) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = openpt(flags).unwrap();
        unlockpt(&master).unwrap();
        set_size(&master, 80, 24);
        let peer = || ioctl_tiocgptpeer(&master, flags).unwrap();
        let child =
            command.stdin(peer()).stdout(peer()).stderr(peer()).spawn().expect("setsid, from util-linux");
        let copy = || File::from(master.try_clone().unwrap());
        Self {
            description: describe(&command),
            input: Some(feed(copy())),
            stdout: Capture::of(copy()),
            stderr: Capture::of(std::io::empty()),
            terminal: Some(master),
            child,
            report,
        }
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    /// Writes to the command's input, or types at its terminal.
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) {
        // A command is free to exit without reading.
        let _ = self.input.as_ref().expect("open input").send(bytes.as_ref().to_vec());
    }

    pub fn close_input(&mut self) {
        self.input = None;
    }

    /// The master side.
    pub fn terminal(&self) -> &OwnedFd {
        self.terminal.as_ref().expect("a command on a terminal")
    }

    pub fn resize(&self, columns: u16, rows: u16) {
        set_size(self.terminal(), columns, rows);
    }

    pub fn stdout(&self) -> String {
        self.stdout.text()
    }

    pub fn stderr(&self) -> String {
        self.stderr.text()
    }

    pub fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Waits until stdout or stderr holds `text`.
    #[track_caller]
    pub fn expect(&self, text: &str) {
        let seen = || self.stdout().contains(text) || self.stderr().contains(text);
        poll(|| (self.streams_closed() || seen()).then_some(()));
        assert!(seen(), "never printed {text:?}: {}", self.so_far());
    }

    /// Closes the input, and waits for the command to exit and its output to end.
    #[track_caller]
    pub fn finish(mut self) -> Run {
        self.close_input();
        let status = poll(|| self.child.try_wait().unwrap().filter(|_| self.streams_closed()))
            .unwrap_or_else(|| panic!("did not end: {}", self.so_far()));
        let report =
            self.report.as_ref().and_then(|path| fs::read(path).ok()).filter(|bytes| !bytes.is_empty());
        Run {
            code: status.code().unwrap_or_else(|| 128 + status.signal().unwrap()),
            status,
            stdout: self.stdout(),
            stderr: self.stderr(),
            stdout_bytes: self.stdout.bytes.lock().unwrap().clone(),
            report: report.map(|bytes| serde_json::from_slice(&bytes).expect("the report is JSON")),
            description: self.description.clone(),
        }
    }

    fn streams_closed(&self) -> bool {
        self.stdout.reader.is_finished() && self.stderr.reader.is_finished()
    }

    fn so_far(&self) -> String {
        format!("{}\n--- stdout\n{}\n--- stderr\n{}", self.description, self.stdout(), self.stderr())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if !self.has_exited() {
            let _ = kill_process_group(self.pid(), Signal::KILL);
            let _ = self.child.kill();
            let _ = self.child.wait();
        }
    }
}

fn describe(command: &Command) -> String {
    format!("{:?}", command.get_args().collect::<Vec<_>>())
}

fn set_size(terminal: &OwnedFd, columns: u16, rows: u16) {
    tcsetwinsize(terminal, Winsize { ws_col: columns, ws_row: rows, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
}

/// Writes on a thread, so that a command that does not read cannot block the test.
fn feed(mut input: impl Write + Send + 'static) -> mpsc::Sender<Vec<u8>> {
    let (sender, receiver) = mpsc::channel::<Vec<u8>>();
    thread::spawn(move || receiver.iter().try_for_each(|bytes| input.write_all(&bytes)));
    sender
}

struct Capture {
    bytes: Arc<Mutex<Vec<u8>>>,
    reader: JoinHandle<()>,
}

impl Capture {
    fn of(mut stream: impl Read + Send + 'static) -> Self {
        let bytes = Arc::new(Mutex::new(Vec::new()));
        let sink = Arc::clone(&bytes);
        let reader = thread::spawn(move || {
            let mut buffer = [0; 16384];
            while let Ok(count @ 1..) = stream.read(&mut buffer) {
                sink.lock().unwrap().extend_from_slice(&buffer[..count]);
            }
        });
        Self { bytes, reader }
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes.lock().unwrap()).into_owned()
    }
}
