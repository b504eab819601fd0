//! What a loader needs of the budget, measured on a few of its batches.

use std::sync::Arc;
use std::time::Instant;

use serde::Serialize;

use crate::Result;
use crate::base::error::{fail, show_bytes};
use crate::io::{Io, Reader};
use crate::memory::Pool;
use crate::rows::{Place, Table};
use crate::sample::{Array, Lookup, Subgraphs, Ticket, Workspace};

const LEAST_ARENA_BYTES: u64 = 256 << 10;
const LEAST_SWEEP_BYTES: u64 = 512 << 10;
const MAX_SWEEP_BYTES: u64 = 64 << 20;
const MAX_SAMPLERS: usize = 16;

/// What is resident of each table, now or once a hot file is filled.
pub type PlaceOf<'a> = &'a dyn Fn(&Table) -> Place;

/// The bytes of one batch.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Sizes {
    /// Its ids and edges, and the lists that say where its rows are.
    pub structure: u64,
    /// What a thread needs to sample it.
    pub workspace: u64,
    pub rows: u64,
    /// Its rows that come from disk.
    pub cold: u64,
    /// Whether sampling it reads the disk.
    pub is_paged: bool,
}

/// How much of the pipeline may be under way at once.
#[derive(Clone, Copy, Serialize)]
pub struct Depths {
    pub threads: usize,
    pub samplers: usize,
    /// Batches whose cold rows may be held at once. With one, reading waits for the gather.
    pub staged: usize,
    /// Finished batches, beside the one being gathered and the consumer's.
    pub ready: usize,
    pub arena_bytes: u64,
    pub sweep_bytes: u64,
}

impl Depths {
    const LEAST: Self = Self {
        threads: 1,
        samplers: 1,
        staged: 1,
        ready: 0,
        arena_bytes: LEAST_ARENA_BYTES,
        sweep_bytes: LEAST_SWEEP_BYTES,
    };

    /// Deepens the pipeline a little, since whatever it leaves of `spare_bytes` holds hot rows.
    pub fn new(sizes: Sizes, spare_bytes: u64, threads: usize) -> Self {
        let share = spare_bytes / 16;
        let fit = |room: u64, bytes: u64, most: usize| ((room / bytes.max(1)) as usize).min(most);
        let more_samplers =
            fit(2 * share, sizes.workspace + sizes.structure, threads.min(MAX_SAMPLERS) - 1);
        Self {
            threads,
            samplers: 1 + more_samplers,
            staged: if sizes.cold <= spare_bytes / 2 { 2 } else { 1 },
            ready: fit(share.min(32 << 20), sizes.rows + sizes.structure, 4),
            arena_bytes: (share / 4).clamp(LEAST_ARENA_BYTES, Reader::ARENA_BYTES as u64),
            sweep_bytes: share.clamp(LEAST_SWEEP_BYTES, MAX_SWEEP_BYTES),
        }
    }

    /// The most batches between the start of sampling and the end of the gather.
    pub fn batches(&self) -> usize {
        self.samplers + self.staged + 2
    }

    /// Lets the disk run further ahead where that costs little.
    pub fn staging(self, sizes: Sizes) -> Self {
        let more = (self.sweep_bytes / 2 / (sizes.cold + sizes.structure).max(1)).min(2) as usize;
        Self { staged: self.staged + more, ..self }
    }
}

impl Sizes {
    /// What comes from the pool.
    pub fn buffer_bytes(&self, depths: &Depths) -> u64 {
        let (staged, ready) = (depths.staged as u64, 2 + depths.ready as u64);
        self.structure * (depths.samplers as u64 + staged + ready)
            + self.cold * staged
            + self.rows * ready
    }

    /// Everything that a running pipeline holds.
    pub fn flight_bytes(&self, depths: &Depths) -> u64 {
        // A window is sampled by threads of its own, beside the pipeline's.
        let ahead = (self.workspace + self.structure) * depths.samplers as u64;
        let reading = if self.cold > 0 || self.is_paged {
            depths.arena_bytes + depths.sweep_bytes + ahead
        } else {
            0
        };
        self.buffer_bytes(depths) + self.workspace * depths.samplers as u64 + reading
    }

    pub fn least_bytes(&self) -> u64 {
        self.flight_bytes(&Depths::LEAST)
    }
}

/// What is left of the budget beyond `topology_bytes` and `flight_bytes`.
pub fn spare_bytes(memory_bytes: u64, topology_bytes: u64, flight_bytes: u64) -> Result<u64> {
    let least = topology_bytes + flight_bytes;
    if least > memory_bytes {
        fail!(
            Budget,
            "a memory budget of {} is too small: the topology takes {}, and batches in flight {}. \
             Give at least {}, or lower the batch size or the fan-out.",
            show_bytes(memory_bytes),
            show_bytes(topology_bytes),
            show_bytes(flight_bytes),
            show_bytes(least)
        );
    }
    Ok(memory_bytes - least)
}

pub struct Demand {
    pub source: Arc<dyn Subgraphs>,
    pub lookups: Vec<Lookup>,
    /// For each lookup in a file, the distinct rows of the largest trial batch.
    trial: Vec<Vec<u64>>,
    /// For each array of the topology on disk, the positions that it chose, ascending.
    pub trial_edges: Vec<Vec<u64>>,
    /// With nothing resident.
    pub sizes: Sizes,
    pub sample_s: f64,
}

impl Demand {
    /// The trial does not depend on the loader's seed, so ranks agree on the result.
    pub fn measure(io: &Io, source: Arc<dyn Subgraphs>, lookups: Vec<Lookup>) -> Result<Self> {
        let (mut space, pool) = (Workspace::new(io), Pool::default());
        let (mut sizes, mut trial, mut sample_s) =
            (Sizes::default(), vec![Vec::new(); lookups.len()], f64::MAX);
        let mut trial_edges = vec![Vec::new(); source.paged().0.len()];
        for index in source.trial_batches() {
            space.pager.record = Some(Vec::new());
            let (ticket, started) =
                (Ticket { seed: 0, epoch: 0, index, positions: None }, Instant::now());
            let arrays = source.sample(&ticket, &mut space, &pool)?;
            sample_s =
                sample_s.min((started.elapsed().as_secs_f64() - space.pager.waited_s).max(0.0));
            let mut found = Sizes { workspace: space.bytes(), ..Sizes::default() };
            found.structure = arrays.iter().map(|array| array.data.len() as u64).sum();
            for lookup in &lookups {
                let rows = Array::ids(&arrays, &lookup.rows).len() as u64;
                found.rows += rows * lookup.table.row_bytes as u64;
                found.structure += if lookup.table.file().is_some() { 8 * rows } else { 0 };
            }
            if found.rows + found.structure > sizes.rows + sizes.structure {
                sizes = found;
                trial_edges.iter_mut().for_each(Vec::clear);
                for (array, positions) in space.pager.record.take().unwrap_or_default() {
                    trial_edges[array].extend(positions);
                }
                trial_edges.iter_mut().for_each(|positions| positions.sort_unstable());
                for (lookup, rows) in
                    lookups.iter().zip(&mut trial).filter(|(of, _)| of.table.file().is_some())
                {
                    *rows = Array::ids(&arrays, &lookup.rows).to_vec();
                    rows.sort_unstable();
                    rows.dedup();
                }
            }
        }
        // Other batches will be a little larger.
        sizes.rows += sizes.rows / 32;
        sizes.is_paged = !trial_edges.is_empty();
        let mut demand =
            Self { source, lookups, trial, trial_edges, sizes, sample_s: sample_s.min(1e3) };
        demand.sizes = demand.sizes_with(&demand.misses(|_, _| 0));
        Ok(demand)
    }

    /// How many rows of each lookup a batch must read, if `hits` counts those that are resident.
    pub fn misses(&self, hits: impl Fn(&Arc<Table>, &[u64]) -> usize) -> Vec<u64> {
        let missed =
            |(lookup, rows): (&Lookup, &Vec<u64>)| (rows.len() - hits(&lookup.table, rows)) as u64;
        self.lookups.iter().zip(&self.trial).map(missed).collect()
    }

    pub fn sizes_with(&self, misses: &[u64]) -> Sizes {
        let bytes =
            self.lookups.iter().zip(misses).map(|(of, rows)| rows * of.table.row_bytes as u64);
        Sizes { cold: bytes.sum(), ..self.sizes }
    }

    pub fn misses_with(&self, place_of: PlaceOf) -> Vec<u64> {
        self.misses(|table, rows| {
            let place = place_of(table);
            rows.iter().filter(|&&row| place.row(row, 0).is_some()).count()
        })
    }

    /// The tables in files that it reads, with what their rows stand for.
    pub fn columns(&self) -> Vec<(Arc<Table>, Option<crate::sample::Space>)> {
        let looked_up = self.lookups.iter().map(|of| (of.table.clone(), of.space));
        let paged =
            self.source.paged().0.iter().map(|of| (of.array.blocks.clone(), Some(of.space)));
        let all = looked_up
            .chain(paged)
            .chain(self.source.seed_tables().into_iter().map(|table| (table, None)));
        let checksums = |table: &Table| table.checksums().cloned().map(|sums| (sums, None));
        let all = all.flat_map(|of| checksums(&of.0).into_iter().chain([of]));
        all.filter(|(table, _)| table.file().is_some()).collect()
    }
}

/// What these loaders' samplers hold, counting what they share once.
pub fn topology_bytes<'a>(demands: impl Iterator<Item = &'a Demand> + Clone) -> u64 {
    let tables = Table::distinct(demands.clone().flat_map(|demand| demand.source.pinned().0));
    let own: u64 = demands.map(|demand| demand.source.pinned().1).sum();
    own + tables.iter().map(|table| table.bytes()).sum::<u64>()
}
