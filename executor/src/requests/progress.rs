//! The line that shows how far a long apply or undo has come.

use std::cell::Cell;
use std::io::{self, IsTerminal, Write};

use crate::apply::Progress;

const CLEAR_LINE: &str = "\r\x1b[K";

/// Gives `act` a way to show its progress on this process's terminal, and clears the line afterwards.
pub(crate) fn with_progress_line<T>(is_shown: bool, act: impl FnOnce(&dyn Fn(Progress)) -> T) -> T {
    let has_drawn = Cell::new(false);
    let progress = |Progress { activity, done, total }| {
        if is_shown && io::stderr().is_terminal() {
            // The first line is a new one, since the command's last may be unfinished.
            let start = if has_drawn.replace(true) { CLEAR_LINE } else { "\n" };
            let _ = io::stderr()
                .write_all(format!("{start}previewexec: {activity}, {done} of {total}").as_bytes());
        }
    };
    let result = act(&progress);
    if has_drawn.get() {
        let _ = write!(io::stderr(), "{CLEAR_LINE}");
    }
    result
}
