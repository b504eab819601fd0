//! Whether a loader's topology is mapped whole, or stays on disk with its hot lists resident.

use std::sync::Arc;

use super::Engine;
use crate::Result;
use crate::base::error::Kind;
use crate::io::Io;
use crate::memory::ProcessLimit;
use crate::rows::{Resident, Table};
use crate::sample::{Limits, Lookup, Request, Sampler};
use crate::topology::Graph;

/// Edges that would take more of the budget than this are better traded for hot rows: on a disk
/// that reads quickly, and on one where each pass over them costs seconds.
const MOST_RESIDENT: [f64; 2] = [0.2, 0.6];
const QUICK_READS_PER_S: f64 = 20e3;

/// The least size of the relations that stay on disk.
const NONE: u64 = u64::MAX;
const LARGE: u64 = Resident::COPIED_BYTES;
const ALL: u64 = 0;

/// A sampler's request, with the tables that it refers to.
pub struct Asked<'a> {
    pub graph: &'a Arc<Graph>,
    pub request: Request,
    pub tables: Vec<Arc<Table>>,
    pub lookups: &'a [Lookup],
}

impl Engine {
    /// Gives `make` a sampler of the likeliest kind and, while the budget refuses it, of the others.
    pub fn with_sampler<T>(
        &self,
        io: &Io,
        asked: Asked,
        make: impl Fn(Arc<Sampler>) -> Result<T>,
    ) -> Result<T> {
        let (Asked { graph, request, tables, lookups }, memory_bytes) = (asked, self.memory_bytes);
        let (edge_bytes, reads_lists) = Sampler::edge_bytes(graph, &request);
        let columns = Table::distinct(lookups.iter().map(|of| &of.table));
        let on_disk = columns.iter().filter(|table| table.file().is_some());
        let is_short = edge_bytes + on_disk.map(|table| table.bytes()).sum::<u64>() > memory_bytes;
        // Whole lists cost their degree to read, so they stay in memory whenever they can.
        let shares = if is_short && !reads_lists { MOST_RESIDENT } else { [1.0; 2] };
        let request = Arc::new(request);
        let left_bytes = ProcessLimit::find().map_or(u64::MAX, |limit| limit.left_bytes / 2);
        let (machine_bytes, granter) =
            (self.room().total_bytes.min(left_bytes), &|need| self.grant(io, need, true));
        let open = |paged_from_bytes| {
            let limits = Limits { memory_bytes, machine_bytes, paged_from_bytes, granter };
            make(Arc::new(Sampler::new(
                io,
                graph.clone(),
                request.clone(),
                tables.clone(),
                limits,
            )?))
        };
        if let Some(is_paged) = self.options.paged_topology {
            return open(if is_paged { ALL } else { NONE });
        }
        let sources = || graph.manifest.relations.iter().map(|relation| &relation.sources);
        let is_paged = match shares.map(|share| edge_bytes as f64 > share * memory_bytes as f64) {
            [true, false] => {
                let largest = sources().max_by_key(|array| array.rows()).expect("there are edges");
                self.probes.rates(io, &*graph.catalog.table(io, largest)?)?.reads_per_s
                    > QUICK_READS_PER_S
            }
            [is_paged, _] => is_paged,
        };
        let mut kinds =
            vec![if is_paged { LARGE } else { NONE }, if is_paged { NONE } else { LARGE }];
        kinds.retain(|&kind| kind != NONE || !is_paged || edge_bytes < memory_bytes);
        kinds.extend(sources().any(|array| array.bytes() < LARGE).then_some(ALL));
        let mut refusal = None;
        for kind in kinds {
            match open(kind) {
                // The refusal names the least budget, which is that of the topology on disk.
                Err(e) if e.kind == Kind::Budget && kind != NONE => refusal = Some(e),
                Err(e) if e.kind == Kind::Budget => {}
                result => return result,
            }
        }
        Err(refusal.expect("a topology on disk was tried"))
    }
}
