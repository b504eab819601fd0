//! Giving an older store its unit checksums. Their files are written and synced first, and then
//! one rename of the manifest publishes them all.

use std::path::Path;

use crate::Result;
use crate::base::error::Kind;
use crate::io::{Io, Reader, folder};
use crate::rows::Table;
use crate::store::{ArrayEntry, Store, UNITLESS_BYTES, Units, UnitsWriter, unique_id};

/// Also replaces unit checksums that are missing or damaged. Returns how many arrays got some.
pub fn upgrade(io: &Io, path: &Path) -> Result<usize> {
    Store::change(io, path, |Store { mut manifest, version, .. }| {
        let (mut reader, mut count) = (Reader::new(io, Reader::ARENA_BYTES), 0);
        let (id, prefix) = (manifest.id.clone(), format!("{}{}", Store::ADDED, &unique_id()[..12]));
        let read = |reader: &mut Reader, array: &ArrayEntry, sink: &mut dyn FnMut(&[u8]) -> _| {
            let table = Table::stored(io, (path, &id), array, None)?;
            let task = io.monitor.task(format!("reading {}", table.label), table.bytes(), "B");
            table.read_checked(reader, &task, sink)
        };
        for array in manifest.arrays_mut().filter(|array| array.bytes() > UNITLESS_BYTES) {
            match array.units.as_ref().map(|of| read(&mut reader, &of.crc32c, &mut |_| Ok(()))) {
                Some(Ok(())) => continue,
                Some(Err(e)) if ![Kind::Damaged, Kind::Missing].contains(&e.kind) => return Err(e),
                _ => array.units = None,
            }
            let units = Units::new(array.bytes() / array.rows(), array.offset());
            let mut writer = UnitsWriter::new(io, &path.join(format!("{prefix}-{count}")), units);
            read(&mut reader, array, &mut |bytes| writer.push(bytes))?;
            array.units = writer.finish()?;
            count += 1;
        }
        if count > 0 || version < Store::FORMAT.newest {
            folder::sync(io, path)?;
            Store::write_manifest(io, path, &manifest)?;
        }
        Ok(count)
    })
}
