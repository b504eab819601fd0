//! Open files, past the page cache where the file system allows it.

use std::fs::{File, Metadata, OpenOptions};
use std::io::ErrorKind;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use memmap2::MmapMut;
use rustix::fs::{Advice, AtFlags, FallocateFlags, OFlags, StatxFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::behind::Behind;
use super::map::HugePages;
use super::{Disk, Io, MAX_RETRIES, PAGE_BYTES, back_off};
use crate::base::error::fail;
use crate::base::sync::Mutex;
use crate::{Error, Result};

/// A smaller file is not worth threads and their buffers.
const BEHIND_FROM_BYTES: u64 = 16 << 20;

/// What tells cheaply that a file has changed.
#[derive(Clone, Copy, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub struct Stamp {
    pub bytes: u64,
    pub modified_ns: i64,
}

impl From<&Metadata> for Stamp {
    fn from(meta: &Metadata) -> Self {
        let modified_ns = meta.mtime().wrapping_mul(1_000_000_000).wrapping_add(meta.mtime_nsec());
        Self { bytes: meta.len(), modified_ns }
    }
}

impl Stamp {
    fn of(file: &File, path: &Path) -> Result<Self> {
        Ok(Self::from(&file.metadata().map_err(|e| Error::io(path, "inspect it", e))?))
    }
}

fn with_direct(options: &OpenOptions, path: &Path) -> Option<File> {
    options.clone().custom_flags(OFlags::DIRECT.bits() as i32).open(path).ok()
}

/// A file open for reading.
pub struct DataFile {
    path: PathBuf,
    file: File,
    /// What offsets and lengths must be multiples of; 1 without O_DIRECT.
    alignment: usize,
}

impl DataFile {
    pub fn open(disk: &dyn Disk, path: &Path) -> Result<Arc<Self>> {
        let meta = std::fs::metadata(path).map_err(|e| Error::io(path, "open it", e))?;
        if !meta.is_file() {
            fail!(Input, "{}: not a regular file. Check the path.", path.display());
        }
        let (file, alignment) = match disk.direct().then(|| Self::open_direct(path)).flatten() {
            Some(direct) => direct,
            None => {
                let file = File::open(path).map_err(|e| Error::io(path, "open it", e))?;
                // Read-ahead around scattered rows is what makes `np.memmap` hang.
                let _ = rustix::fs::fadvise(&file, 0, None, Advice::Random);
                (file, 1)
            }
        };
        Ok(Arc::new(Self { path: path.into(), file, alignment }))
    }

    fn open_direct(path: &Path) -> Option<(File, usize)> {
        let file = with_direct(OpenOptions::new().read(true), path)?;
        let stat = rustix::fs::statx(&file, "", AtFlags::EMPTY_PATH, StatxFlags::DIOALIGN);
        let reported = stat.map_or(0, |s| s.stx_dio_offset_align.max(s.stx_dio_mem_align));
        let alignment = if reported == 0 { PAGE_BYTES } else { reported as usize };
        // Some file systems accept the flag and refuse the read.
        let mut page = MmapMut::map_anon(PAGE_BYTES).ok()?;
        file.read_at(page.get_mut(..alignment)?, 0).ok()?;
        Some((file, alignment))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn is_direct(&self) -> bool {
        self.alignment > 1
    }

    pub fn alignment(&self) -> usize {
        self.alignment
    }

    pub fn stamp(&self) -> Result<Stamp> {
        Stamp::of(&self.file, &self.path)
    }

    pub(super) fn handle(&self) -> &File {
        &self.file
    }
}

/// A file open for writing at any offset.
pub struct OutputFile {
    handles: Arc<Handles>,
    /// The bytes given to `write_behind`, and its threads once those are many.
    behind: Mutex<(u64, Option<Behind>)>,
    stays_cached: bool,
    pages: Option<HugePages>,
}

pub(super) struct Handles {
    io: Io,
    path: PathBuf,
    cached: File,
    direct: Option<File>,
}

impl Handles {
    pub fn write(&self, bytes: &[u8], offset: u64) -> Result<()> {
        self.io.monitor.check()?;
        let _watch = self.io.monitor.watch(format!("a write to {}", self.path.display()));
        let head = (offset.wrapping_neg() as usize % PAGE_BYTES).min(bytes.len());
        let tail = head + (bytes.len() - head) / PAGE_BYTES * PAGE_BYTES;
        for (range, whole) in [(0..head, false), (head..tail, true), (tail..bytes.len(), false)] {
            let (at, part) = (offset + range.start as u64, &bytes[range]);
            if part.is_empty() {
                continue;
            }
            let aligned = whole && part.as_ptr().addr().is_multiple_of(PAGE_BYTES);
            let direct = self.direct.as_ref().filter(|_| aligned);
            match direct.map(|file| self.write_all(file, part, at)) {
                Some(Err(e)) if Errno::from_io_error(&e) == Some(Errno::INVAL) => None,
                other => other,
            }
            .unwrap_or_else(|| self.write_all(&self.cached, part, at))
            .map_err(|e| Error::io(&self.path, &format!("write at offset {at}"), e))?;
        }
        Ok(())
    }

    fn write_all(&self, file: &File, mut bytes: &[u8], mut offset: u64) -> std::io::Result<()> {
        let mut retries = 0;
        while !bytes.is_empty() {
            let cause = match self.io.disk.write(file, bytes, offset) {
                Ok(0) => ErrorKind::WriteZero.into(),
                Ok(count) => {
                    (bytes, offset, retries) = (&bytes[count..], offset + count as u64, 0);
                    continue;
                }
                Err(cause) => cause,
            };
            retries += 1;
            let passing = [ErrorKind::Interrupted, ErrorKind::WouldBlock, ErrorKind::WriteZero];
            if !passing.contains(&cause.kind()) || retries > MAX_RETRIES {
                return Err(cause);
            }
            back_off(retries);
        }
        Ok(())
    }
}

impl OutputFile {
    pub fn create(io: &Io, path: &Path) -> Result<Self> {
        Self::open(io, path, true)
    }

    /// A file of `bytes` that is to be mapped. It is written through the page cache and stays
    /// there, so that it need not be read back. A network file is never mapped, so it does not.
    pub fn create_cached(io: &Io, path: &Path, bytes: u64) -> Result<Self> {
        let mut file = Self::create(io, path)?;
        file.reserve(bytes)?;
        file.truncate(bytes)?;
        if !io.disk.is_on_network(path) {
            Arc::get_mut(&mut file.handles).expect("not shared yet").direct = None;
            (file.stays_cached, file.pages) = (true, HugePages::new(path, bytes));
        }
        Ok(file)
    }

    /// Gives the first `bytes` of such a file their pages, which each write would otherwise do.
    pub fn cache(&self, bytes: u64) {
        let Some(pages) = &self.pages else { return };
        let starts = (0..bytes).step_by(HugePages::BYTES as usize);
        starts
            .take_while(|_| self.handles.io.monitor.check().is_ok())
            .for_each(|start| pages.cache(start..start + 1));
    }

    /// Opens or creates the file, keeping what an interrupted run wrote.
    pub fn resume(io: &Io, path: &Path) -> Result<Self> {
        Self::open(io, path, false)
    }

    fn open(io: &Io, path: &Path, truncate: bool) -> Result<Self> {
        let mut options = OpenOptions::new();
        options.write(true);
        let cached = options.clone().create(true).truncate(truncate).open(path);
        let cached = cached.map_err(|e| Error::io(path, "create it", e))?;
        let direct = io.disk.direct().then(|| with_direct(&options, path)).flatten();
        let handles = Arc::new(Handles { io: io.clone(), path: path.into(), cached, direct });
        Ok(Self { handles, behind: Mutex::default(), stays_cached: false, pages: None })
    }

    /// Claims the space now, so that a full disk shows at once and the file stays in one piece.
    pub fn reserve(&self, bytes: u64) -> Result<()> {
        match rustix::fs::fallocate(&self.handles.cached, FallocateFlags::empty(), 0, bytes) {
            Err(e @ (Errno::NOSPC | Errno::DQUOT | Errno::FBIG)) => {
                Err(Error::io(self.path(), "make room for it", e))
            }
            _ => Ok(()),
        }
    }

    pub fn is_direct(&self) -> bool {
        self.handles.direct.is_some()
    }

    pub fn truncate(&self, bytes: u64) -> Result<()> {
        self.handles.cached.set_len(bytes).map_err(|e| Error::io(self.path(), "set its size", e))
    }

    /// Whole pages bypass the cache, where they would push out resident rows. For that, `bytes`
    /// must lie at the same place within a page as `offset` does.
    pub fn write(&self, bytes: &[u8], offset: u64) -> Result<()> {
        self.pages.iter().for_each(|pages| pages.cache(offset..offset + bytes.len() as u64));
        self.handles.write(bytes, offset)
    }

    /// The same, but the bytes may reach the file, or fail to, as late as `settle` or `sync`.
    pub fn write_behind(&self, bytes: &[u8], offset: u64) -> Result<()> {
        let (total, threads) = &mut *self.behind.lock();
        *total += bytes.len() as u64;
        // A write to the cache is one copy, and so is handing it to a thread.
        if threads.is_none() && *total > BEHIND_FROM_BYTES && !self.stays_cached {
            *threads = Behind::new(&self.handles);
        }
        threads.as_mut().map_or_else(|| self.write(bytes, offset), |of| of.write(bytes, offset))
    }

    pub fn settle(&self) -> Result<()> {
        self.behind.lock().1.as_mut().map_or(Ok(()), Behind::settle)
    }

    pub fn sync(&self) -> Result<Stamp> {
        self.settle()?;
        let Handles { io, path, cached, .. } = &*self.handles;
        let _watch = io.monitor.watch(format!("the sync of {}", path.display()));
        io.disk.sync(cached).map_err(|e| Error::io(path, "sync it", e))?;
        // Small cached pages would keep the file from being mapped in huge ones.
        if !self.stays_cached {
            let _ = rustix::fs::fadvise(cached, 0, None, Advice::DontNeed);
        }
        Stamp::of(cached, path)
    }

    pub fn path(&self) -> &Path {
        &self.handles.path
    }
}
