# A discrete-event simulation of a network of queues. Events and stations are objects with virtual methods.
# The class hierarchies are object variants, which dispatch with a `case` instead of a `method`.
import std/[cmdline, deques, strutils]

type
  Job = ref object
    startTime, size: int
  StationKind = enum server, balancer, link, drain
  Station {.acyclic.} = ref object
    case kind: StationKind
    of server:
      next: Station
      waiting: Deque[Job]
      isBusy: bool
    of balancer:
      targets: seq[Station]
    of link:
      destination: Station
      latency: int
    of drain:
      jobCount, totalTime: int
  EventKind = enum arrival, delivery, departure
  Event = ref object
    kind: EventKind
    time: int
    station: Station
    job: Job
  Simulation = object
    now, seed, droppedCount: int
    events: seq[Event]

proc drawRandom(simulation: var Simulation, limit: int): int =
  simulation.seed = (simulation.seed * 1103515245 + 12345) and 2147483647
  (simulation.seed shr 8) mod limit

proc scheduleEvent(simulation: var Simulation, event: sink Event) =
  let time = event.time
  var index = simulation.events.len
  simulation.events.add event
  while index > 0:
    let parent = (index - 1) shr 1
    if simulation.events[parent].time <= time: break
    swap simulation.events[index], simulation.events[parent]
    index = parent

proc popEvent(events: var seq[Event]): Event =
  let count = events.len - 1
  swap events[0], events[count]
  result = events.pop()
  var index = 0
  while index * 2 + 1 < count:
    var child = index * 2 + 1
    if child + 1 < count and events[child + 1].time < events[child].time: inc child
    if events[index].time <= events[child].time: break
    swap events[index], events[child]
    index = child

proc startService(station: Station, simulation: var Simulation, job: sink Job) =
  station.isBusy = true
  let time = simulation.now + job.size + simulation.drawRandom(32)
  simulation.scheduleEvent Event(kind: departure, time: time, station: station, job: job)

func getBacklog(station: Station): int =
  case station.kind
  of server: (if station.isBusy: station.waiting.len + 1 else: 0)
  of link: getBacklog(station.destination)
  else: 0

proc acceptJob(station: Station, simulation: var Simulation, job: sink Job) =
  case station.kind
  of server:
    if not station.isBusy: station.startService(simulation, job)
    elif station.waiting.len < 4: station.waiting.addLast job
    else: inc simulation.droppedCount
  of balancer:
    let first {.cursor.} = station.targets[simulation.drawRandom(station.targets.len)]
    let second {.cursor.} = station.targets[simulation.drawRandom(station.targets.len)]
    if getBacklog(first) <= getBacklog(second): first.acceptJob(simulation, job)
    else: second.acceptJob(simulation, job)
  of link:
    simulation.scheduleEvent Event(kind: delivery, time: simulation.now + station.latency, station: station.destination, job: job)
  of drain:
    inc station.jobCount
    station.totalTime += simulation.now - job.startTime

proc fireEvent(event: Event, simulation: var Simulation) =
  let station {.cursor.} = event.station
  case event.kind
  of arrival:
    let job = Job(startTime: simulation.now, size: simulation.drawRandom(64) + 16)
    station.acceptJob(simulation, job)
    let time = simulation.now + simulation.drawRandom(16) + 2
    simulation.scheduleEvent Event(kind: arrival, time: time, station: station)
  of delivery:
    station.acceptJob(simulation, move event.job)
  of departure:
    station.next.acceptJob(simulation, move event.job)
    if station.waiting.len == 0: station.isBusy = false
    else: station.startService(simulation, station.waiting.popFirst())

proc main(layerCount, endTime: int) =
  let exit = Station(kind: drain)
  var entrance = exit
  for _ in 1 .. layerCount:
    var targets: seq[Station]
    for index in 0 ..< 8:
      targets.add Station(kind: link, destination: Station(kind: server, next: entrance), latency: index + 1)
    entrance = Station(kind: balancer, targets: targets)
  var simulation = Simulation(seed: 1)
  simulation.scheduleEvent Event(kind: arrival, station: entrance)
  while simulation.now < endTime:
    let event = popEvent(simulation.events)
    simulation.now = event.time
    event.fireEvent(simulation)
  echo exit.jobCount, " ", exit.totalTime, " ", simulation.droppedCount

main(parseInt(paramStr(1)), parseInt(paramStr(2)))
