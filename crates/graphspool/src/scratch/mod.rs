//! The scratch folder: things that can be made again, shared by the processes of a host.
//!
//! An entry `NAME` is a folder. It is built as `NAME.partial` while `NAME.lock` is held, and its
//! users hold a shared lock on its `entry.json`. So any process can tell what is in use, and what
//! a dead one left behind.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Result;
use crate::base::error::{Kind, fail, show_bytes};
use crate::io::Io;
use crate::io::folder::{self, Lock, Volume};
use crate::store::{Format, document};

const INDEX: &str = "entry.json";
/// Nothing of another name is ever removed.
const KINDS: [&str; 9] =
    ["checked", "copy", "hot", "index", "probe", "ranks", "temp", "units", "window"];
/// Entries of these kinds serve one run, and go when their last user does.
const TRANSIENT: [&str; 2] = ["window", "temp"];

#[derive(Clone)]
pub struct Scratch {
    root: PathBuf,
    pub cap_bytes: Option<u64>,
}

/// An entry in use. It is safe from eviction until every clone is dropped.
#[derive(Clone)]
pub struct Entry(Arc<Held>);

struct Held {
    path: PathBuf,
    lock: Option<Lock>,
}

impl Entry {
    pub fn path(&self) -> &Path {
        &self.0.path
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.lock = None;
        if is_transient(&self.path) {
            evict(&self.path);
        }
    }
}

fn kind_of(path: &Path) -> Option<&str> {
    let (kind, hash) = path.file_name()?.to_str()?.split_once('-')?;
    let is_hash = hash.len() == 32 && hash.bytes().all(|digit| digit.is_ascii_hexdigit());
    (is_hash && KINDS.contains(&kind)).then_some(kind)
}

fn is_transient(path: &Path) -> bool {
    kind_of(path).is_some_and(|kind| TRANSIENT.contains(&kind))
}

fn partial(path: &Path) -> PathBuf {
    folder::with_suffix(path, ".partial")
}

/// Runs `work` unless the entry is being built or opened, after clearing any dead build.
fn when_idle(path: &Path, work: impl FnOnce()) {
    let lock_path = folder::with_suffix(path, ".lock");
    if let Ok(Some(_building)) = Lock::try_create(&lock_path) {
        let _ = folder::remove(&partial(path));
        work();
        let _ = folder::remove(&lock_path);
    }
}

fn evict(path: &Path) {
    when_idle(path, || {
        let index = path.join(INDEX);
        if !folder::exists(&index) || matches!(Lock::try_take(&index, true), Ok(Some(_))) {
            let _ = folder::remove(path);
        }
    });
}

impl Scratch {
    /// An entry of any other version is built again.
    pub const FORMAT: Format = Format { name: "graphspool-scratch", oldest: 2, newest: 2 };

    pub fn new(root: &Path, cap_bytes: Option<u64>) -> Self {
        Self { root: root.into(), cap_bytes }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Only names of our own making, so that a folder shared with other files is safe.
    fn entries(&self) -> Vec<PathBuf> {
        let ours = |path: &PathBuf| path.extension().is_none_or(|e| e == "partial" || e == "lock");
        let found = folder::list(&self.root).into_iter().filter(ours);
        let mut paths: Vec<_> = found.map(|path| path.with_extension("")).collect();
        paths.retain(|path| {
            let made_here = folder::exists(&path.join(INDEX))
                || folder::exists(&folder::with_suffix(path, ".lock"));
            kind_of(path).is_some() && made_here
        });
        paths.sort();
        paths.dedup();
        paths
    }

    pub fn used_bytes(&self) -> u64 {
        self.entries().iter().map(|path| folder::size(path) + folder::size(&partial(path))).sum()
    }

    /// The most that the entries may take together: the cap, or half of what the disk could give.
    pub fn limit_bytes(&self) -> Result<u64> {
        let possible = Volume::of(&self.root)?.free_bytes + self.used_bytes();
        Ok(self.cap_bytes.map_or(possible / 2, |cap| cap.min(possible)))
    }

    /// Removes everything that no process is using, and returns the bytes freed and left.
    pub fn clean(&self) -> (u64, u64) {
        let before = self.used_bytes();
        self.entries().iter().for_each(|path| evict(path));
        let left = self.used_bytes();
        (before.saturating_sub(left), left)
    }

    /// Removes what dead processes left.
    pub fn reclaim(&self) {
        for path in self.entries() {
            if is_transient(&path) {
                evict(&path);
            } else if folder::exists(&folder::with_suffix(&path, ".lock")) {
                when_idle(&path, || {});
            }
        }
    }

    /// Evicts the least recently used entries until `bytes` more fit.
    fn make_room(&self, bytes: u64) -> Result<()> {
        self.reclaim();
        let limit = self.limit_bytes()?;
        let mut entries = self.entries();
        // Each time is read once: other users change them, and a sort may then panic.
        entries.sort_by_cached_key(|path| folder::modified(&path.join(INDEX)));
        let mut oldest_first = entries.iter().filter(|_| bytes <= limit);
        while self.used_bytes() + bytes > limit {
            let Some(path) = oldest_first.next() else {
                fail!(
                    Io,
                    "{}: scratch is full: {} more is needed, and {} of {} is in use. Raise \
                     scratch_size=, or point scratch= at a larger disk.",
                    self.root.display(),
                    show_bytes(bytes),
                    show_bytes(self.used_bytes()),
                    show_bytes(limit)
                );
            };
            evict(path);
        }
        Ok(())
    }

    /// Opens the entry `kind`-`fingerprint`. One process builds it, in about `bytes` of space, if
    /// it is missing or damaged or if `open` declines it, while the others wait.
    pub fn obtain<Index: Serialize + DeserializeOwned, T>(
        &self,
        io: &Io,
        (kind, fingerprint): (&str, &str),
        bytes: u64,
        mut open: impl FnMut(Index, Entry) -> Result<Option<T>>,
        build: impl FnOnce(&Path) -> Result<Index>,
    ) -> Result<T> {
        assert!(KINDS.contains(&kind));
        // Two releases that share a folder then leave each other's entries alone.
        let name = crate::store::fingerprint(&(Self::FORMAT.newest, fingerprint));
        let path = self.root.join(format!("{kind}-{name}"));
        folder::create(&self.root)?;
        let label = format!("waiting while another process makes {}", path.display());
        let lock_path = folder::with_suffix(&path, ".lock");
        let building = Lock::wait(io, &lock_path, &label)?;
        let mut try_open = || {
            let index = path.join(INDEX);
            let Some(lock) = Lock::try_take(&index, false)? else { return Ok(None) };
            folder::touch(&index);
            let entry = Entry(Arc::new(Held { path: path.clone(), lock: Some(lock) }));
            match document::read(&index, Self::FORMAT) {
                Err(e) if e.kind == Kind::Input => Ok(None),
                found => open(found?.0, entry),
            }
        };
        let staging = partial(&path);
        let result = (|| {
            match try_open() {
                Ok(Some(found)) => return Ok(found),
                Err(e) if e.is_in_source || ![Kind::Damaged, Kind::Missing].contains(&e.kind) => {
                    return Err(e);
                }
                _ => {}
            }
            folder::remove(&staging)?;
            folder::remove(&path)?;
            self.make_room(bytes)?;
            folder::create(&staging)?;
            document::write(io, &staging.join(INDEX), Self::FORMAT, &build(&staging)?)?;
            folder::publish(io, &staging, &path)?;
            match try_open()? {
                Some(built) => Ok(built),
                None => {
                    fail!(Io, "{}: removed while it was being made. Try again.", path.display())
                }
            }
        })();
        let _ = folder::remove(&staging).and_then(|()| folder::remove(&lock_path));
        drop(building);
        result
    }

    /// An empty folder that lasts as long as the result, and is reclaimed after a crash.
    pub fn temporary(&self, io: &Io) -> Result<Entry> {
        self.obtain(
            io,
            ("temp", &crate::store::unique_id()),
            0,
            |(), entry| Ok(Some(entry)),
            |_| Ok(()),
        )
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

    use super::*;
    use crate::base::random::Random;

    #[test]
    fn room_is_made_while_others_open_entries() {
        let (root, io) = (tempfile::tempdir().unwrap(), Io::default());
        let scratch = Scratch::new(root.path(), None);
        let make = |at: u64| {
            let open = |(), entry: Entry| Ok(Some(entry.path().join(INDEX)));
            scratch.obtain(&io, ("hot", &format!("{at:032x}")), 0, open, |_| Ok(())).unwrap()
        };
        let (indexes, is_done): (Vec<_>, _) = ((0..60).map(make).collect(), AtomicBool::new(false));
        let made = std::thread::scope(|scope| {
            scope.spawn(|| {
                let mut random = Random::new(&[]);
                while !is_done.load(Relaxed) {
                    folder::touch(&indexes[random.below(60) as usize]);
                }
            });
            let made = crate::Error::catch(|| (0..60).try_for_each(|_| scratch.make_room(1)));
            is_done.store(true, Relaxed);
            made
        });
        made.unwrap();
        assert_eq!(scratch.entries().len(), 60);
    }
}
