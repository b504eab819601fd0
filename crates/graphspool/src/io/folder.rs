//! Folders and the names in them: listing, removing and atomic publishing.

use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::{Io, OutputFile, back_off};
use crate::base::error::{fail, show_bytes};
use crate::{Error, Result};

/// NFS takes a closed file out of its folder a moment later. These take an eighth of a second.
const REMOVAL_RETRIES: u32 = 10;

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

/// Removes a file or a folder, if it is there. On NFS a folder stays while a file in it is open,
/// which is an error, and all else in it goes.
pub fn remove(io: &Io, path: &Path) -> Result<()> {
    let removal = || io.disk.remove(path).inspect_err(|_| remove_contents(io, path));
    match patiently(removal) {
        Err(e) if e.kind() != ErrorKind::NotFound => Err(Error::io(path, "remove it", e)),
        _ => Ok(()),
    }
}

/// Goes on past whatever cannot be removed.
fn remove_contents(io: &Io, folder: &Path) {
    if folder.symlink_metadata().is_ok_and(|meta| meta.is_dir()) {
        let kept = list(folder).into_iter().filter(|path| io.disk.remove(path).is_err());
        kept.for_each(|path| remove_contents(io, &path));
    }
}

pub fn remove_if_empty(io: &Io, folder: &Path) {
    let _ = patiently(|| io.disk.remove_empty(folder));
}

fn patiently(removal: impl Fn() -> std::io::Result<()>) -> std::io::Result<()> {
    let passing = [ErrorKind::DirectoryNotEmpty, ErrorKind::ResourceBusy];
    for retries in 1..=REMOVAL_RETRIES {
        match removal() {
            Err(e) if passing.contains(&e.kind()) => back_off(retries),
            result => return result,
        }
    }
    removal()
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
    let new = with_suffix(path, ".new");
    let file = OutputFile::create(io, &new)?;
    file.write(bytes, 0)?;
    file.sync()?;
    drop(file);
    publish(io, &new, path)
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
