//! What every other module uses: errors, locks, progress and random streams.

pub mod error;
pub mod limits;
pub mod progress;
pub mod random;
pub mod sync;
