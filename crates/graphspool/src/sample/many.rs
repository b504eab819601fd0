//! Sampling many batches ahead of their use, on several threads.

use std::sync::Arc;

use crossbeam_channel::bounded;

use super::{Array, EdgePacks, Subgraphs, Ticket, Workspace, sample_checked};
use crate::io::Io;
use crate::memory::{Pool, spawn_scoped};
use crate::rows::Residency;
use crate::{Error, Result};

#[derive(Clone, Copy)]
pub struct Batches<'a> {
    pub source: &'a dyn Subgraphs,
    pub tickets: &'a [Ticket],
    pub threads: usize,
    pub residency: &'a Arc<Residency>,
    /// What was packed for these tickets.
    pub edges: Option<&'a EdgePacks>,
}

/// Runs `work` on each batch as it is sampled, and gives `sink` the results in order.
pub fn sample_many<T: Send>(
    io: &Io,
    batches: Batches,
    work: impl Fn(Vec<Array>, &mut Workspace, &Pool) -> Result<T> + Sync,
    sink: impl FnMut(usize, T) -> Result<()>,
) -> Result<()> {
    let sample = |at: usize, space: &mut Workspace, pool: &Pool| {
        space.pager.script = batches.edges.map(|packs| packs.script(at));
        work(sample_checked(batches.source, &batches.tickets[at], space, pool)?, space, pool)
    };
    for_each_ticket(io, batches, sample, sink)
}

pub(super) fn for_each_ticket<T: Send>(
    io: &Io,
    Batches { tickets, threads, residency, .. }: Batches,
    work: impl Fn(usize, &mut Workspace, &Pool) -> Result<T> + Sync,
    mut sink: impl FnMut(usize, T) -> Result<()>,
) -> Result<()> {
    let task = io.monitor.task("sampling ahead", tickets.len() as u64, "batches");
    let (threads, pool) = (threads.clamp(1, tickets.len().max(1)), Pool::default());
    pool.set_limit(threads as u64 * (16 << 20));
    std::thread::scope(|scope| {
        let mut results = Vec::new();
        for first in 0..threads {
            let ((sender, receiver), pool, work) = (bounded(0), &pool, &work);
            let run = move || {
                let mut space = Workspace::new(io);
                space.reader.residency = residency.clone();
                for at in (first..tickets.len()).step_by(threads) {
                    if sender.send(Error::catch(|| work(at, &mut space, pool))).is_err() {
                        break;
                    }
                }
            };
            spawn_scoped(scope, "gs-sample", run)?;
            results.push(receiver);
        }
        (0..tickets.len()).try_for_each(|at| {
            sink(at, results[at % threads].recv().expect("a thread answers each of its tickets")?)?;
            task.advance(1)
        })
    })
}
