//! Spreads the system calls for a large tree over the processors.

use std::num::NonZero;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

static THREADS: LazyLock<usize> =
    LazyLock::new(|| thread::available_parallelism().map_or(1, NonZero::get).min(8));
/// So many entries take long enough to pay for a thread.
pub const BATCH: usize = 256;

/// Calls `work` with each batch of `items`, and returns the results in order. One batch starts no thread.
pub fn in_parallel<T: Sync, R: Send>(items: &[T], batch: usize, work: impl Fn(&[T]) -> R + Sync) -> Vec<R> {
    let next = AtomicUsize::new(0);
    let take_batches = || {
        let take = || {
            let index = next.fetch_add(1, Ordering::Relaxed);
            Some((index, work(items.chunks(batch).nth(index)?)))
        };
        std::iter::from_fn(take).collect::<Vec<_>>()
    };
    let threads = if items.len() > batch { *THREADS } else { 1 };
    let mut results = thread::scope(|scope| {
        let spawn = |_| thread::Builder::new().spawn_scoped(scope, take_batches).ok();
        let others: Vec<_> = (1..threads).filter_map(spawn).collect();
        let mut results = take_batches();
        for other in others {
            results.extend(other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        results
    });
    results.sort_unstable_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}
