//! Files that serve one window after another. On a disk that trims what is deleted, or
//! allocates as it is written, writing over an old file takes half the time of a new one.
//!
//! Each has a second name in a folder of its own. Once that is its only name, no window has it.

use std::path::{Path, PathBuf};

use crate::Result;
use crate::base::sync::Mutex;
use crate::io::{Io, OutputFile, folder};
use crate::scratch::{Entry, Scratch};
use crate::store::unique_id;

#[derive(Default)]
pub struct ReusedFiles(Mutex<Option<Entry>>);

impl ReusedFiles {
    fn idle(home: &Entry) -> impl Iterator<Item = PathBuf> {
        let is_kept = |path: &PathBuf| path.extension().is_some_and(|suffix| suffix != "json");
        folder::list(home.path())
            .into_iter()
            .filter(is_kept)
            .filter(|path| folder::names(path) == 1)
    }

    /// What scratch counts as used, and the next window will take over.
    pub fn idle_bytes(&self) -> u64 {
        self.0.lock().iter().flat_map(Self::idle).map(|path| folder::size(&path)).sum()
    }

    /// A file of `bytes` at `path`, with any contents.
    pub fn file(&self, io: &Io, scratch: &Scratch, path: &Path, bytes: u64) -> Result<OutputFile> {
        let mut home = self.0.lock();
        let home = match &mut *home {
            Some(home) => home,
            None => home.insert(scratch.temporary(io)?),
        };
        let name = path.file_name().expect("files have names").to_string_lossy();
        let mut idle = Self::idle(home).filter(|old| old.to_string_lossy().ends_with(&*name));
        let is_reused = idle.next().is_some_and(|old| folder::link(&old, path));
        idle.try_for_each(|old| folder::remove(io, &old))?;
        let file = OutputFile::resume(io, path)?;
        file.truncate(bytes)?;
        if !is_reused {
            folder::link(path, &home.path().join(format!("{}-{name}", unique_id())));
        }
        Ok(file)
    }

    /// For when no more windows will be made.
    pub fn clear(&self) {
        self.0.lock().take();
    }
}
