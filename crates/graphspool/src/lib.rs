//! The graphspool engine. Each module uses only those declared above it.
//!
//! The interface serves the Python binding and may change with it.

#[cfg(not(all(target_os = "linux", target_endian = "little", target_pointer_width = "64")))]
compile_error!("graphspool runs on 64-bit little-endian Linux");

pub mod base;

pub mod io;

pub mod memory;

pub mod budget;

pub mod store;

pub mod scratch;

pub mod rows;

pub mod topology;

pub mod propagate;

pub mod build;

pub mod sample;

pub mod spool;

pub mod plan;

pub mod window;

pub mod pipeline;

pub mod loader;

pub use base::error::{Error, Result};
