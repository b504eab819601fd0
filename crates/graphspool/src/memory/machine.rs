//! How much memory this machine, or its container, has and has left.

use std::fs::read_to_string;
use std::path::Path;

use crate::base::limits::{ProcessLimit, field, share_malloc_arenas};

/// What `/proc` and `/sys` say, read from under `root`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Room {
    /// The lower of the machine's memory and the container's limit.
    pub total_bytes: u64,
    /// What could be had without swapping, the page cache included.
    pub available_bytes: u64,
    /// What could be had without evicting anything.
    pub free_bytes: u64,
}

impl Room {
    pub fn under(root: &Path) -> Self {
        let meminfo = read_to_string(root.join("proc/meminfo")).unwrap_or_default();
        let bytes = |name| field(&meminfo, name).map(|kib| kib << 10);
        let arc = read_to_string(root.join("proc/spl/kstat/zfs/arcstats")).unwrap_or_default();
        let machine = Self {
            total_bytes: bytes("MemTotal:").unwrap_or(4 << 30),
            available_bytes: bytes("MemAvailable:")
                .map_or(u64::MAX, |of| of + spare_zfs_bytes(&arc)),
            free_bytes: bytes("MemFree:").unwrap_or(u64::MAX),
        };
        let groups = read_to_string(root.join("proc/self/cgroup")).unwrap_or_default();
        let trees = root.join("sys/fs/cgroup");
        groups.lines().flat_map(|line| Self::of_groups(&trees, line)).fold(machine, |a, b| Self {
            total_bytes: a.total_bytes.min(b.total_bytes),
            available_bytes: a.available_bytes.min(b.available_bytes),
            free_bytes: a.free_bytes.min(b.free_bytes),
        })
    }

    /// Each limited control group from the one in `line` up, in either version.
    fn of_groups(trees: &Path, line: &str) -> Vec<Self> {
        let (tree, limits, usage, prefix, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..]
        {
            [_, "", group] => ("", &["max", "high"][..], "current", "", group),
            [_, "memory", group] => {
                ("memory", &["limit_in_bytes"][..], "usage_in_bytes", "total_", group)
            }
            _ => return Vec::new(),
        };
        let of_level = |level: &Path| {
            let folder = trees.join(tree).join(level);
            let read = |name: &str| {
                read_to_string(folder.join(format!("memory.{name}"))).unwrap_or_default()
            };
            let limit = limits.iter().filter_map(|name| field(&read(name), "")).min();
            let total_bytes = limit.filter(|&limit| limit < 1 << 60)?;
            let (used, stat) = (field(&read(usage), "").unwrap_or(0), read("stat"));
            let cached =
                ["active_file ", "inactive_file "].map(|of| field(&stat, &format!("{prefix}{of}")));
            let cached: u64 = cached.into_iter().flatten().sum();
            let available_bytes = total_bytes.saturating_sub(used.saturating_sub(cached));
            Some(Self {
                total_bytes,
                available_bytes,
                free_bytes: total_bytes.saturating_sub(used),
            })
        };
        Path::new(group.trim_start_matches('/')).ancestors().filter_map(of_level).collect()
    }
}

/// What ZFS's cache gives back under pressure. The kernel does not count it as available.
fn spare_zfs_bytes(arcstats: &str) -> u64 {
    let value = |name: &str| {
        arcstats.lines().find_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
            [found, _, value] if found == name => value.parse::<u64>().ok(),
            _ => None,
        })
    };
    value("size").zip(value("c_min")).map_or(0, |(size, least)| size.saturating_sub(least))
}

/// The lowest of the machine's memory, the container's limit and the process's.
pub fn machine_bytes() -> u64 {
    let total_bytes = Room::under(Path::new("/")).total_bytes;
    ProcessLimit::find().map_or(total_bytes, |limit| limit.bytes.min(total_bytes))
}

/// The stated budget or else half the machine, within what the process's limit leaves. It ignores
/// what is free just now, so that all ranks agree.
pub fn budget_bytes(stated: Option<u64>) -> u64 {
    let wanted = stated.unwrap_or_else(|| Room::under(Path::new("/")).total_bytes / 2);
    let Some(limit) = ProcessLimit::find() else { return wanted };
    share_malloc_arenas();
    wanted.min(limit.budget_bytes())
}

/// How often this process has waited for a page to be read from disk.
pub fn major_faults() -> u64 {
    major_faults_of(libc::RUSAGE_SELF)
}

pub fn thread_major_faults() -> u64 {
    major_faults_of(libc::RUSAGE_THREAD)
}

fn major_faults_of(whom: libc::c_int) -> u64 {
    // SAFETY: the record is all numbers, so zeros are valid, and the call writes only to it.
    unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(whom, &mut usage);
        usage.ru_majflt as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_limit_above_the_process_counts() {
        let root = tempfile::tempdir().unwrap();
        let write = |file: &str, text: &str| {
            let path = root.path().join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        };
        let room = || {
            let Room { total_bytes, available_bytes, free_bytes } = Room::under(root.path());
            (total_bytes, available_bytes, free_bytes)
        };
        write("proc/meminfo", "MemTotal:   9 kB\nMemFree:  7 kB\nMemAvailable:  8 kB\n");
        write("proc/self/cgroup", "0::/job/step\n");
        write("sys/fs/cgroup/job/step/memory.max", "max\n");
        assert_eq!(room(), (9216, 8192, 7168));
        write("proc/spl/kstat/zfs/arcstats", "name type data\nc_min  4  100\nsize  4  700\n");
        assert_eq!(room(), (9216, 8792, 7168));
        write("sys/fs/cgroup/job/memory.max", "5000\n");
        write("sys/fs/cgroup/job/memory.current", "4000\n");
        write("sys/fs/cgroup/job/memory.stat", "anon 1\ninactive_file 200\nactive_file 30\n");
        assert_eq!(room(), (5000, 1230, 1000));
        write("sys/fs/cgroup/job/memory.high", "3900\n");
        assert_eq!(room(), (3900, 130, 0));
        write("proc/self/cgroup", "3:cpu:/\n4:memory:/docker/abc\n");
        write("sys/fs/cgroup/memory/memory.limit_in_bytes", "700\n");
        write("sys/fs/cgroup/memory/memory.usage_in_bytes", "600\n");
        write("sys/fs/cgroup/memory/memory.stat", "active_file 1\ntotal_active_file 50\n");
        assert_eq!(room(), (700, 150, 100));
    }
}
