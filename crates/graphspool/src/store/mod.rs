//! The store on disk: its manifest, its arrays and their checksums.

mod array;
mod codec;
pub(crate) mod consistency;
pub mod document;
mod dtype;
mod manifest;
pub mod numbers;
mod units;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

pub use array::{ArrayEntry, ArrayWriter, FileEntry};
pub use codec::CodecEntry;
pub use document::Format;
pub use dtype::Dtype;
pub use manifest::{Arrays, Manifest, NodeType, Relation};
pub use units::{UNITLESS_BYTES, UnitSums, Units, UnitsEntry, UnitsWriter};

use crate::Result;
use crate::base::error::fail;
use crate::io::{Io, Lock, folder};

pub const MANIFEST: &str = "manifest.json";
const LOCK: &str = "derive.lock";

pub struct Store {
    pub path: PathBuf,
    pub manifest: Manifest,
    pub version: u32,
}

impl Store {
    pub const FORMAT: Format = Format { name: "graphspool-store", oldest: 1, newest: 2 };
    /// What the name of every file or folder that is added to a published store starts with.
    pub const ADDED: &str = "derived-";

    /// Reads the manifest, and checks that it holds together.
    pub fn open(path: &Path) -> Result<Self> {
        if !folder::exists(&path.join(MANIFEST)) {
            let cause =
                if path.exists() { "not a store: it has no manifest.json" } else { "not found" };
            fail!(Missing, "{}: {cause}. Make a store with `graphspool import`.", path.display());
        }
        let (manifest, version): (Manifest, _) =
            document::read(&path.join(MANIFEST), Self::FORMAT)?;
        if let Err(cause) = manifest.check() {
            fail!(Damaged, "{}: {cause}. Import the graph again.", path.join(MANIFEST).display());
        }
        consistency::check(&manifest)
            .or_else(|cause| document::malformed(&path.join(MANIFEST), cause))?;
        Ok(Self { path: path.into(), manifest, version })
    }

    /// Runs `work`, which may add files and publish a manifest, while no other change is made.
    pub fn change<T>(io: &Io, path: &Path, work: impl FnOnce(Self) -> Result<T>) -> Result<T> {
        let lock = Lock::wait(io, &path.join(LOCK), "waiting for another change to the store")?;
        if !lock.is_enforced() {
            io.monitor.warn(format!(
                "{}: its file system has no locks, so nothing keeps two changes apart. Make one \
                 at a time.",
                path.display()
            ));
        }
        let result = Self::remove_unlisted(io, path).and_then(work);
        // What a failure left, or what was replaced. The next change would remove it too.
        let _ = Self::remove_unlisted(io, path).and_then(|_| folder::remove(io, &path.join(LOCK)));
        result
    }

    fn remove_unlisted(io: &Io, path: &Path) -> Result<Self> {
        let store = Self::open(path)?;
        let arrays = store.manifest.arrays().flat_map(ArrayEntry::with_checksums);
        let listed: HashSet<&str> = arrays.map(|array| &*array.file.path).collect();
        for file in folder::list(path) {
            let name = file.file_name().unwrap_or_default().to_string_lossy();
            if name.starts_with(Self::ADDED) && !listed.contains(&*name) {
                // No name is used twice, so what is still open on NFS can wait for the next change.
                let _ = folder::remove(io, &file);
            }
        }
        Ok(store)
    }

    /// Publishes a manifest whose files are already durable.
    pub fn write_manifest(io: &Io, path: &Path, manifest: &Manifest) -> Result<()> {
        document::write(io, &path.join(MANIFEST), Self::FORMAT, manifest)
    }
}

/// A short name for anything that can be hashed, the same in every process.
pub fn fingerprint(value: &impl std::hash::Hash) -> String {
    let mut hasher = xxhash_rust::xxh3::Xxh3::new();
    value.hash(&mut hasher);
    format!("{:032x}", hasher.digest128())
}

/// A name that nothing else has.
pub fn unique_id() -> String {
    let mut bytes = [0u8; 16];
    let _ = rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty());
    fingerprint(&(bytes, std::time::SystemTime::now(), std::process::id()))
}
