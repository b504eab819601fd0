//! Short measurements of a disk.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::{DataFile, Extent, Io, OutputFile, PAGE_BYTES, Reader, Span, Stream};
use crate::Result;
use crate::base::random::Random;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Rates {
    pub reads_per_s: f64,
    pub bytes_per_s: f64,
}

impl Rates {
    /// A local SSD, for when nothing has been measured.
    pub const ASSUMED: Self = Self { reads_per_s: 100e3, bytes_per_s: 800e6 };

    /// Reading through a shorter gap between two rows is cheaper than a second read.
    pub fn gap_bytes(&self) -> u64 {
        (self.bytes_per_s / self.reads_per_s) as u64
    }
}

/// Reads `file`, which must not be empty, at random for `time` and in order for `time`.
pub fn measure_reads(io: &Io, file: &Arc<DataFile>, time: Duration) -> Result<Rates> {
    let size = file.stamp()?.bytes;
    let mut reader = Reader::new(io, Reader::ARENA_BYTES);
    // Other places each time, or a cache below this machine would answer.
    let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
    let mut random = Random::new(&[now.as_nanos() as u64]);
    let mut spans_per_s = |bytes: u64, in_order: bool| {
        let (started, mut count, places) = (Instant::now(), 0u64, size / bytes);
        let first = random.below(places);
        let spans = (0..).take_while(|&at| at == 0 || started.elapsed() < time / 2).map(|at| {
            let place = if in_order { (first + at) % places } else { random.below(places) };
            Span { offset: place * bytes, bytes: bytes as usize }
        });
        reader.read(file, spans, |_, _| {
            count += 1;
            Ok(())
        })?;
        Ok(count as f64 / started.elapsed().as_secs_f64())
    };
    let (small, large) = (size.min(PAGE_BYTES as u64), size.min(1 << 20));
    // Other work only ever slows a disk down, so the better of two tries is nearer the truth.
    let mut best = Rates { reads_per_s: 0.0, bytes_per_s: 0.0 };
    // What is in flight must land, which on a very slow disk leaves no time for the second.
    let started = Instant::now();
    for _ in (0..2).take_while(|&at| at == 0 || started.elapsed() < 8 * time) {
        best.reads_per_s = best.reads_per_s.max(spans_per_s(small, false)?);
        best.bytes_per_s = best.bytes_per_s.max(spans_per_s(large, true)? * large as f64);
    }
    Ok(best)
}

/// Writes a new file at `path` for `time`, or up to `max_bytes`, and returns bytes a second.
pub fn measure_writes(io: &Io, path: &Path, time: Duration, max_bytes: u64) -> Result<f64> {
    // Random bytes, which no file system can compress away.
    let mut random = Random::new(&[]);
    let chunk: Vec<u64> = (0..1 << 17).map(|_| random.bits()).collect();
    let file = OutputFile::create(io, path)?;
    let mut stream = Stream::new(&file, Extent::default(), 1 << 20)?;
    let (started, mut bytes) = (Instant::now(), 0);
    while bytes == 0 || (bytes < max_bytes && started.elapsed() < time) {
        stream.push(&file, bytemuck::cast_slice(&chunk))?;
        bytes += size_of_val(&chunk[..]) as u64;
    }
    stream.flush(&file)?;
    // Windows bypass the cache where they can, and are not synced.
    if !file.is_direct() {
        file.sync()?;
    }
    Ok(bytes as f64 / started.elapsed().as_secs_f64())
}
