//! Builds the sandbox, runs one command in it, and returns what the command did.
//!
//! This crate holds no rule: whatever must be decided while the command runs is put to a [`Gate`].

mod control;
mod gate;
mod observed;
mod processes;
mod sandbox;
mod spec;
mod supervisor;
mod sys;
mod view;

pub mod net;
pub mod stage;

pub use control::Control;
pub use gate::{Admission, Gate, SUPERVISOR_SOCKET};
pub use observed::{Attempt, Distortion, EndedProcess, Ending, Exit, Limit, Observed, SetupError, Step};
pub use spec::{Cover, CoverKind, Limits, Route, Spec};

pub use sys::landlock::landlock_abi;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use observed::During;

/// For sets that are asked while the command is held in a system call.
type QuickSet<T> = std::collections::HashSet<T, foldhash::fast::RandomState>;
type QuickMap<K, V> = std::collections::HashMap<K, V, foldhash::fast::RandomState>;

/// Runs the command to its end. No process of it is left when this returns.
pub fn run(spec: Spec, gate: Arc<dyn Gate>, control: &Control) -> Result<Observed, SetupError> {
    if spec.transparent {
        return supervisor::run(&spec, gate, control);
    }
    // The supervisor changes its thread's mask and credentials, so it borrows no thread of another program's.
    let control = control.clone();
    let thread = std::thread::Builder::new().spawn(move || supervisor::run(&spec, gate, &control));
    thread.during(Step::Supervise)?.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Locks a mutex whose content is whole after every step, so that a panic elsewhere leaves it usable.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
