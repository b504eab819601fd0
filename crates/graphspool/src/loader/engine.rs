//! What the loaders of one graph share: a budget, a disk, scratch and buffers.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::pressure::Pressure;
use super::residency::Residency;
use crate::Result;
use crate::base::error::Kind;
use crate::base::sync::Mutex;
use crate::io::folder::{self, Volume};
use crate::io::{
    Backend, DataFile, Disk, Io, Rates, SlowDisk, Speed, SystemDisk, measure_reads, measure_writes,
};
use crate::memory::{Pool, Room, budget_bytes};
use crate::rows::Table;
use crate::scratch::Scratch;
use crate::store::fingerprint;

const PROBE_LIFE: Duration = Duration::from_secs(24 * 3600);
/// A smaller file may sit in the drive's own cache, so it is measured briefly and apart.
const LARGE_FILE_BYTES: u64 = 256 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Options {
    pub memory_bytes: Option<u64>,
    pub scratch: PathBuf,
    pub scratch_bytes: Option<u64>,
    pub threads: Option<usize>,
    pub io: Backend,
    /// Keeps at most this share of each column's rows in memory.
    pub hot_fraction: Option<f64>,
    /// For tests and benchmarks, in place of the budget's choice.
    pub paged_topology: Option<bool>,
    /// For tests, a folder that stands for `/` where the kernel reports on memory.
    pub system_root: Option<PathBuf>,
    pub slow_disk: Option<Speed>,
}

pub struct Engine {
    pub disk: Arc<dyn Disk>,
    pub scratch: Scratch,
    pub memory_bytes: u64,
    pub(super) options: Options,
    pub(super) pool: Pool,
    pub(super) residency: Mutex<Residency>,
    pub(super) pressure: Mutex<Pressure>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct ScratchRates {
    pub reads: Rates,
    pub written_bytes_per_s: f64,
}

impl Engine {
    pub fn new(options: Options) -> Self {
        let mut disk: Arc<dyn Disk> = Arc::new(SystemDisk(options.io));
        if let Some(speed) = options.slow_disk.clone() {
            disk = Arc::new(SlowDisk::new(disk, speed));
        }
        Self {
            disk,
            scratch: Scratch::new(&options.scratch, options.scratch_bytes),
            memory_bytes: budget_bytes(options.memory_bytes),
            options,
            pool: Pool::default(),
            residency: Mutex::default(),
            pressure: Mutex::default(),
        }
    }

    /// The threads of one rank, among `ranks` on this host.
    pub fn threads(&self, ranks: u64) -> usize {
        let cores = || std::thread::available_parallelism().map_or(1, usize::from);
        self.options.threads.unwrap_or_else(|| cores() / ranks as usize).max(1)
    }

    pub(super) fn room(&self) -> Room {
        Room::under(self.options.system_root.as_deref().unwrap_or(Path::new("/")))
    }

    /// How fast the disk under `table`, which has a file, reads.
    pub(super) fn rates(&self, io: &Io, table: &Table) -> Result<Rates> {
        let file = table.file().expect("only files are cold");
        let large = table.bytes() >= LARGE_FILE_BYTES;
        let time = Duration::from_millis(if large { 200 } else { 20 });
        let backend = (self.options.io as u8, large);
        self.remember(io, file.path(), &backend, || measure_reads(io, &file.open()?, time))
    }

    pub(super) fn scratch_rates(&self, io: &Io) -> Result<ScratchRates> {
        self.remember(io, self.scratch.root(), &"scratch", || {
            let (temporary, time) = (self.scratch.temporary(io)?, Duration::from_millis(100));
            let (path, most) = (temporary.path().join("probe"), self.scratch.limit_bytes()? / 4);
            let written_bytes_per_s = measure_writes(io, &path, time, most.min(64 << 20))?;
            let reads = measure_reads(io, &DataFile::open(&*io.disk, &path)?, time / 2)?;
            Ok(ScratchRates { reads, written_bytes_per_s })
        })
    }

    /// A measurement of the disk under `path`. Ranks that share it plan alike.
    fn remember<T: Serialize + DeserializeOwned>(
        &self,
        io: &Io,
        path: &Path,
        what: &impl std::hash::Hash,
        measure: impl Fn() -> Result<T>,
    ) -> Result<T> {
        let key = fingerprint(&(Volume::of(path)?.device, io.disk.label(path), what));
        let fresh = |(at, value): (SystemTime, T), _| {
            Ok(at.elapsed().is_ok_and(|age| age < PROBE_LIFE).then_some(value))
        };
        match self
            .scratch
            .obtain(io, ("probe", &key), 0, fresh, |_| Ok((SystemTime::now(), measure()?)))
        {
            Err(e) if e.kind != Kind::Cancelled => measure(),
            result => result,
        }
    }

    pub(super) fn warn_of_scratch_in_memory(&self, io: &Io) {
        let root = self.scratch.root();
        if folder::Volume::of(root).is_ok_and(|volume| volume.is_memory) {
            io.monitor.warn(format!(
                "{}: scratch is on tmpfs, where its files take memory outside the budget. Point \
                 scratch= at a local disk.",
                root.display()
            ));
        }
    }
}
