//! The stages that a batch goes through, and the queues between them.

mod admission;
mod draft;
mod epoch;

pub use admission::Admission;
pub use draft::{Draft, Fetch, Pack};
pub use epoch::{Epoch, Job, Next, Stages};
