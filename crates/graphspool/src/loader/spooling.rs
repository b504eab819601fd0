//! Writing a loader's batches to a spool, as a tenant beside its passes.

use std::path::PathBuf;
use std::sync::Arc;

use serde::Deserialize;

use super::{Loader, Replay};
use crate::Result;
use crate::budget::Need;
use crate::io::{Io, Staging};
use crate::plan::Pass;
use crate::rows::Table;
use crate::sample::{Batches, EdgePacks, Lookup, Ticket};
use crate::scratch::{Entry, optional};
use crate::spool;

/// With less for its sorting and its buffers, a sweep is much slower.
const USEFUL_SWEEP_BYTES: u64 = 16 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SpoolOptions {
    pub path: PathBuf,
    pub epochs: u64,
    pub parts: usize,
    pub topology_only: bool,
    pub max_bytes: Option<u64>,
    pub layout: serde_json::Value,
}

impl Loader {
    /// Writes the batches of `passes`, one for each epoch.
    pub fn spool(
        &self,
        io: &Io,
        passes: Vec<Pass>,
        options: SpoolOptions,
    ) -> Result<spool::Manifest> {
        Staging::refuse_existing(&options.path)?;
        let (engine, demand) = (&self.engine, &self.demand);
        let tickets =
            passes.into_iter().flat_map(|pass| Arc::new(pass).tickets(demand.source.batches()));
        let tickets: Vec<Ticket> = tickets.map(|(_, ticket)| ticket).collect();
        let is_small = |of: &Lookup| {
            of.table.row_bytes == 0 || (of.space.is_none() && of.table.file().is_none())
        };
        let (embedded, mut packed): (Vec<Lookup>, Vec<Lookup>) =
            demand.lookups.iter().cloned().partition(is_small);
        packed.retain(|_| !options.topology_only);
        let paged = demand.source.paged().0.iter().map(|of| &of.array.elements);
        for table in packed.iter().map(|of| &of.table).chain(paged).filter(|of| of.file().is_some())
        {
            engine.probes.rates(io, table)?;
        }

        // The census counts each row's uses in half of the working memory.
        let rows =
            Table::distinct(packed.iter().map(|of| &of.table)).iter().map(|of| of.rows()).max();
        let sweep_bytes =
            spool::least_working_bytes(tickets.len(), &packed).max(USEFUL_SWEEP_BYTES);
        let each = demand.sizes.workspace + 3 * demand.sizes.structure;
        let useful_bytes = each + sweep_bytes + 8 * rows.unwrap_or(0);
        let need = Need {
            least_bytes: each,
            useful_bytes,
            most_bytes: useful_bytes.max(engine.memory_bytes),
        };
        let grant = engine.grant(io, need, true)?;
        self.schedule.lock().take();
        let threads = engine.threads(1).min((grant.bytes / 4 / each.max(1)).max(1) as usize);
        let working_bytes = grant.bytes.saturating_sub(threads as u64 * each).max(1 << 20);

        // What is resident for a running pass may be given up at any time, so none of it is used.
        let residency = &Arc::default();
        let batches =
            Batches { source: &*demand.source, tickets: &tickets, threads, residency, edges: None };
        let edges = self.pack_edges(io, batches, working_bytes)?;
        let ranks = options.parts.min(8) as u64;
        let order = spool::Order {
            batches: Batches { edges: edges.as_ref().map(|(packs, _)| packs), ..batches },
            epochs: options.epochs,
            parts: options.parts,
            packed,
            embedded,
            layout: options.layout,
            working_bytes,
            hot_room: &|largest| Replay::hot_room(engine, largest, ranks),
            max_bytes: options.max_bytes,
        };
        spool::write(io, &options.path, &order)
    }

    /// A spool samples each batch two or three times, so the edges that are on disk are packed once.
    fn pack_edges(
        &self,
        io: &Io,
        batches: Batches,
        memory_bytes: u64,
    ) -> Result<Option<(EdgePacks, Entry)>> {
        if batches.source.paged().0.is_empty() {
            return Ok(None);
        }
        let packed = self.engine.scratch.temporary(io).and_then(|entry| {
            Ok((EdgePacks::write(io, batches, entry.path(), memory_bytes.min(1 << 30) / 2)?, entry))
        });
        optional(io, packed, Some("edges are read batch by batch"))
    }
}
