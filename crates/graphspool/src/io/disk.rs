//! The seam between the engine and the operating system, where test disks plug in.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;

use super::DataFile;
use super::threads::Threads;
use super::uring::Uring;

/// One read into memory that the submitter owns.
pub struct ReadOp {
    pub file: Arc<DataFile>,
    pub offset: u64,
    pub into: *mut u8,
    pub bytes: usize,
    pub tag: u64,
}

// SAFETY: `Queue::submit` gives the queue sole use of the memory until the read completes.
unsafe impl Send for ReadOp {}

pub struct Completion {
    pub tag: u64,
    pub result: io::Result<usize>,
}

/// Reads in flight. Results come back raw, in any order; `Reader` makes sense of them.
pub trait Queue: Send {
    /// The most reads that may be in flight.
    fn depth(&self) -> usize;

    /// # Safety
    /// `op.into` must stay valid for `op.bytes`, and untouched, until `wait` returns `op.tag`.
    unsafe fn submit(&mut self, op: ReadOp);

    /// Appends what has finished, waiting at most `timeout` for `wanted` results.
    fn wait(
        &mut self,
        wanted: usize,
        timeout: Duration,
        out: &mut Vec<Completion>,
    ) -> io::Result<()>;

    fn name(&self) -> &'static str;
}

pub trait Disk: Send + Sync {
    /// Whether to try O_DIRECT.
    fn direct(&self) -> bool {
        true
    }

    fn queue(&self, file: &DataFile) -> Box<dyn Queue>;

    /// Tells simulated disks from the device under them, in cached measurements.
    fn label(&self, _path: &Path) -> String {
        String::new()
    }

    /// One attempt, which may fall short.
    fn write(&self, file: &File, bytes: &[u8], offset: u64) -> io::Result<usize> {
        file.write_at(bytes, offset)
    }

    /// Makes a file's bytes, or a folder's names, durable.
    fn sync(&self, file: &File) -> io::Result<()> {
        file.sync_all()
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        std::fs::rename(from, to)
    }
}

#[derive(Clone, Copy, Default, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
pub enum Backend {
    /// io_uring where it and O_DIRECT are allowed, else `Pread`.
    #[default]
    Auto,
    /// Threads that call `pread`, with O_DIRECT where it is allowed.
    Pread,
    /// The same through the page cache.
    Buffered,
}

#[derive(Default)]
pub struct SystemDisk(pub Backend);

impl Disk for SystemDisk {
    fn direct(&self) -> bool {
        self.0 != Backend::Buffered
    }

    fn queue(&self, file: &DataFile) -> Box<dyn Queue> {
        if self.0 == Backend::Auto
            && file.is_direct()
            && let Ok(ring) = Uring::new()
        {
            return Box::new(ring);
        }
        Box::new(Threads::new())
    }
}
