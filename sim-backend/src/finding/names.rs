//! Mangled names, as their authors wrote them.

use std::fmt::{self, Write};

use cpp_demangle::{DemangleOptions, Symbol};

/// A longer symbol is left as it is.
const LONGEST_SYMBOL: usize = 4096;
/// Templates make names of any length, and a short symbol can stand for a huge one.
const LONGEST_NAME: usize = 160;

/// The text with each C++ or Rust symbol in it demangled.
pub fn demangled(text: String) -> String {
    if !text.contains("_Z") && !text.contains("_R") {
        return text;
    }
    let ends_word = |it: char| !it.is_ascii_alphanumeric() && it != '_' && it != '$';
    let mut result = String::new();
    for piece in text.split_inclusive(ends_word) {
        let word = piece.trim_end_matches(ends_word);
        let name = (word.len() <= LONGEST_SYMBOL).then(|| rust(word).or_else(|| cpp(word))).flatten();
        result.extend([name.as_deref().unwrap_or(word), &piece[word.len()..]]);
    }
    result
}

fn rust(word: &str) -> Option<String> {
    // The older scheme is C++'s, and differs only in the hash at its end.
    let hash = word.rsplit_once("17h").map(|(_, hash)| hash);
    let is_legacy = word.starts_with("_ZN") && hash.is_some_and(|hash| hash.find('E') == Some(16));
    if !is_legacy && !word.starts_with("_R") {
        return None;
    }
    // PTX allows no dot in a name, so LLVM spells it this way.
    let word = word.replace("_$_", ".");
    let name = rustc_demangle::try_demangle(&word).ok()?;
    Short::written_by(|out| write!(out, "{name:#}"))
}

fn cpp(word: &str) -> Option<String> {
    let (symbol, tail) = word.starts_with("_Z").then(|| Symbol::with_tail(word).ok())??;
    // Compilers add such endings as `_param_0` and `$1`.
    let tail = str::from_utf8(tail).ok().filter(|tail| tail.is_empty() || tail.starts_with(['_', '$']))?;
    let options = DemangleOptions::new().no_params().no_return_type();
    Short::written_by(|out| {
        symbol.structured_demangle(out, &options)?;
        out.write_str(tail)
    })
}

/// A name that refuses to grow past [`LONGEST_NAME`].
#[derive(Default)]
struct Short(String);

impl Short {
    fn written_by(write: impl FnOnce(&mut Self) -> fmt::Result) -> Option<String> {
        let mut name = Self::default();
        let is_whole = write(&mut name).is_ok();
        let Self(name) = name;
        if name.len() > LONGEST_NAME {
            return Some(format!("{}...", &name[..name.floor_char_boundary(LONGEST_NAME)]));
        }
        is_whole.then_some(name)
    }
}

impl Write for Short {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        // Numba puts all of a kernel's options into such tags. A tag is never longer than its symbol.
        let tag = self.0.find("[abi:");
        if let Some((start, len)) = tag.and_then(|start| Some((start, self.0[start..].find(']')?))) {
            self.0.replace_range(start..=start + len, "");
        }
        if tag.unwrap_or(self.0.len()) > LONGEST_NAME { Err(fmt::Error) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn symbols_become_names() {
        let cases = [
            ("the kernel \"_Z5saxpyifPKfPf\": é", "the kernel \"saxpy\": é"),
            ("_ZN4demo5scaleIfLi4EEEvPT_", "demo::scale<float, 4>"),
            ("`_ZZ6matmulPfE4tile`", "`matmul(float*)::tile`"),
            ("`_ZZ6matmulPfE4tile_0`", "`matmul(float*)::tile`"),
            ("_ZN4demo5tableE", "demo::table"),
            ("_ZN8__main__5clearB2v1B4cw51Ex", "__main__::clear"),
            ("_Z5saxpyifPKfPf_param_2", "saxpy_param_2"),
            ("_ZN7kernels3add17h0123456789abcdefE", "kernels::add"),
            ("_ZN12$LT$a_$__$_B$GT$3add17h0123456789abcdefE", "<a::B>::add"),
            ("_RNvCs1234_7kernels3add", "kernels::add"),
        ];
        for (symbol, name) in cases {
            assert_eq!(demangled(symbol.into()), name);
        }
    }

    #[test]
    fn other_words_stay() {
        for text in ["_Z", "_R", "_Zebra", "_Result", "MY_Z3foov", "_Z99short", "i f v"] {
            assert_eq!(demangled(text.into()), text);
        }
    }

    #[test]
    fn a_name_that_doubles_at_each_level_is_cut() {
        let digit = |level| char::from_digit(level, 36).unwrap().to_ascii_uppercase();
        let levels = (1..35).map(|level| format!("S0_IS{0}_S{0}_E", digit(level)));
        let name = demangled(format!("_Z1fI1PIiiE{}Evv", String::from_iter(levels)));
        assert!(name.starts_with("f<P<int, int>, P<P<int") && name.len() == LONGEST_NAME + 3, "{name}");
    }
}
