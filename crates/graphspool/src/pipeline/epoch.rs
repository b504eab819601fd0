//! The threads of one pass: samplers, a reader and a gatherer, joined by bounded queues.
//!
//! Cold rows are staged in small buffers of their own, so the disk runs ahead of the gather while
//! only two large buffers exist: the consumer's and the next.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded};

use super::admission::Permit;
use super::{Admission, Draft};
use crate::base::progress::Monitor;
use crate::base::sync::Mutex;
use crate::budget::Allowance;
use crate::io::{Io, Reader};
use crate::memory::{Pool, spawn, thread_pool};
use crate::plan::Stats;
use crate::sample::{Array, Workspace};
use crate::{Error, Result};

/// How long the gatherer waits for the consumer to let go of its previous batch. Past that, the
/// user is keeping it, and a new buffer is made.
const PATIENCE: Duration = Duration::from_millis(50);
/// A smaller batch is gathered by one thread.
const PARALLEL_FROM_BYTES: usize = 4 << 20;

pub type Job = Box<dyn FnOnce(&mut Workspace) -> Result<Draft> + Send>;
type Staged = Result<(Draft, Option<Permit>)>;

pub enum Next {
    Batch(Vec<Array>),
    NotYet,
    End,
}

/// What the stages of one pass share.
#[derive(Clone)]
pub struct Stages {
    /// It is cancelled when the pass ends.
    pub io: Io,
    pub pool: Pool,
    pub admission: Arc<Admission>,
    pub allowance: Allowance,
    /// For the gather.
    pub threads: usize,
    pub stats: Arc<Mutex<Stats>>,
}

pub struct Epoch {
    batches: Option<Receiver<Result<Draft>>>,
    threads: Vec<JoinHandle<()>>,
    stages: Stages,
    is_hungry: Arc<AtomicBool>,
    waiting_since: Option<Instant>,
    /// Those of the batch that the consumer has.
    permits: Vec<Permit>,
    _tenant: Box<dyn Send + Sync>,
}

impl Stages {
    /// Each job queues its place before it runs, which keeps the order and bounds the lead.
    fn sample(
        &self,
        jobs: &Mutex<(impl Iterator<Item = Result<Job>>, Sender<Receiver<Result<Draft>>>)>,
    ) {
        let (mut space, monitor) = (Workspace::new(&self.io), &self.io.monitor);
        loop {
            let (result, place) = bounded(1);
            let mut next = jobs.lock();
            let job = Error::catch(|| {
                let permit = self.admission.to_sample(monitor)?;
                Ok(next.0.next().transpose()?.map(|job| (job, permit)))
            });
            let Some(job) = job.transpose().filter(|_| next.1.send(place).is_ok()) else { return };
            drop(next);
            let _ = result.send(Error::catch(|| {
                let ((job, permit), before) = (job?, (space.reader.reads, space.reader.bytes_read));
                monitor.check()?;
                let mut draft = job(&mut space)?;
                draft.count_reads(&space.reader, before);
                draft.permits.push(permit);
                Ok(draft)
            }));
        }
    }

    fn read(&self, sampled: Receiver<Receiver<Result<Draft>>>, staging: Sender<Staged>) {
        let mut reader = Reader::new(&self.io, self.allowance.arena_bytes as usize);
        let mut stage = |mut draft: Draft| {
            let permit = self.admission.to_stage(&self.io.monitor, draft.cold_bytes())?;
            if permit.is_some() {
                draft.stage(&mut reader, &self.pool)?;
            }
            Ok((draft, permit))
        };
        for draft in sampled.iter().map_while(|place| place.recv().ok()) {
            if staging.send(Error::catch(|| stage(draft?))).is_err() {
                return;
            }
        }
    }

    fn gather(
        &self,
        staged: Receiver<Staged>,
        finishing: Sender<Result<Draft>>,
        is_hungry: &AtomicBool,
    ) {
        let (mut threads, Self { io, pool, .. }) = (None, self);
        let mut reader = Reader::new(io, self.allowance.arena_bytes as usize);
        let mut gather = |(mut draft, _staged): (Draft, Option<Permit>)| {
            let permit = self
                .admission
                .to_gather(&io.monitor, draft.buffer_bytes().sum::<usize>() as u64)?;
            let (bytes, started) = (draft.buffer_bytes().max().unwrap_or(0), Instant::now());
            while !pool.has_room(bytes) && !is_hungry.load(Relaxed) && started.elapsed() < PATIENCE
            {
                std::thread::sleep(Duration::from_micros(100));
            }
            io.monitor.check()?;
            if threads.is_none() && self.threads > 1 && draft.work_bytes() >= PARALLEL_FROM_BYTES {
                threads = Some(thread_pool(self.threads)?);
            }
            draft.gather(&mut reader, pool, threads.as_ref())?;
            draft.permits.push(permit);
            Ok(draft)
        };
        for draft in staged {
            if finishing.send(Error::catch(|| gather(draft?))).is_err() {
                return;
            }
            // The consumer cannot have let go of its previous batch yet.
            is_hungry.store(false, Relaxed);
        }
    }
}

impl Epoch {
    fn new(stages: Stages, tenant: Box<dyn Send + Sync>) -> Self {
        let (batches, threads, is_hungry, waiting_since, permits) = Default::default();
        Self { batches, threads, stages, is_hungry, waiting_since, permits, _tenant: tenant }
    }

    /// `jobs` is asked for them one at a time, in order. `tenant` is held until the threads end.
    pub fn start(
        stages: Stages,
        jobs: impl Iterator<Item = Result<Job>> + Send + 'static,
        tenant: Box<dyn Send + Sync>,
    ) -> Result<Self> {
        let (Allowance { samplers, lead, ready, .. }, mut epoch) =
            (stages.allowance, Self::new(stages, tenant));
        let (places, sampled) = bounded(samplers);
        let ((staging, staged), (finishing, finished)) = (bounded(lead), bounded(ready));
        let (jobs, is_hungry) =
            (Arc::new(Mutex::new((jobs.fuse(), places))), epoch.is_hungry.clone());
        for jobs in std::iter::repeat_n(jobs, samplers) {
            epoch.spawn("gs-sample", move |stages| stages.sample(&jobs))?;
        }
        epoch.spawn("gs-read", move |stages| stages.read(sampled, staging))?;
        epoch.spawn("gs-gather", move |stages| stages.gather(staged, finishing, &is_hungry))?;
        epoch.batches = Some(finished);
        Ok(epoch)
    }

    /// A pass of one batch, which the caller has made since `asked`.
    pub fn of_one(stages: Stages, draft: Draft, asked: Instant) -> Self {
        let (mut epoch, (finishing, finished)) = (Self::new(stages, Box::new(())), bounded(1));
        let _ = finishing.send(Ok(draft));
        (epoch.batches, epoch.waiting_since) = (Some(finished), Some(asked));
        epoch
    }

    fn spawn(&mut self, name: &str, work: impl FnOnce(Stages) + Send + 'static) -> Result<()> {
        let stages = self.stages.clone();
        self.threads.push(spawn(name, move || work(stages))?);
        Ok(())
    }

    pub fn monitor(&self) -> &Monitor {
        &self.stages.io.monitor
    }

    /// Waits at most `timeout`, so that the caller can show progress and answer Ctrl-C.
    pub fn next(&mut self, timeout: Duration) -> Result<Next> {
        let Some(batches) = &self.batches else { return Ok(Next::End) };
        let now = Instant::now();
        let since = *self.waiting_since.get_or_insert(now);
        self.is_hungry.store(batches.is_empty(), Relaxed);
        let received = batches.recv_timeout(timeout);
        self.stages.admission.add_wait(now.elapsed());
        let draft = match received {
            Ok(draft) => draft?,
            Err(RecvTimeoutError::Timeout) => {
                // The next batch may be waiting for these, if a spool understates its largest.
                self.permits.clear();
                return Ok(Next::NotYet);
            }
            Err(RecvTimeoutError::Disconnected) => return Ok(Next::End),
        };
        self.is_hungry.store(false, Relaxed);
        self.waiting_since = None;
        draft.count_in(&mut self.stages.stats.lock(), since);
        self.permits = draft.permits;
        Ok(Next::Batch(draft.arrays))
    }
}

impl Drop for Epoch {
    fn drop(&mut self) {
        self.stages.io.monitor.cancel();
        self.is_hungry.store(true, Relaxed);
        // Each stage stops when its output is gone, and takes its own input with it.
        self.batches = None;
        self.permits.clear();
        for thread in self.threads.drain(..) {
            let _ = thread.join();
        }
    }
}
