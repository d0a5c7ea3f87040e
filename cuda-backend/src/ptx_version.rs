//! Loading PTX from a compiler that is newer than the driver.
//!
//! A compiler writes its own newest ISA version at the top of every module, whatever instructions it
//! used, and a driver refuses a version that it does not know. An instruction keeps its meaning in later
//! versions, so the module is given the driver's version. The driver still refuses each instruction that it lacks.

use std::borrow::Cow;

use greenroom_model::Error;

use crate::driver::Version;

/// The text that a driver is given.
pub(crate) struct Fitted<'a> {
    pub text: Cow<'a, str>,
    driver: Version,
    /// The version as written and the driver's, if the first was newer.
    lowered: Option<(Version, Version)>,
}

impl<'a> Fitted<'a> {
    pub fn new(text: &'a str, driver: Version) -> Self {
        match (greenroom_ptx_syntax::version(text), newest_isa(driver)) {
            (Some(((major, minor), place)), Some(known)) if Version(major, minor) > known => {
                let place = place.range();
                let text = format!("{}{known}{}", &text[..place.start], &text[place.end..]).into();
                Self { text, driver, lowered: Some((Version(major, minor), known)) }
            }
            _ => Self { text: text.into(), driver, lowered: None },
        }
    }

    /// Adds both versions and the remedy to the driver's refusal of the text, if they may be the cause.
    pub fn explain(&self, refusal: Error) -> Error {
        let (Some((written, known)), driver) = (self.lowered, self.driver) else { return refusal };
        refusal.context(format_args!(
            "the module is PTX {written}, and does not compile as PTX {known}, the newest that this driver \
             (CUDA {driver}) knows; update the driver, or compile with the NVRTC or nvcc of CUDA {driver} or \
             older, such as `pip install \"cuda-toolkit[nvrtc]<={driver}.99\"`"
        ))
    }
}

/// From the release history in the PTX ISA manual. A driver that is newer than that gets text as it is.
fn newest_isa(driver: Version) -> Option<Version> {
    match driver {
        Version(12, minor @ ..=5) => Some(Version(8, minor)),
        // CUDA 12.6 brought no new version.
        Version(12, minor) => Some(Version(8, minor - 1)),
        Version(13, minor) => Some(Version(9, minor)),
        _ => None,
    }
}

/// The text that a driver of this CUDA version is given for a module.
#[doc(hidden)]
pub fn ptx_for_driver(text: &str, (major, minor): (u32, u32)) -> Cow<'_, str> {
    Fitted::new(text, Version(major, minor)).text
}

#[cfg(test)]
mod tests {
    use super::*;

    fn module(version: &str) -> String {
        format!("// .version 1.0\n/* .version 9.9 */ .version\t{version}\n.target sm_80 // .version 9.5\n")
    }

    #[test]
    fn a_newer_version_becomes_the_drivers_and_nothing_else_changes() {
        for (written, driver, given) in [
            ("9.5", (13, 0), "9.0"),
            ("9.0", (12, 0), "8.0"),
            ("9.0", (12, 5), "8.5"),
            ("9.0", (12, 6), "8.5"),
            ("9.0", (12, 8), "8.7"),
            ("10.12", (12, 9), "8.8"),
            ("9.10", (13, 2), "9.2"),
            ("8.0", (13, 0), "8.0"),
            ("9.5", (13, 5), "9.5"),
            ("10.1", (14, 0), "10.1"),
        ] {
            assert_eq!(ptx_for_driver(&module(written), driver), module(given), "{written} on {driver:?}");
        }
        for malformed in ["", ".version", ".version x", ".version 9", ".entry k() {}"] {
            assert_eq!(ptx_for_driver(malformed, (12, 0)), malformed);
        }
    }

    #[test]
    fn a_refusal_names_both_versions_and_the_remedy_only_if_they_differ() {
        let explained =
            |written| Fitted::new(&module(written), Version(12, 4)).explain(Error::invalid("line 9"));
        let text = explained("9.5").to_string();
        assert!(
            ["PTX 9.5", "PTX 8.4", "CUDA 12.4", "update the driver", "line 9"]
                .iter()
                .all(|it| text.contains(it))
        );
        assert_eq!(explained("8.4").to_string(), "line 9");
    }
}
