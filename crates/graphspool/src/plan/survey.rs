//! Finding the figures that estimates are made of: cold rows, the disks' rates, room in scratch.

use std::sync::Arc;

use super::estimates::Cold;
use super::{Demand, Estimates, Plan, Probes};
use crate::Result;
use crate::base::error::fail;
use crate::budget::Allowance;
use crate::io::Io;
use crate::rows::{HotSet, Residency, Table, TableId};
use crate::scratch::optional;
use crate::topology::OnDisk;

/// What a thread copies in a second. A disk that keeps up with that needs no help.
const COPY_BYTES_PER_S: f64 = 5e9;
/// Less buffer than this for each pack would make writing slower than it is measured to be.
const LEAST_PACK_BUFFER_BYTES: u64 = 16 << 10;

/// A shorter window costs more for reading the store than for packing.
const WORTHWHILE_STEPS: u64 = 24;

/// What will be resident: what is now, and the rows of a hot file that is about to be filled.
#[derive(Clone)]
pub struct Outlook {
    pub residency: Arc<Residency>,
    pub coming: Option<(TableId, HotSet)>,
}

impl Outlook {
    pub fn of(&self, table: &Table) -> HotSet {
        match &self.coming {
            Some((id, set)) if *id == table.id => set.clone(),
            _ => self.residency.of(table).set,
        }
    }
}

impl From<Arc<Residency>> for Outlook {
    fn from(residency: Arc<Residency>) -> Self {
        Self { residency, coming: None }
    }
}

pub struct Surveyor<'a> {
    pub io: &'a Io,
    pub probes: &'a Probes,
    pub demand: &'a Demand,
    /// How many ranks of this host a window serves.
    pub ranks: u64,
    pub threads: usize,
    pub allowance: Allowance,
}

pub struct Survey {
    pub outlook: Outlook,
    pub estimates: Estimates,
    /// The largest table with cold rows.
    pub largest: Option<Arc<Table>>,
    /// Why there will be no sweep, if scratch is the reason.
    pub obstacle: Option<String>,
    /// What scratch could give to windows, and what they take unless told otherwise.
    room_bytes: Option<(u64, u64)>,
}

impl Surveyor<'_> {
    /// Looks at the store's disk. Scratch is looked at only once a sweep is in question.
    pub fn survey(&self, outlook: Outlook) -> Result<Survey> {
        let &Self { io, probes, demand, ranks, .. } = self;
        let (mut cold, mut packs) = (Vec::new(), ranks);
        let mut largest: Option<Arc<Table>> = None;
        let mut add = |table: &Arc<Table>, rows: u64, (asked, requests): (u64, u64), fields| {
            let [rows, asked, requests] = [rows, asked * ranks, requests * ranks].map(|n| n as f64);
            let (table_bytes, row_bytes) = (table.bytes(), table.row_bytes as u64);
            if largest.as_ref().is_none_or(|known| known.bytes() < table_bytes) {
                largest = Some(table.clone());
            }
            probes.rates(io, table).map(|rates| {
                cold.push(Cold { table_bytes, row_bytes, rates, rows, asked, requests, fields })
            })
        };
        for column in &demand.columns {
            let hot = outlook.of(&column.table);
            if let misses @ 1.. = column.misses(&hot) {
                packs += ranks * column.trial.counts().len() as u64;
                let most = column.trial.counts().max().unwrap_or(0).max(1);
                let fields = column.trial.counts().sum::<usize>() as f64 / most as f64;
                add(
                    &column.table,
                    column.table.rows() - hot.count,
                    (misses, misses),
                    fields.max(1.0),
                )?;
            }
        }
        for (OnDisk { array, .. }, chosen) in
            demand.source.paged().0.iter().zip(&demand.trial_edges)
        {
            let (table, hot) = (&array.elements, outlook.of(&array.blocks));
            let missed = chosen.iter().filter(|&&position| !array.is_resident(&hot, position));
            let missed: Vec<u64> =
                missed.map(|position| position * table.row_bytes as u64).collect();
            if !missed.is_empty() {
                let reads = missed.chunk_by(|a, b| b - a <= table.gap_bytes()).count();
                add(table, array.blocks.rows(), (reads as u64, missed.len() as u64), 1.0)?;
            }
        }
        let threads = self.threads as f64;
        let estimates = Estimates {
            cold,
            max_steps: (self.allowance.sweep_bytes / 2 / LEAST_PACK_BUFFER_BYTES / ranks).max(1),
            packs,
            record_bytes: ranks * demand.record_bytes,
            sample_s: demand.sample_s * ranks as f64 / threads,
            compute_s: (demand.sample_s + demand.sizes.fetched_bytes() as f64 / COPY_BYTES_PER_S)
                / threads.min(4.0),
            ..Estimates::default()
        };
        Ok(Survey { outlook, estimates, largest, obstacle: None, room_bytes: None })
    }

    /// If a sweep could help, finds how fast scratch is and how much of it windows may take beside
    /// `other_bytes` of other passes' windows.
    pub fn survey_scratch(
        &self,
        survey: &mut Survey,
        forced: Option<Plan>,
        other_bytes: u64,
    ) -> Result<()> {
        let estimates = &survey.estimates;
        let is_wanted =
            forced.map_or(estimates.direct_s(1) > estimates.compute_s, |of| of == Plan::Sweep);
        if survey.room_bytes.is_none() && is_wanted && estimates.has_cold_rows() {
            let room = self.room_bytes(survey);
            survey.obstacle = room.as_ref().err().map(|e| e.message.clone());
            let room = optional(self.io, room, Some("cold rows are read one by one"))?;
            survey.room_bytes = Some(room.unwrap_or_default());
        }
        if let Some((possible, usual)) = survey.room_bytes {
            survey.estimates.room_bytes = possible.saturating_sub(other_bytes).min(usual);
        }
        Ok(())
    }

    fn room_bytes(&self, Survey { outlook, estimates, .. }: &mut Survey) -> Result<(u64, u64)> {
        let (scratch, kept) = (&self.probes.scratch, self.kept_bytes(outlook));
        let possible = scratch.limit_bytes()?.saturating_sub(kept + kept / 8);
        if estimates.steps_in(possible) == 0 {
            let root = scratch.root().display();
            fail!(Io, "{root}: scratch is too small to pack a batch. Raise scratch_size=.");
        }
        let rates = self.probes.scratch_rates(self.io)?;
        estimates.scratch = Some(rates);
        // Unless told otherwise, scratch stays within twice the size of the columns, or on a slow
        // store or with large packs within what two windows need to be worth their sweeps.
        let bytes: u64 = estimates.cold.iter().map(|cold| cold.table_bytes).sum();
        let overlapped = (estimates.whole_read_s() * rates.written_bytes_per_s) as u64;
        let usual = (2 * bytes)
            .saturating_sub(kept)
            .max(2 * overlapped)
            .max(estimates.window_bytes(2 * WORTHWHILE_STEPS));
        Ok((possible, if scratch.cap_bytes.is_some() { possible } else { usual }))
    }

    /// The most that the loader's resident rows, rankings and indexes take of scratch.
    fn kept_bytes(&self, outlook: &Outlook) -> u64 {
        let source = &self.demand.source;
        let resident = |table: &Table| match outlook.of(table) {
            HotSet { ranking: Some(_), count } => count * table.row_bytes as u64 + 4 * table.rows(),
            HotSet { count: 1.., .. } if !table.is_mappable() => table.bytes(),
            _ => 0,
        };
        let paged = source.paged().0.iter().map(|of| &of.array.elements);
        let indexes = source.pinned().0.iter().chain(paged).filter(|table| table.is_in_scratch());
        let columns = self.demand.columns.iter().map(|column| resident(&column.table));
        columns.chain(indexes.map(|table| table.bytes())).sum()
    }
}
