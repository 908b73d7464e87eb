(* Finds shortest paths in a random graph, with a persistent leftist heap as the priority queue and each path as a list. *)
type edges = End | Edge of int * int * edges
type entry = { distance : int; last : int; path : int list }
type heap = Empty | Node of int * entry * heap * heap

let next_random seed = (seed * 1103515245 + 12345) land 2147483647
let get_rank = function Empty -> 0 | Node (rank, _, _, _) -> rank

let[@inline] make_node entry first second =
  let first_rank = get_rank first and second_rank = get_rank second in
  if first_rank >= second_rank then Node (second_rank + 1, entry, first, second)
  else Node (first_rank + 1, entry, second, first)

let rec merge_heaps first second =
  match first, second with
  | Empty, heap | heap, Empty -> heap
  | Node (_, first_entry, first_left, first_right), Node (_, second_entry, second_left, second_right) ->
    if first_entry.distance <= second_entry.distance then make_node first_entry first_left (merge_heaps first_right second)
    else make_node second_entry second_left (merge_heaps first second_right)

let insert_entry heap entry = merge_heaps (Node (1, entry, Empty, Empty)) heap

let build_graph vertex_count =
  let seed = ref 1 in
  Array.init vertex_count (fun vertex ->
    let edges = ref (Edge ((vertex + 1) mod vertex_count, 1000, End)) in
    for _ = 1 to 5 do
      seed := next_random !seed;
      let target = (!seed lsr 8) mod vertex_count in
      seed := next_random !seed;
      edges := Edge (target, (!seed lsr 8) mod 1000 + 1, !edges)
    done;
    !edges)

let find_farthest (graph : edges array) source =
  let distances = Array.make (Array.length graph) 1000000000 in
  let rec relax_edges heap distance path = function
    | End -> heap
    | Edge (target, weight, rest) ->
      let candidate = distance + weight in
      if candidate < distances.(target) then begin
        distances.(target) <- candidate;
        relax_edges (insert_entry heap { distance = candidate; last = target; path }) distance path rest
      end else relax_edges heap distance path rest
  in
  let rec drain_heap farthest = function
    | Empty -> farthest
    | Node (_, ({ distance; last; path } as entry), left, right) ->
      let heap = merge_heaps left right in
      if distance = distances.(last) then drain_heap entry (relax_edges heap distance (last :: path) graph.(last))
      else drain_heap farthest heap
  in
  let start = { distance = 0; last = source; path = [] } in
  distances.(source) <- 0;
  drain_heap start (insert_entry Empty start)

let main vertex_count source_count =
  let graph = build_graph vertex_count and total = ref 0 in
  for source = 0 to source_count - 1 do
    let farthest = find_farthest graph (source mod vertex_count) in
    total := !total + List.fold_left ( + ) farthest.distance farthest.path
  done;
  Printf.printf "%d\n" !total

let () =
  Gc.set { (Gc.get ()) with minor_heap_size = 8 * 1024 * 1024; space_overhead = 400 };
  main (int_of_string Sys.argv.(1)) (int_of_string Sys.argv.(2))
