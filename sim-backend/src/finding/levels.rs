//! Which findings are errors, which are warnings and which are allowed.

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use greenroom_model::{Error, Result};

use super::{Finding, FindingKind, SourceLine};

/// What a finding does to a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Level {
    /// Nothing.
    Allow,
    /// It is a warning: it is printed once for each site, and the run goes on.
    Warn,
    /// It is an error, which fails the run.
    Deny,
}

impl Level {
    /// What a finding of this level is called.
    pub(super) fn word(self) -> &'static str {
        match self {
            Self::Allow => "allowed",
            Self::Warn => "warning",
            Self::Deny => "error",
        }
    }
}

/// Rules that change the levels of findings, as `allow` and `deny` do for lints.
///
/// A rule is `CODE`, `CODE@FILE` or `CODE@FILE:LINE`. It covers a finding with that
/// [code](FindingKind::code) if any of the finding's sites is there. `FILE` may leave out leading folders.
/// Of several rules the narrowest decides, and of those the last.
///
/// ```
/// let mut options = greenroom_sim::SimOptions::default();
/// options.levels.allow("race@vendor/scan.cu:41")?.deny("unwritten")?;
/// assert!(options.levels.allow("out-of-bounds").is_err()); // no run can go on after that
/// # Ok::<(), greenroom_model::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Levels {
    /// Shared, since each launch takes a copy.
    rules: Arc<Vec<Rule>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Rule {
    kind: FindingKind,
    file: Option<PathBuf>,
    line: Option<u32>,
    level: Level,
}

impl Levels {
    /// Silences the findings that `rule` covers, and lets the run go on past them.
    ///
    /// It refuses an unknown code, and one that [cannot be allowed](FindingKind::can_be_allowed).
    pub fn allow(&mut self, rule: &str) -> Result<&mut Self> {
        self.add(rule, Level::Allow)
    }

    /// Makes errors of the findings that `rule` covers. It refuses an unknown code.
    pub fn deny(&mut self, rule: &str) -> Result<&mut Self> {
        self.add(rule, Level::Deny)
    }

    fn add(&mut self, rule: &str, level: Level) -> Result<&mut Self> {
        let rule = Rule::parse(rule.trim(), level)?;
        Arc::make_mut(&mut self.rules).push(rule);
        Ok(self)
    }

    /// Adds the rules in `GREENROOM_ALLOW`, then those in `GREENROOM_DENY`. Commas separate them.
    pub(crate) fn add_from_env(&mut self) -> Result<()> {
        for (name, level) in [("GREENROOM_ALLOW", Level::Allow), ("GREENROOM_DENY", Level::Deny)] {
            let list = std::env::var_os(name).unwrap_or_default();
            for rule in list.to_string_lossy().split(',').filter(|rule| !rule.trim().is_empty()) {
                self.add(rule, level).map_err(|error| error.context(name))?;
            }
        }
        Ok(())
    }

    /// These rules, then those of `later`.
    pub(crate) fn then(&self, later: &Self) -> Self {
        Self { rules: Arc::new([&self.rules[..], &later.rules[..]].concat()) }
    }

    /// Whether every finding keeps its own level.
    pub fn is_empty(&self) -> bool {
        self.rules.is_empty()
    }

    /// The level that the rules give `finding`, or else its own.
    pub fn of(&self, finding: &Finding) -> Level {
        let covering = self.rules.iter().filter(|rule| rule.covers(finding));
        let narrowest = covering.max_by_key(|rule| (rule.file.is_some(), rule.line.is_some()));
        narrowest.map_or(finding.level, |rule| rule.level)
    }
}

impl Rule {
    fn parse(text: &str, level: Level) -> Result<Self> {
        let (code, place) = text.split_once('@').map_or((text, None), |(code, place)| (code, Some(place)));
        let codes = |test: fn(FindingKind) -> bool| {
            let mut codes: Vec<_> =
                FindingKind::ALL.iter().filter(|&&kind| test(kind)).map(|kind| kind.code()).collect();
            codes.sort_unstable();
            codes.join(", ")
        };
        let Some(&kind) = FindingKind::ALL.iter().find(|kind| kind.code() == code) else {
            let known = codes(|_| true);
            return Err(Error::invalid(format!("no finding has the code {code:?}; the codes are {known}")));
        };
        if level == Level::Allow && !kind.can_be_allowed() {
            return Err(Error::invalid(format!(
                "`{code}` cannot be allowed, since a run cannot go on after it; those that can are {}",
                codes(FindingKind::can_be_allowed)
            )));
        }
        let Some(place) = place else { return Ok(Self { kind, file: None, line: None, level }) };

        let malformed = || {
            Error::invalid(format!("expected CODE@FILE or CODE@FILE:LINE, with lines from 1, not {text:?}"))
        };
        let (file, line) = match split_number(place) {
            // A column would otherwise pass for the line, in a rule that covers nothing.
            Some((file, _)) if split_number(file).is_some() => return Err(malformed()),
            Some((file, line)) => {
                (file, Some(line.parse().ok().filter(|&line| line > 0).ok_or_else(malformed)?))
            }
            None => (place, None),
        };
        let file = plain(file);
        file.file_name().ok_or_else(malformed)?;
        Ok(Self { kind, file: Some(file), line, level })
    }

    fn covers(&self, finding: &Finding) -> bool {
        let mut lines = finding.sites.iter().flat_map(|site| site.source.iter().chain(&site.stack));
        self.kind == finding.kind && (self.file.is_none() || lines.any(|line| self.is_at(line)))
    }

    /// A compiler may have named the file by a longer path than the rule does, or by a relative one.
    fn is_at(&self, source: &SourceLine) -> bool {
        let is_named = |file: &PathBuf| {
            let named = plain(&source.file);
            named.ends_with(file) || std::path::absolute(named).is_ok_and(|named| named.ends_with(file))
        };
        self.line.is_none_or(|line| line == source.line) && self.file.iter().all(is_named)
    }
}

/// What comes before and after the last colon, if only digits follow it.
fn split_number(place: &str) -> Option<(&str, &str)> {
    place.rsplit_once(':').filter(|(_, number)| number.bytes().all(|byte| byte.is_ascii_digit()))
}

/// The path with no `.` or `..` in it.
fn plain(path: &str) -> PathBuf {
    let mut plain = PathBuf::new();
    for component in Path::new(path).components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir => _ = plain.pop(),
            _ => plain.push(component),
        }
    }
    plain
}
