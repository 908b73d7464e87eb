//! Writes valid programs that end, from a seed or from a fuzzer's bytes.
//!
//! It writes text, and keeps the rules of ownership by itself (`scope`), so it shares no fault with the parser, the
//! verifier or RC insertion. Each program first gets a [`SwarmConfig`] and a few types (`types`). Statements
//! (`statements`) are then the idioms that passes look for (`projections`, `control`, `callees`), with other statements
//! interleaved.

mod allocations;
mod arithmetic;
mod c;
mod callees;
mod chains;
mod choice_source;
mod closures;
mod control;
mod cycles;
mod functions;
mod higher_order;
mod identities;
mod loans;
mod moves;
mod overwrites;
mod projections;
mod scope;
mod statements;
mod support;
mod trees;
mod types;
mod values;
mod walks;

pub use choice_source::bytes_of_seed;

pub(super) use c::DECLARATIONS as EXTERN_DECLARATIONS;
pub(super) use choice_source::ChoiceSource;
pub(super) use support::BALLAST_LENGTH;

use closures::ClosureFunctions;
use functions::Callee;
use scope::Function;
use std::collections::BTreeMap;
use std::fmt::Display;
use support::Global;
use types::{Signature, Ty, Types};

/// About how many instructions a program may run.
const MAX_COST: usize = 40_000;

/// What kind of program to write.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GenerateOptions {
    /// Whether it may call the externs of [`TestHost`](super::TestHost). Without them it runs as it is.
    pub externs: bool,
    /// What every name starts with, `main` too, so that many programs fit in one module.
    pub prefix: String,
}

/// The text of the program that a seed stands for. Its `@main` takes no arguments.
///
/// ```
/// use rcopt::testing::{GenerateOptions, generate};
///
/// let text = generate(7, &GenerateOptions::default());
/// assert!(rcopt::text::load(&[("7.rcir", text.as_bytes())], &Default::default()).is_ok());
/// ```
pub fn generate(seed: u64, options: &GenerateOptions) -> String {
    generate_from_bytes(&bytes_of_seed(seed), options)
}

/// The text of a program whose choices are read from `bytes`. Any bytes will do.
pub fn generate_from_bytes(bytes: &[u8], options: &GenerateOptions) -> String {
    let mut choices = ChoiceSource::new(bytes);
    let swarm = SwarmConfig::choose(&mut choices, options);
    let types = Types::choose(&mut choices, &swarm, &options.prefix);
    let mut text = if swarm.externs { c::DECLARATIONS.to_owned() } else { String::new() };
    text += &types.declarations();
    let mut generator = Generator {
        budget: choices.choose_one_of([6, 12, 20, 30, 45, 60]),
        choices,
        swarm,
        types,
        prefix: &options.prefix,
        text,
        func: Function::default(),
        depth: 0,
        names: 0,
        callees: Vec::new(),
        closures: BTreeMap::new(),
        globals: Vec::new(),
        fixtures: Vec::new(),
        pending_hook: None,
    };
    generator.program();
    generator.text
}

/// What one program is like. Numbers are chances in a hundred.
struct SwarmConfig {
    deinits: bool,
    weak: bool,
    uniqueness: bool,
    externs: bool,
    /// Whether its classes have fields for closing cycles.
    cycles: bool,
    /// Whether it may use `collect`.
    collects: bool,
    /// Whether it may use `identity`.
    identities: bool,
    /// Whether it may trap.
    reckless: bool,
    /// That a function is `auto`, `noinline`, or exported.
    auto: usize,
    noinline: usize,
    exports: usize,
    /// That a value is copied though it could be moved.
    redundant_copies: usize,
    /// That an `auto fn` keeps a value to the end of its scope.
    lexical: usize,
    /// That a new value is made of old ones.
    aliasing: usize,
    /// That a statement comes in the middle of an idiom.
    interleaving: usize,
    weights: Vec<usize>,
}

impl SwarmConfig {
    fn choose(choices: &mut ChoiceSource, options: &GenerateOptions) -> SwarmConfig {
        let has_observable_releases = choices.choose_with_percent(62);
        let cycles = choices.choose_with_percent(30);
        SwarmConfig {
            cycles,
            collects: cycles && choices.choose_with_percent(55),
            deinits: has_observable_releases && choices.choose_with_percent(80),
            weak: has_observable_releases && choices.choose_with_percent(35),
            uniqueness: has_observable_releases && choices.choose_with_percent(30),
            externs: choices.choose_with_percent(30) && options.externs,
            reckless: choices.choose_with_percent(25),
            auto: choices.choose_one_of([0, 0, 50, 100]),
            noinline: choices.choose_one_of([10, 50, 50, 95]),
            exports: choices.choose_one_of([0, 0, 0, 30]),
            redundant_copies: choices.choose_one_of([5, 25, 60]),
            lexical: choices.choose_one_of([0, 10, 70]),
            aliasing: choices.choose_one_of([20, 50, 75]),
            interleaving: choices.choose_one_of([5, 20, 45]),
            weights: statements::choose_weights(choices),
            identities: choices.choose_with_percent(15),
        }
    }
}

struct Generator<'a> {
    choices: ChoiceSource<'a>,
    swarm: SwarmConfig,
    types: Types,
    prefix: &'a str,
    /// The finished items.
    text: String,
    /// The function being written. Those that it interrupted are in the host's frames.
    func: Function,
    depth: usize,
    /// How many more statements and functions there may be, besides those of `@main`.
    budget: usize,
    names: usize,
    callees: Vec<Callee>,
    closures: BTreeMap<Ty, ClosureFunctions>,
    globals: Vec<Global>,
    fixtures: Vec<String>,
    pending_hook: Option<String>,
}

impl Generator<'_> {
    fn program(&mut self) {
        let name = format!("@{}main", self.prefix);
        self.function(&name, &Signature::default(), |this, _| {
            this.func.budget = this.choices.choose_one_of([3, 6, 9, 12, 16, 20, 26]);
            if this.swarm.externs && this.choices.choose_with_percent(70) {
                this.install_hook();
            }
            (0..this.choices.choose_integer(1, 3)).for_each(|_| this.create());
            while this.func.budget > 0 {
                this.statement();
            }
            for value in this.visible(|value| !this[value].ty.is_scalar()).into_iter().rev().take(4) {
                if this.choices.choose_with_percent(60) {
                    this.observe(value);
                }
            }
            if this.swarm.reckless && this.choices.choose_with_percent(35) {
                this.call_doomed();
            }
            this.clean_up(&[]);
            // At exit a deinit that uses a global is likely to find it destroyed, and trap.
            if (this.swarm.deinits || this.swarm.externs) && !this.swarm.reckless {
                let fuel = this.fuel();
                this.line(format!("store {fuel}, 0"));
            }
            this.finish(Vec::new());
        });
        // These come last, so that they know every global and function that they could disturb.
        self.budget += 4;
        self.types.classes().into_iter().for_each(|class| self.deinit(class));
        if let Some(hook) = self.pending_hook.take() {
            self.function(&hook, &Signature::default(), |this, _| this.fuelled_body());
        }
    }

    /// Whether to leave out a guard, at the risk of a trap.
    fn dares(&mut self) -> bool {
        self.swarm.reckless && self.choices.choose_with_percent(15)
    }
}

fn commas(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}
