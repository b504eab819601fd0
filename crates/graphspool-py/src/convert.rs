//! Errors, JSON and arrays, between Rust and Python.

use std::mem::ManuallyDrop;

use graphspool::base::error::Kind;
use graphspool::memory::Buffer;
use numpy::PyArray1;
use numpy::ndarray::ArrayViewMut1;
use pyo3::exceptions::{PyKeyboardInterrupt, PyValueError};
use pyo3::prelude::*;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub fn raise(error: graphspool::Error) -> PyErr {
    let class = match error.kind {
        Kind::Input => "InputError",
        Kind::OutOfRange => "OutOfRangeError",
        Kind::Budget => "BudgetError",
        Kind::Exists => "ExistsError",
        Kind::Missing => "MissingError",
        Kind::Damaged => "DamagedError",
        Kind::Io => "StorageError",
        Kind::Bug => "Error",
        Kind::Cancelled => return PyKeyboardInterrupt::new_err(()),
    };
    Python::attach(|py| {
        let made = py
            .import("graphspool._base.errors")
            .and_then(|errors| errors.call_method1(class, (error.message,)))
            .and_then(|made| match error.errno {
                Some(errno) => made.setattr("errno", errno).map(|()| made),
                None => Ok(made),
            });
        made.map_or_else(|failure| failure, PyErr::from_value)
    })
}

pub fn from_json<T: DeserializeOwned>(text: &str) -> PyResult<T> {
    let invalid =
        |cause| graphspool::Error::new(Kind::Input, format!("invalid argument: {cause}."));
    serde_json::from_str(text).map_err(|cause| raise(invalid(cause)))
}

pub fn to_json(value: &impl Serialize) -> PyResult<String> {
    serde_json::to_string(value).map_err(|cause| PyValueError::new_err(cause.to_string()))
}

/// An object of the process that made it. A forked child has a copy without its threads, and
/// with locks that the parent still holds, so there it is neither used nor dropped.
pub struct Local<T> {
    value: ManuallyDrop<T>,
    pid: u32,
}

impl<T> Local<T> {
    pub fn new(value: T) -> Self {
        Self { value: ManuallyDrop::new(value), pid: std::process::id() }
    }

    pub fn get(&self) -> PyResult<&T> {
        if self.pid != std::process::id() {
            let message = "this was started before a fork, and cannot go on in the child. Start it again there.";
            return Err(raise(graphspool::Error::new(Kind::Input, message)));
        }
        Ok(&self.value)
    }
}

impl<T> Drop for Local<T> {
    fn drop(&mut self) {
        if self.pid == std::process::id() {
            // SAFETY: this is its last use.
            unsafe { ManuallyDrop::drop(&mut self.value) }
        }
    }
}

/// The base of a numpy array. Its buffer goes back to the pool with the array's last view.
#[pyclass(frozen)]
struct Lent {
    _buffer: Buffer,
}

pub fn lend(py: Python<'_>, mut buffer: Buffer) -> PyResult<Bound<'_, PyArray1<u8>>> {
    // SAFETY: the bytes do not move with the buffer, which only the array refers to from here on.
    unsafe {
        let view = ArrayViewMut1::from_shape_ptr(buffer.len(), buffer.as_mut_ptr());
        Ok(PyArray1::borrow_from_array(&view, Bound::new(py, Lent { _buffer: buffer })?.into_any()))
    }
}
