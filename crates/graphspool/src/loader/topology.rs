//! Whether a loader's topology is mapped whole, or stays on disk with its hot lists resident.

use std::sync::Arc;

use super::Engine;
use crate::Result;
use crate::base::error::Kind;
use crate::io::Io;
use crate::memory::ProcessLimit;
use crate::rows::Table;
use crate::sample::{Graph, Lookup, Request, Sampler};

/// Edges that would take more of the budget than this are better traded for hot rows: on a disk
/// that reads quickly, and on one where each pass over them costs seconds.
const MOST_RESIDENT: [f64; 2] = [0.2, 0.6];
const QUICK_READS_PER_S: f64 = 20e3;

impl Engine {
    /// Gives `make` a sampler of the likelier kind and, if the budget refuses it, one of the other.
    pub fn with_sampler<T>(
        &self,
        io: &Io,
        graph: &Arc<Graph>,
        (request, tables, lookups): (Request, Vec<Arc<Table>>, &[Lookup]),
        make: impl Fn(Arc<Sampler>) -> Result<T>,
    ) -> Result<T> {
        let (memory_bytes, (edge_bytes, reads_lists)) =
            (self.memory_bytes, Sampler::edge_bytes(graph, &request));
        let columns = Table::distinct(lookups.iter().map(|of| &of.table));
        let on_disk = columns.iter().filter(|table| table.file().is_some());
        let is_short = edge_bytes + on_disk.map(|table| table.bytes()).sum::<u64>() > memory_bytes;
        // Whole lists cost their degree to read, so they stay in memory whenever they can.
        let shares = if is_short && !reads_lists { MOST_RESIDENT } else { [1.0; 2] };
        let request = Arc::new(request);
        let left_bytes = ProcessLimit::find().map_or(u64::MAX, |limit| limit.left_bytes / 2);
        let machine_bytes = self.room().total_bytes.min(left_bytes);
        let open = |paged| {
            let asked = (request.clone(), tables.clone());
            make(Arc::new(Sampler::new(
                io,
                graph.clone(),
                asked,
                ([memory_bytes, machine_bytes], paged),
            )?))
        };
        if let Some(paged) = self.options.paged_topology {
            return open(paged);
        }
        let paged = match shares.map(|share| edge_bytes as f64 > share * memory_bytes as f64) {
            [true, false] => {
                let sources = graph.manifest.relations.iter().map(|relation| &relation.sources);
                let largest = sources.max_by_key(|array| array.rows()).expect("there are edges");
                self.rates(io, &*graph.catalog.table(io, largest)?)?.reads_per_s > QUICK_READS_PER_S
            }
            [paged, _] => paged,
        };
        match open(paged) {
            Err(e) if e.kind == Kind::Budget && !paged => open(true),
            // The refusal names the least budget, which is that of the topology on disk.
            Err(e) if e.kind == Kind::Budget && edge_bytes < memory_bytes => open(false).or(Err(e)),
            result => result,
        }
    }
}
