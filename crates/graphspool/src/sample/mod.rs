//! From seeds to a subgraph. The result depends on the request and the ticket, and nothing else.

mod choose;
mod edge_packs;
mod expand;
mod folded;
mod links;
mod many;
mod negatives;
mod node_map;
mod output;
mod pager;
mod request;
mod sampler;
mod scores;
mod seeds;

use std::sync::Arc;

use rustc_hash::FxHashMap;

pub use edge_packs::EdgePacks;
pub use expand::Workspace;
pub use folded::Folds;
pub use many::{Batches, sample_many};
pub use pager::{Progress, Script};
pub use request::Request;
pub use sampler::{Limits, Sampler};

use crate::Result;
use crate::io::Io;
use crate::memory::{Buffer, Pool};
use crate::rows::{Space, Table};
use crate::store::Dtype;
use crate::topology::OnDisk;

/// A field of a batch. Its key is a group (`n0`, `e1`, `s0`: a node type, a relation or a set of
/// seeds, by number), a slash and a name.
pub struct Array {
    pub key: String,
    pub dtype: Dtype,
    pub shape: Vec<u64>,
    pub data: Buffer,
}

impl Array {
    /// The ids in the array called `key`.
    pub fn ids<'a>(arrays: &'a [Self], key: &str) -> &'a [u64] {
        arrays
            .iter()
            .find(|array| array.key == key)
            .expect("lookups name sampled arrays")
            .data
            .cast()
    }

    /// Where each array is, for a caller that looks up many.
    pub fn places(arrays: &[Self]) -> FxHashMap<&str, usize> {
        arrays.iter().enumerate().map(|(at, array)| (&*array.key, at)).collect()
    }
}

/// A field of every batch: the rows of `table` that the sampled array `rows` names.
#[derive(Clone)]
pub struct Lookup {
    pub key: String,
    pub table: Arc<Table>,
    pub rows: String,
    pub space: Option<Space>,
}

/// Names a batch.
#[derive(Clone, Hash)]
pub struct Ticket {
    pub seed: u64,
    pub epoch: u64,
    pub index: u64,
    /// Places among the seeds, when the user chose them.
    pub positions: Option<Vec<u64>>,
}

/// Samples a batch, and vouches for the topology that it came from.
pub fn sample_checked(
    source: &dyn Subgraphs,
    ticket: &Ticket,
    space: &mut Workspace,
    pool: &Pool,
) -> Result<Vec<Array>> {
    // A topology that changes under the sampler may well make it panic.
    let arrays = crate::Error::catch(|| source.sample(ticket, space, pool));
    source.check_unchanged(space.reader.io()).and(arrays)
}

/// A supply of subgraphs: the sampler, or a spool of its results.
pub trait Subgraphs: Send + Sync {
    fn batches(&self) -> u64;

    /// A few batches that stand for the rest when the budget is shared out.
    fn trial_batches(&self) -> Vec<u64> {
        let step = self.batches().div_ceil(3).max(1) as usize;
        (0..self.batches()).step_by(step).collect()
    }

    fn sample(&self, ticket: &Ticket, space: &mut Workspace, pool: &Pool) -> Result<Vec<Array>>;

    /// Samples as far as the pager's script has answers.
    fn advance(&self, _: &Ticket, _: &mut Workspace, _: &Pool) -> Result<Progress> {
        Ok(Progress::Done)
    }

    /// For each row of `space`, about the share of batches that ask for it.
    fn scores(&self, io: &Io, space: Space) -> Result<Vec<f32>>;

    /// The memory that `scores` needs.
    fn score_bytes(&self, space: Space) -> u64;

    /// Its claim to rank the hot rows: how many seeds were chosen from the graph.
    fn chosen_seeds(&self) -> u64;

    /// Tables that it needs wholly in memory, and the bytes that it holds besides.
    fn pinned(&self) -> (&[Arc<Table>], u64);

    /// Fails if a mapped table has changed, so that what was sampled from it may be wrong.
    fn check_unchanged(&self, io: &Io) -> Result<()> {
        self.pinned().0.iter().try_for_each(|table| table.check_mapping(io))
    }

    /// The arrays of the topology that stay on disk, and in how many hops it reads them.
    fn paged(&self) -> (&[OnDisk], usize) {
        (&[], 0)
    }

    /// Tables from which it reads a few rows for each batch.
    fn seed_tables(&self) -> Vec<Arc<Table>>;

    /// Equal wherever equal tickets give equal subgraphs.
    fn fingerprint(&self) -> &str;
}
