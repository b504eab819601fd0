//! What direct reads and sweeps are expected to cost. It is arithmetic only. A step is one batch
//! for each rank of the host.

use super::probes::ScratchRates;
use crate::io::Rates;

const MAX_FIRST_EPOCHS: u64 = 4;
/// The processor's time to check a cold row and put it in its place: for each, and for its bytes.
const HANDLED_ROW_S: f64 = 60e-9;
const HANDLED_BYTES_PER_S: f64 = 3e9;

/// A column with rows on disk, or an array of the topology with lists there.
#[derive(Clone, Debug)]
pub(super) struct Cold {
    pub table_bytes: u64,
    pub row_bytes: u64,
    pub rates: Rates,
    /// How many direct reads it could ever take, and how many one step does.
    pub rows: f64,
    pub asked: f64,
    /// How many of the table's rows those bring.
    pub requests: f64,
    /// Among how many fields they are shared. Each reads the table apart.
    pub fields: f64,
}

impl Cold {
    /// For a step's rows. The thread that reads them does it, so it adds to the disk's time.
    fn handling_s(&self) -> f64 {
        self.requests * (HANDLED_ROW_S + self.row_bytes as f64 / HANDLED_BYTES_PER_S)
    }

    fn read_s(&self, rows: f64, rates: Rates) -> f64 {
        let scattered =
            (rows / rates.reads_per_s).max(rows * self.row_bytes as f64 / rates.bytes_per_s);
        scattered.min(self.table_bytes as f64 / rates.bytes_per_s)
    }
}

/// What the run has shown, which counts for more than the probes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Observed {
    /// The time that a step's direct reads have lately taken.
    pub direct_s: Option<f64>,
    /// How much of that the consumer waited.
    pub waited_s: Option<f64>,
    /// The store's disk, measured again.
    pub rates: Option<Rates>,
    /// How many times as long as foretold the latest window took to make.
    pub make_factor: Option<f64>,
}

#[derive(Clone, Debug, Default)]
pub struct Estimates {
    pub(super) cold: Vec<Cold>,
    /// Absent unless a window can be made.
    pub(super) scratch: Option<ScratchRates>,
    /// How much of scratch windows may take.
    pub(super) room_bytes: u64,
    /// The longest window that the memory for a sweep allows.
    pub(super) max_steps: u64,
    /// How many packs a step has, and the bytes of its subgraphs.
    pub(super) packs: u64,
    pub(super) record_bytes: u64,
    pub(super) sample_s: f64,
    /// A step's time if the disk kept up.
    pub(super) compute_s: f64,
    pub observed: Observed,
}

impl Estimates {
    pub fn has_cold_rows(&self) -> bool {
        !self.cold.is_empty()
    }

    pub(super) fn cold_bytes_per_step(&self) -> f64 {
        self.cold.iter().map(|cold| cold.requests * cold.row_bytes as f64).sum()
    }

    fn packed_bytes_per_step(&self) -> f64 {
        self.cold_bytes_per_step() + self.record_bytes as f64
    }

    /// What a window takes in scratch, with its list of requests and a margin.
    pub(super) fn window_bytes(&self, steps: u64) -> u64 {
        let requests: f64 = self.cold.iter().map(|cold| 8.0 * cold.requests).sum();
        steps.saturating_mul(((self.packed_bytes_per_step() + requests) * 1.03) as u64)
    }

    pub(super) fn steps_in(&self, bytes: u64) -> u64 {
        bytes / self.window_bytes(1).max(1)
    }

    /// The time of a step's direct reads, by the probes alone.
    pub fn probed_direct_s(&self) -> f64 {
        let read_s = |of: &Cold| of.fields * of.read_s(of.asked / of.fields, of.rates);
        self.cold.iter().map(|cold| read_s(cold) + cold.handling_s()).sum()
    }

    pub fn direct_s(&self, steps: u64) -> f64 {
        steps as f64 * self.observed.direct_s.unwrap_or_else(|| self.probed_direct_s())
    }

    /// How long the consumer waits for a step's direct reads, and how much of them its own work hides.
    pub(super) fn waited_and_hidden_s(&self) -> (f64, f64) {
        let direct_s = self.direct_s(1);
        let waited_s =
            self.observed.waited_s.unwrap_or(direct_s - self.compute_s).clamp(0.0, direct_s);
        (waited_s, direct_s - waited_s)
    }

    /// The time that the store is read for a window of `steps`.
    pub(super) fn swept_s(&self, steps: u64) -> f64 {
        let distinct =
            |cold: &Cold| cold.rows * -(-(steps as f64) * cold.asked / cold.rows).exp_m1();
        let read =
            |cold: &Cold| cold.read_s(distinct(cold), self.observed.rates.unwrap_or(cold.rates));
        self.cold.iter().map(read).sum()
    }

    /// The time to make a window, and then to read it back.
    pub(super) fn sweep_s(&self, steps: u64) -> Option<(f64, f64)> {
        let (scratch, read, steps) = (self.scratch?, self.swept_s(steps), steps as f64);
        let bytes = steps * self.packed_bytes_per_step();
        let back = (bytes / scratch.reads.bytes_per_s)
            .max(steps * self.packs as f64 / scratch.reads.reads_per_s);
        let handling_s: f64 = self.cold.iter().map(Cold::handling_s).sum();
        Some((
            steps * (self.sample_s + handling_s) + read + bytes / scratch.written_bytes_per_s,
            back,
        ))
    }

    /// The least that a step takes once it is packed.
    pub(super) fn packed_step_s(&self) -> f64 {
        self.compute_s + self.cold.iter().map(Cold::handling_s).sum::<f64>()
    }

    /// The time to read every cold row once.
    pub fn whole_read_s(&self) -> f64 {
        self.cold.iter().map(|cold| cold.read_s(cold.rows, cold.rates)).sum()
    }

    /// The length of the first window, when the run's is unknown. Packing goes on while the store
    /// is read, and may take twice as long: a run that ends early has then lost one sweep at most.
    pub(super) fn first_epochs(&self, rounds: u64) -> u64 {
        let read_s = self.whole_read_s();
        let written_s = self
            .scratch
            .map_or(f64::MAX, |of| self.packed_bytes_per_step() / of.written_bytes_per_s);
        let epochs = 2.0 * read_s / (rounds as f64 * written_s);
        if self.direct_s(rounds) < read_s { 1 } else { (epochs as u64).clamp(1, MAX_FIRST_EPOCHS) }
    }
}
