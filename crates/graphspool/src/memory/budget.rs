//! How much memory this machine, or its container, has.

use std::fs::read_to_string;
use std::path::Path;

/// The lower of the machine's memory and the container's limit.
pub fn machine_bytes() -> u64 {
    let meminfo = read_to_string("/proc/meminfo").unwrap_or_default();
    let kib = meminfo.lines().find_map(|line| {
        line.strip_prefix("MemTotal:")?.trim().strip_suffix(" kB")?.parse::<u64>().ok()
    });
    let groups = read_to_string("/proc/self/cgroup").unwrap_or_default();
    let limit = container_limit(Path::new("/sys/fs/cgroup"), &groups);
    kib.map_or(4 << 30, |kib| kib << 10).min(limit.unwrap_or(u64::MAX))
}

/// Half the machine. It ignores what is free just now, so that all ranks agree.
pub fn default_budget() -> u64 {
    machine_bytes() / 2
}

/// The tightest limit on this process's control group or any above it, in either version.
fn container_limit(root: &Path, groups: &str) -> Option<u64> {
    let limits = groups.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (tree, file) = match controllers {
            "" => (root.to_owned(), "memory.max"),
            "memory" => (root.join("memory"), "memory.limit_in_bytes"),
            _ => return None,
        };
        let read = |group: &Path| read_to_string(tree.join(group).join(file)).ok();
        let levels = Path::new(group.trim_start_matches('/')).ancestors();
        levels.filter_map(|group| read(group)?.trim().parse::<u64>().ok()).min()
    });
    limits.min()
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
        write("job/step/memory.max", "max\n");
        assert_eq!(container_limit(root.path(), "0::/job/step"), None);
        write("job/memory.max", "5000\n");
        assert_eq!(container_limit(root.path(), "0::/job/step"), Some(5000));
        write("memory/memory.limit_in_bytes", "700\n");
        assert_eq!(container_limit(root.path(), "3:cpu:/\n4:memory:/docker/abc"), Some(700));
    }
}
