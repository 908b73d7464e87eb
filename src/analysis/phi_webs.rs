//! Phi webs: the owned values that are one value under several names.

use crate::ir::{Body, Op, Value};
use cranelift_entity::EntityRef;
use petgraph::unionfind::UnionFind;

/// Groups each owned value of an explicit body with the block parameters that it is moved to, and with the results of
/// the `set`s that update it. If only one member of a web is defined otherwise, that is its *unique definition*.
///
/// A unique definition dominates its web, so when it executes again, no member of the web is live.
pub struct PhiWebs {
    webs: UnionFind<u32>,
    /// The definitions of each web, at the index of its representative.
    definitions: Vec<WebDefinitions>,
}

#[derive(Clone, Copy)]
enum WebDefinitions {
    None,
    One(Value),
    Several,
}

impl PhiWebs {
    pub fn new(body: &Body) -> PhiWebs {
        let mut webs = UnionFind::new(body.values.len());
        let mut is_renamed = vec![false; body.values.len()];
        let mut upgrade_params = Vec::new();
        let mut rename = |old: Value, new: Value| {
            webs.union(old.as_u32(), new.as_u32());
            is_renamed[new.index()] = true;
        };
        for block in body.blocks.values() {
            for inst in &block.insts {
                if matches!(inst.op, Op::Set) {
                    rename(inst.args[0], inst.results[0]);
                }
            }
            for edge in &block.edges {
                let params = &body.blocks[edge.to].params;
                for (&arg, &param) in edge.args.iter().zip(params) {
                    if body.is_owned(param) {
                        rename(arg, param);
                    }
                }
                upgrade_params.extend(params.get(edge.args.len()));
            }
        }
        let mut definitions = vec![WebDefinitions::None; body.values.len()];
        for value in body.values.keys().filter(|value| !is_renamed[value.index()]).chain(upgrade_params) {
            let web_definitions = &mut definitions[webs.find_mut(value.as_u32()) as usize];
            *web_definitions = if let WebDefinitions::None = web_definitions {
                WebDefinitions::One(value)
            } else {
                WebDefinitions::Several
            };
        }
        PhiWebs { webs, definitions }
    }

    /// Returns the unique definition of the web of `value`, which is `value` if the web has no other member.
    pub fn get_unique_definition(&self, value: Value) -> Option<Value> {
        if let WebDefinitions::One(definition) = self.definitions[self.webs.find(value.as_u32()) as usize] {
            Some(definition)
        } else {
            None
        }
    }
}
