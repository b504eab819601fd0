//! Starting threads that leave no memory behind.

use std::thread::{Builder, JoinHandle, Scope, ScopedJoinHandle};
use std::time::{Duration, Instant};

use super::heap::release_own_heap;
use crate::base::error::Kind;
use crate::{Error, Result};

/// A thread that ends sooner has used little, and releasing that would slow a small call.
const BRIEF: Duration = Duration::from_millis(20);

fn releasing<T>(work: impl FnOnce() -> T) -> impl FnOnce() -> T {
    || {
        let (started, result) = (Instant::now(), work());
        if started.elapsed() > BRIEF {
            release_own_heap();
        }
        result
    }
}

pub fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>> {
    Builder::new().name(name.into()).spawn(releasing(work)).map_err(cannot_spawn)
}

pub fn spawn_scoped<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    name: &str,
    work: impl FnOnce() -> T + Send + 'scope,
) -> Result<ScopedJoinHandle<'scope, T>> {
    Builder::new().name(name.into()).spawn_scoped(scope, releasing(work)).map_err(cannot_spawn)
}

/// A pool of our own, since rayon's global one does not survive `fork`.
pub fn thread_pool(threads: usize) -> Result<rayon::ThreadPool> {
    let start = |thread: rayon::ThreadBuilder| {
        Builder::new().name("gs-work".into()).spawn(releasing(|| thread.run())).map(drop)
    };
    let builder = rayon::ThreadPoolBuilder::new().num_threads(threads.max(1));
    builder.spawn_handler(start).build().map_err(cannot_spawn)
}

fn cannot_spawn(cause: impl std::fmt::Display) -> Error {
    let message = format!(
        "cannot start a thread: {cause}. Lower threads=, or raise `ulimit -u` or `ulimit -v`."
    );
    Error::new(Kind::Io, message)
}

#[cfg(all(test, target_env = "gnu", target_arch = "x86_64"))]
mod tests {
    use std::hint::black_box;

    use super::*;
    use crate::memory::ProcessLimit;

    #[test]
    fn what_a_thread_freed_is_no_longer_resident_once_it_ends() {
        const PAGES: usize = 2048;
        let resident = |start: usize| {
            let mut pages = [0u8; PAGES];
            // SAFETY: it only reports on the range, a byte for each page. Unmapped ones stay 0.
            unsafe { libc::mincore((start & !4095) as _, PAGES << 12, pages.as_mut_ptr()) };
            pages.iter().filter(|&&page| page & 1 == 1).count()
        };
        let work = move || {
            // Once glibc has freed a larger block, it takes one of this size from the heap.
            drop(black_box(vec![1u8; 3 * (PAGES << 12)]));
            let block = black_box(vec![1u8; PAGES << 12]);
            let start = block.as_ptr() as usize;
            drop(block);
            std::thread::sleep(2 * BRIEF);
            (start, resident(start))
        };
        // Other tests' threads may trim this heap, or take it over.
        let is_released = |_| {
            let (start, before) = spawn("test", work).unwrap().join().unwrap();
            before > PAGES / 2 && resident(start) < PAGES / 8
        };
        assert!(ProcessLimit::find().is_some() || (0..10).any(is_released));
    }
}
