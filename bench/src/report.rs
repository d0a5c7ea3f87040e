//! A row's measurement against its target, as a line of text or as JSON.

use std::fmt;

use serde_json::{Value, json};

use crate::measure::Measurement;
use crate::rows::{Row, Target};

pub struct Report {
    pub row: &'static Row,
    pub measurement: Measurement,
}

impl Report {
    fn is_memory(&self) -> bool {
        matches!(self.row.must_reach, Target::MemoryRatio(_))
    }

    fn ratio(&self) -> Option<f64> {
        self.measurement.baseline.map(|baseline| self.measurement.ours / baseline)
    }

    /// `None` if the baseline that the target refers to could not be measured.
    pub fn reached(&self) -> Option<bool> {
        match self.row.must_reach {
            Target::Ratio(most) | Target::MemoryRatio(most) => self.ratio().map(|ratio| ratio <= most),
            Target::PerSecond(least) => Some(1e6 / self.measurement.ours >= least),
            Target::Microseconds(most) => Some(self.measurement.ours <= most),
            Target::Both(least, most) => {
                Some(1e6 / self.measurement.ours >= least && self.ratio().is_none_or(|ratio| ratio <= most))
            }
        }
    }

    pub fn to_json(&self) -> Value {
        let Measurement { ours, baseline, note } = &self.measurement;
        json!({
            "name": self.row.name,
            "ours": ours,
            "baseline": baseline,
            "ratio": self.ratio(),
            "unit": format!("{} per {}", if self.is_memory() { "MiB" } else { "microseconds" }, self.row.unit),
            "must_reach": self.row.must_reach.to_string(),
            "reached": self.reached(),
            "note": note,
        })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ratio(most) | Self::MemoryRatio(most) => write!(f, "{most}"),
            Self::PerSecond(least) => write!(f, "{least} a second"),
            Self::Microseconds(most) => write!(f, "{most} µs"),
            Self::Both(least, most) => write!(f, "{least} a second and {most}"),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Row { name, unit, must_reach, .. }, Measurement { ours, baseline, note }) =
            (self.row, &self.measurement);
        let measure = if self.is_memory() { "MiB" } else { "µs" };
        write!(f, "{name:<18} {ours:>10.2} {measure} per {unit:<10}")?;
        if let Some((baseline, ratio)) = baseline.zip(self.ratio()) {
            let digits = if ratio < 0.01 { 6 } else { 2 };
            write!(f, " baseline {baseline:>10.2}  ratio {ratio:>5.digits$}")?;
        }
        let verdict = match self.reached() {
            Some(true) => "reaches",
            Some(false) => "MISSES",
            None => "no baseline for",
        };
        write!(f, "  {verdict} {must_reach}")?;
        if note.is_empty() { Ok(()) } else { write!(f, "  ({note})") }
    }
}
