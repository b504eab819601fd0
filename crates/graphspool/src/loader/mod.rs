//! Joins the modules above: one budget among a graph's tenants, and loaders that draw on it.
//!
//! Locks are taken in this order: a pass's jobs, a hot file's lock file, a schedule, a window's lock
//! file, the ledger, and then any of the others, of which none is held with another.

mod calls;
mod device;
mod engine;
mod filler;
mod lasting;
mod ledger;
mod live;
mod pressure;
mod replay;
mod spooling;
mod targets;
mod tenant;
mod topology;
mod warm_up;

pub use device::{DeviceRows, WithDeviceRows};
pub use engine::{Engine, Options};
pub use live::Loader;
pub use replay::Replay;
pub use spooling::SpoolOptions;
pub use topology::Asked;
