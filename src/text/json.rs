//! Diagnostics as JSON, for editors and other tools.

use crate::ir::{Diagnostic, Location, Pos, Sources};
use serde_json::{Value, json};

/// `{"file", "line", "column"}`, or null for nowhere.
fn location_json(location: Option<Location>) -> Value {
    location.map_or(Value::Null, |at| json!({ "file": at.file, "line": at.line, "column": at.column }))
}

/// `{"message", "location", "rcir"}`
pub fn format_message_json(sources: &Sources, pos: Pos, message: &str) -> Value {
    let [location, rcir] = [sources.locate(pos), sources.locate_in_text(pos)].map(location_json);
    json!({ "message": message, "location": location, "rcir": rcir })
}

/// `{"diagnostics": [...]}`. Each has a `code`, `message`, `help` and `labels`. It and each of its labels has a
/// `location`, which is the front end's own position if one was given, and `rcir`, the position in the text.
pub fn diagnostics_json(sources: &Sources, diagnostics: &[Diagnostic]) -> Value {
    let one = |diagnostic: &Diagnostic| {
        let mut object = format_message_json(sources, diagnostic.pos, &diagnostic.message);
        object["code"] = diagnostic.code.into();
        object["help"] = diagnostic.help.as_deref().into();
        object["labels"] =
            diagnostic.labels.iter().map(|label| format_message_json(sources, label.pos, &label.message)).collect();
        object
    };
    json!({ "diagnostics": diagnostics.iter().map(one).collect::<Value>() })
}
