//! Memory that is taken away in mid-run. Left alone, the kernel would evict resident pages and
//! read them back without end, so the engine gives up its coolest rows itself.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Engine;
use crate::base::error::show_bytes;
use crate::io::Io;
use crate::memory::{Room, major_faults};
use crate::rows::Resident;

const INTERVAL: Duration = Duration::from_millis(250);
/// Pages that are evicted again this soon after they were read back are not there to be had.
const RELAPSE: Duration = Duration::from_secs(15);
/// How long a limit that evictions set is kept, since nothing shows that their cause has gone.
const CAUTION: Duration = Duration::from_secs(600);

/// What the present arrangement holds, on all ranks of the host.
#[derive(Clone, Copy, Default)]
pub struct Held {
    pub bytes: u64,
    /// The part of it that is neither mapped nor in the pool.
    pub working_bytes: u64,
    pub ranks: u64,
    /// How many batches this process may have under way.
    pub batches: usize,
}

#[derive(Default)]
pub struct Pressure {
    limit: Option<u64>,
    told: Option<u64>,
    held: Held,
    /// Whether `held` is yet to follow what `check` found. Arranging may be interrupted.
    is_pending: bool,
    /// Batches that began before a squeeze read back the rows that it gave up, and evict others.
    /// This many are yet to begin before those are surely gone, and evictions mean something again.
    settling: usize,
    checked: Option<Instant>,
    faults: u64,
    reloaded: Option<Instant>,
    relapsed: Option<Instant>,
}

/// A little less, and a round number, so that ranks which look at different moments agree.
fn limit_within(usable_bytes: u64) -> u64 {
    let bytes = usable_bytes - usable_bytes / 64;
    bytes - bytes % (1 << bytes.max(16).ilog2() >> 4)
}

impl Pressure {
    /// The budget, or what there is of it.
    pub fn memory_bytes(&self, engine: &Engine) -> u64 {
        self.limit.unwrap_or(u64::MAX).min(engine.memory_bytes)
    }

    /// What the engine could hold, less a margin. The kernel counts mapped pages as available.
    fn usable_bytes(&self, engine: &Engine, room: Room) -> u64 {
        let own = self.held.ranks * engine.pool.held_bytes() + self.held.working_bytes;
        let all = room.available_bytes.saturating_add(own);
        all - (all / 16).min(128 << 20)
    }

    /// At the start of a pass the limit may rise as well as fall.
    pub fn review(&mut self, engine: &Engine) {
        let (usable, limit) = (self.usable_bytes(engine, engine.room()), self.memory_bytes(engine));
        let is_cautious = self.relapsed.is_some_and(|at| at.elapsed() < CAUTION);
        if usable >= engine.memory_bytes && !is_cautious {
            (self.limit, self.told) = (None, None);
        } else if usable < limit || (usable - usable / 8 > limit && !is_cautious) {
            self.limit = Some(limit_within(usable));
        }
    }

    /// Whether what is resident must be arranged again: within a lower limit, or to read back what
    /// was evicted from `mapped`. It is asked as each batch begins.
    pub fn check(&mut self, engine: &Engine, mapped: impl FnOnce() -> Vec<Arc<Resident>>) -> bool {
        if self.settling == 1 {
            mapped().iter().for_each(|of| of.assume_evicted());
            (self.settling, self.reloaded, self.is_pending) = (0, None, true);
            return true;
        }
        self.settling = self.settling.saturating_sub(1);
        if self.checked.is_some_and(|at| at.elapsed() < INTERVAL) {
            return false;
        }
        self.checked = Some(Instant::now());
        let (room, faults) = (engine.room(), major_faults());
        let (mut usable, mut reload) = (self.usable_bytes(engine, room), false);
        // Another job's mapped pages count as available too, and only evictions tell of those.
        if std::mem::replace(&mut self.faults, faults) != faults && self.settling == 0 {
            let mapped = mapped();
            let evicted: u64 = mapped.iter().map(|of| of.evicted_bytes()).sum();
            reload = evicted > self.held.bytes / 64;
            if reload {
                mapped.iter().for_each(|of| of.assume_evicted());
                let before = self.reloaded.replace(Instant::now());
                if room.free_bytes < 2 * evicted && before.is_some_and(|at| at.elapsed() < RELAPSE)
                {
                    usable = usable.min(self.held.bytes.saturating_sub(evicted));
                    self.relapsed = self.reloaded;
                }
            }
        }
        let is_short = usable < self.held.bytes.min(self.memory_bytes(engine));
        if is_short {
            self.limit = Some(limit_within(usable));
            self.settling = self.held.batches;
        }
        self.is_pending |= is_short || reload;
        self.is_pending
    }

    pub fn arranged(&mut self, held: Held) {
        (self.held, self.is_pending) = (held, false);
    }

    /// For when rows were left on disk for want of room. Each limit is told once.
    pub fn warn_if_short(&mut self, engine: &Engine, io: &Io) {
        let is_new = std::mem::replace(&mut self.told, self.limit) != self.limit;
        if is_new && self.memory_bytes(engine) < engine.memory_bytes {
            io.monitor.warn(format!(
                "memory is short: about {} is left of a budget of {}, so fewer rows are kept in \
                 memory and loading is slower. Free some memory, or lower memory=.",
                show_bytes(self.memory_bytes(engine)),
                show_bytes(engine.memory_bytes)
            ));
        }
    }
}
