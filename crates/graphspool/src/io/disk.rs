//! The seam between the engine and the operating system, where test disks plug in.

use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;

use super::threads::Threads;
use super::uring::Uring;
use super::{DataFile, Volume};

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

    /// A file, or a folder with all that is in it.
    fn remove(&self, path: &Path) -> io::Result<()> {
        let is_folder = path.symlink_metadata()?.is_dir();
        if is_folder { std::fs::remove_dir_all(path) } else { std::fs::remove_file(path) }
    }

    fn remove_empty(&self, folder: &Path) -> io::Result<()> {
        std::fs::remove_dir(folder)
    }

    fn try_lock(&self, file: &File, exclusive: bool) -> Result<(), TryLockError> {
        if exclusive { file.try_lock() } else { file.try_lock_shared() }
    }

    /// `path` need not exist yet.
    fn is_on_network(&self, path: &Path) -> bool {
        Volume::of(path).is_ok_and(|volume| volume.is_network)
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
