(* A discrete-event simulation of a network of queues. Events and stations are objects with virtual methods. *)
(* The class hierarchies are variants, since a match is faster than a method call on an OCaml object. *)
type job = { start_time : int; size : int }
type sink = { mutable job_count : int; mutable total_time : int }

type station = Server of server | Balancer of station array | Link of station * int | Sink of sink
and server = { next : station; waiting : job Queue.t; mutable is_busy : bool }

type event = Arrival of int * station | Delivery of int * station * job | Departure of int * server * job

type simulation = {
  mutable now : int;
  mutable seed : int;
  mutable dropped_count : int;
  mutable events : event array;
  mutable event_count : int;
}

let[@inline] get_time = function Arrival (time, _) | Delivery (time, _, _) | Departure (time, _, _) -> time

let[@inline] draw_random simulation limit =
  simulation.seed <- (simulation.seed * 1103515245 + 12345) land 2147483647;
  (simulation.seed lsr 8) mod limit

(* Both sifts move a hole instead of swapping, which halves the calls of the write barrier. *)
let schedule_event simulation event =
  if simulation.event_count = Array.length simulation.events then
    simulation.events <- Array.append simulation.events (Array.make (simulation.event_count + 1) event);
  let events = simulation.events and time = get_time event and index = ref simulation.event_count in
  simulation.event_count <- !index + 1;
  while !index > 0 && get_time events.((!index - 1) lsr 1) > time do
    let parent = (!index - 1) lsr 1 in
    events.(!index) <- events.(parent);
    index := parent
  done;
  events.(!index) <- event

let pop_event simulation =
  let events = simulation.events and count = simulation.event_count - 1 in
  let first = events.(0) and last = events.(count) in
  let time = get_time last in
  let rec sift_down index =
    let child = index * 2 + 1 in
    let child = if child + 1 < count && get_time events.(child + 1) < get_time events.(child) then child + 1 else child in
    if child < count && time > get_time events.(child) then begin
      events.(index) <- events.(child);
      sift_down child
    end else events.(index) <- last
  in
  simulation.event_count <- count;
  sift_down 0;
  first

let start_service server simulation job =
  server.is_busy <- true;
  schedule_event simulation (Departure (simulation.now + job.size + draw_random simulation 32, server, job))

let rec get_backlog = function
  | Server server -> if server.is_busy then Queue.length server.waiting + 1 else 0
  | Link (destination, _) -> get_backlog destination
  | _ -> 0

let rec accept_job station simulation job =
  match station with
  | Server server ->
    if not server.is_busy then start_service server simulation job
    else if Queue.length server.waiting < 4 then Queue.push job server.waiting
    else simulation.dropped_count <- simulation.dropped_count + 1
  | Balancer targets ->
    let first = targets.(draw_random simulation (Array.length targets)) in
    let second = targets.(draw_random simulation (Array.length targets)) in
    accept_job (if get_backlog first <= get_backlog second then first else second) simulation job
  | Link (destination, latency) -> schedule_event simulation (Delivery (simulation.now + latency, destination, job))
  | Sink sink ->
    sink.job_count <- sink.job_count + 1;
    sink.total_time <- sink.total_time + simulation.now - job.start_time

let fire_event event simulation =
  match event with
  | Arrival (_, entrance) ->
    accept_job entrance simulation { start_time = simulation.now; size = draw_random simulation 64 + 16 };
    schedule_event simulation (Arrival (simulation.now + draw_random simulation 16 + 2, entrance))
  | Delivery (_, receiver, job) -> accept_job receiver simulation job
  | Departure (_, server, job) ->
    accept_job server.next simulation job;
    if Queue.is_empty server.waiting then server.is_busy <- false
    else start_service server simulation (Queue.pop server.waiting)

let main layer_count end_time =
  let sink = { job_count = 0; total_time = 0 } in
  let entrance = ref (Sink sink) in
  for _ = 1 to layer_count do
    let make_link index = Link (Server { next = !entrance; waiting = Queue.create (); is_busy = false }, index + 1) in
    entrance := Balancer (Array.init 8 make_link)
  done;
  let simulation = { now = 0; seed = 1; dropped_count = 0; events = [||]; event_count = 0 } in
  schedule_event simulation (Arrival (0, !entrance));
  while simulation.now < end_time do
    let event = pop_event simulation in
    simulation.now <- get_time event;
    fire_event event simulation
  done;
  Printf.printf "%d %d %d\n" sink.job_count sink.total_time simulation.dropped_count

let () =
  Gc.set { (Gc.get ()) with minor_heap_size = 8 * 1024 * 1024; space_overhead = 400 };
  main (int_of_string Sys.argv.(1)) (int_of_string Sys.argv.(2))
