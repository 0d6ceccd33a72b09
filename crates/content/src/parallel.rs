//! A parallel map on scoped threads, which leaves no pool behind. A supervisor must have one thread when it forks.

use std::num::NonZero;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

/// Maps `items` on all cores, and keeps their order.
pub fn in_parallel<T: Sync, U: Send>(items: &[T], work: impl Fn(&T) -> U + Sync) -> Vec<U> {
    if items.len() <= 1 {
        return items.iter().map(work).collect();
    }
    let next_index = AtomicUsize::new(0);
    let worker = || {
        let mut results = Vec::new();
        loop {
            let index = next_index.fetch_add(1, Ordering::Relaxed);
            let Some(item) = items.get(index) else { return results };
            results.push((index, work(item)));
        }
    };
    let mut results = thread::scope(|scope| {
        let thread_count = thread::available_parallelism().map_or(1, NonZero::get).min(items.len());
        // Spawning may fail, as on a login node at its thread limit. The calling thread then does all the work.
        let threads: Vec<_> =
            (1..thread_count).flat_map(|_| thread::Builder::new().spawn_scoped(scope, worker)).collect();
        let mut results = worker();
        for thread in threads {
            results.extend(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        results
    });
    results.sort_by_key(|&(index, _)| index);
    results.into_iter().map(|(_, result)| result).collect()
}
