//! Columns that are sparse products: of the source, and for further hops of the hop before.

use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Job, width_of};
use crate::Result;
use crate::propagate::{Adjacency, Input, Means, Norm, Output, Product, Recipe};
use crate::rows::Table;
use crate::store::{ArrayEntry, ArrayWriter, Manifest, fingerprint};
use crate::topology::{HeldOut, Match};

/// What the column's own writer takes.
const WRITER_BYTES: u64 = 4 << 20;

/// With `incoming` the column's owner is the relation's destination, and otherwise its source.
#[derive(Deserialize)]
pub(super) struct Neighbours {
    relation: usize,
    incoming: bool,
    norm: Norm,
    #[serde(default)]
    self_loops: bool,
    /// A column of the relation.
    weights: Option<String>,
    #[serde(default)]
    held_out: Vec<HeldOutSplit>,
}

/// Rows of the relation `of`, as a list or a mask, and how their edges are recognised.
#[derive(Deserialize)]
struct HeldOutSplit {
    split: ArrayEntry,
    of: usize,
    by: Match,
}

impl Neighbours {
    /// The node type whose rows are gathered.
    pub fn other_end(&self, manifest: &Manifest) -> usize {
        let relation = &manifest.relations[self.relation];
        if self.incoming { relation.src } else { relation.dst }
    }

    fn weights<'a>(&self, manifest: &'a Manifest) -> Option<&'a ArrayEntry> {
        Some(&manifest.relations[manifest.owner(self.relation)].columns[self.weights.as_ref()?])
    }
}

impl Job<'_> {
    fn means(&self) -> Means {
        let (io, folder, threads) = (self.io.clone(), self.work.clone(), self.request.threads);
        Means { io, folder, memory_bytes: self.request.memory_bytes - WRITER_BYTES, threads }
    }

    pub(super) fn adjacency(&self, of: &Neighbours) -> Result<Adjacency> {
        let splits = of.held_out.iter().map(|of| self.table(&of.split));
        let splits = splits.collect::<Result<Vec<_>>>()?;
        let paired = splits.iter().zip(&of.held_out);
        let held_out: Vec<_> =
            paired.map(|(split, &HeldOutSplit { of, by, .. })| HeldOut { split, of, by }).collect();
        let weights = of.weights(&self.store.manifest).map(|of| self.table(of)).transpose()?;
        let recipe = Recipe {
            store: (&self.store.path, &self.store.manifest),
            relation: of.relation,
            incoming: of.incoming,
            norm: of.norm,
            loops: of.self_loops.then_some(1.0),
            weights: weights.as_ref(),
            held_out: &held_out,
        };
        recipe.prepare(&self.means())
    }

    /// Writes the column `name` to `file`.
    pub(super) fn multiply(
        &self,
        adjacency: &Adjacency,
        source: Arc<Table>,
        (name, file): (&str, &Path),
    ) -> Result<ArrayEntry> {
        let (dtype, shape) = (self.request.dtype, source.decoded_shape_of(adjacency.rows()));
        let row_bytes = (width_of(&source) * dtype.bytes()) as u64;
        let mut out = ArrayWriter::for_rows(self.io, file, dtype, row_bytes)?;
        out.file().reserve(adjacency.rows() * row_bytes)?;
        let output = Output {
            dtype,
            label: format!("gathering {name}"),
            named: (self.store.path.display().to_string(), format!("{name:?}")),
            file: Some(file.into()),
        };
        let (adjacency, input) = (adjacency.clone(), Input::Table(source));
        let product = Product { adjacency, input, output, shape: self.request.shape };
        product.run(&self.means(), &mut |rows| out.push(rows))?;
        out.finish(shape)
    }

    /// Publishes each hop as it is finished, and goes on from those that an earlier job has left.
    /// Returns the record of the last.
    pub(super) fn propagate(
        &self,
        of: &Neighbours,
        source: &ArrayEntry,
        names: &[String],
    ) -> Result<Value> {
        let (request, mut manifest) = (self.request, self.store.manifest.clone());
        let work = self.work_of(of, source);
        let record = |at: usize| {
            let mut record = request.record.clone();
            record.extend([("hop".into(), json!(at + 1)), ("work".into(), json!(work))]);
            Value::from(record)
        };
        let earlier = manifest.attributes.get("derived").map(|of| &of[&request.record_key]);
        let is_done = |&at: &usize| earlier.is_some_and(|of| of[&names[at]] == record(at));
        // With all hops there, this is no job that was cut short.
        let done = (0..names.len()).take_while(is_done).count() % names.len();
        names[done..].iter().try_for_each(|name| self.refuse_existing(name))?;
        let mut source = match done {
            0 => source.clone(),
            _ => request.owner.columns(&mut manifest)[&names[done - 1]].clone(),
        };
        let row_bytes = width_of(&self.table(&source)?) * request.dtype.bytes();
        self.check_space(row_bytes * (names.len() - done))?;
        let adjacency = self.adjacency(of)?;
        for (at, name) in names.iter().enumerate().skip(done) {
            let table = Arc::new(self.table(&source)?);
            source = self.multiply(&adjacency, table.clone(), (name, &self.file(at, name)))?;
            table.check_unchanged(self.io)?;
            self.publish(&mut manifest, name, source.clone(), record(at))?;
        }
        Ok(record(names.len() - 1))
    }

    /// Names the contents that the hops are made from. The options are in their record.
    fn work_of(&self, of: &Neighbours, source: &ArrayEntry) -> String {
        let splits = of.held_out.iter().map(|of| &of.split);
        let arrays = [source].into_iter().chain(of.weights(&self.store.manifest)).chain(splits);
        fingerprint(&Vec::from_iter(arrays.map(|array| (&array.file.path, &array.extents))))
    }
}
