//! `ulimit -v` and `ulimit -d`. Past either an allocation fails, where a container would reclaim.

use rustix::process::{Resource, getrlimit};

use crate::Result;
use crate::base::error::{fail, show_bytes};

/// The number that follows `name` at the start of a line.
pub(crate) fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok())
}

/// The one of the two limits that leaves this process less.
#[derive(Clone, Copy)]
pub struct ProcessLimit {
    option: &'static str,
    pub bytes: u64,
    pub left_bytes: u64,
}

impl ProcessLimit {
    pub fn find() -> Option<Self> {
        let limits = [(Resource::As, "-v", "VmSize:"), (Resource::Data, "-d", "VmData:")];
        let of = |(resource, option, used)| {
            let bytes = getrlimit(resource).current?;
            let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
            let left_bytes = bytes.saturating_sub(field(&status, used).unwrap_or(0) << 10);
            Some(Self { option, bytes, left_bytes })
        };
        limits.into_iter().filter_map(of).min_by_key(|limit| limit.left_bytes)
    }

    /// The largest budget that is safe. Stacks, mappings and libraries need the rest.
    pub fn budget_bytes(&self) -> u64 {
        // Only the three highest bits are kept, so that ranks which differ a little agree.
        let bytes = self.left_bytes / 2;
        let dropped = bytes.max(4).ilog2() - 2;
        bytes >> dropped << dropped
    }

    /// A sentence for any message that asks for more memory.
    pub fn remedy(&self) -> String {
        let (option, bytes) = (self.option, show_bytes(self.bytes));
        format!(
            "`ulimit {option}` holds this process to {bytes}, and so caps the budget: raise it."
        )
    }
}

/// glibc sets 64 MiB of address space aside for each thread that allocates, up to eight for each
/// core, which would use up a limit before any of the budget is.
pub(crate) fn share_malloc_arenas() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it only changes where later allocations are placed.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

/// Makes room for `more` items, or gives an error where `Vec` would abort the process.
pub fn reserve<T>(items: &mut Vec<T>, more: usize, purpose: &str) -> Result<()> {
    if items.try_reserve_exact(more).is_err() {
        let size = show_bytes((items.len() + more).saturating_mul(size_of::<T>()) as u64);
        fail!(Budget, "cannot get {size} of memory for {purpose}. Give a smaller budget.");
    }
    Ok(())
}
