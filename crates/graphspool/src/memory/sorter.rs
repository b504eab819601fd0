//! Sorts any number of records in a fixed amount of memory: sorted runs on disk, then one merge.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytemuck::Pod;
use rayon::slice::ParallelSliceMut;

use super::{reserve, thread_pool};
use crate::io::{DataFile, Extent, Io, OutputFile, Reader, Stream, folder};
use crate::{Error, Result};

/// A longer run would take over a second to sort, and Ctrl-C would wait for it.
const MAX_RUN_RECORDS: usize = 1 << 25;
const OUTPUT_RECORDS: usize = 1 << 16;

pub struct Sorter<T> {
    io: Io,
    path: PathBuf,
    memory_bytes: usize,
    threads: usize,
    records: Vec<T>,
    run_records: usize,
    spill: Option<(OutputFile, Stream)>,
    /// Where each lies in the file, and its checksum.
    runs: Vec<(Range<u64>, u32)>,
    len: u64,
}

impl<T: Pod + Ord + Send> Sorter<T> {
    /// `path` names a temporary file, made only if the records outgrow the memory.
    pub fn new(io: &Io, path: &Path, memory_bytes: u64, threads: usize) -> Self {
        let memory_bytes = memory_bytes as usize;
        let run_records = (memory_bytes / 8 * 7 / size_of::<T>()).clamp(64, MAX_RUN_RECORDS);
        Self {
            io: io.clone(),
            path: path.into(),
            memory_bytes,
            threads,
            records: Vec::new(),
            run_records,
            spill: None,
            runs: Vec::new(),
            len: 0,
        }
    }

    pub fn count(&self) -> u64 {
        self.len
    }

    #[inline]
    pub fn push(&mut self, record: T) -> Result<()> {
        if self.records.len() == self.records.capacity() {
            self.make_room()?;
        }
        self.records.push(record);
        self.len += 1;
        Ok(())
    }

    /// A whole run is reserved at once, since growing would hold two copies for a moment.
    #[cold]
    fn make_room(&mut self) -> Result<()> {
        match self.records.is_empty() {
            true => reserve(&mut self.records, self.run_records, "sorting"),
            false => self.spill_run(),
        }
    }

    fn transfer_bytes(&self) -> usize {
        (self.memory_bytes / 16).min(Reader::ARENA_BYTES)
    }

    fn sort(&mut self) -> Result<()> {
        if self.threads > 1 && self.records.len() > OUTPUT_RECORDS {
            thread_pool(self.threads)?.install(|| self.records.par_sort_unstable());
        } else {
            self.records.sort_unstable();
        }
        Ok(())
    }

    #[cold]
    fn spill_run(&mut self) -> Result<()> {
        self.sort()?;
        if self.spill.is_none() {
            let file = OutputFile::create(&self.io, &self.path)?;
            let stream = Stream::new(&file, Extent::default(), self.transfer_bytes());
            let stream = stream.inspect_err(|_| drop(folder::remove(&self.io, &self.path)))?;
            self.spill = Some((file, stream));
        }
        let (file, stream) = self.spill.as_mut().expect("made above");
        stream.push(file, bytemuck::cast_slice(&self.records))?;
        let start = self.runs.last().map_or(0, |(run, _)| run.end);
        let sum = crc32c::crc32c(bytemuck::cast_slice(&self.records));
        self.runs.push((start..stream.flush(file)?.bytes, sum));
        self.records.clear();
        Ok(())
    }

    /// Gives `sink` all the records in order, some at a time. It may be given damaged ones before
    /// the error that says so.
    pub fn finish(self, mut sink: impl FnMut(&[T]) -> Result<()>) -> Result<()> {
        let mut sorted = self.into_sorted()?;
        loop {
            match sorted.next_chunk()? {
                [] => return Ok(()),
                records => sink(records)?,
            }
        }
    }

    pub fn into_sorted(mut self) -> Result<Sorted<T>> {
        if self.runs.is_empty() {
            self.sort()?;
            return Ok(Sorted { sorter: self, given: 0, merge: None });
        }
        self.spill_run()?;
        (self.records, self.spill) = (Vec::new(), None);
        // A third for the runs, a third for what is being merged, and a third for merging it.
        let share = (self.run_records / 3 / self.runs.len()).clamp(16, 1 << 19);
        reserve(&mut self.records, share * self.runs.len(), "sorting")?;
        let start = |(rest, sum)| Run { rest, records: Vec::new(), next: 0, sums: [0, sum] };
        let merge = Merge {
            file: DataFile::open(&*self.io.disk, &self.path)?,
            reader: Reader::new(&self.io, self.transfer_bytes()),
            runs: self.runs.iter().cloned().map(start).collect(),
            share,
            threads: (self.threads > 1).then(|| thread_pool(self.threads)).transpose()?,
        };
        Ok(Sorted { sorter: self, given: 0, merge: Some(merge) })
    }
}

/// A sorter's records, in order.
pub struct Sorted<T> {
    /// First, so that it closes the file before the sorter removes it.
    merge: Option<Merge<T>>,
    /// Its `records` are the next ones, of which so many have been given out.
    sorter: Sorter<T>,
    given: usize,
}

impl<T: Pod + Ord + Send> Sorted<T> {
    /// Empty after the last. Damaged records may come before the error that says so.
    pub fn next_chunk(&mut self) -> Result<&[T]> {
        let records = &mut self.sorter.records;
        if let Some(merge) = self.merge.as_mut().filter(|_| self.given == records.len()) {
            self.given = 0;
            merge.advance(records)?;
        }
        let start = self.given;
        self.given = records.len().min(start + OUTPUT_RECORDS);
        Ok(&records[start..self.given])
    }
}

struct Merge<T> {
    file: Arc<DataFile>,
    reader: Reader,
    runs: Vec<Run<T>>,
    /// How many records of each run are held.
    share: usize,
    threads: Option<rayon::ThreadPool>,
}

impl<T: Pod + Ord + Send> Merge<T> {
    /// Replaces `out` with the next records.
    fn advance(&mut self, out: &mut Vec<T>) -> Result<()> {
        for run in self.runs.iter_mut().filter(|run| run.next == run.records.len()) {
            let count = ((run.rest.end - run.rest.start) as usize / size_of::<T>()).min(self.share);
            let more = count.saturating_sub(run.records.len());
            reserve(&mut run.records, more, "sorting")?;
            run.records.resize(count, T::zeroed());
            run.next = 0;
            let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut run.records);
            self.reader.read_into(&self.file, run.rest.start, bytes)?;
            run.rest.start += bytes.len() as u64;
            run.sums[0] = crc32c::crc32c_append(run.sums[0], bytes);
            if run.rest.is_empty() && run.sums[0] != run.sums[1] {
                return Err(Error::garbled(self.file.path()));
            }
        }
        self.runs.retain(|run| !run.records.is_empty());
        // Nothing that is still on disk comes before this.
        let bound = self.runs.iter().filter_map(|run| run.records.last().copied()).min();
        out.clear();
        for run in &mut self.runs {
            let rest = &run.records[run.next..];
            let count = rest.partition_point(|&record| Some(record) <= bound);
            out.extend_from_slice(&rest[..count]);
            run.next += count;
        }
        // The stable sorts merge stretches that are in order, and much faster than a heap does.
        match self.threads.as_ref().filter(|_| out.len() > OUTPUT_RECORDS) {
            Some(threads) => threads.install(|| out.par_sort()),
            None => out.sort(),
        }
        Ok(())
    }
}

struct Run<T> {
    rest: Range<u64>,
    records: Vec<T>,
    next: usize,
    /// The checksum of what has been read back, and of all that was written.
    sums: [u32; 2],
}

impl<T> Drop for Sorter<T> {
    fn drop(&mut self) {
        if self.spill.take().is_some() || !self.runs.is_empty() {
            let _ = folder::remove(&self.io, &self.path);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::random::Random;

    #[test]
    fn any_amount_of_memory_gives_the_same_order() {
        let folder = tempfile::tempdir().unwrap();
        for (count, memory_bytes) in [(0, 1 << 20), (5000, 1 << 20), (5000, 600), (200_000, 99_999)]
        {
            let mut random = Random::new(&[count]);
            let mut expected: Vec<u64> = (0..count).map(|_| random.below(3000)).collect();
            let mut sorter =
                Sorter::new(&Io::default(), &folder.path().join("runs"), memory_bytes, 2);
            expected.iter().for_each(|&record| sorter.push(record).unwrap());
            let mut sorted = Vec::new();
            let collect = |part: &[u64]| {
                sorted.extend_from_slice(part);
                Ok(())
            };
            sorter.finish(collect).unwrap();
            expected.sort_unstable();
            assert_eq!(sorted, expected);
            assert!(folder::list(folder.path()).is_empty());
        }
    }
}
