//! Tables in memory as read-only mappings, checked as they are read in. Where neither a table nor
//! scratch can be mapped, each process reads a copy of its own.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI64, AtomicU64};

use rayon::prelude::*;

use super::checks::{block_at, mismatch};
use super::table::{FileSource, Source};
use super::{HotRows, HotSet, Table};
use crate::base::error::{Kind, fail};
use crate::base::progress::{Monitor, TICK};
use crate::base::sync::Mutex;
use crate::io::{BLOCK_BYTES, GrowingBytes, Io, Mapping, OutputFile, Reader};
use crate::memory::{Buffer, Bytes, Pool, thread_pool};
use crate::scratch::{self, Entry, Scratch};
use crate::store::{ArrayEntry, ArrayWriter};
use crate::{Error, Result};

/// Each waits for one stretch of read-ahead, and a disk needs several in flight.
const LOAD_THREADS: usize = 6;
const CHECKED_AT_ONCE_BYTES: u64 = 6 * BLOCK_BYTES;

pub struct Resident {
    memory: Memory,
    /// How much of its start is held in memory.
    held_bytes: AtomicU64,
    /// How much is to stay mapped. It is more than is held during a load, and after evictions.
    kept_bytes: AtomicU64,
    /// How much has ever been checked. The lock is held while it is read in.
    checked_bytes: Mutex<u64>,
    /// The start of each block that is being read in.
    loading: Mutex<Vec<u64>>,
}

enum Memory {
    Copied(Buffer),
    /// As much of the file's start as was ever held. None of it is given back, since a batch may
    /// use rows after they are released.
    Read(GrowingBytes, Arc<FileSource>),
    /// With the file's `status_ns` when the mapping was last known to be right.
    Mapped(Mapping, Arc<FileSource>, AtomicI64),
}

impl AsRef<[u8]> for Resident {
    fn as_ref(&self) -> &[u8] {
        match &self.memory {
            Memory::Copied(buffer) => buffer,
            Memory::Read(bytes, _) => bytes.as_ref(),
            Memory::Mapped(mapping, ..) => mapping.as_ref(),
        }
    }
}

impl Resident {
    /// A smaller table is copied into the process's own memory, where nothing can change it.
    pub const COPIED_BYTES: u64 = 64 << 10;

    /// Maps a file of the store or of scratch if it may be, reading nothing yet.
    fn map(source: &Arc<FileSource>) -> Result<Arc<Self>> {
        let memory = if source.mappable {
            let mapping = Mapping::new(&*source.file.open()?)?;
            Memory::Mapped(mapping, source.clone(), source.file.first.status_ns.into())
        } else {
            let bytes = GrowingBytes::new(source.bytes as usize)
                .map_err(|e| Error::io(source.file.path(), "get memory for it", e))?;
            Memory::Read(bytes, source.clone())
        };
        let (held_bytes, kept_bytes, checked_bytes, loading) = Default::default();
        Ok(Arc::new(Self { memory, held_bytes, kept_bytes, checked_bytes, loading }))
    }

    fn copy(io: &Io, table: &Table) -> Result<Arc<Self>> {
        let mut buffer = Pool::default().take(table.bytes() as usize)?;
        let mut rest = &mut *buffer;
        table.read_range(&mut Reader::new(io, 1 << 17), 0..table.rows(), |bytes| {
            rest.split_off_mut(..bytes.len()).expect("sized above").copy_from_slice(bytes);
            Ok(())
        })?;
        let [held_bytes, kept_bytes] = [table.bytes(); 2].map(AtomicU64::new);
        let (memory, checked_bytes) = (Memory::Copied(buffer), table.bytes().into());
        Ok(Arc::new(Self { memory, held_bytes, kept_bytes, checked_bytes, loading: vec![].into() }))
    }

    /// Maps an array of a scratch entry.
    pub fn map_entry(io: &Io, entry: &Entry, array: &ArrayEntry) -> Result<Arc<Self>> {
        let table = Table::stored(io, (entry.path(), ""), array, Some(entry.clone()))?;
        let Source::File(source) = &table.source else { unreachable!("arrays are in files") };
        Self::map(source)
    }

    /// Whether all of it can be read without being held.
    pub fn is_on_demand(&self) -> bool {
        !matches!(self.memory, Memory::Read(..))
    }

    pub fn held_bytes(&self) -> u64 {
        self.held_bytes.load(Acquire)
    }

    pub fn kept_bytes(&self) -> u64 {
        self.kept_bytes.load(Relaxed)
    }

    /// Holds at least the first `bytes` in memory.
    pub fn hold(&self, io: &Io, bytes: u64) -> Result<()> {
        self.keep(bytes);
        self.hold_up_to(io, || bytes)
    }

    /// Says that the first `bytes` are about to be held.
    pub fn keep(&self, bytes: u64) {
        self.kept_bytes.fetch_max(bytes, Relaxed);
    }

    /// Reads in what is kept, up to `bytes`, and stops short of what is released meanwhile.
    pub fn hold_kept(&self, io: &Io, bytes: u64) -> Result<()> {
        let least = AtomicU64::new(bytes);
        self.hold_up_to(io, || {
            let kept = self.kept_bytes();
            least.fetch_min(kept, Relaxed).min(kept)
        })
    }

    /// `limit` never rises.
    fn hold_up_to(&self, io: &Io, limit: impl Fn() -> u64 + Sync) -> Result<()> {
        let mut checked = self.checked_bytes.lock();
        let (held, asked) = (self.held_bytes(), limit());
        if let Memory::Read(bytes, source) = &self.memory {
            return source.read_checked_blocks(io, held..asked, |block| {
                bytes.append(block);
                self.held_bytes.fetch_add(block.len() as u64, Release);
            });
        }
        let Memory::Mapped(mapping, source, _) = &self.memory else { return Ok(()) };
        if held < asked {
            let loaded = self.load(io, (held, &limit), *checked);
            let end =
                loaded.map_err(|e| source.blame(source.file.check_stamp().err().unwrap_or(e)))?;
            let bytes = limit();
            // Blocks are read whole.
            mapping.release_from(bytes as usize);
            *checked = (if bytes < asked { bytes } else { end }).max(*checked);
            self.held_bytes.store(bytes, Relaxed);
        }
        Ok(())
    }

    /// Holds no more than the first `bytes`.
    pub fn release_from(&self, bytes: u64) {
        if let Memory::Mapped(mapping, ..) = &self.memory {
            self.kept_bytes.fetch_min(bytes, Relaxed);
            self.held_bytes.fetch_min(bytes, Relaxed);
            mapping.release_from(bytes as usize);
        }
    }

    /// After a reader has touched the first `bytes`: what had been released is released again.
    pub(super) fn release_touched(&self, bytes: u64) {
        let kept = self.kept_bytes();
        if bytes > kept {
            self.release_from(kept);
        }
    }

    /// Waits until no block that has been released is still being read in.
    pub fn wait_for_release(&self, monitor: &Monitor) -> Result<()> {
        while self.loading.lock().iter().any(|&start| start >= self.kept_bytes()) {
            monitor.check()?;
            std::thread::sleep(TICK / 100);
        }
        Ok(())
    }

    /// Reads in the blocks from `held` to `limit`, checks those past `checked`, and returns where
    /// they end if `limit` has not fallen.
    fn load(
        &self,
        io: &Io,
        (held, limit): (u64, &(dyn Fn() -> u64 + Sync)),
        checked: u64,
    ) -> Result<u64> {
        let Memory::Mapped(mapping, source, _) = &self.memory else { unreachable!("mapped") };
        let (bytes, path) = (limit(), source.file.path());
        let blocks: Vec<(Range<u64>, u32)> = (source.extents.iter())
            .flat_map(|extent| {
                let starts = (extent.offset..extent.end()).step_by(BLOCK_BYTES as usize);
                let ranges = starts.map(|start| start..extent.end().min(start + BLOCK_BYTES));
                ranges.zip(extent.crc32c.0.iter().copied())
            })
            .filter(|(range, _)| held < bytes && range.end > held && range.start < bytes)
            .collect();
        let task =
            io.monitor.task(format!("loading {}", path.display()), bytes.saturating_sub(held), "B");
        let read = |(range, sum): &(Range<u64>, u32)| {
            if range.start >= limit() {
                return Ok(());
            }
            let place = range.start as usize..range.end as usize;
            mapping.populate(place.clone())?;
            if range.end > checked && crc32c::crc32c(&mapping.as_ref()[place]) != *sum {
                return Err(mismatch(path, range.clone()));
            }
            task.advance(range.end - range.start)
        };
        let load = |block: &(Range<u64>, u32)| {
            self.loading.lock().push(block.0.start);
            let result = read(block);
            if limit() < bytes {
                mapping.release_from(limit() as usize);
            }
            self.loading.lock().retain(|&start| start != block.0.start);
            result
        };
        if bytes.saturating_sub(held) > 4 * BLOCK_BYTES {
            thread_pool(LOAD_THREADS)?.install(|| blocks.par_iter().try_for_each(load))?;
        } else {
            blocks.iter().try_for_each(load)?;
        }
        Ok(blocks.last().map_or(0, |(range, _)| range.end))
    }

    pub fn hold_all(self: Arc<Self>, io: &Io) -> Result<Bytes> {
        let bytes = match &self.memory {
            Memory::Read(_, source) => source.bytes,
            _ => (*self).as_ref().len() as u64,
        };
        self.hold(io, bytes)?;
        Ok(Bytes::new(self))
    }

    /// Fails if what has been read from the mapping may not be what its checksums stand for.
    pub fn check(&self, io: &Io) -> Result<()> {
        let Memory::Mapped(mapping, source, checked_ns) = &self.memory else { return Ok(()) };
        let check = || {
            let status_ns = source.file.check_stamp()?;
            if status_ns != checked_ns.load(Relaxed) {
                // Its time was set back, or it only got another name or mode.
                let mut checked = self.checked_bytes.lock();
                let bytes = *checked;
                *checked = self.load(io, (0, &|| bytes), 0)?;
                checked_ns.store(status_ns, Relaxed);
            }
            if mapping.has_failed() {
                let path = source.file.path().display();
                fail!(
                    Io,
                    "{path}: cannot read it through memory. Check its disk, then open the graph again."
                );
            }
            Ok(())
        };
        check().map_err(|e: Error| if e.kind == Kind::Cancelled { e } else { source.blame(e) })
    }

    pub fn evicted_bytes(&self) -> u64 {
        let Memory::Mapped(mapping, ..) = &self.memory else { return 0 };
        mapping.absent_bytes(self.held_bytes() as usize) as u64
    }

    /// Makes the next `hold` read back whatever other file traffic has evicted.
    pub fn assume_evicted(&self) {
        if let Memory::Mapped(..) = self.memory {
            self.held_bytes.store(0, Relaxed);
        }
    }
}

impl FileSource {
    /// Gives `sink` each checked block that starts in `range`, which counts from its first row.
    fn read_checked_blocks(
        &self,
        io: &Io,
        range: Range<u64>,
        mut sink: impl FnMut(&[u8]),
    ) -> Result<()> {
        let (mut at, end) = (self.offset + range.start, self.offset + range.end.min(self.bytes));
        let label = format!("loading {}", self.file.path().display());
        let task = io.monitor.task(label, end.saturating_sub(at), "B");
        let (mut reader, mut block) = (Reader::new(io, BLOCK_BYTES as usize), Vec::new());
        while at < end {
            let (place, sum) = block_at(&self.extents, at);
            block.resize((place.end - at) as usize, 0);
            let read = self.file.open().and_then(|file| reader.read_into(&file, at, &mut block));
            read.map_err(|error| self.blame(error))?;
            if crc32c::crc32c(&block) != sum {
                return Err(self.blame(mismatch(self.file.path(), place)));
            }
            sink(&block);
            task.advance(block.len() as u64)?;
            at = place.end;
        }
        Ok(())
    }
}

impl Table {
    /// All of a table in a file, not yet read in. What must not be mapped is copied to scratch,
    /// unless that could not be mapped either.
    pub fn map(&self, io: &Io, scratch: &Scratch) -> Result<Arc<Resident>> {
        let Source::File(source) = &self.source else { unreachable!("it is in memory already") };
        if let Some(known) = self.mapped() {
            return Ok(known);
        }
        let resident = match source.mappable {
            _ if self.bytes() < Resident::COPIED_BYTES => Resident::copy(io, self)?,
            true => Resident::map(source)?,
            false if !source.extents.is_empty() && scratch.is_on_network(&*io.disk) => {
                Resident::map(source)?
            }
            false => self.map_copy(io, scratch)?,
        };
        let mut known = self.resident.lock();
        Ok(known.upgrade().unwrap_or_else(|| {
            *known = Arc::downgrade(&resident);
            resident
        }))
    }

    /// All of the table, in memory and checked.
    pub fn pin(&self, io: &Io, scratch: &Scratch) -> Result<Bytes> {
        if let Source::Memory(bytes) = &self.source {
            return Ok(bytes.clone());
        }
        let resident = self.map(io, scratch)?;
        self.check_unchanged(io)?;
        resident.hold_all(io)
    }

    pub fn mapped(&self) -> Option<Arc<Resident>> {
        self.resident.lock().upgrade()
    }

    /// Its first rows, as far as they are in memory or someone holds them there.
    pub fn held_rows(&self) -> HotRows {
        let held = |resident: Arc<Resident>| {
            let count = (resident.held_bytes() / self.row_bytes as u64).min(self.rows());
            HotRows::new(HotSet { ranking: None, count }, resident)
        };
        self.in_own_memory().or_else(|| self.mapped().map(held)).unwrap_or_default()
    }

    fn map_copy(&self, io: &Io, scratch: &Scratch) -> Result<Arc<Resident>> {
        let open = |array: ArrayEntry, entry| {
            // It is checked now, while it can still be built again, and not held.
            let resident = Resident::map_entry(io, &entry, &array)?;
            let mapping = match &resident.memory {
                Memory::Mapped(mapping, ..) => mapping,
                Memory::Read(_, copy) => {
                    copy.read_checked_blocks(io, 0..array.bytes(), |_| {})?;
                    return Ok(Some(resident));
                }
                Memory::Copied(_) => unreachable!("an entry is not copied whole"),
            };
            for start in (0..array.bytes()).step_by(CHECKED_AT_ONCE_BYTES as usize) {
                let stretch = start..start + CHECKED_AT_ONCE_BYTES;
                *resident.checked_bytes.lock() =
                    resident.load(io, (stretch.start, &|| stretch.end), 0)?;
                mapping.unmap_pages();
            }
            Ok(Some(resident))
        };
        scratch.obtain(io, (scratch::Kind::Copy, self.key()), self.bytes(), open, |folder| {
            let task = io.monitor.task(format!("copying {}", self.label), self.bytes(), "B");
            let file = OutputFile::create_cached(io, &folder.join("rows.bin"), self.bytes())?;
            let mut writer = ArrayWriter::bare(file, self.dtype, ArrayWriter::BUFFER_BYTES)?;
            let mut reader = Reader::new(io, Reader::ARENA_BYTES / 2);
            // A table of blocks ends before its file does.
            let mut left = self.bytes() as usize;
            self.read_checked(&mut reader, &task, |bytes| {
                let bytes = &bytes[..bytes.len().min(left)];
                left -= bytes.len();
                writer.push(bytes)
            })?;
            writer.finish(self.shape.clone())
        })
    }
}
