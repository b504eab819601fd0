//! The hottest rows of a column, which the consumer keeps on its device. Batches leave those rows
//! out, and say how to put the two parts together.

use std::collections::HashMap;
use std::sync::Arc;

use serde::Serialize;

use super::Engine;
use crate::Result;
use crate::budget::{Need, Offer, share_out};
use crate::io::{Io, Reader};
use crate::memory::Pool;
use crate::rows::{Field, Ranking, Space, Table};
use crate::sample::{Array, Folds, Lookup, Progress, Subgraphs, Ticket, Workspace};
use crate::spool::Spool;
use crate::store::{Dtype, fingerprint};
use crate::topology::OnDisk;

/// A row this narrow is no larger than the slot that would be sent in its place.
const NARROW_BYTES: usize = 8;

/// The first `count` rows of `table`, in the ranking's order or else its own.
#[derive(Serialize)]
pub struct DeviceRows {
    /// Equal wherever the rows are.
    name: String,
    dtype: Dtype,
    shape: Vec<u64>,
    /// The fields that it serves.
    keys: Vec<String>,
    #[serde(skip)]
    table: Arc<Table>,
    #[serde(skip)]
    ranking: Option<Arc<Ranking>>,
}

/// Fields of nodes and edges. Those of seeds are few, and Python computes with them.
fn can_serve(key: &str, table: &Table) -> bool {
    !key.starts_with('s') && table.file().is_some() && table.decoded_row_bytes() > NARROW_BYTES
}

fn ids(key: String, values: &[u64], pool: &Pool) -> Result<Array> {
    let mut data = pool.take(size_of_val(values))?;
    data.cast_mut().copy_from_slice(values);
    Ok(Array { key, dtype: Dtype::Int64, shape: vec![values.len() as u64], data })
}

impl DeviceRows {
    fn new(
        table: Arc<Table>,
        ranking: Option<Arc<Ranking>>,
        count: u64,
        keys: Vec<String>,
    ) -> Self {
        let name = fingerprint(&(table.key(), ranking.as_ref().map(|of| &of.id), count));
        let (dtype, shape) = (table.decoded_dtype(), table.decoded_shape_of(count));
        Self { name, dtype, shape, keys, table, ranking }
    }

    /// Prefixes of a spool's hot files, within `bytes`.
    pub fn of_spool(io: &Io, spool: &Spool, bytes: u64) -> Result<Vec<Self>> {
        let mut found = Vec::new();
        for column in spool.manifest.columns.iter().filter(|_| bytes > 0) {
            let table = spool.catalog.table(io, &column.hot)?;
            let keys = column.keys.iter().filter(|key| can_serve(key, &table)).cloned();
            found.push((keys.collect::<Vec<_>>(), column, table));
        }
        found.retain(|(keys, ..)| !keys.is_empty());
        let offers = found
            .iter()
            .map(|(_, of, table)| Offer::new(table.decoded_row_bytes(), &of.tiers, u64::MAX));
        let counts = share_out(&offers.collect::<Vec<_>>(), bytes);
        let device_rows = found.into_iter().zip(counts).filter(|(_, count)| *count > 0);
        let on_device = |((keys, _, table), count): ((_, _, Arc<Table>), u64)| {
            Self::new(table.clone(), None, count.min(table.rows()), keys)
        };
        Ok(device_rows.map(on_device).collect())
    }

    pub fn serves(&self, key: &str) -> bool {
        self.keys.iter().any(|own| own == key)
    }

    fn slot(&self, row: u64) -> Option<u64> {
        let slot = self.ranking.as_ref().map_or(row, |of| of.slots()[row as usize].into());
        (slot < self.shape[0]).then_some(slot)
    }

    /// For the field `key`: `slots/KEY` has each row's slot on the device, or 0, and `places/KEY`
    /// says which of `rows` are not there. `rest/KEY`, the last, names those. In a folded
    /// batch, which `arrays` tell, the stand-ins are made on the host of all their members.
    pub fn split(
        &self,
        key: &str,
        rows: &[u64],
        arrays: &[Array],
        pool: &Pool,
    ) -> Result<[Array; 3]> {
        let field =
            Field::new(&self.table, rows.len(), Folds::find(arrays).stand_ins(arrays, key))?;
        let (rows, members) = rows.split_at(field.kept());
        let (mut slots, mut places, mut rest) = (Vec::with_capacity(rows.len()), vec![], vec![]);
        for (at, &row) in rows.iter().enumerate() {
            slots.push(self.slot(row).unwrap_or_else(|| {
                places.push(at as u64);
                rest.push(row);
                0
            }));
        }
        slots.resize(field.rows(), 0);
        places.extend(rows.len() as u64..field.rows() as u64);
        rest.extend_from_slice(members);
        Ok([
            ids(format!("slots/{key}"), &slots, pool)?,
            ids(format!("places/{key}"), &places, pool)?,
            ids(format!("rest/{key}"), &rest, pool)?,
        ])
    }

    /// Fills `out` with its next rows from row `start` of the table on, so that the file is
    /// read in order. Returns their slots, and the row to go on from.
    pub fn read(&self, reader: &mut Reader, start: u64, out: &mut [u8]) -> Result<(Vec<u64>, u64)> {
        let width = self.table.decoded_row_bytes();
        let held = (start..self.table.rows()).filter_map(|row| Some((row, self.slot(row)?)));
        let (rows, slots): (Vec<u64>, Vec<u64>) = held.take(out.len() / width).unzip();
        let read = |rows: &[u64], out: &mut [u8]| self.table.read_into(reader, rows, out);
        self.table.decoding(&rows, &mut out[..rows.len() * width], read)?;
        Ok((slots, rows.last().map_or(start, |row| row + 1)))
    }
}

/// Subgraphs that also list the rows that are not on the device. Lookups name those lists, so the budget,
/// the planner and the windows see only what is left to fetch.
pub struct WithDeviceRows {
    inner: Arc<dyn Subgraphs>,
    pub device_rows: Arc<Vec<DeviceRows>>,
    /// Each field with rows on the device: its key, the array that names its rows, and which those are.
    served: Vec<(String, String, usize)>,
    ranking_bytes: u64,
    fingerprint: String,
}

impl WithDeviceRows {
    /// Shares `bytes` among the columns of `lookups`, and points those at the rows that are left.
    pub fn new(
        io: &Io,
        engine: &Engine,
        (inner, lookups): (Arc<dyn Subgraphs>, &mut [Lookup]),
        bytes: u64,
    ) -> Result<Self> {
        let mut rankings: HashMap<Space, Arc<Ranking>> = HashMap::new();
        let mut columns: Vec<(Arc<Table>, Arc<Ranking>, Vec<String>)> = Vec::new();
        for Lookup { key, table, space, .. } in lookups.iter() {
            let fits = |&space: &Space| inner.score_bytes(space) <= engine.memory_bytes;
            let wanted = can_serve(key, table) && table.rows() <= Ranking::MAX_ROWS;
            let Some(space) = space.filter(|space| wanted && fits(space)) else { continue };
            let ranking = match rankings.get(&space) {
                Some(known) => known.clone(),
                None => {
                    let (seeds, score) = (inner.chosen_seeds(), || inner.scores(io, space));
                    let scoring = Need::exactly(inner.score_bytes(space));
                    let _grant = engine.grant(io, Need { least_bytes: 0, ..scoring }, true)?;
                    Ranking::obtain(io, &engine.scratch, (table, space), seeds, score)?.into()
                }
            };
            rankings.insert(space, ranking.clone());
            match columns.iter_mut().find(|(known, ..)| Arc::ptr_eq(known, table)) {
                Some((.., keys)) => keys.push(key.clone()),
                None => columns.push((table.clone(), ranking, vec![key.clone()])),
            }
        }
        let offers = columns
            .iter()
            .map(|(table, of, _)| Offer::new(table.decoded_row_bytes(), &of.tiers, u64::MAX));
        let counts = share_out(&offers.collect::<Vec<_>>(), bytes);
        let device_rows: Vec<DeviceRows> = (columns.into_iter().zip(counts))
            .filter(|(_, count)| *count > 0)
            .map(|((table, of, keys), count)| DeviceRows::new(table, Some(of), count, keys))
            .collect();
        let mut served = Vec::new();
        for lookup in lookups {
            if let Some(on_device) =
                device_rows.iter().position(|on_device| on_device.serves(&lookup.key))
            {
                let all = std::mem::replace(&mut lookup.rows, format!("rest/{}", lookup.key));
                served.push((lookup.key.clone(), all, on_device));
            }
        }
        let names: Vec<&str> =
            device_rows.iter().map(|on_device| on_device.name.as_str()).collect();
        let fingerprint = fingerprint(&(inner.fingerprint(), names, &served));
        let ranking_bytes = rankings.values().map(|of| size_of_val(of.slots()) as u64).sum();
        Ok(Self { inner, device_rows: device_rows.into(), served, ranking_bytes, fingerprint })
    }
}

impl Subgraphs for WithDeviceRows {
    fn batches(&self) -> u64 {
        self.inner.batches()
    }

    fn trial_batches(&self) -> Vec<u64> {
        self.inner.trial_batches()
    }

    fn sample(&self, ticket: &Ticket, space: &mut Workspace, pool: &Pool) -> Result<Vec<Array>> {
        let mut arrays = self.inner.sample(ticket, space, pool)?;
        for (key, rows, on_device) in &self.served {
            let lists = self.device_rows[*on_device].split(
                key,
                Array::ids(&arrays, rows),
                &arrays,
                pool,
            )?;
            arrays.extend(lists);
        }
        Ok(arrays)
    }

    fn advance(&self, ticket: &Ticket, space: &mut Workspace, pool: &Pool) -> Result<Progress> {
        self.inner.advance(ticket, space, pool)
    }

    fn scores(&self, io: &Io, space: Space) -> Result<Vec<f32>> {
        self.inner.scores(io, space)
    }

    fn score_bytes(&self, space: Space) -> u64 {
        self.inner.score_bytes(space)
    }

    fn chosen_seeds(&self) -> u64 {
        self.inner.chosen_seeds()
    }

    fn pinned(&self) -> (&[Arc<Table>], u64) {
        let (tables, bytes) = self.inner.pinned();
        (tables, bytes + self.ranking_bytes)
    }

    fn paged(&self) -> (&[OnDisk], usize) {
        self.inner.paged()
    }

    fn seed_tables(&self) -> Vec<Arc<Table>> {
        self.inner.seed_tables()
    }

    fn fingerprint(&self) -> &str {
        &self.fingerprint
    }
}
