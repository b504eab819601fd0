//! The split of the budget: topology and batches in flight first, and all the rest to rows.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use serde::Serialize;

use super::Engine;
use super::demand::{Demand, Depths, spare_bytes, topology_bytes};
use super::pressure::Held;
use super::shares::{Column, Flights, choose_whole};
use crate::Result;
use crate::io::{Extent, Io};
use crate::rows::{HotFile, HotJob, Place, Ranking, Resident, Table};
use crate::sample::Space;

/// After this long without a batch, other file traffic may have evicted what was resident.
const IDLE: Duration = Duration::from_secs(5);

/// Is offered the sweep that fills the largest hot file, once all else is in place.
pub type Passenger<'a> = &'a dyn Fn(Depths, &HotJob) -> Result<Option<Vec<Extent>>>;
pub const NO_PASSENGER: Passenger = &|_, _| Ok(None);

/// Held by a running pipeline, whose buffers count for as long as it is.
pub struct Lease {
    demand: Arc<Demand>,
    pub depths: Depths,
    pub split: Split,
    ranks: u64,
    last_use: Arc<crate::base::sync::Mutex<Instant>>,
}

impl Drop for Lease {
    fn drop(&mut self) {
        *self.last_use.lock() = Instant::now();
    }
}

type Share<'a> = &'a dyn Fn(&HotJob) -> Result<Option<Vec<Extent>>>;

#[derive(Clone, Copy, Default, Serialize)]
pub struct Split {
    pub memory_bytes: u64,
    pub topology_bytes: u64,
    pub flight_bytes: u64,
    pub resident_bytes: u64,
}

pub struct Residency {
    demands: Vec<Weak<Demand>>,
    leases: Vec<Weak<Lease>>,
    placed: Vec<Arc<Table>>,
    rankings: HashMap<Space, Arc<Ranking>>,
    hot_files: HashMap<String, HotFile>,
    /// Once scratch has refused a column, no more is asked of it for that one.
    refused: Vec<String>,
    /// What the budget has beyond the least that the pipelines need.
    spare_bytes: u64,
    last_use: Arc<crate::base::sync::Mutex<Instant>>,
}

impl Default for Residency {
    fn default() -> Self {
        let (demands, leases, placed, rankings, hot_files, refused) = Default::default();
        Self {
            demands,
            leases,
            placed,
            rankings,
            hot_files,
            refused,
            spare_bytes: 0,
            last_use: Arc::new(Instant::now().into()),
        }
    }
}

impl Residency {
    /// Refuses a loader that does not fit beside the topology of those that there are.
    pub fn register(&mut self, engine: &Engine, demand: &Arc<Demand>) -> Result<()> {
        self.demands.retain(|demand| demand.strong_count() > 0);
        let live: Vec<Arc<Demand>> = self.demands.iter().filter_map(Weak::upgrade).collect();
        let topology_bytes = topology_bytes(live.iter().chain([demand]).map(|of| &**of));
        spare_bytes(engine.memory_bytes, topology_bytes, demand.sizes.least_bytes())?;
        self.demands.push(Arc::downgrade(demand));
        Ok(())
    }

    /// Makes room for a pipeline of `demand` on each of `ranks` processes, and fills the rest.
    pub fn admit(
        &mut self,
        engine: &Engine,
        io: &Io,
        (demand, ranks): (&Arc<Demand>, u64),
        passenger: Passenger,
    ) -> Result<Arc<Lease>> {
        let live: Vec<Arc<Demand>> = self.demands.iter().filter_map(Weak::upgrade).collect();
        self.leases.retain(|lease| lease.strong_count() > 0);
        let running: Vec<Arc<Lease>> = self.leases.iter().filter_map(Weak::upgrade).collect();
        let mut demands: Vec<_> =
            running.iter().map(|lease| (&*lease.demand, lease.depths)).collect();
        let others: u64 = demands.iter().map(|(of, _)| of.sizes.least_bytes()).sum();
        let spare = spare_bytes(
            engine.memory_bytes,
            topology_bytes(live.iter().map(|d| &**d)),
            ranks * (others + demand.sizes.least_bytes()),
        )?;
        self.spare_bytes = spare;
        demands.push((demand, self.depths(engine, demand, ranks)));
        if running.is_empty() && self.last_use.lock().elapsed() > IDLE {
            self.mapped([&**demand].into_iter()).iter().for_each(|map| map.doubt());
        }
        // A file that has changed stops only the loaders that read it.
        demand.columns().iter().try_for_each(|(table, _)| table.check_unchanged(io))?;
        engine.pressure.lock().review(engine);
        let (split, depths) = self.arrange(engine, io, &Flights { demands, ranks }, passenger)?;
        let (demand, last_use) = (demand.clone(), self.last_use.clone());
        let lease = Arc::new(Lease { demand, depths, split, ranks, last_use });
        self.leases.push(Arc::downgrade(&lease));
        Ok(lease)
    }

    /// Answers a shortage of memory, or evictions, while passes run.
    pub fn watch(&mut self, engine: &Engine, io: &Io) -> Result<()> {
        let running: Vec<Arc<Lease>> = self.leases.iter().filter_map(Weak::upgrade).collect();
        let mapped = || self.mapped(running.iter().map(|lease| &*lease.demand));
        let must_change = engine.pressure.lock().check(engine, mapped);
        if let Some(ranks) = running.last().filter(|_| must_change).map(|lease| lease.ranks) {
            let demands = running.iter().map(|lease| (&*lease.demand, lease.depths)).collect();
            self.arrange(engine, io, &Flights { demands, ranks }, NO_PASSENGER)?;
        }
        Ok(())
    }

    fn depths(&self, engine: &Engine, demand: &Demand, ranks: u64) -> Depths {
        Depths::new(demand.sizes, self.spare_bytes / ranks, engine.threads(ranks))
    }

    /// Fills what the topology and `flights` leave. Returns the depths of the last of those too.
    fn arrange(
        &mut self,
        engine: &Engine,
        io: &Io,
        flights: &Flights,
        passenger: Passenger,
    ) -> Result<(Split, Depths)> {
        let live: Vec<Arc<Demand>> = self.demands.iter().filter_map(Weak::upgrade).collect();
        let (memory_bytes, ranks) = (engine.pressure.lock().memory_bytes(engine), flights.ranks);
        let topology_bytes = topology_bytes(live.iter().map(|demand| &**demand));
        let mut pinned = flights.demands.iter().flat_map(|(demand, _)| demand.source.pinned().0);
        pinned.try_for_each(|table| table.pin(io, &engine.scratch).map(drop))?;
        let mut columns: Vec<Column> = Vec::new();
        let wanted = live.iter().flat_map(|demand| demand.columns());
        for (table, space) in wanted.filter(|(table, _)| table.check_unchanged(io).is_ok()) {
            match columns.iter_mut().find(|known| Arc::ptr_eq(&known.table, &table)) {
                Some(known) => known.space = known.space.or(space),
                None => columns.push(Column { count: table.rows(), table, space, ranking: None }),
            }
        }
        let resident = |columns: &[Column]| {
            columns.iter().map(|of| of.count * of.table.row_bytes as u64).sum::<u64>()
        };
        let (mut room, fraction) = (
            memory_bytes.saturating_sub(topology_bytes),
            engine.options.hot_fraction.unwrap_or(1.0),
        );
        let mut file_rows = Vec::new();
        let is_short = resident(&columns) + flights.bytes(&columns) > room;
        if is_short {
            engine.pressure.lock().warn_if_short(engine, io);
        }
        if fraction < 1.0 || is_short {
            columns.iter_mut().for_each(|column| column.count = 0);
            let mut free = room.saturating_sub(flights.bytes(&columns));
            let before = free;
            choose_whole(&mut columns, &mut free, fraction);
            let ranker = self.rank(engine, io, &live, &mut columns, (&mut free, room))?;
            room -= before - free;
            // Hot files are sized for the loader that ranks them, so that a turn of another
            // loader only maps less of them.
            let mut own = columns.clone();
            let alone = ranker.map(|ranker| (ranker, self.depths(engine, ranker, ranks)));
            Flights { demands: alone.into_iter().collect(), ranks }.fill(&mut own, room, fraction);
            flights.fill(&mut columns, room, fraction);
            columns
                .iter_mut()
                .zip(&own)
                .for_each(|(column, own)| column.count = column.count.min(own.count));
            file_rows = own.iter().map(|column| column.count).collect();
        }
        let sizes: Vec<_> = flights.sizes(&columns).collect();
        let pool_bytes = sizes.iter().map(|(sizes, depths)| sizes.buffer_bytes(depths)).sum();
        engine.pool.set_limit(pool_bytes);
        let (own_sizes, depths) = *sizes.last().expect("this pipeline is among them");
        // Its batch buffers are free until it starts, so the sweep may use as much.
        self.place(
            engine,
            io,
            (&columns, &file_rows),
            depths.sweep_bytes + own_sizes.rows.min(128 << 20),
            &|job| passenger(depths, job),
        )?;

        let resident_bytes = columns.iter().map(|of| of.table.resident_bytes()).sum();
        let flight_bytes = flights.bytes(&columns);
        let ranks_bytes: usize = self.rankings.values().map(|of| size_of_val(of.ranks())).sum();
        engine.pressure.lock().arranged(Held {
            bytes: topology_bytes + flight_bytes + resident_bytes + ranks_bytes as u64,
            working_bytes: flight_bytes - ranks * pool_bytes,
            ranks,
            batches: sizes.iter().map(|(_, depths)| depths.batches()).sum(),
        });
        Ok((Split { memory_bytes, topology_bytes, flight_bytes, resident_bytes }, depths))
    }

    /// Gives up the resident rows and idle buffers, for work that needs the budget itself.
    pub fn vacate(&mut self, engine: &Engine, io: &Io) -> Result<()> {
        engine.pool.set_limit(0);
        self.rankings.clear();
        self.place(engine, io, (&[], &[]), 0, &|_| Ok(None))
    }

    /// The resident rows, and the topology of `demands`.
    fn mapped<'a>(&'a self, demands: impl Iterator<Item = &'a Demand>) -> Vec<Arc<Resident>> {
        let pinned = demands.flat_map(|demand| demand.source.pinned().0);
        let tables = Table::distinct(self.placed.iter().chain(pinned));
        let hot = self.hot_files.values().map(|file| file.resident.clone());
        tables.iter().filter_map(|table| table.mapped()).chain(hot).collect()
    }

    /// Gives a ranking to each column that can use one, and returns the loader with most seeds.
    fn rank<'a>(
        &mut self,
        engine: &Engine,
        io: &Io,
        live: &'a [Arc<Demand>],
        columns: &mut [Column],
        (free, room): (&mut u64, u64),
    ) -> Result<Option<&'a Demand>> {
        let claim =
            |demand: &&'a Arc<Demand>| (demand.source.chosen_seeds(), demand.source.batches());
        let mut rankings = HashMap::new();
        for column in columns.iter_mut().filter(|column| !column.is_whole()) {
            let (Some(space), rows) = (column.space, column.table.rows()) else { continue };
            let uses =
                |demand: &&Arc<Demand>| demand.columns().iter().any(|of| of.1 == Some(space));
            let users = live.iter().filter(uses);
            let source = &users.rev().max_by_key(claim).expect("a column has a user").source;
            if !rankings.contains_key(&space)
                && 4 * rows <= *free / 2
                && source.score_bytes(space) <= room
            {
                let seeds = source.chosen_seeds();
                let ranking = match self.rankings.get(&space).filter(|known| known.seeds >= seeds) {
                    Some(known) => known.clone(),
                    None => {
                        // Scoring takes the memory of the hot rows, which it will reorder anyway.
                        self.hot_files.values().try_for_each(|file| file.resident.hold(io, 0))?;
                        let key = (column.table.owner(), space);
                        let score = || source.scores(io, space);
                        Ranking::obtain(io, &engine.scratch, key, (rows, seeds), score)?.into()
                    }
                };
                *free -= 4 * rows;
                rankings.insert(space, ranking);
            }
            column.ranking = rankings.get(&space).cloned();
        }
        self.rankings = rankings;
        Ok(live.iter().rev().max_by_key(claim).map(|demand| &**demand))
    }

    fn place(
        &mut self,
        engine: &Engine,
        io: &Io,
        (columns, file_rows): (&[Column], &[u64]),
        sweep_bytes: u64,
        share: Share,
    ) -> Result<()> {
        // Shrink first, so that growing stays within the budget.
        let find = |table: &Arc<Table>| columns.iter().find(|of| Arc::ptr_eq(&of.table, table));
        for table in
            std::mem::replace(&mut self.placed, columns.iter().map(|of| of.table.clone()).collect())
        {
            let partial = find(&table).filter(|of| of.count > 0 && !of.is_whole());
            match (self.hot_files.get(table.key()), partial) {
                (Some(file), Some(column))
                    if file.ranking.id == column.ranking.as_ref().map_or("", |r| &r.id) =>
                {
                    table.set_place(file.hold(io, column.count.min(table.place().key().1))?);
                }
                (None, None) if find(&table).is_some_and(Column::is_whole) => {}
                _ => {
                    self.release(io, &table)?;
                }
            }
        }
        for (at, column) in columns.iter().enumerate() {
            let table = &column.table;
            if !column.is_whole() {
                table.set_rates(engine.rates(io, table)?);
            }
            if column.count == 0 || self.refused.iter().any(|key| key == table.key()) {
                continue;
            }
            let place = match &column.ranking {
                Some(ranking) if !column.is_whole() => {
                    let share: Share = if at + 1 == columns.len() { share } else { &|_| Ok(None) };
                    self.hold_hot(
                        engine,
                        io,
                        (column, ranking),
                        (file_rows[at], sweep_bytes),
                        share,
                    )
                }
                _ => table.pin(io, &engine.scratch).map(Place::Whole),
            };
            match place {
                Err(e) if e.is_of_scratch() => {
                    io.monitor.warn(format!(
                        "{e} Until then, all rows of {} are read from disk.",
                        table.label
                    ));
                    self.refused.push(table.key().into());
                }
                place => table.set_place(place?),
            }
        }
        Ok(())
    }

    /// A window may still refer to the hot file, so dropping it would not free its pages.
    fn release(&mut self, io: &Io, table: &Table) -> Result<()> {
        table.set_place(Place::Cold);
        self.hot_files.remove(table.key()).map_or(Ok(()), |file| file.resident.hold(io, 0))
    }

    fn hold_hot(
        &mut self,
        engine: &Engine,
        io: &Io,
        (column, ranking): (&Column, &Arc<Ranking>),
        (file_rows, sweep_bytes): (u64, u64),
        share: Share,
    ) -> Result<Place> {
        let (table, key) = (&column.table, column.table.key());
        let serves = |rows| self.hot_files.get(key).is_some_and(|file| file.serves(ranking, rows));
        // Half of scratch is left for windows and indexes.
        let file_rows = match serves(file_rows) {
            true => file_rows,
            false => file_rows.min(engine.scratch.limit_bytes()? / 2 / table.row_bytes as u64),
        };
        if !serves(file_rows) {
            self.release(io, table)?;
            engine.warn_of_scratch_in_memory(io);
            let counts = (file_rows, column.count);
            let file =
                HotFile::obtain(io, &engine.scratch, (table, ranking), counts, sweep_bytes, share)?;
            self.hot_files.insert(key.into(), file);
        }
        self.hot_files[key].hold(io, column.count)
    }
}
