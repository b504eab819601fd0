//! One rank's pass over a loader: which batches, in which order.

use serde::Deserialize;

use crate::sample::Ticket;

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pass {
    pub seed: u64,
    pub epoch: u64,
    /// How many of this rank's steps were taken before a resume.
    pub first_step: u64,
    pub shard: Shard,
    /// The batches to go through, in place of all in order.
    pub indices: Option<Vec<u64>>,
    /// The user's own batches: positions among the seeds, and where each batch ends.
    #[serde(skip)]
    pub custom: Option<(Vec<u64>, Vec<u64>)>,
}

/// Batch `b` goes to rank `b` modulo `world`.
#[derive(Clone, Copy, PartialEq, Hash, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Shard {
    pub rank: u64,
    pub world: u64,
    /// A rank that is a batch short repeats its first.
    pub even: bool,
    /// The processes on this host that share the budget, and this one's place among them.
    pub local_rank: u64,
    pub local_ranks: u64,
}

impl Shard {
    /// The ranks whose batches a window of this host holds.
    pub fn host(&self) -> std::ops::Range<u64> {
        let first = self.rank.saturating_sub(self.local_rank);
        first..self.world.min(first + self.local_ranks)
    }
}

impl Pass {
    /// Whether later epochs can be foreseen.
    pub fn is_regular(&self) -> bool {
        self.indices.is_none() && self.custom.is_none()
    }

    /// Whether it is one batch of chosen seeds, outside any epoch.
    pub fn is_call(&self) -> bool {
        self.indices.is_some() && self.custom.as_ref().is_some_and(|(_, ends)| ends.len() == 1)
    }

    /// `usual` is the number of batches in a regular epoch.
    fn batches(&self, usual: u64) -> u64 {
        let custom = self.custom.as_ref().map(|(_, ends)| ends);
        custom.or(self.indices.as_ref()).map_or(usual, |list| list.len() as u64)
    }

    /// The most steps that any rank takes.
    pub fn rounds(&self, usual: u64) -> u64 {
        self.batches(usual).div_ceil(self.shard.world)
    }

    /// What `rank` loads at `step` of `epoch`, if anything.
    pub fn ticket(&self, usual: u64, epoch: u64, step: u64, rank: u64) -> Option<Ticket> {
        let (batches, place) = (self.batches(usual), step * self.shard.world + rank);
        let repeat = (self.shard.even && step < self.rounds(usual)).then(|| rank % batches);
        let place = Some(place).filter(|&place| place < batches).or(repeat)? as usize;
        let positions = self.custom.as_ref().map(|(positions, ends)| {
            let start = if place == 0 { 0 } else { ends[place - 1] };
            positions[start as usize..ends[place] as usize].to_vec()
        });
        let index = self.indices.as_ref().map_or(place as u64, |indices| indices[place]);
        Some(Ticket { seed: self.seed, epoch, index, positions })
    }

    /// This rank's steps that are left, and their batches.
    pub fn tickets(self: std::sync::Arc<Self>, usual: u64) -> impl Iterator<Item = (u64, Ticket)> {
        (self.first_step..).map_while(move |step| {
            Some((step, self.ticket(usual, self.epoch, step, self.shard.rank)?))
        })
    }
}
