//! Puts the shared library of `greenroom check` into the command, since `cargo install` copies only programs.
//!
//! Stable Cargo cannot name a dependency's shared library. But it builds that beside the dependency's `rlib`,
//! whose path is among the compiler's arguments.

use proc_macro::TokenStream;

/// The bytes of `greenroom-check-libraries`, which the calling crate must depend on. They are empty where
/// nothing is being linked, as under `cargo check`.
#[proc_macro]
pub fn library(_: TokenStream) -> TokenStream {
    let path = std::env::args().find_map(|argument| {
        Some(format!("{}.so", argument.strip_prefix("greenroom_check_libraries=")?.strip_suffix(".rlib")?))
    });
    let path = path.and_then(|path| std::fs::canonicalize(path).ok());
    let code = path.map_or("&[]".into(), |path| format!("include_bytes!({:?})", path.to_string_lossy()));
    code.parse().expect("both forms are expressions")
}
