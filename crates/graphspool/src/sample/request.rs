//! What a loader asks of the sampler. The Python package checks it and resolves its names.

use serde::{Deserialize, Serialize};

use crate::rows::Reduction;
use crate::topology::{Match, TimeRule};

/// A place in the list of tables that comes with a request.
pub type TableRef = usize;

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Request {
    pub seeds: Vec<SeedSet>,
    /// Every batch takes the same positions of each set. Otherwise the sets are laid end to end.
    pub aligned: bool,
    pub batch_size: u64,
    pub shuffle: bool,
    pub drop_last: bool,
    pub hops: usize,
    pub relations: Vec<RelationRequest>,
    pub node_times: Vec<Option<TableRef>>,
    /// One fan-out for all the relations into a node.
    pub shared_fanout: bool,
    pub replace: bool,
    /// Each seed grows a tree of its own.
    pub disjoint: bool,
    /// Each hop expands every node so far, not only the new ones.
    pub layers: bool,
    pub subgraph: SubgraphType,
    pub time: Option<TimeRule>,
    pub negatives: Option<NegativeRule>,
    /// Left out if absent, so that a plain request keeps the fingerprint that it was released with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fold: Option<FoldRule>,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct FoldRule {
    pub reduction: Reduction,
    /// For each node type and each relation, whether anything reads the ids of its members.
    pub lists_nodes: Vec<bool>,
    pub lists_edges: Vec<bool>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum SubgraphType {
    Directional,
    Bidirectional,
    Induced,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct SeedSet {
    pub count: u64,
    /// The node, or the relation's row, at each position. By default the position itself.
    pub rows: Option<TableRef>,
    pub time: Option<SeedTime>,
    pub kind: SeedKind,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum SeedKind {
    Nodes(usize),
    Links(Links),
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Links {
    pub src: usize,
    pub dst: usize,
    /// Absent for a relation that is only predicted.
    pub relation: Option<usize>,
    /// `[count, 2]`. Without it, the seeds are rows of `relation`.
    pub pairs: Option<TableRef>,
    /// Where a batch's own targets are hidden from its message passing.
    pub hides: Vec<(usize, Match)>,
    /// Other relations whose row `i` describes what row `i` of this one does, and where those rows
    /// are hidden.
    #[serde(default)]
    pub aligned: Vec<(usize, Vec<(usize, Match)>)>,
    /// How likely each source, and each destination, is as a negative.
    pub weights: [Option<TableRef>; 2],
}

#[derive(Clone, Copy, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum SeedTime {
    ByPosition(TableRef),
    ByRow(TableRef),
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct RelationRequest {
    /// For each hop; -1 is all.
    pub fanouts: Vec<i64>,
    pub time: Option<TableRef>,
    pub weight: Option<TableRef>,
    pub held_out: Vec<HeldOut>,
    /// The relation whose sampled edges, flipped, join this one's in a bidirectional subgraph.
    pub mirror: Option<usize>,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct HeldOut {
    /// Rows of the relation `of`.
    pub rows: TableRef,
    pub of: usize,
    pub by: Match,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct NegativeRule {
    pub triplet: bool,
    pub amount: f64,
    pub filter: bool,
}

impl Request {
    /// Whether choosing among the relation's edges looks at their times, and at their weights.
    pub(super) fn consults(&self, relation: usize, src: usize) -> [bool; 2] {
        let asked = &self.relations[relation];
        [asked.time.is_some() || self.node_times[src].is_some(), asked.weight.is_some()]
    }
}
