//! Every system call on data files.

mod behind;
mod bus_errors;
mod disk;
mod file;
pub mod folder;
mod growing;
mod known;
mod lock;
mod map;
mod probe;
mod reader;
mod slow;
mod staging;
mod threads;
mod uring;
mod volume;
mod writer;

use std::sync::Arc;

pub use disk::{Backend, Completion, Disk, Queue, ReadOp, SystemDisk};
pub use file::{DataFile, OutputFile, Stamp};
pub use growing::GrowingBytes;
pub use known::{Descriptor, KnownFile, Status};
pub use lock::Lock;
pub use map::Mapping;
pub use probe::{Rates, measure_reads, measure_writes};
pub use reader::{Reader, Span};
pub use slow::{SlowDisk, Speed};
pub use staging::Staging;
pub use uring::Uring;
pub use volume::Volume;
pub use writer::{BLOCK_BYTES, Checksums, Extent, Stream};

use crate::base::progress::Monitor;

/// The alignment of buffers and of direct writes.
pub const PAGE_BYTES: usize = 4096;

/// How often a read or a write is repeated without gaining a byte.
const MAX_RETRIES: u32 = 16;

/// The pause before a retry. The first few are immediate, and all together take about a second.
fn back_off(retries: u32) {
    if retries > 3 {
        std::thread::sleep(std::time::Duration::from_millis((1 << (retries - 4)).min(128)));
    }
}

/// The disk to use, and where work on it is reported and cancelled.
#[derive(Clone)]
pub struct Io {
    pub disk: Arc<dyn Disk>,
    pub monitor: Monitor,
}

impl Io {
    pub fn new(disk: Arc<dyn Disk>) -> Self {
        Self { disk, monitor: Monitor::default() }
    }

    /// The same disk, cancelled separately.
    pub fn branch(&self) -> Self {
        Self { disk: self.disk.clone(), monitor: self.monitor.branch() }
    }
}

impl Default for Io {
    fn default() -> Self {
        Self::new(Arc::new(SystemDisk::default()))
    }
}
