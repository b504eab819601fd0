//! The open arrays of a store or a spool.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use super::Table;
use crate::Result;
use crate::error::Kind;
use crate::io::{Io, Reader};
use crate::store::{ArrayEntry, Scratch, fingerprint};
use crate::sync::Mutex;

pub struct Catalog {
    folder: PathBuf,
    id: String,
    scratch: Scratch,
    tables: Mutex<HashMap<String, Arc<Table>>>,
    shared: Mutex<Vec<Weak<Table>>>,
    checked: Mutex<Vec<String>>,
}

impl Catalog {
    pub fn new(folder: &Path, id: &str, scratch: &Scratch) -> Self {
        let (tables, shared, checked) = Default::default();
        Self {
            folder: folder.into(),
            id: id.into(),
            scratch: scratch.clone(),
            tables,
            shared,
            checked,
        }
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

    fn confirm(&self, io: &Io, table: &Table, array: &ArrayEntry) -> Result<()> {
        let stamp = table.file().map(|file| file.stamp()).transpose()?;
        if stamp.is_some_and(|stamp| stamp != array.file.stamp) {
            self.check(io, table)
        } else {
            Ok(())
        }
    }

    /// Compares a table with its checksums. Scratch remembers a large one, until its time changes.
    pub fn check(&self, io: &Io, table: &Table) -> Result<()> {
        let Some(stamp) = table.file().map(|file| file.stamp()).transpose()? else { return Ok(()) };
        let key = fingerprint(&(table.key(), &table.label, stamp.modified_ns));
        if self.checked.lock().contains(&key) {
            return Ok(());
        }
        let mut verdict = None;
        let check = || {
            let task = io.monitor.task(format!("checking {}", table.label), table.bytes(), "B");
            table.read_checked(&mut Reader::new(io, Reader::ARENA_BYTES), &task, |_| Ok(()))
        };
        if table.bytes() > 64 << 20 {
            let build = |_: &Path| verdict.insert(check()).clone();
            match self.scratch.obtain(io, ("checked", &key), 0, |(), _| Ok(Some(())), build) {
                Err(e) if e.kind != Kind::Cancelled => {}
                remembered => verdict = Some(remembered),
            }
        }
        verdict.unwrap_or_else(check).map(|()| self.checked.lock().push(key))
    }

    /// `table`, or its twin if one is in use, so that loaders hold and count it once.
    pub fn share(&self, table: Table) -> Arc<Table> {
        let mut shared = self.shared.lock();
        shared.retain(|known| known.strong_count() > 0);
        let mut known = shared.iter().filter_map(Weak::upgrade);
        known.find(|known| known.key() == table.key()).unwrap_or_else(|| {
            let table = Arc::new(table);
            shared.push(Arc::downgrade(&table));
            table
        })
    }

    /// Compares every byte with its checksum, and returns the bytes read and a line for each fault.
    pub fn verify(&self, io: &Io, arrays: &[&ArrayEntry]) -> Result<(u64, Vec<String>)> {
        let total = arrays.iter().map(|array| array.bytes()).sum();
        let task = io.monitor.task(format!("verifying {}", self.folder.display()), total, "B");
        let mut reader = Reader::new(io, Reader::ARENA_BYTES);
        let mut faults = Vec::new();
        for array in arrays {
            let table = self.peek(io, array);
            match table.and_then(|table| table.read_checked(&mut reader, &task, |_| Ok(()))) {
                Err(e) if e.kind == Kind::Cancelled => return Err(e),
                result => faults.extend(result.err().map(|e| e.message)),
            }
        }
        Ok((total, faults))
    }
}
