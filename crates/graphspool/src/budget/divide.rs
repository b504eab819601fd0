//! The one division of the budget.

use serde::{Deserialize, Serialize};

use super::misses::{Miss, REQUEST_BYTES};

/// What a tenant asks for. Each figure includes the one before.
#[derive(Clone, Copy, Debug, Default)]
pub struct Need {
    /// It cannot run in less.
    pub least_bytes: u64,
    /// Up to this it is worth more than rows that are in use.
    pub useful_bytes: u64,
    /// Up to this it takes what those rows leave.
    pub most_bytes: u64,
}

impl Need {
    pub fn exactly(bytes: u64) -> Self {
        Self { least_bytes: bytes, useful_bytes: bytes, most_bytes: bytes }
    }
}

/// Rows that batches ask for about equally often.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Tier {
    pub rows: u64,
    /// The mean share of batches that ask for one of its rows.
    pub score: f64,
}

/// The rows of a column that could be kept in memory, hottest first.
#[derive(Clone, Debug)]
pub struct Offer {
    pub row_bytes: u64,
    pub tiers: Vec<Tier>,
    /// Whether a running tenant reads it.
    pub is_in_use: bool,
    pub miss: Miss,
    /// What a miss adds to a pack, with the cost of its request.
    pub packed_bytes: u64,
}

impl Offer {
    /// With no more than `most_rows` of the tiers.
    pub fn new(row_bytes: usize, tiers: &[Tier], most_rows: u64) -> Self {
        let tiers = tiers.iter().scan(most_rows, |left, tier| {
            let rows = tier.rows.min(*left);
            *left -= rows;
            Some(Tier { rows, ..*tier })
        });
        let (row_bytes, tiers) = (row_bytes as u64, tiers.collect());
        Self {
            row_bytes,
            tiers,
            is_in_use: true,
            miss: Miss::Read,
            packed_bytes: row_bytes + REQUEST_BYTES,
        }
    }

    fn bytes(&self) -> u64 {
        self.tiers
            .iter()
            .map(|tier| tier.rows.saturating_mul(self.row_bytes))
            .fold(0, u64::saturating_add)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Needs {
    /// The topology and the rankings, which nothing can do without.
    pub fixed_bytes: u64,
    pub tenants: Vec<Need>,
    pub columns: Vec<Offer>,
}

impl Needs {
    pub fn least_bytes(&self) -> u64 {
        self.fixed_bytes + self.tenants.iter().map(|need| need.least_bytes).sum::<u64>()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Placement {
    pub tenant_bytes: Vec<u64>,
    /// How many rows of each column are in memory.
    pub rows: Vec<u64>,
}

/// Gives out `budget_bytes` in this order: what is fixed, and each tenant's least; what is useful
/// to tenants, as long as rows that are in use keep half of the rest; those rows; the most that
/// tenants take; and the rows of idle loaders. A budget below the least gives only the least.
pub fn divide(needs: &Needs, budget_bytes: u64) -> Placement {
    let mut tenant_bytes: Vec<u64> = needs.tenants.iter().map(|need| need.least_bytes).collect();
    let mut raise = |room: u64, up_to: fn(&Need) -> u64| {
        let wanted = needs.tenants.iter().zip(&tenant_bytes);
        let wanted: Vec<u128> =
            wanted.map(|(need, &has)| up_to(need).saturating_sub(has).into()).collect();
        let total: u128 = wanted.iter().sum();
        let given = total.min(room.into());
        for (bytes, wanted) in tenant_bytes.iter_mut().zip(wanted) {
            *bytes += (wanted * given / total.max(1)) as u64;
        }
        given as u64
    };
    let of_use = |is_in_use| needs.columns.iter().filter(move |of| of.is_in_use == is_in_use);
    let in_use_bytes = of_use(true).map(Offer::bytes).fold(0, u64::saturating_add);
    let mut left = budget_bytes.saturating_sub(needs.least_bytes());
    left -= raise(left - in_use_bytes.min(left / 2), |need| need.useful_bytes);
    let mut in_use = share_out(of_use(true), left).into_iter();
    left = left.saturating_sub(in_use_bytes);
    left -= raise(left, |need| need.most_bytes);
    let mut idle = share_out(of_use(false), left).into_iter();
    let rows = needs
        .columns
        .iter()
        .filter_map(|of| if of.is_in_use { in_use.next() } else { idle.next() });
    Placement { tenant_bytes, rows: rows.collect() }
}

/// How many rows each column keeps within `bytes`. Those go first that save the most time for
/// each byte.
pub fn share_out<'a>(columns: impl IntoIterator<Item = &'a Offer>, mut bytes: u64) -> Vec<u64> {
    let (mut counts, mut tiers) = (Vec::new(), Vec::new());
    for (column, offer @ Offer { row_bytes, tiers: own, miss, .. }) in
        columns.into_iter().enumerate()
    {
        let width = (*row_bytes).max(1);
        let worth = miss.cost_s(offer) / width as f64;
        tiers.extend(own.iter().map(|tier| (tier.score * worth, column, tier.rows, width)));
        counts.push(0);
    }
    tiers.sort_by(|a, b| b.0.total_cmp(&a.0));
    for (_, column, rows, width) in tiers {
        let taken = rows.min(bytes / width);
        counts[column] += taken;
        bytes -= taken * width;
        if taken < rows {
            break;
        }
    }
    counts
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::random::Random;

    fn some_need(random: &mut Random) -> Need {
        let [least_bytes, more, most] = [(); 3].map(|()| random.below(3000) * random.below(3));
        let useful_bytes = least_bytes + more;
        Need { least_bytes, useful_bytes, most_bytes: useful_bytes + most }
    }

    /// Needs, and a budget that holds their least.
    fn cases() -> impl Iterator<Item = (Needs, u64, Random)> {
        (0..5000).map(|seed| {
            let mut random = Random::new(&[seed]);
            let tenants = (0..random.below(5)).map(|_| some_need(&mut random)).collect();
            let columns = (0..random.below(5)).map(|_| {
                let tiers =
                    (1..=random.below(4)).map(|at| (at, random.below(60), random.fraction()));
                let tiers = tiers.map(|(at, rows, luck)| Tier {
                    rows,
                    score: (1.0 + luck) / 2f64.powi(at as i32),
                });
                let tiers: Vec<_> = tiers.collect();
                let miss = if seed % 2 == 0 { Miss::Read } else { Miss::Packed };
                let offer = Offer::new(1 + random.below(200) as usize, &tiers, u64::MAX);
                Offer { is_in_use: random.below(3) > 0, miss, ..offer }
            });
            let needs =
                Needs { columns: columns.collect(), tenants, fixed_bytes: random.below(999) };
            let budget = needs.least_bytes() + random.below(30_000);
            (needs, budget, random)
        })
    }

    fn total_bytes(needs: &Needs, placement: &Placement) -> u64 {
        let rows = needs.columns.iter().zip(&placement.rows).map(|(of, rows)| rows * of.row_bytes);
        needs.fixed_bytes + rows.sum::<u64>() + placement.tenant_bytes.iter().sum::<u64>()
    }

    #[test]
    fn the_budget_is_never_passed_and_hardly_any_is_left_that_is_wanted() {
        for (needs, budget, _) in cases() {
            let (used, wanted) = (
                total_bytes(&needs, &divide(&needs, budget)),
                total_bytes(&needs, &divide(&needs, 1 << 40)),
            );
            assert!(used <= budget && used + 210 >= budget.min(wanted), "{needs:?} {budget}");
        }
    }

    #[test]
    fn more_memory_never_hurts() {
        for (needs, budget, mut random) in cases() {
            let (less, more) =
                (divide(&needs, budget), divide(&needs, budget + random.below(2000)));
            let grows = |less: &[u64], more: &[u64]| less.iter().zip(more).all(|(a, b)| a <= b);
            assert!(grows(&less.rows, &more.rows), "{needs:?} {budget}");
            assert!(grows(&less.tenant_bytes, &more.tenant_bytes), "{needs:?} {budget}");
        }
    }

    #[test]
    fn an_arrival_takes_no_tenant_below_its_least() {
        for (mut needs, budget, mut random) in cases() {
            needs.tenants.push(some_need(&mut random));
            let placement = divide(&needs, budget);
            for (need, &bytes) in needs.tenants.iter().zip(&placement.tenant_bytes) {
                assert!((need.least_bytes..=need.most_bytes).contains(&bytes));
            }
            assert!(total_bytes(&needs, &placement) <= budget.max(needs.least_bytes()));
        }
    }

    #[test]
    fn a_job_takes_the_rows_of_idle_loaders_and_not_those_in_use() {
        let offer =
            |is_in_use| Offer { is_in_use, ..Offer::new(10, &[Tier { rows: 70, score: 0.5 }], 70) };
        let job = Need { least_bytes: 50, useful_bytes: 100, most_bytes: 1000 };
        let needs =
            Needs { fixed_bytes: 0, tenants: vec![job], columns: vec![offer(false), offer(true)] };
        assert_eq!(divide(&needs, 1000), Placement { tenant_bytes: vec![300], rows: vec![0, 70] });
    }

    #[test]
    fn narrow_columns_get_memory_first() {
        let tiers = [Tier { rows: 10, score: 0.5 }, Tier { rows: 90, score: 0.1 }];
        assert_eq!(
            share_out(&[1000, 10].map(|width| Offer::new(width, &tiers, 100)), 6000),
            [5, 100]
        );
    }
}
