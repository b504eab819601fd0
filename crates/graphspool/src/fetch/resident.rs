//! Tables in memory as read-only mappings, checked as they are read in.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use rayon::prelude::*;

use super::Table;
use super::reads::mismatch;
use super::table::Source;
use crate::Result;
use crate::io::{BLOCK_BYTES, Extent, Io, Mapping, Reader};
use crate::memory::{Bytes, thread_pool};
use crate::store::{ArrayEntry, ArrayWriter, Entry, Scratch};
use crate::sync::Mutex;

/// Each waits for one stretch of read-ahead, and a disk needs several in flight.
const LOAD_THREADS: usize = 6;

pub struct Resident {
    mapping: Mapping,
    path: String,
    extents: Vec<Extent>,
    /// How much is held in memory, and how much has ever been checked.
    prefix: Mutex<(u64, u64)>,
    _entry: Option<Entry>,
}

impl AsRef<[u8]> for Resident {
    fn as_ref(&self) -> &[u8] {
        self.mapping.as_ref()
    }
}

impl Resident {
    /// Maps a table of the store or of scratch, reading nothing yet. Others give `None`.
    pub fn map(table: &Table) -> Result<Option<Arc<Self>>> {
        let Source::File(source) = &table.source else { return Ok(None) };
        if !source.mappable {
            return Ok(None);
        }
        Ok(Some(Arc::new(Self {
            mapping: Mapping::new(&source.file)?,
            path: table.label.clone(),
            extents: source.extents.clone(),
            prefix: Mutex::default(),
            _entry: source.entry.clone(),
        })))
    }

    /// Maps an array of a scratch entry.
    pub fn map_entry(io: &Io, entry: &Entry, array: &ArrayEntry) -> Result<Arc<Self>> {
        let table = Table::stored(io, (entry.path(), ""), array, Some(entry.clone()))?;
        Ok(Self::map(&table)?.expect("scratch arrays start their files"))
    }

    /// Holds the first `bytes` in memory, and no more.
    pub fn hold(&self, io: &Io, bytes: u64) -> Result<()> {
        let mut prefix = self.prefix.lock();
        let (held, checked) = *prefix;
        let blocks: Vec<(Range<u64>, u32)> = (self.extents.iter())
            .flat_map(|extent| {
                let starts = (extent.offset..extent.end()).step_by(BLOCK_BYTES as usize);
                let ranges = starts.map(|start| start..extent.end().min(start + BLOCK_BYTES));
                ranges.zip(extent.crc32c.0.iter().copied())
            })
            .filter(|(range, _)| held < bytes && range.end > held && range.start < bytes)
            .collect();
        let task =
            io.monitor.task(format!("loading {}", self.path), bytes.saturating_sub(held), "B");
        let load = |(range, sum): &(Range<u64>, u32)| {
            let place = range.start as usize..range.end as usize;
            self.mapping.populate(place.clone())?;
            if range.end > checked && crc32c::crc32c(&self.as_ref()[place]) != *sum {
                return Err(mismatch(Path::new(&self.path), range.clone()));
            }
            task.advance(range.end - range.start)
        };
        if bytes.saturating_sub(held) > 4 * BLOCK_BYTES {
            thread_pool(LOAD_THREADS)?.install(|| blocks.par_iter().try_for_each(load))?;
        } else {
            blocks.iter().try_for_each(load)?;
        }
        if bytes != held || bytes == 0 {
            self.mapping.release_from(bytes as usize);
        }
        *prefix = (bytes, checked.max(blocks.last().map_or(0, |(range, _)| range.end)));
        Ok(())
    }

    pub fn hold_all(self: Arc<Self>, io: &Io) -> Result<Bytes> {
        self.hold(io, self.mapping.as_ref().len() as u64)?;
        Ok(Bytes::new(self))
    }

    pub fn evicted_bytes(&self) -> u64 {
        let held = self.prefix.lock().0;
        self.mapping.absent_bytes(held as usize) as u64
    }

    /// Makes the next `hold` read back whatever other file traffic has evicted.
    pub fn doubt(&self) {
        self.prefix.lock().0 = 0;
    }
}

impl Table {
    /// All of the table, not yet read in. What must not be mapped is copied to scratch first.
    pub fn map(&self, io: &Io, scratch: &Scratch) -> Result<Bytes> {
        if let Source::Memory(bytes) = &self.source {
            return Ok(bytes.clone());
        }
        let mut known = self.resident.lock();
        let resident = match known.upgrade().map_or_else(|| Resident::map(self), |r| Ok(Some(r)))? {
            Some(resident) => resident,
            None => self.map_copy(io, scratch)?,
        };
        *known = Arc::downgrade(&resident);
        Ok(Bytes::new(resident))
    }

    /// All of the table, in memory and checked.
    pub fn pin(&self, io: &Io, scratch: &Scratch) -> Result<Bytes> {
        let bytes = self.map(io, scratch)?;
        self.check_unchanged()?;
        self.mapped().map_or(Ok(bytes), |resident| resident.hold_all(io))
    }

    pub fn mapped(&self) -> Option<Arc<Resident>> {
        self.resident.lock().upgrade()
    }

    fn map_copy(&self, io: &Io, scratch: &Scratch) -> Result<Arc<Resident>> {
        let open = |array: ArrayEntry, entry| {
            let resident = Resident::map_entry(io, &entry, &array)?;
            resident.hold(io, array.bytes())?;
            Ok(Some(resident))
        };
        scratch.obtain(io, ("copy", self.key()), self.bytes(), open, |folder| {
            let task = io.monitor.task(format!("copying {}", self.label), self.bytes(), "B");
            let mut writer = ArrayWriter::create(io, &folder.join("rows.bin"), self.dtype)?;
            let mut reader = Reader::new(io, Reader::ARENA_BYTES);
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
