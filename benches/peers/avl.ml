(* Inserts into and removes from a persistent AVL map, and looks keys up in snapshots of it that stay alive. *)
type tree = Leaf | Node of { left : tree; key : int; value : int; right : tree; height : int }

let next_random seed = (seed * 1103515245 + 12345) land 2147483647
let get_height = function Leaf -> 0 | Node n -> n.height

let make_node left key value right =
  Node { left; key; value; right; height = Int.max (get_height left) (get_height right) + 1 }

let balance_node left key value right =
  let left_height = get_height left and right_height = get_height right in
  if left_height > right_height + 1 then
    match left with
    | Node l when get_height l.left >= get_height l.right ->
      make_node l.left l.key l.value (make_node l.right key value right)
    | Node ({ right = Node inner; _ } as l) ->
      make_node (make_node l.left l.key l.value inner.left) inner.key inner.value (make_node inner.right key value right)
    | _ -> assert false
  else if right_height > left_height + 1 then
    match right with
    | Node r when get_height r.right >= get_height r.left ->
      make_node (make_node left key value r.left) r.key r.value r.right
    | Node ({ left = Node inner; _ } as r) ->
      make_node (make_node left key value inner.left) inner.key inner.value (make_node inner.right r.key r.value r.right)
    | _ -> assert false
  else Node { left; key; value; right; height = Int.max left_height right_height + 1 }

let rec insert_key tree key value =
  match tree with
  | Leaf -> Node { left = Leaf; key; value; right = Leaf; height = 1 }
  | Node n ->
    if key < n.key then balance_node (insert_key n.left key value) n.key n.value n.right
    else if key > n.key then balance_node n.left n.key n.value (insert_key n.right key value)
    else Node { n with value }

let rec find_minimum = function
  | Node { left = Node _ as left; _ } -> find_minimum left
  | tree -> tree

let rec remove_minimum = function
  | Leaf -> assert false
  | Node { left = Leaf; right; _ } -> right
  | Node n -> balance_node (remove_minimum n.left) n.key n.value n.right

let rec remove_key tree key =
  match tree with
  | Leaf -> Leaf
  | Node n ->
    if key < n.key then balance_node (remove_key n.left key) n.key n.value n.right
    else if key > n.key then balance_node n.left n.key n.value (remove_key n.right key)
    else
      match find_minimum n.right with
      | Leaf -> n.left
      | Node successor -> balance_node n.left successor.key successor.value (remove_minimum n.right)

let rec find_value tree key =
  match tree with
  | Leaf -> 0
  | Node n -> if key < n.key then find_value n.left key else if key > n.key then find_value n.right key else n.value

let main key_count step_count =
  let tree = ref Leaf and snapshots = Array.make 64 Leaf and seed = ref 1 and total = ref 0 in
  for step = 0 to step_count - 1 do
    seed := next_random !seed;
    let key = (!seed lsr 8) mod key_count in
    seed := next_random !seed;
    (match (!seed lsr 16) land 3 with
     | 0 | 1 -> tree := insert_key !tree key step
     | 2 -> tree := remove_key !tree key
     | _ -> total := !total + find_value snapshots.((!seed lsr 20) land 63) key);
    if step land 15 = 0 then snapshots.((step lsr 4) land 63) <- !tree
  done;
  Printf.printf "%d %d\n" !total (get_height !tree)

let () =
  Gc.set { (Gc.get ()) with minor_heap_size = 8 * 1024 * 1024; space_overhead = 400 };
  main (int_of_string Sys.argv.(1)) (int_of_string Sys.argv.(2))
