//! The split of the budget: topology and batches in flight first, and all the rest to rows.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use serde::Serialize;

use super::Engine;
use super::demand::{Demand, Depths, Sizes, spare_bytes, topology_bytes};
use crate::Result;
use crate::error::Kind;
use crate::fetch::{HotFile, Place, Ranking, Table, share_out};
use crate::io::Io;
use crate::sample::Space;
use crate::store::fingerprint;

/// A row this narrow is hardly larger than its rank, so its column is resident whole or not at all.
const NARROW_BYTES: usize = 8;
/// After this long without a batch, other file traffic may have evicted what was resident.
const IDLE: Duration = Duration::from_secs(5);

/// Held by a running pipeline, whose buffers count for as long as it is.
pub struct Lease {
    demand: Arc<Demand>,
    pub depths: Depths,
    pub split: Split,
    last_use: Arc<crate::sync::Mutex<Instant>>,
}

impl Drop for Lease {
    fn drop(&mut self) {
        *self.last_use.lock() = Instant::now();
    }
}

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
    last_use: Arc<crate::sync::Mutex<Instant>>,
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
            last_use: Arc::new(Instant::now().into()),
        }
    }
}

/// A column, and how many of its rows are to be resident.
#[derive(Clone)]
struct Column {
    table: Arc<Table>,
    space: Option<Space>,
    ranking: Option<Arc<Ranking>>,
    count: u64,
}

impl Column {
    fn is_whole(&self) -> bool {
        self.count == self.table.rows()
    }

    fn hits(&self, rows: &[u64]) -> usize {
        match &self.ranking {
            _ if self.is_whole() => rows.len(),
            Some(ranking) => {
                let ranks = ranking.ranks();
                rows.iter().filter(|&&row| u64::from(ranks[row as usize]) < self.count).count()
            }
            None => 0,
        }
    }
}

/// The pipelines that the budget must hold, on each of `ranks` processes.
struct Flights<'a> {
    demands: Vec<(&'a Demand, Depths)>,
    ranks: u64,
}

impl Flights<'_> {
    fn sizes(&self, columns: &[Column]) -> impl Iterator<Item = (Sizes, Depths)> {
        let hits = |table: &Arc<Table>, rows: &[u64]| {
            columns.iter().find(|of| Arc::ptr_eq(&of.table, table)).map_or(0, |of| of.hits(rows))
        };
        self.demands.iter().map(move |(demand, depths)| {
            let sizes = demand.sizes_with(&demand.misses(hits));
            (sizes, depths.staging(sizes))
        })
    }

    fn bytes(&self, columns: &[Column]) -> u64 {
        self.ranks
            * self.sizes(columns).map(|(sizes, depths)| sizes.flight_bytes(&depths)).sum::<u64>()
    }

    /// Shares `room` between these pipelines and the ranked columns. More hot rows mean fewer
    /// staged ones, so each round has a little more to give than the last.
    fn fill(&self, columns: &mut [Column], room: u64, fraction: f64) {
        for _ in 0..4 {
            let left = room.saturating_sub(self.bytes(columns));
            let mut ranked: Vec<&mut Column> =
                columns.iter_mut().filter(|of| of.ranking.is_some()).collect();
            let offers = ranked
                .iter()
                .filter_map(|of| Some((&of.ranking.as_ref()?.tiers[..], of.table.row_bytes)));
            let counts = share_out(&offers.collect::<Vec<_>>(), left);
            for (column, count) in ranked.iter_mut().zip(counts) {
                column.count = count.min((column.table.rows() as f64 * fraction) as u64);
            }
        }
    }
}

impl Residency {
    pub fn register(&mut self, demand: &Arc<Demand>) {
        self.demands.retain(|demand| demand.strong_count() > 0);
        self.demands.push(Arc::downgrade(demand));
    }

    /// Makes room for a pipeline of `demand` on each of `ranks` processes, and fills the rest.
    pub fn admit(
        &mut self,
        engine: &Engine,
        io: &Io,
        demand: &Arc<Demand>,
        ranks: u64,
    ) -> Result<Arc<Lease>> {
        let live: Vec<Arc<Demand>> = self.demands.iter().filter_map(Weak::upgrade).collect();
        self.leases.retain(|lease| lease.strong_count() > 0);
        let running: Vec<Arc<Lease>> = self.leases.iter().filter_map(Weak::upgrade).collect();
        let (memory_bytes, topology_bytes) =
            (engine.memory_bytes, topology_bytes(live.iter().map(|d| &**d)));
        let mut demands: Vec<_> =
            running.iter().map(|lease| (&*lease.demand, lease.depths)).collect();
        let others: u64 = demands.iter().map(|(of, _)| of.sizes.least_bytes()).sum();
        let spare = spare_bytes(
            memory_bytes,
            topology_bytes,
            ranks * (others + demand.sizes.least_bytes()),
        )?;
        let depths_of = |of: &Demand| Depths::new(of.sizes, spare / ranks, engine.threads(ranks));
        demands.push((demand, depths_of(demand)));
        let flights = Flights { demands, ranks };
        if running.is_empty() && self.last_use.lock().elapsed() > IDLE {
            self.doubt(demand);
        }
        demand
            .source
            .pinned()
            .0
            .iter()
            .try_for_each(|table| table.pin(io, &engine.scratch).map(drop))?;

        let mut columns: Vec<Column> = Vec::new();
        // A file that has changed stops only the loaders that read it.
        demand.columns().iter().try_for_each(|(table, _)| table.check_unchanged())?;
        let wanted = live.iter().flat_map(|demand| demand.columns());
        for (table, space) in wanted.filter(|(table, _)| table.check_unchanged().is_ok()) {
            match columns.iter_mut().find(|known| Arc::ptr_eq(&known.table, &table)) {
                Some(known) => known.space = known.space.or(space),
                None => columns.push(Column { count: table.rows(), table, space, ranking: None }),
            }
        }
        let resident = |columns: &[Column]| {
            columns.iter().map(|of| of.count * of.table.row_bytes as u64).sum::<u64>()
        };
        let (mut room, fraction) =
            (memory_bytes - topology_bytes, engine.options.hot_fraction.unwrap_or(1.0));
        let mut file_rows = Vec::new();
        if fraction < 1.0 || resident(&columns) + flights.bytes(&columns) > room {
            columns.iter_mut().for_each(|column| column.count = 0);
            let mut free = room.saturating_sub(flights.bytes(&columns));
            let before = free;
            self.choose_whole(&mut columns, &mut free, fraction);
            let ranker = self.rank(engine, io, &live, &mut columns, (&mut free, room))?;
            room -= before - free;
            // Hot files are sized for the loader that ranks them, so that a turn of another
            // loader only maps less of them.
            let mut own = columns.clone();
            let alone = ranker.map(|ranker| (ranker, depths_of(ranker)));
            Flights { demands: alone.into_iter().collect(), ranks }.fill(&mut own, room, fraction);
            flights.fill(&mut columns, room, fraction);
            columns
                .iter_mut()
                .zip(&own)
                .for_each(|(column, own)| column.count = column.count.min(own.count));
            file_rows = own.iter().map(|column| column.count).collect();
        }
        let sizes: Vec<_> = flights.sizes(&columns).collect();
        engine.pool.set_limit(sizes.iter().map(|(sizes, depths)| sizes.buffer_bytes(depths)).sum());
        let (own_sizes, depths) = *sizes.last().expect("this pipeline is among them");
        // Its batch buffers are free until it starts, so the sweep may use as much.
        self.place(
            engine,
            io,
            &columns,
            &file_rows,
            depths.sweep_bytes + own_sizes.rows.min(128 << 20),
        )?;

        let resident_bytes = columns
            .iter()
            .map(|of| of.table.place().resident_rows(of.table.rows()) * of.table.row_bytes as u64);
        let split = Split {
            memory_bytes,
            topology_bytes,
            flight_bytes: flights.bytes(&columns),
            resident_bytes: resident_bytes.sum(),
        };
        let lease = Arc::new(Lease {
            demand: demand.clone(),
            depths,
            split,
            last_use: self.last_use.clone(),
        });
        self.leases.push(Arc::downgrade(&lease));
        Ok(lease)
    }

    /// Gives up the resident rows and idle buffers, for work that needs the budget itself.
    pub fn vacate(&mut self, engine: &Engine, io: &Io) -> Result<()> {
        engine.pool.set_limit(0);
        self.rankings.clear();
        self.place(engine, io, &[], &[], 0)
    }

    fn doubt(&self, demand: &Demand) {
        let mapped =
            self.placed.iter().chain(demand.source.pinned().0).filter_map(|table| table.mapped());
        mapped
            .chain(self.hot_files.values().map(|file| file.resident.clone()))
            .for_each(|map| map.doubt());
    }

    /// Keeps small columns whole, smallest first.
    fn choose_whole(&self, columns: &mut [Column], free: &mut u64, fraction: f64) {
        columns.sort_by_key(|column| column.table.bytes());
        for column in columns {
            if column.table.row_bytes <= NARROW_BYTES || column.table.rows() > Ranking::MAX_ROWS {
                column.space = None;
            }
            let share = if column.space.is_some() { 8 } else { 2 };
            if fraction >= 1.0 && column.table.bytes() <= *free / share {
                column.count = column.table.rows();
                *free -= column.table.bytes();
            }
        }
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
            let users = live
                .iter()
                .filter(|demand| demand.lookups.iter().any(|of| of.space == Some(space)));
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
                        let key = fingerprint(&(column.table.owner(), space));
                        let score = || source.scores(io, space);
                        match Ranking::obtain(io, &engine.scratch, &key, (rows, seeds), score) {
                            Err(e) if [Kind::Io, Kind::Missing].contains(&e.kind) => {
                                Ranking::new(score()?, seeds)
                            }
                            result => result?,
                        }
                        .into()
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
        columns: &[Column],
        file_rows: &[u64],
        sweep_bytes: u64,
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
                    self.hold_hot(engine, io, (column, ranking), file_rows[at], sweep_bytes)
                }
                _ => table.pin(io, &engine.scratch).map(Place::Whole),
            };
            match place {
                Err(e) if [Kind::Io, Kind::Missing].contains(&e.kind) => {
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
        file_rows: u64,
        sweep_bytes: u64,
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
            let file = HotFile::obtain(io, &engine.scratch, (table, ranking), counts, sweep_bytes)?;
            self.hot_files.insert(key.into(), file);
        }
        self.hot_files[key].hold(io, column.count)
    }
}
