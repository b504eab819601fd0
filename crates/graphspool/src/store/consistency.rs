//! Whether a manifest's names, files and attributes agree. Its sizes have been checked before.

use std::collections::{BTreeMap, HashSet};
use std::hash::Hash;
use std::path::{Component, Path};

use serde::Deserialize;
use serde_json::Value;

use super::{ArrayEntry, Dtype, Manifest, NodeType};

/// As in numpy 1.
const MAX_DIMENSIONS: usize = 32;
/// Elements, not bytes: `derive` may widen a column, and only loaders then refuse it.
const MAX_ROW_ELEMENTS: u64 = 16 << 20;
const ORIGINAL_ID: &str = "original_id_";

pub fn are_distinct<T: Eq + Hash>(names: impl IntoIterator<Item = T>) -> bool {
    let mut seen = HashSet::new();
    names.into_iter().all(|name| seen.insert(name))
}

pub fn is_path(text: &str) -> bool {
    !text.is_empty() && !text.contains('\0')
}

/// The error is the first fault, in words.
pub(super) fn check(manifest: &Manifest) -> Result<(), String> {
    check_names(manifest)?;
    manifest.arrays().flat_map(ArrayEntry::with_checksums).try_for_each(check_array)?;
    check_columns_and_splits(manifest)?;
    check_relations(manifest)?;
    check_attributes(manifest)
}

fn check_names(Manifest { typed, nodes, relations, .. }: &Manifest) -> Result<(), String> {
    if !(are_distinct(nodes.iter().map(|of| &of.name))
        && are_distinct(relations.iter().map(|of| (of.src, &of.name, of.dst))))
    {
        return Err("a node type or a relation is listed twice".into());
    }
    if !typed && (nodes.len() != 1 || relations.len() > 1) {
        return Err("an untyped graph has one node type and one relation".into());
    }
    Ok(())
}

fn product<'a>(lengths: impl IntoIterator<Item = &'a u64>) -> u64 {
    lengths.into_iter().fold(1, |product, &length| product.saturating_mul(length))
}

fn check_array(ArrayEntry { file, shape, .. }: &ArrayEntry) -> Result<(), String> {
    let path = &file.path;
    let climbs = Path::new(path).components().any(|part| part == Component::ParentDir);
    if !is_path(path) || (climbs && !file.is_external()) {
        return Err(format!("{path:?} is no file of the store"));
    }
    // The file's size does not bound an array that has a length of 0.
    if shape.len() > MAX_DIMENSIONS || product(shape.iter().filter(|&&len| len > 0)) >= 1 << 60 {
        return Err(format!("no array has the shape given for {path}"));
    }
    Ok(())
}

fn check_columns_and_splits(manifest: &Manifest) -> Result<(), String> {
    let of_nodes = manifest.nodes.iter().map(|of| (&of.columns, &of.splits));
    let of_edges = manifest.relations.iter().map(|of| (&of.columns, &of.splits));
    for (columns, splits) in of_nodes.chain(of_edges) {
        for (name, array) in columns {
            if product(&array.shape[1..]) > MAX_ROW_ELEMENTS {
                return Err(format!("the rows of column {name:?} are too wide"));
            }
        }
        for (name, array) in splits {
            if array.dtype != Dtype::Int64 || array.shape.len() != 1 {
                return Err(format!("split {name:?} is no list of ids"));
            }
        }
    }
    Ok(())
}

fn check_relations(Manifest { relations, .. }: &Manifest) -> Result<(), String> {
    for of in relations {
        let agrees = match of.reverse_of.map(|at| &relations[at]) {
            Some(owner) => {
                (owner.dst, owner.src) == (of.src, of.dst)
                    && of.edge_ids.is_some()
                    && owner.ends.is_some()
            }
            None => of.edge_ids.is_some() == of.ends.is_some(),
        };
        if !agrees || (of.symmetric && of.src != of.dst) {
            return Err(format!("the fields of relation {:?} disagree", of.name));
        }
    }
    Ok(())
}

type ByName<T> = BTreeMap<String, T>;

/// A column's name, its kind, the names in it, and where each of those starts in a row.
type FramePart<'a> = (&'a str, &'a str, Vec<&'a str>, Vec<u64>);

/// An attribute that is absent is empty.
fn attribute<'a, T: Deserialize<'a> + Default>(
    manifest: &'a Manifest,
    name: &str,
    is_sound: impl Fn(&T) -> bool,
) -> Result<T, String> {
    let read = manifest.attributes.get(name).map_or_else(|| Ok(T::default()), T::deserialize);
    read.ok().filter(is_sound).ok_or_else(|| format!("the attribute {name:?} has the wrong form"))
}

fn check_attributes(manifest: &Manifest) -> Result<(), String> {
    attribute::<ByName<ByName<Vec<&str>>>>(manifest, "names", |_| true)?;
    attribute::<Vec<Vec<Vec<&str>>>>(manifest, "same_rows", |_| true)?;
    let is_record = |of: &Value| of["operation"].is_string() && of["column"].is_string();
    attribute(manifest, "derived", |owners: &ByName<ByName<Value>>| {
        owners.values().flat_map(ByName::values).all(is_record)
    })?;
    attribute(manifest, "history", |steps: &Vec<Value>| {
        let is_named = |of: &Value| of["of"].is_string() && of["name"].is_string();
        steps.iter().all(|of| is_named(of) && (of["record"].is_null() || is_record(&of["record"])))
    })?;
    attribute::<ByName<ByName<Vec<FramePart>>>>(manifest, "frames", |_| true)?;
    let kinds = attribute(manifest, "original_ids", |kinds: &ByName<&str>| {
        kinds.values().all(|kind| ["int64", "uint64", "str"].contains(kind))
    })?;
    match manifest.nodes.iter().find(|of| !has_sound_ids(of, kinds.contains_key(&of.name))) {
        Some(nodes) => Err(format!("the original ids of {:?} are incomplete", nodes.name)),
        None => Ok(()),
    }
}

fn has_sound_ids(nodes: &NodeType, is_listed: bool) -> bool {
    let parts = nodes.extras.keys().filter(|name| name.starts_with(ORIGINAL_ID)).count();
    let has = |part: &str, dtype, rows: Option<u64>| {
        let array = nodes.extras.get(&format!("{ORIGINAL_ID}{part}"));
        array.is_some_and(|of| of.dtype == dtype && of.shape == [rows.unwrap_or(of.rows())])
    };
    if !is_listed {
        return parts == 0;
    }
    parts == 3
        && has("text", Dtype::Uint8, None)
        && has("offsets", Dtype::Uint64, Some(nodes.count + 1))
        && has("order", Dtype::Uint32, Some(nodes.count))
}
