//! What is on disk: the store, and the scratch folder of things made from it.

mod array;
pub mod document;
mod dtype;
mod manifest;
mod scratch;

use std::path::{Path, PathBuf};

pub use array::{ArrayEntry, ArrayWriter, FileEntry};
pub use dtype::Dtype;
pub use manifest::{Arrays, Manifest, NodeType, Relation};
pub use scratch::{Entry, Scratch};

use crate::Result;
use crate::error::fail;
use crate::io::{Io, folder};

pub const MANIFEST: &str = "manifest.json";
const FORMAT: &str = "graphspool-store";

pub struct Store {
    pub path: PathBuf,
    pub manifest: Manifest,
}

impl Store {
    /// Reads the manifest, and checks that it holds together.
    pub fn open(path: &Path) -> Result<Self> {
        if !folder::exists(&path.join(MANIFEST)) {
            let cause =
                if path.exists() { "not a store: it has no manifest.json" } else { "not found" };
            fail!(Missing, "{}: {cause}. Make a store with `graphspool import`.", path.display());
        }
        let manifest: Manifest = document::read(&path.join(MANIFEST), FORMAT)?;
        if let Err(cause) = manifest.check() {
            fail!(Damaged, "{}: {cause}. Import the graph again.", path.join(MANIFEST).display());
        }
        Ok(Self { path: path.into(), manifest })
    }

    /// Publishes a manifest whose files are already durable.
    pub fn write_manifest(io: &Io, path: &Path, manifest: &Manifest) -> Result<()> {
        document::write(io, &path.join(MANIFEST), FORMAT, manifest)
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
