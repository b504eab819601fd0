//! The hot file: a dense copy of a column's most requested rows, hottest first.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{HotSet, Resident, Sink, Table};
use crate::Result;
use crate::io::{Extent, Io, OutputFile};
use crate::scratch::{Building, Entry, Found, Kind, Scratch};
use crate::store::{ArrayEntry, FileEntry};

#[derive(Serialize, Deserialize)]
struct Index {
    ranking: String,
    rows: ArrayEntry,
}

pub struct HotFile {
    /// Nothing of it has been read in yet.
    pub resident: Arc<Resident>,
    pub rows: u64,
    pub entry: Entry,
}

/// A hot file that a sweep is yet to fill.
pub struct NewHotFile<'a> {
    table: &'a Table,
    set: HotSet,
    file: OutputFile,
    building: Building,
}

impl HotFile {
    /// Whether a file of `rows` is near enough to `wanted` not to be worth another sweep.
    pub fn is_enough(rows: u64, wanted: u64) -> bool {
        rows >= wanted - wanted / 32
    }

    /// Whether scratch has one for the table, of whatever ranking and size.
    pub fn exists(scratch: &Scratch, table: &Table) -> bool {
        scratch.has(Kind::Hot, table.key())
    }

    /// The file of about the rows of `set`, or one to be filled while other processes wait.
    pub fn find<'a>(
        io: &Io,
        scratch: &Scratch,
        table: &'a Table,
        set: &HotSet,
    ) -> Result<Found<Self, NewHotFile<'a>>> {
        // Half of scratch is left for windows and indexes.
        let count = set.count.min(scratch.limit_bytes()? / 2 / table.row_bytes as u64);
        let (set, bytes) = (HotSet { count, ..set.clone() }, count * table.row_bytes as u64);
        let open = |index: Index, entry| {
            let serves = index.ranking == set.name().0 && Self::is_enough(index.rows.rows(), count);
            serves.then(|| Self::open(io, &index, entry)).transpose()
        };
        Ok(match scratch.find(io, (Kind::Hot, table.key()), bytes, open)? {
            Found::Ready(file) => Found::Ready(file),
            Found::Missing(building) => {
                let file =
                    OutputFile::create_cached(io, &building.folder().join("rows.bin"), bytes)?;
                Found::Missing(NewHotFile { table, set, file, building })
            }
        })
    }

    fn open(io: &Io, index: &Index, entry: Entry) -> Result<Self> {
        Ok(Self {
            resident: Resident::map_entry(io, &entry, &index.rows)?,
            rows: index.rows.rows(),
            entry,
        })
    }
}

impl NewHotFile<'_> {
    pub fn rows(&self) -> u64 {
        self.set.count
    }

    /// Gives it its memory, which takes a second for each gigabyte or two. Its sweep would do that too.
    pub fn cache(&self) {
        self.file.cache(self.set.count * self.table.row_bytes as u64)
    }

    pub fn sink(&self) -> Sink<'_> {
        Sink::hot(&self.set, self.table.row_bytes, &self.file)
    }

    /// `extents` are the lists that the sweep gave for its sink.
    pub fn publish(self, io: &Io, extents: Vec<Extent>) -> Result<HotFile> {
        let Self { table, set, file, building } = self;
        let (dtype, shape, sealed) =
            (table.dtype, table.shape_of(set.count), FileEntry::seal(&file)?);
        // A Windows drive renames no folder that holds an open file.
        drop(file);
        let rows = ArrayEntry { dtype, shape, file: sealed, extents, units: None, codec: None };
        let index = Index { ranking: set.name().0.into(), rows };
        HotFile::open(io, &index, building.publish(io, &index)?)
    }
}
