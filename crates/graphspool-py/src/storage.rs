//! Copies of rows in memory that Python owns.
//!
//! torch frees a storage's memory when it moves it, as `share_memory_()` does, and holds the GIL
//! then. So an address is asked for and used without letting go of the GIL, and is never kept.

use graphspool::Error;
use graphspool::memory::{Pool, spawn_scoped};
use graphspool::rows::gather;
use numpy::{PyArray1, PyReadonlyArray1};
use pyo3::prelude::*;

use crate::convert::{lend, raise};

/// Less than this is copied before another thread has started.
const THREAD_BYTES: usize = 2 << 20;

/// In bytes: where row 0 starts, the step between rows, and the length of the pieces of a row.
type Layout = (usize, usize, usize);

/// Gives out buffers that come back to it with their last view.
#[pyclass(frozen, module = "graphspool._core")]
pub struct Copier {
    pool: Pool,
    threads: usize,
}

#[pymethods]
impl Copier {
    #[new]
    fn new(threads: usize, kept_bytes: u64) -> Self {
        let pool = Pool::default();
        pool.set_limit(kept_bytes);
        Self { pool, threads: threads.max(1) }
    }

    /// Bytes with any contents.
    fn buffer<'py>(&self, py: Python<'py>, bytes: usize) -> PyResult<Bound<'py, PyArray1<u8>>> {
        lend(py, self.pool.take(bytes).map_err(raise)?)
    }

    /// `rows` of a `torch.UntypedStorage` on the CPU, or `None` if they do not lie within it.
    /// `pieces` are the offsets within a row.
    fn take<'py>(
        &self,
        storage: &Bound<'py, PyAny>,
        layout: Layout,
        pieces: Vec<usize>,
        rows: PyReadonlyArray1<i64>,
    ) -> PyResult<Option<Bound<'py, PyArray1<u8>>>> {
        let rows: &[u64] = bytemuck::cast_slice(rows.as_slice()?);
        let (start, step, piece) = layout;
        let width = pieces.len() * piece;
        let mut out = self.pool.take(rows.len() * width).map_err(raise)?;
        let (Some(&last), Some(&farthest), 1..) = (rows.iter().max(), pieces.iter().max(), width)
        else {
            return lend(storage.py(), out).map(Some);
        };
        let end = (last as usize).saturating_mul(step).saturating_add(start + farthest + piece);
        let len: usize = storage.call_method0("nbytes")?.extract()?;
        let address: usize = storage.call_method0("data_ptr")?.extract()?;
        if end > len || address == 0 {
            return Ok(None);
        }
        // SAFETY: the storage has just said where its bytes are, and the GIL is held to the end.
        let memory = &unsafe { std::slice::from_raw_parts(address as *const u8, len) }[start..];
        let copy = |(out, rows): (&mut [u8], &[u64])| {
            if pieces == [0] && step == width {
                return gather(out, width, rows, memory, &[], None);
            }
            for (out, &row) in out.chunks_exact_mut(width).zip(rows) {
                let row = &memory[row as usize * step..];
                // A constant size turns each copy into one move.
                match piece {
                    4 => join(out, row, &pieces, 4),
                    8 => join(out, row, &pieces, 8),
                    _ => join(out, row, &pieces, piece),
                }
            }
        };
        let share = rows.len().div_ceil((out.len() / THREAD_BYTES).clamp(1, self.threads));
        let copy_all = || {
            std::thread::scope(|scope| {
                let mut shares = out.chunks_mut(share * width).zip(rows.chunks(share));
                let own = shares.next().expect("there are rows");
                for other in shares {
                    spawn_scoped(scope, "gs-work", move || copy(other))?;
                }
                copy(own);
                Ok(())
            })
        };
        Error::catch(copy_all).map_err(raise)?;
        lend(storage.py(), out).map(Some)
    }
}

#[inline(always)]
fn join(out: &mut [u8], row: &[u8], pieces: &[usize], piece: usize) {
    for (out, &at) in out.chunks_exact_mut(piece).zip(pieces) {
        out.copy_from_slice(&row[at..at + piece]);
    }
}

/// Of `bytes`, going on from the checksum of those before them.
#[pyfunction]
pub fn checksum(bytes: PyReadonlyArray1<u8>, before: u64) -> PyResult<u64> {
    Ok(xxhash_rust::xxh3::xxh3_64_with_seed(bytes.as_slice()?, before))
}
