//! A table's numbers from first to last, read ahead by a thread of their own.

use std::sync::Arc;
use std::thread::JoinHandle;

use crossbeam_channel::{Receiver, bounded};

use super::Means;
use crate::base::error::Kind;
use crate::io::Reader;
use crate::memory::spawn;
use crate::rows::{Table, whole_rows};
use crate::{Error, Result};

type Chunks<T> = Receiver<Result<Vec<T>>>;

/// Numbers are given out before their block has been compared with its checksum. So they must be
/// tested before they serve as indices, and nothing is to be trusted before `finish`.
pub struct Cursor<T> {
    table: Arc<Table>,
    ahead: Option<(Chunks<T>, JoinHandle<()>)>,
    chunk: Vec<T>,
    at: usize,
}

impl Cursor<f64> {
    /// For a table of any type.
    pub fn of_floats(means: &Means, table: &Arc<Table>) -> Result<Self> {
        let dtype = table.dtype;
        Self::start(means, table, dtype.bytes(), move |bytes| dtype.to_floats(bytes))
    }
}

impl<T: bytemuck::Pod + Send> Cursor<T> {
    pub fn new(means: &Means, table: &Arc<Table>) -> Result<Self> {
        Self::start(means, table, size_of::<T>(), bytemuck::pod_collect_to_vec)
    }

    fn start(
        means: &Means,
        table: &Arc<Table>,
        item_bytes: usize,
        convert: impl Fn(&[u8]) -> Vec<T> + Send + 'static,
    ) -> Result<Self> {
        let (sender, receiver) = bounded(2);
        // Each read wakes both threads, so a long table gets long ones even from a small budget.
        let long_bytes = (table.bytes() as usize / 64).min(2 * means.buffer_bytes()).min(2 << 20);
        let arena_bytes = (means.buffer_bytes() / 2).max(long_bytes);
        let arena_bytes = arena_bytes.min(8 * table.bytes() as usize + (1 << 14));
        let (own, mut reader) = (table.clone(), Reader::new(&means.io, arena_bytes));
        let read = move || {
            let send = |bytes: &[u8]| sender.send(Ok(convert(bytes))).or(Err(Error::cancelled()));
            let all = || own.read_range(&mut reader, 0..own.rows(), whole_rows(item_bytes, send));
            if let Err(error) = Error::catch(all) {
                let _ = sender.send(Err(error));
            }
        };
        let ahead = Some((receiver, spawn("gs-ahead", read)?));
        Ok(Self { table: table.clone(), ahead, chunk: Vec::new(), at: 0 })
    }

    fn receive(&mut self) -> Result<Option<Vec<T>>> {
        self.ahead.as_ref().expect("held until drop").0.recv().ok().transpose()
    }

    /// At least one number, without moving on.
    #[inline]
    pub fn peek(&mut self) -> Result<&[T]> {
        if self.at == self.chunk.len() {
            self.chunk = self.receive()?.ok_or_else(|| self.damaged())?;
            self.at = 0;
        }
        Ok(&self.chunk[self.at..])
    }

    /// Moves past `count` of those that `peek` gave.
    pub fn skip(&mut self, count: usize) {
        self.at += count;
    }

    #[inline]
    pub fn next(&mut self) -> Result<T> {
        let number = self.peek()?[0];
        self.at += 1;
        Ok(number)
    }

    pub fn append(&mut self, mut count: usize, out: &mut Vec<T>) -> Result<()> {
        while count > 0 {
            let some = self.peek()?;
            let taken = some.len().min(count);
            out.extend_from_slice(&some[..taken]);
            (self.at, count) = (self.at + taken, count - taken);
        }
        Ok(())
    }

    /// Reads the rest, after which all of it has been compared.
    pub fn finish(&mut self) -> Result<()> {
        while self.receive()?.is_some() {}
        Ok(())
    }

    /// The error for a number that makes no sense.
    #[cold]
    pub fn damaged(&mut self) -> Error {
        self.finish().err().unwrap_or_else(|| {
            let cause = "does not fit the rest of the graph. Import the graph again.";
            Error::new(Kind::Damaged, format!("{}: {cause}", self.table.label))
        })
    }
}

impl<T> Drop for Cursor<T> {
    fn drop(&mut self) {
        if let Some((receiver, thread)) = self.ahead.take() {
            drop(receiver);
            let _ = thread.join();
        }
    }
}
