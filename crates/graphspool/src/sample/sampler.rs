//! The sampler of one request.

use std::collections::HashMap;
use std::sync::Arc;

use super::links::LinkSet;
use super::negatives::Negatives;
use super::output::Output;
use super::request::{SeedKind, SeedTime, SubgraphType};
use super::{Array, Progress, Request, Subgraphs, Ticket, Workspace};
use crate::Result;
use crate::budget::Granter;
use crate::io::Io;
use crate::memory::Pool;
use crate::rows::{Space, Table};
use crate::store::fingerprint;
use crate::topology::{Adjacency, Ends, Graph, HeldOut, OnDisk, Opener, Recipe, View};

const MAX_BATCH_EDGES: u64 = 1 << 31;
/// What an edge takes while it is sampled, and then in the batch.
const BATCH_EDGE_BYTES: u64 = 40;

pub struct Limits<'a> {
    /// No more of the topology than this is read in.
    pub memory_bytes: u64,
    /// What no batch can outgrow, whatever the budget.
    pub machine_bytes: u64,
    /// The edges of a relation stay on disk if its sources take this much.
    pub paged_from_bytes: u64,
    /// For building indexes.
    pub granter: Granter<'a>,
}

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

    /// Builds missing indexes and maps the topology.
    pub fn new(
        io: &Io,
        graph: Arc<Graph>,
        request: Arc<Request>,
        tables: Vec<Arc<Table>>,
        limits: Limits,
    ) -> Result<Self> {
        let Limits { memory_bytes, machine_bytes, paged_from_bytes, granter } = limits;
        let mut opener = Opener::new(io, &graph, paged_from_bytes);
        opener.limit_bytes = memory_bytes;
        let (mut adjacencies, mut groups, mut group_into) =
            (Vec::new(), Vec::new(), HashMap::new());
        for (at, (relation, asked)) in
            graph.manifest.relations.iter().zip(&request.relations).enumerate()
        {
            let table = |at: Option<usize>| at.map(|at| &*tables[at]);
            let held_out = asked.held_out.iter().map(|of| HeldOut {
                split: &tables[of.rows],
                of: of.of,
                by: of.by,
            });
            let recipe = Recipe {
                relation: at,
                rule: request.time.as_ref(),
                edge_time: table(asked.time),
                source_time: table(request.node_times[relation.src]),
                weight: table(asked.weight),
                held_out: held_out.collect(),
            };
            adjacencies.push(recipe.open(&mut opener, granter)?);
            let sharers = if request.shared_fanout { relation.dst } else { at };
            let group = *group_into.entry(sharers).or_insert(groups.len());
            groups.resize(groups.len().max(group + 1), Vec::new());
            groups[group].push(at);
        }
        let open_links = |kind: &SeedKind| {
            let SeedKind::Links(links) = kind else { return Ok(None) };
            let ends = match (links.pairs, links.relation) {
                (Some(pairs), _) => Ends::given(tables[pairs].clone()),
                (None, relation) => {
                    Ends::open(&mut opener, relation.expect("rows belong to a relation"))?
                }
            };
            let negatives = request.negatives.as_ref();
            let negatives = negatives
                .map(|rule| Negatives::new(&mut opener, (&request, &tables), links, rule.filter));
            let aligned =
                links.aligned.iter().map(|&(relation, _)| Ends::open(&mut opener, relation));
            let aligned = aligned.collect::<Result<_>>()?;
            Ok(Some(LinkSet { ends, aligned, negatives: negatives.transpose()? }))
        };
        let links =
            request.seeds.iter().map(|set| &set.kind).map(open_links).collect::<Result<_>>()?;
        let keys: Vec<&str> = tables.iter().map(|table| table.key()).collect();
        let text = serde_json::to_string(&*request).expect("a request is plain data");
        let (fingerprint, pinned) = (fingerprint(&(&graph.manifest.id, text, keys)), opener.pinned);
        let paged = opener.paged;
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

    fn views(&self) -> Vec<View<'_>> {
        self.adjacencies.iter().map(Adjacency::view).collect()
    }

    fn grow(
        &self,
        ticket: &Ticket,
        space: &mut Workspace,
        views: &[View],
        out: &mut Output,
    ) -> Result<Progress> {
        space.reset(self.graph.manifest.nodes.len(), views.len());
        space.reader.widen(self.arena_bytes);
        self.plant(ticket, space, out)?;
        self.expand(space, views, [ticket.seed, ticket.epoch, ticket.index])
    }
}

impl Subgraphs for Sampler {
    fn batches(&self) -> u64 {
        let (positions, size) = (self.positions(), self.request.batch_size);
        if self.request.drop_last { positions / size } else { positions.div_ceil(size) }
    }

    fn sample(&self, ticket: &Ticket, space: &mut Workspace, pool: &Pool) -> Result<Vec<Array>> {
        let (views, mut out) = (self.views(), Output { pool, arrays: Vec::new() });
        let Progress::Done = self.grow(ticket, space, &views, &mut out)? else {
            unreachable!("only `advance` is given a script that stops")
        };
        space.pager.bytes += self.arena_bytes;
        self.emit(space, &views, &mut out)?;
        Ok(out.arrays)
    }

    fn advance(&self, ticket: &Ticket, space: &mut Workspace, pool: &Pool) -> Result<Progress> {
        self.grow(ticket, space, &self.views(), &mut Output { pool, arrays: Vec::new() })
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
