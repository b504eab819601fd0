//! A disk that notes what a crash would leave, before and after every write, sync and rename.
//!
//! A file's bytes are durable once it is synced, and a name once its folder is. Everything else
//! may survive or not, each file and folder by itself.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use graphspool::base::random::Random;
use graphspool::base::sync::Mutex;
use graphspool::io::{DataFile, Disk, Queue, SystemDisk};

/// The files under a folder. `None` is a folder.
pub type Image = BTreeMap<PathBuf, Option<Vec<u8>>>;

/// Open handles keep removed files readable, and their numbers from being used again.
#[derive(Clone)]
enum Contents {
    Bytes(Vec<u8>),
    Names(Vec<(OsString, Arc<File>)>),
}

impl Contents {
    fn of(file: &File) -> Self {
        let path = format!("/proc/self/fd/{}", file.as_raw_fd());
        let Ok(entries) = fs::read_dir(&path) else {
            return Self::Bytes(fs::read(&path).unwrap_or_default());
        };
        let open =
            |entry: fs::DirEntry| Some((entry.file_name(), File::open(entry.path()).ok()?.into()));
        Self::Names(entries.flatten().filter_map(open).collect())
    }
}

struct State {
    durable: HashMap<u64, (Contents, File)>,
    images: BTreeSet<Image>,
    random: Random,
    operations: usize,
}

impl State {
    fn make_durable(&mut self, file: &File, deeply: bool) {
        let contents = Contents::of(file);
        if let (Contents::Names(names), true) = (&contents, deeply) {
            names.iter().for_each(|(_, file)| self.make_durable(file, true));
        }
        self.durable.insert(file.metadata().unwrap().ino(), (contents, file.try_clone().unwrap()));
    }

    /// `chances` are those that unsynced names, and unsynced bytes, survive.
    fn add(&mut self, image: &mut Image, (path, file): (&Path, &File), chances: [f64; 2]) {
        let durable = self.durable.get(&file.metadata().unwrap().ino()).map(|of| of.0.clone());
        let left = match (Contents::of(file), self.random.fraction()) {
            (Contents::Names(_), luck) if luck >= chances[0] => {
                durable.unwrap_or(Contents::Names(Vec::new()))
            }
            // The file's new length may be durable where its bytes are not.
            (Contents::Bytes(now), luck) if luck >= chances[1] => durable.unwrap_or_else(|| {
                Contents::Bytes(vec![0; now.len() * self.random.below(2) as usize])
            }),
            (now, _) => now,
        };
        match left {
            Contents::Bytes(bytes) => drop(image.insert(path.into(), Some(bytes))),
            Contents::Names(names) => {
                image.insert(path.into(), None);
                names
                    .iter()
                    .for_each(|(name, file)| self.add(image, (&path.join(name), file), chances));
            }
        }
    }
}

pub struct PowerCuts {
    root: File,
    state: Mutex<State>,
}

impl PowerCuts {
    /// What is under `root` now is durable.
    pub fn new(root: &Path) -> Arc<Self> {
        let (root, (durable, images, operations)) = (File::open(root).unwrap(), Default::default());
        let mut state = State { durable, images, random: Random::new(&[0]), operations };
        state.make_durable(&root, true);
        Arc::new(Self { root, state: state.into() })
    }

    fn image(&self, state: &mut State, chances: [f64; 2]) -> Image {
        let mut image = Image::new();
        state.add(&mut image, (Path::new(""), &self.root), chances);
        image
    }

    fn around<T>(&self, operation: impl FnOnce(&mut State) -> T) -> T {
        let cut = |state: &mut State| {
            // A killed process, a cut that spares nothing, one that spares names, and a mixture.
            for chances in [[1.0, 1.0], [0.0, 0.0], [1.0, 0.0], [0.5, 0.5]] {
                let image = self.image(state, chances);
                state.images.insert(image);
            }
        };
        let mut state = self.state.lock();
        state.operations += 1;
        cut(&mut state);
        let result = operation(&mut state);
        cut(&mut state);
        result
    }

    /// The number of operations, what crashes at them could leave, and what is durable now.
    pub fn outcomes(&self) -> (usize, BTreeSet<Image>, Image) {
        let mut state = self.state.lock();
        (state.operations, state.images.clone(), self.image(&mut state, [0.0, 0.0]))
    }
}

impl Disk for PowerCuts {
    fn queue(&self, file: &DataFile) -> Box<dyn Queue> {
        SystemDisk::default().queue(file)
    }

    fn write(&self, file: &File, bytes: &[u8], offset: u64) -> io::Result<usize> {
        self.around(|_| file.write_at(bytes, offset))
    }

    fn sync(&self, file: &File) -> io::Result<()> {
        self.around(|state| state.make_durable(file, false));
        Ok(())
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.around(|_| fs::rename(from, to))
    }
}

/// Replaces all that is under `root`.
pub fn restore(image: &Image, root: &Path) {
    fs::remove_dir_all(root).unwrap();
    for (path, bytes) in image {
        match bytes {
            Some(bytes) => fs::write(root.join(path), bytes).unwrap(),
            None => fs::create_dir_all(root.join(path)).unwrap(),
        }
    }
}
