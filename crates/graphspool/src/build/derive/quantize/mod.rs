//! A column in 8 or 4 bits, made in one pass. One batch of rows is read while another is encoded.

mod places;

use std::path::Path;

use crossbeam_channel::bounded;
use rayon::prelude::*;

use super::Job;
use crate::base::error::fail;
use crate::rows::{Codec, ErrorReport, Errors, Table};
use crate::store::{ArrayEntry, ArrayWriter, CodecEntry, Dtype};
use crate::{Error, Result};

const BATCH_BYTES: usize = 3 << 20;
/// A batch is cut into the same parts whatever the threads, so the errors add up the same.
const MAX_PARTS: usize = 16;

impl Job<'_> {
    /// The size of a quantised row of `source`, if it can have one.
    pub(super) fn quantised_row_bytes(&self, source: &Table, bits: u8) -> Result<usize> {
        let (path, name) = (self.store.path.display(), &self.request.column);
        let (dtype, most) = (source.decoded_dtype(), CodecEntry::MAX_WIDTH);
        let width = source.decoded_row_bytes() / dtype.bytes();
        if !dtype.is_float() {
            fail!(
                Input,
                "{path}: {name:?} holds {}, and only floats are quantised. If its numbers are \
                 measures, make floats of them first with `derive cast`.",
                dtype.name()
            );
        }
        if !(2..=most).contains(&(width as u64)) {
            fail!(
                Input,
                "{path}: only rows of 2 to {most} numbers are quantised, and those of {name:?} \
                 have {width}. `derive cast` can store them as float16."
            );
        }
        Ok(CodecEntry::row_bytes(bits, dtype, width))
    }

    pub(super) fn quantize(
        &self,
        source: &Table,
        bits: u8,
        file: &Path,
    ) -> Result<(ArrayEntry, ErrorReport)> {
        let shape = source.decoded_shape_of(source.rows());
        let codec = Codec::new(self.fit_codec(source, bits)?, source.decoded_dtype(), &shape[1..]);
        let stored_bytes = codec.stored_row_bytes() as u64;
        let mut out = ArrayWriter::for_rows(self.io, file, Dtype::Uint8, stored_bytes)?;
        let report = self.encode_all(source, &codec, &mut out)?;
        self.check_error(&report, bits)?;
        let stored = out.finish(vec![source.rows(), stored_bytes])?;
        let (dtype, codec) = (codec.dtype(), Some(codec.entry().clone().into()));
        Ok((ArrayEntry { dtype, shape, codec, ..stored }, report))
    }

    /// Warns of an error far above the usual, and refuses it where the source would be lost.
    fn check_error(&self, report: &ErrorReport, bits: u8) -> Result<()> {
        let is_large = report.relative > if bits == 8 { 0.05 } else { 0.35 };
        let (path, name) = (self.store.path.display(), &self.request.column);
        let cause = format!(
            "{path}: in {bits} bits {name:?} has an error of {:.1}% of a standard deviation, and \
             {} rows with several outliers are coarse. If those stand for missing values, make \
             them NaN",
            100.0 * report.relative,
            report.coarse_rows
        );
        if is_large && self.request.name == *name {
            fail!(Input, "{cause}. It was not replaced: to have it anyway, give it another name.");
        } else if is_large || report.coarse_rows > 0 {
            self.io.monitor.warn(format!("{cause}."));
        }
        Ok(())
    }

    fn encode_all(
        &self,
        source: &Table,
        codec: &Codec,
        out: &mut ArrayWriter,
    ) -> Result<ErrorReport> {
        let (row_bytes, stored_bytes) = (codec.decoded_row_bytes(), codec.stored_row_bytes());
        let parts =
            (BATCH_BYTES / Codec::ENCODING_BYTES_PER_PLACE / codec.width()).clamp(1, MAX_PARTS);
        let part_rows = (BATCH_BYTES / parts / row_bytes.max(stored_bytes)).max(1);
        let (mut errors, mut encoded, mut done) =
            (vec![Errors::new(codec.width()); parts], Vec::new(), 0);
        self.in_batches(source, parts * part_rows * row_bytes, |rows| {
            encoded.resize(rows.len() / row_bytes * stored_bytes, 0);
            let outs = encoded.par_chunks_mut(part_rows * stored_bytes).zip(&mut errors);
            let parts = rows.par_chunks(part_rows * row_bytes).zip(outs).enumerate();
            let failed = parts.find_map_first(|(part, (rows, (out, errors)))| {
                Some(done + part * part_rows + codec.encode_rows(rows, out, errors).err()?.row)
            });
            if let Some(row) = failed {
                let (path, name) = (self.store.path.display(), &self.request.column);
                fail!(
                    Input,
                    "{path}: row {row} of {name:?} has several values that are too far from the \
                     other rows' to quantise. If they stand for missing values, make them NaN."
                );
            }
            done += rows.len() / row_bytes;
            out.push(&encoded)
        })?;
        Ok(Errors::report(&errors, codec))
    }

    /// Runs `work` in the pool on each `batch_bytes` of decoded rows, while this thread reads on.
    fn in_batches(
        &self,
        source: &Table,
        batch_bytes: usize,
        mut work: impl FnMut(&[u8]) -> Result<()> + Send,
    ) -> Result<()> {
        let ((to_work, full), (to_refill, empty)) = (bounded::<Vec<u8>>(1), bounded(2));
        let _ = to_refill.send(Vec::with_capacity(batch_bytes));
        let mut worked = Ok(());
        let read = self.pool.in_place_scope(|scope| {
            let worked = &mut worked;
            // Either side stops when the other drops its ends of the channels.
            scope.spawn(move |_| {
                *worked = full.iter().try_for_each(|batch| {
                    work(&batch)?;
                    let _ = to_refill.send(batch);
                    Ok(())
                });
            });
            let (to_work, mut batch) = (to_work, Vec::with_capacity(batch_bytes));
            self.read_rows(source, |mut rows| {
                while !rows.is_empty() {
                    let count = rows.len().min(batch_bytes - batch.len());
                    batch.extend_from_slice(rows.split_off(..count).expect("within"));
                    if batch.len() == batch_bytes {
                        to_work.send(std::mem::take(&mut batch)).map_err(|_| Error::cancelled())?;
                        batch = empty.recv().map_err(|_| Error::cancelled())?;
                        batch.clear();
                    }
                }
                Ok(())
            })?;
            to_work.send(batch).map_err(|_| Error::cancelled())
        });
        worked.and(read)
    }
}
