//! Which seeds a batch has, and planting them.

use super::expand::{Tree, Workspace};
use super::output::Output;
use super::request::{SeedKind, SeedTime};
use super::{Sampler, Ticket};
use crate::Result;
use crate::base::error::fail;
use crate::base::random::{Permutation, Random};
use crate::rows::RowReader;
use crate::store::Dtype;

/// A batch's share of one set of seeds.
pub(super) struct Seeds {
    pub positions: Vec<u64>,
    /// Nodes, or rows of a relation.
    pub rows: Vec<u64>,
    /// Empty without temporal sampling.
    pub times: Vec<i64>,
    /// The `batch` value of the first.
    pub first_group: u32,
}

impl Seeds {
    /// Starts a tree for seed `at`, or for a negative that goes with it.
    pub fn plant(&self, trees: &mut Vec<Tree>, at: usize) -> u32 {
        let at = at % self.rows.len();
        let time = self.times.get(at).copied().unwrap_or(0);
        trees.push(Tree { time, group: self.first_group + at as u32 });
        trees.len() as u32 - 1
    }
}

impl Sampler {
    /// How many positions an epoch goes through.
    pub fn positions(&self) -> u64 {
        let counts = self.request.seeds.iter().map(|set| set.count);
        if self.request.aligned { counts.min().unwrap_or(0) } else { counts.sum() }
    }

    fn positions_of(&self, ticket: &Ticket) -> Result<Vec<u64>> {
        let total = self.positions();
        if let Some(given) = &ticket.positions {
            if let Some(&bad) = given.iter().find(|&&at| at >= total) {
                fail!(
                    OutOfRange,
                    "position {} is out of range: there are {total} seeds.",
                    bad as i64
                );
            }
            return Ok(given.clone());
        }
        let start = ticket.index * self.request.batch_size;
        let places = start..total.min(start.saturating_add(self.request.batch_size));
        if !self.request.shuffle {
            return Ok(places.collect());
        }
        let order = Permutation::new(total, Random::new(&[Self::ORDER, ticket.seed, ticket.epoch]));
        Ok(places.map(|at| order.get(at)).collect())
    }

    pub(super) fn rows_at(
        &self,
        reader: &mut RowReader,
        set: usize,
        positions: &[u64],
    ) -> Result<Vec<u64>> {
        let Some(table) = self.request.seeds[set].rows.map(|at| &self.tables[at]) else {
            return Ok(positions.to_vec());
        };
        Ok(bytemuck::cast_vec(table.dtype.to_ints(&table.read(reader, positions)?)))
    }

    fn seeds_of(&self, reader: &mut RowReader, ticket: &Ticket) -> Result<Vec<Seeds>> {
        let all = self.positions_of(ticket)?;
        let (mut start, mut first_group, mut sets) = (0, 0, Vec::new());
        for (at, set) in self.request.seeds.iter().enumerate() {
            let own = all.iter().filter(|position| (start..start + set.count).contains(position));
            let positions: Vec<u64> = own.map(|position| position - start).collect();
            let rows = self.rows_at(reader, at, &positions)?;
            let times = match (set.time, &self.request.time) {
                (Some(time), Some(rule)) => {
                    let (table, by) = match time {
                        SeedTime::ByPosition(table) => (&self.tables[table], &positions),
                        SeedTime::ByRow(table) => (&self.tables[table], &rows),
                    };
                    rule.keys(table, &table.read(reader, by)?)?
                }
                _ => Vec::new(),
            };
            sets.push(Seeds { positions, rows, times, first_group });
            if !self.request.aligned {
                start += set.count;
                first_group += sets[at].rows.len() as u32;
            }
        }
        Ok(sets)
    }

    /// Puts the batch's seeds into the workspace, and their own fields into `out`.
    pub(super) fn plant(
        &self,
        ticket: &Ticket,
        space: &mut Workspace,
        out: &mut Output,
    ) -> Result<()> {
        let sets = self.seeds_of(&mut space.reader, ticket)?;
        for (at, (seeds, set)) in sets.iter().zip(&self.request.seeds).enumerate() {
            out.list(format!("s{at}/input_id"), seeds.positions.iter().map(|&at| at as i64))?;
            out.list(format!("s{at}/rows"), seeds.rows.iter().map(|&row| row as i64))?;
            if let Some(rule) = &self.request.time {
                out.list(format!("s{at}/time"), seeds.times.iter().map(|&key| rule.bits(key)))?;
                if rule.float {
                    out.arrays.last_mut().expect("added above").dtype = Dtype::Float64;
                }
            }
            if let SeedKind::Nodes(node_type) = set.kind {
                for (at, &node) in seeds.rows.iter().enumerate() {
                    let tree = self.request.disjoint.then(|| seeds.plant(&mut space.trees, at));
                    space.maps[node_type].add_seed(node as u32, tree);
                }
            }
        }
        self.plant_links(ticket, &sets, space, out)
    }
}
