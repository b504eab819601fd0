//! A crash at any point leaves the old state or the new one, and the command can be run again.

use std::path::Path;
use std::sync::Arc;

use graphspool::Result;
use graphspool::base::error::Kind;
use graphspool::io::{Disk, Io, folder};
use graphspool::scratch::Scratch;
use graphspool::store::Store;

use crate::faulty::FaultyDisk;
use crate::jobs::{self, Shape, contents, engine};
use crate::power::{PowerCuts, restore};

const SHAPE: Shape = Shape::USUAL;

/// `state` gives `None` where the command's result is missing, and panics where it is damaged.
fn crash_everywhere<T: PartialEq>(
    root: &Path,
    command: impl Fn(Arc<dyn Disk>) -> Result<()>,
    state: impl Fn() -> Option<T>,
) {
    let (old, disk) = (state(), PowerCuts::new(root));
    command(disk.clone()).unwrap();
    let (operations, images, durable) = disk.outcomes();
    let new = state();
    assert!(new.is_some() && new != old && operations >= 7);
    restore(&durable, root);
    assert!(state() == new, "a command that has returned is durable");
    let mut seen = [0, 0];
    for image in &images {
        restore(image, root);
        let (found, names) = (state(), image.keys().collect::<Vec<_>>());
        assert!(found == old || found == new, "neither state: {names:?}");
        seen[usize::from(found == new)] += 1;
        match command(FaultyDisk::healthy()) {
            // As after any finished run, what is there is not overwritten.
            Err(e) if e.kind == Kind::Exists && found == new => {}
            result => result.unwrap_or_else(|e| panic!("{e}: {names:?}")),
        }
        assert!(state() == new, "a wrong result after {names:?}");
    }
    assert!(seen[0] > 0 && seen[1] > 0);
    println!("{operations} operations; {} old states, {} new", seen[0], seen[1]);
}

fn unless_missing<T>(path: &Path, read: impl Fn() -> Result<T>) -> Option<T> {
    folder::exists(path).then(|| read().unwrap())
}

#[test]
fn import() {
    let root = tempfile::tempdir().unwrap();
    let store = root.path().join("store");
    let state = || unless_missing(&store, || contents(&store));
    crash_everywhere(root.path(), |disk| SHAPE.import(disk, &store), state);
    assert_eq!(folder::list(root.path()), [store]);
}

#[test]
fn derive() {
    let root = tempfile::tempdir().unwrap();
    let store = root.path().join("store");
    SHAPE.import(FaultyDisk::healthy(), &store).unwrap();
    let state = || Some(contents(&store).unwrap());
    crash_everywhere(root.path(), |disk| jobs::derive(disk, &store, "sum"), state);
    // A column that replaces its own source cannot be run twice to the same end.
    let (old, disk) = (state(), PowerCuts::new(root.path()));
    jobs::derive(disk.clone(), &store, "x").unwrap();
    let new = state();
    for image in disk.outcomes().1 {
        restore(&image, root.path());
        assert!([&old, &new].contains(&&state()));
    }
}

#[test]
fn upgrade() {
    let root = tempfile::tempdir().unwrap();
    let store = root.path().join("store");
    SHAPE.import(FaultyDisk::healthy(), &store).unwrap();
    jobs::drop_unit_checksums(&store);
    let state = || {
        let manifest = Store::open(&store).unwrap().manifest;
        let upgraded = manifest.arrays().filter(|array| array.units.is_some()).count();
        Some((upgraded, contents(&store).unwrap()))
    };
    let command = |disk| graphspool::build::upgrade(&Io::new(disk), &store).map(drop);
    crash_everywhere(root.path(), command, state);
}

#[test]
fn spool() {
    crash_spool(false);
}

#[test]
fn spool_that_shares_rows() {
    crash_spool(true);
}

fn crash_spool(is_capped: bool) {
    let (root, other) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let (store, path) = (other.path().join("store"), root.path().join("spool"));
    SHAPE.import(FaultyDisk::healthy(), &store).unwrap();
    let on = |disk| engine(disk, &other.path().join("scratch"), false);
    let expected = SHAPE.load(&on(FaultyDisk::healthy()), &store, "direct").unwrap();
    let state = || {
        let batches = unless_missing(&path, || SHAPE.replay(&on(FaultyDisk::healthy()), &path));
        batches.inspect(|batches| assert!(*batches == expected))
    };
    let cap = is_capped.then(|| SHAPE.spool_cap(&on(FaultyDisk::healthy()), &store));
    crash_everywhere(root.path(), |disk| SHAPE.spool_within(&on(disk), &store, &path, cap), state);
    assert_eq!(folder::exists(&path.join("rank0/places0.bin")), is_capped);
    assert!(cap.is_none_or(|cap| folder::size(&path) <= cap));
}

#[test]
fn hot_file() {
    let (root, other) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let store = other.path().join("store");
    SHAPE.import(FaultyDisk::healthy(), &store).unwrap();
    let load = |disk| SHAPE.load(&engine(disk, root.path(), false), &store, "direct");
    let entries = |kind: &str| {
        let mut all = folder::list(root.path());
        all.retain(|path| path.file_name().unwrap().to_string_lossy().starts_with(kind));
        all.retain(|path| path.extension().is_none());
        all
    };
    let expected = load(FaultyDisk::healthy()).unwrap();
    [entries("hot"), entries("ranks")]
        .concat()
        .iter()
        .try_for_each(|of| folder::remove(&Io::default(), of))
        .unwrap();
    let files = |entry: &Path| ["rows.bin", "entry.json"].map(|name| entry.join(name));
    let state = || {
        let [rows, index] = files(entries("hot").first()?);
        graphspool::store::document::read::<serde_json::Value>(&index, Scratch::FORMAT).unwrap();
        Some(std::fs::read(rows).unwrap())
    };
    let command = |disk| load(disk).map(|batches| assert!(batches == expected));
    crash_everywhere(root.path(), command, state);
}
