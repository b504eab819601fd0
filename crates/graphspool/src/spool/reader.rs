//! An open spool. Its records make it a supply of subgraphs, like a sampler.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::places::{self, Stored};
use super::{Column, FORMAT, Largest, Manifest, Part, record};
use crate::Result;
use crate::base::error::{Kind, fail};
use crate::io::{DataFile, Io, KnownFile, Reader, folder};
use crate::memory::Pool;
use crate::rows::{Catalog, PackBytes, Space, Table};
use crate::sample::{Array, Batches, Lookup, Subgraphs, Ticket, Workspace, sample_many};
use crate::scratch::Scratch;
use crate::store::{ArrayEntry, Dtype, MANIFEST, document};

/// How many batches are counted to rank the rows of a replay from a store.
const COUNTED_BATCHES: usize = 512;
/// No batch is as large, and the budget's arithmetic on less cannot overflow.
const MAX_BATCH_BYTES: u64 = 1 << 48;

pub struct Spool {
    pub path: PathBuf,
    pub manifest: Manifest,
    pub catalog: Catalog,
    /// For a replay from a store: each space, its rows, and an array that names them.
    spaces: Vec<(Option<Space>, u64, String)>,
}

impl Spool {
    pub fn open(path: &Path, scratch: &Scratch) -> Result<Self> {
        if !folder::exists(&path.join(MANIFEST)) {
            let cause = match folder::exists(&folder::with_suffix(path, ".partial")) {
                true => "not finished. Run the command that wrote it again, and it will resume",
                false => "no spool here. Make one with `graphspool spool`",
            };
            fail!(Missing, "{}: {cause}.", path.display());
        }
        let mut manifest: Manifest = document::read(&path.join(MANIFEST), FORMAT)?.0;
        manifest.layout = super::layout::checked(&manifest.layout, &path.join(MANIFEST))?;
        let catalog = Catalog::new(path, &manifest.id, scratch);
        let spool = Self { path: path.into(), manifest, catalog, spaces: Vec::new() };
        if !spool.is_sound() {
            fail!(
                Damaged,
                "{}: its sizes disagree. Write the spool again.",
                path.join(MANIFEST).display()
            );
        }
        Ok(spool)
    }

    /// Readies it to supply subgraphs for these lookups in a store.
    pub fn serving(mut self, lookups: &[Lookup]) -> Result<Self> {
        if let Some(lookup) = lookups.iter().find(|of| !self.manifest.keys.contains(&of.rows)) {
            let (path, key) = (self.path.join(MANIFEST), &lookup.rows);
            fail!(Damaged, "{}: it lists no {key}. Write the spool again.", path.display());
        }
        self.spaces =
            lookups.iter().map(|of| (of.space, of.table.rows(), of.rows.clone())).collect();
        self.spaces.sort_unstable();
        self.spaces.dedup();
        Ok(self)
    }

    fn is_sound(&self) -> bool {
        let Manifest { epochs, columns, parts, .. } = &self.manifest;
        let part_is_sound = |(at, part): (usize, &Part)| {
            let records = part.records.extents.len();
            Some(records as u64) == self.batches_in(at).checked_mul(*epochs)
                && part.packs.len() == columns.len()
                && [0, columns.len()].contains(&part.places.len())
                && part.packs.iter().zip(columns).enumerate().all(|(at, (pack, column))| {
                    let places = part.places_of(at);
                    places.unwrap_or(pack).extents.len() == records * column.keys.len()
                        && places
                            .is_none_or(|of| [Dtype::Uint32, Dtype::Uint64].contains(&of.dtype))
                        && (pack.dtype, &pack.shape[1..])
                            == (column.hot.dtype, &column.hot.shape[1..])
                })
        };
        let Largest { record_bytes, rows_bytes, pack_bytes, slice_bytes } = self.manifest.largest;
        let has_sound_tiers = |Column { hot, tiers, .. }: &Column| {
            let asked: f64 = tiers.iter().map(|tier| tier.rows as f64 * tier.score.abs()).sum();
            tiers.iter().try_fold(hot.rows(), |left, tier| left.checked_sub(tier.rows)).is_some()
                && asked * (hot.bytes() / hot.rows().max(1)) as f64 <= MAX_BATCH_BYTES as f64
        };
        *epochs > 0
            && record_bytes.max(rows_bytes).max(pack_bytes).max(slice_bytes) <= MAX_BATCH_BYTES
            && !parts.is_empty()
            && self.arrays(false).iter().all(|array| array.is_sound() && !array.file.is_external())
            && columns.iter().all(has_sound_tiers)
            && parts.iter().enumerate().all(part_is_sound)
    }

    fn batches_in(&self, part: usize) -> u64 {
        self.manifest.batches.saturating_sub(part as u64).div_ceil(self.manifest.parts.len() as u64)
    }

    fn has_part(&self, part: &Part) -> bool {
        self.path.join(&part.records.file.path).parent().is_some_and(folder::exists)
    }

    /// With `present`, those of the parts that this host has, unless it has none.
    pub fn arrays(&self, present: bool) -> Vec<&ArrayEntry> {
        let Manifest { parts, columns, .. } = &self.manifest;
        let all = !present || !parts.iter().any(|part| self.has_part(part));
        let parts = parts.iter().filter(|part| all || self.has_part(part));
        let of_parts = parts.flat_map(|part| {
            [&part.records].into_iter().chain(&part.packs).chain(part.places.iter().flatten())
        });
        columns.iter().map(|column| &column.hot).chain(of_parts).collect()
    }

    /// The part that holds a batch, and the batch's place in it.
    fn find(&self, ticket: &Ticket) -> Result<(&Part, usize)> {
        let Manifest { epochs, batches, parts, .. } = &self.manifest;
        if ticket.index >= *batches {
            let (path, index) = (self.path.display(), ticket.index);
            fail!(OutOfRange, "{path}: batch {index} is out of range: an epoch has {batches}.");
        }
        let (count, part) = (parts.len() as u64, ticket.index as usize % parts.len());
        Ok((
            &parts[part],
            (ticket.epoch % epochs * self.batches_in(part) + ticket.index / count) as usize,
        ))
    }

    /// Records and packs are checked as they are read, so their times do not matter.
    fn file(&self, io: &Io, array: &ArrayEntry) -> Result<Option<Arc<DataFile>>> {
        match self.catalog.unchecked(io, array) {
            Err(e) if e.kind == Kind::Missing => fail!(
                Missing,
                "{}: is missing. Copy this rank's folder of the spool to this host.",
                self.path.join(&array.file.path).display()
            ),
            table => table?.file().map(KnownFile::open).transpose(),
        }
    }

    /// Where the cold rows of a batch are, for one key of one column. `None` if it has none.
    /// `slots` are that key's, and are made to count through those rows as they lie in the file.
    pub fn pack(
        &self,
        ticket: &Ticket,
        (column, key): (usize, usize),
        slots: &mut [u64],
        reader: &mut Reader,
        pool: &Pool,
    ) -> Result<Option<(Arc<DataFile>, PackBytes)>> {
        let ((part, place), of) = (self.find(ticket)?, &self.manifest.columns[column]);
        let (packs, at) = (&part.packs[column], place * of.keys.len() + key);
        let Some(file) = self.file(reader.io(), packs)? else { return Ok(None) };
        let Some(places) = part.places_of(column) else {
            return Ok(Some((file, packs.extents[at].clone().into())));
        };
        let extent = &places.extents[at];
        let mut bytes = pool.take(extent.bytes as usize)?;
        if let Some(file) = self.file(reader.io(), places)? {
            Table::read_extent_into(reader, &file, extent, &mut bytes)?;
        }
        let rows = packs.rows();
        let stored = Stored { offset: packs.offset(), rows, row_bytes: packs.bytes() / rows };
        let numbers =
            bytes.len().is_multiple_of(places.dtype.bytes()).then(|| places.dtype.to_ints(&bytes));
        match numbers.and_then(|numbers| places::locate(&numbers, stored, of.hot.rows(), slots)) {
            Some(located) => Ok(Some((file, located))),
            None => fail!(
                Damaged,
                "{}: the places at offset {} are malformed. Write the spool again.",
                self.path.join(&places.file.path).display(),
                extent.offset
            ),
        }
    }

    /// The arrays of a batch, followed by the slots for each key of each column.
    pub fn record(&self, ticket: &Ticket, reader: &mut Reader, pool: &Pool) -> Result<Vec<Array>> {
        let (part, place) = self.find(ticket)?;
        let extent = &part.records.extents[place];
        let mut bytes = pool.take(extent.bytes as usize)?;
        if let Some(file) = self.file(reader.io(), &part.records)? {
            Table::read_extent_into(reader, &file, extent, &mut bytes)?;
        }
        let slots = self.manifest.columns.iter().flat_map(|column| &column.keys);
        let mut rest = &bytes[..];
        let (keys, mut arrays) = (&self.manifest.keys, Vec::new());
        for key in keys.iter().chain(slots.clone()) {
            let Some(array) = record::decode(&mut rest, key, pool) else { break };
            arrays.push(array?);
        }
        let are_ids = |array: &Array, rows: u64| {
            array.dtype == Dtype::Int64 && array.data.cast::<u64>().iter().all(|&id| id < rows)
        };
        let names_rows = |(_, rows, key): &(_, u64, String)| {
            arrays.iter().find(|array| array.key == *key).is_some_and(|array| are_ids(array, *rows))
        };
        let is_sound = rest.is_empty()
            && arrays.len() == keys.len() + slots.count()
            && arrays[keys.len()..].iter().all(|slots| slots.dtype == Dtype::Int64)
            && self.spaces.iter().all(names_rows);
        if !is_sound {
            fail!(
                Damaged,
                "{}: the record at offset {} is malformed. Write the spool again.",
                self.path.join(&part.records.file.path).display(),
                extent.offset
            );
        }
        Ok(arrays)
    }

    /// The first batch of a part that this host has.
    fn first_batch(&self) -> u64 {
        self.manifest.parts.iter().position(|part| self.has_part(part)).unwrap_or(0) as u64
    }

    fn space(&self, space: Space) -> impl Iterator<Item = &(Option<Space>, u64, String)> {
        self.spaces.iter().filter(move |(of, ..)| *of == Some(space))
    }
}

impl Subgraphs for Spool {
    fn batches(&self) -> u64 {
        self.manifest.batches
    }

    fn trial_batches(&self) -> Vec<u64> {
        let own = (self.first_batch()..self.batches()).step_by(self.manifest.parts.len());
        own.take(3).collect()
    }

    fn sample(&self, ticket: &Ticket, space: &mut Workspace, pool: &Pool) -> Result<Vec<Array>> {
        self.record(ticket, &mut space.reader, pool)
    }

    fn scores(&self, io: &Io, space: Space) -> Result<Vec<f32>> {
        let own = (self.first_batch()..self.batches()).step_by(self.manifest.parts.len());
        let all = (0..self.manifest.epochs)
            .flat_map(|epoch| own.clone().map(move |index| (epoch, index)));
        let ticket = |(epoch, index)| Ticket { seed: 0, epoch, index, positions: None };
        let tickets: Vec<Ticket> = all.take(COUNTED_BATCHES).map(ticket).collect();
        let mut scores = vec![0.0; self.score_bytes(space) as usize / 4];
        sample_many(
            io,
            Batches {
                source: self,
                tickets: &tickets,
                threads: 2,
                residency: &Arc::default(),
                edges: None,
            },
            |arrays, _, _| Ok(arrays),
            |_, arrays| {
                let rows = self.space(space).flat_map(|(_, _, key)| Array::ids(&arrays, key));
                rows.for_each(|&row| scores[row as usize] += 1.0 / tickets.len() as f32);
                Ok(())
            },
        )?;
        Ok(scores)
    }

    fn score_bytes(&self, space: Space) -> u64 {
        self.space(space).next().map_or(0, |(_, rows, _)| 4 * rows)
    }

    /// A ranking that any sampler made is kept, since it knows more epochs than a spool does.
    fn chosen_seeds(&self) -> u64 {
        0
    }

    fn pinned(&self) -> (&[Arc<Table>], u64) {
        (&[], 0)
    }

    fn seed_tables(&self) -> Vec<Arc<Table>> {
        Vec::new()
    }

    fn fingerprint(&self) -> &str {
        &self.manifest.id
    }
}
