//! Polling with a deadline.

use std::thread;
use std::time::{Duration, Instant};

/// Long enough for a loaded machine or an emulator. Long runs raise it with `PREVIEWEXEC_TEST_DEADLINE`.
fn patience() -> Duration {
    let seconds = std::env::var("PREVIEWEXEC_TEST_DEADLINE")
        .map_or(120, |text| text.parse().expect("PREVIEWEXEC_TEST_DEADLINE is a number of seconds"));
    Duration::from_secs(seconds)
}

/// Polls until `probe` gives a value, or returns `None` at the deadline.
pub(super) fn poll<T>(mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let (start, patience) = (Instant::now(), patience());
    loop {
        if let Some(value) = probe() {
            return Some(value);
        }
        if start.elapsed() > patience {
            return None;
        }
        thread::sleep((start.elapsed() / 8).clamp(Duration::from_millis(1), Duration::from_millis(100)));
    }
}

#[track_caller]
pub fn wait_for<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    poll(probe).unwrap_or_else(|| panic!("gave up waiting for {what}"))
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}
