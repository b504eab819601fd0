//! Adding a column to a store. Its file is written and synced first, and then one rename of the
//! manifest publishes it.

mod neighbours;
mod quantize;
mod scale;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use self::neighbours::Neighbours;
use self::scale::Scaling;
use super::{CopySpan, Input};
use crate::Result;
use crate::base::error::{fail, show_bytes};
use crate::io::{Io, Reader, Volume, folder};
use crate::propagate::Shape;
use crate::rows::{Table, whole_rows};
use crate::store::{ArrayEntry, ArrayWriter, Arrays, Dtype, Manifest, Store, numbers, unique_id};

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
    /// Of the owner, or for a product of the relation's other end.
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
    /// For tests, in place of the planner's choice.
    shape: Option<Shape>,
    /// What the history starts with, in a store that has derived columns and no history yet.
    #[serde(default)]
    history: Vec<Value>,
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
    Neighbours(Neighbours),
    /// A column for each hop. `name` is the last.
    Propagate {
        neighbours: Neighbours,
        names: Vec<String>,
    },
    /// The split is a list of rows, or a mask. Without one, all rows are fitted.
    Scale {
        split: Option<ArrayEntry>,
        standard: bool,
    },
    /// As an earlier job has fitted it.
    Rescale(Scaling),
    /// The caller's own array, whose length it has checked. It gets no record.
    Given(Input),
    Cast,
    /// `dtype` is the source's.
    Quantize {
        bits: u8,
    },
}

struct Job<'a> {
    io: &'a Io,
    store: &'a Store,
    request: &'a Request,
    /// What the names of its files start with.
    prefix: String,
    work: PathBuf,
    /// The budget, less what is fixed and an eighth for the interpreter and the allocator.
    spare_bytes: u64,
    pool: rayon::ThreadPool,
}

/// Returns the record that was kept. `arrays` are what `Location::Memory` refers to.
pub fn derive(io: &Io, path: &Path, request: &Request, arrays: &[CopySpan]) -> Result<Value> {
    if request.memory_bytes < LEAST_BYTES {
        let (given, least) = (show_bytes(request.memory_bytes), show_bytes(LEAST_BYTES));
        fail!(Budget, "a memory budget of {given} is too small to derive. Give at least {least}.");
    }
    Store::change(io, path, |store| add_column(io, store, request, arrays))
}

impl Owner {
    fn columns(self, manifest: &mut Manifest) -> &mut Arrays {
        match self {
            Self::Nodes(at) => &mut manifest.nodes[at].columns,
            Self::Relation(at) => &mut manifest.relations[at].columns,
        }
    }

    fn of(self, manifest: &Manifest) -> (&Arrays, u64) {
        match self {
            Self::Nodes(at) => (&manifest.nodes[at].columns, manifest.nodes[at].count),
            Self::Relation(at) => (&manifest.relations[at].columns, manifest.relations[at].rows),
        }
    }
}

fn add_column(io: &Io, store: Store, request: &Request, arrays: &[CopySpan]) -> Result<Value> {
    let (path, name, manifest) = (&store.path, &request.name, &store.manifest);
    if manifest.id != request.store_id {
        fail!(Damaged, "{}: was replaced meanwhile. Try again.", path.display());
    }
    let prefix = format!("{PREFIX}{}", &unique_id()[..12]);
    let job = Job {
        io,
        store: &store,
        request,
        work: path.join(format!("{prefix}.work")),
        prefix,
        spare_bytes: (request.memory_bytes - FIXED_BYTES) / 8 * 7,
        pool: crate::memory::thread_pool(request.threads)?,
    };
    folder::create(&job.work)?;
    let (columns, rows) = request.owner.of(manifest);
    let gathered = |of: &Neighbours| &manifest.nodes[of.other_end(manifest)].columns;
    let source = job.table(match &request.operation {
        Operation::Propagate { neighbours, names } => {
            return job.propagate(neighbours, &gathered(neighbours)[&request.column], names);
        }
        Operation::Given(input) => return job.copy(input, arrays),
        Operation::Neighbours(of) => &gathered(of)[&request.column],
        _ => &columns[&request.column],
    })?;
    job.refuse_existing(name)?;
    let row_bytes = match request.operation {
        Operation::Quantize { bits } => job.quantised_row_bytes(&source, bits)?,
        _ => width_of(&source) * request.dtype.bytes(),
    };
    job.check_space(row_bytes)?;

    let (source, file) = (Arc::new(source), job.file(0, name));
    let mut record = request.record.clone();
    let mut convert = |scaling: Option<&Scaling>| {
        if let Some(Scaling { shift, scale }) = scaling {
            record.extend([("shift".into(), json!(shift)), ("scale".into(), json!(scale))]);
        }
        let mut out = ArrayWriter::for_rows(io, &file, request.dtype, row_bytes as u64)?;
        job.convert(&source, scaling, &mut out)?;
        out.finish(source.decoded_shape_of(rows))
    };
    let array = match &request.operation {
        Operation::Neighbours(of) | Operation::Propagate { neighbours: of, .. } => {
            job.multiply(&job.adjacency(of)?, source.clone(), (name, &file))?
        }
        Operation::Scale { split, standard } => {
            let split = split.as_ref().map(|split| job.table(split)).transpose()?;
            convert(Some(&job.fit(&source, split.as_ref(), *standard)?))?
        }
        Operation::Rescale(scaling) => convert(Some(scaling))?,
        Operation::Given(_) => unreachable!("it has no source"),
        Operation::Cast => convert(None)?,
        &Operation::Quantize { bits } => {
            let (array, error) = job.quantize(&source, bits, &file)?;
            record.insert("error".into(), json!(error));
            array
        }
    };
    source.check_unchanged(io)?;
    job.publish(&mut manifest.clone(), name, array, record.clone().into())?;
    Ok(record.into())
}

/// How many numbers a row has.
fn width_of(table: &Table) -> usize {
    table.decoded_row_bytes() / table.decoded_dtype().bytes()
}

impl Job<'_> {
    fn refuse_existing(&self, name: &str) -> Result<()> {
        let (columns, path) =
            (self.request.owner.of(&self.store.manifest).0, self.store.path.display());
        if columns.contains_key(name) && !self.request.overwrite {
            fail!(
                Exists,
                "{path}: has a column {name:?} there already. Choose another name, or allow that \
                 with --overwrite (in Python, overwrite=True)."
            );
        }
        Ok(())
    }

    fn check_space(&self, row_bytes: usize) -> Result<()> {
        let bytes = self.request.owner.of(&self.store.manifest).1 * row_bytes as u64;
        let (free, path) = (Volume::of(&self.store.path)?.free_bytes, self.store.path.display());
        if bytes > free {
            let (bytes, free) = (show_bytes(bytes), show_bytes(free));
            fail!(
                Io,
                "{path}: the column needs {bytes}, and the disk has {free} free. Free some space."
            );
        }
        Ok(())
    }

    fn file(&self, number: usize, name: &str) -> PathBuf {
        self.store.path.join(super::file_name(&format!("{}-", self.prefix), number, name))
    }

    fn copy(&self, input: &Input, arrays: &[CopySpan]) -> Result<Value> {
        let name = &self.request.name;
        self.refuse_existing(name)?;
        self.check_space(input.row_bytes() as usize)?;
        let mut out =
            ArrayWriter::for_rows(self.io, &self.file(0, name), input.dtype, input.row_bytes())?;
        let mut reader = Reader::new(self.io, Reader::ARENA_BYTES);
        input.read(&mut reader, arrays, |rows| out.push(rows))?;
        let array = out.finish(input.shape.clone())?;
        self.publish(&mut self.store.manifest.clone(), name, array, Value::Null)?;
        Ok(Value::Null)
    }

    /// A null `record` ends all that was known of an earlier column of this name.
    fn remember(&self, attributes: &mut Map<String, Value>, name: &str, record: Value) {
        let Request { record_key: key, history, .. } = self.request;
        let history = attributes.entry("history").or_insert_with(|| json!(history));
        let step = json!({"of": key, "name": name, "record": record});
        history.as_array_mut().expect("checked when the store was opened").push(step);
        if !record.is_null() {
            attributes.entry("derived").or_insert_with(|| json!({}))[key][name] = record;
            return;
        }
        for facts in ["derived", "names"] {
            let of_owner = attributes.get_mut(facts).and_then(|facts| facts.get_mut(key));
            if let Some(Value::Object(columns)) = of_owner {
                columns.remove(name);
            }
        }
    }

    /// Adds a column, whose file has been synced, to `manifest`, and makes that the store's.
    fn publish(
        &self,
        manifest: &mut Manifest,
        name: &str,
        array: ArrayEntry,
        record: Value,
    ) -> Result<()> {
        let (Self { io, request, .. }, path) = (self, &self.store.path);
        let replaced = request.owner.columns(manifest).insert(name.into(), array);
        self.remember(&mut manifest.attributes, name, record);
        folder::sync(io, path)?;
        Store::write_manifest(io, path, manifest)?;
        let replaced = replaced.iter().flat_map(ArrayEntry::with_checksums);
        for old in replaced.filter(|old| !old.file.is_external()) {
            let _ = folder::remove(io, &path.join(&old.file.path));
        }
        Ok(())
    }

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
        let (place, name) = (self.store.path.display().to_string(), &self.request.name);
        numbers::too_large((&place, &format!("{name:?}")), row, value, self.request.dtype)
    }
}
