//! The folder of entries: its size, finding an entry, and making room for one.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::entry::{INDEX, evict, is_transient, lock_path, partial, when_idle};
use super::{Building, Entry, Kind};
use crate::Result;
use crate::base::error::{self, fail, show_bytes};
use crate::io::{Disk, Io, Volume, folder};
use crate::store::{Format, document, fingerprint, unique_id};

/// With fewer entries than this, every new one has the whole folder looked through.
const MANY_ENTRIES: usize = 64;
/// Where there are no locks to tell, an entry counts as in use for this long after it was opened.
const UNLOCKED_USE: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(Clone)]
pub struct Scratch {
    root: PathBuf,
    pub cap_bytes: Option<u64>,
    /// What may still be added before the folder is looked through again.
    headroom_bytes: Arc<AtomicU64>,
    is_on_network: Arc<OnceLock<bool>>,
}

pub enum Found<T, New = Building> {
    Ready(T),
    Missing(New),
}

impl Scratch {
    /// An entry of any other version is built again.
    pub const FORMAT: Format = Format { name: "graphspool-scratch", oldest: 2, newest: 2 };

    pub fn new(root: &Path, cap_bytes: Option<u64>) -> Self {
        let (headroom_bytes, is_on_network) = Default::default();
        Self { root: root.into(), cap_bytes, headroom_bytes, is_on_network }
    }

    pub fn is_on_network(&self, disk: &dyn Disk) -> bool {
        *self.is_on_network.get_or_init(|| disk.is_on_network(&self.root))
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
            let made_here = folder::exists(&path.join(INDEX)) || folder::exists(&lock_path(path));
            Kind::of(path).is_some() && made_here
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
    pub fn clean(&self, io: &Io) -> (u64, u64) {
        let before = self.used_bytes();
        self.entries().iter().for_each(|path| evict(io, path));
        let left = self.used_bytes();
        (before.saturating_sub(left), left)
    }

    /// The entries whose removal may be tried without taking one from under its user.
    fn removable(&self, has_locks: bool) -> Vec<PathBuf> {
        let is_recent = |file: &PathBuf| {
            folder::modified(file).is_some_and(|at| at.elapsed().unwrap_or_default() < UNLOCKED_USE)
        };
        let mut entries = self.entries();
        entries.retain(|of| has_locks || ![of.join(INDEX), lock_path(of)].iter().any(is_recent));
        entries
    }

    /// Removes what dead processes left.
    fn reclaim(&self, io: &Io, has_locks: bool) {
        for path in self.removable(has_locks) {
            if is_transient(&path) {
                evict(io, &path);
            } else if folder::exists(&lock_path(&path)) {
                when_idle(io, &path, || Ok(()));
            }
        }
    }

    /// Evicts the least recently used entries until `bytes` more fit.
    fn make_room(&self, io: &Io, bytes: u64, has_locks: bool) -> Result<()> {
        if self
            .headroom_bytes
            .fetch_update(Relaxed, Relaxed, |left| left.checked_sub(bytes + 4096))
            .is_ok()
        {
            return Ok(());
        }
        self.reclaim(io, has_locks);
        let limit = self.limit_bytes()?;
        let mut entries = self.removable(has_locks);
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
            evict(io, path);
        }
        // A little, since other processes add entries too. Looking every time would be quadratic.
        if entries.len() >= MANY_ENTRIES {
            self.headroom_bytes
                .store(limit.saturating_sub(self.used_bytes() + bytes) / 16, Relaxed);
        }
        Ok(())
    }

    fn path_of(&self, kind: Kind, key: &str) -> PathBuf {
        // With the version in the name, releases that share a folder leave each other's alone.
        self.root.join(format!("{}-{}", kind.name(), fingerprint(&(Self::FORMAT.newest, key))))
    }

    pub fn has(&self, kind: Kind, key: &str) -> bool {
        folder::exists(&self.path_of(kind, key))
    }

    /// Removes an entry, unless it is in use.
    pub fn forget(&self, io: &Io, kind: Kind, key: &str) {
        evict(io, &self.path_of(kind, key));
    }

    /// Opens an entry. If it is missing or damaged, or `open` declines it, room is made for about
    /// `bytes` and this caller is to build it, while those of other processes wait.
    pub fn find<Index: DeserializeOwned, T>(
        &self,
        io: &Io,
        (kind, key): (Kind, &str),
        bytes: u64,
        open: impl FnOnce(Index, Entry) -> Result<Option<T>>,
    ) -> Result<Found<T>> {
        use error::Kind::{Damaged, Missing};
        let path = self.path_of(kind, key);
        folder::create(&self.root)?;
        let building = Building::begin(io, path.clone())?;
        if let Some(entry) = Entry::open(io, &path)?
            && let Ok((index, _)) = document::read(&path.join(INDEX), Self::FORMAT)
        {
            match open(index, entry) {
                Ok(Some(found)) => return Ok(Found::Ready(found)),
                Err(e) if e.is_in_source || ![Damaged, Missing].contains(&e.kind) => return Err(e),
                _ => {}
            }
        }
        let has_locks = building.lock.is_enforced();
        if !has_locks {
            io.monitor.warn(format!(
                "{}: its file system has no locks, so processes that share this scratch can undo \
                 each other's work. Point scratch= at a local disk.",
                self.root.display()
            ));
        }
        folder::remove(io, building.folder())?;
        folder::remove(io, &path)?;
        self.make_room(io, bytes, has_locks)?;
        folder::create(building.folder())?;
        Ok(Found::Missing(building))
    }

    /// `find`, with `build` to fill the folder of an entry that is missing.
    pub fn obtain<Index: Serialize + DeserializeOwned, T>(
        &self,
        io: &Io,
        name: (Kind, &str),
        bytes: u64,
        mut open: impl FnMut(Index, Entry) -> Result<Option<T>>,
        build: impl FnOnce(&Path) -> Result<Index>,
    ) -> Result<T> {
        let building = match self.find(io, name, bytes, &mut open)? {
            Found::Ready(found) => return Ok(found),
            Found::Missing(building) => building,
        };
        let index = build(building.folder())?;
        let entry = building.publish(io, &index)?;
        match open(index, entry)? {
            Some(built) => Ok(built),
            None => {
                fail!(Io, "{}: a new entry was out of date. Check the clock.", self.root.display())
            }
        }
    }

    /// An empty folder that lasts as long as the result, and is reclaimed after a crash.
    pub fn temporary(&self, io: &Io) -> Result<Entry> {
        self.obtain(io, (Kind::Temp, &unique_id()), 0, |(), entry| Ok(Some(entry)), |_| Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicBool;

    use super::*;
    use crate::base::random::Random;

    #[test]
    fn room_is_made_while_others_open_entries() {
        let (root, io) = (tempfile::tempdir().unwrap(), Io::default());
        let scratch = Scratch::new(root.path(), None);
        let make = |at: u64| {
            let open = |(), entry: Entry| Ok(Some(entry.path().join(INDEX)));
            scratch.obtain(&io, (Kind::Hot, &format!("{at:032x}")), 0, open, |_| Ok(())).unwrap()
        };
        let (indexes, is_done): (Vec<_>, _) = ((0..60).map(make).collect(), AtomicBool::new(false));
        let made = std::thread::scope(|scope| {
            scope.spawn(|| {
                let mut random = Random::new(&[]);
                while !is_done.load(Relaxed) {
                    folder::touch(&indexes[random.below(60) as usize]);
                }
            });
            let made =
                crate::Error::catch(|| (0..60).try_for_each(|_| scratch.make_room(&io, 1, true)));
            is_done.store(true, Relaxed);
            made
        });
        made.unwrap();
        assert_eq!(scratch.entries().len(), 60);
    }
}
