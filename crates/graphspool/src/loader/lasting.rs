//! The share of a pass over the whole graph. It is large, cannot shrink, and is held while the
//! user's code runs. So it leaves room for the loaders that are open, and others wait for it.

use std::sync::{Arc, Weak};
use std::thread::ThreadId;

use super::Engine;
use super::ledger::Ledger;
use crate::Result;
use crate::base::error::{fail, show_bytes};
use crate::base::progress::TICK;
use crate::base::sync::caller;
use crate::budget::{Grant, Need};
use crate::io::Io;

/// The part of the budget that is left for small loaders and jobs that come later.
const LEFT_PART: u64 = 16;
/// Under a tiny budget, this much beyond it is lost among the interpreter's objects.
const TOLERANCE_BYTES: u64 = 1 << 20;

pub struct Lasting {
    bytes: u64,
    holder: ThreadId,
}

impl Ledger {
    /// The topology, and the least of the running passes.
    fn running_bytes(&self) -> u64 {
        let flights: u64 = self.flights().iter().map(|of| of.least_bytes()).sum();
        let callers: u64 = self.callers.iter().map(|of| of.least_bytes()).sum();
        self.topology_bytes() + flights - callers
    }
}

impl Engine {
    pub fn grant_lasting(&self, io: &Io, least_bytes: u64, useful_bytes: u64) -> Result<Grant> {
        let ledger = self.ledger.lock();
        let jobs: u64 = ledger.jobs().iter().map(|job| job.need.lock().least_bytes).sum();
        let free = self.memory_bytes.saturating_sub(ledger.running_bytes() + jobs);
        let each = ledger.loaders.iter().map(|of| ledger.ranks * of.demand.sizes.least_bytes());
        let loaders = each.clone().sum::<u64>().min(free / 2).max(each.max().unwrap_or(0));
        let most_bytes = free.saturating_sub(loaders + self.memory_bytes / LEFT_PART);
        drop(ledger);
        let wanted = Need::exactly(useful_bytes.min(most_bytes).max(least_bytes));
        let grant = self.grant(io, Need { least_bytes, ..wanted }, false)?;
        let lasting = Arc::new(Lasting { bytes: grant.bytes, holder: caller() });
        let mut ledger = self.ledger.lock();
        ledger.lasting.retain(|of| of.strong_count() > 0);
        ledger.lasting.push(Arc::downgrade(&lasting));
        Ok(Grant { bytes: grant.bytes, tenant: Box::new((grant, lasting)) })
    }

    /// Returns once such shares leave room for `bytes`. The caller's own cannot end meanwhile.
    pub(super) fn wait_for_lasting(&self, io: &Io, bytes: u64) -> Result<()> {
        let mut task = None;
        loop {
            let ledger = self.ledger.lock();
            let all: Vec<_> = ledger.lasting.iter().filter_map(Weak::upgrade).collect();
            let needed = bytes + ledger.running_bytes();
            drop(ledger);
            // A budget that is too small even without them is refused later.
            let Some(free) = self.memory_bytes.checked_sub(needed) else { return Ok(()) };
            if all.iter().map(|of| of.bytes).sum::<u64>() <= free + TOLERANCE_BYTES {
                return Ok(());
            }
            let own: u64 = all.iter().filter(|of| of.holder == caller()).map(|of| of.bytes).sum();
            if own > free + TOLERANCE_BYTES {
                let [memory, own, bytes] = [self.memory_bytes, own, bytes].map(show_bytes);
                fail!(
                    Budget,
                    "a pass over the whole graph holds {own} of the memory budget of {memory}, and \
                     this loader's batches need {bytes}. Make the loader before that starts, or \
                     give a larger budget."
                );
            }
            drop(all);
            let label = "waiting for a pass over the whole graph";
            task.get_or_insert_with(|| io.monitor.task(label, 0, "")).advance(0)?;
            std::thread::sleep(TICK / 10);
        }
    }
}
