//! How likely a batch is to ask for each row, found by pushing probability out from the seeds.
//! This takes a fraction of the time of sampling an epoch, and predicts later epochs better.

use super::adjacency::{Adjacency, View};
use super::request::SeedKind;
use super::{Sampler, Space, Subgraphs};
use crate::Result;
use crate::io::{Io, Reader};
use crate::memory::prefetch;

const CHUNK: u64 = 1 << 16;
/// Orders the nodes that these seeds never reach by degree, for the graph's other loaders.
const PRIOR_PER_EDGE: f32 = 4e-9;
const PRIOR_MAX_EDGES: usize = 1000;

/// A value for each node of each type.
type PerNode = Vec<Vec<f32>>;

impl Sampler {
    fn zeros(&self) -> PerNode {
        self.graph.manifest.nodes.iter().map(|of| vec![0.0; of.count as usize]).collect()
    }

    /// How many times a batch has each node as a seed, on average.
    fn seed_rates(&self, io: &Io) -> Result<PerNode> {
        let (mut rates, mut reader) = (self.zeros(), Reader::new(io, Reader::ARENA_BYTES));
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

    pub(super) fn propagate(&self, io: &Io, space: Space) -> Result<Vec<f32>> {
        let manifest = &self.graph.manifest;
        let views: Vec<View> = self.adjacencies.iter().map(Adjacency::view).collect();
        let steps = self.request.hops as u64
            * self.groups.iter().map(|group| views[group[0]].offsets.len() as u64).sum::<u64>();
        let task = io.monitor.task("ranking rows", steps, "nodes");
        let mut edge_scores = match space {
            Space::Edges(_) => vec![0.0; self.graph.space_rows(space) as usize],
            Space::Nodes(_) => Vec::new(),
        };
        let (mut seen, mut frontier) = (self.zeros(), self.seed_rates(io)?);
        self.settle(&mut seen, &mut frontier);
        for hop in 0..self.request.hops {
            let mut rates = self.zeros();
            for group in &self.groups {
                let fanout = self.request.relations[group[0]].fanouts[hop];
                for (node, &chance) in frontier[manifest.relations[group[0]].dst].iter().enumerate()
                {
                    if (node as u64).is_multiple_of(CHUNK) {
                        task.advance(CHUNK)?;
                    }
                    if chance == 0.0 || fanout == 0 {
                        continue;
                    }
                    let degree: usize =
                        group.iter().map(|&at| views[at].edges_into(node as u32).len()).sum();
                    let rate = if fanout < 0 {
                        chance
                    } else {
                        chance * (fanout as f32 / degree as f32).min(1.0)
                    };
                    for &at in group {
                        let (view, rates) = (&views[at], &mut rates[manifest.relations[at].src]);
                        let sources = &view.sources[view.edges_into(node as u32)];
                        for (place, &src) in sources.iter().enumerate() {
                            prefetch(
                                rates,
                                sources.get(place + 16).map_or(0, |&soon| soon as usize),
                            );
                            rates[src as usize] += rate;
                        }
                        if space == Space::Edges(manifest.owner(at)) {
                            view.edges_into(node as u32)
                                .for_each(|edge| edge_scores[view.row(edge) as usize] += rate);
                        }
                    }
                }
            }
            frontier = rates;
            self.settle(&mut seen, &mut frontier);
        }
        let Space::Nodes(node_type) = space else { return Ok(edge_scores) };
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
