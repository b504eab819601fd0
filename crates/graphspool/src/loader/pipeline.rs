//! The threads of one pass: samplers, a reader and a gatherer, joined by bounded queues.
//!
//! Cold rows are staged in small buffers of their own, so the disk runs ahead of the gather while
//! only two large buffers exist: the consumer's and the next.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, bounded};

use super::Stats;
use super::demand::Depths;
use super::draft::Draft;
use crate::base::progress::Monitor;
use crate::base::sync::Mutex;
use crate::io::{Io, Reader};
use crate::memory::{Pool, cannot_spawn, thread_pool};
use crate::sample::{Array, Workspace};
use crate::{Error, Result};

/// How long the gatherer waits for the consumer to let go of its previous batch. Past that, the
/// user is keeping it, and a new buffer is made.
const PATIENCE: Duration = Duration::from_millis(50);
/// A smaller batch is gathered by one thread.
const PARALLEL_FROM_BYTES: usize = 4 << 20;

pub type Job = Box<dyn FnOnce(&mut Workspace) -> Result<Draft> + Send>;

pub enum Next {
    Batch(Vec<Array>),
    NotYet,
    End,
}

pub struct Epoch {
    batches: Option<Receiver<Result<Draft>>>,
    threads: Vec<JoinHandle<()>>,
    monitor: Monitor,
    stats: Arc<Mutex<Stats>>,
    hungry: Arc<AtomicBool>,
    waiting_since: Option<Instant>,
    _lease: Arc<dyn Any + Send + Sync>,
}

impl Epoch {
    /// `jobs` is asked for them one at a time, in order. `lease` is held until the threads end.
    pub(super) fn start(
        io: &Io,
        (depths, pool): (Depths, &Pool),
        jobs: impl Iterator<Item = Job> + Send + 'static,
        stats: Arc<Mutex<Stats>>,
        lease: Arc<dyn Any + Send + Sync>,
        mapped: Vec<Arc<crate::rows::Table>>,
    ) -> Result<Self> {
        let io = io.branch();
        let (monitor, hungry) = (io.monitor.clone(), Arc::new(AtomicBool::new(false)));
        let mut epoch = Self {
            batches: None,
            threads: Vec::new(),
            monitor,
            stats,
            hungry,
            waiting_since: None,
            _lease: lease,
        };
        // Each job queues its place before it runs, which keeps the order and bounds the lead.
        let (places, sampled) = bounded::<Receiver<Result<Draft>>>(depths.samplers);
        let (staging, staged) = bounded(depths.staged);
        // The reader takes a place before it stages a batch, and the gather gives it back.
        let (occupy, vacate) = bounded(depths.staged);
        let (finishing, finished) = bounded(depths.ready);

        let jobs = Arc::new(Mutex::new((jobs.fuse(), places)));
        for _ in 0..depths.samplers {
            let (jobs, io) = (jobs.clone(), io.clone());
            epoch.spawn("gs-sample", move || {
                let mut space = Workspace::new(&io);
                loop {
                    let (result, place) = bounded(1);
                    let mut next = jobs.lock();
                    let job = Error::catch(|| Ok(next.0.next())).transpose();
                    let Some(job) = job.filter(|_| next.1.send(place).is_ok()) else { return };
                    drop(next);
                    let _ = result.send(Error::catch(|| {
                        io.monitor.check()?;
                        let before = (space.reader.reads, space.reader.bytes_read);
                        let mut draft = job?(&mut space)?;
                        draft.count_reads(&space.reader, before);
                        Ok(draft)
                    }));
                }
            })?;
        }
        drop(jobs);

        let (mut reader, buffers) = (Reader::new(&io, depths.arena_bytes as usize), pool.clone());
        epoch.spawn("gs-read", move || {
            for draft in sampled.iter().map_while(|place| place.recv().ok()) {
                if occupy.send(()).is_err()
                    || staging.send(Error::catch(|| draft?.read(&mut reader, &buffers))).is_err()
                {
                    return;
                }
            }
        })?;

        let (hungry, pool) = (epoch.hungry.clone(), pool.clone());
        epoch.spawn("gs-gather", move || {
            let mut threads = None;
            let mut gather = |draft: Draft| {
                let (bytes, started) = (draft.largest_bytes(), Instant::now());
                while !pool.has_room(bytes) && !hungry.load(Relaxed) && started.elapsed() < PATIENCE
                {
                    std::thread::sleep(Duration::from_micros(100));
                }
                io.monitor.check()?;
                if threads.is_none() && depths.threads > 1 && bytes >= PARALLEL_FROM_BYTES {
                    threads = Some(thread_pool(depths.threads)?);
                }
                draft.gather(&pool, threads.as_ref())
            };
            for draft in staged {
                let batch = Error::catch(|| gather(draft?));
                let batch = mapped.iter().try_for_each(|of| of.check_mapping(&io)).and(batch);
                if vacate.recv().is_err() || finishing.send(batch).is_err() {
                    return;
                }
                // The consumer cannot have let go of its previous batch yet.
                hungry.store(false, Relaxed);
            }
        })?;
        epoch.batches = Some(finished);
        Ok(epoch)
    }

    fn spawn(&mut self, name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
        self.threads
            .push(std::thread::Builder::new().name(name.into()).spawn(work).map_err(cannot_spawn)?);
        Ok(())
    }

    /// Waits at most `timeout`, so that the caller can show progress and answer Ctrl-C.
    pub fn next(&mut self, timeout: Duration) -> Result<Next> {
        let Some(batches) = &self.batches else { return Ok(Next::End) };
        let since = *self.waiting_since.get_or_insert_with(Instant::now);
        self.hungry.store(batches.is_empty(), Relaxed);
        let draft = match batches.recv_timeout(timeout) {
            Ok(draft) => draft?,
            Err(RecvTimeoutError::Timeout) => return Ok(Next::NotYet),
            Err(RecvTimeoutError::Disconnected) => return Ok(Next::End),
        };
        self.hungry.store(false, Relaxed);
        self.waiting_since = None;
        let (sampled, read) = (draft.sampled_at.max(since), draft.read_at.max(since));
        let (mut stats, own) = (self.stats.lock(), &draft.stats);
        stats.wait.sample += (sampled - since).as_secs_f64();
        stats.wait.read += (read - sampled).as_secs_f64();
        stats.wait.gather += read.elapsed().as_secs_f64();
        stats.batches += own.batches;
        stats.rows += own.rows;
        stats.misses += own.misses;
        stats.reads += own.reads;
        stats.bytes_read += own.bytes_read;
        stats.packed_batches += own.packed_batches;
        stats.backend = own.backend.or(stats.backend);
        Ok(Next::Batch(draft.arrays))
    }
}

impl Drop for Epoch {
    fn drop(&mut self) {
        self.monitor.cancel();
        self.hungry.store(true, Relaxed);
        // Each stage stops when its output is gone, and takes its own input with it.
        self.batches = None;
        for thread in self.threads.drain(..) {
            let _ = thread.join();
        }
    }
}
