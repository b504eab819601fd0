//! Buffered, checksummed writing of one stretch of a file.

use memmap2::MmapMut;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{OutputFile, PAGE_BYTES};
use crate::{Error, Result};

/// The stretch that one checksum covers.
pub const BLOCK_BYTES: u64 = 4 << 20;

/// The CRC-32C of each block, written as eight hex digits apiece.
#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct Checksums(pub Vec<u32>);

impl Serialize for Checksums {
    fn serialize<S: Serializer>(&self, out: S) -> std::result::Result<S::Ok, S::Error> {
        out.serialize_str(&self.0.iter().map(|sum| format!("{sum:08x}")).collect::<String>())
    }
}

impl<'de> Deserialize<'de> for Checksums {
    fn deserialize<D: Deserializer<'de>>(input: D) -> std::result::Result<Self, D::Error> {
        let text = String::deserialize(input)?;
        let parse = |at: usize| u32::from_str_radix(text.get(at..at + 8)?, 16).ok();
        let sums: Option<_> = (0..text.len()).step_by(8).map(parse).collect();
        sums.map(Self).ok_or_else(|| serde::de::Error::custom("malformed checksums"))
    }
}

/// A stretch of a file. Its blocks are counted from its own start.
#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
pub struct Extent {
    pub offset: u64,
    pub bytes: u64,
    pub crc32c: Checksums,
}

impl Extent {
    pub fn at(offset: u64) -> Self {
        Self { offset, ..Self::default() }
    }

    pub fn end(&self) -> u64 {
        self.offset + self.bytes
    }

    pub fn extend(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let used = self.bytes % BLOCK_BYTES;
            let (part, rest) = bytes.split_at(bytes.len().min((BLOCK_BYTES - used) as usize));
            let so_far = if used == 0 { None } else { self.crc32c.0.pop() };
            self.crc32c.0.push(crc32c::crc32c_append(so_far.unwrap_or(0), part));
            self.bytes += part.len() as u64;
            bytes = rest;
        }
    }

    /// Whether the offsets and the number of checksums fit together.
    pub fn is_sound(&self) -> bool {
        self.offset.checked_add(self.bytes).is_some_and(|end| end < 1 << 62)
            && self.crc32c.0.len() as u64 == self.bytes.div_ceil(BLOCK_BYTES)
    }
}

/// Appends to an extent. Many streams may fill one file at once.
pub struct Stream {
    written: Extent,
    buffer: MmapMut,
    /// Bytes wait at the same place within a page as they will have in the file.
    waiting: std::ops::Range<usize>,
}

impl Stream {
    pub fn new(file: &OutputFile, written: Extent, buffer_bytes: usize) -> Result<Self> {
        let buffer = MmapMut::map_anon(buffer_bytes.max(1).next_multiple_of(PAGE_BYTES))
            .map_err(|e| Error::io(file.path(), "get memory to write it", e))?;
        let start = written.end() as usize % PAGE_BYTES;
        Ok(Self { written, buffer, waiting: start..start })
    }

    #[inline]
    pub fn push(&mut self, file: &OutputFile, bytes: &[u8]) -> Result<()> {
        self.push_showing(file, bytes, |_| Ok(()))
    }

    /// The same, and shows `full` each buffer before it is written.
    #[inline]
    pub fn push_showing(
        &mut self,
        file: &OutputFile,
        mut bytes: &[u8],
        mut full: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        while !bytes.is_empty() {
            let room = &mut self.buffer[self.waiting.end..];
            let (part, rest) = bytes.split_at(bytes.len().min(room.len()));
            room[..part.len()].copy_from_slice(part);
            self.waiting.end += part.len();
            bytes = rest;
            if self.waiting.end == self.buffer.len() {
                full(self.waiting())?;
                self.pass_on(file)?;
            }
        }
        Ok(())
    }

    pub fn waiting(&self) -> &[u8] {
        &self.buffer[self.waiting.clone()]
    }

    /// Writes what is waiting, and returns all that has been written.
    pub fn flush(&mut self, file: &OutputFile) -> Result<&Extent> {
        self.pass_on(file)?;
        file.settle()?;
        Ok(&self.written)
    }

    /// Starts writing what is waiting.
    pub fn pass_on(&mut self, file: &OutputFile) -> Result<()> {
        let bytes = &self.buffer[self.waiting.clone()];
        file.write_behind(bytes, self.written.end())?;
        self.written.extend(bytes);
        let start = self.written.end() as usize % PAGE_BYTES;
        self.waiting = start..start;
        Ok(())
    }
}
