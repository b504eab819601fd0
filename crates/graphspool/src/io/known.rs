//! A file that is known by what it was when first opened, so that a change to it shows.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustix::process::{Resource, getrlimit};

use super::{DataFile, Disk, Stamp};
use crate::base::error::Kind;
use crate::{Error, Result};

/// Opening a smaller file for each use costs little beside what else a graph of many does.
const LARGE_BYTES: u64 = 1 << 20;

static KEPT_DESCRIPTORS: AtomicU64 = AtomicU64::new(0);

/// Leave to keep a descriptor open. A graph may have more files than a process may have open.
pub struct Descriptor(());

impl Descriptor {
    /// Large files may take half of the process's limit, and small ones an eighth.
    pub fn for_file_of(bytes: u64) -> Option<Self> {
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).min(4096);
        let most = limit / if bytes >= LARGE_BYTES { 2 } else { 8 };
        let take = |kept| (kept < most).then_some(kept + 1);
        KEPT_DESCRIPTORS.fetch_update(Relaxed, Relaxed, take).ok().map(|_| Self(()))
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        KEPT_DESCRIPTORS.fetch_sub(1, Relaxed);
    }
}

/// All that the file system tells of a file's history.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub struct Status {
    pub stamp: Stamp,
    pub inode: u64,
    /// Unlike the time in the stamp, no program can set it back. A new name or mode moves it too.
    pub status_ns: i64,
}

impl Status {
    fn of(meta: &std::fs::Metadata) -> Self {
        let status_ns = meta.ctime().wrapping_mul(1_000_000_000).wrapping_add(meta.ctime_nsec());
        Self { stamp: Stamp::from(meta), inode: meta.ino(), status_ns }
    }

    fn of_open(file: &DataFile) -> Result<Self> {
        let meta = file.handle().metadata().map_err(|e| Error::io(file.path(), "inspect it", e))?;
        Ok(Self::of(&meta))
    }
}

pub struct KnownFile {
    path: PathBuf,
    disk: Arc<dyn Disk>,
    kept: Option<(Arc<DataFile>, Descriptor)>,
    pub first: Status,
}

impl KnownFile {
    pub fn new(disk: &Arc<dyn Disk>, path: &Path) -> Result<Self> {
        let file = DataFile::open(&**disk, path)?;
        let first = Status::of_open(&file)?;
        let kept = Descriptor::for_file_of(first.stamp.bytes).map(|leave| (file, leave));
        Ok(Self { path: path.into(), disk: disk.clone(), kept, first })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The same file as at first, whatever has its name now.
    pub fn open(&self) -> Result<Arc<DataFile>> {
        if let Some((file, _)) = &self.kept {
            return Ok(file.clone());
        }
        let file = DataFile::open(&*self.disk, &self.path)?;
        if Status::of_open(&file)?.inode == self.first.inode {
            Ok(file)
        } else {
            Err(self.changed())
        }
    }

    /// Fails if its size or time has changed. Otherwise it gives `status_ns`: if that has moved,
    /// only the contents can tell.
    pub fn check_stamp(&self) -> Result<i64> {
        let now = match &self.kept {
            Some((file, _)) => Status::of_open(file)?,
            // A file that has lost its name is not written to by whatever took that.
            None => (self.path.metadata().ok().as_ref().map(Status::of))
                .filter(|now| now.inode == self.first.inode)
                .unwrap_or(self.first),
        };
        if now.stamp == self.first.stamp { Ok(now.status_ns) } else { Err(self.changed()) }
    }

    pub fn changed(&self) -> Error {
        let cause = "changed while it was in use. Open the graph and make its loaders again.";
        Error::new(Kind::Damaged, format!("{}: {cause}", self.path.display()))
    }
}
