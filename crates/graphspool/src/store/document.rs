//! Versioned JSON files that carry their own checksum.

use std::fmt::Display;
use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::Result;
use crate::base::error::fail;
use crate::io::{Io, folder};

const MAX_BYTES: u64 = 256 << 20;
const REMEDY: &str = "Restore it from a copy, or make it again.";

/// A kind of document, and the versions of it that are read. The newest is the one written.
#[derive(Clone, Copy)]
pub struct Format {
    pub name: &'static str,
    pub oldest: u32,
    pub newest: u32,
}

#[derive(Deserialize)]
struct Envelope<'a> {
    format: String,
    version: u32,
    #[serde(borrow)]
    content: &'a RawValue,
}

fn wrap(format: &str, version: u32, content: &str) -> String {
    let sum = crc32c::crc32c(format!("{format} {version} {content}").as_bytes());
    format!(
        "{{\"format\": \"{format}\", \"version\": {version}, \"crc32c\": \"{sum:08x}\", \
         \"content\": {content}}}\n"
    )
}

pub fn write(io: &Io, path: &Path, format: Format, content: &impl Serialize) -> Result<()> {
    let content = serde_json::to_string_pretty(content).expect("documents have string keys");
    folder::replace_file(io, path, wrap(format.name, format.newest, &content).as_bytes())
}

/// The content, and the version that it was written in.
pub fn read<T: DeserializeOwned>(path: &Path, format: Format) -> Result<(T, u32)> {
    parse(&folder::read_small_file(path, MAX_BYTES)?, path, format)
}

/// The error for content that matches its checksum, and that no release would have written.
pub fn malformed<T>(path: &Path, cause: impl Display) -> Result<T> {
    fail!(Damaged, "{}: malformed: {cause}. {REMEDY}", path.display());
}

fn parse<T: DeserializeOwned>(bytes: &[u8], path: &Path, format: Format) -> Result<(T, u32)> {
    let (file, path) = (path, path.display());
    let envelope: Envelope = match serde_json::from_slice(bytes) {
        Ok(envelope) => envelope,
        Err(cause) => fail!(Damaged, "{path}: damaged, or not graphspool's: {cause}. {REMEDY}"),
    };
    // Comparing whole files finds a flipped bit in the envelope too.
    if wrap(&envelope.format, envelope.version, envelope.content.get()).as_bytes() != bytes {
        fail!(Damaged, "{path}: damaged or edited: its checksum does not match. {REMEDY}");
    }
    let (Format { name, oldest, newest }, version) = (format, envelope.version);
    if envelope.format != name {
        fail!(Input, "{path}: this is a {}, where a {name} is needed.", envelope.format);
    }
    if version > newest {
        fail!(Input, "{path}: format version {version} is newer than this graphspool. Upgrade it.");
    }
    if version < oldest {
        fail!(Input, "{path}: format version {version} is not one that is read. Make it again.");
    }
    match serde_json::from_str(envelope.content.get()) {
        Ok(content) => Ok((content, version)),
        Err(cause) => malformed(file, cause),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT: Format = Format { name: "kind", oldest: 2, newest: 3 };

    fn read(text: &[u8]) -> Result<(Vec<u8>, u32)> {
        parse(text, Path::new("f"), FORMAT)
    }

    #[test]
    fn every_flipped_bit_is_found() {
        let good = wrap("kind", 3, "[1, 2]").into_bytes();
        assert_eq!(read(&good).unwrap(), (vec![1, 2], 3));
        for bit in 0..good.len() * 8 {
            let mut bad = good.clone();
            bad[bit / 8] ^= 1 << (bit % 8);
            assert!(read(&bad).is_err(), "bit {bit}");
        }
    }

    #[test]
    fn a_range_of_versions_is_read() {
        let of = |version| read(wrap("kind", version, "[]").as_bytes());
        assert_eq!([of(2).unwrap().1, of(3).unwrap().1], [2, 3]);
        assert!(of(1).unwrap_err().message.contains("Make it again"));
        assert!(of(4).unwrap_err().message.contains("Upgrade"));
    }
}
