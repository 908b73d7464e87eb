(* Counts the solutions of sudokus by backtracking. Each guess changes a copy of the board, which is then dropped. *)
let next_random seed = (seed * 1103515245 + 12345) land 2147483647

let neighbors =
  let are_neighbors cell other =
    other <> cell
    && (other / 9 = cell / 9 || other mod 9 = cell mod 9 || (other / 27 = cell / 27 && other mod 9 / 3 = cell mod 9 / 3))
  in
  Array.init 81 (fun cell -> List.init 81 Fun.id |> List.filter (are_neighbors cell) |> Array.of_list)

let bit_counts =
  let counts = Array.make 512 0 in
  for mask = 0 to 511 do counts.(mask) <- counts.(mask lsr 1) + (mask land 1) done;
  counts

(* Updates [board] in place. Returns false if a cell has no candidate left. *)
let rec assign_digit (board : int array) cell bit =
  board.(cell) <- bit;
  eliminate_digit board neighbors.(cell) bit 0

and eliminate_digit board others bit index =
  index >= Array.length others
  ||
  let other = others.(index) in
  let mask = board.(other) in
  if mask land bit = 0 then eliminate_digit board others bit (index + 1)
  else
    let mask = mask lxor bit in
    mask <> 0
    && (if mask land (mask - 1) = 0 then assign_digit board other mask else (board.(other) <- mask; true))
    && eliminate_digit board others bit (index + 1)

let rec choose_cell (board : int array) cell best_cell best_count =
  if cell = 81 then best_cell
  else
    let count = bit_counts.(board.(cell)) in
    if count = 2 then cell
    else if count > 1 && count < best_count then choose_cell board (cell + 1) cell count
    else choose_cell board (cell + 1) best_cell best_count

let rec count_solutions board =
  let cell = choose_cell board 0 (-1) 10 in
  if cell < 0 then 1
  else begin
    let total = ref 0 and remaining = ref board.(cell) in
    while !remaining <> 0 do
      let bit = !remaining land (- !remaining) in
      remaining := !remaining lxor bit;
      let guess = Array.copy board in
      if assign_digit guess cell bit then total := !total + count_solutions guess
    done;
    !total
  end

let main clue_count puzzle_count =
  let seed = ref 1 and total = ref 0 in
  for _ = 1 to puzzle_count do
    let board = Array.make 81 511 and missing_count = ref clue_count in
    for cell = 0 to 80 do
      seed := next_random !seed;
      if (!seed lsr 8) mod (81 - cell) < !missing_count then begin
        decr missing_count;
        ignore (assign_digit board cell (1 lsl ((cell / 9 * 3 + cell / 27 + cell) mod 9)))
      end
    done;
    total := !total + count_solutions board
  done;
  Printf.printf "%d\n" !total

let () =
  Gc.set { (Gc.get ()) with minor_heap_size = 8 * 1024 * 1024; space_overhead = 400 };
  main (int_of_string Sys.argv.(1)) (int_of_string Sys.argv.(2))
