//! The sampler of one request.

use std::sync::Arc;

use super::adjacency::{Adjacency, Ends, Graph, Pins, View};
use super::links::LinkSet;
use super::negatives::Negatives;
use super::output::Output;
use super::request::{SeedKind, SeedTime};
use super::{Array, Request, Space, Subgraphs, Ticket, Workspace, index};
use crate::Result;
use crate::fetch::Table;
use crate::io::Io;
use crate::memory::Pool;
use crate::store::fingerprint;

pub struct Sampler {
    pub(super) graph: Arc<Graph>,
    pub(super) request: Request,
    pub(super) tables: Vec<Arc<Table>>,
    pub(super) adjacencies: Vec<Adjacency>,
    /// Relations that share a fan-out.
    pub(super) groups: Vec<Vec<usize>>,
    /// One for each set of seeds, if they are links.
    pub(super) links: Vec<Option<LinkSet>>,
    pinned: Vec<Arc<Table>>,
    fingerprint: String,
}

impl Sampler {
    // The names of the random streams.
    pub(super) const ORDER: u64 = 1;
    pub(super) const NEIGHBOURS: u64 = 2;
    pub(super) const NEGATIVES: u64 = 3;

    /// Maps the topology, reading in at most `memory_bytes` of it, and builds missing indexes.
    pub fn new(
        io: &Io,
        graph: Arc<Graph>,
        request: Request,
        tables: Vec<Arc<Table>>,
        memory_bytes: u64,
    ) -> Result<Self> {
        let mut pins = Pins { limit_bytes: memory_bytes, ..Pins::unlimited(io, &graph) };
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
                (None, relation) => pins.ends(relation.expect("rows belong to a relation"))?,
            };
            let negatives = request.negatives.as_ref();
            let negatives = negatives
                .map(|rule| Negatives::new(&mut pins, (&request, &tables), links, rule.filter));
            let aligned = links.aligned.iter().map(|&(relation, _)| pins.ends(relation));
            let aligned = aligned.collect::<Result<_>>()?;
            Ok(Some(LinkSet { ends, aligned, negatives: negatives.transpose()? }))
        };
        let links =
            request.seeds.iter().map(|set| &set.kind).map(open_links).collect::<Result<_>>()?;
        let keys: Vec<&str> = tables.iter().map(|table| table.key()).collect();
        let text = serde_json::to_string(&request).expect("a request is plain data");
        let (fingerprint, pinned) = (fingerprint(&(&graph.manifest.id, text, keys)), pins.tables);
        Ok(Self { graph, request, tables, adjacencies, groups, links, pinned, fingerprint })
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
        self.plant(ticket, space, &mut out)?;
        self.expand(space, &views, [ticket.seed, ticket.epoch, ticket.index])?;
        self.emit(space, &views, &mut out)?;
        Ok(out.arrays)
    }

    fn scores(&self, io: &Io, space: Space) -> Result<Vec<f32>> {
        self.propagate(io, space)
    }

    fn score_bytes(&self, space: Space) -> u64 {
        let nodes: u64 = self.graph.manifest.nodes.iter().map(|of| of.count).sum();
        12 * nodes
            + if matches!(space, Space::Edges(_)) { 4 * self.graph.space_rows(space) } else { 0 }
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
