//! One thread's reads of the edges that a batch chose, where the topology is on disk.
//!
//! Sampling makes one *call* for each paged array at each hop, in a fixed order. So a call's
//! answer can be packed ahead, by sampling up to it and stopping there.

use std::sync::Arc;
use std::time::Instant;

use crate::Result;
use crate::io::{DataFile, Extent};
use crate::rows::{RowReader, Table};
use crate::scratch::optional;
use crate::topology::OnDisk;

/// What was packed for the next batch, under the residency that its reader has.
pub struct Script {
    /// The cold elements of its first calls.
    pub answers: Vec<(Arc<DataFile>, Extent)>,
    /// Whether later calls are only noted, and end the sampling with their hop.
    pub stops: bool,
}

/// How far a batch could be sampled.
pub enum Progress {
    Done,
    /// The cold positions of each call of the next hop.
    Needs(Vec<Call>),
}

/// A paged array, by number, and positions in it.
pub type Call = (usize, Vec<u64>);

#[derive(Default)]
pub struct Pager {
    pub script: Option<Script>,
    unanswered: Vec<Call>,
    /// If present, it gains all the positions of every call.
    pub record: Option<Vec<Call>>,
    /// How long the latest batch waited for the disk.
    pub waited_s: f64,
    /// The most that it held at once.
    pub(super) bytes: usize,
    calls: usize,
}

impl Pager {
    pub(super) fn reset(&mut self) {
        self.unanswered.clear();
        (self.calls, self.bytes, self.waited_s) = (0, 0, 0.0);
    }

    /// Fills `out` with the elements at `positions`, unless the script stops here.
    pub(super) fn fetch(
        &mut self,
        reader: &mut RowReader,
        &OnDisk { number, ref array, .. }: &OnDisk,
        positions: &[u64],
        out: &mut [u8],
    ) -> Result<()> {
        let script = self.script.as_ref();
        let (found, answer) =
            (array.locate(reader, positions), script.and_then(|of| of.answers.get(self.calls)));
        self.calls += 1;
        self.bytes = self.bytes.max(40 * positions.len());
        if let Some(record) = &mut self.record {
            record.push((number, positions.to_vec()));
        }
        if answer.is_none() && script.is_some_and(|of| of.stops) {
            self.unanswered.push((number, found.cold));
            return Ok(());
        }
        array.take(reader, &found, out, |reader, cold| {
            if let Some((file, extent)) = answer {
                let read = Table::read_extent_into(reader, file, extent, cold);
                if optional(reader.io(), read, Some("its edges are read from the store"))?.is_some()
                {
                    return Ok(());
                }
            }
            let started = Instant::now();
            array.read_cold(reader, &found.cold, cold)?;
            self.waited_s += started.elapsed().as_secs_f64();
            Ok(())
        })
    }

    pub(super) fn end_hop(&mut self) -> Progress {
        match std::mem::take(&mut self.unanswered) {
            calls if calls.is_empty() => Progress::Done,
            calls => Progress::Needs(calls),
        }
    }
}
