//! The seeded CPU simulator backend of greenroom.
