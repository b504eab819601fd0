//! A batch on its way through the pipeline: sampled, then read, then gathered.

use std::sync::Arc;
use std::time::Instant;

use rayon::ThreadPool;

use super::admission::Permit;
use crate::Result;
use crate::io::{DataFile, Reader};
use crate::memory::{Buffer, Pool};
use crate::plan::Stats;
use crate::rows::{Field, HotRows, Located, PackBytes, Rows, Slice, Table, whole_rows};
use crate::sample::{Array, Folds};
use crate::scratch::optional;
use crate::window::Window;

/// Where the packed rows of a field lie.
pub struct Pack {
    pub file: Arc<DataFile>,
    pub extent: PackBytes,
    /// The window that it is in. If that fails, the rows are in the store too.
    pub window: Option<Arc<Window>>,
}

/// One field's rows.
pub struct Fetch {
    pub key: String,
    pub table: Arc<Table>,
    pub hot: HotRows,
    /// The place of the sampled array that names the rows, if they are their own slots.
    pub rows: Option<usize>,
    pub count: usize,
    pub located: Located,
    pub pack: Option<Pack>,
    pub staged: Option<Buffer>,
}

impl Fetch {
    fn cold_bytes(&self) -> usize {
        self.located.cold.len() * self.table.row_bytes
    }

    /// Gives `sink` the cold rows, some at a time, with the place of the first among them. With
    /// `wanted`, only the rows at those places, which ascend, are sure to come. Returns whether a
    /// pack served some.
    fn read_cold(
        &self,
        reader: &mut Reader,
        wanted: Option<&[usize]>,
        mut sink: impl FnMut(usize, &[u8]),
    ) -> Result<bool> {
        let (table, Located { cold, first_packed, .. }) = (&self.table, &self.located);
        let end = wanted.map_or(cold.len(), |of| of.last().map_or(0, |last| last + 1));
        let mut is_packed = false;
        if let Some(Pack { file, extent, window }) =
            self.pack.as_ref().filter(|_| *first_packed < end)
        {
            let mut at = *first_packed;
            let rows = whole_rows(table.row_bytes, |rows| {
                sink(at, rows);
                at += rows.len() / table.row_bytes;
                Ok(())
            });
            let bytes = (cold.len() - first_packed) * table.row_bytes;
            let read = extent.read(reader, file, bytes, rows);
            is_packed = match window {
                Some(_) => {
                    optional(reader.io(), read, Some("its rows are read from the store"))?.is_some()
                }
                None => read.map(|()| true)?,
            };
        }
        let unserved = if is_packed { 0..0 } else { *first_packed..cold.len() };
        for part in [0..*first_packed, unserved].into_iter().filter(|part| !part.is_empty()) {
            let within = |of: &[usize]| of.iter().copied().filter(|at| part.contains(at)).collect();
            let places: Option<Vec<usize>> = wanted.map(within);
            let chosen: Option<Vec<u64>> =
                places.as_ref().map(|places| places.iter().map(|&at| cold[at]).collect());
            let (rows, width) =
                (chosen.as_deref().unwrap_or(&cold[part.clone()]), table.row_bytes as u64);
            table.check_rows(rows)?;
            let task = reader.io().monitor.task(
                format!("reading {}", table.label),
                rows.len() as u64 * width,
                "B",
            );
            table.read_sorted(reader, rows, |at, row| {
                sink(places.as_ref().map_or(part.start + at, |places| places[at]), row);
                task.advance(width)
            })?;
        }
        Ok(is_packed)
    }

    /// Copies the resident rows into `out`, and reads each cold one straight to its places there.
    fn read_in_place(
        &self,
        reader: &mut Reader,
        (field, out): (&Field, &mut [u8]),
        threads: Option<&ThreadPool>,
    ) -> Result<bool> {
        let (width, first, slots) =
            (self.table.row_bytes, self.located.hot_rows, self.located.slots(&[]));
        // The places of each cold row, as a chain from its last to its first.
        const END: usize = usize::MAX;
        let (mut last, mut before) = (vec![END; self.located.cold.len()], vec![END; slots.len()]);
        for (at, slot) in slots.iter().enumerate().filter(|(_, slot)| **slot >= first) {
            before[at] = std::mem::replace(&mut last[(slot - first) as usize], at);
        }
        if slots.iter().any(|&slot| slot < first) {
            let slots: Vec<u64> = slots.iter().map(|&slot| slot.min(first)).collect();
            let rows = Rows { hot: self.hot_bytes(), cold: &vec![0; width], slots: &slots };
            field.make(out, &field.whole(), rows, threads)?;
        }
        let decoded_bytes = self.table.decoded_row_bytes();
        self.read_cold(reader, None, |first, rows| {
            for (row, mut at) in rows.chunks_exact(width).zip(last[first..].iter().copied()) {
                while at != END {
                    let out = &mut out[at * decoded_bytes..][..decoded_bytes];
                    match self.table.codec() {
                        Some(codec) => codec.decode(row, out),
                        None => out.copy_from_slice(row),
                    }
                    at = before[at];
                }
            }
        })
    }

    /// Reads the cold rows of one slice of a folded field into `buffer`. Returns the slice's slots
    /// with the cold ones counting into that, and whether a pack served some.
    fn read_slice(
        &self,
        reader: &mut Reader,
        slice: &Slice,
        buffer: &mut [u8],
    ) -> Result<(Vec<u64>, bool)> {
        const UNWANTED: u32 = u32::MAX;
        let (width, first) = (self.table.row_bytes, self.located.hot_rows);
        let mut slots = self.located.slots(&[])[slice.fetched.clone()].to_vec();
        let (mut homes, mut wanted) = (vec![UNWANTED; self.located.cold.len()], Vec::new());
        for slot in slots.iter_mut().filter(|slot| **slot >= first) {
            let place = (*slot - first) as usize;
            if homes[place] == UNWANTED {
                homes[place] = wanted.len() as u32;
                wanted.push(place);
            }
            *slot = first + u64::from(homes[place]);
        }
        radsort::sort(&mut wanted);
        let is_packed = self.read_cold(reader, Some(&wanted), |first, rows| {
            for (row, &home) in rows.chunks_exact(width).zip(&homes[first..]) {
                if home != UNWANTED {
                    buffer[home as usize * width..][..width].copy_from_slice(row);
                }
            }
        })?;
        Ok((slots, is_packed))
    }

    fn hot_bytes(&self) -> &[u8] {
        &self.hot.bytes(self.table.row_bytes)
            [..self.located.hot_rows as usize * self.table.row_bytes]
    }
}

pub struct Draft {
    pub arrays: Vec<Array>,
    fetches: Vec<Fetch>,
    folds: Folds,
    /// This batch's share of the loader's statistics.
    pub stats: Stats,
    /// Whether the planner is to learn from its direct reads.
    pub is_typical: bool,
    /// What it holds of the budget until the consumer moves on.
    pub permits: Vec<Permit>,
    pub(super) sampled_at: Instant,
    pub(super) read_at: Instant,
}

impl Draft {
    pub fn new(arrays: Vec<Array>, fetches: Vec<Fetch>) -> Self {
        let rows = fetches.iter().map(|fetch| fetch.count as u64).sum();
        let misses = fetches.iter().map(|fetch| fetch.located.misses).sum();
        let (stats, now) = (Stats { batches: 1, rows, misses, ..Stats::default() }, Instant::now());
        Self {
            folds: Folds::find(&arrays),
            arrays,
            fetches,
            stats,
            is_typical: false,
            permits: vec![],
            sampled_at: now,
            read_at: now,
        }
    }

    /// Counts what `reader` has read since it stood at the given totals.
    pub fn count_reads(&mut self, reader: &Reader, (reads, bytes_read): (u64, u64)) {
        self.stats.reads += reader.reads - reads;
        self.stats.bytes_read += reader.bytes_read - bytes_read;
        self.stats.backend = reader.backend().or(self.stats.backend);
    }

    /// Runs `read`, which returns whether a pack served it, and counts it.
    fn reading(
        &mut self,
        reader: &mut Reader,
        read: impl FnOnce(&mut Reader) -> Result<bool>,
    ) -> Result<()> {
        let (before, started) = ((reader.reads, reader.bytes_read), Instant::now());
        self.stats.packed_batches |= u64::from(read(reader)?);
        self.count_reads(reader, before);
        self.read_at = Instant::now();
        self.stats.direct.read_s += (self.read_at - started).as_secs_f64();
        Ok(())
    }

    pub fn cold_bytes(&self) -> u64 {
        self.fetches.iter().map(|fetch| fetch.cold_bytes() as u64).sum()
    }

    /// The sizes of the buffers that `gather` will take.
    pub fn buffer_bytes(&self) -> impl Iterator<Item = usize> {
        let bytes = |fetch| self.field(&self.arrays, fetch).map_or(0, |field| field.bytes());
        self.fetches.iter().map(bytes)
    }

    /// The most that `gather` reads or writes for one field.
    pub(super) fn work_bytes(&self) -> usize {
        let bytes = |fetch: &Fetch| fetch.count * fetch.table.decoded_row_bytes();
        self.fetches.iter().map(bytes).max().unwrap_or(0)
    }

    fn field<'a>(&self, arrays: &'a [Array], fetch: &'a Fetch) -> Result<Field<'a>> {
        Field::new(&fetch.table, fetch.count, self.folds.stand_ins(arrays, &fetch.key))
    }

    /// Reads the cold rows ahead of the gather, into buffers of their own.
    pub(super) fn stage(&mut self, reader: &mut Reader, pool: &Pool) -> Result<()> {
        let mut fetches = std::mem::take(&mut self.fetches);
        for fetch in fetches.iter_mut().filter(|fetch| fetch.cold_bytes() > 0) {
            let (mut staged, width) = (pool.take(fetch.cold_bytes())?, fetch.table.row_bytes);
            let put =
                |at: usize, rows: &[u8]| staged[at * width..][..rows.len()].copy_from_slice(rows);
            self.reading(reader, |reader| fetch.read_cold(reader, None, put))?;
            fetch.staged = Some(staged);
        }
        self.fetches = fetches;
        Ok(())
    }

    /// Makes the fields. `reader` reads what was not staged.
    pub fn gather(
        &mut self,
        reader: &mut Reader,
        pool: &Pool,
        threads: Option<&ThreadPool>,
    ) -> Result<()> {
        let mut arrays = std::mem::take(&mut self.arrays);
        for fetch in std::mem::take(&mut self.fetches) {
            let (field, hot) = (self.field(&arrays, &fetch)?, fetch.hot_bytes());
            let mut data = pool.take(field.bytes())?;
            let out = field.fill(&mut data);
            let made = if fetch.staged.is_some() || fetch.cold_bytes() == 0 {
                let slots =
                    fetch.located.slots(fetch.rows.map_or(&[], |at| arrays[at].data.cast()));
                let rows = Rows { hot, cold: fetch.staged.as_deref().unwrap_or(&[]), slots };
                field.make(out, &field.whole(), rows, threads)
            } else if field.is_folded() {
                self.fold_in_slices(reader, &fetch, (&field, out), pool, threads)
            } else {
                self.reading(reader, |reader| fetch.read_in_place(reader, (&field, out), threads))
            };
            // Rows that changed under their mapping may well overflow a sum.
            fetch.hot.finish_copy(reader.io(), fetch.table.row_bytes).and(made)?;
            let (dtype, shape) =
                (fetch.table.decoded_dtype(), fetch.table.decoded_shape_of(field.rows() as u64));
            arrays.push(Array { key: fetch.key, dtype, shape, data });
        }
        self.arrays = arrays;
        Ok(())
    }

    /// Cold rows come in the disk's order, and must be added up in the order of sampling.
    fn fold_in_slices(
        &mut self,
        reader: &mut Reader,
        fetch: &Fetch,
        (field, out): (&Field, &mut [u8]),
        pool: &Pool,
        threads: Option<&ThreadPool>,
    ) -> Result<()> {
        let (all, first) = (fetch.located.slots(&[]), fetch.located.hot_rows);
        let mut buffer = pool.take(field.slice_bytes().min(fetch.cold_bytes()))?;
        let slices = match fetch.cold_bytes() <= buffer.len() {
            true => vec![field.whole()],
            false => field.slices(|at| all[at] >= first),
        };
        for slice in slices {
            let mut slots = Vec::new();
            self.reading(reader, |reader| {
                let is_packed;
                (slots, is_packed) = fetch.read_slice(reader, &slice, &mut buffer)?;
                Ok(is_packed)
            })?;
            let rows = Rows { hot: fetch.hot_bytes(), cold: &buffer, slots: &slots };
            field.make(out, &slice, rows, threads)?;
        }
        Ok(())
    }

    /// Adds it to a loader's `totals`, for a consumer that has waited for it `since` then.
    pub fn count_in(&self, totals: &mut Stats, since: Instant) {
        let (sampled, own) = (self.sampled_at.max(since), &self.stats);
        let read = self.read_at.max(sampled);
        totals.wait.sample += (sampled - since).as_secs_f64();
        totals.wait.read += (read - sampled).as_secs_f64();
        totals.wait.gather += read.elapsed().as_secs_f64();
        totals.batches += own.batches;
        totals.rows += own.rows;
        totals.misses += own.misses;
        totals.reads += own.reads;
        totals.bytes_read += own.bytes_read;
        totals.packed_batches += own.packed_batches;
        totals.backend = own.backend.or(totals.backend);
        if self.is_typical {
            // Sampling counts as far as it waited for the disk.
            let waited_s = (read - sampled).as_secs_f64()
                + (sampled - since).as_secs_f64().min(own.direct.waited_s);
            totals.direct.add(crate::plan::DirectReads {
                batches: 1,
                read_s: own.direct.read_s,
                waited_s,
            });
        }
    }
}
