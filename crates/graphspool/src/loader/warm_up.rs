//! The start of a pass: wait for the filler, or serve direct reads while it works.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Engine;
use super::filler::Chore;
use super::targets::Targets;
use super::tenant::Flight;
use crate::Result;
use crate::io::Io;
use crate::plan::Estimates;
use crate::rows::{HotFile, Table};

/// Tables that are read in so short a time are waited for.
const BRIEF_S: f64 = 0.4;
/// Less than this comes into memory briefly from any disk, which then need not be measured.
const BRIEF_BYTES: u64 = 16 << 20;
/// A direct batch that takes longer than this, and than this share of a sweep, would come hardly
/// sooner than the filler's rows.
const SOON_S: f64 = 8.0;
const SOON_SHARE: f64 = 0.75;
/// While the consumer only waits, direct reads get this share of the disk's time.
const WAITING_SHARE: f64 = 0.0625;

/// Paces the batches that are served while the filler works. Each one delays it by the time of its
/// reads, which is a gain as far as the model then works meanwhile. Beyond that they come only often
/// enough to show that the pass is alive.
pub struct WarmUp {
    started: Instant,
    direct_s: f64,
    served: u64,
}

impl WarmUp {
    /// Starts the filler. `estimate` gives the cost of reads as things stand, or `None` where direct
    /// ones are out of the question. Returns `None` once the filler has finished.
    pub fn begin(
        engine: &Arc<Engine>,
        io: &Io,
        (flight, targets): (&Flight, Targets),
        estimate: impl FnOnce() -> Result<Option<Estimates>>,
    ) -> Result<Option<Self>> {
        // The disks are measured first, since the filler would slow them.
        let is_cold =
            |table: &Table| targets.of(table).is_none_or(|of| of.hot.count < table.rows());
        for column in flight.demand.columns.iter().filter(|column| is_cold(&column.table)) {
            engine.probes.rates(io, &column.table)?;
        }
        let may_serve = Self::may_serve(engine, flight, &targets);
        drop(targets);
        let estimates = if may_serve { estimate()? } else { None };
        let mut ledger = engine.ledger.lock();
        let targets = ledger.rearrange(engine, io);
        engine.fill_behind(&mut ledger, &targets)?;
        let is_kept = |chore: &Chore| {
            matches!(chore, Chore::Load { resident: Some(_), .. })
                || HotFile::exists(&engine.scratch, chore.table())
        };
        let only_loads = ledger.chores(&targets).iter().all(is_kept);
        drop((targets, ledger));
        let direct_s = estimates.and_then(|of| {
            let (direct_s, whole_s) = (of.probed_direct_s(), of.whole_read_s());
            (whole_s > BRIEF_S && direct_s <= SOON_S.max(SOON_SHARE * whole_s)).then_some(direct_s)
        });
        // Rows that scratch has already may well be back sooner than one batch is read.
        let patience_s = direct_s.map_or(f64::MAX, |of| if only_loads { of } else { 0.0 });
        let is_done = engine.wait_for_filler(&io.monitor, patience_s)?;
        flight.check()?;
        let serve = |direct_s| Self { started: Instant::now(), direct_s, served: 0 };
        Ok(direct_s.filter(|_| !is_done).map(serve))
    }

    /// Whether the filler has much to do, and can do it without the pass's own memory. One chore
    /// leads to others, so all that the pass reads counts.
    fn may_serve(engine: &Engine, flight: &Flight, targets: &Targets) -> bool {
        let room = targets.memory_bytes.saturating_sub(targets.topology_bytes);
        let fits = |chore: &Chore| match chore {
            Chore::Rank { space, ranker, .. } => {
                flight.least_bytes() + ranker.source.score_bytes(*space) <= room
            }
            _ => true,
        };
        let chores = engine.ledger.lock().chores(targets);
        let bytes: u64 = flight.demand.columns.iter().map(|of| of.table.bytes()).sum();
        bytes > BRIEF_BYTES && !chores.is_empty() && chores.iter().all(fits)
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
