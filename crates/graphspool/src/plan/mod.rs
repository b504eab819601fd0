//! What a loader asks of the disk, and the choice between direct reads and a sweep.

mod decide;
mod demand;
mod estimates;
mod history;
mod pass;
mod probes;
mod stats;
mod survey;
mod trial;

pub use decide::{Forecast, Hints, Plan, Present, Situation, WindowPlan, decide, forecast};
pub use demand::{Column, Demand};
pub use estimates::{Estimates, Observed};
pub use history::History;
pub use pass::{Pass, Shard};
pub use probes::Probes;
pub use stats::{DirectReads, Stats};
pub use survey::{Outlook, Survey, Surveyor};
