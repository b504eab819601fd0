//! The arithmetic of the budget: how many rows of each column fit beside the batches in flight.

use std::sync::Arc;

use super::demand::{Demand, Depths, Sizes};
use crate::rows::{Ranking, Table, share_out};
use crate::sample::Space;

/// A row this narrow is hardly larger than its rank, so its column is resident whole or not at all.
const NARROW_BYTES: usize = 8;

/// A column, and how many of its rows are to be resident.
#[derive(Clone)]
pub struct Column {
    pub table: Arc<Table>,
    pub space: Option<Space>,
    pub ranking: Option<Arc<Ranking>>,
    pub count: u64,
}

impl Column {
    pub fn is_whole(&self) -> bool {
        self.count == self.table.rows()
    }

    fn hits(&self, rows: &[u64]) -> usize {
        match &self.ranking {
            _ if self.is_whole() => rows.len(),
            Some(ranking) => {
                let ranks = ranking.ranks();
                rows.iter().filter(|&&row| u64::from(ranks[row as usize]) < self.count).count()
            }
            None => 0,
        }
    }
}

/// The pipelines that the budget must hold, on each of `ranks` processes.
pub struct Flights<'a> {
    pub demands: Vec<(&'a Demand, Depths)>,
    pub ranks: u64,
}

impl Flights<'_> {
    pub fn sizes(&self, columns: &[Column]) -> impl Iterator<Item = (Sizes, Depths)> {
        let hits = |table: &Arc<Table>, rows: &[u64]| {
            columns.iter().find(|of| Arc::ptr_eq(&of.table, table)).map_or(0, |of| of.hits(rows))
        };
        self.demands.iter().map(move |(demand, depths)| {
            let sizes = demand.sizes_with(&demand.misses(hits));
            (sizes, depths.staging(sizes))
        })
    }

    pub fn bytes(&self, columns: &[Column]) -> u64 {
        self.ranks
            * self.sizes(columns).map(|(sizes, depths)| sizes.flight_bytes(&depths)).sum::<u64>()
    }

    /// Shares `room` between these pipelines and the ranked columns. More hot rows mean fewer
    /// staged ones, so each round has a little more to give than the last.
    pub fn fill(&self, columns: &mut [Column], room: u64, fraction: f64) {
        for _ in 0..4 {
            let left = room.saturating_sub(self.bytes(columns));
            let mut ranked: Vec<&mut Column> =
                columns.iter_mut().filter(|of| of.ranking.is_some()).collect();
            let offers = ranked
                .iter()
                .filter_map(|of| Some((&of.ranking.as_ref()?.tiers[..], of.table.row_bytes)));
            let counts = share_out(&offers.collect::<Vec<_>>(), left);
            for (column, count) in ranked.iter_mut().zip(counts) {
                column.count = count.min((column.table.rows() as f64 * fraction) as u64);
            }
        }
    }
}

/// Keeps small columns whole, smallest first.
pub fn choose_whole(columns: &mut [Column], free: &mut u64, fraction: f64) {
    columns.sort_by_key(|column| column.table.bytes());
    for column in columns {
        if column.table.row_bytes <= NARROW_BYTES || column.table.rows() > Ranking::MAX_ROWS {
            column.space = None;
        }
        let share = if column.space.is_some() { 8 } else { 2 };
        if fraction >= 1.0 && column.table.bytes() <= *free / share {
            column.count = column.table.rows();
            *free -= column.table.bytes();
        }
    }
}
