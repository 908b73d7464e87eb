//! Finds the terms that are one type, and the instances that are one function.

use super::graph::{Kind, Slot, Term};
use super::partition::{Class, refine_partition};
use super::{InstanceId, Representation, Typing};
use crate::program::FunctionId;
use cranelift_entity::SecondaryMap;

/// Equivalent slots, terms or instances have the same class.
#[derive(Default)]
pub struct Classes {
    slot_nodes: SecondaryMap<Slot, Option<u32>>,
    term_nodes: SecondaryMap<Term, Option<u32>>,
    instance_nodes: SecondaryMap<InstanceId, Option<u32>>,
    classes: Vec<Class>,
}

/// Everything about a node that the emitted code depends on, apart from its successors.
#[derive(PartialEq, Eq, Hash)]
enum Label {
    /// Whether it is dynamic, whether it is cast, and which of its entries are produced.
    Slot(bool, bool, Vec<bool>),
    /// The numbers are the constructors and the keys of the children, a closure's arity, or whether a reference locks.
    Term(Kind, Vec<u32>),
    Instance(FunctionId),
}

#[derive(Clone, Copy)]
enum Node {
    Slot(Slot),
    Term(Term),
    Instance(InstanceId),
}

impl Classes {
    pub fn new(typing: &Typing) -> Classes {
        let (mut this, mut nodes) = (Classes::default(), Vec::new());
        typing.instances.keys().for_each(|instance| _ = this.add_node(typing, Node::Instance(instance), &mut nodes));
        this.add_node(typing, Node::Slot(Slot::ERASED), &mut nodes);
        let (mut labels, mut successors) = (Vec::new(), Vec::new());
        while let Some(&node) = nodes.get(labels.len()) {
            let (label, following) = describe_node(typing, node);
            labels.push(label);
            successors.push(following.into_iter().map(|node| this.add_node(typing, node, &mut nodes)).collect());
        }
        this.classes = refine_partition(labels, &successors);
        this
    }

    /// Returns the index of `node` in `nodes`, to which it is added if it is new.
    fn add_node(&mut self, typing: &Typing, node: Node, nodes: &mut Vec<Node>) -> u32 {
        let node = normalize_node(typing, node);
        let index = match node {
            Node::Slot(slot) => &mut self.slot_nodes[slot],
            Node::Term(term) => &mut self.term_nodes[term],
            Node::Instance(instance) => &mut self.instance_nodes[instance],
        };
        *index.get_or_insert_with(|| {
            nodes.push(node);
            nodes.len() as u32 - 1
        })
    }
}

/// Returns the node that stands for `node`. A slot that just holds one term is that term.
fn normalize_node(typing: &Typing, node: Node) -> Node {
    match node {
        Node::Slot(slot) => match (&typing.graph.get_slot(slot).entries[..], typing.get_representation(slot)) {
            ([], _) | ([_], Representation::Empty) => Node::Slot(Slot::ERASED),
            ([_], Representation::Exact(term)) => Node::Term(term),
            _ => Node::Slot(typing.graph.find_slot(slot)),
        },
        Node::Term(term) => Node::Term(typing.graph.find_term(term)),
        Node::Instance(_) => node,
    }
}

fn describe_node(typing: &Typing, node: Node) -> (Label, Vec<Node>) {
    match node {
        Node::Slot(slot) => {
            let slot = &typing.graph.slots[slot];
            let produced = slot.entries.iter().map(|entry| entry.is_produced).collect();
            let terms = slot.entries.iter().map(|entry| Node::Term(entry.term)).collect();
            (Label::Slot(slot.is_dynamic, slot.is_cast, produced), terms)
        }
        Node::Term(term) => {
            let data = &typing.graph.terms[term];
            let mut numbers = Vec::new();
            let children = match data.kind {
                Kind::Data(_) => {
                    let mut children = Vec::new();
                    for &constructor in &data.constructors {
                        let fields = typing.list_fields(term, constructor);
                        numbers.extend([constructor, fields.len() as u32]);
                        numbers.extend(fields.iter().map(|&(index, _)| index));
                        children.extend(fields.into_iter().map(|(_, slot)| slot));
                    }
                    children
                }
                Kind::Leaf(_) => Vec::new(),
                Kind::Array | Kind::Reference | Kind::Mapping => {
                    numbers.push(typing.is_locked(term).into());
                    typing.get_children(term).into()
                }
                Kind::Function => {
                    // The signature also goes through closure terms that are only applied, which no slot's node has.
                    let (parameters, result) = typing.get_signature(term, data.get_arity());
                    numbers.push(parameters.len() as u32);
                    [parameters, vec![result, typing.get_children(term)[1]]].concat()
                }
            };
            (Label::Term(data.kind, numbers), children.into_iter().map(Node::Slot).collect())
        }
        Node::Instance(instance) => {
            let instance = &typing.instances[instance];
            let local_slots =
                instance.variables.values().chain(instance.operands.values()).chain(instance.subjects.values());
            let slots = instance.parameters.iter().chain([&instance.result]).chain(local_slots);
            let callees = instance.callees.values().flatten().map(|&callee| Node::Instance(callee));
            (Label::Instance(instance.function), slots.map(|&slot| Node::Slot(slot)).chain(callees).collect())
        }
    }
}

impl Typing<'_> {
    fn get_class(&self, node: Node) -> Option<Class> {
        let index = match normalize_node(self, node) {
            Node::Slot(slot) => self.classes.slot_nodes[slot],
            Node::Term(term) => self.classes.term_nodes[term],
            Node::Instance(instance) => self.classes.instance_nodes[instance],
        };
        index.map(|index| self.classes.classes[index as usize])
    }

    /// Returns the terms that have a class.
    pub fn iter_classified_terms(&self) -> impl Iterator<Item = Term> {
        self.classes.term_nodes.iter().filter(|(_, node)| node.is_some()).map(|(term, _)| term)
    }

    pub fn get_slot_class(&self, slot: Slot) -> Class {
        self.get_class(Node::Slot(slot)).expect("every slot of a term or an instance has a node")
    }

    pub fn get_term_class(&self, term: Term) -> Class {
        self.get_class(Node::Term(term)).expect("every term of a slot that holds values has a node")
    }

    pub fn get_instance_class(&self, instance: InstanceId) -> Class {
        self.get_class(Node::Instance(instance)).expect("every instance has a node")
    }
}
