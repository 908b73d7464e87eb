//! Finds the objects that may be virtual, their aliases, and the block parameters in which they merge.

use crate::analysis::{Cfg, IdSet};
use crate::ir::{Body, Decls, Inst, Op, Place, Type, Value};
use petgraph::unionfind::UnionFind;
use rustc_hash::FxHashMap;

/// The result of a `new` or of an immutable constructor, or a block parameter that receives only results of `new`.
#[derive(Clone, Copy)]
pub struct Object {
    /// The exact type.
    pub ty: Type,
    /// The representative of the objects that are connected to this one by edges.
    pub web: Value,
    pub is_param: bool,
}

pub struct Candidates {
    /// Maps each object, and each of its casts, to the object.
    roots: FxHashMap<Value, Value>,
    objects: FxHashMap<Value, Object>,
    /// The instruction that builds each immutable object: data, an array, a closure or an `any`.
    constructors: FxHashMap<Value, Inst>,
}

/// A use of an object, as the first operand, that can be rewritten without the object.
pub enum VirtualUse {
    Access(Place),
    /// A read of the operand at this index of an immutable object's constructor.
    Projection(usize),
    Alias,
    TypeTest(Type),
    Lifetime,
}

/// Returns whether `inst` builds an immutable value.
pub fn is_immutable_constructor(inst: &Inst) -> bool {
    matches!(inst.op, Op::Make { .. } | Op::Array { .. } | Op::Closure { .. } | Op::Erase)
}

impl Candidates {
    /// Finds the candidates among `allocations`. Returns `None` if `body` has none.
    pub fn new(decls: &Decls, body: &Body, cfg: &Cfg, allocations: &IdSet<Value>) -> Option<Candidates> {
        let (roots, objects, constructors) = Default::default();
        let mut candidates = Candidates { roots, objects, constructors };
        let mut params = Vec::new();
        for &block in cfg.order() {
            let data = &body.blocks[block];
            if block != Body::ENTRY {
                let passed = data.params[..cfg.count_passed_params(body, block)].iter().copied();
                for param in passed.filter(|&param| decls.types.class(body.ty(param)).is_some()) {
                    candidates.roots.insert(param, param);
                    params.push(param);
                }
            }
            for inst in &data.insts {
                let Some(&result) = inst.results.first() else { continue };
                if allocations.contains(result) {
                    candidates.roots.insert(result, result);
                    candidates.objects.insert(result, Object { ty: body.ty(result), web: result, is_param: false });
                    if is_immutable_constructor(inst) {
                        candidates.constructors.insert(result, inst.clone());
                    }
                } else if let Some(&root) = inst.args.first().and_then(|first| candidates.roots.get(first))
                    && let Some(VirtualUse::Alias) = candidates.classify_use(decls, body, inst, 0)
                {
                    candidates.roots.insert(result, root);
                }
            }
        }
        candidates.remove_trapping_casts(decls, body);
        if !params.is_empty() {
            candidates.add_params(body, &params);
            candidates.remove_trapping_casts(decls, body);
        }
        (!candidates.objects.is_empty()).then_some(candidates)
    }

    /// Returns how `inst` uses the object that is its operand at `index`, or `None` if the object escapes.
    pub fn classify_use(&self, decls: &Decls, body: &Body, inst: &Inst, index: usize) -> Option<VirtualUse> {
        if index > 0 {
            return None;
        }
        let Some(constructor) = self.constructors.get(inst.args.first()?) else {
            return match inst.op {
                Op::Copy | Op::Cast | Op::Unwrap => Some(VirtualUse::Alias),
                Op::Is(tested) => Some(VirtualUse::TypeTest(tested)),
                Op::Keep | Op::Abandon => Some(VirtualUse::Lifetime),
                Op::Load(place) | Op::Store(place) | Op::Swap(place) if inst.object(decls).is_some() => {
                    Some(VirtualUse::Access(place))
                }
                _ => None,
            };
        };
        // `simplify` folds the other reads, since those of scalars need no retain.
        match (inst.op, constructor.op) {
            (Op::Field { variant, field }, Op::Make { variant: actual, .. })
                if variant == actual && !decls.types.is_i63_variant(body.ty(inst.args[0]), variant) =>
            {
                Some(VirtualUse::Projection(field as usize))
            }
            (Op::Cast, Op::Erase) if body.ty(inst.results[0]) == body.ty(constructor.args[0]) => {
                Some(VirtualUse::Projection(0))
            }
            _ => None,
        }
    }

    /// Returns the instruction that builds `root`, if it is immutable.
    pub fn get_constructor(&self, root: Value) -> Option<&Inst> {
        self.constructors.get(&root)
    }

    /// Adds those `params` whose web has only candidates, all of one class.
    fn add_params(&mut self, body: &Body, params: &[Value]) {
        let param_set: IdSet<Value> = params.iter().copied().collect();
        let mut webs = UnionFind::new(body.values.len());
        let mut open_params = Vec::new();
        for edge in body.blocks.values().flat_map(|block| &block.edges) {
            for (arg, &param) in edge.args.iter().zip(&body.blocks[edge.to].params) {
                match self.roots.get(arg) {
                    _ if !param_set.contains(param) => {}
                    Some(&root) if param_set.contains(root) || self.objects.contains_key(&root) => {
                        webs.union(root.as_u32(), param.as_u32());
                    }
                    _ => open_params.push(param),
                }
            }
        }
        let mut get_web = |value: Value| Value::from_u32(webs.find_mut(value.as_u32()));
        // The class of each web, or `None` if it has several or an unknown one.
        let mut classes: FxHashMap<Value, Option<Type>> =
            open_params.into_iter().map(|param| (get_web(param), None)).collect();
        for (&value, object) in &self.objects {
            classes.entry(get_web(value)).or_insert(Some(object.ty)).take_if(|class| *class != object.ty);
        }
        let members = self.objects.keys().map(|&value| (value, false)).chain(params.iter().map(|&param| (param, true)));
        for (value, is_param) in members.collect::<Vec<_>>() {
            let web = get_web(value);
            if let Some(&Some(class)) = classes.get(&web) {
                self.objects.insert(value, Object { ty: class, web, is_param });
            }
        }
    }

    /// Removes each web that has a cast that traps. So an object that is split has the fields that are accessed.
    fn remove_trapping_casts(&mut self, decls: &Decls, body: &Body) {
        let mut trapping_webs = IdSet::new();
        for (&alias, root) in &self.roots {
            if let Some(object) = self.objects.get(root)
                && object.ty != body.ty(alias)
                && !decls.types.derives_from(object.ty, body.ty(alias))
            {
                trapping_webs.insert(object.web);
            }
        }
        self.objects.retain(|_, object| !trapping_webs.contains(object.web));
    }

    /// Returns the candidate that `value` is, or is a cast of.
    pub fn get_root(&self, value: Value) -> Option<Value> {
        self.roots.get(&value).copied().filter(|root| self.objects.contains_key(root))
    }

    pub fn get_object(&self, root: Value) -> Object {
        self.objects[&root]
    }

    pub fn iter_objects(&self) -> impl Iterator<Item = (Value, Object)> {
        self.objects.iter().map(|(&root, &object)| (root, object))
    }

    /// Returns the representative of each web, in ascending order.
    pub fn list_webs(&self) -> Vec<Value> {
        self.objects.values().map(|object| object.web).collect::<IdSet<Value>>().iter().collect()
    }

    pub fn retain_webs(&mut self, webs: &IdSet<Value>) {
        self.objects.retain(|_, object| webs.contains(object.web));
    }

    /// Removes the parameters of each web that satisfies `is_dissolved`, and makes each of its other objects a web of
    /// its own. Returns whether any parameter was removed.
    pub fn dissolve_webs(&mut self, is_dissolved: impl Fn(Value) -> bool) -> bool {
        let old_count = self.objects.len();
        self.objects.retain(|&root, object| {
            if !is_dissolved(object.web) {
                return true;
            }
            object.web = root;
            !object.is_param
        });
        self.objects.len() != old_count
    }
}
