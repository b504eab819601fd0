//! How a manifest describes an array, and the writing of one.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::Dtype;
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

    /// Whether shape, extents and file size agree, so that later arithmetic cannot overflow.
    pub fn is_sound(&self) -> bool {
        let product = |bytes: u64, &len: &u64| bytes.checked_mul(len).filter(|&n| n < 1 << 62);
        !self.shape.is_empty()
            && self.extents.iter().all(|e| e.is_sound() && e.end() <= self.file.stamp.bytes)
            && self.extents.windows(2).all(|pair| pair[0].end() == pair[1].offset)
            && self.shape.iter().rev().try_fold(self.dtype.bytes() as u64, product)
                == Some(self.bytes())
    }
}

/// Writes an array from its first row to its last.
pub struct ArrayWriter {
    file: OutputFile,
    stream: Stream,
    dtype: Dtype,
}

impl ArrayWriter {
    pub const BUFFER_BYTES: usize = 2 << 20;

    pub fn create(io: &Io, path: &Path, dtype: Dtype) -> Result<Self> {
        let file = OutputFile::create(io, path)?;
        let stream = Stream::new(&file, Extent::default(), Self::BUFFER_BYTES)?;
        Ok(Self { file, stream, dtype })
    }

    pub fn file(&self) -> &OutputFile {
        &self.file
    }

    #[inline]
    pub fn push<T: bytemuck::Pod>(&mut self, items: &[T]) -> Result<()> {
        self.stream.push(&self.file, bytemuck::cast_slice(items))
    }

    /// Appends to an array of `Dtype::for_ids`.
    pub fn push_ids(&mut self, ids: impl Iterator<Item = u64>) -> Result<()> {
        match self.dtype {
            Dtype::Uint32 => self.push(&ids.map(|id| id as u32).collect::<Vec<_>>()),
            _ => self.push(&ids.collect::<Vec<_>>()),
        }
    }

    pub fn finish(mut self, shape: Vec<u64>) -> Result<ArrayEntry> {
        let extents = vec![self.stream.flush(&self.file)?.clone()];
        let file = FileEntry::seal(&self.file)?;
        let entry = ArrayEntry { dtype: self.dtype, shape, file, extents };
        assert!(entry.is_sound(), "what was written fits the shape");
        Ok(entry)
    }
}
