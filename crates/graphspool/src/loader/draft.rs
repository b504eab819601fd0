//! A batch on its way through the pipeline: sampled, then read, then gathered.

use std::sync::Arc;
use std::time::Instant;

use rayon::ThreadPool;

use super::Stats;
use super::window::Window;
use crate::Result;
use crate::base::error::Kind;
use crate::io::{DataFile, Extent, Reader};
use crate::memory::{Buffer, Pool};
use crate::rows::{Located, Table, gather};
use crate::sample::Array;

/// Where cold rows lie together, in the order of the batch's own list of them.
pub enum Pack {
    None,
    /// They are all in a list of a window, unless packing it fails.
    Window {
        window: Arc<Window>,
        step: u64,
        lookup: usize,
    },
    /// Those past the end of the table are in a spool.
    Spool(Arc<DataFile>, Extent),
}

/// One field's rows.
pub struct Fetch {
    pub key: String,
    pub table: Arc<Table>,
    /// The sampled array that names the rows, if they are their own slots.
    pub rows: Option<String>,
    pub count: usize,
    pub located: Located,
    pub pack: Pack,
    pub staged: Option<Buffer>,
}

pub struct Draft {
    pub arrays: Vec<Array>,
    fetches: Vec<Fetch>,
    /// This batch's share of the loader's statistics.
    pub stats: Stats,
    pub sampled_at: Instant,
    pub read_at: Instant,
}

impl Fetch {
    /// Returns whether a pack served it.
    fn stage(&mut self, reader: &mut Reader, pool: &Pool) -> Result<bool> {
        let (table, cold) = (&self.table, &self.located.cold[..]);
        let (width, pack) = (table.row_bytes, std::mem::replace(&mut self.pack, Pack::None));
        if cold.is_empty() {
            return Ok(false);
        }
        let staged = self.staged.insert(pool.take(cold.len() * width)?);
        let mut direct = cold;
        match &pack {
            Pack::Window { window, step, lookup } => {
                if let Some((file, extent)) = window.pack(&reader.io().monitor, *step, *lookup)? {
                    match Table::read_extent_into(reader, file, extent, staged) {
                        Ok(()) => return Ok(true),
                        Err(e) if e.kind == Kind::Cancelled => return Err(e),
                        Err(e) => reader
                            .io()
                            .monitor
                            .warn(format!("{e} Its rows were read from the store.")),
                    }
                }
            }
            Pack::Spool(file, extent) => {
                direct = &cold[..cold.partition_point(|&row| row < table.rows())];
                Table::read_extent_into(reader, file, extent, &mut staged[direct.len() * width..])?;
            }
            Pack::None => {}
        }
        table.check_rows(direct)?;
        let task = reader.io().monitor.task(
            format!("reading {}", table.label),
            (direct.len() * width) as u64,
            "B",
        );
        table.read_sorted(reader, direct, |at, row| {
            staged[at * width..][..width].copy_from_slice(row);
            task.advance(width as u64)
        })?;
        Ok(direct.len() < cold.len())
    }
}

impl Draft {
    pub fn new(arrays: Vec<Array>, fetches: Vec<Fetch>) -> Self {
        let rows = fetches.iter().map(|fetch| fetch.count as u64).sum();
        let misses = fetches.iter().map(|fetch| fetch.located.misses).sum();
        let (stats, now) = (Stats { batches: 1, rows, misses, ..Stats::default() }, Instant::now());
        Self { arrays, fetches, stats, sampled_at: now, read_at: now }
    }

    /// Counts what `reader` has read since it stood at the given totals.
    pub fn count_reads(&mut self, reader: &Reader, (reads, bytes_read): (u64, u64)) {
        self.stats.reads += reader.reads - reads;
        self.stats.bytes_read += reader.bytes_read - bytes_read;
        self.stats.backend = reader.backend().or(self.stats.backend);
    }

    pub fn read(mut self, reader: &mut Reader, pool: &Pool) -> Result<Self> {
        let before = (reader.reads, reader.bytes_read);
        for fetch in &mut self.fetches {
            self.stats.packed_batches |= u64::from(fetch.stage(reader, pool)?);
        }
        self.count_reads(reader, before);
        self.read_at = Instant::now();
        Ok(self)
    }

    /// The size of the largest buffer that `gather` will take.
    pub fn largest_bytes(&self) -> usize {
        self.fetches.iter().map(|fetch| fetch.count * fetch.table.row_bytes).max().unwrap_or(0)
    }

    pub fn gather(mut self, pool: &Pool, threads: Option<&ThreadPool>) -> Result<Self> {
        for Fetch { key, table, rows, count, located, staged, .. } in
            std::mem::take(&mut self.fetches)
        {
            let slots = located.slots(rows.map_or(&[], |rows| Array::ids(&self.arrays, &rows)));
            let mut data = pool.take(count * table.row_bytes)?;
            gather(
                &mut data,
                table.row_bytes,
                slots,
                located.hot(),
                staged.as_deref().unwrap_or(&[]),
                threads,
            );
            self.arrays.push(Array {
                key,
                dtype: table.dtype,
                shape: table.shape_of(count as u64),
                data,
            });
        }
        Ok(self)
    }
}
