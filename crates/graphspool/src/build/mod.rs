//! Making a store from arrays, within a memory budget.

mod csc;
mod derive;
mod ids;
mod input;
mod tape;
mod upgrade;

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;

pub use derive::derive;
pub use ids::{IdMapper, Role};
pub use input::{CopySpan, Input, Location};
pub use upgrade::upgrade;

use crate::Result;
use crate::base::error::{fail, show_bytes};
use crate::io::{Extent, Io, Reader, Staging, Volume, folder};
use crate::store::{
    ArrayEntry, ArrayWriter, Arrays, Dtype, FileEntry, Manifest, NodeType, Relation, Store, Units,
    UnitsWriter, unique_id,
};
use csc::{Direction, Shape};

/// Readers, writers and chunks in conversion. The rest of the budget goes to sorting.
const FIXED_BYTES: u64 = 28 << 20;
const LEAST_BYTES: u64 = 32 << 20;
/// Where importers keep converted arrays, inside the store until it is published.
const WORK: &str = "work";

type Inputs = BTreeMap<String, Input>;

#[derive(Deserialize)]
pub struct Recipe {
    typed: bool,
    nodes: Vec<NodeRecipe>,
    relations: Vec<RelationRecipe>,
    attributes: serde_json::Map<String, serde_json::Value>,
    memory_bytes: u64,
    threads: usize,
}

#[derive(Deserialize)]
struct NodeRecipe {
    name: String,
    /// Without it, the largest id plus one. The caller has checked the columns' lengths.
    count: Option<u64>,
    columns: Inputs,
    splits: Inputs,
    extras: Inputs,
}

#[derive(Deserialize)]
struct RelationRecipe {
    src: usize,
    name: String,
    dst: usize,
    /// Shaped `[rows, 2]`.
    ends: Input,
    symmetric: bool,
    /// Whether repeats are edges of their own, as in a multigraph.
    #[serde(default)]
    keeps_repeats: bool,
    /// The name of a reverse relation to add.
    reverse: Option<String>,
    columns: Inputs,
    splits: Inputs,
}

impl RelationRecipe {
    /// Repeats can be merged only if nothing refers to the rows.
    fn is_merged(&self) -> bool {
        self.symmetric && !self.keeps_repeats && self.columns.is_empty() && self.splits.is_empty()
    }
}

struct Builder<'a> {
    io: &'a Io,
    folder: &'a Path,
    arrays: &'a [CopySpan],
    reader: Reader,
    sort_bytes: u64,
    threads: usize,
}

/// Writes the store and publishes it. `arrays` are what `Location::Memory` refers to.
pub fn import(io: &Io, recipe: &Recipe, arrays: &[CopySpan], staging: Staging) -> Result<()> {
    if recipe.memory_bytes < LEAST_BYTES {
        let (given, least) = (show_bytes(recipe.memory_bytes), show_bytes(LEAST_BYTES));
        fail!(Budget, "a memory budget of {given} is too small to import. Give at least {least}.");
    }
    check_space(recipe, staging.path())?;
    let mut builder = Builder {
        io,
        folder: staging.path(),
        arrays,
        reader: Reader::new(io, Reader::ARENA_BYTES),
        // An eighth is left for the interpreter and the allocator.
        sort_bytes: (recipe.memory_bytes - FIXED_BYTES) / 8 * 7,
        threads: recipe.threads,
    };
    let counts = builder.count_nodes(recipe)?;
    // Ids come first, since they can be wrong and a column takes long to copy.
    let mut nodes = Vec::new();
    for (at, (of, &count)) in recipe.nodes.iter().zip(&counts).enumerate() {
        let splits = builder.write_splits(&format!("nodes{at}"), &of.splits, count, "nodes")?;
        let (columns, extras) = Default::default();
        nodes.push(NodeType { name: of.name.clone(), count, columns, splits, extras });
    }
    let (mut relations, mut reverses) = (Vec::new(), Vec::new());
    for (at, of) in recipe.relations.iter().enumerate() {
        let (forward, reverse) = builder.write_relation(recipe, &counts, at)?;
        let rows = of.ends.shape[0];
        let splits = builder.write_splits(&format!("edges{at}"), &of.splits, rows, "edges")?;
        relations.push(Relation { splits, ..forward });
        reverses.extend(reverse);
    }
    for (at, (of, relation)) in recipe.relations.iter().zip(&mut relations).enumerate() {
        relation.columns = builder.write_columns(&format!("edges{at}.column"), &of.columns)?;
    }
    for (at, (of, nodes)) in recipe.nodes.iter().zip(&mut nodes).enumerate() {
        nodes.columns = builder.write_columns(&format!("nodes{at}.column"), &of.columns)?;
        nodes.extras = builder.write_columns(&format!("nodes{at}.extra"), &of.extras)?;
    }
    relations.extend(reverses);
    let attributes = recipe.attributes.clone();
    let manifest = Manifest { id: unique_id(), typed: recipe.typed, nodes, relations, attributes };
    // On NFS an input that the caller still has open keeps the folder. The store is whole anyway.
    if folder::remove(io, &staging.path().join(WORK)).is_err() {
        let store = staging.path().with_extension("");
        let left = store.join(WORK);
        io.monitor.warn(format!("{}: was in use, and is not needed. Remove it.", left.display()));
    }
    Store::write_manifest(io, staging.path(), &manifest)?;
    staging.publish(io)
}

/// Refuses at once what certainly cannot fit.
fn check_space(recipe: &Recipe, folder: &Path) -> Result<()> {
    let columns = recipe.nodes.iter().map(|nodes| &nodes.columns);
    let columns = columns.chain(recipe.relations.iter().map(|relation| &relation.columns));
    let copied = columns.flat_map(Inputs::values).filter(|input| !input.refer);
    let topology = recipe.relations.iter().map(|relation| 8 * relation.ends.shape[0]);
    let needed = copied.map(Input::bytes).chain(topology).sum::<u64>();
    let free = Volume::of(folder)?.free_bytes;
    if needed > free {
        fail!(
            Io,
            "{}: the store needs at least {}, and the disk has {} free. Free some space, choose \
             another disk, or import with --no-copy.",
            folder.with_extension("").display(),
            show_bytes(needed),
            show_bytes(free)
        );
    }
    Ok(())
}

/// A file name that any file system takes. The number keeps names apart.
pub fn file_name(prefix: &str, number: usize, name: &str) -> String {
    let safe = name.chars().filter(|c| c.is_ascii_alphanumeric() || *c == '_').take(40);
    format!("{prefix}{number}.{}.bin", safe.collect::<String>())
}

impl Builder<'_> {
    fn count_nodes(&mut self, recipe: &Recipe) -> Result<Vec<u64>> {
        let mut counts: Vec<u64> = recipe.nodes.iter().map(|of| of.count.unwrap_or(0)).collect();
        let ends = recipe.relations.iter().map(|of| (&of.ends, vec![of.src, of.dst]));
        let splits = (recipe.nodes.iter().enumerate())
            .flat_map(|(at, of)| of.splits.values().map(move |split| (split, vec![at])));
        for (input, types) in ends.chain(splits) {
            let open = |at: usize| recipe.nodes[at].count.is_none();
            if types.iter().any(|&at| open(at)) {
                let any = "nodes at most in a type".to_owned();
                let limits = vec![(Manifest::MAX_NODES, any); types.len()];
                input.read_ids(&mut self.reader, self.arrays, &limits, |ids| {
                    for (&id, &at) in
                        ids.iter().zip(types.iter().cycle()).filter(|(_, at)| open(**at))
                    {
                        counts[at] = counts[at].max(id + 1);
                    }
                    Ok(())
                })?;
            }
        }
        if let Some(count) = counts.iter().find(|&&count| count > Manifest::MAX_NODES) {
            let most = Manifest::MAX_NODES;
            fail!(Input, "a node type has {count} nodes, and the limit is {most}. Split the type.");
        }
        Ok(counts)
    }

    fn write_relation(
        &mut self,
        recipe: &Recipe,
        counts: &[u64],
        at: usize,
    ) -> Result<(Relation, Option<Relation>)> {
        let of = &recipe.relations[at];
        let limits = [of.src, of.dst].map(|end| {
            let name = &recipe.nodes[end].name;
            (counts[end], if recipe.typed { format!("{name} nodes") } else { "nodes".into() })
        });
        let direction = if of.symmetric { Direction::Both } else { Direction::Forward };
        let shape = Shape { input: &of.ends, limits: &limits, direction, merged: of.is_merged() };
        let forward = self.write_csc(&format!("edges{at}"), &shape)?;
        let forward = Relation { src: of.src, name: of.name.clone(), dst: of.dst, ..forward };
        let Some(name) = of.reverse.clone() else { return Ok((forward, None)) };
        let shape = Shape { direction: Direction::Reverse, ..shape };
        let reverse = self.write_csc(&format!("edges{at}.reverse"), &shape)?;
        Ok((
            forward,
            Some(Relation { src: of.dst, name, dst: of.src, reverse_of: Some(at), ..reverse }),
        ))
    }

    fn write_splits(
        &mut self,
        owner: &str,
        inputs: &Inputs,
        limit: u64,
        of: &str,
    ) -> Result<Arrays> {
        let mut arrays = Arrays::new();
        for (at, (name, input)) in inputs.iter().enumerate() {
            let path = self.folder.join(file_name(&format!("{owner}.split"), at, name));
            let mut writer = ArrayWriter::create(self.io, &path, Dtype::Int64)?;
            let limits = [(limit, of.to_owned())];
            input.read_ids(&mut self.reader, self.arrays, &limits, |ids| writer.push(ids))?;
            arrays.insert(name.clone(), writer.finish(vec![input.shape[0]])?);
        }
        Ok(arrays)
    }

    fn write_columns(&mut self, prefix: &str, inputs: &Inputs) -> Result<Arrays> {
        let mut arrays = Arrays::new();
        for (at, (name, input)) in inputs.iter().enumerate() {
            let own = self.folder.join(file_name(prefix, at, name));
            let array = match &input.location {
                Location::File { path, offset } if input.refer => {
                    let units = Units::new(input.row_bytes(), *offset);
                    self.refer(input, path, *offset, UnitsWriter::new(self.io, &own, units))?
                }
                _ => {
                    let mut writer =
                        ArrayWriter::for_rows(self.io, &own, input.dtype, input.row_bytes())?;
                    input.read(&mut self.reader, self.arrays, |rows| writer.push(rows))?;
                    writer.finish(input.shape.clone())?
                }
            };
            arrays.insert(name.clone(), array);
        }
        Ok(arrays)
    }

    /// Reads the user's file once, so that a later change to it can be found.
    fn refer(
        &mut self,
        input: &Input,
        path: &Path,
        offset: u64,
        mut units: UnitsWriter,
    ) -> Result<ArrayEntry> {
        let mut extent = Extent::at(offset);
        let stamp = input.read(&mut self.reader, self.arrays, |rows| {
            extent.extend(rows);
            units.push(rows)
        })?;
        let stamp = stamp.expect("a file has a stamp");
        let file = FileEntry { path: path.to_string_lossy().into(), stamp };
        Ok(ArrayEntry {
            codec: None,
            dtype: input.dtype,
            shape: input.shape.clone(),
            file,
            extents: vec![extent],
            units: units.finish()?,
        })
    }
}
