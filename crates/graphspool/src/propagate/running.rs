//! A product on a thread of its own, for a caller that makes its input or uses its rows meanwhile.

use std::thread::JoinHandle;

use crossbeam_channel::{Receiver, RecvTimeoutError, SendTimeoutError, Sender, bounded};

use super::{Input, Means, Product};
use crate::base::progress::TICK;
use crate::io::Io;
use crate::memory::spawn;
use crate::store::Dtype;
use crate::{Error, Result};

/// No method waits for longer than a tick, so that the caller can show progress and be interrupted.
pub struct Running {
    pub io: Io,
    feed: Option<Sender<Vec<u8>>>,
    results: Option<Receiver<Result<Vec<u8>>>>,
    thread: Option<JoinHandle<()>>,
    /// Rows that have come, and how many of their bytes have been given out.
    rows: (Vec<u8>, usize),
}

impl Running {
    /// An input, and the way to feed it that `start` takes.
    pub fn fed_input(dtype: Dtype, width: usize) -> (Input, Sender<Vec<u8>>) {
        let (feed, chunks) = bounded(1);
        (Input::Fed { dtype, width, chunks }, feed)
    }

    /// `product` is made on the new thread, where that may take long.
    pub fn start(
        means: Means,
        feed: Option<Sender<Vec<u8>>>,
        product: impl FnOnce(&Means) -> Result<Product> + Send + 'static,
    ) -> Result<Self> {
        // Enough for the product to go on while the caller works on a chunk.
        let (io, (sender, results)) = (means.io.clone(), bounded(8));
        let piece_bytes = means.buffer_bytes() / 8;
        let run = move || {
            let send = |rows: &[u8]| sender.send(Ok(rows.into())).or(Err(Error::cancelled()));
            let mut sink = |rows: &[u8]| rows.chunks(piece_bytes).try_for_each(send);
            if let Err(error) = Error::catch(|| product(&means)?.run(&means, &mut sink)) {
                let _ = sender.send(Err(error));
            }
        };
        let thread = Some(spawn("gs-product", run)?);
        Ok(Self { io, feed, results: Some(results), thread, rows: Default::default() })
    }

    /// Takes whole rows of the input out of `rows`, if there is room for them.
    pub fn feed(&mut self, rows: &mut Option<Vec<u8>>) -> Result<()> {
        let feed = self.feed.as_ref().expect("its input is fed");
        match feed.send_timeout(rows.take().unwrap_or_default(), TICK) {
            Ok(()) => {}
            Err(SendTimeoutError::Timeout(kept)) => *rows = Some(kept),
            // It has failed, or it has no use for them.
            Err(SendTimeoutError::Disconnected(kept)) => {
                *rows = (!self.receive()?).then_some(kept);
            }
        }
        Ok(())
    }

    /// Fills the start of `out` with the next bytes of the result, and moves past those.
    pub fn read(&mut self, out: &mut &mut [u8]) -> Result<()> {
        if self.rows.1 == self.rows.0.len() && !out.is_empty() {
            assert!(!self.receive()?, "no more is read than the product has");
        }
        let rows = &self.rows.0[self.rows.1..];
        let count = rows.len().min(out.len());
        out.split_off_mut(..count).expect("within").copy_from_slice(&rows[..count]);
        self.rows.1 += count;
        Ok(())
    }

    /// Whether the product has ended well. Only then are its rows to be trusted.
    pub fn receive(&mut self) -> Result<bool> {
        match self.results.as_ref().expect("held until drop").recv_timeout(TICK) {
            Ok(rows) => self.rows = (rows?, 0),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return Ok(true),
        }
        Ok(false)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.io.monitor.cancel();
        (self.feed, self.results) = (None, None);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
