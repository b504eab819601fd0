//! From a request to a stream of batches: the budget's split, the planner and the pipeline.

mod demand;
mod draft;
mod engine;
mod live;
mod pass;
mod pipeline;
mod planner;
mod pressure;
mod replay;
mod residency;
mod schedule;
mod shares;
mod spare;
mod stats;
mod tier;
mod topology;
mod window;

pub use engine::{Engine, Options};
pub use live::{Loader, SpoolOptions};
pub use pass::Pass;
pub use pipeline::{Epoch, Next};
pub use planner::Plan;
pub use replay::Replay;
pub use stats::Stats;
pub use tier::{DeviceTier, Tiered};
