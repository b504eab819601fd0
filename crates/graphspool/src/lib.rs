//! The graphspool engine. Each module uses only those declared above it.
//!
//! The interface serves the Python binding and may change with it.

#[cfg(not(all(target_os = "linux", target_endian = "little", target_pointer_width = "64")))]
compile_error!("graphspool runs on 64-bit little-endian Linux");

pub mod error;

pub mod sync;

pub mod progress;

pub mod random;

pub mod io;

pub mod memory;

pub mod store;

pub mod fetch;

pub mod build;

pub mod sample;

pub mod spool;

pub mod loader;

pub use error::{Error, Result};
