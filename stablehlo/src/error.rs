//! The two ways in which a module is refused.

/// Returns an `InvalidArgument` error, with a formatted message, unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err(invalid!($($message)+));
        }
    };
}

/// An error for input that breaks the specification or a limit.
macro_rules! invalid {
    ($($message:tt)+) => { greenroom_model::Error::invalid(format!($($message)+)) };
}

/// An error for valid input that cannot be compiled.
macro_rules! unsupported {
    ($($message:tt)+) => {
        greenroom_model::Error::new(greenroom_model::ErrorKind::Unimplemented, format!($($message)+))
    };
}
