//! From the ledger to a placement: what `divide` is asked, and what its answer means for each table.

use std::collections::HashMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Engine;
use super::ledger::Ledger;
use super::tenant::{Flight, Job};
use crate::budget::{
    Allowance, ColumnShape, Miss, Need, Needs, Offer, Placement, Role, Sizes, Tier, choose_roles,
    divide,
};
use crate::plan::{Demand, Plan};
use crate::rows::{HotSet, Ranking, Space, Table, TableId};

/// More hot rows mean fewer staged ones, which leaves room for more hot rows. This many rounds of
/// that come close enough.
const ROUNDS: usize = 3;
/// What a cold row takes in the lists of the batches in flight and of a window, and in sorting them.
const LISTED_BYTES: u64 = 56;
/// About how many edges are drawn from a list, at the usual fan-outs.
const EDGES_PER_LIST: u64 = 12;

/// How much of a table is to be resident.
pub struct Target {
    pub table: Arc<Table>,
    /// Now, beside the running tenants.
    pub hot: HotSet,
    /// Beside one pass of the leading loader. Hot files have this many, so that the turn of another
    /// loader only maps less of them.
    pub file_rows: u64,
    /// The ranking that it is yet to get, and the loader that is to make it.
    pub awaited: Option<(Space, Arc<Demand>)>,
    /// Whether a loader that reads it has ever run.
    pub is_wanted: bool,
    is_in_use: bool,
    space: Option<Space>,
    reads: u64,
    tiers: Vec<Tier>,
    /// Whether those are known before any ranking.
    is_ordered: bool,
}

impl Target {
    fn offer(&self, most_rows: u64) -> Offer {
        let offer = Offer::new(self.table.row_bytes, &self.tiers, most_rows);
        // Until they are ranked, their scores count edges and not lists.
        let is_ranked = self.hot.ranking.is_some();
        match self.space {
            Some(Space::Blocks(_)) => offer.of_lists(if is_ranked { EDGES_PER_LIST } else { 1 }),
            _ => offer,
        }
    }
}

pub struct Targets {
    pub columns: Vec<Target>,
    pub flights: Vec<(Arc<Flight>, Sizes, Allowance)>,
    pub jobs: Vec<(Arc<Job>, u64)>,
    pub rankings: HashMap<Space, Arc<Ranking>>,
    pub memory_bytes: u64,
    pub topology_bytes: u64,
    pub is_short: bool,
    miss: Miss,
    /// How often the host holds each resident byte.
    copies: u64,
    /// Where each table is in `columns`.
    pub numbers: FxHashMap<TableId, usize>,
}

/// A pipeline that the budget is to hold.
#[derive(Clone, Copy)]
struct Claim<'a> {
    demand: &'a Demand,
    sizes: Sizes,
    ranks: u64,
}

/// Its claim to rank the rows.
fn weight(demand: &Demand) -> (u64, u64) {
    (demand.source.chosen_seeds(), demand.source.batches())
}

impl Targets {
    pub fn new(engine: &Engine, ledger: &Ledger) -> Self {
        let (flights, jobs) = (ledger.flights(), ledger.jobs());
        let mut targets = Self {
            columns: Vec::new(),
            flights: Vec::new(),
            jobs: Vec::new(),
            rankings: HashMap::new(),
            memory_bytes: ledger.pressure.memory_bytes(engine),
            topology_bytes: ledger.topology_bytes(),
            is_short: false,
            miss: Miss::Read,
            copies: engine.copies(ledger.ranks),
            numbers: FxHashMap::default(),
        };
        let rankers = targets.add_columns(ledger, &flights);
        let leader =
            ledger.loaders.iter().rev().map(|of| &*of.demand).max_by_key(|demand| weight(demand));
        let alone = Vec::from_iter(leader.map(|demand| Claim {
            demand,
            sizes: demand.sizes,
            ranks: ledger.ranks,
        }));
        targets.choose_orders(engine, ledger, &alone, &rankers);

        let (placement, _) = targets.settle(engine, &alone, targets.needs(&[], 0, |_| true));
        for (target, rows) in targets.columns.iter_mut().zip(placement.rows) {
            // All of a table that cannot be mapped would be copied for the sake of a few rows.
            let is_in_order =
                target.hot.ranking.is_none() && target.awaited.is_none() && !target.is_ordered;
            let is_wasteful =
                is_in_order && !target.table.is_mappable() && rows < target.table.rows() / 4;
            target.file_rows = if is_wasteful { 0 } else { rows };
        }

        let claims = flights.iter().map(|of| Claim {
            demand: &of.demand,
            sizes: *of.sizes.lock(),
            ranks: of.ranks,
        });
        let claims: Vec<_> = claims.collect();
        let needs: Vec<Need> = jobs.iter().map(|job| *job.need.lock()).collect();
        let needs = targets.needs(&needs, ledger.chore_bytes(), |target| target.is_in_use);
        let (placement, allowances) = targets.settle(engine, &claims, needs);
        targets
            .columns
            .iter_mut()
            .zip(placement.rows)
            .for_each(|(target, rows)| target.hot.count = rows);
        targets.jobs =
            jobs.into_iter().zip(placement.tenant_bytes[claims.len()..].iter().copied()).collect();
        let with =
            |(flight, (sizes, allowance)): (&Arc<Flight>, _)| (flight.clone(), sizes, allowance);
        targets.flights = flights.iter().zip(allowances).map(with).collect();
        targets
    }

    pub fn of(&self, table: &Table) -> Option<&Target> {
        self.numbers.get(&table.id).map(|&at| &self.columns[at])
    }

    fn add(&mut self, table: &Arc<Table>) -> &mut Target {
        let at = *self.numbers.entry(table.id).or_insert(self.columns.len());
        if at == self.columns.len() {
            let (hot, awaited, is_wanted, is_in_use, space, reads, tiers, is_ordered) =
                Default::default();
            let (table, file_rows) = (table.clone(), table.rows());
            self.columns.push(Target {
                table,
                hot,
                file_rows,
                awaited,
                is_wanted,
                is_in_use,
                space,
                reads,
                tiers,
                is_ordered,
            });
        }
        &mut self.columns[at]
    }

    /// Lists each table once, and returns the loader with the best claim to rank each space.
    fn add_columns(
        &mut self,
        ledger: &Ledger,
        flights: &[Arc<Flight>],
    ) -> HashMap<Space, Arc<Demand>> {
        let mut rankers: HashMap<Space, Arc<Demand>> = HashMap::new();
        for loader in &ledger.loaders {
            let (demand, own_weight) = (&loader.demand, weight(&loader.demand));
            let is_running = flights.iter().any(|flight| Arc::ptr_eq(&flight.demand, demand));
            for column in
                demand.columns.iter().filter(|of| !ledger.refused.contains_key(&of.table.id))
            {
                let target = self.add(&column.table);
                target.is_wanted |= loader.has_run;
                target.is_in_use |= is_running;
                target.space = target.space.or(column.space);
                target.reads = target.reads.max(column.reads);
                if let Some(tiers) = &column.tiers {
                    (target.tiers, target.is_ordered) = (tiers.clone(), true);
                }
                if let Some(space) = column.space
                    && rankers.get(&space).is_none_or(|known| weight(known) < own_weight)
                {
                    rankers.insert(space, demand.clone());
                }
            }
        }
        rankers
    }

    /// Gives each table the tiers that it offers, and adds the checksums of those with cold rows.
    fn choose_orders(
        &mut self,
        engine: &Engine,
        ledger: &Ledger,
        alone: &[Claim],
        rankers: &HashMap<Space, Arc<Demand>>,
    ) {
        let room = self.memory_bytes.saturating_sub(self.copies * self.topology_bytes);
        let spare =
            room.saturating_sub(alone.iter().map(|of| of.ranks * of.sizes.least_bytes()).sum());
        let flight = |of: &Claim| {
            of.ranks * of.sizes.flight_bytes(&engine.wanted(of.sizes, spare, of.ranks))
        };
        let free = room.saturating_sub(alone.iter().map(flight).sum()) / self.copies;
        let fraction = engine.hot_fraction();
        let numbers: HashMap<Space, usize> = rankers.keys().copied().zip(0..).collect();
        let shape = |Target { table, space, .. }: &Target| {
            let can_rank = |space: &Space| {
                table.rows() <= Ranking::MAX_ROWS
                    && rankers[space].source.score_bytes(*space) <= room
            };
            let ranking = space
                .filter(|space| fraction > 0.0 && can_rank(space))
                .map(|space| numbers[&space]);
            ColumnShape { rows: table.rows(), row_bytes: table.row_bytes as u64, ranking }
        };
        let roles = choose_roles(
            &self.columns.iter().map(shape).collect::<Vec<_>>(),
            free,
            fraction >= 1.0,
        );
        self.is_short = roles.iter().any(|&role| role != Role::Whole);
        for (at, role) in roles.into_iter().enumerate() {
            let target = &mut self.columns[at];
            let (rows, reads) = (target.table.rows(), target.reads);
            let evenly = |rows: u64| vec![Tier { rows, score: reads as f64 / rows as f64 }];
            target.file_rows = (rows as f64 * fraction) as u64;
            if let Some(space) = target.space.filter(|_| role == Role::Ranked) {
                let (ranker, known) = (&rankers[&space], ledger.rankings.get(&space));
                let is_good = known.is_some_and(|of| of.seeds >= ranker.source.chosen_seeds());
                target.awaited = (!is_good).then(|| (space, ranker.clone()));
                target.hot.ranking = known.cloned();
                self.rankings.extend(known.map(|ranking| (space, ranking.clone())));
            }
            target.tiers = match (&target.hot.ranking, role) {
                (Some(ranking), _) => ranking.tiers.clone(),
                _ if target.is_ordered => std::mem::take(&mut target.tiers),
                (_, Role::Whole) => vec![Tier { rows, score: f64::MAX }],
                _ => evenly(rows),
            };
            let (is_wanted, is_in_use) = (target.is_wanted, target.is_in_use);
            let checksums =
                target.table.checksums().filter(|of| of.file().is_some() && role != Role::Whole);
            if let Some(checksums) =
                checksums.filter(|of| !ledger.refused.contains_key(&of.id)).cloned()
            {
                let target = self.add(&checksums);
                target.tiers = evenly(checksums.rows());
                (target.is_wanted, target.is_in_use) =
                    (target.is_wanted | is_wanted, target.is_in_use | is_in_use);
            }
        }
        if let Some(leader) = alone.first().filter(|_| self.is_short) {
            self.miss = self.likelier_miss(leader, free.saturating_sub(self.ranking_bytes()));
        }
    }

    /// What a miss will cost the leading loader, with `bytes` for rows.
    fn likelier_miss(&self, Claim { demand, ranks, .. }: &Claim, bytes: u64) -> Miss {
        match demand.plan {
            Some(Plan::Direct) => Miss::Read,
            Some(Plan::Sweep) => Miss::Packed,
            None => {
                let offers: Vec<_> = self.columns.iter().map(|of| of.offer(u64::MAX)).collect();
                Miss::likelier(&offers, bytes, demand.source.batches() / ranks)
            }
        }
    }

    pub fn ranking_bytes(&self) -> u64 {
        self.rankings.values().map(|ranking| size_of_val(ranking.slots()) as u64).sum()
    }

    fn needs(&self, jobs: &[Need], chore_bytes: u64, is_in_use: impl Fn(&Target) -> bool) -> Needs {
        let offer = |of: &Target| {
            let offer = of.offer(of.file_rows);
            let row_bytes = self.copies * offer.row_bytes;
            Offer { is_in_use: is_in_use(of), miss: self.miss, row_bytes, ..offer }
        };
        let fixed_bytes = self.copies * (self.topology_bytes + self.ranking_bytes()) + chore_bytes;
        Needs {
            fixed_bytes,
            tenants: jobs.to_vec(),
            columns: self.columns.iter().map(offer).collect(),
        }
    }

    /// Divides the budget among `needs` and the pipelines of `claims`, which come first.
    fn settle(
        &self,
        engine: &Engine,
        claims: &[Claim],
        mut needs: Needs,
    ) -> (Placement, Vec<(Sizes, Allowance)>) {
        let least = needs.least_bytes()
            + claims.iter().map(|of| of.ranks * of.sizes.least_bytes()).sum::<u64>();
        // A shortage does not make a running pipeline any shallower, so it goes by the budget.
        let (spare, jobs) =
            (engine.memory_bytes.saturating_sub(least), std::mem::take(&mut needs.tenants));
        let mut sizes: Vec<Sizes> = claims.iter().map(|claim| claim.sizes).collect();
        let fixed_bytes = needs.fixed_bytes;
        for round in 1.. {
            let wanted = claims
                .iter()
                .zip(&sizes)
                .map(|(of, &sizes)| (sizes, engine.wanted(sizes, spare, of.ranks), of.ranks));
            let wanted: Vec<_> = wanted.collect();
            needs.tenants = wanted
                .iter()
                .map(|(sizes, wanted, ranks)| sizes.need(wanted, *ranks))
                .chain(jobs.clone())
                .collect();
            let placement = divide(&needs, self.memory_bytes);
            let hot = |table: &Table| {
                let set = |&at: &usize| HotSet {
                    count: placement.rows[at],
                    ..self.columns[at].hot.clone()
                };
                self.numbers.get(&table.id).map(set).unwrap_or_default()
            };
            let cold = |of: &Claim| Sizes {
                cold: of.demand.cold_bytes(hot).min(of.sizes.fetched_bytes()),
                ..of.sizes
            };
            let misses = |of: &Claim| {
                of.ranks
                    * of.demand.columns.iter().map(|of| of.misses(&hot(&of.table))).sum::<u64>()
            };
            let listed_bytes = LISTED_BYTES * claims.iter().map(misses).sum::<u64>();
            needs.fixed_bytes = fixed_bytes + listed_bytes.min(spare / 4);
            let next = (round < ROUNDS).then(|| claims.iter().map(cold).collect::<Vec<_>>());
            match next.filter(|next| *next != sizes) {
                Some(next) => sizes = next,
                None => {
                    let granted = wanted.into_iter().zip(&placement.tenant_bytes);
                    let allowances = granted.map(|((sizes, wanted, ranks), bytes)| {
                        (sizes, wanted.within(sizes, bytes / ranks))
                    });
                    let allowances = allowances.collect();
                    return (placement, allowances);
                }
            }
        }
        unreachable!("the last round returns")
    }
}
