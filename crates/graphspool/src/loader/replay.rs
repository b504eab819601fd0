//! A loader that fetches its rows from a spool.

use std::sync::Arc;
use std::time::Instant;

use super::warm_up::WarmUp;
use super::{DeviceRows, Engine};
use crate::Result;
use crate::base::sync::Mutex;
use crate::budget::Sizes;
use crate::io::Io;
use crate::pipeline::{Draft, Epoch, Fetch, Job, Pack};
use crate::plan::{Column, Demand, Pass, Plan, Stats};
use crate::rows::{Located, Table};
use crate::sample::{Ticket, Workspace};
use crate::spool::{self, Largest, Spool};

pub struct Replay {
    shared: Arc<Shared>,
    demand: Arc<Demand>,
    io: Io,
    stats: Arc<Mutex<Stats>>,
}

struct Shared {
    engine: Arc<Engine>,
    spool: Arc<Spool>,
    /// The hot file of each column.
    tables: Vec<Arc<Table>>,
    device_rows: Arc<Vec<DeviceRows>>,
}

fn sizes(Largest { record_bytes, rows_bytes, pack_bytes, slice_bytes }: Largest) -> Sizes {
    let (structure, workspace) = (record_bytes, record_bytes / 2);
    Sizes {
        structure,
        workspace,
        rows: rows_bytes,
        slice: slice_bytes,
        cold: pack_bytes,
        has_files: true,
        is_paged: false,
    }
}

impl Replay {
    pub fn new(io: &Io, engine: Arc<Engine>, spool: Arc<Spool>, device_bytes: u64) -> Result<Self> {
        let written = &spool.manifest.columns;
        let tables = written
            .iter()
            .map(|of| spool.catalog.table(io, &of.hot))
            .collect::<Result<Vec<_>>>()?;
        let column = |(table, of): (&Arc<Table>, &spool::Column)| {
            let reads =
                of.tiers.iter().map(|tier| tier.rows as f64 * tier.score).sum::<f64>() as u64;
            Column {
                table: table.clone(),
                space: None,
                tiers: Some(of.tiers.clone()),
                reads,
                trial: Default::default(),
            }
        };
        let demand = Arc::new(Demand {
            source: spool.clone(),
            lookups: Vec::new(),
            columns: tables
                .iter()
                .zip(written)
                .filter(|(table, _)| table.bytes() > 0)
                .map(column)
                .collect(),
            trial_edges: Vec::new(),
            sizes: sizes(spool.manifest.largest),
            record_bytes: 0,
            sample_s: 0.0,
            plan: Some(Plan::Direct),
        });
        let device_rows = DeviceRows::of_spool(io, &spool, device_bytes)?.into();
        engine.register(io, &demand, demand.sizes.cold)?;
        let shared = Arc::new(Shared { engine, spool, tables, device_rows });
        Ok(Self { shared, demand, io: io.branch(), stats: Arc::default() })
    }

    /// The bytes of hot rows that a replay of such batches on each of `ranks` processes can hold.
    pub(super) fn hot_room(engine: &Engine, largest: Largest, ranks: u64) -> u64 {
        let (sizes, memory_bytes) = (sizes(largest), engine.memory_bytes);
        let wanted =
            engine.wanted(sizes, memory_bytes.saturating_sub(ranks * sizes.least_bytes()), ranks);
        let room = memory_bytes.saturating_sub(ranks * sizes.flight_bytes(&wanted));
        room - room / 64
    }

    pub fn io(&self) -> &Io {
        &self.io
    }

    pub fn stats(&self) -> Stats {
        self.stats.lock().clone()
    }

    pub fn device_rows(&self) -> &Arc<Vec<DeviceRows>> {
        &self.shared.device_rows
    }

    pub fn start(&self, io: &Io, pass: Pass) -> Result<Epoch> {
        let (started, shared, ranks) =
            (Instant::now(), self.shared.clone(), pass.shard.local_ranks);
        let engine = &self.shared.engine;
        let (flight, targets) =
            engine.admit(io, &self.demand, (self.demand.sizes, ranks), false)?;
        WarmUp::begin(engine, io, (&flight, targets), || Ok(None))?;
        self.stats.lock().wait.prepare += started.elapsed().as_secs_f64();
        let (stages, tenant) =
            (engine.stages(&self.io, &flight, &self.stats), Box::new(flight.clone()));
        let jobs = Arc::new(pass).tickets(shared.spool.manifest.batches).map(move |(_, ticket)| {
            let shared = shared.clone();
            flight.check().map(|()| {
                Box::new(move |space: &mut Workspace| shared.draft(&ticket, space)) as Job
            })
        });
        Epoch::start(stages, jobs, tenant)
    }
}

impl Drop for Replay {
    fn drop(&mut self) {
        self.shared.engine.retire(&self.io, &self.demand);
    }
}

impl Shared {
    /// A slot counts through the hot file and on into the batch's pack, so it is located like a row.
    fn draft(&self, ticket: &Ticket, space: &mut Workspace) -> Result<Draft> {
        let (Self { engine, spool, .. }, io) = (self, space.reader.io().clone());
        engine.watch(&io)?;
        let (residency, pool) = (engine.residency(), &engine.pool);
        let mut arrays = spool.record(ticket, &mut space.reader, pool)?;
        let mut slots = arrays.split_off(spool.manifest.keys.len()).into_iter();
        let mut fetches = Vec::new();
        for (column, (table, of)) in self.tables.iter().zip(&spool.manifest.columns).enumerate() {
            for (key, mut slots) in slots.by_ref().take(of.keys.len()).enumerate() {
                let (reader, renumbered) = (&mut space.reader, slots.data.cast_mut());
                let pack = spool.pack(ticket, (column, key), renumbered, reader, pool)?;
                let pack = pack.map(|(file, extent)| Pack { file, extent, window: None });
                let mut rows = slots.data.cast::<u64>();
                if let Some(on_device) = self.device_rows.iter().find(|of| of.serves(&slots.key)) {
                    arrays.extend(on_device.split(&slots.key, rows, &arrays, pool)?);
                    rows = arrays.last().expect("added above").data.cast();
                }
                let (hot, table, count) = (residency.of(table), table.clone(), rows.len());
                let mut located = Located::new(rows, &hot.set, None, pool)?;
                located.first_packed = located.cold.partition_point(|&row| row < table.rows());
                if located.first_packed > 0 {
                    spool.catalog.add_checksums(&io, &table)?;
                }
                fetches.push(Fetch {
                    key: slots.key,
                    table,
                    hot,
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
}
