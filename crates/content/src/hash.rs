use std::fs::File;
use std::io::{self, Read, Write};
use std::num::NonZero;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use ring::digest::{Context, SHA256};
use trainyard_model::content::Digest;

const CHUNK: usize = 128 * 1024;

/// ring's assembly is far ahead of portable code on a CPU without SHA instructions.
pub struct Hasher(Context);

impl Default for Hasher {
    fn default() -> Self {
        Self(Context::new(&SHA256))
    }
}

impl Hasher {
    pub fn update(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    pub fn finish(self) -> Digest {
        Digest(self.0.finish().as_ref().as_chunks().0[0])
    }
}

pub fn hash_bytes(bytes: &[u8]) -> Digest {
    let mut hasher = Hasher::default();
    hasher.update(bytes);
    hasher.finish()
}

/// Gives the hash and the length of what it has copied.
pub fn copy_hashed(from: impl Read, to: impl Write) -> io::Result<(Digest, u64)> {
    struct Tee<W>(Hasher, W);
    impl<W: Write> Write for Tee<W> {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0.update(bytes);
            self.1.write_all(bytes).map(|()| bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            self.1.flush()
        }
    }
    let mut tee = Tee(Hasher::default(), to);
    let length = io::copy(&mut io::BufReader::with_capacity(CHUNK, from), &mut tee)?;
    Ok((tee.0.finish(), length))
}

pub fn hash_file(path: &Path) -> io::Result<Digest> {
    Ok(copy_hashed(open(path)?, io::sink())?.0)
}

/// Only a regular file: a FIFO would wait for a writer, and a device may have no end.
pub(crate) fn open(path: &Path) -> io::Result<File> {
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    if file.metadata()?.is_file() { Ok(file) } else { Err(crate::invalid("it is not a file")) }
}

/// Maps `items` on all cores, and keeps their order.
pub fn in_parallel<T: Sync, U: Send>(items: &[T], work: impl Fn(&T) -> U + Sync) -> Vec<U> {
    if let [] | [_] = items {
        return items.iter().map(work).collect();
    }
    let next = AtomicUsize::new(0);
    let take_turns = || {
        let turns = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        turns.map_while(|at| Some((at, work(items.get(at)?)))).collect::<Vec<_>>()
    };
    let mut done = thread::scope(|scope| {
        let count = thread::available_parallelism().map_or(1, NonZero::get).min(items.len());
        // Where no thread can be had, as on a login node at its limit, this one does it all.
        let others: Vec<_> = (1..count).flat_map(|_| thread::Builder::new().spawn_scoped(scope, take_turns)).collect();
        let mut done = take_turns();
        done.extend(others.into_iter().flat_map(|it| it.join().unwrap_or_else(|why| std::panic::resume_unwind(why))));
        done
    });
    done.sort_by_key(|&(at, _)| at);
    done.into_iter().map(|(_, result)| result).collect()
}
