//! The one error type. A message names the file, the cause and the remedy.

use std::fmt;
use std::io::ErrorKind;
use std::path::Path;

use rustix::io::Errno;

use super::limits::ProcessLimit;

pub type Result<T> = std::result::Result<T, Error>;

/// What went wrong, as finely as callers tell failures apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Input,
    OutOfRange,
    Budget,
    Exists,
    Missing,
    Damaged,
    Io,
    Cancelled,
    Bug,
}

#[derive(Clone, Debug)]
pub struct Error {
    pub kind: Kind,
    pub message: String,
    /// The operating system's number for the cause.
    pub errno: Option<i32>,
    /// Whether it was met in the user's own data, where doing without scratch would not help.
    pub is_in_source: bool,
}

impl Error {
    pub fn new(kind: Kind, message: impl Into<String>) -> Self {
        let mut message = message.into();
        // Without this, a larger `memory=` would seem to be the remedy.
        if let Some(limit) = (kind == Kind::Budget).then(ProcessLimit::find).flatten() {
            message = format!("{message} {}", limit.remedy());
        }
        Self { kind, message, errno: None, is_in_source: false }
    }

    pub fn cancelled() -> Self {
        Self::new(Kind::Cancelled, "interrupted")
    }

    pub fn io(path: &Path, action: &str, cause: impl Into<std::io::Error>) -> Self {
        let cause = cause.into();
        let (kind, remedy) = match cause.kind() {
            ErrorKind::NotFound => (Kind::Missing, "Check the path."),
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => {
                (Kind::Io, "Free some space, or choose another disk.")
            }
            ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => {
                (Kind::Io, "Check its permissions, or choose another place.")
            }
            ErrorKind::FileTooLarge => {
                (Kind::Io, "Raise `ulimit -f`, or choose a disk that takes larger files.")
            }
            ErrorKind::OutOfMemory => (Kind::Budget, "Free some memory, or give a smaller budget."),
            _ => match Errno::from_io_error(&cause) {
                Some(Errno::MFILE | Errno::NFILE) => (Kind::Io, "Raise `ulimit -n`."),
                Some(Errno::AGAIN) => (Kind::Io, "Raise `ulimit -u` or `ulimit -v`, or try again."),
                _ => (Kind::Io, "Check the path and its disk, then try again."),
            },
        };
        let message = format!("{}: cannot {action}: {cause}. {remedy}", path.display());
        Self { errno: cause.raw_os_error(), ..Self::new(kind, message) }
    }

    /// For a temporary file.
    pub fn garbled(path: &Path) -> Self {
        let cause =
            "it reads back differently than it was written. Check the disk, then try again.";
        Self::new(Kind::Damaged, format!("{}: {cause}", path.display()))
    }

    /// Turns a thread's panic into an error, since the engine lives in someone else's process.
    pub fn catch<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).unwrap_or_else(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("a panic");
            Err(Self::new(Kind::Bug, format!("internal error: {text}. Please report it.")))
        })
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Returns early with an error of the given kind and a formatted message.
macro_rules! fail {
    ($kind:ident, $($text:tt)+) => {
        return Err($crate::Error::new($crate::base::error::Kind::$kind, format!($($text)+)))
    };
}
pub(crate) use fail;

/// A size for messages, rounded up so that it is safe to paste into `memory=`.
pub fn show_bytes(bytes: u64) -> String {
    match bytes {
        0..0x400 => format!("{bytes}B"),
        0x400..0x40_0000 => format!("{}KiB", bytes.div_ceil(1 << 10)),
        0x40_0000..0x4_0000_0000 => format!("{}MiB", bytes.div_ceil(1 << 20)),
        _ => format!("{}GiB", bytes.div_ceil(1 << 30)),
    }
}
