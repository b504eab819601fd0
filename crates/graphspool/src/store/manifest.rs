//! The description of a graph. `docs/formats.md` has the layout.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{ArrayEntry, Dtype};

pub type Arrays = BTreeMap<String, ArrayEntry>;

#[derive(Clone, Serialize, Deserialize)]
pub struct Manifest {
    /// Random. It names what is cached for this store in scratch.
    pub id: String,
    /// False for a graph with one unnamed node type and one unnamed relation.
    pub typed: bool,
    pub nodes: Vec<NodeType>,
    pub relations: Vec<Relation>,
    /// Facts that the Python package keeps, and whose form is checked here.
    pub attributes: serde_json::Map<String, serde_json::Value>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct NodeType {
    pub name: String,
    pub count: u64,
    pub columns: Arrays,
    pub splits: Arrays,
    /// Arrays of any length that the importer keeps, such as original ids. No loader reads them.
    pub extras: Arrays,
}

/// A *row* is an edge of the source; an *edge* is an entry of the CSC. A symmetric relation has
/// two edges for most rows.
#[derive(Clone, Serialize, Deserialize)]
pub struct Relation {
    pub src: usize,
    pub name: String,
    pub dst: usize,
    pub rows: u64,
    pub symmetric: bool,
    /// The relation whose rows, columns and splits this one shares, with the ends swapped.
    pub reverse_of: Option<usize>,
    /// Where each destination's edges start, and where the last one's end.
    pub offsets: ArrayEntry,
    pub sources: ArrayEntry,
    /// The row of each edge. Absent in a merged relation, whose rows are its edges.
    pub edge_ids: Option<ArrayEntry>,
    /// The source and destination of each row. Absent in merged and reverse relations.
    pub ends: Option<ArrayEntry>,
    pub columns: Arrays,
    pub splits: Arrays,
}

impl Manifest {
    /// Node ids are 32 bits wide, and the largest value marks "none".
    pub const MAX_NODES: u64 = u32::MAX as u64;

    pub fn arrays(&self) -> impl Iterator<Item = &ArrayEntry> {
        let of_nodes = self.nodes.iter().flat_map(|nodes| {
            [&nodes.columns, &nodes.splits, &nodes.extras].into_iter().flat_map(Arrays::values)
        });
        of_nodes.chain(self.relations.iter().flat_map(|relation| {
            let topology = [&relation.offsets, &relation.sources].into_iter();
            let topology = topology.chain(&relation.edge_ids).chain(&relation.ends);
            topology.chain(relation.columns.values()).chain(relation.splits.values())
        }))
    }

    pub fn arrays_mut(&mut self) -> impl Iterator<Item = &mut ArrayEntry> {
        let of_nodes =
            self.nodes.iter_mut().flat_map(|NodeType { columns, splits, extras, .. }| {
                [columns, splits, extras].into_iter().flat_map(Arrays::values_mut)
            });
        of_nodes.chain(self.relations.iter_mut().flat_map(|relation| {
            let Relation { offsets, sources, edge_ids, ends, columns, splits, .. } = relation;
            let topology = [offsets, sources].into_iter().chain(edge_ids).chain(ends);
            topology.chain(columns.values_mut()).chain(splits.values_mut())
        }))
    }

    /// The relation that owns the rows of relation `index`.
    pub fn owner(&self, index: usize) -> usize {
        self.relations[index].reverse_of.unwrap_or(index)
    }

    pub fn relation_label(&self, index: usize) -> String {
        let Relation { src, name, dst, .. } = &self.relations[index];
        if !self.typed {
            return "the edges".into();
        }
        format!("({}, {name}, {})", self.nodes[*src].name, self.nodes[*dst].name)
    }

    pub(super) fn check(&self) -> Result<(), String> {
        if let Some(array) = self.arrays().find(|array| !array.is_sound()) {
            return Err(format!("the sizes given for {} disagree", array.file.path));
        }
        let all_have = |arrays: &Arrays, rows| arrays.values().all(|array| array.rows() == rows);
        for nodes in &self.nodes {
            if nodes.count > Self::MAX_NODES || !all_have(&nodes.columns, nodes.count) {
                return Err(format!("the sizes given for node type {:?} disagree", nodes.name));
            }
        }
        for relation in &self.relations {
            let is = |array: &ArrayEntry, dtype, shape: &[u64]| {
                array.dtype == dtype && array.shape == shape && array.offset() == 0
            };
            let (edges, rows) = (relation.sources.rows(), relation.rows);
            let owner = relation.reverse_of.map_or(Some(relation), |at| self.relations.get(at));
            let sound = relation.src < self.nodes.len()
                && self
                    .nodes
                    .get(relation.dst)
                    .is_some_and(|dst| is(&relation.offsets, Dtype::Uint64, &[dst.count + 1]))
                && is(&relation.sources, Dtype::Uint32, &[edges])
                && relation.ends.iter().all(|ends| is(ends, Dtype::Uint32, &[rows, 2]))
                && owner.is_some_and(|owner| owner.rows == rows && owner.reverse_of.is_none())
                && all_have(&relation.columns, rows)
                && match &relation.edge_ids {
                    Some(ids) => is(ids, Dtype::for_ids(rows), &[edges]),
                    None => rows == edges,
                };
            if !sound {
                return Err(format!("the sizes given for relation {:?} disagree", relation.name));
            }
        }
        Ok(())
    }
}
