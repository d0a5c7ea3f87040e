//! Findings in SARIF 2.1.0, which code scanning reads.

use std::collections::BTreeSet;
use std::path::Path;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use crate::protocol::Finding;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'_').remove(b'-');

pub fn log(findings: &[Finding], lacks: &[String]) -> Value {
    let codes = BTreeSet::from_iter(findings.iter().filter_map(|it| it.json["kind"].as_str()));
    let rules = Vec::from_iter(codes.iter().map(|code| json!({ "id": code })));
    let notifications =
        Vec::from_iter(lacks.iter().map(|it| json!({ "level": "error", "message": message(it) })));
    json!({
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{
            "tool": { "driver": { "name": "greenroom", "version": env!("CARGO_PKG_VERSION"), "rules": rules } },
            "invocations": [{ "executionSuccessful": lacks.is_empty(), "toolExecutionNotifications": notifications }],
            "results": Vec::from_iter(findings.iter().map(result)),
        }],
    })
}

fn result(Finding { json: finding, is_error, .. }: &Finding) -> Value {
    let sites = finding["sites"].as_array().into_iter().flatten().chain([&finding["buffer"]["created"]]);
    let mut locations = sites.filter_map(location);
    let text = Vec::from_iter([&finding["message"], &finding["help"]].into_iter().filter_map(Value::as_str));
    json!({
        "ruleId": finding["kind"],
        "level": if *is_error { "error" } else { "warning" },
        "message": message(&text.join("\n")),
        "locations": Vec::from_iter(locations.next()),
        "relatedLocations": Vec::from_iter(locations.zip(1..).map(|(mut it, id)| {
            it["id"] = id.into();
            it
        })),
        "properties": { "seed": finding["seed"] },
    })
}

fn location(site: &Value) -> Option<Value> {
    let (source, here) = (&site["source"], std::env::current_dir().unwrap_or_default());
    let path = Path::new(source["file"].as_str()?);
    // Code scanning knows files by their place in the repository.
    let path = path.strip_prefix(here).unwrap_or(path);
    let scheme = if path.is_absolute() { "file://" } else { "" };
    let uri = format!("{scheme}{}", utf8_percent_encode(path.to_str()?, ESCAPED));
    let mut region = json!({ "startLine": source["line"] });
    if source["column"] != 0 {
        region["startColumn"] = source["column"].clone();
    }
    Some(json!({
        "physicalLocation": { "artifactLocation": { "uri": uri }, "region": region },
        "message": message(site["description"].as_str()?),
    }))
}

/// Square brackets would make links.
fn message(text: &str) -> Value {
    json!({ "text": text.replace('[', "\\[").replace(']', "\\]") })
}
