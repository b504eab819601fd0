//! Where in a file the packed rows of one batch lie, and the checked reading of them.

use std::ops::Range;
use std::sync::Arc;

use super::Table;
use crate::Result;
use crate::base::error::fail;
use crate::io::{DataFile, Extent, Rates, Reader, Span};

pub enum PackBytes {
    Together(Extent),
    /// In a spool whose batches share rows. The stretches ascend, and none is empty. The checksum
    /// is that of all their bytes, end to end.
    Apart {
        stretches: Vec<Range<u64>>,
        crc32c: u32,
    },
}

impl From<Extent> for PackBytes {
    fn from(extent: Extent) -> Self {
        Self::Together(extent)
    }
}

impl PackBytes {
    /// There must be `bytes`. `sink` is given them in order, in pieces of any size, and may be
    /// given damaged ones before the error that says so.
    pub fn read(
        &self,
        reader: &mut Reader,
        file: &Arc<DataFile>,
        bytes: usize,
        mut sink: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let (stretches, expected) = match self {
            Self::Together(extent) => return Table::read_extent(reader, file, extent, bytes, sink),
            Self::Apart { stretches, crc32c } => (stretches, *crc32c),
        };
        if stretches.iter().map(|of| of.end - of.start).sum::<u64>() == bytes as u64 {
            let mut found = 0;
            read_stretches(reader, file, stretches, |piece| {
                found = crc32c::crc32c_append(found, piece);
                sink(piece)
            })?;
            if found == expected {
                return Ok(());
            }
        }
        fail!(
            Damaged,
            "{}: changed or damaged: a batch's rows between bytes {} and {} do not match their \
             checksum. Restore the file, or make it again.",
            file.path().display(),
            stretches.first().map_or(0, |of| of.start),
            stretches.last().map_or(0, |of| of.end)
        );
    }
}

/// Stretches that lie close together share a read.
fn read_stretches(
    reader: &mut Reader,
    file: &Arc<DataFile>,
    stretches: &[Range<u64>],
    mut sink: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    let (gap_bytes, max_bytes) = (Rates::ASSUMED.gap_bytes(), reader.max_span_bytes() as u64);
    let pieces = stretches.iter().flat_map(|&Range { start, end }| {
        (start..end).step_by(max_bytes as usize).map(move |at| at..end.min(at + max_bytes))
    });
    let (mut planned, mut delivered) = (pieces.clone().peekable(), pieces.peekable());
    let spans = std::iter::from_fn(|| {
        let Range { start, mut end } = planned.next()?;
        while let Some(next) =
            planned.next_if(|next| next.start <= end + gap_bytes && next.end - start <= max_bytes)
        {
            end = next.end;
        }
        Some(Span { offset: start, bytes: (end - start) as usize })
    });
    reader.read(file, spans, |Span { offset, .. }, bytes| {
        while let Some(piece) = delivered.next_if(|of| of.end <= offset + bytes.len() as u64) {
            sink(&bytes[(piece.start - offset) as usize..(piece.end - offset) as usize])?;
        }
        Ok(())
    })
}
