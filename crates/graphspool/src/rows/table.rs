//! Fixed-width rows in a file or in memory. Features, labels and topology are all tables.

use std::path::Path;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};

use super::checks::UnitChecksums;
use super::{Codec, HotRows, Resident};
use crate::base::error::{Kind, fail};
use crate::base::sync::Mutex;
use crate::io::{Extent, Io, KnownFile, Rates, Reader, Span};
use crate::memory::Bytes;
use crate::scratch::Entry;
use crate::store::{ArrayEntry, Dtype, fingerprint};
use crate::{Error, Result};

/// Tells the open tables of a process apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TableId(u64);

/// Where rows lie in a user's file.
pub struct FileRows<'a> {
    pub path: &'a Path,
    pub offset: u64,
    /// Without it, the file is read as it is at each moment.
    pub is_watched: bool,
}

/// Its type, shape and sizes are those of the stored rows, which with a codec are plain bytes.
pub struct Table {
    pub id: TableId,
    /// How messages name it.
    pub label: String,
    pub dtype: Dtype,
    pub shape: Vec<u64>,
    pub row_bytes: usize,
    pub(super) source: Source,
    /// Its bytes in memory, while anyone holds them, so that they are there only once.
    pub(super) resident: Mutex<Weak<Resident>>,
    codec: Option<Codec>,
    key: OnceLock<String>,
    owner: String,
}

pub(super) enum Source {
    Memory(Bytes),
    File(Arc<FileSource>),
}

pub(super) struct FileSource {
    pub file: KnownFile,
    pub offset: u64,
    pub bytes: u64,
    /// Empty for a user's file that was never imported.
    pub extents: Vec<Extent>,
    pub units: OnceLock<UnitChecksums>,
    /// Whether it holds another table's unit checksums.
    is_checksums: bool,
    /// Whether a change to the file is an error.
    pub is_watched: bool,
    /// The file's `status_ns` when its contents were last known to be right.
    pub checked_ns: AtomicI64,
    /// False for a user's file or a network file, which may change or fail at any time.
    pub mappable: bool,
    pub entry: Option<Entry>,
    gap_bytes: AtomicU64,
}

impl FileSource {
    fn new(file: KnownFile, offset: u64, bytes: u64) -> Self {
        Self {
            checked_ns: file.first.status_ns.into(),
            file,
            offset,
            bytes,
            extents: Vec::new(),
            units: OnceLock::new(),
            is_checksums: false,
            is_watched: true,
            mappable: false,
            entry: None,
            gap_bytes: Rates::ASSUMED.gap_bytes().into(),
        }
    }

    /// Whether parts of it are compared with checksums when they are read.
    pub fn is_checked(&self) -> bool {
        self.bytes > 0 && !self.extents.is_empty() && !self.is_checksums
    }

    /// Marks an error that was met in this file.
    pub fn blame(&self, error: Error) -> Error {
        Error { is_in_source: self.entry.is_none(), ..error }
    }

    /// As `Reader::read`, with the file's own errors told from those of `sink`.
    pub fn read(
        &self,
        reader: &mut Reader,
        spans: impl Iterator<Item = Span>,
        mut sink: impl FnMut(Span, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut has_sink_failed = false;
        let sink = |span, bytes: &[u8]| sink(span, bytes).inspect_err(|_| has_sink_failed = true);
        let result = self.file.open().and_then(|file| reader.read(&file, spans, sink));
        result.map_err(|error| if has_sink_failed { error } else { self.blame(error) })
    }
}

impl Table {
    fn new(label: String, dtype: Dtype, shape: Vec<u64>, source: Source) -> Self {
        let row_bytes = shape[1..].iter().product::<u64>() as usize * dtype.bytes();
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let id = TableId(COUNT.fetch_add(1, Relaxed));
        let (resident, codec, key, owner) = Default::default();
        Self { id, label, dtype, shape, row_bytes, source, resident, codec, key, owner }
    }

    pub fn in_memory(label: String, dtype: Dtype, shape: Vec<u64>, bytes: Bytes) -> Self {
        let table = Self::new(label, dtype, shape, Source::Memory(bytes.clone()));
        assert_eq!(table.bytes(), bytes.len() as u64);
        table
    }

    pub fn in_file(io: &Io, rows: FileRows, dtype: Dtype, shape: Vec<u64>) -> Result<Self> {
        let FileRows { path, offset, is_watched } = rows;
        let file = KnownFile::new(&io.disk, path)?;
        let key = fingerprint(&(path, offset, dtype, &shape, file.first));
        let bytes = shape.iter().product::<u64>() * dtype.bytes() as u64;
        let source = FileSource { is_watched, ..FileSource::new(file, offset, bytes) };
        let table =
            Self::new(path.display().to_string(), dtype, shape, Source::File(source.into()));
        table.key.get_or_init(|| key);
        Ok(table)
    }

    /// An array of the manifest in `folder`, whose id is `owner`. Its size is checked here.
    pub fn stored(
        io: &Io,
        (folder, owner): (&Path, &str),
        array: &ArrayEntry,
        entry: Option<Entry>,
    ) -> Result<Self> {
        let table = Self::open_array(io, (folder, owner), array, entry.clone(), false)?;
        if let Some(of) = &array.units {
            let sums = Self::open_array(io, (folder, owner), &of.crc32c, entry, true)?;
            table.set_checksums(UnitChecksums { units: of.units, table: sums.into() });
        }
        Ok(table)
    }

    pub(super) fn open_array(
        io: &Io,
        (folder, owner): (&Path, &str),
        array: &ArrayEntry,
        entry: Option<Entry>,
        is_checksums: bool,
    ) -> Result<Self> {
        let path = folder.join(&array.file.path);
        let label = path.display().to_string();
        if !array.is_sound() {
            fail!(Damaged, "{label}: the sizes in its manifest disagree. Make it again.");
        }
        let file = match KnownFile::new(&io.disk, &path) {
            Err(e) if e.kind == Kind::Missing && is_checksums => {
                fail!(Missing, "{label}: is missing. `graphspool verify --upgrade` makes it again.")
            }
            Err(e) if e.kind == Kind::Missing => {
                fail!(Missing, "{label}: is missing. Put it back, or import the graph again.")
            }
            opened => opened?,
        };
        let (stamp, expected) = (file.first.stamp, array.file.stamp.bytes);
        if stamp.bytes != expected {
            let cause = if stamp.bytes < expected { "truncated" } else { "changed" };
            fail!(
                Damaged,
                "{label}: {cause}: it has {} bytes where {expected} were recorded. Restore the \
                 file, or make it again.",
                stamp.bytes
            );
        }
        let local = !io.disk.is_on_network(&path);
        let source = FileSource {
            extents: array.extents.clone(),
            is_checksums,
            mappable: local && !array.file.is_external() && array.offset() == 0,
            entry,
            ..FileSource::new(file, array.offset(), array.bytes())
        };
        let codec = Codec::of(array);
        let (dtype, shape) = match &codec {
            Some(codec) => (Dtype::Uint8, vec![array.rows(), codec.stored_row_bytes() as u64]),
            None => (array.dtype, array.shape.clone()),
        };
        let table = Self::new(label, dtype, shape, Source::File(source.into()));
        table.key.get_or_init(|| fingerprint(&(owner, &array.file.path, &array.extents)));
        Ok(Self { owner: owner.into(), codec, ..table })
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

    /// What turns its stored rows into floats, if they are quantised.
    pub fn codec(&self) -> Option<&Codec> {
        self.codec.as_ref()
    }

    /// The type that readers get, with or without a codec.
    pub fn decoded_dtype(&self) -> Dtype {
        self.codec().map_or(self.dtype, Codec::dtype)
    }

    pub fn decoded_shape_of(&self, rows: u64) -> Vec<u64> {
        self.codec().map_or_else(|| self.shape_of(rows), |codec| codec.shape_of(rows))
    }

    pub fn decoded_row_bytes(&self) -> usize {
        self.codec().map_or(self.row_bytes, Codec::decoded_row_bytes)
    }

    /// Whole `stored` rows as readers get them, in `buffer` if they need decoding.
    pub fn decoded<'a>(&self, stored: &'a [u8], buffer: &'a mut Vec<u8>) -> &'a [u8] {
        let Some(codec) = self.codec() else { return stored };
        buffer.resize(stored.len() / self.row_bytes * codec.decoded_row_bytes(), 0);
        codec.decode_rows(stored, buffer);
        buffer
    }

    /// Fills `out` with decoded `rows`, where `read` copies stored ones, some at a time.
    pub fn decoding(
        &self,
        rows: &[u64],
        out: &mut [u8],
        mut read: impl FnMut(&[u64], &mut [u8]) -> Result<()>,
    ) -> Result<()> {
        const STEP_BYTES: usize = 4 << 20;
        let Some(codec) = self.codec() else { return read(rows, out) };
        let (step, mut stored) = (STEP_BYTES.div_ceil(self.row_bytes), Vec::new());
        for (rows, out) in rows.chunks(step).zip(out.chunks_mut(step * codec.decoded_row_bytes())) {
            stored.resize(rows.len() * self.row_bytes, 0);
            read(rows, &mut stored)?;
            codec.decode_rows(&stored, out);
        }
        Ok(())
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

    pub(super) fn file_source(&self) -> Option<&FileSource> {
        if let Source::File(source) = &self.source { Some(source) } else { None }
    }

    /// `None` if it is in memory, or empty.
    pub fn file(&self) -> Option<&KnownFile> {
        self.file_source().filter(|_| self.bytes() > 0).map(|source| &source.file)
    }

    pub fn is_in_scratch(&self) -> bool {
        self.file_source().is_some_and(|source| source.entry.is_some())
    }

    /// The tables without repeats, in order of first appearance.
    pub fn distinct<'a>(tables: impl IntoIterator<Item = &'a Arc<Self>>) -> Vec<Arc<Self>> {
        let mut seen = std::collections::HashSet::new();
        tables.into_iter().filter(|table| seen.insert(table.id)).cloned().collect()
    }

    /// All its rows, if they never were on disk or have no bytes.
    pub(super) fn in_own_memory(&self) -> Option<HotRows> {
        match &self.source {
            Source::Memory(bytes) => Some(HotRows::own(self.rows(), bytes.clone())),
            _ => (self.bytes() == 0)
                .then(|| HotRows::own(self.rows(), Bytes::from_vec::<u8>(vec![]))),
        }
    }

    /// Whether it comes into memory without a copy in scratch.
    pub fn is_mappable(&self) -> bool {
        self.file_source()
            .is_none_or(|source| source.mappable || self.bytes() < Resident::COPIED_BYTES)
    }

    /// Fits the merging of nearby reads to the disk.
    pub fn set_rates(&self, rates: Rates) {
        let tables = [self].into_iter().chain(self.checksums().map(|table| &**table));
        for source in tables.filter_map(Self::file_source) {
            source.gap_bytes.store(rates.gap_bytes(), Relaxed);
        }
    }

    /// The longest gap between two rows that share a read.
    pub fn gap_bytes(&self) -> u64 {
        self.file_source().map_or(0, |source| source.gap_bytes.load(Relaxed))
    }
}
