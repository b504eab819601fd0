//! What the batches of one pass take while they are in flight.

use super::Need;

const LEAST_ARENA_BYTES: u64 = 256 << 10;
const MAX_ARENA_BYTES: u64 = 8 << 20;
const LEAST_SWEEP_BYTES: u64 = 512 << 10;
const MAX_SWEEP_BYTES: u64 = 64 << 20;
const MAX_SAMPLERS: usize = 16;

/// The bytes of one batch.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sizes {
    /// Its ids and edges, and the lists that say where its rows are.
    pub structure: u64,
    /// What a thread needs to sample it.
    pub workspace: u64,
    pub rows: u64,
    /// Of the rows that are fetched only to be folded, the most that the gather reads at once.
    pub slice: u64,
    /// Its rows that come from disk, as things stand.
    pub cold: u64,
    /// Whether it would read the disk if nothing were resident, and whether sampling it does.
    pub has_files: bool,
    pub is_paged: bool,
}

/// How much of a pass's pipeline may be under way at once.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Allowance {
    pub samplers: usize,
    /// Batches that may be read ahead of the one that is next to be gathered.
    pub lead: usize,
    /// Finished batches, beside the one being gathered and the consumer's.
    pub ready: usize,
    /// For cold rows that are read ahead. A batch with more has them read into its own buffer.
    pub staged_bytes: u64,
    pub arena_bytes: u64,
    /// For making windows.
    pub sweep_bytes: u64,
}

impl Allowance {
    pub const LEAST: Self = Self {
        samplers: 1,
        lead: 0,
        ready: 0,
        staged_bytes: 0,
        arena_bytes: LEAST_ARENA_BYTES,
        sweep_bytes: LEAST_SWEEP_BYTES,
    };

    /// Only a little deeper than the least, since whatever it leaves of `spare_bytes` holds rows.
    pub fn wanted(sizes: Sizes, spare_bytes: u64, threads: usize) -> Self {
        let (share, reads) = (spare_bytes / 16, sizes.cold > 0 || sizes.is_paged);
        let fit = |room: u64, bytes: u64, most: usize| ((room / bytes.max(1)) as usize).min(most);
        let most_samplers = threads.min(MAX_SAMPLERS);
        let lead = 1 + fit(share.min(MAX_SWEEP_BYTES) / 2, sizes.cold + sizes.structure, 2);
        let for_reading = if reads { share } else { 0 };
        // More would cost more in the rows that it displaces than reading ahead gains. But
        // a fold without it reads each pack many times.
        let stages = sizes.slice > 0 || sizes.staged_bytes(lead) <= 3 * share;
        let (lead, staged_bytes) = if stages { (lead, sizes.staged_bytes(lead)) } else { (0, 0) };
        Self {
            samplers: 1 + fit(2 * share, sizes.workspace + sizes.structure, most_samplers - 1),
            lead,
            ready: fit(share.min(32 << 20), sizes.rows + sizes.structure, 4),
            staged_bytes,
            arena_bytes: (for_reading / 4).clamp(LEAST_ARENA_BYTES, MAX_ARENA_BYTES),
            sweep_bytes: for_reading.clamp(LEAST_SWEEP_BYTES, MAX_SWEEP_BYTES),
        }
    }

    /// Gives up what helps least, until it takes no more than `bytes` or is the least.
    pub fn within(mut self, sizes: Sizes, bytes: u64) -> Self {
        let fewer_ahead =
            |of: Self, lead: usize| Self { lead, staged_bytes: sizes.staged_bytes(lead), ..of };
        while sizes.flight_bytes(&self) > bytes && self != Self::LEAST {
            self = match self {
                Self { ready: 1.., .. } => Self { ready: self.ready - 1, ..self },
                Self { lead: 1.., .. } => fewer_ahead(self, self.lead - 1),
                Self { samplers: 3.., .. } => Self { samplers: self.samplers - 1, ..self },
                Self { staged_bytes: 1.., .. } => Self { staged_bytes: 0, ..self },
                Self { samplers: 2, .. } => Self { samplers: 1, ..self },
                _ => Self {
                    arena_bytes: (self.arena_bytes / 2).max(LEAST_ARENA_BYTES),
                    sweep_bytes: (self.sweep_bytes / 2).max(LEAST_SWEEP_BYTES),
                    ..self
                },
            };
        }
        self
    }

    /// The most batches between the start of sampling and the consumer's letting go.
    pub fn batches(&self) -> usize {
        self.samplers + self.lead + self.ready + 3
    }
}

impl Sizes {
    /// Cold rows that were not read ahead are folded in about so many slices. A pack is read whole
    /// for each, to be checked, so they are few.
    pub const SLICES: u64 = 8;

    /// Other batches will have a few more cold rows than the measured one.
    fn staged_bytes(&self, lead: usize) -> u64 {
        (self.cold + self.cold / 8) * (1 + lead as u64)
    }

    /// About the most that it fetches, from memory and from disk.
    pub fn fetched_bytes(&self) -> u64 {
        self.rows.max(self.slice * Self::SLICES)
    }

    pub fn structure_bytes(&self, allowance: &Allowance) -> u64 {
        self.structure * allowance.batches() as u64
    }

    pub fn rows_bytes(&self, allowance: &Allowance) -> u64 {
        self.rows * (2 + allowance.ready as u64)
    }

    /// What comes from the pool.
    pub fn buffer_bytes(&self, allowance: &Allowance) -> u64 {
        let read = allowance.staged_bytes + self.slice;
        self.structure_bytes(allowance) + read + self.rows_bytes(allowance)
    }

    /// Everything that a running pipeline holds.
    pub fn flight_bytes(&self, allowance: &Allowance) -> u64 {
        let samplers = allowance.samplers as u64;
        // A window is sampled by threads of its own, beside the pipeline's.
        let ahead = (self.workspace + self.structure) * samplers;
        let reading = allowance.arena_bytes + allowance.sweep_bytes + ahead;
        let reading = if self.has_files || self.is_paged { reading } else { 0 };
        self.buffer_bytes(allowance) + self.workspace * samplers + reading
    }

    pub fn least_bytes(&self) -> u64 {
        self.flight_bytes(&Allowance::LEAST)
    }

    /// The need of `ranks` such pipelines.
    pub fn need(&self, wanted: &Allowance, ranks: u64) -> Need {
        let bytes = ranks * self.flight_bytes(wanted);
        Need { least_bytes: ranks * self.least_bytes(), ..Need::exactly(bytes) }
    }

    /// Whether `batch` is no larger in any part.
    pub fn holds(&self, batch: &Self) -> bool {
        batch.rows <= self.rows
            && batch.slice <= self.slice
            && batch.structure <= self.structure
            && batch.workspace <= self.workspace
    }

    /// Large enough for `batch` too, with a `1 / divisor` to spare where that is the larger.
    pub fn covering(self, batch: &Self, divisor: u64) -> Self {
        let cover = |own: u64, bytes: u64| if bytes > own { bytes + bytes / divisor } else { own };
        Self {
            structure: cover(self.structure, batch.structure),
            workspace: cover(self.workspace, batch.workspace),
            rows: cover(self.rows, batch.rows),
            slice: cover(self.slice, batch.slice),
            ..self
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::random::Random;

    #[test]
    fn an_allowance_fits_any_grant_from_the_least_up() {
        let mut random = Random::new(&[2]);
        for _ in 0..5000 {
            let [structure, workspace, rows, spare] =
                [22, 22, 28, 32].map(|bits| random.below(1 << bits));
            let sizes = Sizes {
                structure,
                workspace,
                rows,
                slice: random.below(rows + 1),
                cold: random.below(rows + 1),
                has_files: true,
                is_paged: false,
            };
            let wanted = Allowance::wanted(sizes, spare, 1 + random.below(20) as usize);
            let Need { least_bytes, most_bytes, .. } = sizes.need(&wanted, 1);
            let granted = least_bytes + random.below(most_bytes - least_bytes + 1);
            assert!(sizes.flight_bytes(&wanted.within(sizes, granted)) <= granted);
            assert_eq!(wanted.within(sizes, most_bytes), wanted);
        }
    }
}
