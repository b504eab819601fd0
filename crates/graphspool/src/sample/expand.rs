//! Growing a subgraph from its seeds, a whole frontier at a time.

use std::ops::Range;

use rustc_hash::FxHashSet;

use super::Sampler;
use super::choose::{Chooser, Part, Rule, resolve};
use super::node_map::NodeMap;
use super::pager::{Pager, Progress};
use super::request::SubgraphType;
use crate::Result;
use crate::base::error::fail;
use crate::base::random::Random;
use crate::io::Io;
use crate::memory::prefetch;
use crate::rows::RowReader;
use crate::topology::{View, pair_key};

/// How many items ahead a loop starts loading what it will need.
pub(super) const AHEAD: usize = 16;
/// How many nodes' lists an induced subgraph reads from disk at once.
const INDUCED_NODES: usize = 4096;

/// The sampled edges of one relation.
#[derive(Default)]
pub(super) struct Edges {
    /// Positions in the adjacency. Where that is on disk, they become rows once they are read.
    pub edges: Vec<u64>,
    pub src: Vec<u32>,
    pub dst: Vec<u32>,
    /// How many there were after each hop.
    pub ends: Vec<usize>,
}

/// A batch's own targets in one relation.
#[derive(Default)]
pub(super) struct Targets {
    pub rows: FxHashSet<u64>,
    pub pairs: FxHashSet<u64>,
    /// The nodes that they may point into, so that all others take the fast path.
    pub into: FxHashSet<u32>,
}

impl Targets {
    fn hides(&self, view: &View, edge: usize, dst: u32) -> bool {
        self.rows.contains(&view.row(edge))
            || self.pairs.contains(&pair_key(view.sources[edge], dst))
    }
}

/// What one seed of a disjoint batch passes down its tree.
pub(super) struct Tree {
    pub time: i64,
    /// Its value in the `batch` field.
    pub group: u32,
}

/// One thread's memory for sampling, kept from batch to batch.
pub struct Workspace {
    pub reader: RowReader,
    pub pager: Pager,
    pub(super) maps: Vec<NodeMap>,
    /// For each node type, how many nodes there were after the seeds and after each hop.
    pub(super) node_ends: Vec<Vec<usize>>,
    pub(super) edges: Vec<Edges>,
    pub(super) targets: Vec<Targets>,
    pub(super) trees: Vec<Tree>,
    chooser: Chooser,
}

impl Workspace {
    const ARENA_BYTES: usize = 256 << 10;

    pub fn new(io: &Io) -> Self {
        let (pager, maps, node_ends, edges, targets, trees, chooser) = Default::default();
        Self {
            reader: RowReader::new(io, Self::ARENA_BYTES),
            pager,
            maps,
            node_ends,
            edges,
            targets,
            trees,
            chooser,
        }
    }

    /// What the latest batch needed.
    pub fn bytes(&self) -> u64 {
        let edges: usize = self.edges.iter().map(|of| 16 * of.edges.len()).sum();
        (edges + self.pager.bytes + self.maps.iter().map(NodeMap::bytes).sum::<usize>()) as u64
    }

    /// Frees what a batch far larger than the usual ones has left.
    pub fn shrink(&mut self) {
        (self.maps, self.edges, self.chooser) = Default::default();
    }

    pub(super) fn reset(&mut self, node_types: usize, relations: usize) {
        self.maps.resize_with(node_types, NodeMap::default);
        self.maps.iter_mut().for_each(NodeMap::clear);
        self.node_ends = vec![Vec::new(); node_types];
        self.edges.resize_with(relations, Edges::default);
        self.edges.iter_mut().for_each(Edges::clear);
        self.targets.clear();
        self.targets.resize_with(relations, Targets::default);
        self.trees.clear();
        self.pager.reset();
    }

    fn mark_hop(&mut self) {
        self.node_ends
            .iter_mut()
            .zip(&self.maps)
            .for_each(|(ends, map)| ends.push(map.nodes.len()));
    }
}

impl Edges {
    fn clear(&mut self) {
        self.edges.clear();
        self.src.clear();
        self.dst.clear();
        self.ends.clear();
    }
}

impl Sampler {
    pub(super) fn expand(
        &self,
        space: &mut Workspace,
        views: &[View],
        stream: [u64; 3],
    ) -> Result<Progress> {
        space.mark_hop();
        for hop in 0..self.request.hops {
            for group in &self.groups {
                let ends = &space.node_ends[self.graph.manifest.relations[group[0]].dst];
                let start = if self.request.layers || hop == 0 { 0 } else { ends[hop - 1] };
                let [seed, epoch, index] = stream;
                let random = Random::new(&[
                    Self::NEIGHBOURS,
                    seed,
                    epoch,
                    index,
                    hop as u64,
                    group[0] as u64,
                ]);
                self.choose(space, views, (group, hop), start..ends[hop], random)?;
            }
            for (relation, view) in views.iter().enumerate() {
                self.read_chosen(space, relation, view)?;
            }
            if let needs @ Progress::Needs(_) = space.pager.end_hop() {
                return Ok(needs);
            }
            // The sources of a folded hop are only fetched, so they need no local ids.
            if self.request.fold.is_none() || hop + 1 < self.request.hops {
                (0..views.len()).for_each(|relation| self.discover(space, relation));
            }
            space.mark_hop();
        }
        if self.request.subgraph == SubgraphType::Induced {
            views
                .iter()
                .enumerate()
                .try_for_each(|(relation, view)| self.induce(space, relation, view))?;
        }
        Ok(Progress::Done)
    }

    fn check_size(&self, edges: &[Edges]) -> Result<()> {
        let most = self.max_edges;
        if edges.iter().map(|of| of.edges.len()).sum::<usize>() > most {
            fail!(
                Budget,
                "a batch has over {most} edges, the limit on this machine. Lower the batch size or the fan-out."
            );
        }
        Ok(())
    }

    /// The edges into `node` that a seed at `now` may see.
    #[inline]
    fn part<'a>(&self, relation: usize, view: &'a View, node: u32, now: Option<i64>) -> Part<'a> {
        let mut edges = view.edges_into(node);
        let origin = edges.start;
        if let (Some(times), Some(rule), Some(now)) = (view.times, &self.request.time, now) {
            let past = &times[edges.clone()];
            let past = &past[..past.partition_point(|&time| !rule.is_future(time, now))];
            let earliest = rule.earliest(now);
            let old = if earliest == i64::MIN {
                0
            } else {
                past.partition_point(|&time| time < earliest)
            };
            edges = origin + old..origin + past.len();
        }
        let position = view.positions_into(node).start + (edges.start - origin);
        Part { relation, view, edges, origin, position }
    }

    /// Chooses the edges into each node of the frontier, from a group of relations.
    fn choose(
        &self,
        space: &mut Workspace,
        views: &[View],
        (group, hop): (&[usize], usize),
        frontier: Range<usize>,
        mut random: Random,
    ) -> Result<()> {
        let Workspace { maps, edges, targets, trees, chooser, reader, pager, .. } = space;
        let fanout = usize::try_from(self.request.relations[group[0]].fanouts[hop]).ok();
        let last = self.request.time.as_ref().is_some_and(|rule| rule.last);
        let rule = Rule { fanout, replace: self.request.replace, last };
        if fanout == Some(0) || frontier.is_empty() {
            return Ok(());
        }
        let map = &maps[self.graph.manifest.relations[group[0]].dst];
        let any_targets = group.iter().any(|&relation| !targets[relation].into.is_empty());
        let is_wary =
            |node| any_targets && group.iter().any(|&of| targets[of].into.contains(&node));
        let (nodes, started) = (&map.nodes[frontier.clone()], std::time::Instant::now());
        let lists = group.iter().map(|&of| self.adjacencies[of].lists(reader, nodes, is_wary));
        let lists = lists.collect::<Result<Vec<_>>>()?;
        pager.waited_s += started.elapsed().as_secs_f64();
        pager.bytes = pager.bytes.max(lists.iter().flatten().map(|lists| lists.bytes()).sum());
        let views: Vec<View> = (group.iter().zip(&lists))
            .map(|(&of, lists)| lists.as_ref().map_or(views[of], |own| own.view(views[of].offsets)))
            .collect();
        let mut parts = Vec::with_capacity(group.len());
        for local in frontier {
            let (node, soon) = (map.nodes[local], map.nodes.get(local + AHEAD));
            let now = map.trees.get(local).map(|&tree| trees[tree as usize].time);
            parts.clear();
            for (&relation, view) in group.iter().zip(&views) {
                prefetch(view.offsets, soon.map_or(0, |&node| node as usize));
                parts.push(self.part(relation, view, node, now));
            }
            let hidden = |candidate| {
                let (part, edge) = resolve(&parts, candidate);
                targets[part.relation].hides(part.view, edge, node)
            };
            chooser.choose(&parts, rule, &mut random, is_wary(node).then_some(&hidden));
            if let [part] = &parts[..] {
                let out = &mut edges[part.relation];
                out.edges.extend(chooser.chosen.iter().map(|at| (part.position + at) as u64));
                out.dst.resize(out.edges.len(), local as u32);
            } else {
                for (part, edge) in chooser.chosen.iter().map(|&at| resolve(&parts, at)) {
                    let position = part.position + (edge - part.edges.start);
                    edges[part.relation].edges.push(position as u64);
                    edges[part.relation].dst.push(local as u32);
                }
            }
            if local % 1024 == 0 || chooser.chosen.len() > 1024 {
                reader.io().monitor.check()?;
                self.check_size(edges)?;
            }
        }
        self.check_size(edges)
    }

    /// Reads the sources of the edges just chosen.
    fn read_chosen(&self, space: &mut Workspace, relation: usize, view: &View) -> Result<()> {
        let Workspace { edges, pager, reader, .. } = space;
        let Edges { edges, src, ends, .. } = &mut edges[relation];
        let first = src.len();
        ends.push(edges.len());
        let Some(paged) = self.adjacencies[relation].paged() else {
            src.extend((first..edges.len()).map(|at| {
                prefetch(view.sources, edges.get(at + 4 * AHEAD).map_or(0, |&edge| edge as usize));
                view.sources[edges[at] as usize]
            }));
            return Ok(());
        };
        src.resize(edges.len(), 0);
        let chosen = &mut edges[first..];
        pager.fetch(reader, &paged.sources, chosen, bytemuck::cast_slice_mut(&mut src[first..]))?;
        if let Some(rows) = &paged.rows {
            let mut bytes = vec![0; chosen.len() * rows.array.elements.row_bytes];
            pager.fetch(reader, rows, chosen, &mut bytes)?;
            chosen
                .copy_from_slice(bytemuck::cast_slice(&rows.array.elements.dtype.to_ints(&bytes)));
        }
        Ok(())
    }

    /// Gives local ids to the sources just read.
    fn discover(&self, space: &mut Workspace, relation: usize) {
        let of = &self.graph.manifest.relations[relation];
        let Edges { src, dst, ends, .. } = &mut space.edges[relation];
        let first = ends.iter().rev().nth(1).copied().unwrap_or(0);
        let (new, map) = (&mut src[first..], &space.maps[of.src]);
        if self.request.disjoint {
            let parents = &space.maps[of.dst].trees;
            let trees: Vec<u32> =
                dst[first..].iter().map(|&local| parents[local as usize]).collect();
            let total = map.nodes.len() + new.len();
            localise(&mut space.maps[of.src], total, new, |at| Some(trees[at]));
        } else {
            let total =
                map.nodes.len() + new.len().min(self.graph.manifest.nodes[of.src].count as usize);
            localise(&mut space.maps[of.src], total, new, |_| None);
        }
    }

    /// Replaces the relation's sampled edges with all that join two sampled nodes.
    fn induce(&self, space: &mut Workspace, relation: usize, view: &View) -> Result<()> {
        let of = &self.graph.manifest.relations[relation];
        let (sources, map, out) =
            (&space.maps[of.src], &space.maps[of.dst], &mut space.edges[relation]);
        out.clear();
        for (chunk, nodes) in map.nodes.chunks(INDUCED_NODES).enumerate() {
            let lists = self.adjacencies[relation].lists(&mut space.reader, nodes, |_| true)?;
            let view = &lists.as_ref().map_or(*view, |lists| lists.view(view.offsets));
            space.pager.bytes = space.pager.bytes.max(lists.as_ref().map_or(0, |of| of.bytes()));
            for (local, &node) in (chunk * INDUCED_NODES..).zip(nodes) {
                let tree = map.trees.get(local).copied();
                let now = tree.map(|tree| space.trees[tree as usize].time);
                for edge in self.part(relation, view, node, now).edges {
                    if let Some(src) = sources.find(view.sources[edge], tree)
                        && !space.targets[relation].hides(view, edge, node)
                    {
                        out.edges.push(if lists.is_some() { view.row(edge) } else { edge as u64 });
                        out.src.push(src);
                        out.dst.push(local as u32);
                    }
                }
                space.reader.io().monitor.check()?;
                self.check_size(std::slice::from_ref(out))?;
            }
        }
        self.check_size(&space.edges)
    }
}

#[inline]
fn localise(
    map: &mut NodeMap,
    total: usize,
    nodes: &mut [u32],
    tree: impl Fn(usize) -> Option<u32>,
) {
    map.reserve(total);
    for at in 0..nodes.len() {
        if let Some(&soon) = nodes.get(at + AHEAD) {
            map.prefetch(soon, tree(at + AHEAD));
        }
        nodes[at] = map.insert(nodes[at], tree(at));
    }
}
