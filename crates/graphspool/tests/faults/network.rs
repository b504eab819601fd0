//! A disk with the rules of network file systems for open files and locks.
//!
//! NFS renames a file that is removed while it is open to `.nfsN`, until it is closed. That name
//! cannot be removed, and so neither can its folder. An exclusive lock needs a descriptor that may
//! write. A Windows drive also renames no folder that holds an open file.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use graphspool::base::sync::Mutex;
use graphspool::io::{DataFile, Disk, Queue, SystemDisk, folder};
use rustix::fs::{OFlags, fcntl_getfl};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mount {
    Nfs,
    Windows,
    /// NFS, where every lock fails with this number.
    WithoutLocks(i32),
}

pub struct NetworkDisk {
    root: PathBuf,
    mount: Mount,
    /// How many names have been made for files that were removed while open.
    hidden: Mutex<usize>,
}

/// The files under `path` that this process has mapped.
pub fn mapped(path: &Path) -> Vec<PathBuf> {
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let files = maps.lines().filter_map(|line| Some(Path::new(&line[line.find('/')?..])));
    files.filter(|file| file.starts_with(path)).map(Path::to_owned).collect()
}

fn is_open(path: &Path) -> bool {
    let descriptors = folder::list(Path::new("/proc/self/fd"));
    let mut files = descriptors.iter().filter_map(|link| fs::read_link(link).ok());
    files.any(|file| file.starts_with(path)) || !mapped(path).is_empty()
}

fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(".nfs"))
}

fn drop_closed(path: &Path) {
    if path.is_dir() {
        folder::list(path).iter().for_each(|path| drop_closed(path));
    } else if is_hidden(path) && !is_open(path) {
        let _ = fs::remove_file(path);
    }
}

impl NetworkDisk {
    /// All under `root` is on it.
    pub fn new(root: &Path, mount: Mount) -> Arc<Self> {
        Arc::new(Self { root: root.into(), mount, hidden: Mutex::default() })
    }

    /// Does what NFS would have done as each file was closed.
    pub fn settle(&self) {
        let _turn = self.hidden.lock();
        drop_closed(&self.root);
    }

    fn remove_one(path: &Path, hidden: &mut usize) -> io::Result<()> {
        if path.symlink_metadata()?.is_dir() {
            folder::list(path).iter().try_for_each(|path| Self::remove_one(path, hidden))?;
            fs::remove_dir(path)
        } else if !is_open(path) {
            fs::remove_file(path)
        } else if is_hidden(path) {
            Err(io::Error::from_raw_os_error(libc::EBUSY))
        } else {
            *hidden += 1;
            fs::rename(path, path.with_file_name(format!(".nfs{hidden}")))
        }
    }
}

impl Disk for NetworkDisk {
    fn queue(&self, file: &DataFile) -> Box<dyn Queue> {
        SystemDisk::default().queue(file)
    }

    fn sync(&self, _: &File) -> io::Result<()> {
        Ok(())
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.settle();
        if self.mount == Mount::Windows && self.is_on_network(from) && is_open(from) {
            return Err(io::Error::from_raw_os_error(libc::EACCES));
        }
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        if !self.is_on_network(path) {
            return SystemDisk::default().remove(path);
        }
        self.settle();
        Self::remove_one(path, &mut self.hidden.lock())
    }

    fn remove_empty(&self, folder: &Path) -> io::Result<()> {
        self.settle();
        fs::remove_dir(folder)
    }

    fn try_lock(&self, file: &File, exclusive: bool) -> Result<(), TryLockError> {
        let may_write = fcntl_getfl(file).unwrap().intersects(OFlags::WRONLY | OFlags::RDWR);
        let errno = match self.mount {
            Mount::WithoutLocks(errno) => errno,
            _ if exclusive && !may_write => libc::EBADF,
            _ => return SystemDisk::default().try_lock(file, exclusive),
        };
        Err(TryLockError::Error(io::Error::from_raw_os_error(errno)))
    }

    fn is_on_network(&self, path: &Path) -> bool {
        path.starts_with(&self.root)
    }
}
