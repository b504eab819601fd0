//! Kernel locks on files. They end with the process, however that dies.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::Io;
use crate::base::progress::TICK;
use crate::{Error, Result};

/// How mounts without locks answer. The last is the kernel's own ENOTSUPP, which NFS lets out.
const NO_LOCKS: [i32; 5] = [libc::ENOLCK, libc::ENOSYS, libc::EOPNOTSUPP, libc::EINVAL, 524];

pub struct Lock {
    file: File,
    is_enforced: bool,
}

impl Lock {
    /// `None` if someone holds it, or if it was removed or replaced meanwhile.
    pub fn try_take(io: &Io, path: &Path, exclusive: bool) -> Result<Option<Self>> {
        // NFS grants an exclusive lock only on a descriptor that may write.
        let opened = OpenOptions::new().read(true).write(exclusive).open(path);
        let file = match opened.or_else(|_| File::open(path)) {
            Err(e) if e.kind() == ErrorKind::NotFound => return Ok(None),
            opened => opened.map_err(|e| Error::io(path, "lock it", e))?,
        };
        Self::try_hold(io, file, path, exclusive)
    }

    /// Takes the lock file at `path` exclusively, making it if need be.
    pub fn try_create(io: &Io, path: &Path) -> Result<Option<Self>> {
        let file = OpenOptions::new().create(true).append(true).open(path);
        Self::try_hold(io, file.map_err(|e| Error::io(path, "create it", e))?, path, true)
    }

    /// As `try_create`, showing `label` for as long as another holds the lock.
    pub fn wait(io: &Io, path: &Path, label: &str) -> Result<Self> {
        let mut task = None;
        loop {
            if let Some(lock) = Self::try_create(io, path)? {
                return Ok(lock);
            }
            task.get_or_insert_with(|| io.monitor.task(label, 0, "")).advance(0)?;
            std::thread::sleep(TICK);
        }
    }

    /// False on a file system that has no locks, where everyone is given one.
    pub fn is_enforced(&self) -> bool {
        self.is_enforced
    }

    fn try_hold(io: &Io, file: File, path: &Path, exclusive: bool) -> Result<Option<Self>> {
        let is_enforced = match io.disk.try_lock(&file, exclusive) {
            Ok(()) => true,
            Err(TryLockError::WouldBlock) => return Ok(None),
            // Refusing to work there would help no one.
            Err(TryLockError::Error(e)) if NO_LOCKS.map(Some).contains(&e.raw_os_error()) => false,
            Err(TryLockError::Error(e)) => return Err(Error::io(path, "lock it", e)),
        };
        let inode = |meta: std::io::Result<fs::Metadata>| meta.ok().map(|meta| meta.ino());
        let is_in_place = inode(file.metadata()) == inode(fs::metadata(path));
        Ok(is_in_place.then_some(Self { file, is_enforced }))
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough while a forked child holds the descriptor too.
        let _ = self.file.unlock();
    }
}
