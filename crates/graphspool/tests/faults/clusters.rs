//! Every command on the file systems of a cluster, with the results that a local disk gives.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use graphspool::base::error::Kind;
use graphspool::io::{Io, Staging, folder};
use graphspool::loader::Engine;
use graphspool::rows::Space;
use graphspool::scratch::Scratch;
use serde_json::{Value, json};

use crate::faulty::FaultyDisk;
use crate::jobs::{self, Shape, contents, engine, typed};
use crate::network::{Mount, NetworkDisk, mapped};

/// Its rows and its edges are too many to be copied, and would be mapped.
const SHAPE: Shape = Shape { nodes: 2000, edges: 20_000, width: 50 };
const MOUNTS: [Mount; 5] = [
    Mount::Nfs,
    Mount::Windows,
    Mount::WithoutLocks(libc::ENOLCK),
    Mount::WithoutLocks(libc::ENOSYS),
    Mount::WithoutLocks(524),
];

/// A network folder, and a local one with a store.
struct Place {
    _root: tempfile::TempDir,
    remote: PathBuf,
    local: PathBuf,
    disk: Arc<NetworkDisk>,
}

impl Place {
    fn new(mount: Mount) -> Self {
        let root = tempfile::tempdir().unwrap();
        let [remote, local] =
            ["remote", "local"].map(|name| root.path().canonicalize().unwrap().join(name));
        folder::create(&remote).unwrap();
        SHAPE.import(FaultyDisk::healthy(), &local.join("store")).unwrap();
        Self { _root: root, disk: NetworkDisk::new(&remote, mount), remote, local }
    }

    fn with_remote_store(mount: Mount) -> (Self, PathBuf) {
        let place = Self::new(mount);
        let store = place.remote.join("store");
        SHAPE.import(place.disk.clone(), &store).unwrap();
        (place, store)
    }

    fn expected_batches(&self) -> jobs::Batches {
        let engine = engine(FaultyDisk::healthy(), &self.local.join("expected"), false);
        SHAPE.load(&engine, &self.local.join("store"), "direct").unwrap()
    }

    fn names(&self, folder: &Path) -> Vec<String> {
        self.disk.settle();
        let name = |path: &PathBuf| path.file_name().unwrap().to_string_lossy().into_owned();
        let mut names: Vec<_> = folder::list(folder).iter().map(name).collect();
        names.sort();
        names
    }
}

#[test]
fn import_leaves_the_store_and_nothing_else() {
    for mount in MOUNTS {
        let place = Place::new(mount);
        let (io, store) = (Io::new(place.disk.clone()), place.remote.join("store"));
        SHAPE.import_into(&io, Staging::begin(&io, &store, false).unwrap(), true).unwrap();
        assert!(contents(&store).unwrap() == contents(&place.local.join("store")).unwrap());
        assert_eq!(place.names(&place.remote), ["store"], "{mount:?}");
        assert_eq!(place.names(&store), place.names(&place.local.join("store")), "{mount:?}");
        assert!(io.monitor.take_warnings().is_empty());
    }
}

#[test]
fn an_input_that_the_caller_keeps_open_does_not_cost_the_import() {
    let place = Place::new(Mount::Nfs);
    let (io, store) = (Io::new(place.disk.clone()), place.remote.join("store"));
    let staging = Staging::begin(&io, &store, false).unwrap();
    folder::create(&staging.path().join("work")).unwrap();
    let open = std::fs::File::create(staging.path().join("work/unpacked")).unwrap();
    SHAPE.import_into(&io, staging, true).unwrap();
    assert!(contents(&store).unwrap() == contents(&place.local.join("store")).unwrap());
    assert!(io.monitor.take_warnings()[0].contains("store/work"));
    drop(open);
    assert!(place.names(&store.join("work")).is_empty());
}

#[test]
fn a_name_has_one_writer_and_is_free_after_a_failure() {
    for mount in [Mount::Nfs, Mount::Windows] {
        let place = Place::new(mount);
        let (io, store) = (Io::new(place.disk.clone()), place.remote.join("store"));
        let first = Staging::begin(&io, &store, false).unwrap();
        std::fs::write(first.path().join("half"), "written").unwrap();
        assert_eq!(SHAPE.import(place.disk.clone(), &store).unwrap_err().kind, Kind::Exists);
        assert!(folder::exists(&first.path().join("half")));
        drop(first);
        assert!(place.names(&place.remote).is_empty());
    }
}

#[test]
fn a_lock_that_fails_for_another_cause_is_an_error() {
    let place = Place::new(Mount::WithoutLocks(libc::EIO));
    let error = SHAPE.import(place.disk.clone(), &place.remote.join("store")).unwrap_err();
    assert!(error.message.contains("cannot lock it"), "{error}");
}

#[test]
fn derive_adds_and_replaces_columns() {
    let tiles = json!({"slice_width": 20, "block_rows": 900, "copies": true});
    for mount in MOUNTS {
        let (place, store) = Place::with_remote_store(mount);
        let local = place.local.join("store");
        for (name, how) in [("sum", (tiles.clone(), true)), ("x", (Value::Null, false))] {
            jobs::derive_within(place.disk.clone(), &store, name, how.clone()).unwrap();
            jobs::derive_within(FaultyDisk::healthy(), &local, name, how).unwrap();
            assert!(contents(&store).unwrap() == contents(&local).unwrap());
            assert_eq!(place.names(&store).len(), place.names(&local).len(), "{mount:?}");
        }
    }
}

#[test]
fn a_spool_is_written_and_replayed() {
    for (at, mount) in MOUNTS.into_iter().enumerate() {
        let (place, store) = Place::with_remote_store(mount);
        let scratch = [&place.local, &place.remote][at % 2].join("scratch");
        let (on, path) = (|| engine(place.disk.clone(), &scratch, false), place.remote.join("s"));
        for cap in [None, Some(SHAPE.spool_cap(&on(), &store))] {
            SHAPE.spool_within(&on(), &store, &path, cap).unwrap();
            assert!(SHAPE.replay(&on(), &path).unwrap() == place.expected_batches());
            let names = [place.names(&place.remote), place.names(&path)].concat();
            let is_left = |name: &&String| name.contains("partial") || name.contains("lock");
            assert_eq!(names.iter().find(is_left), None, "{mount:?}");
            std::fs::remove_dir_all(&path).unwrap();
        }
    }
}

#[test]
fn no_network_file_is_mapped() {
    let (place, store) = Place::with_remote_store(Mount::Nfs);
    let expected = place.expected_batches();
    for (home, plan, paged) in [
        (&place.local, "direct", false),
        (&place.remote, "direct", false),
        (&place.remote, "sweep", true),
    ] {
        let engine = engine(place.disk.clone(), &home.join("scratch"), paged);
        let (loader, io) = SHAPE.loader(&engine, &store, plan, Some(Space::Nodes(0))).unwrap();
        // It waits until the hot rows are in memory.
        let explained = loader.explain(&io, jobs::passes().remove(0)).unwrap();
        assert_eq!(explained["columns"][0]["resident_rows"], 660);
        assert!(SHAPE.collect(|pass| loader.start(&io, pass)).unwrap() == expected);
        assert_eq!(mapped(&place.remote), Vec::<PathBuf>::new());
        assert_eq!(mapped(&home.join("scratch")).is_empty(), *home == place.remote);
    }
}

#[test]
fn damage_in_network_scratch_is_repaired_and_in_a_network_store_is_an_error() {
    let (place, store) = Place::with_remote_store(Mount::Nfs);
    let scratch = place.remote.join("scratch");
    let load = || {
        let engine = engine(place.disk.clone(), &scratch, false);
        let (loader, io) = SHAPE.loader(&engine, &store, "direct", Some(Space::Nodes(0)))?;
        loader.explain(&io, jobs::passes().remove(0))?;
        SHAPE.collect(|pass| loader.start(&io, pass))
    };
    let flip = |path: &Path| {
        let mut bytes = std::fs::read(path).unwrap();
        bytes[1000] ^= 1;
        std::fs::write(path, bytes).unwrap();
    };
    load().unwrap();
    let hot = place.names(&scratch).into_iter().find(|name| name.starts_with("hot")).unwrap();
    flip(&scratch.join(hot).join("rows.bin"));
    assert!(load().unwrap() == place.expected_batches());
    flip(&store.join("edges0.sources.bin"));
    assert_eq!(load().unwrap_err().kind, Kind::Damaged);
}

#[test]
fn ranks_that_cannot_share_their_rows_divide_the_room_for_them() {
    let (place, shape) = (Place::new(Mount::Nfs), Shape { nodes: 400, edges: 400, width: 10_000 });
    let store = place.remote.join("wide");
    shape.import(place.disk.clone(), &store).unwrap();
    let resident_rows = |home: &Path, memory_bytes: u64| {
        let options = json!({"memory_bytes": memory_bytes, "scratch": home.join("scratch"),
            "threads": 1, "io": "auto"});
        let mut engine = Engine::new(typed(options));
        engine.disk = place.disk.clone();
        let (loader, io) = shape.loader(&Arc::new(engine), &store, "direct", None)?;
        let mut pass = jobs::passes().remove(0);
        (pass.shard.world, pass.shard.local_ranks) = (2, 2);
        let explained = loader.explain(&io, pass)?;
        graphspool::Result::Ok(explained["columns"][0]["resident_rows"].as_u64().unwrap())
    };
    let holds_all = |bytes: &u64| resident_rows(&place.local, *bytes).is_ok_and(|of| of == 400);
    let least_bytes = (4..100).map(|step| step << 22).find(holds_all).unwrap();
    assert!(resident_rows(&place.remote, least_bytes).unwrap() < 400);
    assert_eq!(resident_rows(&place.remote, 3 * least_bytes).unwrap(), 400);
}

#[test]
fn scratch_without_locks_keeps_what_is_in_use() {
    let place = Place::new(Mount::WithoutLocks(libc::ENOLCK));
    let (io, scratch) = (Io::new(place.disk.clone()), Scratch::new(&place.remote, None));
    let first = scratch.temporary(&io).unwrap();
    let second = scratch.temporary(&io).unwrap();
    assert!(folder::exists(first.path()) && folder::exists(second.path()));
    assert!(io.monitor.take_warnings()[0].contains("no locks"));
    drop((first, second));
    assert!(place.names(&place.remote).is_empty());
}
