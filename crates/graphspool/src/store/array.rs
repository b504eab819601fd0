//! How a manifest describes an array, and the writing of one.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{CodecEntry, Dtype, Units, UnitsEntry, UnitsWriter};
use crate::Result;
use crate::io::{Extent, Io, OutputFile, Stamp, Stream};

/// A file as it was when it was published.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileEntry {
    /// Relative to the manifest's folder, or absolute for a user's own file.
    pub path: String,
    #[serde(flatten)]
    pub stamp: Stamp,
}

impl FileEntry {
    pub fn is_external(&self) -> bool {
        Path::new(&self.path).is_absolute()
    }

    /// Syncs a file that has been written into the manifest's folder.
    pub fn seal(file: &OutputFile) -> Result<Self> {
        let name = file.path().file_name().expect("files have names");
        Ok(Self { path: name.to_string_lossy().into(), stamp: file.sync()? })
    }
}

/// Rows in C order, little-endian. `shape[0]` counts the rows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ArrayEntry {
    pub dtype: Dtype,
    pub shape: Vec<u64>,
    pub file: FileEntry,
    /// They follow one another without gaps. A store's arrays have one each.
    pub extents: Vec<Extent>,
    /// Absent from small arrays, from spools, and from what version 1 of the store wrote.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub units: Option<Box<UnitsEntry>>,
    /// If its rows are quantised. `dtype` and `shape` are then those of the decoded rows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub codec: Option<Box<CodecEntry>>,
}

impl ArrayEntry {
    pub fn rows(&self) -> u64 {
        self.shape[0]
    }

    pub fn offset(&self) -> u64 {
        self.extents.first().map_or(0, |extent| extent.offset)
    }

    pub fn bytes(&self) -> u64 {
        self.extents.iter().map(|extent| extent.bytes).sum()
    }

    /// It, and the array of its unit checksums.
    pub fn with_checksums(&self) -> impl Iterator<Item = &Self> {
        [self].into_iter().chain(self.units.iter().map(|units| &units.crc32c))
    }

    /// Whether shape, extents and file size agree, so that later arithmetic cannot overflow.
    pub fn is_sound(&self) -> bool {
        !self.shape.is_empty()
            && self.extents.iter().all(|e| e.is_sound() && e.end() <= self.file.stamp.bytes)
            && self.extents.windows(2).all(|pair| pair[0].end() == pair[1].offset)
            && self.bytes_by_shape() == Some(self.bytes())
            && self.units.iter().all(|units| units.fits(self.bytes()))
    }

    fn bytes_by_shape(&self) -> Option<u64> {
        let product = |bytes: u64, &len: &u64| bytes.checked_mul(len).filter(|&n| n < 1 << 62);
        let decoded_bytes = self.shape.iter().rev().try_fold(self.dtype.bytes() as u64, product)?;
        let Some(codec) = &self.codec else { return Some(decoded_bytes) };
        let width =
            self.shape[1..].iter().try_fold(1, product).filter(|&of| codec.fits(self.dtype, of))?;
        product(CodecEntry::row_bytes(codec.bits, self.dtype, width as usize) as u64, &self.rows())
    }
}

/// Writes an array from its first row to its last.
pub struct ArrayWriter {
    file: OutputFile,
    stream: Stream,
    dtype: Dtype,
    units: Option<UnitsWriter>,
}

impl ArrayWriter {
    pub const BUFFER_BYTES: usize = 2 << 20;

    /// For narrow rows.
    pub fn create(io: &Io, path: &Path, dtype: Dtype) -> Result<Self> {
        Self::for_rows(io, path, dtype, 0)
    }

    pub fn for_rows(io: &Io, path: &Path, dtype: Dtype, row_bytes: u64) -> Result<Self> {
        let units = Some(UnitsWriter::new(io, path, Units::new(row_bytes, 0)));
        Ok(Self { units, ..Self::bare(OutputFile::create(io, path)?, dtype, Self::BUFFER_BYTES)? })
    }

    /// With no unit checksums, for an array that is only read whole.
    pub fn bare(file: OutputFile, dtype: Dtype, buffer_bytes: usize) -> Result<Self> {
        let stream = Stream::new(&file, Extent::default(), buffer_bytes)?;
        Ok(Self { file, stream, dtype, units: None })
    }

    pub fn file(&self) -> &OutputFile {
        &self.file
    }

    #[inline]
    pub fn push<T: bytemuck::Pod>(&mut self, items: &[T]) -> Result<()> {
        let full = |bytes: &[u8]| self.units.as_mut().map_or(Ok(()), |units| units.push(bytes));
        self.stream.push_showing(&self.file, bytemuck::cast_slice(items), full)
    }

    /// Appends to an array of `Dtype::for_ids`.
    pub fn push_ids(&mut self, ids: impl Iterator<Item = u64>) -> Result<()> {
        match self.dtype {
            Dtype::Uint32 => self.push(&ids.map(|id| id as u32).collect::<Vec<_>>()),
            _ => self.push(&ids.collect::<Vec<_>>()),
        }
    }

    pub fn finish(mut self, shape: Vec<u64>) -> Result<ArrayEntry> {
        let units = match self.units {
            Some(mut units) => units.push(self.stream.waiting()).and_then(|()| units.finish())?,
            None => None,
        };
        let extents = vec![self.stream.flush(&self.file)?.clone()];
        let file = FileEntry::seal(&self.file)?;
        let entry = ArrayEntry { dtype: self.dtype, shape, file, extents, units, codec: None };
        assert!(entry.is_sound(), "what was written fits the shape");
        Ok(entry)
    }
}
