//! The start of a pass: wait for the filler, or serve direct reads while it works.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Engine;
use super::filler::Chore;
use super::targets::Targets;
use super::tenant::Flight;
use crate::Result;
use crate::io::Io;
use crate::rows::{HotFile, Table};

/// A wait this short is not worth avoiding.
const BRIEF_S: f64 = 1.0;
/// Less than this comes into memory briefly from any disk, which then need not be measured.
const BRIEF_BYTES: u64 = 16 << 20;
/// A batch whose reads take longer than this many times the filler's would come hardly any sooner.
/// It is above one because the filler also ranks and writes.
const MOST_DIRECT_FACTOR: f64 = 3.0;
/// While the consumer only waits, direct reads get this share of the disk's time.
const WAITING_SHARE: f64 = 0.125;

/// Paces the batches that are served while the filler works. Each one delays it by the time of its
/// reads, which is a gain as far as the model then works meanwhile. Beyond that they come only often
/// enough to show that the pass is alive.
pub struct WarmUp {
    started: Instant,
    direct_s: f64,
    served: u64,
}

impl WarmUp {
    /// Starts the filler. `direct_s` finds the time of a batch's reads as things stand, and may be
    /// `None` where those are out of the question. Returns `None` once the filler has finished.
    pub fn begin(
        engine: &Arc<Engine>,
        io: &Io,
        (flight, targets): (&Flight, Targets),
        direct_s: impl FnOnce() -> Result<Option<f64>>,
    ) -> Result<Option<Self>> {
        // The disks are measured first, since the filler would slow them.
        let fill_s = Self::fill_s(engine, io, flight, &targets)?;
        drop(targets);
        let direct_s = if fill_s > BRIEF_S && fill_s.is_finite() { direct_s()? } else { None };
        let mut ledger = engine.ledger.lock();
        let targets = ledger.rearrange(engine, io);
        engine.fill_behind(&mut ledger, &targets)?;
        drop((targets, ledger));
        match direct_s.filter(|&direct_s| direct_s <= BRIEF_S.max(MOST_DIRECT_FACTOR * fill_s)) {
            Some(direct_s) => Ok(Some(Self { started: Instant::now(), direct_s, served: 0 })),
            None => {
                engine.wait_for_filler(&io.monitor).and_then(|()| flight.check()).map(|()| None)
            }
        }
    }

    /// About how long the chores will read. It is infinite if they need the pass's own memory.
    fn fill_s(engine: &Engine, io: &Io, flight: &Flight, targets: &Targets) -> Result<f64> {
        let (chores, residency) = (engine.ledger.lock().chores(targets), engine.residency());
        let is_cold =
            |table: &Table| targets.of(table).is_none_or(|of| of.hot.count < table.rows());
        for column in flight.demand.columns.iter().filter(|column| is_cold(&column.table)) {
            engine.probes.rates(io, &column.table)?;
        }
        let (mut seconds, mut small_bytes) = (0.0, 0);
        for chore in &chores {
            let table = chore.table();
            let Some(target) = targets.of(table) else { continue };
            let rows = match chore {
                Chore::Rank { space, ranker, .. }
                    if targets.topology_bytes
                        + flight.least_bytes()
                        + ranker.source.score_bytes(*space)
                        > targets.memory_bytes =>
                {
                    return Ok(f64::INFINITY);
                }
                Chore::Load { resident: Some(_), .. } => {
                    target.hot.count.saturating_sub(residency.of(table).set.count)
                }
                Chore::Load { rows, .. } if table.is_mappable() => *rows,
                Chore::Rank { .. } | Chore::Fill { .. }
                    if HotFile::exists(&engine.scratch, table) =>
                {
                    target.hot.count
                }
                _ => table.rows(),
            };
            let bytes = rows * table.row_bytes as u64;
            small_bytes += bytes;
            if bytes > 0 && (small_bytes > BRIEF_BYTES || is_cold(table)) {
                seconds += bytes as f64 / engine.probes.rates(io, table)?.bytes_per_s;
            }
        }
        Ok(seconds)
    }

    /// Waits until the next batch may be served. Returns false once the filler has finished.
    pub fn pace(&mut self, engine: &Engine, io: &Io, flight: &Flight) -> Result<bool> {
        while engine.is_filling() {
            let waited_s = flight.admission.waited().as_secs_f64();
            let earned_s = self.started.elapsed().as_secs_f64() - (1.0 - WAITING_SHARE) * waited_s;
            if self.served == 0 || earned_s >= self.served as f64 * self.direct_s {
                self.served += 1;
                return Ok(true);
            }
            io.monitor.check()?;
            std::thread::sleep(Duration::from_millis(5));
        }
        Ok(false)
    }
}
