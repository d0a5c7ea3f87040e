//! The checkers that keep state of their own. They know nothing of scheduling or of reports.

pub mod race;
pub mod registers;
