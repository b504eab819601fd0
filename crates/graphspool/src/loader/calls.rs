//! `loader(positions)`: one batch, made on the caller's thread. All of a loader's callers are one
//! tenant, and take turns as far as its share requires.

use std::sync::{Arc, Weak};
use std::time::Instant;

use super::Loader;
use super::live::draft;
use super::tenant::Flight;
use super::warm_up::WarmUp;
use crate::Result;
use crate::base::progress::TICK;
use crate::base::sync::{Mutex, Signal};
use crate::budget::{Allowance, Sizes};
use crate::io::Io;
use crate::memory::thread_pool;
use crate::pipeline::{Draft, Epoch};
use crate::plan::Pass;
use crate::sample::{Ticket, Workspace};

/// What the tenant starts with room for. It grows with the batches that are asked for.
const FIRST_BYTES: u64 = 32 << 10;
/// A smaller batch is not worth starting threads for.
const OWN_THREADS_FROM_BYTES: usize = 32 << 20;
const SMALL_CALL_SEEDS: usize = 64;

#[derive(Default)]
pub struct Calls {
    flight: Mutex<Weak<Flight>>,
    /// The workspaces that are free, and how many are in use.
    spaces: Mutex<(Vec<Workspace>, usize)>,
    freed: Signal,
}

impl Loader {
    /// Whether `pass` is a call for a few seeds, with nothing left to prepare.
    pub fn is_small_call(&self, pass: &Pass) -> bool {
        pass.is_call()
            && pass.custom.as_ref().is_some_and(|(seeds, _)| seeds.len() <= SMALL_CALL_SEEDS)
            && self.calls.flight.try_lock().is_some_and(|known| known.strong_count() > 0)
    }

    pub(super) fn call(&self, io: &Io, pass: &Arc<Pass>) -> Result<Epoch> {
        let (flight, asked) = (self.caller(io, pass)?, Instant::now());
        let ticket = pass.ticket(0, pass.epoch, 0, 0).expect("a call has a batch");
        let mut spaces = self.calls.spaces.lock();
        while spaces.1 >= flight.allowance.lock().samplers {
            io.monitor.check()?;
            spaces = self.calls.freed.wait(spaces, TICK);
        }
        spaces.1 += 1;
        let mut space = spaces.0.pop().unwrap_or_else(|| Workspace::new(io));
        drop(spaces);
        space.reader.serve(io);
        let batch = crate::Error::catch(|| self.make_batch(io, &flight, &ticket, &mut space));
        let mut spaces = self.calls.spaces.lock();
        spaces.0.push(space);
        spaces.1 -= 1;
        drop(spaces);
        self.calls.freed.notify();
        Ok(Epoch::of_one(self.engine.stages(self.io(), &flight, &self.stats), batch?, asked))
    }

    fn caller(&self, io: &Io, pass: &Arc<Pass>) -> Result<Arc<Flight>> {
        let mut known = loop {
            // The first caller may be waiting for the filler, and the others can be interrupted.
            match self.calls.flight.try_lock() {
                Some(known) => break known,
                None => io.monitor.check().map(|()| std::thread::sleep(TICK / 500))?,
            }
        };
        if let Some(flight) = known.upgrade().filter(|flight| flight.check().is_ok()) {
            return Ok(flight);
        }
        let (started, demand) = (Instant::now(), &self.demand);
        let sizes = Sizes {
            structure: FIRST_BYTES,
            workspace: FIRST_BYTES,
            rows: FIRST_BYTES,
            slice: 0,
            ..demand.sizes
        };
        let (flight, targets) = self.engine.admit(io, demand, (sizes, 1), true)?;
        let estimate = || {
            let (mut schedule, outlook) =
                (self.new_schedule(pass, Allowance::LEAST), self.engine.residency().into());
            schedule.estimates(io, &outlook).map(Some)
        };
        WarmUp::begin(&self.engine, io, (&flight, targets), estimate)?;
        self.stats.lock().wait.prepare += started.elapsed().as_secs_f64();
        *known = Arc::downgrade(&flight);
        Ok(flight)
    }

    fn make_batch(
        &self,
        io: &Io,
        flight: &Flight,
        ticket: &Ticket,
        space: &mut Workspace,
    ) -> Result<Draft> {
        let before = (space.reader.reads, space.reader.bytes_read);
        let mut draft = draft(&self.engine, flight, ticket, None, space)?;
        draft.count_reads(&space.reader, before);
        let bytes: usize = draft.buffer_bytes().sum();
        let _permit = flight.admission.to_gather(&io.monitor, bytes as u64)?;
        let threads = (bytes >= OWN_THREADS_FROM_BYTES)
            .then(|| thread_pool(self.engine.threads(1)))
            .transpose()?;
        space.reader.widen(flight.allowance.lock().arena_bytes as usize);
        draft.gather(&mut space.reader, &self.engine.pool, threads.as_ref())?;
        Ok(draft)
    }
}
