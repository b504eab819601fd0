//! The measured rates of disks. Scratch keeps them for a day, so ranks that share it see the same.

use std::collections::HashMap;
use std::path::Path;
use std::time::{Duration, SystemTime};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::base::sync::Mutex;
use crate::io::{Backend, DataFile, Io, Rates, Volume, measure_reads, measure_writes};
use crate::rows::Table;
use crate::scratch::{Kind, Scratch, optional};
use crate::store::fingerprint;

const PROBE_LIFE: Duration = Duration::from_secs(24 * 3600);
/// A smaller file may sit in the drive's own cache, so it is measured briefly and apart.
const LARGE_FILE_BYTES: u64 = 256 << 20;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ScratchRates {
    pub reads: Rates,
    pub written_bytes_per_s: f64,
}

pub struct Probes {
    pub scratch: Scratch,
    backend: Backend,
    known: Mutex<HashMap<String, Rates>>,
}

impl Probes {
    pub fn new(scratch: Scratch, backend: Backend) -> Self {
        Self { scratch, backend, known: Mutex::default() }
    }

    /// How fast the disk under `table`, which has a file, reads just now.
    fn measure(io: &Io, table: &Table) -> Result<Rates> {
        let time = Duration::from_millis(if table.bytes() >= LARGE_FILE_BYTES { 200 } else { 20 });
        measure_reads(io, &table.file().expect("only files are cold").open()?, time)
    }

    /// The same, as it was last measured. The table merges its reads accordingly from here on.
    pub fn rates(&self, io: &Io, table: &Table) -> Result<Rates> {
        let key = self.key_of(io, table)?;
        let known = self.known.lock().get(&key).copied();
        let rates =
            known.map_or_else(|| self.remember(io, &key, || Self::measure(io, table)), Ok)?;
        self.known.lock().insert(key, rates);
        table.set_rates(rates);
        Ok(rates)
    }

    /// Measures the disk again. Other work only ever slows a disk, so a much better result replaces
    /// the one that was kept.
    pub fn measure_again(&self, io: &Io, table: &Table) -> Result<Rates> {
        let (kept, now, key) =
            (self.rates(io, table)?, Self::measure(io, table)?, self.key_of(io, table)?);
        if now.reads_per_s > 1.25 * kept.reads_per_s {
            self.known.lock().insert(key.clone(), now);
            self.scratch.forget(io, Kind::Probe, &key);
            self.remember(io, &key, || Ok(now))?;
        }
        Ok(now)
    }

    fn key_of(&self, io: &Io, table: &Table) -> Result<String> {
        let path = table.file().expect("only files are cold").path();
        self.key(io, path, (self.backend as u8, table.bytes() >= LARGE_FILE_BYTES))
    }

    pub fn scratch_rates(&self, io: &Io) -> Result<ScratchRates> {
        self.remember(io, &self.key(io, self.scratch.root(), "scratch")?, || {
            let (temporary, time) = (self.scratch.temporary(io)?, Duration::from_millis(100));
            let (path, most) = (temporary.path().join("probe"), self.scratch.limit_bytes()? / 4);
            let written_bytes_per_s = measure_writes(io, &path, time, most.min(64 << 20))?;
            let reads = measure_reads(io, &DataFile::open(&*io.disk, &path)?, time / 2)?;
            Ok(ScratchRates { reads, written_bytes_per_s })
        })
    }

    fn key(&self, io: &Io, path: &Path, what: impl std::hash::Hash) -> Result<String> {
        // Hosts that share scratch give one number to different disks.
        let is_shared = self.scratch.is_on_network(&*io.disk);
        let host = is_shared.then(|| std::fs::read("/proc/sys/kernel/hostname").ok());
        Ok(fingerprint(&(host, Volume::of(path)?.device, io.disk.label(path), what)))
    }

    fn remember<T: Serialize + DeserializeOwned>(
        &self,
        io: &Io,
        key: &str,
        measure: impl Fn() -> Result<T>,
    ) -> Result<T> {
        let fresh = |(at, value): (SystemTime, T), _| {
            Ok(at.elapsed().is_ok_and(|age| age < PROBE_LIFE).then_some(value))
        };
        let kept = self
            .scratch
            .obtain(io, (Kind::Probe, key), 0, fresh, |_| Ok((SystemTime::now(), measure()?)));
        optional(io, kept, None)?.map_or_else(measure, Ok)
    }
}
