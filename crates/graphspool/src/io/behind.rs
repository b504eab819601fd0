//! Threads that write while their caller computes. A disk is also faster with several writes.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;

use crossbeam_channel::{Receiver, Sender, bounded};
use memmap2::MmapMut;

use super::PAGE_BYTES;
use super::file::Handles;
use crate::{Error, Result};

const THREADS: usize = 4;
const BUFFERS: usize = 2 * THREADS;
const BUFFER_BYTES: usize = 512 << 10;

/// How many files of a process may have threads and buffers, which no budget counts.
const MAX_FILES: usize = 6;
static FILES: AtomicUsize = AtomicUsize::new(0);

struct Write {
    buffer: MmapMut,
    bytes: std::ops::Range<usize>,
    offset: u64,
}

pub struct Behind {
    writes: Option<Sender<Write>>,
    idle: (Sender<MmapMut>, Receiver<MmapMut>),
    failure: Arc<OnceLock<Error>>,
    threads: Vec<JoinHandle<()>>,
}

impl Behind {
    /// `None` without the threads or the memory, which only cost speed.
    pub fn new(handles: &Arc<Handles>) -> Option<Self> {
        FILES
            .fetch_update(Relaxed, Relaxed, |files| (files < MAX_FILES).then_some(files + 1))
            .ok()?;
        let (writes, queue) = bounded::<Write>(BUFFERS);
        let (failure, threads) = Default::default();
        let mut behind = Self { writes: Some(writes), idle: bounded(BUFFERS), failure, threads };
        for _ in 0..BUFFERS {
            behind.idle.0.send(MmapMut::map_anon(BUFFER_BYTES).ok()?).ok()?;
        }
        for _ in 0..THREADS {
            let (queue, idle) = (queue.clone(), behind.idle.0.clone());
            let (handles, failure) = (handles.clone(), behind.failure.clone());
            let run = move || {
                for Write { buffer, bytes, offset } in queue {
                    if let Err(error) = Error::catch(|| handles.write(&buffer[bytes], offset)) {
                        let _ = failure.set(error);
                    }
                    let _ = idle.send(buffer);
                }
            };
            let builder = std::thread::Builder::new().name("gs-write".into());
            behind.threads.push(builder.spawn(run).ok()?);
        }
        Some(behind)
    }

    /// Copies the bytes and returns. An earlier write's failure is reported here or by `settle`.
    pub fn write(&mut self, mut bytes: &[u8], mut offset: u64) -> Result<()> {
        while !bytes.is_empty() {
            let (mut buffer, start) = (self.take(), offset as usize % PAGE_BYTES);
            let part = bytes.split_off(..bytes.len().min(BUFFER_BYTES - start)).expect("within");
            buffer[start..][..part.len()].copy_from_slice(part);
            let write = Write { buffer, bytes: start..start + part.len(), offset };
            self.writes.as_ref().expect("held until drop").send(write).expect("threads wait");
            offset += part.len() as u64;
        }
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    /// Waits for every write.
    pub fn settle(&mut self) -> Result<()> {
        let all: Vec<MmapMut> = (0..BUFFERS).map(|_| self.take()).collect();
        all.into_iter().for_each(|buffer| self.idle.0.send(buffer).expect("it has room"));
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    fn take(&self) -> MmapMut {
        self.idle.1.recv().expect("a sender is held")
    }
}

impl Drop for Behind {
    fn drop(&mut self) {
        FILES.fetch_sub(1, Relaxed);
        self.writes = None;
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}
