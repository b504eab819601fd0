//! Many reads in flight, delivered in order: alignment, short reads, retries and cancellation.

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::sync::Arc;
use std::time::{Duration, Instant};

use memmap2::{Advice, MmapOptions, MmapRaw};

use super::{Completion, DataFile, Io, MAX_RETRIES, PAGE_BYTES, Queue, ReadOp, back_off};
use crate::base::error::fail;
use crate::base::progress::TICK;
use crate::{Error, Result};

/// How long abandoned reads may take before their memory is leaked in place of being freed.
const SETTLE: Duration = Duration::from_millis(700);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span {
    pub offset: u64,
    pub bytes: usize,
}

/// A span widened to the file's alignment, and its place in the arena.
struct Pending {
    span: Span,
    start: u64,
    at: usize,
    bytes: usize,
    filled: usize,
    retries: u32,
}

impl Pending {
    fn lead(&self) -> usize {
        (self.span.offset - self.start) as usize
    }

    fn is_done(&self) -> bool {
        self.filled >= self.lead() + self.span.bytes
    }
}

/// The queue, and the ring of memory that its reads land in. It keeps no file open between reads,
/// since NFS could not remove that file's folder.
struct Lane {
    queue: Box<dyn Queue>,
    arena: MmapRaw,
    direct: bool,
    pending: VecDeque<Pending>,
    first_tag: u64,
    in_flight: usize,
    results: Vec<Completion>,
}

pub struct Reader {
    io: Io,
    arena_bytes: usize,
    lane: Option<Lane>,
    pub reads: u64,
    pub bytes_read: u64,
}

impl Reader {
    pub const ARENA_BYTES: usize = 8 << 20;

    pub fn new(io: &Io, arena_bytes: usize) -> Self {
        Self { io: io.clone(), arena_bytes, lane: None, reads: 0, bytes_read: 0 }
    }

    pub fn io(&self) -> &Io {
        &self.io
    }

    /// Reports to, and is cancelled by, another caller from now on.
    pub fn serve(&mut self, io: &Io) {
        self.io = io.clone();
    }

    /// Keeps at least this much in flight from now on.
    pub fn widen(&mut self, arena_bytes: usize) {
        self.arena_bytes = self.arena_bytes.max(arena_bytes);
    }

    /// The longest span that leaves room for enough others in flight.
    pub fn max_span_bytes(&self) -> usize {
        (self.arena_bytes / 8).max(PAGE_BYTES)
    }

    /// The back end that made the latest read.
    pub fn backend(&self) -> Option<&'static str> {
        self.lane.as_ref().map(|lane| lane.queue.name())
    }

    /// Reads one stretch of any length, in pieces.
    pub fn read_range(
        &mut self,
        file: &Arc<DataFile>,
        range: std::ops::Range<u64>,
        mut sink: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let (step, end) = (self.max_span_bytes(), range.end);
        let span = |offset| Span { offset, bytes: step.min((end - offset) as usize) };
        self.read(file, range.step_by(step).map(span), |_, bytes| sink(bytes))
    }

    pub fn read_into(&mut self, file: &Arc<DataFile>, offset: u64, out: &mut [u8]) -> Result<()> {
        let mut at = 0;
        self.read_range(file, offset..offset + out.len() as u64, |bytes| {
            out[at..at + bytes.len()].copy_from_slice(bytes);
            at += bytes.len();
            Ok(())
        })
    }

    /// Gives `sink` the bytes of each span, in the order of `spans`. No span may be empty.
    pub fn read(
        &mut self,
        file: &Arc<DataFile>,
        spans: impl Iterator<Item = Span>,
        mut sink: impl FnMut(Span, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut spans = spans.peekable();
        while let Some(first) = spans.peek() {
            // A span that outgrows the arena ends a round, and the next has a larger one.
            self.arena_bytes = self.arena_bytes.max(first.bytes + 2 * PAGE_BYTES);
            let mut lane = self.take_lane(file)?;
            let result = self.run(&mut lane, file, &mut spans, &mut sink);
            self.lane = result.is_ok().then_some(lane);
            result?;
        }
        Ok(())
    }

    fn take_lane(&mut self, file: &Arc<DataFile>) -> Result<Lane> {
        let fits =
            |lane: &Lane| lane.direct == file.is_direct() && lane.arena.len() >= self.arena_bytes;
        if let Some(lane) = self.lane.take().filter(fits) {
            return Ok(lane);
        }
        let arena = MmapOptions::new().len(self.arena_bytes).map_anon();
        let arena = arena.map_err(|e| Error::io(file.path(), "get memory to read it", e))?;
        let _ = arena.advise(Advice::HugePage);
        // After a fork, copy-on-write would part a page from the read that is filling it.
        let _ = arena.advise(Advice::DontFork);
        Ok(Lane {
            queue: self.io.disk.queue(file),
            arena: arena.into(),
            direct: file.is_direct(),
            pending: VecDeque::new(),
            first_tag: 0,
            in_flight: 0,
            results: Vec::new(),
        })
    }

    fn run(
        &mut self,
        lane: &mut Lane,
        file: &Arc<DataFile>,
        spans: &mut std::iter::Peekable<impl Iterator<Item = Span>>,
        sink: &mut impl FnMut(Span, &[u8]) -> Result<()>,
    ) -> Result<()> {
        // Since the first tick without a result.
        let mut watch = None;
        loop {
            self.io.monitor.check()?;
            while let Some(bytes) = spans.peek().and_then(|&span| lane.try_start(file, span)) {
                spans.next();
                self.reads += 1;
                self.bytes_read += bytes as u64;
            }
            let Some(oldest) = lane.pending.front().map(|pending| pending.span.offset) else {
                return Ok(());
            };
            if lane.reap(file)? > 0 {
                watch = None;
            } else {
                let what = || format!("the read of {} at offset {oldest}", file.path().display());
                watch.get_or_insert_with(|| self.io.monitor.watch(what()));
            }
            while let Some(done) = lane.pending.front().filter(|pending| pending.is_done()) {
                // SAFETY: the range is inside the arena, and its read has completed.
                let bytes = unsafe {
                    let start = lane.arena.as_ptr().add(done.at + done.lead());
                    std::slice::from_raw_parts(start, done.span.bytes)
                };
                sink(done.span, bytes)?;
                lane.pending.pop_front();
                lane.first_tag += 1;
            }
        }
    }
}

impl Lane {
    /// Submits the span if the queue and the arena have room, and returns its widened length.
    fn try_start(&mut self, file: &Arc<DataFile>, span: Span) -> Option<usize> {
        if self.in_flight >= self.queue.depth() {
            return None;
        }
        let alignment = file.alignment();
        let start = span.offset - span.offset % alignment as u64;
        let bytes = ((span.offset - start) as usize + span.bytes).next_multiple_of(alignment);
        let at = match (self.pending.front(), self.pending.back()) {
            (Some(oldest), Some(newest)) => {
                let end = newest.at + newest.bytes;
                if newest.at < oldest.at {
                    (end + bytes <= oldest.at).then_some(end)
                } else if end + bytes <= self.arena.len() {
                    Some(end)
                } else {
                    (bytes <= oldest.at).then_some(0)
                }
            }
            _ => (bytes <= self.arena.len()).then_some(0),
        }?;
        self.pending.push_back(Pending { span, start, at, bytes, filled: 0, retries: 0 });
        self.submit(file, self.pending.len() - 1);
        Some(bytes)
    }

    fn submit(&mut self, file: &Arc<DataFile>, index: usize) {
        let pending = &self.pending[index];
        self.in_flight += 1;
        // SAFETY: the range is inside the arena and belongs to this read alone until it is
        // delivered; `drop` keeps the arena alive while any read is in flight.
        unsafe {
            self.queue.submit(ReadOp {
                file: file.clone(),
                offset: pending.start + pending.filled as u64,
                into: self.arena.as_mut_ptr().add(pending.at + pending.filled),
                bytes: pending.bytes - pending.filled,
                tag: self.first_tag + index as u64,
            });
        }
    }

    /// Waits a tick at most, repeats what fell short, and returns how many results came.
    fn reap(&mut self, file: &Arc<DataFile>) -> Result<usize> {
        // Waking for several small reads at a time saves system calls.
        let wanted = (self.in_flight / 4).max(1);
        let mut results = std::mem::take(&mut self.results);
        let waited = self.queue.wait(wanted, TICK, &mut results);
        let count = results.len();
        self.in_flight -= count;
        waited.map_err(|e| Error::io(file.path(), "read it", e))?;
        for Completion { tag, result } in results.drain(..) {
            let index = (tag - self.first_tag) as usize;
            self.absorb(file, index, result)?;
            if !self.pending[index].is_done() {
                self.submit(file, index);
            }
        }
        self.results = results;
        Ok(count)
    }

    fn absorb(
        &mut self,
        file: &DataFile,
        index: usize,
        result: std::io::Result<usize>,
    ) -> Result<()> {
        let pending = &mut self.pending[index];
        let before = pending.filled;
        let cause = match result {
            Ok(bytes) => {
                pending.filled += bytes;
                if pending.is_done() {
                    return Ok(());
                }
                pending.filled -= pending.filled % file.alignment();
                let (size, end) =
                    (file.stamp()?.bytes, pending.span.offset + pending.span.bytes as u64);
                if size < end {
                    fail!(
                        Damaged,
                        "{}: the file is truncated: it ends at byte {size}, and data was expected \
                         up to {end}. Restore it from its source.",
                        file.path().display()
                    );
                }
                ErrorKind::UnexpectedEof.into()
            }
            Err(error) => error,
        };
        pending.retries = if pending.filled > before { 0 } else { pending.retries + 1 };
        let passing = [ErrorKind::Interrupted, ErrorKind::WouldBlock, ErrorKind::UnexpectedEof];
        if !passing.contains(&cause.kind()) || pending.retries > MAX_RETRIES {
            let action = format!("read at offset {}", pending.span.offset);
            return Err(Error::io(file.path(), &action, cause));
        }
        back_off(pending.retries);
        Ok(())
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        let deadline = Instant::now() + SETTLE;
        while self.in_flight > 0 && Instant::now() < deadline {
            self.results.clear();
            let waited = self.queue.wait(self.in_flight, TICK, &mut self.results);
            self.in_flight -= self.results.len();
            if waited.is_err() {
                break;
            }
        }
        if self.in_flight > 0 {
            // The kernel may still write to the arena, so it is never unmapped.
            let spare = MmapOptions::new().len(1).map_anon().expect("a page of address space");
            std::mem::forget(std::mem::replace(&mut self.arena, spare.into()));
        }
    }
}
