//! The open arrays of a store or a spool.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use super::Table;
use super::checks::{QUICK_BYTES, UnitChecksums};
use crate::Result;
use crate::base::error::Kind;
use crate::base::sync::Mutex;
use crate::io::{Io, Reader};
use crate::scratch::{self, Entry, Scratch, optional};
use crate::store::{ArrayEntry, UnitsEntry, UnitsWriter, fingerprint};

pub struct Catalog {
    folder: PathBuf,
    id: String,
    scratch: Scratch,
    tables: Mutex<HashMap<String, Arc<Table>>>,
    shared: Mutex<HashMap<String, Weak<Table>>>,
}

impl Catalog {
    pub fn new(folder: &Path, id: &str, scratch: &Scratch) -> Self {
        let (tables, shared) = Default::default();
        Self { folder: folder.into(), id: id.into(), scratch: scratch.clone(), tables, shared }
    }

    /// Opens an array without looking at more than its file's size.
    pub fn peek(&self, io: &Io, array: &ArrayEntry) -> Result<Table> {
        Table::stored(io, (&self.folder, &self.id), array, None)
    }

    /// The one table for an array. A file whose time has changed, as copying does, is compared
    /// with its checksums, once for each scratch folder.
    pub fn table(&self, io: &Io, array: &ArrayEntry) -> Result<Arc<Table>> {
        self.open(io, array, |table| self.confirm(io, table, array))
    }

    /// The same, for an array whose every read is checked.
    pub fn unchecked(&self, io: &Io, array: &ArrayEntry) -> Result<Arc<Table>> {
        self.open(io, array, |_| Ok(()))
    }

    fn open(
        &self,
        io: &Io,
        array: &ArrayEntry,
        check: impl Fn(&Table) -> Result<()>,
    ) -> Result<Arc<Table>> {
        let name =
            format!("{} {:?} {:?} {}", array.file.path, array.dtype, array.shape, array.offset());
        if let Some(table) = self.tables.lock().get(&name) {
            return Ok(table.clone());
        }
        let table = self.peek(io, array)?;
        check(&table)?;
        Ok(self.tables.lock().entry(name).or_insert_with(|| Arc::new(table)).clone())
    }

    /// Scratch remembers that a large file matched, until it is touched again.
    fn confirm(&self, io: &Io, table: &Table, array: &ArrayEntry) -> Result<()> {
        let Some(file) = table.file().filter(|file| file.first.stamp != array.file.stamp) else {
            return Ok(());
        };
        let mut reader = Reader::new(io, Reader::ARENA_BYTES.min(2 * table.bytes() as usize));
        if table.bytes() <= QUICK_BYTES {
            return table.read_to_check(&mut reader, |_| Ok(()));
        }
        let key = fingerprint(&(table.key(), &table.label, file.first));
        let build = |_: &Path| table.read_to_check(&mut reader, |_| Ok(()));
        let kept =
            self.scratch.obtain(io, (scratch::Kind::Checked, &key), 0, |(), _| Ok(Some(())), build);
        optional(io, kept, None)?.map_or_else(|| table.read_to_check(&mut reader, |_| Ok(())), Ok)
    }

    /// Gives unit checksums to a large table that has none, in one pass. Scratch keeps them.
    pub fn add_checksums(&self, io: &Io, table: &Table) -> Result<()> {
        if !table.lacks_checksums() || table.bytes() <= QUICK_BYTES {
            return Ok(());
        }
        let mut reader = Reader::new(io, Reader::ARENA_BYTES / 4);
        let open = |UnitsEntry { units, crc32c }, entry: Entry| {
            let sums =
                Table::open_array(io, (entry.path(), ""), &crc32c, Some(entry.clone()), true)?;
            // A damaged one is built again here, and does not fail a sound row later.
            sums.read_to_check(&mut Reader::new(io, Reader::ARENA_BYTES / 4), |_| Ok(()))?;
            Ok(Some(UnitChecksums { units, table: sums.into() }))
        };
        let build = |folder: &Path| {
            let mut writer = UnitsWriter::new(io, &folder.join("units"), table.new_units());
            table.read_to_check(&mut reader, |bytes| writer.push(bytes))?;
            Ok(*writer.finish()?.expect("the table is large"))
        };
        let name = (scratch::Kind::Units, table.key());
        match optional(io, self.scratch.obtain(io, name, table.bytes() / 128, open, build), None)? {
            Some(checksums) => table.set_checksums(checksums),
            None => table.compute_checksums(&mut reader)?,
        }
        Ok(())
    }

    /// `table`, or its twin if one is in use, so that loaders hold and count it once.
    pub fn share(&self, table: Table) -> Arc<Table> {
        let mut shared = self.shared.lock();
        if shared.len() == shared.capacity() {
            shared.retain(|_, known| known.strong_count() > 0);
        }
        let known = shared.entry(table.key().into()).or_default();
        known.upgrade().unwrap_or_else(|| {
            let table = Arc::new(table);
            *known = Arc::downgrade(&table);
            table
        })
    }

    /// Compares every byte with its checksum, and returns the bytes read and a line for each fault.
    pub fn verify(&self, io: &Io, arrays: &[&ArrayEntry]) -> Result<(u64, Vec<String>)> {
        let arrays: Vec<_> = arrays.iter().flat_map(|array| array.with_checksums()).collect();
        let total = arrays.iter().map(|array| array.bytes()).sum();
        let task = io.monitor.task(format!("verifying {}", self.folder.display()), total, "B");
        let mut reader = Reader::new(io, Reader::ARENA_BYTES);
        let mut faults = Vec::new();
        for array in arrays {
            let table = Table::open_array(io, (&self.folder, &self.id), array, None, false);
            match table.and_then(|table| table.read_checked(&mut reader, &task, |_| Ok(()))) {
                Err(e) if e.kind == Kind::Cancelled => return Err(e),
                result => faults.extend(result.err().map(|e| e.message)),
            }
        }
        Ok((total, faults))
    }
}
