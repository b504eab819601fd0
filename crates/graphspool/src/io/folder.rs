//! Folders: locks, atomic publishing, and what a file system is like.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::{Io, OutputFile};
use crate::base::error::{fail, show_bytes};
use crate::base::progress::TICK;
use crate::{Error, Result};

/// A kernel lock on a file or folder. It ends with the process, however that dies.
pub struct Lock(File);

impl Lock {
    /// `None` if someone holds it, or if it was removed or replaced meanwhile.
    pub fn try_take(path: &Path, exclusive: bool) -> Result<Option<Self>> {
        // NFS grants an exclusive lock only on a descriptor that may write.
        let opened = OpenOptions::new().read(true).write(exclusive).open(path);
        let file = match opened.or_else(|_| File::open(path)) {
            Err(e) if e.kind() == ErrorKind::NotFound => return Ok(None),
            opened => opened.map_err(|e| Error::io(path, "lock it", e))?,
        };
        Self::try_hold(file, path, exclusive)
    }

    /// Takes the lock file at `path` exclusively, making it if need be.
    pub fn try_create(path: &Path) -> Result<Option<Self>> {
        let file = OpenOptions::new().create(true).append(true).open(path);
        Self::try_hold(file.map_err(|e| Error::io(path, "create it", e))?, path, true)
    }

    /// As `try_create`, showing `label` for as long as another holds the lock.
    pub fn wait(io: &Io, path: &Path, label: &str) -> Result<Self> {
        let mut task = None;
        loop {
            if let Some(lock) = Self::try_create(path)? {
                return Ok(lock);
            }
            task.get_or_insert_with(|| io.monitor.task(label, 0, "")).advance(0)?;
            std::thread::sleep(TICK);
        }
    }

    fn try_hold(file: File, path: &Path, exclusive: bool) -> Result<Option<Self>> {
        match if exclusive { file.try_lock() } else { file.try_lock_shared() } {
            Err(TryLockError::WouldBlock) => return Ok(None),
            // Some cluster file systems have no locks, and refusing to work there helps no one.
            Err(TryLockError::Error(e)) if e.kind() != ErrorKind::Unsupported => {
                return Err(Error::io(path, "lock it", e));
            }
            _ => {}
        }
        let inode = |meta: std::io::Result<fs::Metadata>| meta.ok().map(|meta| meta.ino());
        Ok((inode(file.metadata()) == inode(fs::metadata(path))).then_some(Self(file)))
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough while a forked child holds the descriptor too.
        let _ = self.0.unlock();
    }
}

pub fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.components().as_path().as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

pub fn exists(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

pub fn create(path: &Path) -> Result<()> {
    fs::create_dir_all(path).map_err(|e| Error::io(path, "create the folder", e))
}

/// Removes a file or a folder, if it is there.
pub fn remove(path: &Path) -> Result<()> {
    let is_folder = path.symlink_metadata().is_ok_and(|meta| meta.is_dir());
    match if is_folder { fs::remove_dir_all(path) } else { fs::remove_file(path) } {
        Err(e) if e.kind() != ErrorKind::NotFound => Err(Error::io(path, "remove it", e)),
        _ => Ok(()),
    }
}

pub fn list(path: &Path) -> Vec<PathBuf> {
    fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

/// The bytes in a file, or in all the files under a folder.
pub fn size(path: &Path) -> u64 {
    match path.symlink_metadata() {
        Ok(meta) if meta.is_dir() => list(path).iter().map(|path| size(path)).sum(),
        // A file with several names counts once in all.
        Ok(meta) => meta.len() / meta.nlink().max(1),
        Err(_) => 0,
    }
}

/// How many names a file has.
pub fn names(path: &Path) -> u64 {
    path.symlink_metadata().map_or(0, |meta| meta.nlink())
}

/// Gives a file another name, if its file system can.
pub fn link(file: &Path, name: &Path) -> bool {
    fs::hard_link(file, name).is_ok()
}

pub fn modified(path: &Path) -> Option<std::time::SystemTime> {
    path.metadata().and_then(|meta| meta.modified()).ok()
}

pub fn touch(path: &Path) {
    let _ = File::open(path).and_then(|file| file.set_modified(std::time::SystemTime::now()));
}

pub fn sync(io: &Io, folder: &Path) -> Result<()> {
    match File::open(folder).and_then(|file| io.disk.sync(&file)) {
        // Some network file systems cannot sync a folder.
        Err(e) if e.kind() != ErrorKind::InvalidInput => Err(Error::io(folder, "sync it", e)),
        _ => Ok(()),
    }
}

/// Renames durably.
pub fn publish(io: &Io, from: &Path, to: &Path) -> Result<()> {
    io.disk.rename(from, to).map_err(|e| Error::io(to, "put it in place", e))?;
    sync(io, to.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new(".")))
}

/// Replaces a small file atomically. The caller excludes other writers.
pub fn replace_file(io: &Io, path: &Path, bytes: &[u8]) -> Result<()> {
    let file = OutputFile::create(io, &with_suffix(path, ".new"))?;
    file.write(bytes, 0)?;
    file.sync()?;
    publish(io, file.path(), path)
}

pub fn read_small_file(path: &Path, max_bytes: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(max_bytes + 1).read_to_end(&mut bytes));
    if read.map_err(|e| Error::io(path, "read it", e))? as u64 > max_bytes {
        let (path, most) = (path.display(), show_bytes(max_bytes));
        fail!(Damaged, "{path}: larger than {most}, the limit for such a file. Check the path.");
    }
    Ok(bytes)
}

/// A folder that is filled beside its final place, and appears there whole or not at all.
pub struct Staging {
    path: PathBuf,
    target: PathBuf,
    keep: bool,
    _lock: Lock,
}

impl Staging {
    const MARK: &str = "graphspool.lock";

    /// With `resumable`, what an interrupted run left is kept, now and if this one fails.
    pub fn begin(target: &Path, resumable: bool) -> Result<Self> {
        Self::refuse_existing(target)?;
        let path = with_suffix(target, ".partial");
        let mark = path.join(Self::MARK);
        if !list(&path).is_empty() && !exists(&mark) {
            fail!(Exists, "{}: this folder is in the way. Move or remove it.", path.display());
        }
        create(&path)?;
        let Some(lock) = Lock::try_create(&mark)? else {
            let target = target.display();
            fail!(Exists, "{target}: another process is writing it. Wait, or choose another name.");
        };
        let staging = Self { path, target: target.into(), keep: resumable, _lock: lock };
        if !resumable {
            staging.clear()?;
        }
        Ok(staging)
    }

    pub fn refuse_existing(target: &Path) -> Result<()> {
        if exists(target) {
            fail!(
                Exists,
                "{}: already exists. Remove it, or choose another name.",
                target.display()
            );
        }
        Ok(())
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn clear(&self) -> Result<()> {
        let mut leftovers = list(&self.path).into_iter().filter(|path| !path.ends_with(Self::MARK));
        leftovers.try_for_each(|path| remove(&path))
    }

    /// Removes the folder when dropped, even if it is resumable.
    pub fn abandon(&mut self) {
        self.keep = false;
    }

    pub fn publish(mut self, io: &Io) -> Result<()> {
        Self::refuse_existing(&self.target)?;
        sync(io, &self.path)?;
        publish(io, &self.path, &self.target)?;
        self.keep = true;
        remove(&self.target.join(Self::MARK))
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        if !self.keep {
            let _ = self.clear().and_then(|()| remove(&self.path));
        }
    }
}

/// The file system under a path.
pub struct Volume {
    pub kind: &'static str,
    pub is_network: bool,
    pub is_memory: bool,
    pub device: u64,
    pub free_bytes: u64,
}

impl Volume {
    /// `path` need not exist yet.
    pub fn of(path: &Path) -> Result<Self> {
        let path = path.ancestors().find(|path| path.exists()).unwrap_or(Path::new("."));
        let stat = rustix::fs::statfs(path).map_err(|e| Error::io(path, "inspect its disk", e))?;
        let (kind, is_network) = match stat.f_type as u32 {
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
            0x0102_1997 => ("9p", true),
            0x6573_5546 => ("fuse", true),
            _ => ("unknown", false),
        };
        Ok(Self {
            kind,
            is_network,
            is_memory: kind == "tmpfs",
            device: path.metadata().map_or(0, |meta| meta.dev()),
            free_bytes: stat.f_bavail.saturating_mul(stat.f_bsize as u64),
        })
    }
}
