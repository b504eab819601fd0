//! A relation without its held-out edges. The hidden pairs are sorted on disk and merged with the
//! edges, so only a bit for each row has to fit in the budget.

use std::collections::BTreeSet;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::base::error::{fail, show_bytes};
use crate::io::{Io, Reader};
use crate::memory::{Sorter, reserve};
use crate::rows::Table;
use crate::store::{ArrayEntry, Dtype, Manifest};

const CHUNK_ROWS: u64 = 1 << 16;
const READER_BYTES: usize = 2 << 20;
const LEAST_SORT_BYTES: u64 = 1 << 20;

/// How an edge is recognised as a target, or as held out.
#[derive(Clone, Copy, Hash, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Match {
    Row,
    Pair,
    FlippedPair,
}

/// Rows of the relation `of`, as a list or a mask, and how their edges are recognised.
pub struct HeldOut<'a> {
    pub split: &'a Table,
    pub of: usize,
    pub by: Match,
}

pub struct EdgeFilter<'a> {
    pub io: &'a Io,
    pub store: (&'a Path, &'a Manifest),
    /// A folder for what is being sorted.
    pub work: &'a Path,
    /// For the bits and the sorting.
    pub memory_bytes: u64,
    pub threads: usize,
}

/// The integers of a table, from its first to its last.
struct Numbers<'a> {
    table: &'a Table,
    next_row: u64,
    chunk: std::vec::IntoIter<i64>,
}

impl<'a> Numbers<'a> {
    /// Its numbers are used as indices, so a table without unit checksums is compared first.
    fn new(reader: &mut Reader, table: &'a Table) -> Result<Self> {
        if table.lacks_checksums() {
            table.read_to_check(reader, |_| Ok(()))?;
        }
        Ok(Self { table, next_row: 0, chunk: Vec::new().into_iter() })
    }

    #[inline]
    fn next(&mut self, reader: &mut Reader) -> Result<u64> {
        if self.chunk.len() == 0 {
            let rows = self.next_row..self.table.rows().min(self.next_row + CHUNK_ROWS);
            self.next_row = rows.end;
            self.chunk =
                self.table.dtype.to_ints(&self.table.read_to_vec(reader, rows)?).into_iter();
        }
        Ok(self.chunk.next().expect("no more is read than the table has") as u64)
    }
}

/// The edges of a CSC in order, each as its destination and source in one key.
struct Edges<'a> {
    offsets: Numbers<'a>,
    sources: Numbers<'a>,
    position: u64,
    /// How many destinations have been started, and the position at which the last one ends.
    started: u64,
    end: u64,
}

impl<'a> Edges<'a> {
    fn new(reader: &mut Reader, offsets: &'a Table, sources: &'a Table) -> Result<Self> {
        let (mut offsets, sources) =
            (Numbers::new(reader, offsets)?, Numbers::new(reader, sources)?);
        let end = offsets.next(reader)?;
        Ok(Self { offsets, sources, position: 0, started: 0, end })
    }

    #[inline]
    fn next(&mut self, reader: &mut Reader) -> Result<Option<u64>> {
        if self.position == self.sources.table.rows() {
            return Ok(None);
        }
        while self.position == self.end {
            (self.started, self.end) = (self.started + 1, self.offsets.next(reader)?);
        }
        self.position += 1;
        Ok(Some((self.started - 1) << 32 | self.sources.next(reader)?))
    }
}

/// A bit for each row of a relation.
struct RowSet(Vec<u64>);

impl RowSet {
    fn has(&self, row: u64) -> bool {
        self.0.get(row as usize / 64).is_some_and(|bits| bits >> (row % 64) & 1 == 1)
    }

    /// Holds the rows of these splits, and no others.
    fn fill<'a>(
        &mut self,
        reader: &mut Reader,
        splits: impl Iterator<Item = &'a HeldOut<'a>>,
    ) -> Result<()> {
        self.0.fill(0);
        for &HeldOut { split, .. } in splits {
            let mut numbers = Numbers::new(reader, split)?;
            for at in 0..split.rows() {
                let row = match (numbers.next(reader)?, split.dtype) {
                    (0, Dtype::Bool) => continue,
                    (_, Dtype::Bool) => at,
                    (row, _) => row,
                };
                self.0[row as usize / 64] |= 1 << (row % 64);
            }
        }
        Ok(())
    }
}

impl EdgeFilter<'_> {
    /// The memory that hiding these splits cannot do without.
    pub fn least_bytes(manifest: &Manifest, relation: usize, held_out: &[HeldOut]) -> u64 {
        Self::most_rows(manifest, relation, held_out).div_ceil(8)
    }

    /// How many rows need a bit.
    fn most_rows(manifest: &Manifest, relation: usize, held_out: &[HeldOut]) -> u64 {
        let owners = held_out.iter().flat_map(|split| [split.of, relation]);
        owners.map(|at| manifest.relations[at].rows).max().unwrap_or(0)
    }

    /// Gives `sink` the key and the row of each edge that stays, in order.
    pub fn for_each(
        &self,
        relation: usize,
        held_out: &[HeldOut],
        mut sink: impl FnMut(u64, u64) -> Result<()>,
    ) -> Result<()> {
        let (io, manifest) = (self.io, self.store.1);
        let stored = &manifest.relations[relation];
        let most_rows = Self::most_rows(manifest, relation, held_out);
        let mut hidden = self.row_set(most_rows)?;
        let sort_bytes = self.memory_bytes.saturating_sub(most_rows / 8).max(LEAST_SORT_BYTES);
        let mut pairs = Sorter::new(io, &self.work.join("pairs"), sort_bytes, self.threads);
        let mut reader =
            Reader::new(io, READER_BYTES.min(8 * stored.sources.bytes() as usize + (1 << 16)));
        let by_pair = held_out.iter().filter(|split| split.by != Match::Row);
        for (of, by) in by_pair.map(|split| (split.of, split.by)).collect::<BTreeSet<_>>() {
            hidden.fill(
                &mut reader,
                held_out.iter().filter(|split| (split.of, split.by) == (of, by)),
            )?;
            let turn = if by == Match::FlippedPair { 32 } else { 0 };
            self.pairs_of(&mut reader, of, &hidden, |pair| pairs.push(pair.rotate_left(turn)))?;
        }
        hidden.fill(&mut reader, held_out.iter().filter(|split| split.by == Match::Row))?;

        let (offsets, sources) = (self.table(&stored.offsets)?, self.table(&stored.sources)?);
        let ids = stored.edge_ids.as_ref().map(|ids| self.table(ids)).transpose()?;
        let mut edges = Edges::new(&mut reader, &offsets, &sources)?;
        let mut ids = ids.as_ref().map(|ids| Numbers::new(&mut reader, ids)).transpose()?;
        let task = io.monitor.task(
            format!("indexing {}", manifest.relation_label(relation)),
            sources.rows(),
            "edges",
        );
        let mut next = edges.next(&mut reader)?;
        // Both are in the order of their keys. The last key is one that no edge has.
        let mut pass = |hidden_pair: u64| {
            while let Some(pair) = next.filter(|&pair| pair <= hidden_pair) {
                let row =
                    ids.as_mut().map_or(Ok(edges.position - 1), |ids| ids.next(&mut reader))?;
                if pair != hidden_pair && !hidden.has(row) {
                    sink(pair, row)?;
                }
                if edges.position % CHUNK_ROWS == 0 {
                    task.advance(CHUNK_ROWS)?;
                }
                next = edges.next(&mut reader)?;
            }
            Ok(())
        };
        pairs.finish(|sorted| sorted.iter().copied().try_for_each(&mut pass))?;
        pass(u64::MAX)
    }

    fn table(&self, array: &ArrayEntry) -> Result<Table> {
        Table::stored(self.io, (self.store.0, &self.store.1.id), array, None)
    }

    fn row_set(&self, rows: u64) -> Result<RowSet> {
        if rows / 8 > self.memory_bytes {
            let more = show_bytes(2 * (rows / 8 - self.memory_bytes));
            fail!(
                Budget,
                "the memory budget is too small to hide held-out edges. Add {more} to it."
            );
        }
        let (mut words, count) = (Vec::new(), rows.div_ceil(64) as usize);
        reserve(&mut words, count, "the held-out edges")?;
        words.resize(count, 0);
        Ok(RowSet(words))
    }

    /// Gives `sink` the key of each of these rows of the relation `of`, which owns its rows.
    fn pairs_of(
        &self,
        reader: &mut Reader,
        of: usize,
        rows: &RowSet,
        mut sink: impl FnMut(u64) -> Result<()>,
    ) -> Result<()> {
        let relation = &self.store.1.relations[of];
        if let Some(ends) = &relation.ends {
            let table = self.table(ends)?;
            let mut ends = Numbers::new(reader, &table)?;
            for row in 0..relation.rows {
                let (src, dst) = (ends.next(reader)?, ends.next(reader)?);
                if rows.has(row) {
                    sink(dst << 32 | src)?;
                }
            }
        } else {
            let (offsets, sources) =
                (self.table(&relation.offsets)?, self.table(&relation.sources)?);
            let mut edges = Edges::new(reader, &offsets, &sources)?;
            while let Some(pair) = edges.next(reader)? {
                if rows.has(edges.position - 1) {
                    sink(pair)?;
                }
            }
        }
        Ok(())
    }
}
