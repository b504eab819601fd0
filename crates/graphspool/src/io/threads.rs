//! Reads through threads that call `pread`.

use std::io;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, bounded};

use super::{Completion, Queue, ReadOp};

const MAX_THREADS: usize = 32;
/// Several reads wait for each thread, so that it need not sleep between two of them.
const DEPTH: usize = 8 * MAX_THREADS;

pub struct Threads {
    ops: (Sender<ReadOp>, Receiver<ReadOp>),
    results: (Sender<Completion>, Receiver<Completion>),
    threads: usize,
    in_flight: usize,
}

impl Threads {
    pub fn new() -> Self {
        Self { ops: bounded(DEPTH), results: bounded(DEPTH), threads: 0, in_flight: 0 }
    }

    /// The thread ends when the queue is dropped.
    fn spawn(&mut self) -> io::Result<()> {
        let (ops, results) = (self.ops.1.clone(), self.results.0.clone());
        let builder = std::thread::Builder::new().name("gs-pread".into()).stack_size(64 << 10);
        builder.spawn(move || {
            for op in ops {
                // SAFETY: `submit` lends this memory to the queue until the result is taken.
                let into = unsafe { std::slice::from_raw_parts_mut(op.into, op.bytes) };
                let result = op.file.handle().read_at(into, op.offset);
                // Whoever has the result may count on the file closing when they drop it.
                drop(op.file);
                if results.send(Completion { tag: op.tag, result }).is_err() {
                    break;
                }
            }
        })?;
        self.threads += 1;
        Ok(())
    }
}

impl Queue for Threads {
    fn depth(&self) -> usize {
        DEPTH
    }

    unsafe fn submit(&mut self, op: ReadOp) {
        self.in_flight += 1;
        self.ops.0.send(op).expect("the queue holds a receiver");
    }

    fn wait(&mut self, _: usize, timeout: Duration, out: &mut Vec<Completion>) -> io::Result<()> {
        while self.threads < self.in_flight.min(MAX_THREADS) {
            match self.spawn() {
                Err(error) if self.threads == 0 => return Err(error),
                Err(_) => break,
                Ok(()) => {}
            }
        }
        let before = out.len();
        out.extend(self.results.1.recv_timeout(timeout));
        out.extend(self.results.1.try_iter());
        self.in_flight -= out.len() - before;
        Ok(())
    }

    fn name(&self) -> &'static str {
        "pread"
    }
}
