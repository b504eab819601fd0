//! The matrix `norm(A)`, as files that are read in order.

use std::sync::Arc;

use super::cursor::Cursor;
use super::edges::Walk;
use super::{List, Means, NodeSet, Norm};
use crate::Result;
use crate::rows::Table;
use crate::store::Dtype;

/// Row `d` has the edges into `d`, ascending by source.
#[derive(Clone)]
pub struct Adjacency {
    pub(super) offsets: Arc<Table>,
    pub(super) sources: Arc<Table>,
    pub(super) weights: Option<Arc<Table>>,
    pub(super) columns: u64,
    pub(super) norm: Norm,
    /// Without it, a row's degree is the number of its edges.
    pub(super) row_degrees: Option<Arc<Table>>,
    /// For the symmetric norm. Without it, the columns have the degrees of the rows.
    pub(super) column_degrees: Option<Arc<Table>>,
}

impl Adjacency {
    pub fn rows(&self) -> u64 {
        self.offsets.rows() - 1
    }

    /// Only these rows and columns, each numbered by its place in its set. Degrees stay.
    pub fn restricted(
        &self,
        means: &Means,
        rows: Option<&NodeSet>,
        columns: Option<&NodeSet>,
    ) -> Result<Self> {
        let place = |set: Option<&NodeSet>, node| set.map_or(Some(node), |set| set.place(node));
        let mut out = Writer::new(means, self.weights.as_ref().map(|of| of.dtype))?;
        self.for_each(means, "choosing edges", |row, source, weight| {
            match place(rows, row).and_then(|row| Some((row, place(columns, source)?))) {
                Some((row, source)) => out.push(row, source, weight),
                None => Ok(()),
            }
        })?;
        let kept = |name, mut degrees: Degrees, count, set| {
            let (mut list, mut one) = (means.new_list(name, Dtype::Float64)?, Vec::new());
            for node in 0..count {
                degrees.next(1, &mut one)?;
                place(set, node as u32).map_or(Ok(()), |_| list.push(one[0]))?;
            }
            degrees.finish()?;
            list.finish(means)
        };
        let row_degrees = Degrees::of_rows(means, self)?
            .map(|degrees| kept("row-degrees", degrees, self.rows(), rows));
        let column_degrees = Degrees::of_columns(means, self)?
            .map(|degrees| kept("column-degrees", degrees, self.columns, columns));
        Ok(Self {
            row_degrees: row_degrees.transpose()?,
            column_degrees: column_degrees.transpose()?,
            ..out.finish(
                means,
                rows.map_or(self.rows(), NodeSet::count),
                columns.map_or(self.columns, NodeSet::count),
                self.norm,
            )?
        })
    }

    /// The bits of the rows that have an edge from `nodes`, or else of the columns that have one
    /// into them.
    pub fn neighbours(&self, means: &Means, nodes: &NodeSet, are_rows: bool) -> Result<Vec<u64>> {
        let count = if are_rows { self.rows() } else { self.columns };
        let mut words = vec![0u64; count.div_ceil(64) as usize];
        let bare = Self { weights: None, ..self.clone() };
        bare.for_each(means, "finding neighbours", |row, source, _| {
            let (known, found) = if are_rows { (source, row) } else { (row, source) };
            if nodes.has(known) {
                words[found as usize / 64] |= 1 << (found % 64);
            }
            Ok(())
        })?;
        Ok(words)
    }

    fn for_each(
        &self,
        means: &Means,
        label: &str,
        mut sink: impl FnMut(u32, u32, f64) -> Result<()>,
    ) -> Result<()> {
        const STEP_ROWS: u64 = 1 << 16;
        let task = means.io.monitor.task(label, self.rows(), "rows");
        let mut walk = Walk::new(means, self)?;
        for first in (0..self.rows()).step_by(STEP_ROWS as usize) {
            let count = STEP_ROWS.min(self.rows() - first);
            walk.for_each(count, |row, source, weight| sink(first as u32 + row, source, weight))?;
            task.advance(count)?;
        }
        walk.finish()
    }
}

/// The degrees of a matrix's rows or columns, in order.
pub enum Degrees {
    Listed(Cursor<f64>),
    Counted { offsets: Cursor<u64>, bounds: Vec<u64> },
}

impl Degrees {
    /// `None` if the norm needs none.
    pub fn of_rows(means: &Means, of: &Adjacency) -> Result<Option<Self>> {
        Ok(match &of.row_degrees {
            _ if of.norm == Norm::Sum => None,
            Some(table) => Some(Self::Listed(Cursor::new(means, table)?)),
            None => {
                let mut offsets = Cursor::new(means, &of.offsets)?;
                Some(Self::Counted { bounds: vec![offsets.next()?], offsets })
            }
        })
    }

    pub fn of_columns(means: &Means, of: &Adjacency) -> Result<Option<Self>> {
        match &of.column_degrees {
            _ if of.norm != Norm::Sym => Ok(None),
            Some(table) => Ok(Some(Self::Listed(Cursor::new(means, table)?))),
            None => Self::of_rows(means, of),
        }
    }

    /// Replaces `out` by the next `count`.
    #[inline]
    pub fn next(&mut self, count: usize, out: &mut Vec<f64>) -> Result<()> {
        out.clear();
        match self {
            Self::Listed(degrees) => degrees.append(count, out),
            Self::Counted { offsets, bounds } => {
                bounds.drain(..bounds.len() - 1);
                offsets.append(count, bounds)?;
                out.extend(bounds.windows(2).map(|of| of[1].wrapping_sub(of[0]) as f64));
                Ok(())
            }
        }
    }

    pub fn finish(mut self) -> Result<()> {
        match &mut self {
            Self::Listed(degrees) => degrees.finish(),
            Self::Counted { offsets, .. } => offsets.finish(),
        }
    }
}

/// Takes a matrix's edges in order.
pub struct Writer {
    offsets: List,
    sources: List,
    weights: Option<List>,
}

impl Writer {
    pub fn new(means: &Means, weights: Option<Dtype>) -> Result<Self> {
        Ok(Self {
            offsets: means.new_list("offsets", Dtype::Uint64)?,
            sources: means.new_list("sources", Dtype::Uint32)?,
            weights: weights.map(|dtype| means.new_list("weights", dtype)).transpose()?,
        })
    }

    /// Starts all rows up to this one.
    #[inline]
    fn reach(&mut self, row: u64) -> Result<()> {
        (self.offsets.count..=row).try_for_each(|_| self.offsets.push(self.sources.count))
    }

    #[inline]
    pub fn push(&mut self, row: u32, source: u32, weight: f64) -> Result<()> {
        self.reach(row.into())?;
        self.weights.as_mut().map_or(Ok(()), |list| list.push_float(weight))?;
        self.sources.push(source)
    }

    pub fn finish(
        mut self,
        means: &Means,
        rows: u64,
        columns: u64,
        norm: Norm,
    ) -> Result<Adjacency> {
        self.reach(rows)?;
        Ok(Adjacency {
            offsets: self.offsets.finish(means)?,
            sources: self.sources.finish(means)?,
            weights: self.weights.map(|list| list.finish(means)).transpose()?,
            columns,
            norm,
            row_degrees: None,
            column_degrees: None,
        })
    }
}
