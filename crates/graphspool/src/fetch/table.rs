//! Fixed-width rows in a file or in memory. Features, labels and topology are all tables.

use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, OnceLock, Weak};

use super::{Place, Resident, gather};
use crate::Result;
use crate::error::{Error, Kind, fail};
use crate::io::folder::Volume;
use crate::io::{BLOCK_BYTES, DataFile, Extent, Io, Rates, Reader, Span, Stamp};
use crate::memory::Bytes;
use crate::progress::Task;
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

    /// Gives `sink` the bytes of a range of rows, in pieces of any size.
    pub fn read_range(
        &self,
        reader: &mut Reader,
        rows: Range<u64>,
        mut sink: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        assert!(rows.end <= self.rows());
        let [start, end] = [rows.start, rows.end].map(|row| row * self.row_bytes as u64);
        match &self.source {
            Source::Memory(bytes) => sink(&bytes[start as usize..end as usize]),
            Source::File(FileSource { file, offset, .. }) => {
                reader.read_range(file, offset + start..offset + end, sink)?;
                self.check_unchanged()
            }
        }
    }

    pub fn read_to_vec(&self, reader: &mut Reader, rows: Range<u64>) -> Result<Vec<u8>> {
        let mut out = Vec::with_capacity((rows.end - rows.start) as usize * self.row_bytes);
        self.read_range(reader, rows, |bytes| {
            out.extend_from_slice(bytes);
            Ok(())
        })?;
        Ok(out)
    }

    /// Gives `sink` the place in `rows` and the bytes of each row. `rows` ascend and may repeat.
    /// Rows that lie close together share a read.
    pub fn read_sorted(
        &self,
        reader: &mut Reader,
        rows: &[u64],
        mut sink: impl FnMut(usize, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let width = self.row_bytes;
        let source = match &self.source {
            _ if width == 0 || rows.is_empty() => return Ok(()),
            Source::File(source) => source,
            Source::Memory(bytes) => {
                let row = |&row: &u64| &bytes[row as usize * width..][..width];
                return rows.iter().map(row).enumerate().try_for_each(|(at, row)| sink(at, row));
            }
        };
        let offset_of = |at: usize| rows.get(at).map(|row| source.offset + row * width as u64);
        let (gap_bytes, max_bytes) = (*source.gap_bytes.lock(), reader.max_span_bytes() as u64);
        let mut planned = 0;
        let spans = std::iter::from_fn(|| {
            let offset = offset_of(planned)?;
            let mut end = offset + width as u64;
            planned += 1;
            while let Some(next) = offset_of(planned)
                && (next < end
                    || (next - end <= gap_bytes && next + width as u64 - offset <= max_bytes))
            {
                end = next + width as u64;
                planned += 1;
            }
            Some(Span { offset, bytes: (end - offset) as usize })
        });
        let mut delivered = 0;
        reader.read(&source.file, spans, |span, bytes| {
            while let Some(at) = offset_of(delivered).map(|offset| (offset - span.offset) as usize)
                && at < span.bytes
            {
                sink(delivered, &bytes[at..at + width])?;
                delivered += 1;
            }
            Ok(())
        })?;
        self.check_unchanged()
    }

    pub fn check_rows(&self, rows: &[u64]) -> Result<()> {
        if let Some(&row) = rows.iter().find(|&&row| row >= self.rows()) {
            let (label, count) = (&self.label, self.rows());
            fail!(OutOfRange, "{label}: row {} is out of range: there are {count}.", row as i64);
        }
        Ok(())
    }

    /// Copies rows, given in any order, into `out`.
    pub fn read_into(&self, reader: &mut Reader, rows: &[u64], out: &mut [u8]) -> Result<()> {
        const STEP_ROWS: usize = 1 << 22;
        self.check_rows(rows)?;
        let (width, place) = (self.row_bytes, self.place());
        if width == 0 {
            return Ok(());
        }
        if let Place::Whole(bytes) = &place {
            gather(out, width, rows, bytes, &[], None);
            return Ok(());
        }
        let task =
            reader.io().monitor.task(format!("reading {}", self.label), out.len() as u64, "B");
        for (rows, out) in rows.chunks(STEP_ROWS).zip(out.chunks_mut(STEP_ROWS * width)) {
            let mut cold = Vec::new();
            for (at, &row) in rows.iter().enumerate() {
                match place.row(row, width) {
                    Some(bytes) => out[at * width..][..width].copy_from_slice(bytes),
                    None => cold.push((row, at)),
                }
            }
            task.advance(((rows.len() - cold.len()) * width) as u64)?;
            cold.sort_unstable();
            let sorted: Vec<u64> = cold.iter().map(|&(row, _)| row).collect();
            self.read_sorted(reader, &sorted, |at, row| {
                out[cold[at].1 * width..][..width].copy_from_slice(row);
                task.advance(width as u64)
            })?;
        }
        Ok(())
    }

    pub fn read(&self, reader: &mut Reader, rows: &[u64]) -> Result<Vec<u8>> {
        let mut out = vec![0; rows.len() * self.row_bytes];
        self.read_into(reader, rows, &mut out)?;
        Ok(out)
    }

    /// Reads everything, comparing it with its checksums where it has some.
    pub fn read_checked(
        &self,
        reader: &mut Reader,
        task: &Task,
        mut sink: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut sink = |bytes: &[u8]| task.advance(bytes.len() as u64).and_then(|()| sink(bytes));
        match &self.source {
            Source::File(FileSource { file, extents, .. }) if !extents.is_empty() => extents
                .iter()
                .try_for_each(|extent| Self::read_extent(reader, file, extent, &mut sink)),
            _ => self.read_range(reader, 0..self.rows(), sink),
        }
    }

    pub fn read_extent_into(
        reader: &mut Reader,
        file: &Arc<DataFile>,
        extent: &Extent,
        mut out: &mut [u8],
    ) -> Result<()> {
        if out.len() as u64 != extent.bytes {
            return Err(mismatch(file.path(), extent.offset..extent.end()));
        }
        Self::read_extent(reader, file, extent, |bytes| {
            out.split_off_mut(..bytes.len()).expect("sized above").copy_from_slice(bytes);
            Ok(())
        })
    }

    /// `sink` may be given damaged bytes before the error that says so.
    pub fn read_extent(
        reader: &mut Reader,
        file: &Arc<DataFile>,
        extent: &Extent,
        mut sink: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let (mut found, mut checked) = (Extent::at(extent.offset), 0);
        reader.read_range(file, extent.offset..extent.end(), |bytes| {
            found.extend(bytes);
            let whole = found.crc32c.0.len() - usize::from(found.bytes < extent.bytes);
            while checked < whole {
                if extent.crc32c.0.get(checked) != Some(&found.crc32c.0[checked]) {
                    let start = extent.offset + checked as u64 * BLOCK_BYTES;
                    return Err(mismatch(
                        file.path(),
                        start..extent.end().min(start + BLOCK_BYTES),
                    ));
                }
                checked += 1;
            }
            sink(bytes)
        })
    }
}
