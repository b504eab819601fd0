//! A relation's incoming edges as plain slices: all of them, or those that were read from disk.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::memory::prefetch;

#[derive(Clone, Copy)]
pub(super) enum Rows<'a> {
    Positions,
    Narrow(&'a [u32]),
    Wide(&'a [u64]),
}

/// An edge's *position* counts through the whole relation, and its *place* through the slices.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub offsets: &'a [u64],
    pub sources: &'a [u32],
    pub(super) rows: Rows<'a>,
    pub times: Option<&'a [i64]>,
    pub sums: Option<&'a [f64]>,
    /// The position of place 0.
    pub(super) first: usize,
    /// The first place of each node whose list was read apart from its neighbours'.
    pub(super) starts: Option<&'a FxHashMap<u32, usize>>,
}

impl<'a> View<'a> {
    /// Degrees and positions, and nothing else.
    pub(super) fn bare(offsets: &'a [u64]) -> Self {
        let rows = Rows::Positions;
        Self { offsets, sources: &[], rows, times: None, sums: None, first: 0, starts: None }
    }

    #[inline]
    pub fn positions_into(&self, node: u32) -> Range<usize> {
        self.offsets[node as usize] as usize..self.offsets[node as usize + 1] as usize
    }

    /// The places of the node's edges.
    #[inline]
    pub fn edges_into(&self, node: u32) -> Range<usize> {
        let positions = self.positions_into(node);
        let moved = self.starts.and_then(|starts| starts.get(&node).copied());
        let start = moved.unwrap_or(positions.start - self.first);
        start..start + positions.len()
    }

    #[inline]
    pub fn row(&self, edge: usize) -> u64 {
        match self.rows {
            Rows::Positions => (self.first + edge) as u64,
            Rows::Narrow(rows) => rows[edge].into(),
            Rows::Wide(rows) => rows[edge],
        }
    }

    #[inline]
    pub fn prefetch_row(&self, edge: usize) {
        match self.rows {
            Rows::Positions => {}
            Rows::Narrow(rows) => prefetch(rows, edge),
            Rows::Wide(rows) => prefetch(rows, edge),
        }
    }
}

/// Whole lists that were read from disk, end to end.
#[derive(Default)]
pub struct Lists {
    pub starts: FxHashMap<u32, usize>,
    /// These two may cover only the first lists.
    pub sources: Vec<u32>,
    pub rows: Vec<u64>,
    pub times: Option<Vec<i64>>,
    pub sums: Option<Vec<f64>>,
}

impl Lists {
    pub fn view<'a>(&'a self, offsets: &'a [u64]) -> View<'a> {
        View {
            sources: &self.sources,
            rows: Rows::Wide(&self.rows),
            times: self.times.as_deref(),
            sums: self.sums.as_deref(),
            starts: (!self.starts.is_empty()).then_some(&self.starts),
            ..View::bare(offsets)
        }
    }

    /// With the lists of blocks that reading them takes.
    pub fn bytes(&self) -> usize {
        let wide = self.times.as_ref().map_or(0, Vec::len) + self.sums.as_ref().map_or(0, Vec::len);
        128 * self.starts.len() + 18 * self.sources.len() + 10 * wide
    }
}
