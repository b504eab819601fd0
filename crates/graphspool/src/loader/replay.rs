//! A loader that fetches its rows from a spool.

use std::sync::Arc;
use std::time::Instant;

use super::demand::{Depths, Sizes, spare_bytes};
use super::draft::{Draft, Fetch, Pack};
use super::pipeline::Job;
use super::pressure::Held;
use super::{DeviceTier, Engine, Epoch, Pass, Stats};
use crate::Result;
use crate::base::sync::Mutex;
use crate::io::Io;
use crate::rows::{Place, Table, share_out};
use crate::sample::{Ticket, Workspace};
use crate::spool::{Column, Largest, Manifest, Spool};

pub struct Replay {
    hot: Arc<HotRows>,
    io: Io,
    stats: Arc<Mutex<Stats>>,
    pub tiers: Arc<Vec<DeviceTier>>,
}

/// The spool's hot files, as far as they are resident.
struct HotRows {
    engine: Arc<Engine>,
    spool: Arc<Spool>,
    /// Its lock keeps two passes from placing them at once.
    tables: Mutex<Vec<Arc<Table>>>,
}

fn sizes(largest: Largest) -> Sizes {
    let Largest { record_bytes, rows_bytes, pack_bytes } = largest;
    Sizes {
        structure: record_bytes,
        workspace: record_bytes / 2,
        rows: rows_bytes,
        cold: pack_bytes,
        is_paged: false,
    }
}

impl Replay {
    pub fn new(io: &Io, engine: Arc<Engine>, spool: Arc<Spool>, tier_bytes: u64) -> Result<Self> {
        Self::share(&engine, spool.manifest.largest, 1)?;
        let tiers = DeviceTier::of_spool(io, &spool, tier_bytes)?.into();
        let hot = Arc::new(HotRows { engine, spool, tables: Mutex::default() });
        Ok(Self { hot, io: io.branch(), stats: Arc::default(), tiers })
    }

    /// The pipeline for such batches on each of `ranks` processes, and the bytes left for hot rows.
    pub(super) fn share(engine: &Engine, largest: Largest, ranks: u64) -> Result<(Depths, u64)> {
        let sizes = sizes(largest);
        let spare = spare_bytes(engine.memory_bytes, 0, ranks * sizes.least_bytes())?;
        let depths = Depths::new(sizes, spare / ranks, engine.threads(ranks)).staging(sizes);
        Ok((depths, engine.memory_bytes.saturating_sub(ranks * sizes.flight_bytes(&depths))))
    }

    pub fn io(&self) -> &Io {
        &self.io
    }

    pub fn stats(&self) -> Stats {
        self.stats.lock().clone()
    }

    pub fn start(&self, io: &Io, pass: Pass) -> Result<Epoch> {
        let (started, hot, ranks) = (Instant::now(), self.hot.clone(), pass.shard.local_ranks);
        let (engine, mut placed) = (&self.hot.engine, self.hot.tables.lock());
        engine.pressure.lock().review(engine);
        let depths = hot.arrange(io, &mut placed, ranks)?;
        let tables = Arc::new((placed.clone(), self.tiers.clone()));
        let mapped = placed.clone();
        drop(placed);
        self.stats.lock().wait.prepare += started.elapsed().as_secs_f64();
        let jobs = Arc::new(pass).tickets(hot.spool.manifest.batches).map(move |(_, ticket)| {
            let (hot, tables) = (hot.clone(), tables.clone());
            Box::new(move |space: &mut Workspace| {
                hot.watch(space.reader.io(), ranks)?;
                draft(&hot.spool, &tables, &ticket, space, &hot.engine.pool)
            }) as Job
        });
        Epoch::start(
            &self.io,
            (depths, &engine.pool),
            jobs,
            self.stats.clone(),
            Arc::new(()),
            mapped,
        )
    }
}

impl HotRows {
    /// The largest batch, its pipeline, and how many rows of each hot file fit beside that. Those
    /// that do not are staged like a pack's, which leaves room for fewer still.
    fn divide(&self, ranks: u64) -> Result<(Largest, Depths, Vec<u64>)> {
        let (engine, Manifest { largest: written, columns, .. }) =
            (&*self.engine, &self.spool.manifest);
        let lost = engine.memory_bytes - engine.pressure.lock().memory_bytes(engine);
        let width = |of: &Column| (of.hot.bytes() / of.hot.rows().max(1)) as usize;
        let offers: Vec<_> = columns.iter().map(|of| (&of.tiers[..], width(of))).collect();
        let share = |largest| {
            let (depths, room) = Replay::share(engine, largest, ranks)?;
            Ok::<_, crate::Error>((largest, depths, share_out(&offers, room.saturating_sub(lost))))
        };
        (0..8).try_fold(share(*written)?, |(largest, depths, counts), _| {
            let mut bytes = written.pack_bytes as f64;
            for (&(tiers, width), mut held) in offers.iter().zip(counts.iter().copied()) {
                for tier in tiers {
                    bytes += tier.rows.saturating_sub(held) as f64 * tier.score * width as f64;
                    held = held.saturating_sub(tier.rows);
                }
            }
            let pack_bytes = written.rows_bytes.min(bytes as u64);
            // A shortage is no reason to refuse what the budget itself allows.
            share(Largest { pack_bytes, ..largest })
                .or_else(|e| if lost > 0 { Ok((largest, depths, counts)) } else { Err(e) })
        })
    }

    /// Maps as much of each hot file as the budget holds. The rest of it is read as cold rows are.
    fn arrange(&self, io: &Io, tables: &mut Vec<Arc<Table>>, ranks: u64) -> Result<Depths> {
        let (engine, Spool { catalog, manifest, .. }) = (&*self.engine, &*self.spool);
        let (largest, depths, counts) = self.divide(ranks)?;
        *tables =
            manifest.columns.iter().map(|of| catalog.table(io, &of.hot)).collect::<Result<_>>()?;
        for (table, count) in tables.iter().zip(counts).filter(|(table, _)| table.bytes() > 0) {
            let share = engine.options.hot_fraction.unwrap_or(1.0);
            let most = (table.rows() as f64 * share) as u64;
            if count < most {
                engine.pressure.lock().warn_if_short(engine, io);
            }
            let count = count.min(most);
            let rows = table.map(io, &engine.scratch)?;
            table.mapped().expect("mapped above").hold(io, count * table.row_bytes as u64)?;
            table.set_place(Place::Hot { ranking: None, rows, count });
            if count < table.rows() {
                catalog.add_checksums(io, table)?;
            }
        }
        let (pool_bytes, flight_bytes) =
            (sizes(largest).buffer_bytes(&depths), sizes(largest).flight_bytes(&depths));
        engine.pool.set_limit(pool_bytes);
        let resident: u64 = tables.iter().map(|table| table.resident_bytes()).sum();
        let (bytes, working_bytes) =
            (resident + ranks * flight_bytes, ranks * (flight_bytes - pool_bytes));
        engine.pressure.lock().arranged(Held {
            bytes,
            working_bytes,
            ranks,
            batches: depths.batches(),
        });
        Ok(depths)
    }

    fn watch(&self, io: &Io, ranks: u64) -> Result<()> {
        let Some(mut tables) = self.tables.try_lock() else { return Ok(()) };
        let mapped = || tables.iter().filter_map(|table| table.mapped()).collect();
        let must_change = self.engine.pressure.lock().check(&self.engine, mapped);
        if must_change { self.arrange(io, &mut tables, ranks).map(drop) } else { Ok(()) }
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
