//! A small graph, and the commands that the tests run on it.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use graphspool::base::random::Random;
use graphspool::io::{Disk, Io, Reader, Staging, folder};
use graphspool::loader::{Asked, Engine, Loader, Replay};
use graphspool::pipeline::{Epoch, Next};
use graphspool::plan::Pass;
use graphspool::rows::Space;
use graphspool::sample::{Array, Lookup};
use graphspool::scratch::Scratch;
use graphspool::spool::Spool;
use graphspool::store::Store;
use graphspool::topology::Graph;
use graphspool::{Result, build};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::faulty::FaultyDisk;

pub const EPOCHS: u64 = 2;

/// Each batch's fields, by name.
pub type Batches = Vec<Vec<(String, Vec<u8>)>>;

pub fn typed<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

#[derive(Clone, Copy)]
pub struct Shape {
    pub nodes: u64,
    pub edges: u64,
    pub width: u64,
}

impl Shape {
    pub const USUAL: Self = Self { nodes: 400, edges: 3000, width: 50 };

    fn row(self, node: u64) -> impl Iterator<Item = f32> {
        (node * self.width..(node + 1) * self.width).map(|number| number as f32)
    }

    pub fn import(self, disk: Arc<dyn Disk>, store: &Path) -> Result<()> {
        let io = Io::new(disk);
        self.import_into(&io, Staging::begin(&io, store, false)?, false)
    }

    /// With `converts`, the rows come from a file in the work folder, as those of a table do.
    pub fn import_into(self, io: &Io, staging: Staging, converts: bool) -> Result<()> {
        let mut random = Random::new(&[7]);
        let ends: Vec<u64> = (0..2 * self.edges).map(|_| random.below(self.nodes)).collect();
        let x: Vec<f32> = (0..self.nodes).flat_map(|node| self.row(node)).collect();
        let arrays = [bytemuck::cast_slice::<_, u8>(&ends), bytemuck::cast_slice(&x)];
        let input = |at: usize, dtype: &str, shape: [u64; 2]| {
            json!({"label": "array", "location": {"memory": at}, "dtype": dtype, "shape": shape,
                "fortran": false, "big_endian": false, "refer": false})
        };
        let mut rows = input(1, "float32", [self.nodes, self.width]);
        if converts {
            let path = staging.path().join("work/x.bin");
            folder::create(&staging.path().join("work"))?;
            std::fs::write(&path, arrays[1]).unwrap();
            rows["location"] = json!({"file": {"path": path, "offset": 0}});
        }
        let recipe = json!({
            "typed": false, "attributes": {}, "memory_bytes": 32 << 20, "threads": 1,
            "nodes": [{"name": "", "count": self.nodes, "splits": {}, "extras": {},
                "columns": {"x": rows}}],
            "relations": [{"src": 0, "name": "", "dst": 0, "symmetric": false, "reverse": null,
                "ends": input(0, "int64", [self.edges, 2]), "columns": {}, "splits": {}}],
        });
        let arrays = arrays.map(|bytes| -> build::CopySpan {
            let bytes = bytes.to_vec();
            Box::new(move |span| Ok(bytes[span.offset as usize..][..span.bytes].to_vec()))
        });
        build::import(io, &typed(recipe), &arrays, staging)
    }

    /// Panics at a row that is not its node's.
    fn drain(self, mut epoch: Epoch, batches: &mut Batches) -> Result<()> {
        loop {
            let arrays = match epoch.next(Duration::from_millis(50))? {
                Next::Batch(arrays) => arrays,
                Next::NotYet => continue,
                Next::End => return Ok(()),
            };
            let rows = Array::ids(&arrays, "n0/n_id").iter().flat_map(|&node| self.row(node));
            let x = arrays.iter().find(|array| array.key == "n0/x").unwrap();
            assert!(rows.eq(x.data.cast::<f32>().iter().copied()), "a wrong row");
            batches.push(arrays.into_iter().map(|of| (of.key, of.data.to_vec())).collect());
        }
    }

    pub fn collect(self, start: impl Fn(Pass) -> Result<Epoch>) -> Result<Batches> {
        let mut batches = Vec::new();
        passes().into_iter().try_for_each(|pass| self.drain(start(pass)?, &mut batches))?;
        Ok(batches)
    }

    pub fn loader(
        self,
        engine: &Arc<Engine>,
        store: &Path,
        plan: &str,
        space: Option<Space>,
    ) -> Result<(Loader, Io)> {
        let (io, graph) =
            (Io::new(engine.disk.clone()), Graph::open(store, engine.scratch.clone())?);
        let table = graph.catalog.table(&io, &graph.manifest.nodes[0].columns["x"])?;
        let (key, rows) = ("n0/x".into(), "n0/n_id".into());
        let lookups = vec![Lookup { key, table, rows, space }];
        let request = json!({
            "seeds": [{"count": self.nodes / 4, "kind": {"nodes": 0}}], "aligned": false,
            "batch_size": self.nodes / 8, "shuffle": true, "drop_last": false, "hops": 2,
            "relations": [{"fanouts": [2, 2], "held_out": []}], "node_times": [null],
            "shared_fanout": false, "replace": false, "disjoint": false, "layers": false,
            "subgraph": "directional",
        });
        let hints = typed(json!({"plan": plan, "epochs": EPOCHS}));
        let asked = Asked {
            graph: &Arc::new(graph),
            request: typed(request),
            tables: vec![],
            lookups: &lookups,
        };
        let loader = engine.with_sampler(&io, asked, |sampler| {
            Loader::new(&io, engine.clone(), sampler, lookups.clone(), hints)
        });
        Ok((loader?, io))
    }

    pub fn load(self, engine: &Arc<Engine>, store: &Path, plan: &str) -> Result<Batches> {
        let (loader, io) = self.loader(engine, store, plan, Some(Space::Nodes(0)))?;
        self.collect(|pass| loader.start(&io, pass))
    }

    pub fn spool(self, engine: &Arc<Engine>, store: &Path, path: &Path) -> Result<()> {
        self.spool_within(engine, store, path, None)
    }

    /// Halfway from the least size of a spool that has no hot rows to its greatest.
    pub fn spool_cap(self, engine: &Arc<Engine>, store: &Path) -> u64 {
        let refusal = self.spool_within(engine, store, &store.with_extension("spool"), Some(0));
        let message = refusal.unwrap_err().message;
        let size = |text: &str| text.split_once(" bytes)")?.0.parse::<u64>().ok();
        let sizes: Vec<u64> = message.split('(').filter_map(size).collect();
        assert!(sizes[0] + 4000 < sizes[1], "{message}");
        sizes[0].midpoint(sizes[1])
    }

    /// Under a cap no row is hot, so that there are cold ones to share.
    pub fn spool_within(
        self,
        engine: &Arc<Engine>,
        store: &Path,
        path: &Path,
        cap: Option<u64>,
    ) -> Result<()> {
        let (loader, io) =
            self.loader(engine, store, "direct", cap.is_none().then_some(Space::Nodes(0)))?;
        let layout = json!({
            "typed": false, "nodes": ["node"], "relations": [["node", "to", "node"]],
            "layers": false, "negatives": null, "without_e_id": [], "store": null,
            "seeds": [{"of": "node", "ids_as_input": false, "time_dtype": null, "shift_labels": false}],
        });
        let options = json!({"path": path, "epochs": EPOCHS, "parts": 2, "topology_only": false,
            "layout": layout, "max_bytes": cap});
        loader.spool(&io, passes(), typed(options)).map(drop)
    }

    pub fn replay(self, engine: &Arc<Engine>, path: &Path) -> Result<Batches> {
        let (io, spool) = (Io::new(engine.disk.clone()), Spool::open(path, &engine.scratch)?);
        let replay = Replay::new(&io, engine.clone(), Arc::new(spool), 0)?;
        self.collect(|pass| replay.start(&io, pass))
    }
}

pub fn passes() -> Vec<Pass> {
    let shard = json!({"rank": 0, "world": 1, "even": false, "local_rank": 0, "local_ranks": 1});
    let pass = |epoch| typed(json!({"seed": 3, "epoch": epoch, "first_step": 0, "shard": shard}));
    (0..EPOCHS).map(pass).collect()
}

/// A third of the rows are hot.
pub fn engine(disk: Arc<dyn Disk>, scratch: &Path, paged: bool) -> Arc<Engine> {
    let mut engine = Engine::new(typed(json!({
        "memory_bytes": 16 << 20, "scratch": scratch, "scratch_bytes": 64 << 20, "threads": 2,
        "io": "auto", "hot_fraction": 0.33, "paged_topology": paged,
    })));
    engine.disk = disk;
    Arc::new(engine)
}

/// Sets the column `name` to the sum of each node's neighbours' rows.
pub fn derive(disk: Arc<dyn Disk>, store: &Path, name: &str) -> Result<()> {
    derive_within(disk, store, name, (Value::Null, false))
}

/// In this shape. With `incoming` it follows the edges as they are stored.
pub fn derive_within(
    disk: Arc<dyn Disk>,
    store: &Path,
    name: &str,
    (shape, incoming): (Value, bool),
) -> Result<()> {
    let request = json!({
        "store_id": Store::open(store)?.manifest.id, "owner": {"nodes": 0},
        "column": "x", "name": name, "dtype": "float32", "overwrite": true,
        "operation": {"neighbours": {"relation": 0, "incoming": incoming, "norm": "sum"}},
        "record": {"operation": "sum", "column": "x"}, "record_key": "",
        "memory_bytes": 32 << 20, "threads": 1, "shape": shape,
    });
    build::derive(&Io::new(disk), store, &typed(request), &[]).map(drop)
}

/// Leaves the store with what version 1 had.
pub fn drop_unit_checksums(store: &Path) {
    let mut manifest = Store::open(store).unwrap().manifest;
    manifest.arrays_mut().for_each(|array| array.units = None);
    Store::write_manifest(&Io::new(FaultyDisk::healthy()), store, &manifest).unwrap();
}

/// Every array of a store, compared with the checksums of its blocks and of its units.
pub fn contents(store: &Path) -> Result<Vec<Vec<u8>>> {
    let (io, graph) = (Io::default(), Graph::open(store, Scratch::new(Path::new("unused"), None))?);
    let (task, mut reader) = (io.monitor.task("", 0, ""), Reader::new(&io, 1 << 16));
    let read = |array| {
        let mut all = Vec::new();
        let table = graph.catalog.peek(&io, array)?;
        table.read_checked(&mut reader, &task, |bytes| {
            all.extend_from_slice(bytes);
            Ok(())
        })?;
        assert!(all == table.read(&mut reader, &Vec::from_iter(0..table.rows()))?);
        Ok(all)
    };
    graph.manifest.arrays().map(read).collect()
}
