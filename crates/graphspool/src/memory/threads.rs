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
