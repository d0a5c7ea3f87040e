//! Shapes, programs and the state machine that every greenroom backend runs under.
