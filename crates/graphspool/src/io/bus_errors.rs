//! A mapped file that is cut short, as `cp` does before it writes, or whose disk fails, raises
//! SIGBUS in whichever thread touches it. Here that becomes zeros and a flag, which the mapping's
//! owner turns into an error before anything read from it is used.

use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, Ordering::SeqCst};

/// A handler may take no lock, so these form a list that only grows, and are used again.
#[derive(Default)]
struct Slot {
    is_taken: AtomicBool,
    start: AtomicUsize,
    bytes: AtomicUsize,
    has_failed: AtomicBool,
    next: AtomicPtr<Slot>,
}

static SLOTS: AtomicPtr<Slot> = AtomicPtr::new(null_mut());
static EARLIER_ACTION: OnceLock<libc::sigaction> = OnceLock::new();

fn slots() -> impl Iterator<Item = &'static Slot> {
    // SAFETY: a slot is never freed.
    let follow = |link: &AtomicPtr<Slot>| unsafe { link.load(SeqCst).as_ref() };
    std::iter::successors(follow(&SLOTS), move |slot| follow(&slot.next))
}

extern "C" fn handle(signal: libc::c_int, info: *mut libc::siginfo_t, _: *mut libc::c_void) {
    // SAFETY: the kernel passes a valid record. Only a range that a `Guard` holds is mapped over,
    // and every call here is allowed in a handler.
    unsafe {
        let (is_fault, address) = ((*info).si_code > 0, (*info).si_addr().addr());
        for slot in slots().filter(|_| is_fault) {
            let (bytes, start) = (slot.bytes.load(SeqCst), slot.start.load(SeqCst));
            if address.wrapping_sub(start) < bytes {
                slot.has_failed.store(true, SeqCst);
                let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
                let start = std::ptr::with_exposed_provenance_mut(start);
                if libc::mmap(start, bytes, libc::PROT_READ, flags, -1, 0) != libc::MAP_FAILED {
                    return;
                }
            }
        }
        // It is someone else's. A fault comes again by itself, and a sent signal does not.
        let earlier = EARLIER_ACTION.get().copied().unwrap_or(std::mem::zeroed());
        libc::sigaction(signal, &earlier, null_mut());
        if !is_fault {
            libc::raise(signal);
        }
    }
}

fn install() -> libc::sigaction {
    // SAFETY: zeros are a valid action, and `handle` has the signature that the flags promise.
    unsafe {
        let (mut action, mut earlier): (libc::sigaction, libc::sigaction) = std::mem::zeroed();
        action.sa_sigaction = handle as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        libc::sigaction(libc::SIGBUS, &action, &mut earlier);
        earlier
    }
}

/// Covers one read-only mapping, and must be dropped before that is.
pub struct Guard(&'static Slot);

impl Guard {
    pub fn new(mapping: &memmap2::Mmap) -> Self {
        EARLIER_ACTION.get_or_init(install);
        let slot = slots().find(|slot| !slot.is_taken.swap(true, SeqCst)).unwrap_or_else(|| {
            let slot = &*Box::leak(Box::new(Slot { is_taken: true.into(), ..Slot::default() }));
            let _ = SLOTS.fetch_update(SeqCst, SeqCst, |first| {
                slot.next.store(first, SeqCst);
                Some(std::ptr::from_ref(slot).cast_mut())
            });
            slot
        });
        slot.has_failed.store(false, SeqCst);
        slot.start.store(mapping.as_ptr().expose_provenance(), SeqCst);
        slot.bytes.store(mapping.len(), SeqCst);
        Self(slot)
    }

    /// Whether the mapping has been replaced by zeros.
    pub fn has_failed(&self) -> bool {
        self.0.has_failed.load(SeqCst)
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        self.0.bytes.store(0, SeqCst);
        self.0.is_taken.store(false, SeqCst);
    }
}
