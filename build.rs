//! Generates the parser from `grammar/rcir.lalrpop`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=grammar/rcir.lalrpop");
    lalrpop::Configuration::new().process_dir("grammar")
}
