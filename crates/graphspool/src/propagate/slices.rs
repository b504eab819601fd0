//! Reading `X` a slice at a time: cut from its rows anew, or from a copy that the first read makes.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use crossbeam_channel::{Receiver, RecvTimeoutError};

use super::Means;
use crate::base::progress::TICK;
use crate::io::{DataFile, OutputFile, Reader, Span};
use crate::rows::{Table, whole_rows};
use crate::store::Dtype;
use crate::{Error, Result};

/// Few enough to stay in the cache.
const CUT_BYTES: usize = 64 << 10;

/// The rows of `X`, one for each column of the matrix.
pub enum Input {
    Table(Arc<Table>),
    /// Rows that come once, in order, some at a time.
    Fed {
        dtype: Dtype,
        width: usize,
        chunks: Receiver<Vec<u8>>,
    },
}

impl Input {
    pub fn dtype(&self) -> Dtype {
        match self {
            Self::Table(table) => table.decoded_dtype(),
            Self::Fed { dtype, .. } => *dtype,
        }
    }

    pub fn width(&self) -> usize {
        match self {
            Self::Table(table) => table.decoded_row_bytes() / self.dtype().bytes(),
            Self::Fed { width, .. } => *width,
        }
    }

    /// Gives `sink` all `count` rows, decoded, a few at a time.
    fn read(
        &self,
        reader: &mut Reader,
        count: u64,
        mut sink: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let row_bytes = self.width() * self.dtype().bytes();
        let step = CUT_BYTES.div_ceil(row_bytes);
        let chunks = match self {
            Self::Fed { chunks, .. } => chunks,
            Self::Table(table) => {
                let mut decoded = Vec::new();
                let decode = |rows: &[u8]| {
                    let mut rows = rows.chunks(step * table.row_bytes);
                    rows.try_for_each(|rows| sink(table.decoded(rows, &mut decoded)))
                };
                return table.read_range(reader, 0..count, whole_rows(table.row_bytes, decode));
            }
        };
        let mut left = count as usize * row_bytes;
        while left > 0 {
            reader.io().monitor.check()?;
            match chunks.recv_timeout(TICK) {
                Ok(rows) => {
                    left = left.checked_sub(rows.len()).expect("no more rows than columns");
                    rows.chunks(step * row_bytes).try_for_each(&mut sink)?;
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return Err(Error::cancelled()),
            }
        }
        Ok(())
    }
}

/// A file of *strips*. Each has some consecutive rows: their part of one slice, then of the next.
/// So it is written and read in long pieces, both by rows and by slices.
pub struct Strips {
    pub rows: usize,
    pub strip_rows: usize,
    /// The bytes of a row that each slice has. The first starts at 0.
    pub parts: Vec<Range<usize>>,
}

impl Strips {
    /// A power of two keeps most parts to whole pages.
    pub fn rows_within(bytes: usize, row_bytes: usize) -> usize {
        1 << (bytes / row_bytes.max(1)).max(1).ilog2()
    }

    pub fn new(means: &Means, rows: u64, slices: &[Range<usize>], item_bytes: usize) -> Self {
        let place = |at: usize| (at - slices[0].start) * item_bytes;
        let parts: Vec<_> = slices.iter().map(|of| place(of.start)..place(of.end)).collect();
        let strip_rows = Self::rows_within(means.strip_bytes(), parts[parts.len() - 1].end);
        Self { rows: rows as usize, strip_rows, parts }
    }

    pub fn row_bytes(&self) -> usize {
        self.parts[self.parts.len() - 1].end
    }

    pub fn count(&self) -> usize {
        self.rows.div_ceil(self.strip_rows)
    }

    pub fn rows_of(&self, strip: usize) -> usize {
        self.strip_rows.min(self.rows - strip * self.strip_rows)
    }

    pub fn span(&self, strip: usize, slice: usize) -> Span {
        let (rows, part) = (self.rows_of(strip), &self.parts[slice]);
        let offset = strip * self.strip_rows * self.row_bytes() + rows * part.start;
        Span { offset: offset as u64, bytes: rows * part.len() }
    }
}

/// Copies `bytes` of each row of `from` to the start of each row of `to`. Each comes with the
/// length of its rows.
#[inline]
pub fn copy_parts(from: (&[u8], usize), to: (&mut [u8], usize), bytes: usize, rows: usize) {
    /// Two moves of a constant size, which may overlap, are much faster than a call.
    #[inline(always)]
    fn short<const N: usize>(from: &[u8], to: &mut [u8]) {
        let last = from.len() - N;
        to[..N].copy_from_slice(&from[..N]);
        to[last..][..N].copy_from_slice(&from[last..][..N]);
    }
    macro_rules! each {
        ($copy:expr) => {
            for row in 0..rows {
                $copy(&from.0[row * from.1..][..bytes], &mut to.0[row * to.1..][..bytes])
            }
        };
    }
    match bytes {
        2..4 => each!(short::<2>),
        4..8 => each!(short::<4>),
        8..16 => each!(short::<8>),
        16..32 => each!(short::<16>),
        32..=64 => each!(short::<32>),
        _ => each!(|from: &[u8], to: &mut [u8]| to.copy_from_slice(from)),
    }
}

/// The slices from `first` on, in a file.
struct Copy {
    path: PathBuf,
    first: usize,
    strips: Strips,
    /// The checksum of each slice, once it has been written.
    sums: Option<Vec<u32>>,
}

pub struct Slices {
    input: Input,
    rows: u64,
    ranges: Vec<Range<usize>>,
    reader: Reader,
    copy: Option<Copy>,
}

impl Slices {
    /// The slices from `copied_from` on are copied in the first read, which must be of slice 0.
    pub fn new(
        means: &Means,
        (input, rows): (Input, u64),
        ranges: &[Range<usize>],
        copied_from: Option<usize>,
    ) -> Self {
        let copy = copied_from.filter(|&first| first < ranges.len()).map(|first| Copy {
            path: means.folder.join("slices"),
            first,
            strips: Strips::new(means, rows, &ranges[first..], input.dtype().bytes()),
            sums: None,
        });
        let reader = Reader::new(&means.io, 2 * means.buffer_bytes());
        Self { input, rows, ranges: ranges.into(), reader, copy }
    }

    /// Gives `sink` whole rows of one slice. It may be given damaged ones before the error.
    pub fn read(&mut self, at: usize, mut sink: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let Self { input, rows, ranges, reader, copy } = self;
        if let Some(Copy { path, first, strips, sums: Some(sums) }) = copy
            && let Some(at) = at.checked_sub(*first)
        {
            let (file, step) = (DataFile::open(&*reader.io().disk, path)?, reader.max_span_bytes());
            let pieces = |Span { offset, bytes }| {
                let piece =
                    move |at| Span { offset: offset + at as u64, bytes: step.min(bytes - at) };
                (0..bytes).step_by(step).map(piece)
            };
            let spans = (0..strips.count()).flat_map(|strip| pieces(strips.span(strip, at)));
            let (mut sink, mut sum) = (whole_rows(strips.parts[at].len(), sink), 0);
            reader.read(&file, spans, |_, bytes| {
                sum = crc32c::crc32c_append(sum, bytes);
                sink(bytes)
            })?;
            return if sum == sums[at] { Ok(()) } else { Err(Error::garbled(path)) };
        }
        let item_bytes = input.dtype().bytes();
        let (row_bytes, own) = (input.width() * item_bytes, &ranges[at]);
        let (start, bytes, mut cut) = (own.start * item_bytes, own.len() * item_bytes, Vec::new());
        let mut copier = copy.as_ref().map(|of| Copier::new(reader, of)).transpose()?;
        input.read(reader, *rows, |rows| {
            let count = rows.len() / row_bytes;
            if let Some(copier) = &mut copier {
                let skipped = ranges[copier.copy.first].start * item_bytes;
                copier.push((&rows[skipped..], row_bytes), count)?;
            }
            if bytes == row_bytes {
                return sink(rows);
            }
            cut.resize(count * bytes, 0);
            copy_parts((&rows[start..], row_bytes), (&mut cut, bytes), bytes, count);
            sink(&cut)
        })?;
        if let Some(Copier { file, sums, .. }) = copier {
            file.settle()?;
            copy.as_mut().expect("it was copied").sums = Some(sums);
        }
        Ok(())
    }
}

struct Copier<'a> {
    copy: &'a Copy,
    file: OutputFile,
    sums: Vec<u32>,
    /// The strip that is being filled, and how many rows it has so far.
    strip: usize,
    filled: usize,
    bytes: Vec<u8>,
}

impl<'a> Copier<'a> {
    fn new(reader: &Reader, copy: &'a Copy) -> Result<Self> {
        let (file, strips) = (OutputFile::create(reader.io(), &copy.path)?, &copy.strips);
        file.reserve((strips.rows * strips.row_bytes()) as u64)?;
        let bytes = vec![0; strips.strip_rows.min(strips.rows) * strips.row_bytes()];
        Ok(Self { copy, file, sums: vec![0; strips.parts.len()], strip: 0, filled: 0, bytes })
    }

    fn push(&mut self, (rows, row_bytes): (&[u8], usize), count: usize) -> Result<()> {
        let (strips, mut done) = (&self.copy.strips, 0);
        while done < count {
            let all = strips.rows_of(self.strip);
            let taken = (all - self.filled).min(count - done);
            for part in &strips.parts {
                let to = &mut self.bytes[all * part.start + self.filled * part.len()..];
                let from = &rows[done * row_bytes + part.start..];
                copy_parts((from, row_bytes), (to, part.len()), part.len(), taken);
            }
            (done, self.filled) = (done + taken, self.filled + taken);
            if self.filled == all {
                for (sum, part) in self.sums.iter_mut().zip(&strips.parts) {
                    *sum =
                        crc32c::crc32c_append(*sum, &self.bytes[all * part.start..all * part.end]);
                }
                let bytes = &self.bytes[..all * strips.row_bytes()];
                self.file.write_behind(bytes, strips.span(self.strip, 0).offset)?;
                (self.strip, self.filled) = (self.strip + 1, 0);
            }
        }
        Ok(())
    }
}
