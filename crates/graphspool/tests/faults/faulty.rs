//! A seeded faulty disk, in front of the real back ends.
//!
//! With io_uring the faults come out of the kernel's own completion queue: a short read is a
//! shorter request, and an error is posted to the ring from a second one.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use graphspool::base::random::Random;
use graphspool::base::sync::Mutex;
use graphspool::io::{Backend, Completion, DataFile, Disk, Queue, ReadOp, SystemDisk, Uring};
use io_uring::{IoUring, opcode, types};

/// How many errors went through a real ring.
pub static POSTED: AtomicU64 = AtomicU64::new(0);

/// The chance of each fault in one operation.
#[derive(Clone, Copy, Debug, Default)]
pub struct Faults {
    pub short: f64,
    pub interrupted: f64,
    pub again: f64,
    pub late: f64,
    pub failed: f64,
    /// In whatever is written or read: cold rows, sweeps, packs and records.
    pub flipped: f64,
    /// The bytes that can be written before the disk is full.
    pub room_bytes: Option<u64>,
}

struct Dice {
    faults: Faults,
    random: Mutex<Random>,
}

impl Dice {
    fn hits(&self, chance: f64) -> bool {
        self.random.lock().fraction() < chance
    }

    fn below(&self, bound: usize) -> usize {
        self.random.lock().below(bound as u64) as usize
    }

    fn errno(&self) -> Option<i32> {
        let Faults { interrupted, again, failed, .. } = self.faults;
        let chances = [(interrupted, libc::EINTR), (again, libc::EAGAIN), (failed, libc::EIO)];
        chances.into_iter().find(|&(chance, _)| self.hits(chance)).map(|(_, errno)| errno)
    }

    fn flip(&self, bytes: &mut [u8]) {
        if !bytes.is_empty() && self.hits(self.faults.flipped) {
            bytes[self.below(bytes.len())] ^= 1 << self.below(8);
        }
    }
}

pub struct FaultyDisk {
    backend: Backend,
    dice: Arc<Dice>,
    written_bytes: AtomicU64,
}

impl FaultyDisk {
    pub fn new(backend: Backend, faults: Faults, seed: u64) -> Arc<Self> {
        let dice = Arc::new(Dice { faults, random: Random::new(&[seed]).into() });
        Arc::new(Self { backend, dice, written_bytes: 0.into() })
    }

    /// It only skips the syncs, which would take most of a test's time.
    pub fn healthy() -> Arc<Self> {
        Self::new(Backend::Auto, Faults::default(), 0)
    }
}

/// A ring that can post results to others. `None` before Linux 5.18, or in a sandbox.
pub fn poster() -> Option<IoUring> {
    let (ring, mut probe) = (IoUring::new(2).ok()?, io_uring::Probe::new());
    ring.submitter().register_probe(&mut probe).ok()?;
    probe.is_supported(opcode::MsgRingData::CODE).then_some(ring)
}

impl Disk for FaultyDisk {
    fn direct(&self) -> bool {
        SystemDisk(self.backend).direct()
    }

    fn queue(&self, file: &DataFile) -> Box<dyn Queue> {
        let (inner, poster): (Box<dyn Queue>, _) = match (self.backend == Backend::Auto)
            .then(|| Uring::new().ok().zip(poster()))
            .flatten()
        {
            Some((ring, poster)) => {
                let target = ring.as_raw_fd();
                (Box::new(ring), Some((poster, target)))
            }
            None => (SystemDisk(self.backend).queue(file), None),
        };
        let (dice, (flights, done)) = (self.dice.clone(), Default::default());
        Box::new(FaultyQueue { inner, poster, dice, flights, done })
    }

    fn write(&self, file: &File, bytes: &[u8], offset: u64) -> io::Result<usize> {
        let dice = &self.dice;
        if let Some(errno) = dice.errno() {
            return Err(io::Error::from_raw_os_error(errno));
        }
        let total = self.written_bytes.fetch_add(bytes.len() as u64, Relaxed) + bytes.len() as u64;
        if dice.faults.room_bytes.is_some_and(|room| total > room) {
            return Err(io::Error::from_raw_os_error(libc::ENOSPC));
        }
        let count =
            if dice.hits(dice.faults.short) { dice.below(bytes.len()) } else { bytes.len() };
        let mut copy = bytes[..count].to_vec();
        dice.flip(&mut copy);
        file.write_at(if copy == bytes[..count] { &bytes[..count] } else { &copy }, offset)
    }

    fn sync(&self, _: &File) -> io::Result<()> {
        let fails = self.dice.hits(self.dice.faults.failed);
        if fails { Err(io::Error::from_raw_os_error(libc::EIO)) } else { Ok(()) }
    }
}

struct Flight {
    into: usize,
    /// What is reported, if that is less than was read.
    most_bytes: usize,
    due: Instant,
}

struct FaultyQueue {
    inner: Box<dyn Queue>,
    poster: Option<(IoUring, RawFd)>,
    dice: Arc<Dice>,
    flights: HashMap<u64, Flight>,
    done: Vec<Completion>,
}

impl FaultyQueue {
    fn fail(&mut self, tag: u64, errno: i32) {
        let Some((ring, target)) = &mut self.poster else {
            return self
                .done
                .push(Completion { tag, result: Err(io::Error::from_raw_os_error(errno)) });
        };
        let message = opcode::MsgRingData::new(types::Fd(*target), -errno, tag, None).build();
        // SAFETY: a message refers to no memory.
        unsafe { ring.submission().push(&message) }.unwrap();
        ring.submit_and_wait(1).unwrap();
        assert_eq!(ring.completion().next().unwrap().result(), 0);
        POSTED.fetch_add(1, Relaxed);
    }
}

impl Queue for FaultyQueue {
    fn depth(&self) -> usize {
        self.inner.depth()
    }

    unsafe fn submit(&mut self, mut op: ReadOp) {
        let (dice, alignment) = (self.dice.clone(), op.file.alignment());
        assert!([op.offset as usize, op.bytes, op.into.addr()].iter().all(|n| n % alignment == 0));
        // SAFETY: the memory is the queue's until it returns the tag. What is not read is rubbish.
        unsafe { op.into.write_bytes(0xAB, op.bytes) };
        let most_bytes = if dice.hits(dice.faults.short) { dice.below(op.bytes) } else { op.bytes };
        op.bytes = most_bytes.max(1).next_multiple_of(alignment);
        let delay_us = if dice.hits(dice.faults.late) { dice.below(1000) } else { 0 };
        let due = Instant::now() + Duration::from_micros(delay_us as u64);
        let flight = Flight { into: op.into.expose_provenance(), most_bytes, due };
        assert!(
            self.flights.insert(op.tag, flight).is_none() && self.flights.len() <= self.depth()
        );
        match dice.errno() {
            Some(errno) => self.fail(op.tag, errno),
            // SAFETY: the caller's promise lasts until this queue returns the tag, which is later.
            None => unsafe { self.inner.submit(op) },
        }
    }

    fn wait(&mut self, _: usize, timeout: Duration, out: &mut Vec<Completion>) -> io::Result<()> {
        let pause = if self.done.is_empty() { timeout } else { Duration::from_micros(50) };
        self.inner.wait(1, pause, &mut self.done)?;
        let (now, first) = (Instant::now(), out.len());
        let due = self.done.extract_if(.., |done| self.flights[&done.tag].due <= now);
        for mut done in due.collect::<Vec<_>>() {
            let flight = self.flights.remove(&done.tag).unwrap();
            if let Ok(count) = &mut done.result {
                *count = flight.most_bytes.min(*count);
                let into = std::ptr::with_exposed_provenance_mut(flight.into);
                // SAFETY: the read has ended, and its memory has not been handed back yet.
                let bytes = unsafe { std::slice::from_raw_parts_mut(into, *count) };
                self.dice.flip(bytes);
            }
            out.insert(first + self.dice.below(out.len() - first + 1), done);
        }
        Ok(())
    }

    fn name(&self) -> &'static str {
        self.inner.name()
    }
}
