//! Batch buffers. Page faults on fresh memory cost more than the copy that fills it, so a
//! buffer comes back here once its last view is gone.

use std::sync::{Arc, Weak};

use bytemuck::Pod;
use memmap2::{Advice, MmapMut, MmapOptions};

use crate::Result;
use crate::base::error::{fail, show_bytes};
use crate::base::sync::Mutex;

/// The allocator recycles anything smaller by itself.
const SMALL_BYTES: usize = 64 << 10;
const HUGE_PAGES_FROM_BYTES: usize = 16 << 20;

struct Block {
    map: MmapMut,
    /// The most that was ever asked of it. The rest is address space only.
    touched: usize,
}

#[derive(Default)]
struct State {
    idle: Vec<Block>,
    lent_bytes: usize,
    limit_bytes: usize,
}

impl State {
    fn idle_bytes(&self) -> usize {
        self.idle.iter().map(|block| block.touched).sum()
    }

    fn best_fit(&self, bytes: usize) -> Option<usize> {
        let fits = |block: &Block| bytes <= block.map.len() && block.touched <= 2 * bytes;
        let candidates = self.idle.iter().enumerate().filter(|(_, block)| fits(block));
        candidates.min_by_key(|(_, block)| block.touched.abs_diff(bytes)).map(|(at, _)| at)
    }

    /// Frees the longest idle blocks until at most `bytes` are idle.
    fn trim(&mut self, bytes: usize) {
        while self.idle_bytes() > bytes {
            self.idle.remove(0);
        }
    }
}

#[derive(Clone, Default)]
pub struct Pool(Arc<Mutex<State>>);

impl Pool {
    /// How much the pool aims to hold, lent and idle. It never refuses on that account: a user
    /// who keeps batches gets more buffers.
    pub fn set_limit(&self, bytes: u64) {
        let mut state = self.0.lock();
        state.limit_bytes = bytes as usize;
        state.trim(bytes as usize);
    }

    /// What it has allocated, up to its limit. The rest belongs to users who keep batches.
    pub fn held_bytes(&self) -> u64 {
        let state = self.0.lock();
        (state.lent_bytes + state.idle_bytes()).min(state.limit_bytes) as u64
    }

    /// Whether `take(bytes)` would stay within the limit.
    pub fn has_room(&self, bytes: usize) -> bool {
        let state = self.0.lock();
        bytes < SMALL_BYTES
            || state.best_fit(bytes).is_some()
            || state.lent_bytes + bytes <= state.limit_bytes
    }

    /// A buffer with any contents.
    pub fn take(&self, bytes: usize) -> Result<Buffer> {
        if bytes < SMALL_BYTES {
            let memory = Memory::Small(vec![0; bytes.div_ceil(16)]);
            return Ok(Buffer { memory, bytes });
        }
        let mut state = self.0.lock();
        let mut block = match state.best_fit(bytes) {
            Some(at) => state.idle.remove(at),
            None => {
                let room = state.limit_bytes.saturating_sub(state.lent_bytes + bytes);
                state.trim(room);
                // Spare address space lets the next, slightly larger, batch reuse the block.
                let map = MmapOptions::new().len(bytes.saturating_add(bytes / 2)).map_anon();
                let Ok(map) = map else {
                    let size = show_bytes(bytes as u64);
                    fail!(Budget, "no memory for {size} of rows. Ask for fewer at a time.");
                };
                if bytes >= HUGE_PAGES_FROM_BYTES {
                    let _ = map.advise(Advice::HugePage);
                }
                Block { map, touched: 0 }
            }
        };
        block.touched = block.touched.max(bytes);
        state.lent_bytes += block.touched;
        let home = Arc::downgrade(&self.0);
        Ok(Buffer { memory: Memory::Lent { block: Some(block), home, pid: pid() }, bytes })
    }
}

fn pid() -> u32 {
    std::process::id()
}

enum Memory {
    Small(Vec<u128>),
    Lent { block: Option<Block>, home: Weak<Mutex<State>>, pid: u32 },
}

/// Bytes aligned for any number.
pub struct Buffer {
    memory: Memory,
    bytes: usize,
}

impl Buffer {
    pub fn cast<T: Pod>(&self) -> &[T] {
        bytemuck::cast_slice(self)
    }

    pub fn cast_mut<T: Pod>(&mut self) -> &mut [T] {
        bytemuck::cast_slice_mut(self)
    }
}

impl std::ops::Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &self.memory {
            Memory::Small(words) => &bytemuck::cast_slice(words)[..self.bytes],
            Memory::Lent { block, .. } => {
                &block.as_ref().expect("held until drop").map[..self.bytes]
            }
        }
    }
}

impl std::ops::DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        match &mut self.memory {
            Memory::Small(words) => &mut bytemuck::cast_slice_mut(words)[..self.bytes],
            Memory::Lent { block, .. } => {
                &mut block.as_mut().expect("held until drop").map[..self.bytes]
            }
        }
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // In a forked child the pool's lock may be held by a thread that no longer exists.
        if let Memory::Lent { block, home, pid: owner } = &mut self.memory
            && *owner == pid()
            && let (Some(block), Some(home)) = (block.take(), home.upgrade())
        {
            let mut state = home.lock();
            state.lent_bytes -= block.touched;
            state.idle.push(block);
            // Half the limit stays even when users hold more than all of it, or someone who
            // always keeps two batches would pay for fresh memory every time.
            let room =
                state.limit_bytes.saturating_sub(state.lent_bytes).max(state.limit_bytes / 2);
            state.trim(room);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buffer_is_reused_only_after_it_is_dropped() {
        let pool = Pool::default();
        pool.set_limit(4 << 20);
        let mut first = pool.take(1 << 20).unwrap();
        first.fill(7);
        let second = pool.take(1 << 20).unwrap();
        assert_eq!(second[0], 0);
        drop(first);
        assert_eq!(pool.take((1 << 20) + 999).unwrap()[0], 7);
    }

    #[test]
    fn idle_buffers_stay_within_the_limit() {
        let pool = Pool::default();
        pool.set_limit(4 << 20);
        let kept: Vec<_> = (0..20).map(|_| pool.take(1 << 20).unwrap()).collect();
        assert!(!pool.has_room(1 << 20));
        drop(kept);
        assert_eq!(pool.0.lock().idle_bytes(), 4 << 20);
    }
}
