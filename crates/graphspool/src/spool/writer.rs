//! Writing a spool: a census, the records, then one sweep of each column.
//!
//! Sampling is cheap and repeatable, so an interrupted run samples again and resumes only the
//! sweeps, which save their state as they go.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::census::{self, Choice};
use super::{Column, FORMAT, Largest, Manifest, Part, record};
use crate::Result;
use crate::base::error::{Kind, fail, show_bytes};
use crate::io::folder::{self, Staging, Volume};
use crate::io::{Extent, Io, OutputFile, PAGE_BYTES, Stream};
use crate::memory::Pool;
use crate::rows::{Checkpoints, HotSet, Located, Packing, Sink, Sweep, Swept, Table};
use crate::sample::{Array, Batches, Lookup, Workspace, sample_many};
use crate::store::{
    ArrayEntry, Dtype, FileEntry, Format, MANIFEST, document, fingerprint, unique_id,
};

const PROGRESS: &str = "progress.json";
/// What version 1 swept was not checked, so it is not resumed.
const PROGRESS_FORMAT: Format = Format { name: "graphspool-progress", oldest: 2, newest: 2 };
/// Each takes about 100 bytes of the manifest.
const MAX_EXTENTS: usize = 2_000_000;
const MAX_PACKER_BYTES: u64 = 512 << 20;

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
    fn lookups_of<'a>(&'a self, table: &'a Arc<Table>) -> impl Iterator<Item = &'a Lookup> {
        self.packed.iter().filter(|of| Arc::ptr_eq(&of.table, table))
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Progress {
    /// Names everything that decides where rows go.
    plan: String,
    columns: Vec<Swept>,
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
    let mut staging = Staging::begin(target, true)?;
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
    if saved.is_none() {
        staging.clear()?;
    }
    let mut progress =
        saved.unwrap_or(Progress { plan, columns: vec![Swept::default(); tables.len()] });

    let free = Volume::of(root)?.free_bytes + folder::size(root);
    let room = free.saturating_sub(census.temporary_bytes).min(order.max_bytes.unwrap_or(u64::MAX));
    if census.spool_bytes > room {
        fail!(
            Io,
            "{}: the spool would take about {}, and there is room for {}. Spool fewer epochs, give \
             more memory so that more rows are hot, keep only the topology, or use another disk.",
            target.display(),
            show_bytes(census.spool_bytes),
            show_bytes(room)
        );
    }

    let share = order.working_bytes / 4 / tables.len().max(1) as u64;
    let packing = |(at, table): (usize, &Arc<Table>)| {
        Packing::new(io, table.clone(), order.parts, &root.join(format!("requests{at}")), share)
    };
    let mut packings: Vec<_> = tables.iter().enumerate().map(packing).collect();
    let mut manifest = write_records(io, root, order, &census.choices, &mut packings)?;
    for (at, (packing, choice)) in packings.into_iter().zip(census.choices).enumerate() {
        let keys = order.lookups_of(&packing.table).map(|of| of.key.clone()).collect();
        let mut arrays = ColumnSweep { io, root, order, column: at, hot: &choice.hot }
            .run(packing, &mut progress)?;
        let hot = arrays.pop().expect("the hot file is the last");
        manifest.columns.push(Column { keys, hot, tiers: choice.tiers });
        manifest.parts.iter_mut().zip(arrays).for_each(|(part, pack)| part.packs.push(pack));
    }
    (0..order.parts).try_for_each(|part| folder::sync(io, &root.join(part_name(part))))?;
    document::write(io, &root.join(MANIFEST), FORMAT, &manifest)?;
    folder::remove(&root.join(PROGRESS))?;
    Ok(manifest)
}

fn part_name(part: usize) -> PathBuf {
    format!("rank{part}").into()
}

/// Syncs `file`, which holds rows like those of `like`, or else bytes.
fn seal(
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
struct Encoded {
    keys: Vec<String>,
    bytes: Vec<u8>,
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
    for Lookup { key, table, rows, .. } in &order.embedded {
        let rows = Array::ids(&arrays, rows);
        let mut data = pool.take(rows.len() * table.decoded_row_bytes())?;
        table
            .decoding(rows, &mut data, |rows, out| table.read_into(&mut space.reader, rows, out))?;
        let shape = table.decoded_shape_of(rows.len() as u64);
        arrays.push(Array { key: key.clone(), dtype: table.decoded_dtype(), shape, data });
    }
    let (mut bytes, mut cold, mut size) = (Vec::new(), Vec::new(), Largest::default());
    for array in &arrays {
        record::encode(&mut bytes, array.dtype, &array.shape, &array.data);
        size.record_bytes += array.data.len() as u64;
    }
    for (column, (table, hot)) in columns.iter().enumerate() {
        for lookup in order.lookups_of(table) {
            let rows = Array::ids(&arrays, &lookup.rows);
            let located = Located::new(rows, hot, None, pool)?;
            let slots = bytemuck::cast_slice(located.slots(rows));
            record::encode(&mut bytes, Dtype::Int64, &[rows.len() as u64], slots);
            size.record_bytes += 16 * rows.len() as u64;
            size.rows_bytes += (rows.len() * table.decoded_row_bytes()) as u64;
            size.pack_bytes += (located.cold.len() * table.row_bytes) as u64;
            cold.push((column, located.cold));
        }
    }
    Ok(Encoded { keys: arrays.into_iter().map(|array| array.key).collect(), bytes, cold, size })
}

/// Returns the manifest, still without columns.
fn write_records(
    io: &Io,
    root: &Path,
    order: &Order,
    choices: &[Choice],
    packings: &mut [Packing],
) -> Result<Manifest> {
    let columns: Vec<_> =
        packings.iter().zip(choices).map(|(of, choice)| (of.table.clone(), &choice.hot)).collect();
    let mut files = Vec::new();
    for part in (0..order.parts).map(|part| root.join(part_name(part))) {
        folder::create(&part)?;
        files.push((OutputFile::create(io, &part.join("records.bin"))?, Vec::<Extent>::new()));
    }
    let (mut keys, mut largest) = (Vec::new(), Largest::default());
    let work = |arrays, space: &mut _, pool: &_| encode(order, &columns, arrays, (space, pool));
    sample_many(io, order.batches, work, |at, batch| {
        let part = order.batches.tickets[at].index as usize % order.parts;
        let (file, extents) = &mut files[part];
        let start = Extent::at(extents.last().map_or(0, Extent::end));
        let mut stream = Stream::new(file, start, batch.bytes.len().min(2 << 20))?;
        stream.push(file, &batch.bytes)?;
        extents.push(stream.flush(file)?.clone());
        keys = batch.keys;
        largest.record_bytes = largest.record_bytes.max(batch.size.record_bytes);
        largest.rows_bytes = largest.rows_bytes.max(batch.size.rows_bytes);
        largest.pack_bytes = largest.pack_bytes.max(batch.size.pack_bytes);
        batch.cold.iter().try_for_each(|(column, rows)| packings[*column].add(part, rows))
    })?;
    let part = |(file, extents)| {
        Ok(Part { records: seal(root, &file, None, extents)?, packs: Vec::new() })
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

struct ColumnSweep<'a> {
    io: &'a Io,
    root: &'a Path,
    order: &'a Order<'a>,
    column: usize,
    hot: &'a HotSet,
}

impl ColumnSweep<'_> {
    /// Returns each part's packs, and then the hot file.
    fn run(self, packing: Packing, progress: &mut Progress) -> Result<Vec<ArrayEntry>> {
        let (Self { io, root, order, column, hot }, parts) = (&self, self.order.parts);
        let packs = (0..parts).map(|part| part_name(part).join(format!("packs{column}.bin")));
        let names = packs.chain([format!("hot{column}.bin").into()]);
        let files = names
            .map(|name| OutputFile::resume(io, &root.join(name)))
            .collect::<Result<Vec<_>>>()?;
        let (table, start) = (packing.table.clone(), progress.columns[*column].clone());
        files[parts].reserve(hot.count * table.row_bytes as u64)?;
        let hot = Sink::hot(hot, table.row_bytes, &files[parts]);
        let homes = [vec![parts; hot.lists()], packing.files()].concat();
        let mut save = |swept: Swept| {
            files.iter().try_for_each(|file| file.sync().map(drop))?;
            (0..parts).try_for_each(|part| folder::sync(io, &root.join(part_name(part))))?;
            progress.columns[*column] = swept;
            document::write(io, &root.join(PROGRESS), PROGRESS_FORMAT, &*progress)
        };
        // Saving writes out every buffer, so it comes after several times their size.
        let memory_bytes = (order.working_bytes / 4).min(MAX_PACKER_BYTES);
        let checkpoints = Checkpoints { start, every_bytes: 4 * memory_bytes, save: &mut save };
        let sinks = vec![hot, packing.into_sink(&files[..parts])?];
        let swept = Sweep { io, table: &table, memory_bytes }.resume(sinks, checkpoints)?;
        save(swept.clone())?;
        let lists_in = |at| swept.lists.iter().zip(&homes).filter(move |(_, home)| **home == at);
        let extents = |at| lists_in(at).map(|(list, _)| list.clone()).collect();
        files
            .iter()
            .enumerate()
            .map(|(at, file)| seal(root, file, Some(&table), extents(at)))
            .collect()
    }
}
