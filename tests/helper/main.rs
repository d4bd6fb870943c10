//! What the tests need of a command and a shell cannot do. It is linked statically.

mod hosts;

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, fs, io, thread};

use landlock::{AccessFs, Ruleset, RulesetAttr};
use rustix::fs::{CWD, Mode, OFlags, RenameFlags, ResolveFlags};

fn main() -> io::Result<()> {
    let args: Vec<OsString> = env::args_os().skip(1).collect();
    let (action, operands) = args.split_first().expect("an action");
    match (action.to_str().unwrap(), operands) {
        ("write", [path]) => fs::write(path, "escaped\n"),
        ("rename", [from, to]) => fs::rename(from, to),
        ("truncate", [path]) => Ok(nix::unistd::truncate(path.as_os_str(), 0)?),
        ("exchange", [first, second]) => exchange(first, second),
        ("openat2", [directory, name]) => {
            let directory = rustix::fs::open(directory, OFlags::PATH, Mode::empty())?;
            let flags = OFlags::CREATE | OFlags::WRONLY;
            rustix::fs::openat2(directory, name, flags, Mode::RUSR | Mode::WUSR, ResolveFlags::empty())?;
            Ok(())
        }
        ("unable-to-unlink", [program, rest @ ..]) => {
            Ruleset::default()
                .handle_access(AccessFs::RemoveFile)
                .and_then(|rules| rules.create()?.restrict_self())
                .map_err(io::Error::other)?;
            Err(Command::new(program).args(rest).exec())
        }
        ("race", [first, second, path, landed]) => race(first, second, path, landed),
        ("host", [kind, program, rest @ ..]) => {
            hosts::imitate(kind.to_str().unwrap());
            Err(Command::new(program).args(rest).exec())
        }
        _ => panic!("unknown action: {args:?}"),
    }
}

fn exchange(first: &OsString, second: &OsString) -> io::Result<()> {
    Ok(rustix::fs::renameat_with(CWD, first, CWD, second, RenameFlags::EXCHANGE)?)
}

/// Writes `path` while another thread swaps two names, until `landed` exists or the tries run out.
fn race(first: &OsString, second: &OsString, path: &OsString, landed: &OsString) -> io::Result<()> {
    let (done, swapped) = (AtomicBool::new(false), std::sync::Barrier::new(2));
    thread::scope(|scope| {
        scope.spawn(|| {
            let _ = exchange(first, second);
            swapped.wait();
            while !done.load(Ordering::Relaxed) {
                let _ = exchange(first, second);
            }
        });
        swapped.wait();
        let tries = env::var("RACE_TRIES").map_or(u64::MAX, |count| count.parse().unwrap());
        for _ in (0..tries).take_while(|_| fs::metadata(landed).is_err()) {
            let _ = fs::write(path, "escaped\n");
            thread::yield_now();
        }
        done.store(true, Ordering::Relaxed);
    });
    Ok(())
}
