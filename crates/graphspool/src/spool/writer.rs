//! Writing a spool: a census, the records, then one sweep of each column.
//!
//! Sampling is cheap and repeatable, so an interrupted run samples again and resumes only the
//! columns, which save their state as they go.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::census::{self, Choice};
use super::column::ColumnWriter;
use super::fit::{Fit, Room};
use super::ordering::Ordered;
use super::sharing::MAX_PACKS;
use super::size::Sizing;
use super::{Column, FORMAT, Largest, Manifest, Part, record};
use crate::Result;
use crate::base::error::{Kind, fail, show_bytes};
use crate::io::{Extent, Io, OutputFile, PAGE_BYTES, Staging, Stream, Volume, folder};
use crate::memory::Pool;
use crate::rows::{Field, HotSet, Located, Packing, Swept, Table};
use crate::sample::{Array, Batches, Folds, Lookup, Workspace, sample_many};
use crate::store::{
    ArrayEntry, Dtype, FileEntry, Format, MANIFEST, document, fingerprint, unique_id,
};

const PROGRESS: &str = "progress.json";
const SPILL_EXTENSION: &str = "spill";
const PROGRESS_FORMAT: Format = Format { name: "graphspool-progress", oldest: 3, newest: 3 };
/// Each takes about 100 bytes of the manifest.
const MAX_EXTENTS: usize = 2_000_000;
const _: () = assert!(MAX_EXTENTS <= MAX_PACKS);

pub struct Order<'a> {
    /// Epoch after epoch, each with the same number of batches.
    pub batches: Batches<'a>,
    pub epochs: u64,
    pub parts: usize,
    /// Fields whose rows go into hot files and packs.
    pub packed: Vec<Lookup>,
    /// Fields whose rows go into the records.
    pub embedded: Vec<Lookup>,
    pub layout: serde_json::Value,
    /// The memory that writing may use.
    pub working_bytes: u64,
    /// How many bytes of hot rows a replay of such batches can hold.
    pub hot_room: &'a (dyn Fn(Largest) -> u64 + Sync),
    pub max_bytes: Option<u64>,
}

impl Order<'_> {
    pub(super) fn lookups_of<'a>(
        &'a self,
        table: &'a Arc<Table>,
    ) -> impl Iterator<Item = &'a Lookup> {
        self.packed.iter().filter(|of| Arc::ptr_eq(&of.table, table))
    }

    /// An empty one for each table. Together they take a quarter of the working memory.
    pub(super) fn packings(&self, io: &Io, root: &Path, tables: &[Arc<Table>]) -> Vec<Packing> {
        let share = self.working_bytes / 4 / tables.len().max(1) as u64;
        let packing = |(at, table): (usize, &Arc<Table>)| {
            Packing::new(
                io,
                table.clone(),
                self.parts,
                &spill(root, &format!("requests{at}")),
                share,
            )
        };
        tables.iter().enumerate().map(packing).collect()
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Progress {
    /// Names everything that decides where rows go, but for `fit`.
    plan: String,
    max_bytes: Option<u64>,
    pub fit: Fit,
    /// For each column.
    pub columns: Vec<Swept>,
    pub ordered: Vec<Ordered>,
}

impl Progress {
    pub fn save(&self, io: &Io, root: &Path) -> Result<()> {
        document::write(io, &root.join(PROGRESS), PROGRESS_FORMAT, self)
    }

    pub fn forget(io: &Io, root: &Path) -> Result<()> {
        folder::remove(io, &root.join(PROGRESS))
    }
}

/// A sweep buffers at least a page for each pack.
pub fn least_working_bytes(batches: usize, packed: &[Lookup]) -> u64 {
    let mut keys = FxHashMap::<_, usize>::default();
    packed.iter().for_each(|of| *keys.entry(of.table.id).or_default() += 1);
    (2 * PAGE_BYTES * batches * keys.into_values().max().unwrap_or(0)) as u64
}

pub fn write(io: &Io, target: &Path, order: &Order) -> Result<Manifest> {
    if order.batches.tickets.len() * (1 + order.packed.len()) > MAX_EXTENTS {
        let count = order.batches.tickets.len();
        fail!(
            Input,
            "{}: {count} batches are too many for one spool. Spool fewer epochs.",
            target.display()
        );
    }
    let least = least_working_bytes(order.batches.tickets.len(), &order.packed);
    if least > order.working_bytes {
        let (count, more) = (order.batches.tickets.len(), show_bytes(least - order.working_bytes));
        fail!(
            Budget,
            "{}: the memory budget is too small to pack {count} batches at once. Give {more} more, or spool fewer epochs.",
            target.display()
        );
    }
    let mut staging = Staging::begin(io, target, true)?;
    let written = fill(io, &staging, target, order);
    let resumable = folder::exists(&staging.path().join(PROGRESS));
    match written {
        Ok(manifest) => staging.publish(io).map(|()| manifest),
        Err(error) => {
            if !resumable || error.kind == Kind::Input {
                staging.abandon();
            }
            Err(error)
        }
    }
}

fn fill(io: &Io, staging: &Staging, target: &Path, order: &Order) -> Result<Manifest> {
    let (root, tables) = (staging.path(), Table::distinct(order.packed.iter().map(|of| &of.table)));
    // A run that was killed leaves these.
    let is_spill = |path: &&PathBuf| path.extension().is_some_and(|of| of == SPILL_EXTENSION);
    folder::list(root).iter().filter(is_spill).try_for_each(|path| folder::remove(io, path))?;
    let census = census::take(io, order, &tables)?;
    let hot: Vec<_> = census.choices.iter().map(|choice| choice.hot.name()).collect();
    let fields: Vec<_> =
        order.packed.iter().map(|of| (&of.key, &of.rows, of.table.key())).collect();
    let plan = fingerprint(&(
        order.batches.source.fingerprint(),
        order.batches.tickets,
        order.parts,
        hot,
        fields,
    ));
    let saved =
        document::read::<Progress>(&root.join(PROGRESS), PROGRESS_FORMAT).ok().map(|of| of.0);
    let saved = saved.filter(|saved| saved.plan == plan && saved.columns.len() == tables.len());
    let free_bytes = Volume::of(root)?.free_bytes + folder::size(root);
    let room = Room { max_bytes: order.max_bytes, free_bytes };
    // The free space changes from run to run, so an earlier choice stands while it fits.
    let fit = match saved
        .as_ref()
        .filter(|of| of.max_bytes == room.max_bytes && room.holds(&of.fit))
    {
        Some(saved) => saved.fit.clone(),
        None => Sizing { io, order, tables: &tables, census: &census }.fit(root, target, room)?,
    };
    if fit.is_short_of_space {
        io.monitor.warn(format!(
            "{}: only {} is free, so batches share rows and the spool takes {}. A larger one \
             would replay faster.",
            target.display(),
            show_bytes(free_bytes),
            show_bytes(fit.bytes)
        ));
    }
    let (columns, ordered) = match saved.filter(|saved| saved.fit.sharing == fit.sharing) {
        Some(saved) => (saved.columns, saved.ordered),
        None => {
            staging.clear()?;
            (vec![Swept::default(); tables.len()], vec![Ordered::default(); tables.len()])
        }
    };
    let mut progress = Progress { plan, max_bytes: room.max_bytes, fit, columns, ordered };

    let mut packings = order.packings(io, root, &tables);
    let mut manifest = write_records(io, root, order, &census.choices, &mut packings)?;
    for (at, (packing, choice)) in packings.into_iter().zip(census.choices).enumerate() {
        let keys = order.lookups_of(&packing.table).map(|of| of.key.clone()).collect();
        let writer = ColumnWriter { io, root, order, column: at, hot: &choice.hot };
        let hot = writer.run(packing, &mut progress, &mut manifest.parts)?;
        manifest.columns.push(Column { keys, hot, tiers: choice.tiers });
    }
    (0..order.parts).try_for_each(|part| folder::sync(io, &root.join(part_name(part))))?;
    document::write(io, &root.join(MANIFEST), FORMAT, &manifest)?;
    Progress::forget(io, root)?;
    Ok(manifest)
}

/// The file in which a sorter keeps what outgrows its memory.
pub(super) fn spill(root: &Path, name: &str) -> PathBuf {
    root.join(name).with_extension(SPILL_EXTENSION)
}

pub(super) fn part_name(part: usize) -> PathBuf {
    format!("rank{part}").into()
}

/// Syncs `file`, which holds rows like those of `like`, or else bytes.
pub(super) fn seal(
    root: &Path,
    file: &OutputFile,
    like: Option<&Table>,
    extents: Vec<Extent>,
) -> Result<ArrayEntry> {
    let path = file.path().strip_prefix(root).expect("written under the root");
    let file = FileEntry { path: path.to_string_lossy().into(), stamp: file.sync()? };
    let bytes: u64 = extents.iter().map(|extent| extent.bytes).sum();
    let (dtype, shape) = match like {
        Some(table) => {
            (table.decoded_dtype(), table.decoded_shape_of(bytes / table.row_bytes as u64))
        }
        None => (Dtype::Uint8, vec![bytes]),
    };
    let codec = like.and_then(Table::codec).map(|codec| codec.entry().clone().into());
    Ok(ArrayEntry { dtype, shape, file, extents, units: None, codec })
}

/// One batch, ready to be written.
pub(super) struct Encoded {
    keys: Vec<String>,
    pub bytes: Vec<u8>,
    /// For each column and each of its keys.
    cold: Vec<(usize, Vec<u64>)>,
    size: Largest,
}

fn encode(
    order: &Order,
    columns: &[(Arc<Table>, &HotSet)],
    mut arrays: Vec<Array>,
    (space, pool): (&mut Workspace, &Pool),
) -> Result<Encoded> {
    let folds = Folds::find(&arrays);
    for Lookup { key, table, rows, .. } in &order.embedded {
        let rows = Array::ids(&arrays, rows);
        let mut data = pool.take(rows.len() * table.decoded_row_bytes())?;
        table
            .decoding(rows, &mut data, |rows, out| table.read_into(&mut space.reader, rows, out))?;
        // Of these fields only those with empty rows have stand-ins.
        let field = Field::new(table, rows.len(), folds.stand_ins(&arrays, key))?;
        let shape = table.decoded_shape_of(field.rows() as u64);
        arrays.push(Array { key: key.clone(), dtype: table.decoded_dtype(), shape, data });
    }
    let (mut bytes, mut cold, mut size) =
        (Vec::new(), Vec::new(), Largest::of(&arrays, &order.packed)?);
    for array in &arrays {
        record::encode(&mut bytes, array.dtype, &array.shape, &array.data);
    }
    for (column, (table, hot)) in columns.iter().enumerate() {
        for lookup in order.lookups_of(table) {
            let rows = Array::ids(&arrays, &lookup.rows);
            let located = Located::new(rows, hot, None, pool)?;
            let slots = bytemuck::cast_slice(located.slots(rows));
            record::encode(&mut bytes, Dtype::Int64, &[rows.len() as u64], slots);
            size.pack_bytes += (located.cold.len() * table.row_bytes) as u64;
            cold.push((column, located.cold));
        }
    }
    Ok(Encoded { keys: arrays.into_iter().map(|array| array.key).collect(), bytes, cold, size })
}

/// Adds each batch's cold rows to `packings`, and gives `sink` the batch with its part.
pub(super) fn encode_each(
    io: &Io,
    order: &Order,
    choices: &[Choice],
    packings: &mut [Packing],
    mut sink: impl FnMut(usize, Encoded) -> Result<()>,
) -> Result<()> {
    let columns: Vec<_> =
        packings.iter().zip(choices).map(|(of, choice)| (of.table.clone(), &choice.hot)).collect();
    let work = |arrays, space: &mut _, pool: &_| encode(order, &columns, arrays, (space, pool));
    sample_many(io, order.batches, work, |at, batch| {
        let part = order.batches.tickets[at].index as usize % order.parts;
        batch.cold.iter().try_for_each(|(column, rows)| packings[*column].add(part, rows))?;
        sink(part, batch)
    })
}

/// Returns the manifest, still without columns.
fn write_records(
    io: &Io,
    root: &Path,
    order: &Order,
    choices: &[Choice],
    packings: &mut [Packing],
) -> Result<Manifest> {
    let mut files = Vec::new();
    for part in (0..order.parts).map(|part| root.join(part_name(part))) {
        folder::create(&part)?;
        files.push((OutputFile::create(io, &part.join("records.bin"))?, Vec::<Extent>::new()));
    }
    let (mut keys, mut largest) = (Vec::new(), Largest::default());
    encode_each(io, order, choices, packings, |part, batch| {
        let (file, extents) = &mut files[part];
        let start = Extent::at(extents.last().map_or(0, Extent::end));
        let mut stream = Stream::new(file, start, batch.bytes.len().min(2 << 20))?;
        stream.push(file, &batch.bytes)?;
        extents.push(stream.flush(file)?.clone());
        keys = batch.keys;
        largest.cover(batch.size);
        Ok(())
    })?;
    let part = |(file, extents)| {
        Ok(Part {
            records: seal(root, &file, None, extents)?,
            packs: Vec::new(),
            places: Vec::new(),
        })
    };
    Ok(Manifest {
        id: unique_id(),
        epochs: order.epochs,
        batches: order.batches.tickets.len() as u64 / order.epochs,
        layout: order.layout.clone(),
        keys,
        columns: Vec::new(),
        parts: files.into_iter().map(part).collect::<Result<_>>()?,
        largest,
    })
}
