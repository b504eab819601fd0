//! What a run's direct reads have lately cost.

use std::collections::VecDeque;
use std::time::Instant;

use super::{DirectReads, Estimates};

const LEAST_BATCHES: u64 = 8;
const LEAST_PERIOD_S: f64 = 0.05;
const MAX_PERIODS: usize = 4096;

#[derive(Default)]
pub struct History {
    last: Option<(Instant, DirectReads)>,
    /// Newest first, each with its length in seconds.
    periods: VecDeque<(DirectReads, f64)>,
}

impl History {
    /// `totals` are the loader's so far.
    pub fn note(&mut self, now: Instant, totals: DirectReads) {
        let &mut (since, before) = self.last.get_or_insert((now, totals));
        let (period, seconds) = (totals.since(before), (now - since).as_secs_f64());
        if period.batches > 0 && seconds >= LEAST_PERIOD_S {
            self.periods.push_front((period, seconds));
            self.periods.truncate(MAX_PERIODS);
            self.last = Some((now, totals));
        }
    }

    /// A sweep is a long bet, so slow reads count only once they have lasted for part of one.
    pub fn correct(&self, estimates: &mut Estimates) {
        let (span_s, mut sum, mut seconds) =
            (estimates.whole_read_s() / 4.0, DirectReads::default(), 0.0);
        for &(period, period_s) in &self.periods {
            if sum.batches >= LEAST_BATCHES && seconds >= span_s {
                break;
            }
            sum.add(period);
            seconds += period_s;
        }
        let most_s = if seconds >= span_s { f64::MAX } else { estimates.probed_direct_s() };
        let is_known = sum.batches >= LEAST_BATCHES;
        estimates.observed.direct_s =
            is_known.then(|| (sum.read_s / sum.batches as f64).min(most_s));
        estimates.observed.waited_s = is_known.then(|| sum.waited_s / sum.batches as f64);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::super::estimates::Cold;
    use super::*;
    use crate::io::Rates;

    #[test]
    fn slow_reads_count_once_they_have_lasted() {
        // A step is foretold to take 0.05 s, and a sweep 16 s.
        let rates = Rates { reads_per_s: 1e5, bytes_per_s: 1e9 };
        let cold = Cold {
            table_bytes: 16e9 as u64,
            row_bytes: 1600,
            rates,
            rows: 1e7,
            asked: 5e3,
            requests: 0.0,
            fields: 1.0,
        };
        let mut estimates = Estimates { cold: vec![cold], ..Estimates::default() };
        let (mut history, mut now, mut totals) =
            (History::default(), Instant::now(), DirectReads::default());
        history.note(now, totals);
        let mut run = |periods: usize, read_s: f64, waited_s: f64| {
            for _ in 0..periods {
                totals.add(DirectReads {
                    batches: 8,
                    read_s: 8.0 * read_s,
                    waited_s: 8.0 * waited_s,
                });
                now += Duration::from_secs_f64(8.0 * read_s);
                history.note(now, totals);
            }
            history.correct(&mut estimates);
            ((estimates.direct_s(100)).round(), (100.0 * estimates.waited_and_hidden_s().0).round())
        };
        assert_eq!(run(1, 0.2, 0.2), (5.0, 5.0));
        assert_eq!(run(3, 0.2, 0.2), (20.0, 20.0));
        assert_eq!(run(20, 0.03, 0.0), (3.0, 0.0));
    }
}
