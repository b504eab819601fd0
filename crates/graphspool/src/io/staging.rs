//! A folder that is filled beside its final place, and appears there whole or not at all.

use std::path::{Path, PathBuf};

use super::folder::{self, exists, list, remove, with_suffix};
use super::{Io, Lock};
use crate::Result;
use crate::base::error::fail;

pub struct Staging {
    io: Io,
    path: PathBuf,
    target: PathBuf,
    keep: bool,
    /// On the mark, which tells the folder from a user's of the same name.
    lock: Option<Lock>,
}

impl Staging {
    const MARK: &str = "graphspool.lock";

    /// With `resumable`, what an interrupted run left is kept, now and if this one fails.
    pub fn begin(io: &Io, target: &Path, resumable: bool) -> Result<Self> {
        Self::refuse_existing(target)?;
        let path = with_suffix(target, ".partial");
        let (mark, outer) = (path.join(Self::MARK), Self::outer_lock_path(&path));
        if !list(&path).is_empty() && !exists(&mark) {
            fail!(Exists, "{}: this folder is in the way. Move or remove it.", path.display());
        }
        folder::create(&path)?;
        let lock = Lock::try_create(io, &mark)?;
        let is_being_renamed = exists(&outer) && Lock::try_take(io, &outer, false)?.is_none();
        if lock.is_none() || is_being_renamed {
            let target = target.display();
            fail!(Exists, "{target}: another process is writing it. Wait, or choose another name.");
        }
        let staging = Self { io: io.clone(), path, target: target.into(), keep: resumable, lock };
        // Its last writer may have published it since the first look.
        Self::refuse_existing(target)?;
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
        leftovers.try_for_each(|path| remove(&self.io, &path))
    }

    /// Removes the folder when dropped, even if it is resumable.
    pub fn abandon(&mut self) {
        self.keep = false;
    }

    pub fn publish(mut self, io: &Io) -> Result<()> {
        Self::refuse_existing(&self.target)?;
        folder::sync(io, &self.path)?;
        match folder::publish(io, &self.path, &self.target) {
            Err(e) if matches!(e.errno, Some(libc::EACCES | libc::EPERM | libc::EBUSY)) => {
                self.publish_closed(io)?
            }
            published => published?,
        }
        (self.keep, self.lock) = (true, None);
        remove(io, &self.target.join(Self::MARK))
    }

    /// Windows drives and shares rename no folder that holds an open file, as the mark is. So a
    /// lock beside the folder keeps others out meanwhile.
    fn publish_closed(&mut self, io: &Io) -> Result<()> {
        let outer = Self::outer_lock_path(&self.path);
        let _outer = Lock::wait(io, &outer, "waiting for another process")?;
        self.lock = None;
        let published = folder::publish(io, &self.path, &self.target);
        if published.is_err() {
            self.lock = Lock::try_take(io, &self.path.join(Self::MARK), true).ok().flatten();
        }
        let _ = remove(io, &outer);
        published
    }

    fn outer_lock_path(path: &Path) -> PathBuf {
        with_suffix(path, ".lock")
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        // Whatever cannot be removed keeps its mark, so that the next run may clear it.
        if self.keep || self.lock.is_none() || self.clear().is_err() {
            return;
        }
        let _ = remove(&self.io, &self.path.join(Self::MARK));
        // NFS keeps a removed file in its folder for as long as it is open.
        self.lock = None;
        folder::remove_if_empty(&self.io, &self.path);
    }
}
