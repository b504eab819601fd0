//! Reads and writes that fail, as each seed has it. A run gives right batches or a clear error.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use graphspool::Result;
use graphspool::base::error::Kind;
use graphspool::base::random::Random;
use graphspool::base::sync::Mutex;
use graphspool::io::{
    Backend, Completion, DataFile, Disk, Io, OutputFile, Queue, ReadOp, Reader, Stream, folder,
};
use graphspool::memory::Sorter;
use graphspool::scratch::Scratch;
use graphspool::spool::Spool;
use graphspool::topology::Graph;

use crate::faulty::{Faults, FaultyDisk, POSTED, poster};
use crate::jobs::{self, Batches, Shape, contents, engine};

const SHAPE: Shape = Shape::USUAL;
const MIXED_SCHEDULES: u64 = 1008;
/// The rest all flip bits.
const SCHEDULES: u64 = MIXED_SCHEDULES + 1008;
const BACKENDS: [Backend; 3] = [Backend::Auto, Backend::Pread, Backend::Buffered];

/// Half the mixed schedules have only faults that pass.
fn faults_of(seed: u64) -> (Faults, bool) {
    let mut random = Random::new(&[seed]);
    let mut chance = |most: f64| most * random.fraction() * random.below(2) as f64;
    let (short, interrupted, again, late) = (chance(0.15), chance(0.1), chance(0.1), chance(0.3));
    let passing = Faults { short, interrupted, again, late, ..Faults::default() };
    // Rare flips get past the first reads of a run, and so reach its sweeps and its later batches.
    let flipped = 0.3 * random.fraction().powi(3);
    if seed >= MIXED_SCHEDULES {
        return (Faults { flipped, ..passing }, false);
    }
    let faults = match random.below(6) {
        0 => Faults { failed: 0.05 * random.fraction(), ..passing },
        1 => Faults { flipped, ..passing },
        2 => Faults { room_bytes: Some(random.below(150_000)), ..passing },
        _ => return (passing, true),
    };
    (faults, false)
}

struct Bench {
    root: PathBuf,
    batches: Batches,
    derived: Vec<Vec<u8>>,
    spool_cap: u64,
}

impl Bench {
    fn new(root: &Path) -> Self {
        let [store, derived] = ["store", "derived"].map(|name| root.join(name));
        for path in [&store, &derived] {
            SHAPE.import(FaultyDisk::healthy(), path).unwrap();
        }
        SHAPE.import(FaultyDisk::healthy(), &root.join("old")).unwrap();
        jobs::drop_unit_checksums(&root.join("old"));
        jobs::derive(FaultyDisk::healthy(), &derived, "sum").unwrap();
        let healthy = engine(FaultyDisk::healthy(), &root.join("scratch"), false);
        let batches = SHAPE.load(&healthy, &store, "sweep").unwrap();
        let spool_cap = SHAPE.spool_cap(&healthy, &store);
        Self { root: root.into(), batches, derived: contents(&derived).unwrap(), spool_cap }
    }

    fn run(&self, seed: u64, faults: Faults) -> Result<()> {
        let store = if seed.is_multiple_of(5) { "old" } else { "store" };
        let [store, scratch, made] = [store, "scratch", "made"].map(|name| self.root.join(name));
        let stale = folder::list(&scratch)
            .into_iter()
            .filter(|of| !of.to_string_lossy().contains("probe-"));
        let partial = folder::with_suffix(&made, ".partial");
        stale
            .chain([made.clone(), partial])
            .for_each(|path| folder::remove(&Io::default(), &path).unwrap());
        let disk = FaultyDisk::new(BACKENDS[seed as usize % 3], faults, seed);
        let engine = engine(disk.clone(), &scratch, seed / 3 % 2 == 1);
        match seed / 6 % 4 {
            0 => assert!(SHAPE.load(&engine, &store, "direct")? == self.batches),
            1 => assert!(SHAPE.load(&engine, &store, "sweep")? == self.batches),
            2 => {
                let cap = (seed / 96 % 2 == 1).then_some(self.spool_cap);
                SHAPE.spool_within(&engine, &store, &made, cap)?;
                assert!(SHAPE.replay(&engine, &made)? == self.batches);
            }
            _ => {
                SHAPE.import(disk.clone(), &made)?;
                jobs::derive(disk, &made, "sum")?;
                assert!(contents(&made)? == self.derived);
            }
        }
        Ok(())
    }
}

#[test]
fn no_schedule_hangs_or_gives_a_wrong_row() {
    let (report, results) = mpsc::channel();
    for first in 0..4 {
        let report = report.clone();
        std::thread::spawn(move || {
            let root = tempfile::tempdir().unwrap();
            let bench = Bench::new(root.path());
            for seed in (0..SCHEDULES).filter(|seed| seed / 24 % 4 == first) {
                let run = || Ok(bench.run(seed, faults_of(seed).0));
                if report.send((seed, graphspool::Error::catch(run), bench.root.clone())).is_err() {
                    return;
                }
            }
        });
    }
    drop(report);
    let (mut refused, mut endured, mut in_rows) = (0, 0, 0);
    for _ in 0..SCHEDULES {
        let (seed, result, root) = results.recv_timeout(Duration::from_secs(120)).expect("a hang");
        let (faults, is_passing) = faults_of(seed);
        let Err(error) = result.unwrap_or_else(|e| panic!("seed {seed}: {e}")) else {
            endured += u64::from(!is_passing);
            continue;
        };
        let names_file = error.message.starts_with(root.to_str().unwrap());
        let has_offset = !error.message.contains("cannot read") || error.message.contains("offset");
        let is_clear = names_file && has_offset && [Kind::Io, Kind::Damaged].contains(&error.kind);
        assert!(!is_passing && is_clear, "seed {seed}, {faults:?}: {error}");
        refused += 1;
        in_rows += u64::from(error.message.contains(".x.bin: changed or damaged"));
    }
    println!(
        "{refused} errors, {in_rows} for a flip in the store's rows; {endured} runs got round a lasting fault; {POSTED:?} from io_uring"
    );
    assert!(refused > 100 && endured > 100 && in_rows > 50);
    assert!(POSTED.load(Relaxed) > 100 || poster().is_none());
}

fn some_file(root: &Path, disk: &dyn Disk) -> Arc<DataFile> {
    std::fs::write(root.join("rows.bin"), [7; 20_000]).unwrap();
    DataFile::open(disk, &root.join("rows.bin")).unwrap()
}

#[test]
fn a_fault_that_never_passes_is_an_error_with_the_file_and_offset() {
    let root = tempfile::tempdir().unwrap();
    for faults in
        [Faults { again: 1.0, ..Faults::default() }, Faults { failed: 1.0, ..Faults::default() }]
    {
        let io = Io::new(FaultyDisk::new(Backend::Auto, faults, 0));
        let file = some_file(root.path(), &*io.disk);
        let error = Reader::new(&io, 1 << 16).read_into(&file, 9000, &mut [0; 10]).unwrap_err();
        assert!(error.message.contains("rows.bin: cannot read at offset 9000"), "{error}");
        let error =
            OutputFile::create(&io, &root.path().join("out")).unwrap().write(&[1], 77).unwrap_err();
        assert!(error.message.contains("out: cannot write at offset 77"), "{error}");
    }
}

#[test]
fn a_large_file_is_whole_or_its_writing_fails() {
    let root = tempfile::tempdir().unwrap();
    let numbers: Vec<u32> = (0..6_000_000).collect();
    for room_bytes in [None, Some(23_900_000)] {
        let short = if room_bytes.is_none() { 0.1 } else { 0.0 };
        let faults = Faults { short, again: 0.1, room_bytes, ..Faults::default() };
        let io = Io::new(FaultyDisk::new(Backend::Auto, faults, 0));
        let file = OutputFile::create(&io, &root.path().join("out")).unwrap();
        let mut stream = Stream::new(&file, graphspool::io::Extent::at(5), 300_000).unwrap();
        let written = stream.push(&file, bytemuck::cast_slice(&numbers));
        let written = written.and_then(|()| stream.flush(&file).map(drop));
        let is_whole =
            std::fs::read(file.path()).unwrap()[5..] == *bytemuck::cast_slice::<_, u8>(&numbers);
        assert_eq!([written.is_ok(), is_whole], [room_bytes.is_none(); 2]);
    }
}

#[test]
fn slices_and_tiles_give_the_bytes_of_one_pass_or_an_error() {
    let (root, shape) =
        (tempfile::tempdir().unwrap(), Shape { nodes: 9001, edges: 20_000, width: 301 });
    let store = root.path().join("store");
    shape.import(FaultyDisk::healthy(), &store).unwrap();
    let shaped = |width: usize, rows: Option<u64>, copies: bool| serde_json::json!({"slice_width": width, "block_rows": rows, "copies": copies});
    for (shape, incoming) in [
        (shaped(77, None, true), false),
        (shaped(77, None, false), true),
        (shaped(160, Some(4000), true), true),
    ] {
        let whole = (shaped(301, None, false), incoming);
        jobs::derive_within(FaultyDisk::healthy(), &store, "sum", whole).unwrap();
        let expected = contents(&store).unwrap();
        let on = |faults| FaultyDisk::new(Backend::Auto, faults, 0);
        let derive =
            |faults| jobs::derive_within(on(faults), &store, "sum", (shape.clone(), incoming));
        derive(Faults { short: 0.2, again: 0.1, ..Faults::default() }).unwrap();
        assert!(contents(&store).unwrap() == expected);
        let error = derive(Faults { flipped: 0.5, ..Faults::default() }).unwrap_err();
        assert_eq!(error.kind, Kind::Damaged, "{error}");
    }
}

#[test]
fn a_bit_that_flips_in_a_sort_is_found() {
    let root = tempfile::tempdir().unwrap();
    let io =
        Io::new(FaultyDisk::new(Backend::Auto, Faults { flipped: 1.0, ..Faults::default() }, 0));
    let mut sorter = Sorter::new(&io, &root.path().join("runs"), 4000, 1);
    (0..2000u64).try_for_each(|record| sorter.push(record)).unwrap();
    assert_eq!(sorter.finish(|_| Ok(())).unwrap_err().kind, Kind::Damaged);
}

/// Its reads never end. It marks their memory, and notes where that is.
#[derive(Clone, Default)]
struct DeadDisk(Arc<Mutex<Vec<usize>>>);

impl Disk for DeadDisk {
    fn queue(&self, _: &DataFile) -> Box<dyn Queue> {
        Box::new(self.clone())
    }
}

impl Queue for DeadDisk {
    fn depth(&self) -> usize {
        4
    }

    unsafe fn submit(&mut self, op: ReadOp) {
        // SAFETY: the memory is the queue's until it returns the tag.
        unsafe { op.into.write(0x5A) };
        self.0.lock().push(op.into.expose_provenance());
    }

    fn wait(&mut self, _: usize, timeout: Duration, _: &mut Vec<Completion>) -> io::Result<()> {
        std::thread::sleep(timeout);
        Ok(())
    }

    fn name(&self) -> &'static str {
        "dead"
    }
}

#[test]
fn a_stall_is_reported_while_it_lasts_and_its_buffer_outlives_it() {
    let (root, disk) = (tempfile::tempdir().unwrap(), DeadDisk::default());
    let (io, file) = (Io::new(Arc::new(disk.clone())), some_file(root.path(), &disk));
    std::thread::scope(|scope| {
        let read = scope.spawn(|| Reader::new(&io, 1 << 16).read_into(&file, 9000, &mut [0; 10]));
        let started = Instant::now();
        while io.monitor.report().is_none() && started.elapsed() < Duration::from_secs(60) {
            std::thread::sleep(Duration::from_millis(100));
        }
        let (report, warnings) = (io.monitor.report(), io.monitor.take_warnings());
        io.monitor.cancel();
        let label = report.unwrap().label;
        assert!(
            label.starts_with("stalled") && label.ends_with("rows.bin at offset 9000"),
            "{label}"
        );
        assert!(warnings.len() == 1 && warnings[0].contains("rows.bin at offset 9000 has stalled"));
        assert_eq!(read.join().unwrap().unwrap_err().kind, Kind::Cancelled);
    });
    assert!(io.monitor.report().is_none());
    let address = std::ptr::with_exposed_provenance::<u8>(disk.0.lock()[0]);
    // SAFETY: the read never ended, so this must still be mapped, which is what is tested.
    assert_eq!(unsafe { address.read_volatile() }, 0x5A);
}

/// The bits of a manifest are tried where manifests are parsed.
#[test]
fn verify_finds_a_flipped_bit_in_any_byte() {
    let (root, shape) = (tempfile::tempdir().unwrap(), Shape { nodes: 16, edges: 24, width: 3 });
    let [store, spool] = ["store", "spool"].map(|name| root.path().join(name));
    let (io, scratch) =
        (Io::new(FaultyDisk::healthy()), Scratch::new(&root.path().join("s"), None));
    shape.import(io.disk.clone(), &store).unwrap();
    shape.spool(&engine(io.disk.clone(), scratch.root(), false), &store, &spool).unwrap();
    let (graph, spooled) =
        (Graph::open(&store, scratch.clone()).unwrap(), Spool::open(&spool, &scratch).unwrap());
    let faults = |path: &Path| match path.starts_with(&store) {
        true => graph.catalog.verify(&io, &graph.manifest.arrays().collect::<Vec<_>>()).unwrap().1,
        false => spooled.catalog.verify(&io, &spooled.arrays(true)).unwrap().1,
    };
    let folders = [store.clone(), spool.clone(), spool.join("rank0"), spool.join("rank1")];
    let files = folders.iter().flat_map(|of| folder::list(of));
    let mut tried = 0;
    for path in files.filter(|path| path.is_file() && !path.ends_with("manifest.json")) {
        let (good, file) = (std::fs::read(&path).unwrap(), OutputFile::resume(&io, &path).unwrap());
        for (at, byte) in (0..).zip(good) {
            file.write(&[byte ^ 1 << (at % 8)], at).unwrap();
            let found = faults(&path);
            assert!(found.len() == 1 && found[0].starts_with(path.to_str().unwrap()), "{found:?}");
            file.write(&[byte], at).unwrap();
            tried += 1;
        }
        assert!(faults(&path).is_empty());
    }
    assert!(tried > 1000, "{tried}");
}
