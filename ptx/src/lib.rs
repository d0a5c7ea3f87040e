//! A PTX parser and a checking 32-lane interpreter.
