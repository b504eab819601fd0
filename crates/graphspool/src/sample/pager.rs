//! One thread's reads of the edges that a batch chose, where the topology is on disk.
//!
//! Sampling makes one *call* for each paged array at each hop, in a fixed order. So a call's
//! answer can be packed ahead, by sampling up to it and stopping there.

use std::sync::Arc;
use std::time::Instant;

use super::OnDisk;
use crate::base::error::Kind;
use crate::io::{DataFile, Extent, Reader};
use crate::rows::{Place, Table};
use crate::{Error, Result};

/// What was packed for the next batch.
pub struct Script {
    /// For each paged array, what was resident then.
    pub places: Arc<[Place]>,
    /// The cold elements of its first calls.
    pub answers: Vec<(Arc<DataFile>, Extent)>,
    /// Whether later calls are only noted, and end the sampling with their hop.
    pub stops: bool,
}

/// A paged array, by number, and positions in it.
pub type Call = (usize, Vec<u64>);

#[derive(Default)]
pub struct Pager {
    pub script: Option<Script>,
    /// The cold positions of each call at which the script stopped.
    pub unanswered: Vec<Call>,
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
        reader: &mut Reader,
        &OnDisk { number, ref array, .. }: &OnDisk,
        positions: &[u64],
        out: &mut [u8],
    ) -> Result<()> {
        let script = self.script.as_ref();
        let place = script.map_or_else(|| array.blocks.place(), |of| of.places[number].clone());
        let (found, answer) =
            (array.locate(place, positions), script.and_then(|of| of.answers.get(self.calls)));
        self.calls += 1;
        self.bytes = self.bytes.max(40 * positions.len());
        if let Some(record) = &mut self.record {
            record.push((number, positions.to_vec()));
        }
        if answer.is_none() && script.is_some_and(|of| of.stops) {
            self.unanswered.push((number, found.cold));
            return Ok(());
        }
        array.take(&found, out, |cold| {
            if let Some((file, extent)) = answer {
                match Table::read_extent_into(reader, file, extent, cold) {
                    Err(e) if e.kind != Kind::Cancelled => {
                        reader.io().monitor.warn(format!("{e} Its edges were read from the store."))
                    }
                    result => return result,
                }
            }
            let started = Instant::now();
            array.read_cold(reader, &found.cold, cold)?;
            self.waited_s += started.elapsed().as_secs_f64();
            Ok(())
        })
    }

    /// Ends the sampling if a call of this hop went unanswered.
    pub(super) fn end_hop(&self) -> Result<()> {
        if self.unanswered.is_empty() { Ok(()) } else { Err(Error::cancelled()) }
    }
}
