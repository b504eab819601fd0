//! Versioned JSON files that carry their own checksum.

use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::Result;
use crate::error::fail;
use crate::io::{Io, folder};

pub const VERSION: u32 = 1;
const MAX_BYTES: u64 = 256 << 20;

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

pub fn write(io: &Io, path: &Path, format: &str, content: &impl Serialize) -> Result<()> {
    let content = serde_json::to_string_pretty(content).expect("documents have string keys");
    folder::replace_file(io, path, wrap(format, VERSION, &content).as_bytes())
}

pub fn read<T: DeserializeOwned>(path: &Path, format: &str) -> Result<T> {
    parse(&folder::read_small_file(path, MAX_BYTES)?, path, format)
}

pub fn parse<T: DeserializeOwned>(bytes: &[u8], path: &Path, format: &str) -> Result<T> {
    let path = path.display();
    let remedy = "Restore it from a copy, or make it again.";
    let envelope: Envelope = match serde_json::from_slice(bytes) {
        Ok(envelope) => envelope,
        Err(cause) => fail!(Damaged, "{path}: damaged, or not graphspool's: {cause}. {remedy}"),
    };
    // Comparing whole files finds a flipped bit in the envelope too.
    if wrap(&envelope.format, envelope.version, envelope.content.get()).as_bytes() != bytes {
        fail!(Damaged, "{path}: damaged or edited: its checksum does not match. {remedy}");
    }
    if envelope.format != format {
        fail!(Input, "{path}: this is a {}, where a {format} is needed.", envelope.format);
    }
    if envelope.version != VERSION {
        let version = envelope.version;
        fail!(Input, "{path}: format version {version} is newer than this graphspool. Upgrade it.");
    }
    match serde_json::from_str(envelope.content.get()) {
        Ok(content) => Ok(content),
        Err(cause) => fail!(Damaged, "{path}: malformed: {cause}. {remedy}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_flipped_bit_is_found() {
        let good = wrap("kind", VERSION, "[1, 2]").into_bytes();
        assert_eq!(parse::<Vec<u8>>(&good, Path::new("f"), "kind").unwrap(), [1, 2]);
        for bit in 0..good.len() * 8 {
            let mut bad = good.clone();
            bad[bit / 8] ^= 1 << (bit % 8);
            assert!(parse::<Vec<u8>>(&bad, Path::new("f"), "kind").is_err(), "bit {bit}");
        }
    }

    #[test]
    fn a_newer_version_asks_for_an_upgrade() {
        let newer = wrap("kind", VERSION + 1, "[]");
        let error = parse::<Vec<u8>>(newer.as_bytes(), Path::new("f"), "kind").unwrap_err();
        assert!(error.message.contains("Upgrade"), "{error}");
    }
}
