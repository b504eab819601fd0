//! Read-only file mappings: the kernel holds one copy for every process.

use std::ops::Range;

use memmap2::{Advice, Mmap, MmapOptions, UncheckedAdvice};
use rustix::io::Errno;

use super::DataFile;
use super::bus_errors::Guard;
use crate::{Error, Result};

/// Gives a new file its pages in the cache. Writes would make small ones, and a mapping of those is
/// slower. Nothing is read where the file has no data yet.
pub(super) struct HugePages(Mmap);

impl HugePages {
    pub const BYTES: u64 = 2 << 20;

    /// `None` if the file is too small or cannot be mapped, which only costs speed.
    pub fn new(path: &std::path::Path, bytes: u64) -> Option<Self> {
        let bytes = Some(bytes - bytes % Self::BYTES).filter(|&bytes| bytes > Self::BYTES)?;
        let file = std::fs::File::open(path).ok()?;
        // SAFETY: the mapping is never read.
        let map = unsafe { MmapOptions::new().len(bytes as usize).map(&file) }.ok()?;
        map.advise(Advice::HugePage).and_then(|()| map.advise(Advice::Random)).ok()?;
        Some(Self(map))
    }

    /// Those that hold `range`. They are not left mapped, so the kernel may take them back.
    pub fn cache(&self, range: Range<u64>) {
        let pages = range.start / Self::BYTES..range.end.div_ceil(Self::BYTES);
        let starts = pages.map(|page| (page * Self::BYTES) as usize);
        for start in starts.take_while(|&start| start < self.0.len()) {
            let _ = self.0.advise_range(Advice::PopulateRead, start, Self::BYTES as usize);
            // SAFETY: the mapping is shared and read-only, so its contents do not change.
            let _ = unsafe {
                self.0.unchecked_advise_range(
                    UncheckedAdvice::DontNeed,
                    start,
                    Self::BYTES as usize,
                )
            };
        }
    }
}

pub struct Mapping {
    guard: Guard,
    map: Mmap,
    path: std::path::PathBuf,
}

impl Mapping {
    /// Only for files that graphspool wrote. Someone may still write over one, so its owner checks
    /// the file, and `has_failed`, before it uses what it has read.
    pub fn new(file: &DataFile) -> Result<Self> {
        let path = file.path().to_owned();
        // A handle of its own would race with a replacement, so the advice is undone on this one.
        let _ = rustix::fs::fadvise(file.handle(), 0, None, rustix::fs::Advice::Normal);
        // SAFETY: the bytes are only read as plain numbers, and every index made of them is checked.
        let map = unsafe { Mmap::map(file.handle()) }.map_err(|e| Error::io(&path, "map it", e))?;
        // Huge pages take about a fifth off a gather. The advice must precede the first touch.
        let _ = map.advise(Advice::HugePage);
        Ok(Self { guard: Guard::new(&map), map, path })
    }

    /// Whether a page could not be read, after which the whole mapping holds zeros.
    pub fn has_failed(&self) -> bool {
        self.guard.has_failed()
    }

    /// Reads the range in, so that a failing disk gives an error here and not SIGBUS later.
    pub fn populate(&self, range: Range<usize>) -> Result<()> {
        match self.map.advise_range(Advice::PopulateRead, range.start, range.len()) {
            // That advice came with Linux 5.14.
            Err(e) if Errno::from_io_error(&e) == Some(Errno::INVAL) => self.touch(range.clone()),
            advised => advised,
        }
        .map_err(|e| Error::io(&self.path, &format!("read at offset {}", range.start), e))
    }

    fn touch(&self, range: Range<usize>) -> std::io::Result<()> {
        let page_bytes = rustix::param::page_size();
        let pages = &self.map[range.start - range.start % page_bytes..range.end];
        std::hint::black_box(pages.iter().step_by(page_bytes).fold(0, |all, byte| all ^ byte));
        if self.has_failed() { Err(Errno::IO.into()) } else { Ok(()) }
    }

    /// How many of the first `bytes` are not in memory.
    pub fn absent_bytes(&self, bytes: usize) -> usize {
        let (bytes, page) = (bytes.min(self.map.len()), rustix::param::page_size());
        let mut present = vec![1u8; bytes.div_ceil(page)];
        // SAFETY: the range is mapped, and `present` has a byte for each of its pages.
        unsafe { libc::mincore(self.map.as_ptr().cast_mut().cast(), bytes, present.as_mut_ptr()) };
        page * present.iter().filter(|&&state| state & 1 == 0).count()
    }

    /// Leaves its pages to the cache, as they are.
    pub fn unmap_pages(&self) {
        // SAFETY: the mapping is shared and read-only, so its contents do not change.
        let _ = unsafe { self.map.unchecked_advise(UncheckedAdvice::DontNeed) };
    }

    /// Stops holding the pages from `offset` on. They are read again if touched.
    pub fn release_from(&self, offset: usize) {
        let offset = offset.next_multiple_of(rustix::param::page_size());
        if offset < self.map.len() {
            let bytes = self.map.len() - offset;
            // SAFETY: the mapping is shared and read-only, so its contents do not change.
            unsafe {
                // Or the kernel, which saw them used just now, would evict held pages first.
                libc::madvise(
                    self.map[offset..].as_ptr().cast_mut().cast(),
                    bytes,
                    libc::MADV_COLD,
                );
                let _ = self.map.unchecked_advise_range(UncheckedAdvice::DontNeed, offset, bytes);
            }
        }
    }
}

impl AsRef<[u8]> for Mapping {
    fn as_ref(&self) -> &[u8] {
        &self.map
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::io::SystemDisk;

    #[test]
    fn touching_reaches_the_last_page_and_gives_its_fault_as_an_error() {
        let (file, page) = (tempfile::NamedTempFile::new().unwrap(), rustix::param::page_size());
        file.as_file().set_len(3 * page as u64).unwrap();
        let opened = DataFile::open(&SystemDisk::default(), file.path()).unwrap();
        let mapping = Mapping::new(&opened).unwrap();
        file.as_file().set_len(2 * page as u64).unwrap();
        assert!(mapping.touch(5..2 * page).is_ok());
        assert!(mapping.touch(5..2 * page + 1).is_err());
    }
}
