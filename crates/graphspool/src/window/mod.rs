//! Sampling ahead and packing. A window holds the subgraphs and the cold rows of a stretch of
//! steps, in scratch, for every rank of the host.

mod making;
mod reused;
mod run;
mod schedule;
mod task;

pub use making::ExtraSink;
pub use run::{Run, Windows};
pub use schedule::Schedule;
pub use task::Window;
