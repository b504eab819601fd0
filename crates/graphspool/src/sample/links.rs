//! Link seeds: their ends, their negatives, and hiding them from their own batch.

use super::expand::Workspace;
use super::negatives::Negatives;
use super::output::{Output, widen};
use super::request::{Links, SeedKind};
use super::seeds::Seeds;
use super::{Sampler, Ticket};
use crate::Result;
use crate::base::random::Random;
use crate::topology::{Ends, Match, pair_key};

/// What one set of link seeds needs beside its request.
pub(super) struct LinkSet {
    pub ends: Ends,
    /// One for each of the request's aligned relations.
    pub aligned: Vec<Ends>,
    pub negatives: Option<Negatives>,
}

impl Sampler {
    pub(super) fn link_sets(&self) -> impl Iterator<Item = (usize, &Links, &LinkSet)> {
        let sets = self.request.seeds.iter().zip(&self.links).enumerate();
        sets.filter_map(|(at, (set, opened))| match (&set.kind, opened) {
            (SeedKind::Links(links), Some(opened)) => Some((at, links, opened)),
            _ => None,
        })
    }

    pub(super) fn plant_links(
        &self,
        ticket: &Ticket,
        sets: &[Seeds],
        space: &mut Workspace,
        out: &mut Output,
    ) -> Result<()> {
        // The sources and destinations of each set: positives, then negatives.
        let mut ends = Vec::new();
        for (at, links, set) in self.link_sets() {
            let seeds = &sets[at];
            let pairs = set.ends.read(&mut space.reader, &seeds.rows)?;
            self.hide(space, &links.hides, [links.src, links.dst], &seeds.rows, &pairs);
            for ((relation, hides), ends) in links.aligned.iter().zip(&set.aligned) {
                let of = &self.graph.manifest.relations[*relation];
                let pairs = ends.read(&mut space.reader, &seeds.rows)?;
                self.hide(space, hides, [of.src, of.dst], &seeds.rows, &pairs);
            }
            let mut both = [0, 1].map(|end| pairs.iter().map(|pair| pair[end]).collect::<Vec<_>>());
            if let (Some(negatives), Some(rule)) = (&set.negatives, &self.request.negatives) {
                let Ticket { seed, epoch, index, .. } = *ticket;
                let random = Random::new(&[Self::NEGATIVES, seed, epoch, index, at as u64]);
                let time = self.request.time.as_ref().map(|rule| (rule, &seeds.times[..]));
                negatives.append(&mut both, rule, time, random, &mut space.reader)?;
            }
            ends.push(both);
        }
        if !self.request.disjoint {
            let mut unique = vec![Vec::new(); space.maps.len()];
            for ((_, links, _), [src, dst]) in self.link_sets().zip(&ends) {
                unique[links.src].extend_from_slice(src);
                unique[links.dst].extend_from_slice(dst);
            }
            for (mut nodes, map) in unique.into_iter().zip(&mut space.maps) {
                nodes.sort_unstable();
                nodes.dedup();
                nodes.into_iter().for_each(|node| _ = map.add_seed(node, None));
            }
        }
        for ((at, links, _), mut both) in self.link_sets().zip(ends) {
            for (nodes, node_type) in both.iter_mut().zip([links.src, links.dst]) {
                let map = &mut space.maps[node_type];
                for (place, node) in nodes.iter_mut().enumerate() {
                    *node = if self.request.disjoint {
                        map.add_seed(*node, Some(sets[at].plant(&mut space.trees, place)))
                    } else {
                        map.find(*node, None).expect("planted above")
                    };
                }
            }
            self.emit_links(at, &both, out)?;
        }
        Ok(())
    }

    /// `rows` and `pairs` are the same links, between nodes of `types`.
    fn hide(
        &self,
        space: &mut Workspace,
        hides: &[(usize, Match)],
        types: [usize; 2],
        rows: &[u64],
        pairs: &[[u32; 2]],
    ) {
        for &(relation, by) in hides {
            let targets = &mut space.targets[relation];
            match by {
                Match::Row => targets.rows.extend(rows),
                Match::Pair => targets.pairs.extend(pairs.iter().map(|&[a, b]| pair_key(a, b))),
                Match::FlippedPair => {
                    targets.pairs.extend(pairs.iter().map(|&[a, b]| pair_key(b, a)))
                }
            }
            for (end, node_type) in types.into_iter().enumerate() {
                if node_type == self.graph.manifest.relations[relation].dst {
                    targets.into.extend(pairs.iter().map(|pair| pair[end]));
                }
            }
        }
    }

    fn emit_links(&self, set: usize, [src, dst]: &[Vec<u32>; 2], out: &mut Output) -> Result<()> {
        let Some(rule) = self.request.negatives.as_ref().filter(|rule| rule.triplet) else {
            return out.pairs(format!("s{set}/edge_label_index"), src, dst);
        };
        let (count, each) = (src.len(), rule.amount as usize);
        out.list(format!("s{set}/src_index"), widen(src))?;
        out.list(format!("s{set}/dst_pos_index"), widen(&dst[..count]))?;
        let shape = if each == 1 { &[count][..] } else { &[count, each] };
        for (at, local) in out.add(format!("s{set}/dst_neg_index"), shape)?.iter_mut().enumerate() {
            *local = dst[count * (1 + at % each) + at / each].into();
        }
        Ok(())
    }
}
