//! A graph's edges: mapped whole or left on disk, and rewritten for time, weights and splits.

mod adjacency;
mod ends;
mod graph;
mod index;
mod time;
mod view;
mod visible;

pub use adjacency::{Adjacency, OnDisk};
pub use ends::{Ends, pair_key};
pub use graph::{Graph, Opener};
pub use index::Recipe;
pub use time::TimeRule;
pub use view::View;
pub use visible::{EdgeFilter, HeldOut, Match};
