//! A simulation-first GPU runtime.
