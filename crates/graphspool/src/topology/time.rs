//! Times as integers that order as the times do, whether these are integers or floats.

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::base::error::fail;
use crate::rows::Table;

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct TimeRule {
    pub last: bool,
    pub strict: bool,
    pub window: Option<serde_json::Number>,
    /// Whether times are compared as floats.
    pub float: bool,
}

/// Its own inverse.
fn order_bits(bits: i64) -> i64 {
    bits ^ ((bits >> 63) as u64 >> 1) as i64
}

fn key_of(time: f64) -> i64 {
    // Adding zero turns -0 into +0.
    order_bits((time + 0.0).to_bits() as i64)
}

impl TimeRule {
    /// `bytes` are rows of `table`.
    pub fn keys(&self, table: &Table, bytes: &[u8]) -> Result<Vec<i64>> {
        if !self.float {
            return Ok(table.dtype.to_ints(bytes));
        }
        let times = table.dtype.to_floats(bytes);
        if times.iter().any(|time| time.is_nan()) {
            fail!(Input, "{}: a time is NaN. Give every row a time.", table.label);
        }
        Ok(times.into_iter().map(key_of).collect())
    }

    /// The bits of the int64 or float64 that `key` stands for.
    pub fn bits(&self, key: i64) -> i64 {
        if self.float { order_bits(key) } else { key }
    }

    /// Whether something at `time` had not happened yet for a seed at `now`.
    #[inline]
    pub fn is_future(&self, time: i64, now: i64) -> bool {
        time > now || (self.strict && time == now)
    }

    /// The oldest time that a seed at `now` may see.
    pub fn earliest(&self, now: i64) -> i64 {
        match &self.window {
            None => i64::MIN,
            Some(window) if self.float => {
                key_of(f64::from_bits(order_bits(now) as u64) - window.as_f64().unwrap_or(0.0))
            }
            Some(window) => now.saturating_sub(window.as_i64().unwrap_or(i64::MAX)),
        }
    }
}
