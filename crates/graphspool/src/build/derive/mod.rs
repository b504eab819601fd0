//! Adding a column to a store. Its file is written and synced first, and then one rename of the
//! manifest publishes it.

mod neighbours;
mod numbers;
mod quantize;
mod scale;
mod tiles;

use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::Result;
use crate::base::error::{fail, show_bytes};
use crate::io::folder::{self, Volume};
use crate::io::{Io, Reader};
use crate::rows::{Table, whole_rows};
use crate::store::{ArrayEntry, ArrayWriter, Arrays, Dtype, Manifest, Store, unique_id};
use crate::topology::Match;

/// Readers, writers and batches of rows.
const FIXED_BYTES: u64 = 28 << 20;
const LEAST_BYTES: u64 = 32 << 20;
/// Few enough to stay in the cache.
const DECODED_BYTES: usize = 128 << 10;
const PREFIX: &str = Store::ADDED;

/// The caller has checked the names and indices against the manifest with this `store_id`.
#[derive(Deserialize)]
pub struct Request {
    store_id: String,
    owner: Owner,
    /// Of the owner, or for `Neighbours` of the relation's other end.
    column: String,
    name: String,
    dtype: Dtype,
    overwrite: bool,
    operation: Operation,
    /// How the column was made. It is kept in the manifest, with any statistics added.
    record: Map<String, Value>,
    record_key: String,
    memory_bytes: u64,
    threads: usize,
    /// For tests, in place of the disk's measure: whether each slab is cut from the source anew.
    reread: Option<bool>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Owner {
    Nodes(usize),
    Relation(usize),
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Operation {
    /// With `incoming` the owner is the relation's destination, and otherwise its source.
    Neighbours {
        relation: usize,
        incoming: bool,
        mean: bool,
        #[serde(default)]
        held_out: Vec<HeldOutSplit>,
    },
    /// The split is a list of rows, or a mask.
    Scale {
        split: ArrayEntry,
        standard: bool,
    },
    Cast,
    /// `dtype` is the source's.
    Quantize {
        bits: u8,
    },
}

/// Rows of the relation `of`, as a list or a mask, and how their edges are recognised.
#[derive(Deserialize)]
struct HeldOutSplit {
    split: ArrayEntry,
    of: usize,
    by: Match,
}

struct Job<'a> {
    io: &'a Io,
    store: &'a Store,
    request: &'a Request,
    work: PathBuf,
    /// The budget, less what is fixed and an eighth for the interpreter and the allocator.
    spare_bytes: u64,
    pool: rayon::ThreadPool,
}

/// Returns the record that was kept.
pub fn derive(io: &Io, path: &Path, request: &Request) -> Result<Value> {
    if request.memory_bytes < LEAST_BYTES {
        let (given, least) = (show_bytes(request.memory_bytes), show_bytes(LEAST_BYTES));
        fail!(Budget, "a memory budget of {given} is too small to derive. Give at least {least}.");
    }
    Store::change(io, path, |store| add_column(io, store, request))
}

fn arrays_of(manifest: &mut Manifest, owner: Owner) -> (&mut Arrays, u64) {
    match owner {
        Owner::Nodes(at) => {
            let nodes = &mut manifest.nodes[at];
            (&mut nodes.columns, nodes.count)
        }
        Owner::Relation(at) => {
            let relation = &mut manifest.relations[at];
            (&mut relation.columns, relation.rows)
        }
    }
}

fn add_column(io: &Io, store: Store, request: &Request) -> Result<Value> {
    let (path, name) = (&store.path, &request.name);
    if store.manifest.id != request.store_id {
        fail!(Damaged, "{}: was replaced meanwhile. Try again.", path.display());
    }
    let mut manifest = store.manifest.clone();
    let (columns, rows) = arrays_of(&mut manifest, request.owner);
    if columns.contains_key(name) && !request.overwrite {
        let path = path.display();
        fail!(
            Exists,
            "{path}: has a column {name:?} there already. Choose another name, or allow that with \
             --overwrite (in Python, overwrite=True)."
        );
    }
    let id = &unique_id()[..12];
    let job = Job {
        io,
        store: &store,
        request,
        work: path.join(format!("{PREFIX}{id}.work")),
        spare_bytes: (request.memory_bytes - FIXED_BYTES) / 8 * 7,
        pool: crate::memory::thread_pool(request.threads)?,
    };
    let source = job.table(match request.operation {
        Operation::Neighbours { relation, incoming, .. } => {
            let relation = &store.manifest.relations[relation];
            let other = if incoming { relation.src } else { relation.dst };
            &store.manifest.nodes[other].columns[&request.column]
        }
        _ => &columns[&request.column],
    })?;
    let row_bytes = match request.operation {
        Operation::Quantize { bits } => job.quantised_row_bytes(&source, bits)?,
        _ => width_of(&source) * request.dtype.bytes(),
    } as u64;
    let bytes = rows * row_bytes;
    let free = Volume::of(path)?.free_bytes;
    if bytes > free {
        let (path, bytes, free) = (path.display(), show_bytes(bytes), show_bytes(free));
        fail!(
            Io,
            "{path}: the column needs {bytes}, and the disk has {free} free. Free some space."
        );
    }

    folder::create(&job.work)?;
    let file = path.join(super::file_name(&format!("{PREFIX}{id}-"), 0, name));
    let plain = |fill: &dyn Fn(&mut ArrayWriter) -> Result<()>| {
        let mut out = ArrayWriter::for_rows(io, &file, request.dtype, row_bytes)?;
        fill(&mut out)?;
        out.finish(source.decoded_shape_of(rows))
    };
    let mut record = request.record.clone();
    let array = match &request.operation {
        &Operation::Neighbours { relation, incoming, mean, ref held_out } => {
            let neighbours = job.neighbours(relation, incoming, held_out)?;
            plain(&|out| job.gather_neighbours(&source, &neighbours, mean, out))?
        }
        Operation::Scale { split, standard } => {
            let scaling = job.fit(&source, &job.table(split)?, *standard)?;
            record.insert("shift".into(), json!(scaling.shift));
            record.insert("scale".into(), json!(scaling.scale));
            plain(&|out| job.convert(&source, Some(&scaling), out))?
        }
        Operation::Cast => plain(&|out| job.convert(&source, None, out))?,
        &Operation::Quantize { bits } => {
            let (array, error) = job.quantize(&source, bits, &file)?;
            record.insert("error".into(), json!(error));
            array
        }
    };
    source.check_unchanged(io)?;
    let replaced = columns.insert(name.clone(), array);
    let records = manifest.attributes.entry("derived").or_insert_with(|| json!({}));
    records[&request.record_key][name] = record.clone().into();
    folder::sync(io, path)?;
    Store::write_manifest(io, path, &manifest)?;
    let replaced = replaced.iter().flat_map(ArrayEntry::with_checksums);
    for old in replaced.filter(|old| !old.file.is_external()) {
        let _ = folder::remove(&path.join(&old.file.path));
    }
    Ok(record.into())
}

/// How many numbers a row has.
fn width_of(table: &Table) -> usize {
    table.decoded_row_bytes() / table.decoded_dtype().bytes()
}

impl Job<'_> {
    fn table(&self, array: &ArrayEntry) -> Result<Table> {
        Table::stored(self.io, (&self.store.path, &self.store.manifest.id), array, None)
    }

    /// Gives `sink` whole decoded rows, some at a time, and compares them with their checksums.
    fn read_rows(&self, table: &Table, mut sink: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let task = self.io.monitor.task(format!("reading {}", table.label), table.bytes(), "B");
        let mut reader = Reader::new(self.io, Reader::ARENA_BYTES);
        let mut decoded = Vec::new();
        let decode = |rows: &[u8]| {
            let Some(codec) = table.codec() else { return sink(rows) };
            let step = DECODED_BYTES.div_ceil(codec.decoded_row_bytes()) * table.row_bytes;
            rows.chunks(step).try_for_each(|rows| sink(table.decoded(rows, &mut decoded)))
        };
        table.read_checked(&mut reader, &task, whole_rows(table.row_bytes, decode))
    }

    fn too_large(&self, row: u64, value: f64) -> crate::Error {
        let (name, dtype) = (&self.request.name, self.request.dtype.name());
        let message = format!(
            "{}: row {row} of {name:?} would hold {value:e}, which is too large for {dtype}. \
             Choose a wider dtype, or scale the column first.",
            self.store.path.display()
        );
        crate::Error::new(crate::base::error::Kind::Input, message)
    }
}
