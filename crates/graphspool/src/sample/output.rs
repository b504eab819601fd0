//! A finished subgraph as int64 arrays under PyG's names.

use super::expand::{AHEAD, Workspace};
use super::request::SubgraphType;
use super::{Array, Sampler};
use crate::Result;
use crate::memory::Pool;
use crate::store::Dtype;
use crate::topology::View;

pub(super) struct Output<'a> {
    pub pool: &'a Pool,
    pub arrays: Vec<Array>,
}

impl Output<'_> {
    /// Adds an array for the caller to fill.
    pub fn add(&mut self, key: String, shape: &[usize]) -> Result<&mut [i64]> {
        let data = self.pool.take(8 * shape.iter().product::<usize>())?;
        let shape = shape.iter().map(|&len| len as u64).collect();
        self.arrays.push(Array { key, dtype: Dtype::Int64, shape, data });
        Ok(self.arrays.last_mut().expect("pushed above").data.cast_mut())
    }

    pub fn list(&mut self, key: String, values: impl ExactSizeIterator<Item = i64>) -> Result<()> {
        self.fill(key, &[values.len()], values)
    }

    pub fn fill(
        &mut self,
        key: String,
        shape: &[usize],
        values: impl Iterator<Item = i64>,
    ) -> Result<()> {
        let out = self.add(key, shape)?;
        values.enumerate().for_each(|(at, value)| out[at] = value);
        Ok(())
    }

    /// Adds two rows of local ids.
    pub fn pairs(&mut self, key: String, src: &[u32], dst: &[u32]) -> Result<()> {
        let (top, bottom) = self.add(key, &[2, src.len()])?.split_at_mut(src.len());
        for (out, ids) in [(top, src), (bottom, dst)] {
            out.iter_mut().zip(ids).for_each(|(out, &id)| *out = id.into());
        }
        Ok(())
    }

    pub fn counts(&mut self, key: String, ends: &[usize]) -> Result<()> {
        let before = |at: usize| if at == 0 { 0 } else { ends[at - 1] };
        self.list(key, (0..ends.len()).map(|at| (ends[at] - before(at)) as i64))
    }
}

pub(super) fn widen(ids: &[u32]) -> impl ExactSizeIterator<Item = i64> {
    ids.iter().map(|&id| id.into())
}

/// The relation's row for each of the sampled `edges`.
pub(super) fn rows_of(view: &View, edges: &[u64]) -> impl ExactSizeIterator<Item = i64> {
    (0..edges.len()).map(|at| {
        view.prefetch_row(edges.get(at + 4 * AHEAD).map_or(0, |&edge| edge as usize));
        view.row(edges[at] as usize) as i64
    })
}

impl Sampler {
    pub(super) fn emit(&self, space: &Workspace, views: &[View], out: &mut Output) -> Result<()> {
        if let Some(rule) = &self.request.fold {
            return self.emit_folded(rule, space, views, out);
        }
        let by_hop = self.request.subgraph == SubgraphType::Directional;
        for (at, map) in space.maps.iter().enumerate() {
            out.list(format!("n{at}/n_id"), widen(&map.nodes))?;
            if self.request.disjoint {
                let groups = map.trees.iter().map(|&tree| space.trees[tree as usize].group.into());
                out.list(format!("n{at}/batch"), groups)?;
            }
            if by_hop {
                out.counts(format!("n{at}/num_sampled_nodes"), &space.node_ends[at])?;
            }
        }
        for (at, (of, view)) in space.edges.iter().zip(views).enumerate() {
            if let Some(mirror) = self.request.relations[at].mirror {
                self.emit_both_ways(space, views, (at, mirror), out)?;
                continue;
            }
            out.pairs(format!("e{at}/edge_index"), &of.src, &of.dst)?;
            out.list(format!("e{at}/e_id"), rows_of(view, &of.edges))?;
            if by_hop {
                out.counts(format!("e{at}/num_sampled_edges"), &of.ends)?;
            }
        }
        Ok(())
    }

    /// The relation's edges and its mirror's, flipped, sorted by destination and without repeats.
    fn emit_both_ways(
        &self,
        space: &Workspace,
        views: &[View],
        (relation, mirror): (usize, usize),
        out: &mut Output,
    ) -> Result<()> {
        let (own, other) = (&space.edges[relation], &space.edges[mirror]);
        let mut edges = Vec::with_capacity(own.edges.len() + other.edges.len());
        for (of, src, dst, edge) in [
            (relation, &own.src, &own.dst, &own.edges),
            (mirror, &other.dst, &other.src, &other.edges),
        ] {
            edges.extend(
                (0..edge.len()).map(|at| (dst[at], src[at], views[of].row(edge[at] as usize))),
            );
        }
        // The sort is stable, so an edge that was sampled itself keeps its own id.
        edges.sort_by_key(|&(dst, src, _)| (dst, src));
        edges.dedup_by_key(|&mut (dst, src, _)| (dst, src));
        let (src, dst): (Vec<u32>, Vec<u32>) =
            edges.iter().map(|&(dst, src, _)| (src, dst)).unzip();
        out.pairs(format!("e{relation}/edge_index"), &src, &dst)?;
        out.list(format!("e{relation}/e_id"), edges.iter().map(|&(_, _, row)| row as i64))
    }
}
