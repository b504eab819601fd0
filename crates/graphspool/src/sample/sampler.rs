//! The sampler of one request.

use std::sync::Arc;

use super::adjacency::{Adjacency, Graph, OnDisk, Pins};
use super::ends::Ends;
use super::links::LinkSet;
use super::negatives::Negatives;
use super::output::Output;
use super::request::{SeedKind, SeedTime, SubgraphType};
use super::view::View;
use super::{Array, Request, Space, Subgraphs, Ticket, Workspace, index};
use crate::Result;
use crate::io::Io;
use crate::memory::Pool;
use crate::rows::Table;
use crate::store::fingerprint;

const MAX_BATCH_EDGES: u64 = 1 << 31;
/// What an edge takes while it is sampled, and then in the batch.
const BATCH_EDGE_BYTES: u64 = 40;

pub struct Sampler {
    pub(super) graph: Arc<Graph>,
    pub(super) request: Arc<Request>,
    pub(super) tables: Vec<Arc<Table>>,
    pub(super) adjacencies: Vec<Adjacency>,
    /// Relations that share a fan-out.
    pub(super) groups: Vec<Vec<usize>>,
    /// One for each set of seeds, if they are links.
    pub(super) links: Vec<Option<LinkSet>>,
    pinned: Vec<Arc<Table>>,
    pub(super) paged: Vec<OnDisk>,
    /// What reading those needs in flight.
    arena_bytes: usize,
    pub(super) max_edges: usize,
    fingerprint: String,
}

impl Sampler {
    // The names of the random streams.
    pub(super) const ORDER: u64 = 1;
    pub(super) const NEIGHBOURS: u64 = 2;
    pub(super) const NEGATIVES: u64 = 3;

    /// About the size of the request's per-edge arrays, and whether choosing reads whole lists.
    pub fn edge_bytes(graph: &Graph, request: &Request) -> (u64, bool) {
        let (mut bytes, mut reads_lists) = (0, request.subgraph == SubgraphType::Induced);
        for (at, relation) in graph.manifest.relations.iter().enumerate() {
            let wide = request.consults(at, relation.src).into_iter().filter(|&does| does).count();
            let is_indexed = wide > 0 || !request.relations[at].held_out.is_empty();
            let narrow = 1 + u64::from(is_indexed || relation.edge_ids.is_some());
            bytes += relation.sources.rows() * (4 * narrow + 8 * wide as u64);
            reads_lists |= wide > 0 || request.relations[at].fanouts.contains(&-1);
        }
        (bytes, reads_lists || request.negatives.as_ref().is_some_and(|rule| rule.filter))
    }

    /// Builds missing indexes and maps the topology, reading in at most `memory_bytes` of it.
    /// If it is `paged`, only the offsets are mapped.
    pub fn new(
        io: &Io,
        graph: Arc<Graph>,
        (request, tables): (Arc<Request>, Vec<Arc<Table>>),
        ([memory_bytes, machine_bytes], paged): ([u64; 2], bool),
    ) -> Result<Self> {
        let mut pins = Pins { limit_bytes: memory_bytes, ..Pins::new(io, &graph, paged) };
        let relations = &graph.manifest.relations;
        let adjacencies =
            (0..relations.len()).map(|at| index::open(&mut pins, &request, &tables, at));
        let adjacencies = adjacencies.collect::<Result<_>>()?;
        let mut groups: Vec<Vec<usize>> = Vec::new();
        for (at, relation) in relations.iter().enumerate() {
            let shares = |group: &&mut Vec<usize>| {
                request.shared_fanout && relations[group[0]].dst == relation.dst
            };
            match groups.iter_mut().find(shares) {
                Some(group) => group.push(at),
                None => groups.push(vec![at]),
            }
        }
        let open_links = |kind: &SeedKind| {
            let SeedKind::Links(links) = kind else { return Ok(None) };
            let ends = match (links.pairs, links.relation) {
                (Some(pairs), _) => Ends::given(tables[pairs].clone()),
                (None, relation) => {
                    Ends::open(&mut pins, relation.expect("rows belong to a relation"))?
                }
            };
            let negatives = request.negatives.as_ref();
            let negatives = negatives
                .map(|rule| Negatives::new(&mut pins, (&request, &tables), links, rule.filter));
            let aligned =
                links.aligned.iter().map(|&(relation, _)| Ends::open(&mut pins, relation));
            let aligned = aligned.collect::<Result<_>>()?;
            Ok(Some(LinkSet { ends, aligned, negatives: negatives.transpose()? }))
        };
        let links =
            request.seeds.iter().map(|set| &set.kind).map(open_links).collect::<Result<_>>()?;
        let keys: Vec<&str> = tables.iter().map(|table| table.key()).collect();
        let text = serde_json::to_string(&*request).expect("a request is plain data");
        let (fingerprint, pinned) = (fingerprint(&(&graph.manifest.id, text, keys)), pins.tables);
        let paged = pins.paged.unwrap_or_default();
        let largest = paged.iter().map(|of| of.array.elements.bytes()).max().unwrap_or(0);
        let arena_bytes = (largest as usize / 256).min(2 << 20);
        Ok(Self {
            graph,
            request,
            tables,
            adjacencies,
            groups,
            links,
            pinned,
            paged,
            arena_bytes,
            max_edges: MAX_BATCH_EDGES.min(machine_bytes / BATCH_EDGE_BYTES) as usize,
            fingerprint,
        })
    }
}

impl Subgraphs for Sampler {
    fn batches(&self) -> u64 {
        let (positions, size) = (self.positions(), self.request.batch_size);
        if self.request.drop_last { positions / size } else { positions.div_ceil(size) }
    }

    fn sample(&self, ticket: &Ticket, space: &mut Workspace, pool: &Pool) -> Result<Vec<Array>> {
        let views: Vec<View> = self.adjacencies.iter().map(Adjacency::view).collect();
        let mut out = Output { pool, arrays: Vec::new() };
        space.reset(self.graph.manifest.nodes.len(), views.len());
        space.reader.widen(self.arena_bytes);
        self.plant(ticket, space, &mut out)?;
        self.expand(space, &views, [ticket.seed, ticket.epoch, ticket.index])?;
        space.pager.bytes += self.arena_bytes;
        self.emit(space, &views, &mut out)?;
        Ok(out.arrays)
    }

    fn scores(&self, io: &Io, space: Space) -> Result<Vec<f32>> {
        self.propagate(io, space)
    }

    fn score_bytes(&self, space: Space) -> u64 {
        let nodes: u64 = self.graph.manifest.nodes.iter().map(|of| of.count).sum();
        12 * nodes + 4 * self.own_scores(space)
    }

    fn chosen_seeds(&self) -> u64 {
        // A pass over all nodes, as for inference, says nothing of where training will read.
        let is_chosen = |set: &&super::request::SeedSet| {
            set.rows.is_some() || matches!(set.kind, SeedKind::Links(_))
        };
        self.request.seeds.iter().filter(is_chosen).map(|set| set.count).sum()
    }

    fn pinned(&self) -> (&[Arc<Table>], u64) {
        let negatives = self.links.iter().flatten().filter_map(|set| set.negatives.as_ref());
        (&self.pinned, negatives.map(Negatives::bytes).sum())
    }

    fn paged(&self) -> (&[OnDisk], usize) {
        (&self.paged, if self.paged.is_empty() { 0 } else { self.request.hops })
    }

    fn seed_tables(&self) -> Vec<Arc<Table>> {
        let time = |time| match time {
            SeedTime::ByPosition(at) | SeedTime::ByRow(at) => at,
        };
        let named = self.request.seeds.iter().flat_map(|set| [set.rows, set.time.map(time)]);
        let ends =
            self.links.iter().flatten().flat_map(|set| set.aligned.iter().chain([&set.ends]));
        let ends = ends.filter_map(Ends::table);
        named.flatten().map(|at| &self.tables[at]).chain(ends).cloned().collect()
    }

    fn fingerprint(&self) -> &str {
        &self.fingerprint
    }
}
