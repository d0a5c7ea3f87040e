//! `PJRT_Error`.

use std::cmp::Reverse;
use std::error::Error as StdError;
use std::fmt::{self, Write};
use std::ptr;

use greenroom::sim::Finding;
use greenroom::{Error, ErrorKind, Result};

use crate::abi::{Cursor, Handle, Input, UserData, slice_of};

/// A status code of the API. As the cause of an error, it is the one that the caller chose.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Code(i32);

impl Code {
    const OK: Self = Self(0);
    const UNKNOWN: Self = Self(2);
    pub const DEADLINE_EXCEEDED: Self = Self(4);
    pub const NOT_FOUND: Self = Self(5);
    pub const ALREADY_EXISTS: Self = Self(6);

    const OF_KINDS: [(ErrorKind, Self); 10] = [
        (ErrorKind::Cancelled, Self(1)),
        (ErrorKind::InvalidArgument, Self(3)),
        (ErrorKind::DeadlineExceeded, Self::DEADLINE_EXCEEDED),
        (ErrorKind::ResourceExhausted, Self(8)),
        (ErrorKind::FailedPrecondition, Self(9)),
        (ErrorKind::Finding, Self(10)),
        (ErrorKind::Unimplemented, Self(12)),
        (ErrorKind::Internal, Self(13)),
        (ErrorKind::DeviceFault, Self(13)),
        (ErrorKind::Unavailable, Self(14)),
    ];

    pub fn of(error: &Error) -> Self {
        let kind = match (error.kind(), error.find_cause::<Error>()) {
            _ if error.find_cause::<Finding>().is_some() => ErrorKind::Finding,
            // A replica's failure cancels its group, and callers want to know the failure.
            (ErrorKind::Cancelled, Some(cause)) => return Self::of(cause),
            (kind, _) => kind,
        };
        let of_kind = || Self::OF_KINDS.iter().find(|(known, _)| *known == kind).map(|(_, code)| code);
        *error.find_cause().or_else(of_kind).unwrap_or(&Self::UNKNOWN)
    }

    fn with_message(self, message: &[u8]) -> Error {
        let kind = Self::OF_KINDS.iter().find(|(_, code)| *code == self).map(|(kind, _)| *kind);
        Error::new(kind.unwrap_or(ErrorKind::Internal), String::from_utf8_lossy(message)).caused_by(self)
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PJRT status {}", self.0)
    }
}

impl StdError for Code {}

/// A code and a message from the caller.
pub(crate) struct Status(pub Result<()>);

impl Status {
    pub fn into_error(self) -> Result<Error> {
        self.0.err().ok_or_else(|| Error::invalid("an error's code cannot be OK"))
    }
}

impl Input for Status {
    fn take(cursor: &mut Cursor) -> Result<Self> {
        let (code, message) = <(i32, &[u8])>::take(cursor)?;
        Ok(Self(if Code(code) == Code::OK { Ok(()) } else { Err(Code(code).with_message(message)) }))
    }
}

pub(crate) fn unimplemented(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Unimplemented, message)
}

/// An error and the causes that add to it, without the lines of Rust that called the runtime.
pub(crate) fn describe(error: &Error) -> String {
    let mut text = String::from(error.message());
    for cause in std::iter::successors(error.source(), |&cause| cause.source()) {
        let said = match (cause.downcast_ref::<Error>(), cause.downcast_ref::<Finding>()) {
            (Some(error), _) => error.message().into(),
            (_, Some(finding)) => without_rust(finding).to_string(),
            _ => cause.to_string(),
        };
        if !cause.is::<Code>() && !text.contains(&said) {
            _ = write!(text, "\ncaused by: {said}");
        }
    }
    text.lines().filter_map(without_rust_location).collect::<Vec<_>>().join("\n")
}

/// The finding without the lines of Rust that called the runtime.
pub(crate) fn without_rust(finding: &Finding) -> Finding {
    let mut finding = finding.without_lines(|line| line.file.ends_with(".rs"));
    for site in &mut finding.sites {
        site.description = without_rust_location(&site.description).unwrap_or_default().into();
    }
    finding
}

/// The runtime puts a location at the end of a line, or on one of its own.
fn without_rust_location(line: &str) -> Option<&str> {
    let Some(end) = line.find(".rs:") else { return Some(line) };
    let leads = [", made at ", " (submitted at ", " (at ", " at "];
    match leads
        .iter()
        .filter_map(|lead| line[..end].rfind(lead).map(|at| (at + lead.len(), Reverse(at))))
        .max()
    {
        Some((_, Reverse(start))) => Some(&line[..start]),
        None => Some(line).filter(|line| !line.trim_start().starts_with([':', '-'])),
    }
}

/// An error as the caller holds it.
#[repr(C)]
pub(crate) struct Failure {
    methods: &'static Methods,
    error: Error,
    message: String,
}

impl Handle for Failure {
    const NAME: &str = "error";
}

/// `PJRT_Error_FunctionTable`.
#[repr(C)]
struct Methods {
    struct_size: usize,
    instance_size: usize,
    extension_start: usize,
    destroy: extern "C" fn(Option<Box<Failure>>),
    message: extern "C" fn(&Failure, &mut *const u8, &mut usize),
    code: extern "C" fn(&Failure) -> i32,
    for_each_payload: extern "C" fn(&Failure, UserData, UserData),
}

static METHODS: Methods = {
    extern "C" fn destroy(_: Option<Box<Failure>>) {}
    extern "C" fn message(failure: &Failure, start: &mut *const u8, len: &mut usize) {
        (*start, *len) = (failure.message.as_ptr(), failure.message.len());
    }
    extern "C" fn code(failure: &Failure) -> i32 {
        Code::of(&failure.error).0
    }
    extern "C" fn for_each_payload(_: &Failure, _visitor: UserData, _: UserData) {}
    let (struct_size, instance_size) = (size_of::<Methods>(), size_of::<&Methods>());
    Methods { struct_size, instance_size, extension_start: 0, destroy, message, code, for_each_payload }
};

impl Failure {
    /// A result for the caller to own, which is null for success.
    pub fn of(result: Result<()>) -> *mut Self {
        let failure = |error| Self { methods: &METHODS, message: describe(&error), error };
        result.map_or_else(|error| Box::into_raw(Box::new(failure(error))), |()| ptr::null_mut())
    }

    /// `PJRT_CallbackError`, with which a caller's callback makes its result.
    pub unsafe extern "C" fn from_callback(code: i32, message: *const u8, len: usize) -> *mut Self {
        // SAFETY: the callback passes a string.
        Self::of(unsafe { slice_of(message, len) }.and_then(|message| Err(Code(code).with_message(message))))
    }

    pub fn into_error(self) -> Error {
        self.error
    }
}

pub(crate) fn message(failure: &Failure) -> Result<&str> {
    Ok(&failure.message)
}

pub(crate) fn code(failure: &Failure) -> Result<i32> {
    Ok(Code::of(&failure.error).0)
}

/// The plugin's errors have no payloads.
pub(crate) fn for_each_payload(_: &Failure, _visitor: UserData, _: UserData) -> Result<()> {
    Ok(())
}
