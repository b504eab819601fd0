//! Putting shared copies in order of the batches that use them, so that those read few stretches.
//!
//! A sweep leaves each pack in the order of its rows, and a little behind its final place. Packs
//! then move forward one by one within their file, so the disk never holds them twice. A pack is
//! written over only once its new place is durable, so an interrupted run goes on.

use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::places::Places;
use super::sharing::{Copies, Use};
use crate::io::{DataFile, Extent, Io, OutputFile, Reader, Stream};
use crate::rows::{Table, whole_rows};
use crate::{Error, Result};

const MAX_SHIFT_BYTES: u64 = 256 << 20;
const MAX_BUFFER_BYTES: u64 = 2 << 20;

/// How far behind their places the packs of one part are swept. Progress is saved each time that
/// so much has moved.
pub fn shift_bytes(largest_pack_bytes: u64, total_bytes: u64) -> u64 {
    largest_pack_bytes.max((total_bytes / 16).min(MAX_SHIFT_BYTES))
}

/// A bound on the shifts of all parts together.
pub fn most_shift_bytes(parts: u64, largest_pack_bytes: u64, total_bytes: u64) -> u64 {
    parts * largest_pack_bytes + (total_bytes / 16).min(parts * MAX_SHIFT_BYTES)
}

/// How far the ordering has come.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Ordered {
    /// The packs before this one are in their places.
    next_pack: usize,
    /// For each part.
    pub written: Vec<Extent>,
    /// For each pack, the checksum of the rows that it uses among those.
    pub sums: Vec<u32>,
}

pub struct Ordering<'a> {
    pub io: &'a Io,
    pub table: &'a Table,
    /// For each part.
    pub files: &'a [OutputFile],
    /// Where the sweep left each pack.
    pub swept: &'a [Extent],
    pub spill: &'a Path,
    pub memory_bytes: u64,
}

impl Ordering<'_> {
    /// `save` makes the files and then the state durable. The files are cut to size at the end.
    pub fn run(
        &self,
        copies: Copies,
        mut state: Ordered,
        save: &mut dyn FnMut(&Ordered) -> Result<()>,
    ) -> Result<(Ordered, Places)> {
        let (Copies { uses, parts, rows, shifts }, Self { io, files, swept, .. }) = (copies, self);
        let (width, share) = (self.table.row_bytes as u64, self.memory_bytes / 3);
        state.written.resize(files.len(), Extent::default());
        state.sums.resize(parts.len(), 0);
        let total = swept.iter().map(|pack| pack.bytes).sum();
        let task = io.monitor.task(format!("ordering rows of {}", self.table.label), total, "B");
        let mut places = Places::new(io, self.spill, share, parts.clone(), rows.clone());
        let mut mover = Mover::new(self, state, share)?;
        let (mut last, mut next_places) = (None, vec![0; files.len()]);
        let skipped = mover.state.next_pack;
        uses.finish(|uses| {
            for &of in uses {
                let (holder, pack) = (of.holder(), of.pack as usize);
                if swept.get(holder).is_none_or(|held| of.swept >= held.bytes / width)
                    || rows.get(pack).is_none_or(|&rows| u64::from(of.row) >= rows)
                {
                    return Err(Error::garbled(files[0].path()));
                }
                let (part, is_new_copy) = (parts[holder], last != Some((holder, of.swept)));
                if is_new_copy {
                    let is_new_pack = last.is_none_or(|(last, _)| last != holder);
                    if is_new_pack || mover.held_bytes() >= share {
                        mover.move_held(&parts)?;
                    }
                    let (end, durable) = (swept[holder].end(), mover.state.written[part].bytes);
                    if is_new_pack && holder >= skipped && end > durable + 2 * shifts[part] {
                        save(mover.settle(holder)?)?;
                    }
                    task.advance(width)?;
                    next_places[part] += 1;
                    last = Some((holder, of.swept));
                }
                places.add(of, next_places[part] - 1)?;
                if holder >= skipped {
                    mover.hold(of, is_new_copy);
                }
            }
            Ok(())
        })?;
        mover.move_held(&parts)?;
        save(mover.settle(parts.len())?)?;
        let mut ends = files.iter().zip(&mover.state.written);
        ends.try_for_each(|(file, written)| file.truncate(written.bytes))?;
        Ok((mover.state, places))
    }
}

/// Moves copies to their places, as many of one pack at a time as its memory holds.
struct Mover<'a> {
    of: &'a Ordering<'a>,
    /// Its `written` changes only in `settle`.
    state: Ordered,
    reader: Reader,
    parts: Vec<(Arc<DataFile>, Stream)>,
    /// The uses of the copies that move next. Each copy has its place in the sweep and among them.
    uses: Vec<Use>,
    copies: Vec<(u64, usize)>,
    rows: Vec<u8>,
}

impl<'a> Mover<'a> {
    fn new(of: &'a Ordering, state: Ordered, buffer_bytes: u64) -> Result<Self> {
        let each = (buffer_bytes / 2 / of.files.len() as u64).min(MAX_BUFFER_BYTES) as usize;
        let open = |(file, written): (&OutputFile, &Extent)| {
            let stream = Stream::new(file, written.clone(), each)?;
            Ok((DataFile::open(&*of.io.disk, file.path())?, stream))
        };
        let parts = of.files.iter().zip(&state.written).map(open).collect::<Result<_>>()?;
        let reader = Reader::new(of.io, Reader::ARENA_BYTES.min(buffer_bytes as usize / 2));
        Ok(Self { of, state, reader, parts, uses: vec![], copies: vec![], rows: vec![] })
    }

    fn hold(&mut self, of: Use, is_new_copy: bool) {
        if is_new_copy {
            self.copies.push((of.swept, self.copies.len()));
        }
        self.uses.push(of);
    }

    fn held_bytes(&self) -> u64 {
        // A list that grows may have twice the room that it uses.
        let lists = 2 * (size_of_val(&self.uses[..]) + size_of_val(&self.copies[..]));
        (lists + self.copies.len() * self.of.table.row_bytes) as u64
    }

    fn move_held(&mut self, parts: &[usize]) -> Result<()> {
        let Some(holder) = self.uses.first().map(Use::holder) else { return Ok(()) };
        let (width, swept) = (self.of.table.row_bytes, &self.of.swept[holder]);
        let (source, stream) = &mut self.parts[parts[holder]];
        self.rows.clear();
        self.rows.reserve_exact(self.copies.len() * width);
        self.rows.resize(self.copies.len() * width, 0);
        self.copies.sort_unstable();
        let (mut wanted, mut first) = (self.copies.drain(..).peekable(), 0);
        let pick = whole_rows(width, |rows| {
            let end = first + (rows.len() / width) as u64;
            while let Some((from, to)) = wanted.next_if(|&(from, _)| from < end) {
                let row = &rows[(from - first) as usize * width..][..width];
                self.rows[to * width..][..width].copy_from_slice(row);
            }
            first = end;
            Ok(())
        });
        Table::read_extent(&mut self.reader, source, swept, swept.bytes as usize, pick)?;
        let copies = self.uses.chunk_by(|a, b| a.swept == b.swept);
        for (uses, row) in copies.zip(self.rows.chunks(width)) {
            for of in uses {
                let sum = &mut self.state.sums[of.pack as usize];
                *sum = crc32c::crc32c_append(*sum, row);
            }
        }
        self.uses.clear();
        stream.push(&self.of.files[parts[holder]], &self.rows)
    }

    /// Writes what is buffered, which ends before `next_pack`.
    fn settle(&mut self, next_pack: usize) -> Result<&Ordered> {
        for (part, (_, stream)) in self.parts.iter_mut().enumerate() {
            self.state.written[part] = stream.flush(&self.of.files[part])?.clone();
        }
        self.state.next_pack = next_pack;
        Ok(&self.state)
    }
}
