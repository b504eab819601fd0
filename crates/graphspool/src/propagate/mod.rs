//! The sparse product `Y = norm(A) X`, out of core.
//!
//! The rows of `X` are wanted at random, so they must be in memory. `plan` picks one of three shapes:
//!
//! - `X` whole, while the edges stream past;
//! - a *slice* of `X` at a time, which is a few places of every row;
//! - *tiles*: the sums of a block of `Y`'s rows stay in memory, while a slice streams past.
//!
//! Each sum is taken in f64, in the order of its sources. So all shapes give the same bytes.

mod add;
mod adjacency;
mod cost;
mod cursor;
mod edges;
mod join;
mod nodes;
mod plan;
mod prepare;
mod product;
mod running;
mod slices;
mod sources;
mod tiles;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use memmap2::{Advice, MmapMut};

pub use adjacency::Adjacency;
pub use cost::{Cost, Outline};
pub use nodes::NodeSet;
pub use plan::Shape;
pub use prepare::{Norm, Recipe};
pub use product::{Output, Product};
pub use running::Running;
pub use slices::Input;

use crate::io::{Io, OutputFile, folder};
use crate::rows::Table;
use crate::store::{ArrayWriter, Dtype};
use crate::{Error, Result};

/// What a job may use.
#[derive(Clone)]
pub struct Means {
    pub io: Io,
    /// For temporary files. Whoever gives it removes it.
    pub folder: PathBuf,
    pub memory_bytes: u64,
    pub threads: usize,
}

impl Means {
    pub fn cancelled_by(&self, io: &Io) -> Self {
        Self { io: io.clone(), ..self.clone() }
    }

    /// The size that buffers are measured in.
    fn buffer_bytes(&self) -> usize {
        1 << (self.memory_bytes / 96).clamp(64 << 10, 4 << 20).ilog2()
    }

    /// The most that is turned from rows into slices, or back, at once.
    fn strip_bytes(&self) -> usize {
        (self.memory_bytes as usize / 20).clamp(128 << 10, 6 << 20)
    }

    /// What the buffers, the threads that write, and the allocator leave.
    fn room_bytes(&self) -> u64 {
        let buffers = (10 * self.buffer_bytes() + self.strip_bytes() + (8 << 20)) as u64;
        (self.memory_bytes / 16 * 15).saturating_sub(buffers).max(self.memory_bytes / 3)
    }

    /// Zeros that are touched at random, and go back to the kernel when they are dropped.
    fn huge_zeros(&self, bytes: usize) -> Result<MmapMut> {
        let memory = MmapMut::map_anon(bytes.max(8));
        let memory = memory.map_err(|e| Error::io(&self.folder, "get memory for it", e))?;
        let _ = memory.advise(Advice::HugePage);
        Ok(memory)
    }

    /// The same means with a folder of their own, which goes with the guard.
    fn within(&self, name: &str) -> Result<(Self, Removed)> {
        let path = self.folder.join(name);
        folder::create(&path)?;
        Ok((Self { folder: path.clone(), ..self.clone() }, Removed(self.io.clone(), path)))
    }

    fn new_list(&self, name: &str, dtype: Dtype) -> Result<List> {
        let file = OutputFile::create(&self.io, &self.folder.join(name))?;
        let writer = ArrayWriter::bare(file, dtype, self.buffer_bytes() / 2)?;
        Ok(List { writer, dtype, count: 0 })
    }
}

struct Removed(Io, PathBuf);

impl Drop for Removed {
    fn drop(&mut self) {
        let _ = folder::remove(&self.0, &self.1);
    }
}

/// Numbers that are being written to a temporary file.
struct List {
    writer: ArrayWriter,
    dtype: Dtype,
    count: u64,
}

impl List {
    #[inline]
    fn push<T: bytemuck::Pod>(&mut self, number: T) -> Result<()> {
        self.count += 1;
        self.writer.push(&[number])
    }

    #[inline]
    fn push_float(&mut self, number: f64) -> Result<()> {
        if self.dtype == Dtype::Float32 { self.push(number as f32) } else { self.push(number) }
    }

    fn finish(self, means: &Means) -> Result<Arc<Table>> {
        let folder: &Path = &means.folder;
        let array = self.writer.finish(vec![self.count])?;
        Ok(Table::stored(&means.io, (folder, ""), &array, None)?.into())
    }
}
