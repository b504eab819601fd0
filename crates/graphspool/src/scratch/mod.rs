//! The scratch folder: things that can be made again, shared by the processes of a host.
//!
//! An entry `NAME` is a folder. It is built as `NAME.partial` while `NAME.lock` is held, and its
//! users hold a shared lock on its `entry.json`. So any process can tell what is in use, and what
//! a dead one left behind.

mod entry;
mod folder;

pub use entry::{Building, Entry, Kind};
pub use folder::{Found, Scratch};

use crate::Result;
use crate::base::error;
use crate::io::Io;

/// The one policy for a failure of scratch: the work goes on without it, which `None` stands for.
/// The user is told the `consequence`, if it is one to notice. A fault in the user's own data, a
/// budget that is too small and an interrupt are not scratch's, and stay errors.
pub fn optional<T>(io: &Io, result: Result<T>, consequence: Option<&str>) -> Result<Option<T>> {
    use error::Kind::{Damaged, Io, Missing};
    match result {
        Err(e) if !e.is_in_source && [Io, Missing, Damaged].contains(&e.kind) => {
            if let Some(consequence) = consequence {
                io.monitor.warn(format!("{e} Until then, {consequence}."));
            }
            Ok(None)
        }
        result => result.map(Some),
    }
}
