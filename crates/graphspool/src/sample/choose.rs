//! The choice of one node's neighbours. The work follows the fan-out, not the degree.

use std::ops::Range;

use rustc_hash::FxHashSet;

use crate::base::random::Random;
use crate::topology::View;

/// About what a scan of a node's edges costs to set up, in steps over removed candidates.
const MIN_SCAN: usize = 4096;

/// The edges of one relation that a node may choose from. A node's candidates are numbered
/// through all its parts.
pub struct Part<'a> {
    pub relation: usize,
    pub view: &'a View<'a>,
    pub edges: Range<usize>,
    /// Where the node's edges start, before time narrowed them.
    pub origin: usize,
    /// The position in the relation of the first candidate.
    pub position: usize,
}

impl Part<'_> {
    /// The weight of the first `count` candidates. An edge without a weight has 1.
    fn mass(&self, count: usize) -> f64 {
        let Some(sums) = self.view.sums else { return count as f64 };
        let before = |edge: usize| if edge == self.origin { 0.0 } else { sums[edge - 1] };
        before(self.edges.start + count) - before(self.edges.start)
    }
}

/// The part that holds a candidate, and the candidate's edge.
#[inline]
pub fn resolve<'p, 'a>(parts: &'p [Part<'a>], mut candidate: usize) -> (&'p Part<'a>, usize) {
    for part in parts {
        if candidate < part.edges.len() {
            return (part, part.edges.start + candidate);
        }
        candidate -= part.edges.len();
    }
    unreachable!("candidates are below the total")
}

/// The weight of the first `count` candidates.
fn mass(parts: &[Part], mut count: usize) -> f64 {
    let own = |part: &Part| {
        let here = count.min(part.edges.len());
        count -= here;
        part.mass(here)
    };
    parts.iter().map(own).sum()
}

/// Von Neumann's method, by comparisons alone: `ln` may round differently on another machine.
fn exponential(random: &mut Random) -> f64 {
    let mut whole = 0.0;
    loop {
        let first = random.fraction();
        let (mut previous, mut odd) = (first, true);
        while let Some(next) = Some(random.fraction()).filter(|&next| next < previous) {
            (previous, odd) = (next, !odd);
        }
        if odd {
            return whole + first;
        }
        whole += 1.0;
    }
}

#[derive(Clone, Copy)]
pub struct Rule {
    /// `None` takes everything.
    pub fanout: Option<usize>,
    pub replace: bool,
    pub last: bool,
}

#[derive(Default)]
pub struct Chooser {
    pub chosen: Vec<usize>,
    /// Ascending.
    removed: Vec<usize>,
    seen: FxHashSet<usize>,
}

impl Chooser {
    /// Fills `chosen` with candidates. `hidden` is asked only about those that are drawn.
    #[inline]
    pub fn choose(
        &mut self,
        parts: &[Part],
        rule: Rule,
        random: &mut Random,
        hidden: Option<&dyn Fn(usize) -> bool>,
    ) {
        self.chosen.clear();
        let total: usize = parts.iter().map(|part| part.edges.len()).sum();
        let visible = |candidate: &usize| !hidden.is_some_and(|hidden| hidden(*candidate));
        let Some(fanout) =
            rule.fanout.filter(|&fanout| total > 0 && (rule.replace || fanout < total))
        else {
            return self.chosen.extend((0..total).filter(visible));
        };
        let weighted = parts.iter().any(|part| part.view.sums.is_some());
        if rule.last && parts.iter().any(|part| part.view.times.is_some()) {
            self.newest(parts, fanout, visible);
            if rule.replace && !self.chosen.is_empty() {
                let newest = std::mem::take(&mut self.chosen);
                self.chosen.extend(
                    (0..fanout).map(|_| newest[random.below(newest.len() as u64) as usize]),
                );
            }
        } else if weighted || hidden.is_some() {
            self.one_by_one(
                weighted.then_some(parts),
                total,
                (fanout, rule.replace),
                random,
                visible,
            );
        } else if rule.replace {
            self.chosen.extend((0..fanout).map(|_| random.below(total as u64) as usize));
        } else {
            self.uniform(total, fanout, random);
        }
    }

    /// Floyd's algorithm, with the cheapest set that holds the draws.
    #[inline]
    fn uniform(&mut self, total: usize, fanout: usize, random: &mut Random) {
        let draws = (total - fanout..total).map(|top| (random.below(top as u64 + 1) as usize, top));
        if total <= 128 {
            let mut taken = 0u128;
            self.chosen.extend(draws.map(|(draw, top)| {
                let pick = if taken >> draw & 1 == 1 { top } else { draw };
                taken |= 1 << pick;
                pick
            }));
        } else if fanout <= 48 {
            for (draw, top) in draws {
                self.chosen.push(if self.chosen.contains(&draw) { top } else { draw });
            }
        } else {
            self.seen.clear();
            self.chosen.extend(draws.map(|(draw, top)| {
                let pick = if self.seen.contains(&draw) { top } else { draw };
                self.seen.insert(pick);
                pick
            }));
        }
    }

    /// Merges the parts from their newest ends. Edges without a time count as the oldest.
    fn newest(&mut self, parts: &[Part], fanout: usize, visible: impl Fn(&usize) -> bool) {
        let left = &mut self.removed;
        left.clear();
        left.extend(parts.iter().map(|part| part.edges.len()));
        while self.chosen.len() < fanout {
            let time = |&at: &usize| {
                parts[at].view.times.map(|times| times[parts[at].edges.start + left[at] - 1])
            };
            let Some(at) = (0..parts.len()).filter(|&at| left[at] > 0).max_by_key(time) else {
                break;
            };
            left[at] -= 1;
            let before: usize = parts[..at].iter().map(|part| part.edges.len()).sum();
            self.chosen.extend(Some(before + left[at]).filter(&visible));
        }
        self.chosen.reverse();
    }

    /// Draws from what is left, by weight if `weighted`. A hidden draw is removed and repeated.
    fn one_by_one(
        &mut self,
        weighted: Option<&[Part]>,
        total: usize,
        (fanout, replace): (usize, bool),
        random: &mut Random,
        visible: impl Fn(&usize) -> bool,
    ) {
        self.removed.clear();
        while self.chosen.len() < fanout && self.removed.len() < total {
            // Each draw walks over the removed ones. Past this point one scan is cheaper.
            if self.removed.len().pow(2) > MIN_SCAN + 16 * total {
                return self.by_scan(weighted, total, (fanout, replace), random, visible);
            }
            let by_weight = weighted.and_then(|parts| self.draw_by_weight(parts, total, random));
            let candidate = by_weight.unwrap_or_else(|| {
                let draw = random.below((total - self.removed.len()) as u64) as usize;
                self.removed.iter().fold(draw, |draw, &gone| draw + usize::from(gone <= draw))
            });
            let keep = visible(&candidate);
            self.chosen.extend(keep.then_some(candidate));
            if !(keep && replace) {
                self.removed
                    .insert(self.removed.partition_point(|&gone| gone < candidate), candidate);
            }
        }
    }

    /// Finishes `one_by_one`, with the same distribution, from a list of the candidates left.
    #[cold]
    fn by_scan(
        &mut self,
        weighted: Option<&[Part]>,
        total: usize,
        (fanout, replace): (usize, bool),
        random: &mut Random,
        visible: impl Fn(&usize) -> bool,
    ) {
        let weight = |at: usize| {
            let own = weighted.map_or(1.0, |parts| mass(parts, at + 1) - mass(parts, at));
            own.max(f64::MIN_POSITIVE)
        };
        let left = (0..total).filter(|at| self.removed.binary_search(at).is_err() && visible(at));
        let mut left: Vec<(f64, usize)> = left.map(|at| (weight(at), at)).collect();
        let wanted = fanout - self.chosen.len();
        if !replace {
            // The first to arrive, when each waits an exponential time at the rate of its weight.
            left.iter_mut().for_each(|(key, _)| *key = exponential(random) / *key);
            left.sort_by(|a, b| a.0.total_cmp(&b.0));
            self.chosen.extend(left.iter().take(wanted).map(|&(_, at)| at));
        } else if !left.is_empty() {
            let sum = left.iter_mut().fold(0.0, |sum, (key, _)| {
                *key += sum;
                *key
            });
            self.chosen.extend((0..wanted).map(|_| {
                let point = random.fraction() * sum;
                left[left.partition_point(|&(end, _)| end <= point).min(left.len() - 1)].1
            }));
        }
    }

    /// `None` when rounding has swallowed the weight that is left.
    fn draw_by_weight(&self, parts: &[Part], total: usize, random: &mut Random) -> Option<usize> {
        let span = |&gone: &usize| (mass(parts, gone), mass(parts, gone + 1));
        let gone: f64 = self.removed.iter().map(span).map(|(start, end)| end - start).sum();
        let left = mass(parts, total) - gone;
        let skip = |point: f64, (start, end): (f64, f64)| {
            if start <= point { point + (end - start) } else { point }
        };
        let point = self.removed.iter().map(span).fold(random.fraction() * left, skip);
        let (mut low, mut high) = (0, total);
        while low < high {
            let middle = low.midpoint(high);
            if mass(parts, middle + 1) <= point { low = middle + 1 } else { high = middle }
        }
        (left > 0.0 && low < total && self.removed.binary_search(&low).is_err()).then_some(low)
    }
}
