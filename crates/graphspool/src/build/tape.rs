//! A queue of records that is written once and then read once, and may outgrow memory.
//!
//! Each full buffer becomes a file, which is removed as soon as it has been read back. Work that
//! turns one tape into another thus needs disk space for one of them, not for both.

use std::collections::VecDeque;
use std::ops::Range;
use std::path::PathBuf;

use memmap2::MmapMut;

use crate::io::{DataFile, Io, OutputFile, PAGE_BYTES, Reader, folder};
use crate::memory::prefetch;
use crate::{Error, Result};

/// Hundreds of tapes may advance in turn, which is more than the processor follows by itself.
const AHEAD_BYTES: usize = 64;

pub struct Tape {
    io: Io,
    path: PathBuf,
    buffer_bytes: usize,
    buffer: Option<MmapMut>,
    /// The part of the buffer that has been written and not yet read.
    held: Range<usize>,
    /// The number, length and checksum of each file that has not been read yet.
    files: VecDeque<(u64, usize, u32)>,
    written_files: u64,
}

impl Tape {
    pub fn new(io: &Io, path: PathBuf, buffer_bytes: usize) -> Self {
        let buffer_bytes = buffer_bytes.max(1).next_multiple_of(PAGE_BYTES);
        let (io, files) = (io.clone(), VecDeque::new());
        Self { io, path, buffer_bytes, buffer: None, held: 0..0, files, written_files: 0 }
    }

    /// Appends a record of `bytes`, for the caller to fill. No record is split between files.
    #[inline]
    pub fn append(&mut self, bytes: usize) -> Result<&mut [u8]> {
        if self.buffer.as_ref().is_none_or(|buffer| self.held.end + bytes > buffer.len()) {
            self.spill()?;
            self.allocate(bytes)?;
        }
        let start = self.held.end;
        self.held.end += bytes;
        let buffer = self.buffer.as_mut().expect("allocated above");
        prefetch(buffer, self.held.end + AHEAD_BYTES);
        Ok(&mut buffer[start..start + bytes])
    }

    /// Ends the writing. What never outgrew the buffer stays in it.
    pub fn rewind(&mut self) -> Result<()> {
        if self.files.is_empty() { Ok(()) } else { self.park() }
    }

    /// Ends the writing, and holds no memory until the reading starts.
    pub fn park(&mut self) -> Result<()> {
        self.spill()?;
        self.buffer = None;
        Ok(())
    }

    /// The next `bytes`, which must lie within one record.
    #[inline]
    pub fn take(&mut self, reader: &mut Reader, bytes: usize) -> Result<&[u8]> {
        if self.held.is_empty() && bytes > 0 {
            self.load(reader)?;
        }
        let start = self.held.start;
        self.held.start += bytes;
        assert!(self.held.start <= self.held.end, "no more is read than was written");
        let buffer = self.buffer.as_deref().unwrap_or_default();
        prefetch(buffer, self.held.start + AHEAD_BYTES);
        Ok(&buffer[start..start + bytes])
    }

    /// Some whole records, or nothing at the end.
    pub fn take_some(&mut self, reader: &mut Reader) -> Result<&[u8]> {
        if self.held.is_empty() {
            self.load(reader)?;
        }
        self.take(reader, self.held.len())
    }

    pub fn is_empty(&self) -> bool {
        self.held.is_empty() && self.files.is_empty()
    }

    fn file(&self, number: u64) -> PathBuf {
        folder::with_suffix(&self.path, &format!(".{number}"))
    }

    fn allocate(&mut self, bytes: usize) -> Result<()> {
        if self.buffer.as_ref().is_none_or(|buffer| buffer.len() < bytes) {
            let buffer = MmapMut::map_anon(self.buffer_bytes.max(bytes));
            self.buffer = Some(buffer.map_err(|e| Error::io(&self.path, "get memory for it", e))?);
        }
        Ok(())
    }

    #[cold]
    fn spill(&mut self) -> Result<()> {
        if let Some(buffer) = self.buffer.as_ref().filter(|_| !self.held.is_empty()) {
            let path = self.file(self.written_files);
            let sum = crc32c::crc32c(&buffer[self.held.clone()]);
            self.files.push_back((self.written_files, self.held.len(), sum));
            self.written_files += 1;
            OutputFile::create(&self.io, &path)?.write(&buffer[self.held.clone()], 0)?;
        }
        self.held = 0..0;
        Ok(())
    }

    #[cold]
    fn load(&mut self, reader: &mut Reader) -> Result<()> {
        let Some(&(number, bytes, sum)) = self.files.front() else { return Ok(()) };
        let path = self.file(number);
        self.allocate(bytes)?;
        let buffer = self.buffer.as_mut().expect("allocated above");
        reader.read_into(&DataFile::open(&*self.io.disk, &path)?, 0, &mut buffer[..bytes])?;
        if crc32c::crc32c(&buffer[..bytes]) != sum {
            return Err(Error::garbled(&path));
        }
        self.held = 0..bytes;
        self.files.pop_front();
        folder::remove(&self.io, &path)
    }
}

impl Drop for Tape {
    fn drop(&mut self) {
        for &(number, ..) in &self.files {
            let _ = folder::remove(&self.io, &self.file(number));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_come_back_in_order_and_leave_no_files() {
        let (folder, io) = (tempfile::tempdir().unwrap(), Io::default());
        let mut reader = Reader::new(&io, 1 << 16);
        let lengths = || (0..300).map(|n| n * n % 9001);
        for buffer_bytes in [1, 20_000, 1 << 24] {
            let mut tape = Tape::new(&io, folder.path().join("tape"), buffer_bytes);
            lengths().for_each(|len| tape.append(len).unwrap().fill(len as u8));
            tape.rewind().unwrap();
            for len in lengths() {
                assert_eq!(tape.take(&mut reader, len).unwrap(), vec![len as u8; len]);
            }
            assert!(tape.is_empty() && folder::list(folder.path()).is_empty());
        }
    }
}
