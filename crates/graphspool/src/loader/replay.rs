//! A loader that fetches its rows from a spool.

use std::sync::Arc;
use std::time::Instant;

use super::demand::{Depths, Sizes, spare_bytes};
use super::draft::{Draft, Fetch, Pack};
use super::pipeline::Job;
use super::{DeviceTier, Engine, Epoch, Pass, Stats};
use crate::Result;
use crate::fetch::{Place, Table, share_out};
use crate::io::Io;
use crate::sample::{Ticket, Workspace};
use crate::spool::{Column, Largest, Manifest, Spool};
use crate::sync::Mutex;

pub struct Replay {
    engine: Arc<Engine>,
    spool: Arc<Spool>,
    io: Io,
    stats: Arc<Mutex<Stats>>,
    /// Keeps two passes from placing the hot rows at once.
    placing: Mutex<()>,
    pub tiers: Arc<Vec<DeviceTier>>,
}

fn sizes(largest: Largest) -> Sizes {
    let Largest { record_bytes, rows_bytes, pack_bytes } = largest;
    Sizes {
        structure: record_bytes,
        workspace: record_bytes / 2,
        rows: rows_bytes,
        cold: pack_bytes,
    }
}

impl Replay {
    pub fn new(io: &Io, engine: Arc<Engine>, spool: Arc<Spool>, tier_bytes: u64) -> Result<Self> {
        Self::share(&engine, spool.manifest.largest, 1)?;
        Ok(Self {
            tiers: DeviceTier::of_spool(io, &spool, tier_bytes)?.into(),
            engine,
            spool,
            io: io.branch(),
            stats: Arc::default(),
            placing: Mutex::default(),
        })
    }

    /// The pipeline for such batches on each of `ranks` processes, and the bytes left for hot rows.
    pub(super) fn share(engine: &Engine, largest: Largest, ranks: u64) -> Result<(Depths, u64)> {
        let sizes = sizes(largest);
        let spare = spare_bytes(engine.memory_bytes, 0, ranks * sizes.least_bytes())?;
        let depths = Depths::new(sizes, spare / ranks, engine.threads(ranks)).staging(sizes);
        Ok((depths, engine.memory_bytes.saturating_sub(ranks * sizes.flight_bytes(&depths))))
    }

    /// Hot rows that the budget cannot hold are staged like a pack's, which leaves room for fewer.
    fn largest(&self, ranks: u64) -> Result<Largest> {
        let Manifest { largest: written, columns, .. } = &self.spool.manifest;
        let width = |of: &Column| (of.hot.bytes() / of.hot.rows().max(1)) as usize;
        let offers: Vec<_> = columns.iter().map(|of| (&of.tiers[..], width(of))).collect();
        (0..8).try_fold(*written, |largest, _| {
            let counts = share_out(&offers, Self::share(&self.engine, largest, ranks)?.1);
            let mut bytes = written.pack_bytes as f64;
            for (&(tiers, width), mut held) in offers.iter().zip(counts) {
                for tier in tiers {
                    bytes += tier.rows.saturating_sub(held) as f64 * tier.score * width as f64;
                    held = held.saturating_sub(tier.rows);
                }
            }
            Ok(Largest { pack_bytes: written.rows_bytes.min(bytes as u64), ..largest })
        })
    }

    pub fn io(&self) -> &Io {
        &self.io
    }

    pub fn stats(&self) -> Stats {
        self.stats.lock().clone()
    }

    /// Maps as much of each hot file as the budget holds. The rest of it is read as cold rows are.
    fn place(&self, io: &Io, room: u64) -> Result<Vec<Arc<Table>>> {
        let (_alone, columns) = (self.placing.lock(), &self.spool.manifest.columns);
        let table = |column: &Column| self.spool.catalog.table(io, &column.hot);
        let tables = columns.iter().map(table).collect::<Result<Vec<_>>>()?;
        let offers: Vec<_> = columns
            .iter()
            .zip(&tables)
            .map(|(of, table)| (&of.tiers[..], table.row_bytes))
            .collect();
        for (table, count) in
            tables.iter().zip(share_out(&offers, room)).filter(|(table, _)| table.bytes() > 0)
        {
            let share = self.engine.options.hot_fraction.unwrap_or(1.0);
            let count = count.min((table.rows() as f64 * share) as u64);
            let rows = table.map(io, &self.engine.scratch)?;
            table.mapped().expect("mapped above").hold(io, count * table.row_bytes as u64)?;
            table.set_place(Place::Hot { ranking: None, rows, count });
            // Reads of single rows are not checked, so these are now, once.
            if count < table.rows() && self.stats.lock().batches == 0 {
                let task = io.monitor.task(format!("checking {}", table.label), table.bytes(), "B");
                table.read_checked(&mut crate::io::Reader::new(io, 1 << 20), &task, |_| Ok(()))?;
            }
        }
        Ok(tables)
    }

    pub fn start(&self, io: &Io, pass: Pass) -> Result<Epoch> {
        let (started, largest) = (Instant::now(), self.largest(pass.shard.local_ranks)?);
        let (depths, room) = Self::share(&self.engine, largest, pass.shard.local_ranks)?;
        let tables = Arc::new((self.place(io, room)?, self.tiers.clone()));
        let (spool, pool) = (self.spool.clone(), self.engine.pool.clone());
        pool.set_limit(sizes(largest).buffer_bytes(&depths));
        self.stats.lock().wait.prepare += started.elapsed().as_secs_f64();
        let jobs = Arc::new(pass).tickets(spool.manifest.batches).map(move |(_, ticket)| {
            let (spool, tables, pool) = (spool.clone(), tables.clone(), pool.clone());
            Box::new(move |space: &mut Workspace| draft(&spool, &tables, &ticket, space, &pool))
                as Job
        });
        Epoch::start(&self.io, (depths, &self.engine.pool), jobs, self.stats.clone(), Arc::new(()))
    }
}

/// A slot counts through the hot file and on into the batch's pack, so it is located like a row.
fn draft(
    spool: &Spool,
    (tables, tiers): &(Vec<Arc<Table>>, Arc<Vec<DeviceTier>>),
    ticket: &Ticket,
    space: &mut Workspace,
    pool: &crate::memory::Pool,
) -> Result<Draft> {
    let mut arrays = spool.record(ticket, &mut space.reader, pool)?;
    let mut slots = arrays.split_off(spool.manifest.keys.len()).into_iter();
    let mut fetches = Vec::new();
    for (column, (table, of)) in tables.iter().zip(&spool.manifest.columns).enumerate() {
        for (key, slots) in slots.by_ref().take(of.keys.len()).enumerate() {
            let mut rows = slots.data.cast::<u64>();
            if let Some(tier) = tiers.iter().find(|tier| tier.serves(&slots.key)) {
                arrays.extend(tier.split(&slots.key, rows, pool)?);
                rows = arrays.last().expect("added above").data.cast();
            }
            let located = table.place().locate(rows, table.row_bytes, pool)?;
            let pack = spool.pack(space.reader.io(), ticket, column, key)?;
            let pack = pack.map_or(Pack::None, |(file, extent)| Pack::Spool(file, extent));
            let (table, count) = (table.clone(), rows.len());
            fetches.push(Fetch {
                key: slots.key,
                table,
                rows: None,
                count,
                located,
                pack,
                staged: None,
            });
        }
    }
    Ok(Draft::new(arrays, fetches))
}
