//! What the file system under a path is like.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::{Error, Result};

pub struct Volume {
    pub kind: &'static str,
    pub is_network: bool,
    pub is_memory: bool,
    /// Only within one host.
    pub device: u64,
    pub free_bytes: u64,
}

impl Volume {
    /// `path` need not exist yet.
    pub fn of(path: &Path) -> Result<Self> {
        let path = path.ancestors().find(|path| path.exists()).unwrap_or(Path::new("."));
        let stat = rustix::fs::statfs(path).map_err(|e| Error::io(path, "inspect its disk", e))?;
        let (kind, is_network) = kind_of(stat.f_type as u32);
        Ok(Self {
            kind,
            is_network,
            is_memory: kind == "tmpfs",
            device: path.metadata().map_or(0, |meta| meta.dev()),
            free_bytes: free_bytes(&stat),
        })
    }
}

/// Blocks are counted in fragments. The block size is that of a good transfer, often far larger.
fn free_bytes(stat: &rustix::fs::StatFs) -> u64 {
    let unit_bytes = if stat.f_frsize > 0 { stat.f_frsize } else { stat.f_bsize };
    stat.f_bavail.saturating_mul(unit_bytes as u64)
}

/// The name for a magic number, and whether its files can fail or change as a network's do.
fn kind_of(magic: u32) -> (&'static str, bool) {
    match magic {
        0xEF53 => ("ext4", false),
        0x5846_5342 => ("xfs", false),
        0x9123_683E => ("btrfs", false),
        0x2FC1_2FC1 => ("zfs", false),
        0x794C_7630 => ("overlay", false),
        0x0102_1994 | 0x8584_58F6 => ("tmpfs", false),
        0x6969 => ("nfs", true),
        0xFF53_4D42 | 0xFE53_4D42 => ("smb", true),
        0x0BD0_0BD0 => ("lustre", true),
        0x4750_4653 => ("gpfs", true),
        0x00C3_6400 => ("ceph", true),
        0x1983_0326 => ("beegfs", true),
        0x1803_1977 => ("weka", true),
        0xAAD7_AAEA => ("panfs", true),
        0x5346_414F | 0x6B41_4653 => ("afs", true),
        0x0102_1997 => ("9p", true),
        0x6573_5546 => ("fuse", true),
        _ => ("unknown", false),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn free_space_is_counted_in_fragments() {
        let mut stat = rustix::fs::statfs(".").unwrap();
        (stat.f_bavail, stat.f_frsize, stat.f_bsize) = (10, 4096, 1 << 20);
        assert_eq!(free_bytes(&stat), 40_960);
        stat.f_frsize = 0;
        assert_eq!(free_bytes(&stat), 10 << 20);
    }
}
