//! How the Python package names and groups a spool's fields. The engine only checks it.

use std::collections::HashSet;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Result;
use crate::store::consistency::{are_distinct, is_path};
use crate::store::{ArrayEntry, Dtype, document};

type RelationName = [String; 3];

// With `deserialize_with`, a field that may be null still has to be there.
#[derive(Serialize, Deserialize)]
struct Layout {
    typed: bool,
    nodes: Vec<String>,
    relations: Vec<RelationName>,
    layers: bool,
    #[serde(deserialize_with = "Option::deserialize")]
    negatives: Option<Negatives>,
    without_e_id: Vec<usize>,
    seeds: Vec<Seeds>,
    #[serde(deserialize_with = "Option::deserialize")]
    store: Option<NeededStore>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Negatives {
    Binary,
    Triplet,
}

#[derive(Serialize, Deserialize)]
struct Seeds {
    of: Owner,
    ids_as_input: bool,
    #[serde(deserialize_with = "Option::deserialize")]
    time_dtype: Option<Dtype>,
    shift_labels: bool,
}

#[derive(PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(untagged)]
enum Owner {
    Nodes(String),
    Relation(RelationName),
}

/// Where a replay finds the rows that a topology-only spool leaves out.
#[derive(Serialize, Deserialize)]
struct NeededStore {
    path: String,
    id: String,
    lookups: Vec<Lookup>,
}

#[derive(Serialize, Deserialize)]
struct Lookup {
    key: String,
    rows: String,
    #[serde(deserialize_with = "Option::deserialize")]
    space: Option<Space>,
    array: ArrayEntry,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Space {
    Nodes(usize),
    Edges(usize),
}

impl Layout {
    fn names_agree(&self) -> bool {
        let types: HashSet<&String> = self.nodes.iter().collect();
        let joins_types = |[src, _, dst]: &RelationName| types.contains(src) && types.contains(dst);
        let is_known = |seeds: &Seeds| match &seeds.of {
            Owner::Nodes(name) => types.contains(name),
            Owner::Relation(name) => joins_types(name),
        };
        types.len() == self.nodes.len()
            && (self.typed || types.len() == 1)
            && are_distinct(&self.relations)
            && self.relations.iter().all(joins_types)
            && !self.seeds.is_empty()
            && are_distinct(self.seeds.iter().map(|seeds| &seeds.of))
            && self.seeds.iter().all(|of| is_known(of) && of.time_dtype != Some(Dtype::Bfloat16))
            && self.store.iter().all(|store| is_path(&store.path))
    }
}

/// `layout` with exactly the fields above. `path` is that of its manifest.
pub(super) fn checked(layout: &Value, path: &Path) -> Result<Value> {
    match Layout::deserialize(layout) {
        Ok(of) if of.names_agree() => Ok(serde_json::to_value(of).expect("its keys are strings")),
        Ok(_) => document::malformed(path, "the names in the layout disagree"),
        Err(cause) => document::malformed(path, format!("in the layout, {cause}")),
    }
}
