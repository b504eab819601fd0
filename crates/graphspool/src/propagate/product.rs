//! One product, from its plan to its last row.

use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use crossbeam_channel::{Sender, bounded};
use rayon::prelude::*;

use super::adjacency::Degrees;
use super::edges::Walk;
use super::join::Join;
use super::plan::{Sizes, Speeds};
use super::slices::{Slices, Strips};
use super::sources::{Scale, Sources, inverse_root};
use super::tiles::Tiles;
use super::{Adjacency, Input, Means, Norm, Shape};
use crate::base::progress::Task;
use crate::io::{DataFile, PAGE_BYTES, folder, measure_reads, measure_writes};
use crate::memory::{spawn_scoped, thread_pool};
use crate::store::{Dtype, numbers};
use crate::{Error, Result};

/// For a smaller input, measuring the disks would take longer than a better plan can save.
const MEASURED_FROM_BYTES: u64 = 256 << 20;
/// How many sums a thread finishes at a time.
const FINISHED_SUMS: usize = 1 << 14;

pub struct Product {
    pub adjacency: Adjacency,
    pub input: Input,
    pub output: Output,
    /// For tests, in place of the planner's choice.
    pub shape: Option<Shape>,
}

pub struct Output {
    /// A float type.
    pub dtype: Dtype,
    /// What progress is shown as.
    pub label: String,
    /// How an error names it: its place, and its own name.
    pub named: (String, String),
    /// The file that its rows will be written to from its start, if there is one. Unfinished rows
    /// then wait there, and take no other space.
    pub file: Option<PathBuf>,
}

impl Product {
    /// Gives `sink` the result's rows in order, some at a time. They are not to be trusted before
    /// it has returned.
    pub fn run(
        self,
        means: &Means,
        sink: &mut (dyn FnMut(&[u8]) -> Result<()> + Send),
    ) -> Result<()> {
        let (rows, width) = (self.adjacency.rows(), self.input.width());
        if rows == 0 || width == 0 {
            return Ok(());
        }
        let (means, _removed) = means.within("product")?;
        let scale = Scale::of(self.adjacency.norm, self.output.dtype);
        let shape = self.shape.map_or_else(|| self.plan(&means, scale), Ok)?;
        let Self { adjacency, input, output, .. } = self;
        let step = shape.slice_width;
        let ranges: Vec<_> = (0..width).step_by(step).map(|at| at..width.min(at + step)).collect();
        let has_blocks = shape.block_rows.is_some_and(|of| of < rows);
        let copies = shape.copies || matches!(input, Input::Fed { .. });
        let (dtype, copied_from) = (input.dtype(), copies.then_some(usize::from(!has_blocks)));
        let slices = Slices::new(&means, (input, adjacency.columns), &ranges, copied_from);
        let path = output.file.clone().unwrap_or_else(|| means.folder.join("results"));
        let join = || Join::new(&means, &path, rows, &ranges, output.dtype.bytes());
        let mut join = (ranges.len() > 1).then(join).transpose()?;

        let (finished, results) = bounded::<Vec<u8>>(4);
        let task = means.io.monitor.task(&output.label, rows * ranges.len() as u64, "rows");
        let (means, output, adjacency) = (&means, &output, &adjacency);
        let results_of = Results { output, norm: adjacency.norm, task, finished };
        let work = Work { means, adjacency, dtype, slices, scale, results: results_of };
        let deliver = move || {
            results.into_iter().try_for_each(|rows| match &mut join {
                Some(join) => join.push(&rows, sink),
                None => sink(&rows),
            })
        };
        let pool = thread_pool(means.threads)?;
        std::thread::scope(|scope| {
            let delivered = spawn_scoped(scope, "gs-results", || Error::catch(deliver))?;
            let summed = pool.install(|| match shape.block_rows {
                None => work.in_slices(&ranges),
                Some(block_rows) => work.in_tiles(&ranges, block_rows),
            });
            // If delivery fails, the sums only learn that no one is listening.
            delivered.join().expect("panics are caught").and(summed)
        })
    }

    fn plan(&self, means: &Means, scale: Scale) -> Result<Shape> {
        let (adjacency, width) = (&self.adjacency, self.input.width());
        let table = if let Input::Table(table) = &self.input { Some(table) } else { None };
        let result_item_bytes = self.output.dtype.bytes();
        let strip_rows = Strips::rows_within(means.strip_bytes(), width * result_item_bytes);
        let sizes = Sizes {
            rows: adjacency.rows(),
            columns: adjacency.columns,
            edges: adjacency.sources.rows(),
            width,
            item_bytes: self.input.dtype().bytes() as u64,
            result_item_bytes: result_item_bytes as u64,
            scale_bytes: scale.bytes() as u64,
            weight_bytes: adjacency.weights.as_ref().map_or(0, |of| of.row_bytes as u64),
            stored_bytes: table.map(|table| table.bytes()),
            page_width: PAGE_BYTES.div_ceil(strip_rows * result_item_bytes),
            threads: means.threads.max(1),
        };
        let is_large = sizes.whole_bytes() > means.room_bytes().max(MEASURED_FROM_BYTES);
        let Some(file) = table.and_then(|table| table.file()).filter(|_| is_large) else {
            return Ok(sizes.choose(means.room_bytes(), Speeds::ASSUMED));
        };
        let (io, time, probe) = (&means.io, Duration::from_millis(60), means.folder.join("probe"));
        let input = measure_reads(io, &file.open()?, time)?.bytes_per_s;
        let temporary_write = measure_writes(io, &probe, time, 64 << 20)?;
        let back = measure_reads(io, &DataFile::open(&*io.disk, &probe)?, time / 4)?;
        folder::remove(io, &probe)?;
        let speeds = Speeds { input, temporary_write, temporary_read: back.bytes_per_s };
        Ok(sizes.choose(means.room_bytes(), speeds))
    }
}

struct Work<'a> {
    means: &'a Means,
    adjacency: &'a Adjacency,
    /// Of the input.
    dtype: Dtype,
    slices: Slices,
    scale: Scale,
    results: Results<'a>,
}

/// How many rows are finished at a time.
fn batch_rows(means: &Means, width: usize) -> usize {
    ((means.buffer_bytes() / 8).min(1 << 18) / (width + 4)).max(1)
}

impl Work<'_> {
    fn in_slices(mut self, ranges: &[Range<usize>]) -> Result<()> {
        let Self { means, adjacency, dtype, .. } = self;
        let (rows, columns) = (adjacency.rows(), adjacency.columns as usize);
        let mut sources = Sources::new(means, (columns, ranges[0].len()), dtype, self.scale)?;
        if let Some(mut degrees) = Degrees::of_columns(means, adjacency)? {
            sources.set_scales(columns, &mut degrees)?;
            degrees.finish()?;
        }
        for (at, width) in ranges.iter().map(Range::len).enumerate() {
            sources.width = width;
            let mut filled = 0;
            self.slices.read(at, |rows| {
                filled += sources.set_rows(filled, rows);
                Ok(())
            })?;
            let mut walk = Walk::new(means, adjacency)?;
            let mut degrees = Degrees::of_rows(means, adjacency)?;
            let step = batch_rows(means, width);
            let mut sums = vec![0.0; step.min(rows as usize) * width];
            for first in (0..rows).step_by(step) {
                let count = step.min((rows - first) as usize);
                let sums = &mut sums[..count * width];
                walk.next_rows(count, |stretch| sources.add(stretch, sums))?;
                if let Err(error) = self.results.finish(sums, width, first, &mut degrees) {
                    return walk.finish().and(Err(error));
                }
            }
            walk.finish()?;
            degrees.map_or(Ok(()), Degrees::finish)?;
        }
        Ok(())
    }

    fn in_tiles(mut self, ranges: &[Range<usize>], block_rows: u64) -> Result<()> {
        let Self { means, adjacency, dtype, .. } = self;
        let (rows, columns) = (adjacency.rows(), adjacency.columns as usize);
        let (block_rows, widest) = (block_rows.min(rows), ranges[0].len());
        let chunk_rows = Strips::rows_within(means.buffer_bytes(), widest * dtype.bytes() + 16);
        let tiles = Tiles::sort(means, adjacency, block_rows, chunk_rows)?;
        let mut memory = means.huge_zeros(block_rows as usize * widest * 8)?;
        let mut chunk = Sources::new(means, (chunk_rows.min(columns), widest), dtype, self.scale)?;
        for (at, width) in ranges.iter().map(Range::len).enumerate() {
            chunk.width = width;
            let (mut walk, row_bytes) = (tiles.walk(means)?, chunk.row_bytes());
            let mut row_degrees = Degrees::of_rows(means, adjacency)?;
            for (block, first) in (0..rows).step_by(block_rows as usize).enumerate() {
                let count = block_rows.min(rows - first) as usize;
                let sums: &mut [f64] = bytemuck::cast_slice_mut(&mut memory[..count * width * 8]);
                let mut degrees = Degrees::of_columns(means, adjacency)?;
                let (mut number, mut filled) = (0, 0);
                walk.start_block(block)?;
                self.slices.read(at, |mut bytes| {
                    while !bytes.is_empty() {
                        let own = chunk_rows.min(columns - number * chunk_rows);
                        let missing = ((own - filled) * row_bytes).min(bytes.len());
                        filled +=
                            chunk.set_rows(filled, bytes.split_off(..missing).expect("within"));
                        if filled < own {
                            break;
                        }
                        degrees
                            .as_mut()
                            .map_or(Ok(()), |degrees| chunk.set_scales(own, degrees))?;
                        walk.next_tile(number as u64, (count, own), |of| chunk.add(of, sums))?;
                        (number, filled) = (number + 1, 0);
                    }
                    Ok(())
                })?;
                degrees.map_or(Ok(()), Degrees::finish)?;
                let step = batch_rows(means, width);
                for (sums, first) in sums.chunks_mut(step * width).zip((first..).step_by(step)) {
                    if let Err(error) = self.results.finish(sums, width, first, &mut row_degrees) {
                        return walk.finish().and(Err(error));
                    }
                }
            }
            walk.finish()?;
            row_degrees.map_or(Ok(()), Degrees::finish)?;
        }
        Ok(())
    }
}

struct Results<'a> {
    output: &'a Output,
    norm: Norm,
    task: Task,
    finished: Sender<Vec<u8>>,
}

impl Results<'_> {
    /// Scales and rounds the sums of the rows from `first` on, sends them, and leaves zeros.
    fn finish(
        &self,
        sums: &mut [f64],
        width: usize,
        first: u64,
        degrees: &mut Option<Degrees>,
    ) -> Result<()> {
        let (dtype, count, mut own) = (self.output.dtype, sums.len() / width, Vec::new());
        degrees.as_mut().map_or(Ok(()), |degrees| degrees.next(count, &mut own))?;
        let (mut rounded, step) =
            (vec![0; sums.len() * dtype.bytes()], FINISHED_SUMS.div_ceil(width));
        let parts = sums.par_chunks_mut(step * width);
        let parts = parts.zip(rounded.par_chunks_mut(step * width * dtype.bytes())).enumerate();
        let too_large = parts.find_map_first(|(part, (sums, rounded))| {
            let degrees = own.get(part * step..).unwrap_or_default();
            for (sums, &degree) in sums.chunks_exact_mut(width).zip(degrees) {
                if self.norm == Norm::Sym {
                    let scale = inverse_root(degree);
                    sums.iter_mut().for_each(|sum| *sum *= scale);
                } else if degree != 0.0 {
                    sums.iter_mut().for_each(|sum| *sum /= degree);
                }
            }
            let failed = numbers::encode(dtype, sums, rounded).err();
            let failed = failed.map(|at| (part * step + at / width, sums[at]));
            sums.fill(0.0);
            failed
        });
        if let Some((row, value)) = too_large {
            let (place, name) = &self.output.named;
            return Err(numbers::too_large((place, name), first + row as u64, value, dtype));
        }
        self.finished.send(rounded).or(Err(Error::cancelled()))?;
        self.task.advance(count as u64)
    }
}
