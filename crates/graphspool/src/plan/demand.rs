//! What a loader reads, and how large its batches are, measured on a few of them.

use std::sync::Arc;
use std::time::Instant;

use rustc_hash::FxHashMap;

use super::Plan;
use super::trial::TrialRows;
use crate::Result;
use crate::budget::{Sizes, Tier};
use crate::io::Io;
use crate::memory::Pool;
use crate::rows::{Field, HotSet, Space, Table};
use crate::sample::{Array, Folds, Lookup, Subgraphs, Ticket, Workspace, sample_checked};
use crate::spool::record;

/// A table in a file that a loader reads rows of.
pub struct Column {
    pub table: Arc<Table>,
    pub space: Option<Space>,
    /// Present if the table is in order of use already, as a spool's hot file is.
    pub tiers: Option<Vec<Tier>>,
    /// About how many reads of it a batch would make with nothing resident.
    pub reads: u64,
    /// Those of the largest trial batch.
    pub trial: TrialRows,
}

impl Column {
    /// How many rows a batch's fields must read.
    pub fn misses(&self, hot: &HotSet) -> u64 {
        let Some(tiers) = &self.tiers else { return self.trial.misses(hot) };
        let missed = tiers.iter().scan(hot.count, |held, tier| {
            let missed = tier.rows.saturating_sub(*held);
            *held = held.saturating_sub(tier.rows);
            Some(missed as f64 * tier.score)
        });
        missed.sum::<f64>() as u64
    }
}

pub struct Demand {
    pub source: Arc<dyn Subgraphs>,
    pub lookups: Vec<Lookup>,
    /// Each table once.
    pub columns: Vec<Column>,
    /// For each array of the topology on disk, the positions that the trial chose, ascending.
    pub trial_edges: Vec<Vec<u64>>,
    /// `cold` is what comes from disk however much is resident.
    pub sizes: Sizes,
    /// What a subgraph takes in a window.
    pub record_bytes: u64,
    pub sample_s: f64,
    /// The only plan that it may follow, if there is one.
    pub plan: Option<Plan>,
}

impl Demand {
    /// The trial does not depend on the loader's seed, so ranks agree on the result.
    pub fn measure(io: &Io, source: Arc<dyn Subgraphs>, lookups: Vec<Lookup>) -> Result<Self> {
        let (mut space, pool) = (Workspace::new(io), Pool::default());
        let (mut sizes, mut largest, mut calls) = (Sizes::default(), Vec::new(), Vec::new());
        let mut sample_s: f64 = 1e3;
        for index in source.trial_batches() {
            space.pager.record = Some(Vec::new());
            let (ticket, started) =
                (Ticket { seed: 0, epoch: 0, index, positions: None }, Instant::now());
            let arrays = sample_checked(&*source, &ticket, &mut space, &pool)?;
            sample_s =
                sample_s.min((started.elapsed().as_secs_f64() - space.pager.waited_s).max(0.0));
            let found = Self::sizes_of(&lookups, &arrays, &space)?;
            if found.rows + found.structure > sizes.rows + sizes.structure {
                (sizes, largest) = (found, arrays);
                calls = space.pager.record.take().unwrap_or_default();
            }
        }
        let mut trial_edges = vec![Vec::new(); source.paged().0.len()];
        calls.into_iter().for_each(|(array, positions)| trial_edges[array].extend(positions));
        trial_edges.iter_mut().for_each(|positions| positions.sort_unstable());
        let columns = Self::columns_of(&*source, &lookups, &largest, &trial_edges);
        // Other batches will be a little larger.
        sizes.rows += sizes.rows / 32;
        sizes.slice += sizes.slice / 32;
        sizes.has_files = lookups.iter().any(|of| of.table.file().is_some());
        sizes.is_paged = !trial_edges.is_empty();
        let record_bytes = record::encode_all(&largest).len() as u64;
        Ok(Self {
            source,
            lookups,
            columns,
            trial_edges,
            sizes,
            record_bytes,
            sample_s,
            plan: None,
        })
    }

    fn columns_of(
        source: &dyn Subgraphs,
        lookups: &[Lookup],
        trial: &[Array],
        trial_edges: &[Vec<u64>],
    ) -> Vec<Column> {
        let (mut columns, mut numbers, places) =
            (Vec::new(), FxHashMap::default(), Array::places(trial));
        let mut add = |table: &Arc<Table>, space, reads: usize, rows: Option<Vec<u64>>| {
            if table.file().is_some() {
                let at = *numbers.entry(table.id).or_insert(columns.len());
                if at == columns.len() {
                    columns.push(Column {
                        table: table.clone(),
                        space,
                        tiers: None,
                        reads: 0,
                        trial: TrialRows::default(),
                    });
                }
                columns[at].space = columns[at].space.or(space);
                let distinct = rows.map_or(0, |rows| columns[at].trial.add_field(rows));
                columns[at].reads += (reads + distinct) as u64;
            }
        };
        for Lookup { table, space, rows, .. } in
            lookups.iter().filter(|of| of.table.file().is_some())
        {
            let rows = places.get(&**rows).map_or(Vec::new(), |&at| trial[at].data.cast().to_vec());
            add(table, *space, 0, Some(rows));
        }
        for (of, positions) in source.paged().0.iter().zip(trial_edges) {
            add(&of.array.blocks, Some(of.space), positions.len(), None);
        }
        let seeds = trial
            .iter()
            .filter(|of| of.key.ends_with("/input_id"))
            .map(|of| of.shape[0] as usize)
            .sum();
        source.seed_tables().iter().for_each(|table| add(table, None, seeds, None));
        columns
    }

    /// Of a batch that `space` has just sampled.
    pub fn sizes_of(lookups: &[Lookup], arrays: &[Array], space: &Workspace) -> Result<Sizes> {
        let structure = arrays.iter().map(|array| array.data.len() as u64).sum();
        let (mut sizes, places) = (
            Sizes { structure, workspace: space.bytes(), ..Sizes::default() },
            Array::places(arrays),
        );
        let folds = Folds::find(arrays);
        for Lookup { key, table, rows, .. } in lookups {
            let rows = arrays[places[&**rows]].data.len() / 8;
            let field = Field::new(table, rows, folds.stand_ins(arrays, key))?;
            sizes.rows += field.bytes() as u64;
            if table.file().is_some() {
                sizes.slice += field.slice_bytes() as u64;
                sizes.structure += 8 * rows as u64;
            }
        }
        Ok(sizes)
    }

    /// The bytes of a batch that come from disk, where `hot` is resident.
    pub fn cold_bytes(&self, hot: impl Fn(&Table) -> HotSet) -> u64 {
        let bytes =
            self.columns.iter().map(|of| of.misses(&hot(&of.table)) * of.table.row_bytes as u64);
        (self.sizes.cold + bytes.sum::<u64>()).min(self.sizes.fetched_bytes())
    }

    /// Every table that may be brought into memory for it.
    pub fn tables(&self) -> impl Iterator<Item = &Arc<Table>> {
        let columns = self.columns.iter().map(|column| &column.table);
        columns
            .flat_map(|table| table.checksums().into_iter().chain([table]))
            .chain(self.source.pinned().0)
    }

    /// What the samplers of `demands` hold, counting what they share once.
    pub fn topology_bytes<'a>(demands: impl Iterator<Item = &'a Self> + Clone) -> u64 {
        let tables = Table::distinct(demands.clone().flat_map(|demand| demand.source.pinned().0));
        let own: u64 = demands.map(|demand| demand.source.pinned().1).sum();
        own + tables.iter().map(|table| table.bytes()).sum::<u64>()
    }
}
