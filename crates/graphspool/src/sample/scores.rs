//! How likely a batch is to ask for each row, found by pushing probability out from the seeds.
//! This takes a fraction of the time of sampling an epoch, and predicts later epochs better.

use rayon::prelude::*;

use super::request::SeedKind;
use super::{Sampler, Subgraphs};
use crate::Result;
use crate::io::Io;
use crate::memory::{prefetch, scattered_zeros, thread_pool};
use crate::rows::{Paged, RowReader, Space};
use crate::topology::{Adjacency, View};

/// Each looks through all the draws, so more would gain little.
const MAX_THREADS: usize = 4;
const CHUNK: u64 = 1 << 16;
const READER_BYTES: usize = 4 << 20;
/// Orders the nodes that these seeds never reach by degree, for the graph's other loaders.
const PRIOR_PER_EDGE: f32 = 4e-9;
const PRIOR_MAX_EDGES: usize = 1000;

/// About how many edges cost as much to read through as a second read does.
const EDGES_PER_READ: usize = 2048;

/// A value for each node of each type.
type PerNode = Vec<Vec<f32>>;

/// Adds the rate of each draw whose node is among `rates`, which start at node `first`.
fn add_draws(rates: &mut [f32], first: usize, draws: &[(u32, f32)]) {
    let mut own = [(0, 0.0); 1024];
    for draws in draws.chunks(own.len()) {
        // Without a branch, which would be mispredicted half the time.
        let count = draws.iter().fold(0, |count, &(node, rate)| {
            own[count] = ((node as usize).wrapping_sub(first), rate);
            count + usize::from(own[count].0 < rates.len())
        });
        for (at, &(node, rate)) in own[..count].iter().enumerate() {
            prefetch(rates, own[(at + 32).min(count - 1)].0);
            rates[node] += rate;
        }
    }
}

impl Sampler {
    fn zeros(&self) -> PerNode {
        self.graph.manifest.nodes.iter().map(|of| scattered_zeros(of.count as usize)).collect()
    }

    /// How many times a batch has each node as a seed, on average.
    fn seed_rates(&self, io: &Io) -> Result<PerNode> {
        let (mut rates, mut reader) = (self.zeros(), RowReader::new(io, READER_BYTES));
        let each = 1.0 / self.batches().max(1) as f32;
        for (at, set) in self.request.seeds.iter().enumerate() {
            for start in (0..set.count).step_by(CHUNK as usize) {
                io.monitor.check()?;
                let positions: Vec<u64> = (start..set.count.min(start + CHUNK)).collect();
                let rows = self.rows_at(&mut reader, at, &positions)?;
                match (&set.kind, &self.links[at]) {
                    (SeedKind::Links(links), Some(opened)) => {
                        for [src, dst] in opened.ends.read(&mut reader, &rows)? {
                            rates[links.src][src as usize] += each;
                            rates[links.dst][dst as usize] += each;
                        }
                    }
                    (SeedKind::Nodes(of), _) => {
                        rows.iter().for_each(|&node| rates[*of][node as usize] += each)
                    }
                    _ => unreachable!("link sets are opened"),
                }
            }
        }
        if let Some(rule) = &self.request.negatives {
            for (at, links, _) in self.link_sets() {
                let drawn = self.request.seeds[at].count as f32 * each * rule.amount as f32;
                for &of in &[links.dst, links.src][..if rule.triplet { 1 } else { 2 }] {
                    let share = drawn / rates[of].len() as f32;
                    rates[of].iter_mut().for_each(|rate| *rate += share);
                }
            }
        }
        Ok(rates)
    }

    /// How many scores `space` needs beside those of the nodes.
    pub(super) fn own_scores(&self, space: Space) -> u64 {
        match space {
            Space::Nodes(_) => 0,
            Space::Edges(at) => self.graph.manifest.relations[at].rows,
            Space::Blocks(_) => self
                .paged
                .iter()
                .find(|of| of.space == space)
                .map_or(0, |of| of.array.blocks.rows()),
        }
    }

    /// Adds the reads that each block would save: those of its lists, shared among their blocks.
    fn score_blocks(&self, relation: usize, chances: &[f32], fanout: i64, scores: &mut [f32]) {
        let (view, of) =
            (self.adjacencies[relation].view(), &self.graph.manifest.relations[relation]);
        let whole_lists = fanout < 0 || self.request.consults(relation, of.src).contains(&true);
        let most = if whole_lists { usize::MAX } else { fanout as usize };
        let block = Paged::BLOCK_ELEMENTS as usize;
        for (node, &chance) in chances.iter().enumerate().filter(|(_, chance)| **chance > 0.0) {
            let edges = view.positions_into(node as u32);
            let blocks = edges.start / block..edges.end.div_ceil(block).min(scores.len());
            let reads = edges.len().div_ceil(EDGES_PER_READ).min(most);
            let share = chance * reads as f32 / blocks.len().max(1) as f32;
            blocks.for_each(|block| scores[block] += share);
        }
    }

    pub(super) fn propagate(&self, io: &Io, space: Space) -> Result<Vec<f32>> {
        let (manifest, hops) = (&self.graph.manifest, self.request.hops);
        let views: Vec<View> = self.adjacencies.iter().map(Adjacency::view).collect();
        let steps = hops as u64 * views.iter().map(|view| view.offsets.len() as u64).sum::<u64>();
        let task = io.monitor.task("ranking rows", steps, "nodes");
        let mut own = scattered_zeros(self.own_scores(space) as usize);
        let mut reader = RowReader::new(io, READER_BYTES);
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let (threads, mut draws) = (thread_pool(cores.min(MAX_THREADS))?, Vec::new());
        let (mut seen, mut frontier) = (self.zeros(), self.seed_rates(io)?);
        self.settle(&mut seen, &mut frontier);
        for hop in 0..hops {
            let mut rates = self.zeros();
            for (group, &at) in self.groups.iter().flat_map(|of| of.iter().map(move |at| (of, at)))
            {
                let (adjacency, relation) = (&self.adjacencies[at], &manifest.relations[at]);
                let fanout = self.request.relations[group[0]].fanouts[hop];
                let (chances, rates) = (&frontier[relation.dst], &mut rates[relation.src]);
                if adjacency.paged().is_some_and(|paged| paged.sources.space == space) {
                    self.score_blocks(at, chances, fanout, &mut own);
                }
                // No list is read for the nodes that the last hop finds.
                if fanout == 0 || (hop + 1 == hops && matches!(space, Space::Blocks(_))) {
                    continue;
                }
                let with_rows = space == Space::Edges(manifest.owner(at));
                let wanted = |nodes: std::ops::Range<usize>| {
                    chances[nodes].iter().any(|&chance| chance > 0.0)
                };
                adjacency.scan(&mut reader, (wanted, with_rows), |nodes, view| {
                    for node in nodes.clone().filter(|&node| chances[node] > 0.0) {
                        let degree = |&at: &usize| views[at].positions_into(node as u32).len();
                        let share = fanout as f32 / group.iter().map(degree).sum::<usize>() as f32;
                        let rate = chances[node] * if fanout < 0 { 1.0 } else { share.min(1.0) };
                        let edges = view.edges_into(node as u32);
                        draws.extend(view.sources[edges.clone()].iter().map(|&src| (src, rate)));
                        if with_rows {
                            edges.for_each(|edge| own[view.row(edge) as usize] += rate);
                        }
                    }
                    let share = rates.len().div_ceil(threads.current_num_threads()).max(1);
                    let parts = rates.par_chunks_mut(share).enumerate();
                    threads.install(|| {
                        parts.for_each(|(at, part)| add_draws(part, at * share, &draws))
                    });
                    draws.clear();
                    task.advance(nodes.len() as u64)
                })?;
            }
            frontier = rates;
            self.settle(&mut seen, &mut frontier);
        }
        let Space::Nodes(node_type) = space else { return Ok(own) };
        let mut scores = seen.swap_remove(node_type);
        for (view, _) in views.iter().zip(&manifest.relations).filter(|(_, of)| of.dst == node_type)
        {
            for (node, score) in scores.iter_mut().enumerate() {
                *score +=
                    PRIOR_PER_EDGE * view.edges_into(node as u32).len().min(PRIOR_MAX_EDGES) as f32;
            }
        }
        Ok(scores)
    }

    /// Turns the rate at which each node is drawn into the chance that it is expanded next.
    fn settle(&self, seen: &mut PerNode, rates: &mut PerNode) {
        let pairs = seen.iter_mut().flatten().zip(rates.iter_mut().flatten());
        for (seen, rate) in pairs.filter(|(seen, rate)| **rate > 0.0 || **seen > 0.0) {
            let new = (1.0 - *seen) * -(-*rate).exp_m1();
            *seen += new;
            if self.request.layers {
                *rate = *seen;
            } else if !self.request.disjoint {
                *rate = new;
            }
        }
    }
}
