//! A simulated slow volume: the real bytes, held back until such a volume would have sent them.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use serde::Deserialize;

use super::{Completion, DataFile, Disk, Queue, ReadOp};
use crate::base::sync::Mutex;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Speed {
    /// Reads of files under these folders are slowed; writes and mapped pages are not.
    pub folders: Vec<PathBuf>,
    pub latency_s: f64,
    pub reads_per_s: f64,
    pub bytes_per_s: f64,
    /// While a file has this name, each read and each byte take so many times as long.
    #[serde(default)]
    pub slowdown: Option<(PathBuf, f64, f64)>,
}

pub struct SlowDisk {
    inner: Arc<dyn Disk>,
    volume: Arc<Volume>,
}

struct Volume {
    speed: Speed,
    /// When the allowance of reads, and that of bytes, are next free. All queues share them.
    free_at: Mutex<[Instant; 2]>,
    /// When to look for the slowdown's file again, and whether it was there.
    is_slowed: Mutex<(Instant, bool)>,
}

impl SlowDisk {
    pub fn new(inner: Arc<dyn Disk>, speed: Speed) -> Self {
        Self {
            inner,
            volume: Arc::new(Volume {
                speed,
                free_at: [Instant::now(); 2].into(),
                is_slowed: (Instant::now(), false).into(),
            }),
        }
    }
}

impl Volume {
    fn holds(&self, path: &Path) -> bool {
        self.speed.folders.iter().any(|folder| path.starts_with(folder))
    }

    fn slowdown(&self, now: Instant) -> [f64; 2] {
        let Some((path, reads, bytes)) = &self.speed.slowdown else { return [1.0; 2] };
        let mut seen = self.is_slowed.lock();
        if now > seen.0 {
            *seen = (now + Duration::from_millis(10), path.exists());
        }
        if seen.1 { [*reads, *bytes] } else { [1.0; 2] }
    }

    fn due(&self, op: &ReadOp) -> Instant {
        let now = Instant::now();
        if !self.holds(op.file.path()) {
            return now;
        }
        let [reads, bytes] = self.slowdown(now);
        let costs_s =
            [reads / self.speed.reads_per_s, bytes * op.bytes as f64 / self.speed.bytes_per_s];
        let mut free_at = self.free_at.lock();
        for (free, cost_s) in free_at.iter_mut().zip(costs_s) {
            *free = now.max(*free) + Duration::from_secs_f64(cost_s);
        }
        free_at[0].max(free_at[1]) + Duration::from_secs_f64(self.speed.latency_s)
    }
}

impl Disk for SlowDisk {
    fn direct(&self) -> bool {
        self.inner.direct()
    }

    fn queue(&self, file: &DataFile) -> Box<dyn Queue> {
        let (inner, volume) = (self.inner.queue(file), self.volume.clone());
        Box::new(SlowQueue { inner, volume, due: FxHashMap::default(), held: Vec::new() })
    }

    fn label(&self, path: &Path) -> String {
        if self.volume.holds(path) { format!("{:?}", self.volume.speed) } else { String::new() }
    }
}

struct SlowQueue {
    inner: Box<dyn Queue>,
    volume: Arc<Volume>,
    due: FxHashMap<u64, Instant>,
    held: Vec<Completion>,
}

impl Queue for SlowQueue {
    fn depth(&self) -> usize {
        self.inner.depth()
    }

    unsafe fn submit(&mut self, op: ReadOp) {
        self.due.insert(op.tag, self.volume.due(&op));
        // SAFETY: the caller's promise lasts until this queue returns the tag, which is later.
        unsafe { self.inner.submit(op) }
    }

    fn wait(&mut self, _: usize, timeout: Duration, out: &mut Vec<Completion>) -> io::Result<()> {
        let next = self.held.iter().map(|done| self.due[&done.tag]).min();
        let pause = next.map_or(timeout, |at| timeout.min(at - Instant::now().min(at)));
        if self.held.len() < self.due.len() {
            self.inner.wait(1, pause, &mut self.held)?;
        } else {
            std::thread::sleep(pause);
        }
        let (now, before) = (Instant::now(), out.len());
        out.extend(self.held.extract_if(.., |done| self.due[&done.tag] <= now));
        for done in &out[before..] {
            self.due.remove(&done.tag);
        }
        Ok(())
    }

    fn name(&self) -> &'static str {
        self.inner.name()
    }
}
