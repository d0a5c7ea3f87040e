//! Faults as text, for the environment and for other languages.

use std::str::FromStr;

use super::{Fault, Faults, When};
use crate::{Error, Result};

const NAMES: [(&str, Fault); 11] = [
    ("device_allocation", Fault::DeviceAllocation),
    ("pinned_allocation", Fault::PinnedAllocation),
    ("launch", Fault::Launch),
    ("transfer", Fault::Transfer),
    ("graph_build", Fault::GraphBuild),
    ("graph_build_out_of_memory", Fault::GraphBuildOutOfMemory),
    ("graph_update", Fault::GraphUpdate),
    ("graph_needs_rebuild", Fault::GraphNeedsRebuild),
    ("capture_interrupted", Fault::CaptureInterrupted),
    ("lost_device", Fault::LostDevice),
    ("dropped_wait", Fault::DroppedWait),
];

/// Reads a variant's name in snake case, such as `lost_device`.
impl FromStr for Fault {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let known = NAMES.iter().find(|(known, _)| known.eq_ignore_ascii_case(name.trim()));
        known.map(|&(_, fault)| fault).ok_or_else(|| {
            let names = NAMES.map(|(name, _)| name).join(", ");
            Error::invalid(format!("there is no fault {name:?}: use one of {names}"))
        })
    }
}

/// Reads `next`, `always`, a count from 1, or a rate such as `2.5%`.
impl FromStr for When {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let word = text.trim().to_ascii_lowercase();
        let when = match (word.as_str(), word.strip_suffix('%')) {
            ("next", _) => Some(Self::Next),
            ("always", _) => Some(Self::Always),
            (_, Some(percent)) => (percent.trim_end().parse::<f64>().ok())
                .filter(|percent| (0.0..=100.0).contains(percent))
                .map(|percent| Self::Rate(percent / 100.0)),
            (count, None) => count.parse().ok().filter(|&count| count > 0).map(Self::Nth),
        };
        when.ok_or_else(|| {
            Error::invalid(format!(
                "{text:?} does not say when: use `next`, `always`, a count from 1, or a rate up to `100%`"
            ))
        })
    }
}

impl Faults {
    /// Injects a list of `FAULT[@DEVICE][:WHEN]`, such as `launch:3, transfer@1:5%`. `WHEN` is `next`
    /// by default. If any entry is wrong, none is injected.
    pub fn inject_listed(&self, list: &str) -> Result<()> {
        let entries = list.split(',').filter(|entry| !entry.trim().is_empty());
        for (device, fault, when) in entries.map(parse_entry).collect::<Result<Vec<_>>>()? {
            device.map_or_else(|| self.clone(), |index| self.on_device(index)).inject(fault, when);
        }
        Ok(())
    }
}

fn parse_entry(entry: &str) -> Result<(Option<usize>, Fault, When)> {
    let (what, when) = entry.split_once(':').unwrap_or((entry, "next"));
    let (fault, device) = what.split_once('@').map_or((what, None), |(fault, at)| (fault, Some(at)));
    let index = |at: &str| at.trim().parse().map_err(|_| Error::invalid(format!("{at:?} is not a device")));
    Ok((device.map(index).transpose()?, fault.parse()?, when.parse()?))
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn an_entry_names_a_fault_a_device_and_a_time() {
        assert_eq!(parse_entry("launch"), Ok((None, Fault::Launch, When::Next)));
        assert_eq!(parse_entry(" Lost_Device @ 2 : 7 "), Ok((Some(2), Fault::LostDevice, When::Nth(7))));
        assert_eq!(parse_entry("transfer:25%"), Ok((None, Fault::Transfer, When::Rate(0.25))));
        assert_eq!(parse_entry("graph_build:ALWAYS"), Ok((None, Fault::GraphBuild, When::Always)));
    }

    #[test]
    fn a_wrong_entry_is_named_and_nothing_is_injected() {
        let faults = Faults::default();
        for (entry, named) in [
            ("lunch", "\"lunch\""),
            ("launch@x", "\"x\""),
            ("launch:0", "\"0\""),
            ("launch:101%", "\"101%\""),
            ("launch:nan%", "\"nan%\""),
        ] {
            let error = faults.inject_listed(&format!("transfer:always,{entry}")).unwrap_err();
            assert!(error.message().contains(named), "{error}");
        }
        assert!(!faults.rules.lock().strike(0, Fault::Transfer));
        faults.inject_listed("transfer@1:always,").unwrap();
        assert_eq!([0, 1].map(|device| faults.rules.lock().strike(device, Fault::Transfer)), [false, true]);
    }
}
