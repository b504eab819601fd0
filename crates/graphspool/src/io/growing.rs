//! Memory that is filled from its start, while other threads read what is there already.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};

use memmap2::{Advice, MmapOptions, MmapRaw};

use crate::base::sync::Mutex;

pub struct GrowingBytes {
    memory: MmapRaw,
    filled_bytes: AtomicUsize,
    appending: Mutex<()>,
}

impl GrowingBytes {
    /// It takes memory only as it is filled.
    pub fn new(most_bytes: usize) -> std::io::Result<Self> {
        let memory = MmapOptions::new().len(most_bytes).no_reserve_swap().map_anon()?;
        let _ = memory.advise(Advice::HugePage);
        let (filled_bytes, appending) = Default::default();
        Ok(Self { memory: memory.into(), filled_bytes, appending })
    }

    pub fn append(&self, bytes: &[u8]) {
        let _appending = self.appending.lock();
        let start = self.filled_bytes.load(Acquire);
        assert!(bytes.len() <= self.memory.len() - start, "no more is added than was planned");
        // SAFETY: the range is inside the mapping, and past all that readers have been given.
        unsafe { self.memory.as_mut_ptr().add(start).copy_from(bytes.as_ptr(), bytes.len()) };
        self.filled_bytes.store(start + bytes.len(), Release);
    }
}

impl AsRef<[u8]> for GrowingBytes {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: what has been filled is never written again.
        unsafe { std::slice::from_raw_parts(self.memory.as_ptr(), self.filled_bytes.load(Acquire)) }
    }
}
