//! A user's array, read as little-endian rows in C order whatever its own layout.

use std::path::PathBuf;
use std::sync::Arc;

use serde::Deserialize;

use crate::Result;
use crate::base::error::fail;
use crate::io::{DataFile, Reader, Span, Stamp};
use crate::store::Dtype;

const CHUNK_BYTES: usize = 2 << 20;
const ID_CHUNK: usize = 1 << 16;

/// Copies part of an array of the caller's, which may move between one part and the next.
pub type CopySpan = Box<dyn Fn(Span) -> Result<Vec<u8>> + Send + Sync>;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Location {
    File {
        path: PathBuf,
        offset: u64,
    },
    /// An index into the arrays that come with the recipe.
    Memory(usize),
}

#[derive(Deserialize)]
pub struct Input {
    pub label: String,
    pub location: Location,
    pub dtype: Dtype,
    pub shape: Vec<u64>,
    pub fortran: bool,
    pub big_endian: bool,
    /// Leave the file where it is. Only for little-endian files in C order.
    pub refer: bool,
}

enum Opened<'a> {
    File(Arc<DataFile>, u64),
    Memory(&'a CopySpan),
}

impl Input {
    pub fn bytes(&self) -> u64 {
        self.shape.iter().product::<u64>() * self.dtype.bytes() as u64
    }

    pub fn row_bytes(&self) -> u64 {
        self.bytes() / self.shape[0].max(1)
    }

    /// Gives `sink` whole rows, some at a time, and returns the stamp of the file, if it is one.
    pub fn read(
        &self,
        reader: &mut Reader,
        arrays: &[CopySpan],
        mut sink: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<Option<Stamp>> {
        let io = reader.io().clone();
        let task = io.monitor.task(format!("reading {}", self.label), self.bytes(), "B");
        let opened = match &self.location {
            Location::File { path, offset } => {
                Opened::File(DataFile::open(&*io.disk, path)?, *offset)
            }
            Location::Memory(at) => Opened::Memory(&arrays[*at]),
        };
        let stamp = || match &opened {
            Opened::File(file, _) => file.stamp().map(Some),
            Opened::Memory(_) => Ok(None),
        };
        let before = stamp()?;
        if self.bytes() == 0 {
            return Ok(before);
        }
        let (item, rows) = (self.dtype.bytes(), self.shape[0]);
        let width = (self.bytes() / rows) as usize;
        // In Fortran order each element of a row lies in a strip of its own.
        let strips = if self.fortran { self.fortran_strips() } else { vec![0] };
        let strip_width = width / strips.len();
        let chunk_rows = (CHUNK_BYTES * strips.len().min(4) / width).max(1);
        let chunks =
            (0..rows).step_by(chunk_rows).map(|row| (row, chunk_rows.min((rows - row) as usize)));
        let spans = chunks.flat_map(|(row, count)| {
            strips.iter().map(move |strip| Span {
                offset: (strip * rows + row) * strip_width as u64,
                bytes: count * strip_width,
            })
        });
        let (mut chunk, mut strip) = (Vec::new(), 0);
        let mut take = |bytes: &[u8]| {
            if strips.len() == 1 && !self.big_endian {
                return task.advance(bytes.len() as u64).and_then(|()| sink(bytes));
            }
            chunk.resize(bytes.len() * strips.len(), 0);
            scatter(bytes, &mut chunk[strip * strip_width..], strip_width, width);
            strip = (strip + 1) % strips.len();
            if strip == 0 {
                if self.big_endian {
                    chunk.chunks_exact_mut(item).for_each(<[u8]>::reverse);
                }
                task.advance(chunk.len() as u64)?;
                sink(&chunk)?;
            }
            Ok(())
        };
        match &opened {
            Opened::File(file, start) => {
                let spans = spans.map(|span| Span { offset: start + span.offset, ..span });
                reader.read(file, spans, |_, bytes| take(bytes))?;
            }
            Opened::Memory(copy) => spans.map(copy).try_for_each(|bytes| take(&bytes?))?,
        }
        if stamp()? != before {
            fail!(Damaged, "{}: changed while it was being read. Import it again.", self.label);
        }
        Ok(before)
    }

    /// For each element of a row, in C order, its place in Fortran order.
    fn fortran_strips(&self) -> Vec<u64> {
        let mut stride = 1;
        self.shape[1..].iter().fold(vec![0], |strips, &len| {
            let step = stride;
            stride *= len;
            strips.iter().flat_map(|strip| (0..len).map(move |at| strip + at * step)).collect()
        })
    }

    /// Reads whole rows of ids. Element `i` of a row must be below `limits[i]`, which also says
    /// what it counts.
    pub fn read_ids(
        &self,
        reader: &mut Reader,
        arrays: &[CopySpan],
        limits: &[(u64, String)],
        mut sink: impl FnMut(&[u64]) -> Result<()>,
    ) -> Result<()> {
        let (label, mut seen) = (&self.label, 0);
        let noun = if limits.len() == 2 { "edge" } else { "entry" };
        let mut take = |bytes: &[u8]| {
            let place = |at: usize| format!("{label}: {noun} {}", (seen + at) / limits.len());
            if let Some(exact) = self.dtype.exact_up_to() {
                let floats = self.dtype.to_floats(bytes);
                if let Some(at) = floats.iter().position(|id| id.fract() != 0.0) {
                    let (place, id) = (place(at), floats[at]);
                    fail!(
                        Input,
                        "{place} has the id {id}, which is not a whole number. Save integers."
                    );
                }
                if let Some(at) = floats.iter().position(|&id| id >= exact) {
                    fail!(
                        Input,
                        "{} has the id {}, but {} rounds ids from {exact} up, so it may be wrong. \
                         Save the ids as integers from their source.",
                        place(at),
                        floats[at],
                        self.dtype.name()
                    );
                }
            }
            let ids: Vec<u64> = bytemuck::cast_vec(self.dtype.to_ints(bytes));
            let mut paired = ids.iter().zip(limits.iter().cycle());
            if let Some(at) = paired.position(|(id, (limit, _))| id >= limit) {
                let (limit, of) = &limits[at % limits.len()];
                fail!(
                    OutOfRange,
                    "{} has the id {}, which is out of range: there are {limit} {of}, counted from \
                     0. Check that the arrays belong together.",
                    place(at),
                    ids[at] as i64
                );
            }
            seen += ids.len();
            sink(&ids)
        };
        let step = ID_CHUNK * limits.len() * self.dtype.bytes();
        self.read(reader, arrays, |bytes| bytes.chunks(step).try_for_each(&mut take)).map(drop)
    }
}

/// Copies each `item` bytes of `from` to the start of each `stride` bytes of `to`.
fn scatter(from: &[u8], to: &mut [u8], item: usize, stride: usize) {
    #[inline(always)]
    fn copy(from: &[u8], to: &mut [u8], item: usize, stride: usize) {
        for (from, to) in from.chunks_exact(item).zip(to.chunks_mut(stride)) {
            to[..item].copy_from_slice(from);
        }
    }
    // A constant size turns each copy into one move.
    match item {
        2 => copy(from, to, 2, stride),
        4 => copy(from, to, 4, stride),
        8 => copy(from, to, 8, stride),
        _ => copy(from, to, item, stride),
    }
}
