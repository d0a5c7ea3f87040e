//! One suite of behaviour rules for every greenroom backend.
