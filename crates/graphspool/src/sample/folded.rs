//! A subgraph whose last hop is folded: the neighbours that a destination drew in one relation
//! become one stand-in node, with one edge.
//!
//! Beside the batch's fields, each node type and relation (a *group*: `n0`, `e1`) that has columns
//! gets arrays that users never see:
//!
//! - `fold/GROUP/kept`, the rows of its own nodes or edges;
//! - `fold/GROUP/rows`, those and then each stand-in's members, in the order of sampling;
//! - `fold/GROUP/mean` (or `sum`, or `max`), the number of each stand-in's members.
//!
//! So a subgraph says by itself how its rows are folded, also in a window or a spool.

use std::iter::repeat_n;

use rustc_hash::FxHashMap;

use super::expand::{Edges, Workspace};
use super::output::{Output, rows_of, widen};
use super::request::FoldRule;
use super::{Array, Lookup, Sampler};
use crate::Result;
use crate::rows::{Field, Reduction, StandIns};
use crate::store::Dtype;
use crate::topology::View;

/// Where the stand-ins of each group are among a batch's arrays. It is empty for a plain batch.
#[derive(Default)]
pub struct Folds(FxHashMap<String, (Reduction, usize)>);

impl Folds {
    pub fn find(arrays: &[Array]) -> Self {
        let parse = |(place, array): (usize, &Array)| {
            let (group, name) = array.key.strip_prefix("fold/")?.split_once('/')?;
            let reduction = Reduction::ALL.into_iter().find(|of| of.name() == name)?;
            (array.dtype == Dtype::Int64).then(|| (group.to_owned(), (reduction, place)))
        };
        Self(arrays.iter().enumerate().filter_map(parse).collect())
    }

    /// Those of the field `key`.
    pub fn stand_ins<'a>(&self, arrays: &'a [Array], key: &str) -> Option<StandIns<'a>> {
        let &(reduction, place) = self.0.get(key.split_once('/')?.0)?;
        Some(StandIns { reduction, sizes: arrays[place].data.cast() })
    }

    /// What `lookup` makes of the batch.
    pub fn field<'a>(&self, arrays: &'a [Array], lookup: &'a Lookup) -> Result<Field<'a>> {
        let fetched = Array::ids(arrays, &lookup.rows).len();
        Field::new(&lookup.table, fetched, self.stand_ins(arrays, &lookup.key))
    }
}

/// One relation's last hop, whose sources have not been given local ids.
struct LastHop {
    /// How many edges came before it.
    kept: usize,
    dst: Vec<u32>,
    sizes: Vec<u32>,
}

impl LastHop {
    fn new(edges: &Edges) -> Self {
        let kept = edges.ends.iter().rev().nth(1).copied().unwrap_or(0);
        let runs = edges.dst[kept..].chunk_by(|a, b| a == b);
        let (dst, sizes) = runs.map(|run| (run[0], run.len() as u32)).unzip();
        Self { kept, dst, sizes }
    }
}

/// `ends`, with the last hop made `count` long.
fn with_last(ends: &[usize], count: usize, has_hops: bool) -> Vec<usize> {
    let mut ends = ends.to_vec();
    if has_hops {
        ends.pop();
        ends.push(ends.last().unwrap_or(&0) + count);
    }
    ends
}

impl Sampler {
    pub(super) fn emit_folded(
        &self,
        rule: &FoldRule,
        space: &Workspace,
        views: &[View],
        out: &mut Output,
    ) -> Result<()> {
        let (relations, has_hops) = (&self.graph.manifest.relations, self.request.hops > 0);
        let hops: Vec<LastHop> = space.edges.iter().map(LastHop::new).collect();
        let mut out_of = vec![Vec::new(); space.maps.len()];
        relations.iter().enumerate().for_each(|(at, of)| out_of[of.src].push(at));
        let reduction = rule.reduction.name();
        for (at, (map, out_of)) in space.maps.iter().zip(&out_of).enumerate() {
            let (kept, own) = (map.nodes.len(), || out_of.iter().map(|&of| &hops[of]));
            let count: usize = own().map(|hop| hop.sizes.len()).sum();
            let ids = widen(&map.nodes).chain(repeat_n(-1, count));
            out.fill(format!("n{at}/n_id"), &[kept + count], ids)?;
            if self.request.disjoint {
                let of_parents = out_of.iter().flat_map(|&of| {
                    let trees = &space.maps[relations[of].dst].trees;
                    hops[of].dst.iter().map(|&dst| &trees[dst as usize])
                });
                let trees = map.trees.iter().chain(of_parents);
                let groups = trees.map(|&tree| space.trees[tree as usize].group.into());
                out.fill(format!("n{at}/batch"), &[kept + count], groups)?;
            }
            let ends = with_last(&space.node_ends[at], count, has_hops);
            out.counts(format!("n{at}/num_sampled_nodes"), &ends)?;
            if rule.lists_nodes[at] {
                let members = out_of.iter().map(|&of| &space.edges[of].src[hops[of].kept..]);
                let total = kept + members.clone().map(<[u32]>::len).sum::<usize>();
                let rows = widen(&map.nodes).chain(members.flat_map(widen));
                out.list(format!("fold/n{at}/kept"), widen(&map.nodes))?;
                out.fill(format!("fold/n{at}/rows"), &[total], rows)?;
                let sizes = own().flat_map(|hop| widen(&hop.sizes));
                out.fill(format!("fold/n{at}/{reduction}"), &[count], sizes)?;
            }
        }
        let mut next: Vec<usize> = space.maps.iter().map(|map| map.nodes.len()).collect();
        for (at, ((of, hop), view)) in space.edges.iter().zip(&hops).zip(views).enumerate() {
            let (kept, count, first) = (hop.kept, hop.sizes.len(), next[relations[at].src]);
            next[relations[at].src] += count;
            let src = widen(&of.src[..kept]).chain(first as i64..(first + count) as i64);
            let pairs = src.chain(widen(&of.dst[..kept])).chain(widen(&hop.dst));
            out.fill(format!("e{at}/edge_index"), &[2, kept + count], pairs)?;
            let ids = rows_of(view, &of.edges[..kept]).chain(repeat_n(-1, count));
            out.fill(format!("e{at}/e_id"), &[kept + count], ids)?;
            out.counts(format!("e{at}/num_sampled_edges"), &with_last(&of.ends, count, has_hops))?;
            let sizes = repeat_n(1, kept).chain(widen(&hop.sizes));
            out.fill(format!("e{at}/num_folded"), &[kept + count], sizes)?;
            if rule.lists_edges[at] {
                out.list(format!("fold/e{at}/kept"), rows_of(view, &of.edges[..kept]))?;
                out.list(format!("fold/e{at}/rows"), rows_of(view, &of.edges))?;
                out.list(format!("fold/e{at}/{reduction}"), widen(&hop.sizes))?;
            }
        }
        Ok(())
    }
}
