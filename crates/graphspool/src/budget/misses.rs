//! What a row that is not resident will cost, which decides the rows that are worth their memory.

use super::{Offer, share_out};

/// These are a local SSD's, and not measured, so that every rank and every run keeps the same rows.
const READ_S: f64 = 10e-6;
const READ_BYTES_PER_S: f64 = 800e6;
/// For a byte that is written and read back.
const PACKED_BYTES_PER_S: f64 = 400e6;
/// Sorting a request costs as much as packing so many bytes.
pub(super) const REQUEST_BYTES: u64 = 24;
/// Rows that are chosen for sweeps make direct reads dearer, so sweeps must be clearly better.
const MARGIN: f64 = 1.25;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Miss {
    /// One read, whatever the row's width.
    #[default]
    Read,
    /// The row's bytes in a pack.
    Packed,
}

impl Miss {
    pub(super) fn cost_s(self, offer: &Offer) -> f64 {
        match self {
            Self::Read => READ_S,
            Self::Packed => offer.packed_bytes as f64 / PACKED_BYTES_PER_S,
        }
    }

    fn share_out(self, columns: &[Offer], bytes: u64) -> Vec<u64> {
        let offers: Vec<_> = columns.iter().map(|of| Offer { miss: self, ..of.clone() }).collect();
        share_out(&offers, bytes)
    }

    /// The cheaper kind, where `bytes` hold rows and an epoch has `steps`.
    pub fn likelier(columns: &[Offer], bytes: u64, steps: u64) -> Self {
        let step_s = |miss: Self| -> f64 {
            let column_s = |(of, held): (&Offer, u64)| {
                let (rows, misses) = of.left_out(held);
                let whole_s = rows as f64 * of.row_bytes as f64 / READ_BYTES_PER_S;
                let missed_s = misses * miss.cost_s(of);
                match miss {
                    Self::Read => missed_s.min(whole_s),
                    Self::Packed => missed_s + whole_s / steps.max(1) as f64,
                }
            };
            columns.iter().zip(miss.share_out(columns, bytes)).map(column_s).sum()
        };
        if MARGIN * step_s(Self::Packed) < step_s(Self::Read) { Self::Packed } else { Self::Read }
    }
}

impl Offer {
    /// For the blocks of a topology, where a miss is a list and its packs have the edges drawn.
    pub fn of_lists(self, edges_per_list: u64) -> Self {
        Self { packed_bytes: edges_per_list * (4 + REQUEST_BYTES), ..self }
    }

    /// The rows after the first `held`, and how many of them a batch asks for.
    fn left_out(&self, mut held: u64) -> (u64, f64) {
        self.tiers.iter().fold((0, 0.0), |(rows, misses), tier| {
            let left = tier.rows.saturating_sub(held);
            held = held.saturating_sub(tier.rows);
            (rows + left, misses + left as f64 * tier.score.min(1.0))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::super::Tier;
    use super::*;

    fn offer(row_bytes: usize, tiers: &[(u64, f64)]) -> Offer {
        let tiers: Vec<_> = tiers.iter().map(|&(rows, score)| Tier { rows, score }).collect();
        Offer::new(row_bytes, &tiers, u64::MAX)
    }

    #[test]
    fn packs_are_expected_where_batches_miss_many_rows_for_many_steps() {
        let columns = [offer(1536, &[(1_000_000, 0.15), (11_000_000, 0.0005)])];
        assert_eq!(Miss::likelier(&columns, 2 << 30, 100), Miss::Read);
        assert_eq!(Miss::likelier(&columns, 300 << 20, 100), Miss::Packed);
        assert_eq!(Miss::likelier(&columns, 300 << 20, 5), Miss::Read);
        assert_eq!(Miss::likelier(&columns, 1 << 40, 100), Miss::Read);
    }

    #[test]
    fn packs_make_wide_rows_that_are_often_asked_for_worth_the_most() {
        let columns = [offer(1000, &[(100, 0.4)]), offer(20, &[(5000, 0.05)])];
        assert_eq!(Miss::Read.share_out(&columns, 100_000), [0, 5000]);
        assert_eq!(Miss::Packed.share_out(&columns, 100_000), [100, 0]);
    }
}
