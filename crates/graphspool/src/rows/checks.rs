//! What a table's bytes are compared with: the checksums of its blocks, and those of its units.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::Table;
use super::table::{FileSource, Source};
use crate::base::error::Kind;
use crate::io::{BLOCK_BYTES, Extent, Io, Reader};
use crate::memory::Bytes;
use crate::store::{Dtype, UnitSums, Units};
use crate::{Error, Result};

/// An array up to this size that has no unit checksums is read whole, once, to make some.
pub(super) const QUICK_BYTES: u64 = 16 << 20;

pub(super) fn mismatch(path: &Path, bytes: Range<u64>) -> Error {
    let message = format!(
        "{}: changed or damaged: bytes {} to {} do not match their checksum. Restore the file, \
         or make it again.",
        path.display(),
        bytes.start,
        bytes.end
    );
    Error::new(Kind::Damaged, message)
}

/// The block that holds the byte at `offset` of the file, and its checksum.
pub(super) fn block_at(extents: &[Extent], offset: u64) -> (Range<u64>, u32) {
    let extent = &extents[extents.partition_point(|extent| extent.end() <= offset)];
    let number = (offset - extent.offset) / BLOCK_BYTES;
    let start = extent.offset + number * BLOCK_BYTES;
    (start..extent.end().min(start + BLOCK_BYTES), extent.crc32c.0[number as usize])
}

/// A table's unit checksums. They need none of their own: a damaged one fails its unit.
pub struct UnitChecksums {
    pub units: Units,
    pub table: Arc<Table>,
}

impl UnitChecksums {
    /// Those of the units `numbers`, which ascend. They are read unless someone holds them.
    pub(super) fn of(&self, reader: &mut Reader, numbers: &[u64]) -> Result<Vec<u32>> {
        let held = self.table.held_rows();
        let (near, far) = numbers.split_at(numbers.partition_point(|&at| at < held.set.count));
        let held = held.bytes(4).as_chunks().0;
        let mut sums: Vec<u32> =
            near.iter().map(|&at| u32::from_le_bytes(held[at as usize])).collect();
        self.table.read_sorted(reader, far, |_, sum| {
            sums.push(bytemuck::pod_read_unaligned(sum));
            Ok(())
        })?;
        Ok(sums)
    }
}

impl Table {
    /// The table of its unit checksums, if it has some.
    pub fn checksums(&self) -> Option<&Arc<Table>> {
        Some(&self.file_source()?.units.get()?.table)
    }

    /// Whether single rows of it would be served with no checksum, though its blocks have some.
    pub fn lacks_checksums(&self) -> bool {
        self.file_source().is_some_and(|of| of.is_checked() && of.units.get().is_none())
    }

    pub(super) fn unit_checksums(&self, reader: &mut Reader) -> Result<Option<&UnitChecksums>> {
        let Some(source) = self.file_source() else { return Ok(None) };
        if self.lacks_checksums() && source.bytes <= QUICK_BYTES {
            self.compute_checksums(reader)?;
        }
        Ok(source.units.get())
    }

    /// Makes its unit checksums in memory, in one pass that is compared with those of its blocks.
    pub(super) fn compute_checksums(&self, reader: &mut Reader) -> Result<()> {
        let mut sums = UnitSums::new(self.new_units());
        self.read_to_check(reader, |bytes| {
            sums.extend(bytes);
            Ok(())
        })?;
        sums.end();
        let (shape, bytes) = (vec![sums.sums.len() as u64], Bytes::from_vec(sums.sums));
        let table = Self::in_memory(self.label.clone(), Dtype::Uint32, shape, bytes).into();
        self.set_checksums(UnitChecksums { units: sums.units, table });
        Ok(())
    }

    pub(super) fn new_units(&self) -> Units {
        Units::new(self.row_bytes as u64, self.file_source().map_or(0, |source| source.offset))
    }

    pub(super) fn set_checksums(&self, checksums: UnitChecksums) {
        self.file_source().expect("only files are checked").units.get_or_init(|| checksums);
    }

    /// `read_checked`, shown as a check.
    pub fn read_to_check(
        &self,
        reader: &mut Reader,
        sink: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let task = reader.io().monitor.task(format!("checking {}", self.label), self.bytes(), "B");
        self.read_checked(reader, &task, sink)
    }

    /// Fails if what has been read from it, directly or through a mapping, may not be its rows.
    pub fn check_unchanged(&self, io: &Io) -> Result<()> {
        self.check_mapping(io)?;
        self.check_file(io)
    }

    /// The same for its mapping alone.
    pub fn check_mapping(&self, io: &Io) -> Result<()> {
        self.mapped().map_or(Ok(()), |resident| resident.check(io))
    }

    pub(super) fn check_file(&self, io: &Io) -> Result<()> {
        let Source::File(source) = &self.source else { return Ok(()) };
        let FileSource { file, is_watched: true, checked_ns, .. } = &**source else {
            return Ok(());
        };
        let status_ns = file.check_stamp().map_err(|error| source.blame(error))?;
        if status_ns == checked_ns.load(Relaxed) || source.units.get().is_some() {
            return Ok(());
        }
        // Its time was set back, or it only got another name or mode.
        if source.extents.is_empty() {
            return Err(source.blame(file.changed()));
        }
        if source.is_checked() {
            self.read_to_check(&mut Reader::new(io, Reader::ARENA_BYTES / 8), |_| Ok(()))?;
        }
        checked_ns.store(status_ns, Relaxed);
        Ok(())
    }
}
