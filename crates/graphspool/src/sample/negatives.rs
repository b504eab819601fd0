//! Negative links: random ends, by weight, from before the seed's time, and not true edges.

use std::sync::Arc;

use super::request::{Links, NegativeRule, Request};
use crate::Result;
use crate::base::error::fail;
use crate::base::random::Random;
use crate::rows::{RowReader, Table};
use crate::topology::{Adjacency, Ends, Opener, TimeRule, pair_key};

/// How many true edges may be drawn in a row before the candidates are searched in order.
const MAX_DRAWS: usize = 1000;
/// How many sources a binary negative searches in that way.
const MAX_SEARCHES: usize = 64;
const READER_BYTES: usize = 2 << 20;

/// The nodes that may be one end of a negative.
struct Candidates {
    count: usize,
    /// Without weightless nodes, and in time order. Empty if that is all nodes in their own order.
    nodes: Vec<u32>,
    times: Vec<i64>,
    sums: Vec<f64>,
}

impl Candidates {
    fn new(
        reader: &mut RowReader,
        count: u64,
        time: Option<(&TimeRule, &Table)>,
        weight: Option<&Table>,
    ) -> Result<Self> {
        let (mut nodes, mut times, mut sums) = (Vec::new(), Vec::new(), Vec::new());
        if time.is_none() && weight.is_none() {
            return Ok(Self { count: count as usize, nodes, times, sums });
        }
        let mut read = |table: &Table| table.read_to_vec(reader, 0..count);
        let weights = weight
            .map(|table| read(table).map(|bytes| table.dtype.to_floats(&bytes)))
            .transpose()?;
        nodes.extend(
            (0..count as u32)
                .filter(|&node| weights.as_ref().is_none_or(|all| all[node as usize] > 0.0)),
        );
        if let Some((rule, table)) = time {
            let keys = rule.keys(table, &read(table)?)?;
            nodes.sort_by_key(|&node| keys[node as usize]);
            times.extend(nodes.iter().map(|&node| keys[node as usize]));
        }
        if let Some(weights) = weights {
            sums.extend(nodes.iter().scan(0.0, |sum, &node| {
                *sum += weights[node as usize];
                Some(*sum)
            }));
        }
        Ok(Self { count: nodes.len(), nodes, times, sums })
    }

    /// How many existed at `now`. If none did, the earliest stands in, as in PyG.
    fn available(&self, now: Option<(&TimeRule, i64)>) -> usize {
        match now.filter(|_| !self.times.is_empty()) {
            Some((rule, now)) => {
                self.times.partition_point(|&time| !rule.is_future(time, now)).max(1)
            }
            None => self.count,
        }
    }

    fn node(&self, at: usize) -> u32 {
        self.nodes.get(at).copied().unwrap_or(at as u32)
    }

    fn draw(&self, available: usize, random: &mut Random) -> u32 {
        self.node(match self.sums.get(..available).filter(|sums| !sums.is_empty()) {
            Some(sums) => {
                let point = random.fraction() * sums[available - 1];
                sums.partition_point(|&sum| sum <= point).min(available - 1)
            }
            None => random.below(available as u64) as usize,
        })
    }
}

pub(super) struct Negatives {
    ends: [Candidates; 2],
    /// With filtering: the stored relation, held-out edges included, and the given seeds, sorted.
    true_edges: Option<Adjacency>,
    true_pairs: Vec<u64>,
}

impl Negatives {
    pub fn new(
        opener: &mut Opener,
        (request, tables): (&Request, &[Arc<Table>]),
        links: &Links,
        filter: bool,
    ) -> Result<Self> {
        let mut reader = RowReader::new(opener.io, READER_BYTES);
        let [src, dst] = [(links.src, 0), (links.dst, 1)].map(|(node_type, end)| {
            let table = |at: Option<usize>| at.map(|at| &*tables[at]);
            let time = request.time.as_ref().zip(table(request.node_times[node_type]));
            let count = opener.graph.manifest.nodes[node_type].count;
            Candidates::new(&mut reader, count, time, table(links.weights[end]))
        });
        let mut true_pairs = Vec::new();
        if let Some(table) = links.pairs.filter(|_| filter).map(|at| &tables[at]) {
            let rows: Vec<u64> = (0..table.rows()).collect();
            let pairs = Ends::given(table.clone()).read(&mut reader, &rows)?;
            true_pairs.extend(pairs.iter().map(|&[src, dst]| pair_key(src, dst)));
            true_pairs.sort_unstable();
        }
        let true_edges = links.relation.filter(|_| filter).map(|at| opener.stored(at, false));
        Ok(Self { ends: [src?, dst?], true_edges: true_edges.transpose()?, true_pairs })
    }

    pub fn bytes(&self) -> u64 {
        let of = |end: &Candidates| 4 * end.nodes.len() + 8 * (end.times.len() + end.sums.len());
        (self.ends.iter().map(of).sum::<usize>() + 8 * self.true_pairs.len()) as u64
    }

    /// Adds negatives to the positives in `src` and `dst`; a triplet's adds only a destination.
    /// Negative `i` goes with positive `i` modulo their number, and takes its time.
    pub fn append(
        &self,
        [src, dst]: &mut [Vec<u32>; 2],
        rule: &NegativeRule,
        time: Option<(&TimeRule, &[i64])>,
        mut random: Random,
        reader: &mut RowReader,
    ) -> Result<()> {
        let (positives, monitor) = (src.len(), reader.io().monitor.clone());
        // A failed read ends the search, as a free pair does.
        let mut if_free = |(src, dst): (u32, u32)| {
            let stored = self.true_edges.as_ref().map(|edges| edges.has_edge(reader, src, dst));
            let given = self.true_pairs.binary_search(&pair_key(src, dst)).is_ok();
            stored
                .unwrap_or(Ok(false))
                .map(|stored| (!stored && !given).then_some((src, dst)))
                .transpose()
        };
        for at in (0..(positives as f64 * rule.amount).ceil() as usize).map(|at| at % positives) {
            monitor.check()?;
            let now = time.map(|(rule, times)| (rule, times[at]));
            let [sources, destinations] = self.ends.each_ref().map(|end| end.available(now));
            let source = |random: &mut Random| {
                if rule.triplet { src[at] } else { self.ends[0].draw(sources, random) }
            };
            let mut draws = (0..MAX_DRAWS)
                .map(|_| (source(&mut random), self.ends[1].draw(destinations, &mut random)));
            let found = draws.find_map(&mut if_free).or_else(|| {
                (0..if rule.triplet { 1 } else { MAX_SEARCHES }).find_map(|_| {
                    let (from, start) =
                        (source(&mut random), random.below(destinations as u64) as usize);
                    (start..destinations)
                        .chain(0..start)
                        .map(|at| (from, self.ends[1].node(at)))
                        .find_map(&mut if_free)
                })
            });
            let Some((from, to)) = found.transpose()? else {
                fail!(
                    Input,
                    "no negative could be found for the link ({}, {}): every candidate is a true \
                     edge. Turn filter_negatives off.",
                    src[at],
                    dst[at]
                );
            };
            src.extend((!rule.triplet).then_some(from));
            dst.push(to);
        }
        Ok(())
    }
}
