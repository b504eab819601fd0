//! One entry of scratch: being built, in use, and evicted.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Serialize;

use super::Scratch;
use crate::Result;
use crate::base::error::fail;
use crate::io::{Descriptor, Io, Lock, folder};
use crate::store::document;

pub(super) const INDEX: &str = "entry.json";

/// An entry's name starts with its kind. Nothing of another name is ever removed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Checked,
    Copy,
    Hot,
    Index,
    Kept,
    Plan,
    Probe,
    Ranks,
    Temp,
    Units,
    Window,
}

impl Kind {
    pub(super) fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub(super) fn of(path: &Path) -> Option<Self> {
        use Kind::*;
        let (name, hash) = path.file_name()?.to_str()?.split_once('-')?;
        let is_hash = hash.len() == 32 && hash.bytes().all(|digit| digit.is_ascii_hexdigit());
        let all = [Checked, Copy, Hot, Index, Kept, Plan, Probe, Ranks, Temp, Units, Window];
        all.into_iter().find(|kind| is_hash && kind.name() == name)
    }
}

/// Whether it serves one run, and goes when its last user does.
pub(super) fn is_transient(path: &Path) -> bool {
    matches!(Kind::of(path), Some(Kind::Plan | Kind::Temp | Kind::Window))
}

pub(super) fn partial(path: &Path) -> PathBuf {
    folder::with_suffix(path, ".partial")
}

pub(super) fn lock_path(path: &Path) -> PathBuf {
    folder::with_suffix(path, ".lock")
}

/// Runs `work` unless the entry is being built or opened, after clearing any dead build.
pub(super) fn when_idle(io: &Io, path: &Path, work: impl FnOnce() -> Result<()>) {
    if let Ok(Some(_building)) = Lock::try_create(io, &lock_path(path)) {
        let cleared = folder::remove(io, &partial(path));
        // A folder that an open file keeps on NFS is found again by its lock file.
        let _ = work().and(cleared).and_then(|()| folder::remove(io, &lock_path(path)));
    }
}

pub(super) fn evict(io: &Io, path: &Path) {
    when_idle(io, path, || {
        let index = path.join(INDEX);
        let is_unused =
            !folder::exists(&index) || matches!(Lock::try_take(io, &index, true), Ok(Some(_)));
        if is_unused { folder::remove(io, path) } else { Ok(()) }
    });
}

/// An entry in use. It is safe from eviction until every clone is dropped.
#[derive(Clone)]
pub struct Entry(Arc<InUse>);

struct InUse {
    io: Io,
    path: PathBuf,
    lock: Option<(Lock, Option<Descriptor>)>,
}

impl Entry {
    /// `None` if it is not there.
    pub(super) fn open(io: &Io, path: &Path) -> Result<Option<Self>> {
        let index = path.join(INDEX);
        let Some(lock) = Lock::try_take(io, &index, false)? else { return Ok(None) };
        folder::touch(&index);
        // A graph may have more indexes than a process has descriptors. Those go unprotected: a
        // mapping outlives its file, and any other read of one that was evicted is an error.
        let descriptor = Descriptor::for_file_of(u64::MAX);
        let is_kept = descriptor.is_some() || Kind::of(path) != Some(Kind::Index);
        let lock = is_kept.then_some((lock, descriptor));
        Ok(Some(Self(Arc::new(InUse { io: io.clone(), path: path.into(), lock }))))
    }

    pub fn path(&self) -> &Path {
        &self.0.path
    }

    /// Has it built again by whoever asks for it next. Its present users keep their files.
    pub fn discard(&self) {
        let _ = folder::remove(&self.0.io, self.path());
    }
}

impl Drop for InUse {
    fn drop(&mut self) {
        self.lock = None;
        if is_transient(&self.path) {
            evict(&self.io, &self.path);
        }
    }
}

/// The sole right to look at an entry and to build it. Others wait until it is dropped.
pub struct Building {
    io: Io,
    path: PathBuf,
    folder: PathBuf,
    pub(super) lock: Lock,
}

impl Building {
    pub(super) fn begin(io: &Io, path: PathBuf) -> Result<Self> {
        let label = format!("waiting while another process makes {}", path.display());
        let lock = Lock::wait(io, &lock_path(&path), &label)?;
        Ok(Self { io: io.clone(), folder: partial(&path), path, lock })
    }

    /// Where its files are to be written.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn publish(&self, io: &Io, index: &impl Serialize) -> Result<Entry> {
        document::write(io, &self.folder.join(INDEX), Scratch::FORMAT, index)?;
        folder::publish(io, &self.folder, &self.path)?;
        match Entry::open(io, &self.path)? {
            Some(entry) => Ok(entry),
            None => {
                fail!(Io, "{}: removed while it was being made. Try again.", self.path.display())
            }
        }
    }
}

impl Drop for Building {
    fn drop(&mut self) {
        let remove = |path: &Path| folder::remove(&self.io, path);
        let _ = remove(&self.folder).and_then(|()| remove(&lock_path(&self.path)));
    }
}
