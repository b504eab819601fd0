//! Direct reads, or a window? It is arithmetic only, so ranks with the same estimates agree.

use serde::{Deserialize, Serialize};

use super::Estimates;
use crate::io::Rates;

/// A window that is made beside a running pass is slowed by it, so its time tells only so much.
const MOST_MAKE_FACTOR: f64 = 2.0;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Plan {
    Direct,
    Sweep,
}

/// What the user has said of the run.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
pub struct Hints {
    pub plan: Option<Plan>,
    pub epochs: Option<u64>,
}

/// The window in use: what it takes of scratch, and how long the consumer takes for a step.
#[derive(Clone, Copy, Debug, Default)]
pub struct Present {
    pub bytes: u64,
    pub step_s: f64,
}

/// Steps count from the start of epoch 0.
#[derive(Clone, Copy, Debug)]
pub struct Situation {
    pub forced: Option<Plan>,
    /// The steps of an epoch.
    pub rounds: u64,
    /// The step to decide for, and how many the run has taken before it.
    pub start: u64,
    pub taken: u64,
    /// The step past the last that can be foreseen, if there is one.
    pub end: Option<u64>,
    pub present: Present,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct WindowPlan {
    pub steps: u64,
    pub bytes: u64,
    /// By the probes alone.
    pub make_s: f64,
    /// Whether it needs the scratch of the window before it.
    pub waits: bool,
}

/// A run of unknown length is taken to go on for as long as it has, and an epoch more.
fn wanted_steps(estimates: &Estimates, situation: &Situation) -> u64 {
    let &Situation { rounds, start, taken, end, .. } = situation;
    let epochs = (taken / rounds + 1).max(estimates.first_epochs(rounds));
    end.unwrap_or((start / rounds + epochs).saturating_mul(rounds)) - start
}

/// How many steps go into the next window, and whether it must wait for the present one to go.
fn fit(estimates: &Estimates, situation: &Situation) -> (u64, bool) {
    let (wanted, &Situation { rounds, present, .. }) =
        (wanted_steps(estimates, situation), situation);
    let within = |bytes: u64| match estimates.steps_in(bytes).min(estimates.max_steps).max(1) {
        fit if wanted <= fit => wanted,
        // Runs end with an epoch.
        fit if fit > rounds => fit - fit % rounds,
        fit => fit,
    };
    let (room, left) = (estimates.room_bytes, estimates.room_bytes.saturating_sub(present.bytes));
    // Half the room lets the next be made while this one is used.
    let (beside, half) = (within(left.min(room / 2)), within(room / 2));
    if estimates.scratch.is_none() {
        return (wanted, false);
    }
    let steps = if beside == wanted || (situation.end.is_some() && within(left) == wanted) {
        wanted
    } else if half as f64 * present.step_s.max(estimates.packed_step_s()) < estimates.swept_s(half)
    {
        // All of it saves a sweep, which is better where the steps are too quick to hide one.
        within(room)
    } else if left >= room / 3 {
        beside
    } else {
        half
    };
    (steps, estimates.window_bytes(steps) > left)
}

/// The window that is to start at `situation.start`, or `None` for direct reads.
pub fn decide(estimates: &Estimates, situation: &Situation) -> Option<WindowPlan> {
    let (steps, waits) =
        Some(fit(estimates, situation)).filter(|_| estimates.steps_in(estimates.room_bytes) > 0)?;
    let (make_s, back_s) = estimates.sweep_s(steps)?;
    // A sweep must promise more where it spans epochs that the run may not have.
    let margin = if situation.end.is_some() || steps <= situation.rounds { 1.1 } else { 1.4 };
    let factor = estimates.observed.make_factor.unwrap_or(1.0).min(MOST_MAKE_FACTOR);
    // What slowed the window may slow direct reads too, unless they have been seen.
    let factor = if estimates.observed.direct_s.is_some() { factor } else { factor.sqrt() };
    // A sweep can save only the wait, and what hides direct reads hides the packs' too.
    let (waited_s, hidden_s) = estimates.waited_and_hidden_s();
    let cost_s = factor * make_s + (back_s - steps as f64 * hidden_s).max(0.0);
    let pays = margin * cost_s < steps as f64 * waited_s;
    let is_chosen = situation.forced.map_or(pays, |plan| plan == Plan::Sweep);
    is_chosen.then_some(WindowPlan { steps, bytes: estimates.window_bytes(steps), make_s, waits })
}

/// For an epoch.
#[derive(Serialize)]
pub struct Forecast {
    plan: Plan,
    forced: bool,
    obstacle: Option<String>,
    window_steps: u64,
    steps: u64,
    cold_bytes_per_step: u64,
    rates: Option<Rates>,
    compute_s: f64,
    direct_s: f64,
    sweep_s: Option<f64>,
}

pub fn forecast(
    estimates: &Estimates,
    situation: &Situation,
    obstacle: Option<String>,
) -> Forecast {
    let (steps, rounds) = (fit(estimates, situation).0.max(1), situation.rounds);
    Forecast {
        plan: decide(estimates, situation).map_or(Plan::Direct, |_| Plan::Sweep),
        forced: situation.forced.is_some(),
        obstacle,
        window_steps: steps,
        steps: rounds,
        cold_bytes_per_step: estimates.cold_bytes_per_step() as u64,
        rates: estimates.cold.iter().max_by_key(|cold| cold.table_bytes).map(|cold| cold.rates),
        compute_s: estimates.compute_s * rounds as f64,
        direct_s: estimates.direct_s(rounds),
        sweep_s: estimates
            .sweep_s(steps)
            .map(|(make, back)| (make + back) * rounds as f64 / steps as f64),
    }
}

#[cfg(test)]
mod tests {
    use super::super::estimates::Cold;
    use super::super::probes::ScratchRates;
    use super::*;
    use crate::base::random::Random;

    fn cases() -> impl Iterator<Item = (Estimates, Situation)> {
        (0..5000).map(|seed| {
            let mut random = Random::new(&[seed]);
            let mut around = |middle: f64| middle * 30f64.powf(2.0 * random.fraction() - 1.0);
            let rates = Rates { reads_per_s: around(3e4), bytes_per_s: around(5e8) };
            let (rows, asked) = (around(1e7), around(1e4));
            let cold = Cold {
                table_bytes: 512 * rows as u64,
                row_bytes: 512,
                rates,
                rows,
                asked,
                requests: asked,
                fields: 1.0,
            };
            let mut estimates = Estimates {
                cold: vec![cold],
                scratch: Some(ScratchRates {
                    reads: Rates::ASSUMED,
                    written_bytes_per_s: around(5e8),
                }),
                max_steps: 1 + around(1000.0) as u64,
                packs: 1,
                sample_s: around(0.005),
                ..Estimates::default()
            };
            estimates.room_bytes = estimates.window_bytes(1 + around(200.0) as u64);
            let (rounds, start) = (1 + around(60.0) as u64, around(100.0) as u64);
            let present = Present {
                bytes: (around(0.1) * estimates.room_bytes as f64) as u64,
                step_s: around(0.1),
            };
            let end = (seed % 2 == 0).then_some(start + 1 + around(200.0) as u64);
            (estimates, Situation { forced: None, rounds, start, taken: start, end, present })
        })
    }

    #[test]
    fn a_window_fits_scratch_its_memory_and_the_run() {
        for (estimates, situation) in cases() {
            let window =
                decide(&estimates, &Situation { forced: Some(Plan::Sweep), ..situation }).unwrap();
            let beside = if window.waits { 0 } else { situation.present.bytes };
            assert!(window.bytes + beside <= estimates.room_bytes, "{window:?} {situation:?}");
            assert!((1..=estimates.max_steps).contains(&window.steps));
            assert!(situation.end.is_none_or(|end| situation.start + window.steps <= end));
            assert_eq!(
                decide(&estimates, &Situation { forced: Some(Plan::Direct), ..situation }),
                None
            );
        }
    }

    #[test]
    fn a_sweep_is_chosen_only_where_it_is_foretold_to_pay() {
        let mut counts = [0, 0];
        for (estimates, situation) in cases() {
            let window = decide(&estimates, &situation);
            assert!(window.is_none_or(|of| of.make_s < estimates.direct_s(of.steps)));
            counts[usize::from(window.is_some())] += 1;
        }
        assert!(counts.iter().all(|&count| count > 500), "{counts:?}");
    }

    #[test]
    fn what_is_observed_moves_the_plan_the_right_way() {
        let mut moved = 0;
        for (mut estimates, situation) in cases().filter(|(_, situation)| situation.end.is_some()) {
            let before = decide(&estimates, &situation).is_some();
            estimates.observed.direct_s = Some(4.0 * estimates.probed_direct_s());
            let slower = decide(&estimates, &situation).is_some();
            estimates.observed.make_factor = Some(2.0);
            assert!(slower >= before && slower >= decide(&estimates, &situation).is_some());
            estimates.observed.waited_s = Some(0.0);
            assert_eq!(decide(&estimates, &situation), None);
            moved += u64::from(slower != before);
        }
        assert!(moved > 100);
    }
}
