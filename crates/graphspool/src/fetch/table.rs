//! Fixed-width rows in a file or in memory. Features, labels and topology are all tables.

use std::path::Path;
use std::sync::{Arc, OnceLock, Weak};

use super::{Place, Resident};
use crate::Result;
use crate::error::{Kind, fail};
use crate::io::folder::Volume;
use crate::io::{DataFile, Extent, Io, Rates, Stamp};
use crate::memory::Bytes;
use crate::store::{ArrayEntry, Dtype, Entry, fingerprint};
use crate::sync::Mutex;

pub struct Table {
    /// How messages name it.
    pub label: String,
    pub dtype: Dtype,
    pub shape: Vec<u64>,
    pub row_bytes: usize,
    pub(super) source: Source,
    place: Mutex<Place>,
    pub(super) resident: Mutex<Weak<Resident>>,
    key: OnceLock<String>,
    owner: String,
}

pub(super) enum Source {
    Memory(Bytes),
    File(FileSource),
}

#[derive(Clone)]
pub(super) struct FileSource {
    pub file: Arc<DataFile>,
    pub offset: u64,
    /// Empty for a user's file that was never imported.
    pub extents: Vec<Extent>,
    /// The file as it was when opened, if it must not change.
    stamp: Option<Stamp>,
    /// False for a user's file or a network file, whose mapped pages could fail under us.
    pub mappable: bool,
    pub entry: Option<Entry>,
    gap_bytes: Arc<Mutex<u64>>,
}

impl FileSource {
    fn new(file: Arc<DataFile>, offset: u64) -> Self {
        let gap_bytes = Arc::new(Rates::ASSUMED.gap_bytes().into());
        Self { file, offset, extents: vec![], stamp: None, mappable: false, entry: None, gap_bytes }
    }
}

impl Table {
    fn new(label: String, dtype: Dtype, shape: Vec<u64>, source: Source) -> Self {
        let row_bytes = shape[1..].iter().product::<u64>() as usize * dtype.bytes();
        let place = match &source {
            Source::Memory(bytes) => Place::Whole(bytes.clone()),
            Source::File(_) if row_bytes == 0 => Place::Whole(Bytes::new(Arc::new([]))),
            Source::File(_) => Place::Cold,
        };
        let (resident, key, owner) = Default::default();
        Self { label, dtype, shape, row_bytes, source, place: place.into(), resident, key, owner }
    }

    pub fn in_memory(label: String, dtype: Dtype, shape: Vec<u64>, bytes: Bytes) -> Self {
        let table = Self::new(label, dtype, shape, Source::Memory(bytes.clone()));
        assert_eq!(table.bytes(), bytes.len() as u64);
        table
    }

    /// A user's file, read as it is at each moment.
    pub fn in_file(
        io: &Io,
        path: &Path,
        offset: u64,
        dtype: Dtype,
        shape: Vec<u64>,
    ) -> Result<Self> {
        let file = DataFile::open(&*io.disk, path)?;
        let key = fingerprint(&(path, offset, dtype, &shape, file.stamp()?.modified_ns));
        let source = Source::File(FileSource::new(file, offset));
        let table = Self::new(path.display().to_string(), dtype, shape, source);
        table.key.get_or_init(|| key);
        Ok(table)
    }

    /// Makes any later change to its file an error, for a table whose rows are cached.
    pub fn watched(mut self) -> Result<Self> {
        if let Source::File(source) = &mut self.source {
            source.stamp = Some(source.file.stamp()?);
        }
        Ok(self)
    }

    /// An array of the manifest in `folder`, whose id is `owner`. Its size is checked here.
    pub fn stored(
        io: &Io,
        (folder, owner): (&Path, &str),
        array: &ArrayEntry,
        entry: Option<Entry>,
    ) -> Result<Self> {
        let path = folder.join(&array.file.path);
        let label = path.display().to_string();
        if !array.is_sound() {
            fail!(Damaged, "{label}: the sizes in its manifest disagree. Make it again.");
        }
        let file = match DataFile::open(&*io.disk, &path) {
            Err(e) if e.kind == Kind::Missing => {
                fail!(Missing, "{label}: is missing. Put it back, or import the graph again.")
            }
            opened => opened?,
        };
        let (stamp, expected) = (file.stamp()?, array.file.stamp.bytes);
        if stamp.bytes != expected {
            let cause = if stamp.bytes < expected { "truncated" } else { "changed" };
            fail!(
                Damaged,
                "{label}: {cause}: it has {} bytes where {expected} were recorded. Restore the \
                 file, or make it again.",
                stamp.bytes
            );
        }
        let local = entry.is_some() || !Volume::of(&path)?.is_network;
        let source = FileSource {
            extents: array.extents.clone(),
            stamp: Some(stamp),
            mappable: local && !array.file.is_external() && array.offset() == 0,
            entry,
            ..FileSource::new(file, array.offset())
        };
        let table = Self::new(label, array.dtype, array.shape.clone(), Source::File(source));
        table.key.get_or_init(|| fingerprint(&(owner, &array.file.path, &array.extents)));
        Ok(Self { owner: owner.into(), ..table })
    }

    /// The same file with `count` of these rows in each. What is left over is in none.
    pub(super) fn in_blocks(&self, count: u64) -> Self {
        let Source::File(source) = &self.source else { unreachable!("topology is in files") };
        let (shape, source) = (vec![self.rows() / count, count], Source::File(source.clone()));
        let table = Self::new(self.label.clone(), self.dtype, shape, source);
        table.key.get_or_init(|| fingerprint(&(self.key(), count)));
        Self { owner: self.owner.clone(), ..table }
    }

    pub fn rows(&self) -> u64 {
        self.shape[0]
    }

    pub fn bytes(&self) -> u64 {
        self.rows() * self.row_bytes as u64
    }

    /// The shape of `rows` of its rows.
    pub fn shape_of(&self, rows: u64) -> Vec<u64> {
        [&[rows], &self.shape[1..]].concat()
    }

    /// Names the contents, for what is cached from them.
    pub fn key(&self) -> &str {
        self.key.get_or_init(|| match &self.source {
            Source::Memory(bytes) => fingerprint(&(self.dtype, &self.shape, &**bytes)),
            Source::File(_) => unreachable!("files are named when opened"),
        })
    }

    /// The id of its store or, outside any, its own key.
    pub fn owner(&self) -> &str {
        if self.owner.is_empty() { self.key() } else { &self.owner }
    }

    pub fn file(&self) -> Option<&Arc<DataFile>> {
        match &self.source {
            Source::File(source) if self.bytes() > 0 => Some(&source.file),
            _ => None,
        }
    }

    pub fn is_in_scratch(&self) -> bool {
        matches!(&self.source, Source::File(FileSource { entry: Some(_), .. }))
    }

    /// The tables without repeats, in order of first appearance.
    pub fn distinct<'a>(tables: impl IntoIterator<Item = &'a Arc<Self>>) -> Vec<Arc<Self>> {
        let mut seen = std::collections::HashSet::new();
        tables.into_iter().filter(|table| seen.insert(Arc::as_ptr(table))).cloned().collect()
    }

    pub fn place(&self) -> Place {
        self.place.lock().clone()
    }

    pub fn resident_bytes(&self) -> u64 {
        self.place().resident_rows(self.rows()) * self.row_bytes as u64
    }

    pub fn set_place(&self, place: Place) {
        *self.place.lock() = place;
    }

    /// Fits the merging of nearby reads to the disk.
    pub fn set_rates(&self, rates: Rates) {
        if let Source::File(source) = &self.source {
            *source.gap_bytes.lock() = rates.gap_bytes();
        }
    }

    /// The longest gap between two rows that share a read.
    pub fn gap_bytes(&self) -> u64 {
        if let Source::File(source) = &self.source { *source.gap_bytes.lock() } else { 0 }
    }

    pub fn check_unchanged(&self) -> Result<()> {
        if let Source::File(FileSource { file, stamp: Some(stamp), .. }) = &self.source
            && file.stamp()? != *stamp
        {
            fail!(
                Damaged,
                "{}: changed while it was in use. Open the graph and make its loaders again.",
                self.label
            );
        }
        Ok(())
    }
}
