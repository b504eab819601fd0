//! Counter-based random streams. They are part of the format: changing them changes batches.

const GOLDEN: u64 = 0x9E37_79B9_7F4A_7C15;

fn mix(mut z: u64) -> u64 {
    z = (z ^ (z >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    z = (z ^ (z >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    z ^ (z >> 31)
}

/// SplitMix64, started from a hash of the stream's name.
#[derive(Clone)]
pub struct Random(u64);

impl Random {
    pub fn new(name: &[u64]) -> Self {
        Self(name.iter().fold(GOLDEN, |key, &part| mix(key.wrapping_add(GOLDEN) ^ mix(part))))
    }

    #[inline]
    pub fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(GOLDEN);
        mix(self.0)
    }

    /// Uniform in `0..bound`, to within `bound / 2^64`.
    #[inline]
    pub fn below(&mut self, bound: u64) -> u64 {
        ((u128::from(self.bits()) * u128::from(bound)) >> 64) as u64
    }

    /// Uniform in `[0, 1)`.
    #[inline]
    pub fn fraction(&mut self) -> f64 {
        (self.bits() >> 11) as f64 / (1u64 << 53) as f64
    }
}

/// A shuffle of `0..len` that needs no memory: a Feistel network, walked until it lands in range.
pub struct Permutation {
    len: u64,
    half_bits: u32,
    keys: [u64; 8],
}

impl Permutation {
    pub fn new(len: u64, mut random: Random) -> Self {
        // Narrower halves than four bits give visibly uneven orders.
        let half_bits = (u64::BITS - len.leading_zeros()).div_ceil(2).max(4);
        Self { len, half_bits, keys: std::array::from_fn(|_| random.bits()) }
    }

    pub fn get(&self, mut at: u64) -> u64 {
        assert!(at < self.len);
        let mask = (1 << self.half_bits) - 1;
        loop {
            let (mut high, mut low) = (at >> self.half_bits, at & mask);
            for key in self.keys {
                (high, low) = (low, high ^ (mix(low ^ key) & mask));
            }
            at = high << self.half_bits | low;
            if at < self.len {
                return at;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_generator_is_splitmix64() {
        let mut random = Random(1_234_567);
        assert_eq!([random.bits(), random.bits()], [6457827717110365317, 3203168211198807973]);
    }

    #[test]
    fn a_permutation_visits_everything_once() {
        for len in [1, 2, 3, 255, 256, 257, 10_000] {
            let order = Permutation::new(len, Random::new(&[len]));
            let mut seen: Vec<_> = (0..len).map(|at| order.get(at)).collect();
            seen.sort_unstable();
            assert!(seen.into_iter().eq(0..len));
        }
    }

    #[test]
    fn every_order_of_four_is_equally_likely() {
        let mut counts = std::collections::HashMap::<[u64; 4], f64>::new();
        for seed in 0..24_000 {
            let order = Permutation::new(4, Random::new(&[seed]));
            *counts.entry(std::array::from_fn(|at| order.get(at as u64))).or_default() += 1.0;
        }
        let chi_square: f64 = counts.values().map(|n| (n - 1000.0).powi(2) / 1000.0).sum();
        assert_eq!(counts.len(), 24);
        assert!(chi_square < 49.7, "{chi_square}"); // p = 0.001 at 23 degrees of freedom
    }
}
