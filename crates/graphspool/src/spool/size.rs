//! The size of a spool before it is written: a bound from the census and, where that does not
//! fit, a count of every byte.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use serde_json::json;

use super::census::Census;
use super::fit::{Fit, Room, Survey, Uses};
use super::writer::{Order, encode_each};
use crate::Result;
use crate::base::error::{fail, show_bytes};
use crate::io::{BLOCK_BYTES, Io};
use crate::rows::Table;

// The most text that the manifest has for each of these, without the numbers of extents.
const HEAD_BYTES: u64 = 440;
const PART_BYTES: u64 = 100;
const ARRAY_BYTES: u64 = 320;
const DIMENSION_BYTES: u64 = 34;
const CODEC_BYTES: u64 = 100;
const EXTENT_BYTES: u64 = 116;
const NUMBER_BYTES: u64 = 20;
/// What a shared column adds for each part: one more array, and one more extent.
pub const PLACES_ENTRY_BYTES: u64 = ARRAY_BYTES + DIMENSION_BYTES + EXTENT_BYTES + 2 * NUMBER_BYTES;

pub struct Sizing<'a> {
    pub io: &'a Io,
    pub order: &'a Order<'a>,
    pub tables: &'a [Arc<Table>],
    pub census: &'a Census,
}

impl Sizing<'_> {
    /// How to write the spool `target` in `root`, or the error that says that it cannot fit.
    pub fn fit(&self, root: &Path, target: &Path, room: Room) -> Result<Fit> {
        let Census { most_bytes, temporary_bytes, .. } = *self.census;
        let bound = Fit {
            sharing: vec![None; self.tables.len()],
            bytes: most_bytes + self.manifest_bytes(most_bytes),
            temporary_bytes,
            is_short_of_space: false,
        };
        if room.holds(&bound) {
            return Ok(bound);
        }
        let survey = self.survey(root)?;
        if let Some(fit) = survey.choose(room) {
            return Ok(fit);
        }
        let (least, target) = (survey.least(), target.display());
        let exactly = |bytes| format!("{} ({bytes} bytes)", show_bytes(bytes));
        let sizes = format!(
            "the spool takes at least {}, and {} without a limit",
            exactly(least.bytes),
            exactly(survey.unshared().bytes)
        );
        let remedy = match self.tables.is_empty() {
            true => "or spool fewer epochs",
            false => "spool fewer epochs, or keep only the topology",
        };
        if let Some(max_bytes) = room.max_bytes.filter(|&bytes| bytes < least.bytes) {
            fail!(Io, "{target}: {sizes}. Its limit is {max_bytes} bytes. Raise that, {remedy}.");
        }
        fail!(
            Io,
            "{target}: {sizes}. Writing the least takes {} more, and {} is free. Use another disk, \
             {remedy}.",
            show_bytes(least.temporary_bytes),
            show_bytes(room.free_bytes)
        );
    }

    /// Samples and encodes every batch, and keeps only sizes.
    fn survey(&self, root: &Path) -> Result<Survey> {
        let Self { io, order, tables, census } = *self;
        let (mut packings, mut fixed_bytes) = (order.packings(io, root, tables), census.hot_bytes);
        encode_each(io, order, &census.choices, &mut packings, |_, batch| {
            fixed_bytes += batch.bytes.len() as u64;
            Ok(())
        })?;
        let (mut columns, mut cold_bytes) = (Vec::new(), 0);
        for packing in packings {
            let (row_bytes, rows) = (packing.table.row_bytes as u64, packing.rows_in_packs());
            let mut rows_by_uses = BTreeMap::new();
            packing.for_each_row(|_, packs| {
                *rows_by_uses.entry(packs.len() as u64).or_default() += 1;
                Ok(())
            })?;
            cold_bytes += rows.iter().sum::<u64>() * row_bytes;
            let largest_pack_bytes = rows.iter().max().map_or(0, |rows| rows * row_bytes);
            let packs = rows.len() as u64;
            columns.push(Uses { row_bytes, packs, largest_pack_bytes, rows_by_uses });
        }
        fixed_bytes += self.manifest_bytes(fixed_bytes + cold_bytes);
        Ok(Survey { fixed_bytes, parts: order.parts as u64, columns })
    }

    /// The most that the manifest takes, if the other files take `data_bytes` and share no rows.
    fn manifest_bytes(&self, data_bytes: u64) -> u64 {
        let Self { order, tables, census, .. } = *self;
        let (batches, parts) = (order.batches.tickets.len() as u64, order.parts as u64);
        let mut bytes = HEAD_BYTES + parts * (PART_BYTES + ARRAY_BYTES + DIMENSION_BYTES);
        let (mut extents, mut columns) = (batches * (1 + order.packed.len() as u64), Vec::new());
        for (table, choice) in tables.iter().zip(&census.choices) {
            let codec = table.codec().map(|codec| json!(codec.entry()).to_string().len() as u64);
            let shape_bytes = DIMENSION_BYTES * table.decoded_shape_of(0).len() as u64;
            bytes +=
                (1 + parts) * (ARRAY_BYTES + shape_bytes + codec.map_or(0, |of| CODEC_BYTES + of));
            extents += choice.hot.ranking.as_ref().map_or(0, |of| of.tiers.len() as u64);
            let keys: Vec<_> = order.lookups_of(table).map(|of| &of.key).collect();
            columns.push(json!({"keys": keys, "tiers": choice.tiers}));
        }
        let names = json!({"layout": order.layout, "keys": census.keys, "columns": columns});
        let digits = data_bytes.to_string().len() as u64;
        bytes
            + format!("{names:#}").len() as u64
            + extents * (EXTENT_BYTES + 2 * digits)
            + 8 * (data_bytes / BLOCK_BYTES)
    }
}
