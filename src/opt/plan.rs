//! A plan: the passes to run, their order and their option values. Also its textual form.

use super::{OptionValue, passes};
use std::fmt;
use std::str::FromStr;

/// A list of passes by name, with option values. It is plain data until a [`Pipeline`](super::Pipeline) checks it
/// against a registry. The default is the built-in pipeline.
///
/// As text it is `name,name(option=value,flag)`, where `flag` means `flag=true` and the name `default` stands for the
/// whole built-in pipeline.
///
/// ```
/// use rcopt::opt::Plan;
///
/// let mut plan = Plan::empty().then("inline").then("reuse");
/// plan.set("inline", "budget", 40)?;
/// assert_eq!(plan.to_string(), "inline(budget=40),reuse");
/// # Ok::<(), rcopt::opt::PlanError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plan {
    pub steps: Vec<PassInvocation>,
}

/// One run of one pass. If `values` sets an option twice, the later value takes precedence.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PassInvocation {
    pub pass: String,
    pub values: Vec<(String, OptionValue)>,
}

impl Default for Plan {
    fn default() -> Plan {
        passes::DEFAULT.parse().expect("the built-in plan is well formed")
    }
}

impl Plan {
    /// Creates a plan that runs no pass.
    pub fn empty() -> Plan {
        Plan { steps: Vec::new() }
    }

    /// Appends an invocation of `pass`.
    pub fn then(mut self, pass: &str) -> Plan {
        self.steps.push(PassInvocation { pass: pass.to_owned(), values: Vec::new() });
        self
    }

    /// Sets `option` to `value` in every invocation of `pass`. Returns an error if there is none.
    pub fn set(&mut self, pass: &str, option: &str, value: impl Into<OptionValue>) -> Result<(), PlanError> {
        self.require(pass)?;
        let value = value.into();
        for step in self.steps.iter_mut().filter(|step| step.pass == pass) {
            step.values.retain(|(name, _)| name != option);
            step.values.push((option.to_owned(), value.clone()));
        }
        Ok(())
    }

    /// Returns an error unless some step runs `pass`.
    pub fn require(&self, pass: &str) -> Result<(), PlanError> {
        if self.steps.iter().any(|step| step.pass == pass) {
            return Ok(());
        }
        let mut known: Vec<_> = self.steps.iter().map(|step| step.pass.clone()).collect();
        known.sort();
        known.dedup();
        Err(PlanError::NotInPlan { name: pass.to_owned(), known })
    }
}

impl FromStr for Plan {
    type Err = PlanError;

    fn from_str(text: &str) -> Result<Plan, PlanError> {
        let mut plan = Plan::empty();
        let mut rest = text.trim();
        while !rest.is_empty() {
            let (step, after) = parse_invocation(rest)?;
            if step.pass == "default" && step.values.is_empty() {
                plan.steps.extend(Plan::default().steps);
            } else {
                plan.steps.push(step);
            }
            rest = match after.strip_prefix(',') {
                Some(next) => next.trim_start(),
                None if after.is_empty() => after,
                None => return Err(create_syntax_error("`,`", after)),
            };
        }
        Ok(plan)
    }
}

/// Parses the pass invocation at the start of `text`. Returns it and the remaining text.
fn parse_invocation(text: &str) -> Result<(PassInvocation, &str), PlanError> {
    let (name, rest) =
        text.split_at(text.find(|c: char| "(),=".contains(c) || c.is_whitespace()).unwrap_or(text.len()));
    if name.is_empty() {
        return Err(create_syntax_error("the name of a pass", text));
    }
    let mut step = PassInvocation { pass: name.to_owned(), values: Vec::new() };
    let Some(after_parenthesis) = rest.trim_start().strip_prefix('(') else { return Ok((step, rest.trim_start())) };
    let (list, rest) = after_parenthesis.split_once(')').ok_or_else(|| create_syntax_error("`)`", ""))?;
    for setting in list.split(',').filter(|setting| !setting.trim().is_empty()) {
        let (option, value) = setting.split_once('=').unwrap_or((setting, "true"));
        step.values.push((option.trim().to_owned(), value.trim().into()));
    }
    Ok((step, rest.trim_start()))
}

fn create_syntax_error(expected: &'static str, rest: &str) -> PlanError {
    PlanError::Syntax { expected, rest: rest.to_owned() }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.steps.iter().map(PassInvocation::to_string).collect::<Vec<_>>().join(","))
    }
}

impl fmt::Display for PassInvocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let values: Vec<_> = self.values.iter().map(|(option, value)| format!("{option}={value}")).collect();
        if values.is_empty() { f.write_str(&self.pass) } else { write!(f, "{}({})", self.pass, values.join(",")) }
    }
}

/// An error in parsing, editing or checking a plan. The message suggests the most similar of the `known` names.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PlanError {
    Syntax {
        expected: &'static str,
        rest: String,
    },
    UnknownPass {
        name: String,
        known: Vec<&'static str>,
    },
    NotInPlan {
        name: String,
        known: Vec<String>,
    },
    UnknownOption {
        pass: &'static str,
        name: String,
        known: Vec<&'static str>,
    },
    IllTyped {
        pass: &'static str,
        option: &'static str,
        given: OptionValue,
        expected: &'static str,
        default: OptionValue,
    },
}

impl std::error::Error for PlanError {}

impl fmt::Display for PlanError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            PlanError::Syntax { expected, rest } => {
                let position = if rest.is_empty() { "at the end of".to_owned() } else { format!("before `{rest}` in") };
                write!(f, "expected {expected} {position} the list of passes; write it as `name,name(option=value)`")
            }
            PlanError::UnknownPass { name, known } => {
                write!(f, "there is no pass `{name}`; {}", suggest_name(name, known))
            }
            PlanError::NotInPlan { name, known } => {
                write!(f, "the pipeline does not run `{name}`; {}", suggest_name(name, known))
            }
            PlanError::UnknownOption { pass, name, known } => {
                write!(f, "the pass `{pass}` has no option `{name}`; {}", suggest_name(name, known))
            }
            PlanError::IllTyped { pass, option, given, expected, default } => {
                write!(f, "`{option}` takes {expected}, not `{given}`; for example `{pass}({option}={default})`")
            }
        }
    }
}

/// Returns a help message with the entry of `known` that `name` may be a misspelling of, or else with all entries.
fn suggest_name(name: &str, known: &[impl AsRef<str>]) -> String {
    const MIN_SIMILARITY: f64 = 0.8;
    let known: Vec<&str> = known.iter().map(AsRef::as_ref).collect();
    let scored = known.iter().map(|candidate| (strsim::jaro_winkler(name, candidate), candidate));
    match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((score, nearest)) if score >= MIN_SIMILARITY => format!("did you mean `{nearest}`?"),
        Some(_) => format!("choose from {}", known.join(", ")),
        None => "there are none".to_owned(),
    }
}
