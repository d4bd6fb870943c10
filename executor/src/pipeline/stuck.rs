//! Keeps the time limit while previewexec itself looks at paths, one of which may be on a dead mount.

use std::io::{self, Write};
use std::time::Duration;

use nix::sys::signal::{SigSet, SigmaskHow};
use previewexec_preview::Control;

use crate::doctor::DEAD_MOUNT;
use crate::exit;

/// Time for a call that is only slow to end in the usual way, with a report.
const GRACE: Duration = Duration::from_secs(5);

/// Nothing but the end of the process interrupts such a look, so this is only for the wrapper.
pub(super) fn exit_unless_set_up_within(limit: Duration, control: Control) -> io::Result<()> {
    let watch = move || {
        std::thread::sleep(limit.saturating_add(GRACE));
        if !control.has_set_up() {
            let cause = "the command did not run: the time limit ran out while its sandbox was being set up";
            let _ = writeln!(io::stderr(), "previewexec: {cause}\n  hint: {DEAD_MOUNT}");
            std::process::exit(exit::TIMEOUT.into());
        }
    };
    // The thread inherits the mask, and must take none of the command's signals.
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let spawned = std::thread::Builder::new().spawn(watch);
    mask.thread_set_mask()?;
    spawned.map(drop)
}
