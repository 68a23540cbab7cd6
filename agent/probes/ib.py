"""probe ib: perftest on each GPU's nearest port, in loopback or against a peer."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial

from msgspec.structs import replace

from nodevet.agent.probes.bench import Bench
from nodevet.agent.probes.child import Output
from nodevet.agent.probes.ib_notes import gains
from nodevet.agent.probes.perftest import Lane, Perftest, Trial, free_port, lanes_of
from nodevet.agent.probes.perftest_peer import Channel, Reply, Request, connect, serve
from nodevet.agent.probes.placed import Placer, about, run_from
from nodevet.evidence.probes.perftest import TOOL, read
from nodevet.model.probes import ProbeRun
from nodevet.model.reading import Missing, Reading, Why, is_missing

DEFAULT_PORT = 18514
_LOOPBACK = "127.0.0.1"
_LONGEST_RUN_S = 60.0
# Loading such a port tells nothing new, and can leave perftest stuck in the driver.
_UNFIT = ("ib.adapter-failed", "ib.hung", "ib.gid", "ib.rate")
Runner = Callable[[Lane, Trial, float], Reading[Output]]


def probe_ib(
    bench: Bench,
    thorough: bool = False,
    queue_pairs: int = 4,
    peer: str | None = None,
    port: int = DEFAULT_PORT,
    gid_index: int | None = None,
) -> Iterator[ProbeRun]:
    """Unless `thorough`, only the bandwidth that the rules judge."""
    if isinstance(ready := _prepare(bench, gid_index), Missing):
        yield _not_run(ready)
        return
    tool, lanes, left_out = ready
    yield from map(_not_run, left_out)
    trials = [Trial(queue_pairs), Trial(queue_pairs, on_gpu=True)]
    if thorough:
        trials += [Trial(), Trial(on_gpu=True), Trial(queue_pairs, far=True)]
        trials += [Trial(latency=True, **how) for how in ({}, {"on_gpu": True}, {"far": True})]
    lacks = {trial: tool.lacks(trial) for trial in trials}
    yield from (_not_run(lack) for lack in dict.fromkeys(lacks.values()) if lack is not None)
    trials = [trial for trial, lack in lacks.items() if lack is None]
    if peer is None:
        yield from _measure(bench, lanes, trials, partial(_in_loopback, tool), "loopback")
    elif isinstance(reached := connect(bench, peer, port), Missing):
        yield _not_run(reached)
    else:
        with contextlib.closing(reached[0]) as channel:
            runner = partial(_against_peer, tool, channel, reached[1], port + 1)
            yield from _measure(bench, lanes, trials, runner, peer)


def serve_ib(
    bench: Bench, address: str, port: int = DEFAULT_PORT, gid_index: int | None = None
) -> Iterator[ProbeRun]:
    ready = _prepare(bench, gid_index)
    yield _not_run(ready) if isinstance(ready, Missing) else serve(bench, *ready[:2], address, port)


def _not_run(trouble: Missing) -> ProbeRun:
    return ProbeRun(probe="ib", tool=TOOL, trouble=trouble)


def _prepare(
    bench: Bench, gid_index: int | None
) -> Reading[tuple[Perftest, list[Lane], list[Missing]]]:
    """With the ports that are left out. A narrow slot is not: its figure shows what it costs."""
    if isinstance(bench.gpus, Missing):
        return bench.gpus
    placer = Placer(bench, _UNFIT)
    if isinstance(lanes := lanes_of(bench, bench.gpus, placer), Missing):
        return lanes
    tool = Perftest(bench, gid_index)
    if (lack := tool.lacks(Trial())) is not None:
        return lack
    if not tool.binds_one_address:
        bench.progress("this perftest has no --bind_source_ip, so it may listen on every address")
    used = {lane.label for lane in lanes}
    unused = {f.subject.device: f.rule for f in placer.failing if f.subject.device not in used}
    details = [f"{port} was left out, as it fails {why}" for port, why in unused.items()]
    return tool, lanes, [Missing(Why.DENIED, detail) for detail in details]


def _in_loopback(tool: Perftest, lane: Lane, trial: Trial, limit_s: float) -> Reading[Output]:
    port = free_port(_LOOPBACK)
    with tool.server(lane, trial, _LOOPBACK, port, limit_s) as server:
        if isinstance(server, Missing):
            return server
        with tool.client(lane, trial, _LOOPBACK, port) as client:
            output = client.finish(limit_s)
        # The client of a server that failed knows only that it has gone.
        far_end = server.finish(0)
        return far_end if output.code and far_end.code and far_end.stderr.strip() else output


def _against_peer(
    tool: Perftest,
    channel: Channel,
    address: str,
    port: int,
    lane: Lane,
    trial: Trial,
    limit_s: float,
) -> Reading[Output]:
    reply = channel.exchange(Request(lane.gpu.index, trial), Reply)
    if isinstance(reply, Missing):
        return reply
    if reply.refusal is not None:
        return replace(reply.refusal, detail=f"on the peer, {reply.refusal.detail}")
    with tool.client(lane, trial, address, port) as client:
        return client.finish(limit_s)


def _measure(
    bench: Bench, lanes: list[Lane], trials: list[Trial], runner: Runner, to: str
) -> Iterator[ProbeRun]:
    """One run at a time, since adapters share PCIe links and would slow each other."""
    results: dict[Trial, dict[str, float]] = {}
    broken: set[str] = set()  # A port or a GPU that has failed once is not waited for again.
    for trial in trials:
        bench.progress(f"perftest: {_in_words(trial)}")
        # GPUs that share a port share its figures from host memory.
        own = lanes if trial.on_gpu else list({lane.label: lane for lane in lanes}.values())
        for turn, lane in enumerate(own):
            part, name = (lane.gpu, lane.gpu.label) if trial.on_gpu else (lane.nic, lane.label)
            if {lane.label, name} & broken or (trial.far and not lane.far_cpus):
                continue
            output = runner(
                lane, trial, min(_LONGEST_RUN_S, bench.seconds_left / (len(own) - turn))
            )
            run = (
                _not_run(output) if isinstance(output, Missing) else _named(output, lane, trial, to)
            )
            if run.errors or run.trouble is not None:
                broken.add(name)
            for each in run.measurements:
                if not isinstance(each.value, Missing):
                    results.setdefault(trial, {})[lane.label] = each.value
            # What is absent is so for every part alike.
            yield run if is_missing(run.trouble, Why.ABSENT) else about(run, name, part.pci)
    if results:
        link = bench.graph.link_of(lanes[0].gpu.pci or "")
        pcie = link.gbs * 1e9 if link and not bench.graph.is_superchip(lanes[0].gpu) else None
        notes = list(gains(results, trials[0].queue_pairs, pcie))
        if any(trial.far for trial in trials) and not any(lane.far_cpus for lane in lanes):
            notes.append("NUMA placement was not compared: this process has no near and far CPUs")
        notes += (note for lane in lanes for note in lane.plan.notes if "farther ports" in note)
        if to == "loopback":
            notes.append(
                "loopback turns round inside the adapter; --peer tests cables and switches"
            )
        yield ProbeRun(probe="ib", tool=TOOL, source="the runs above", notes=tuple(notes))


def _in_words(trial: Trial) -> str:
    what = "latency" if trial.latency else f"bandwidth with -q {trial.queue_pairs}"
    return f"{what} from {'GPU' if trial.on_gpu else 'far host' if trial.far else 'host'} memory"


def _named(output: Output, lane: Lane, trial: Trial, to: str) -> ProbeRun:
    run = run_from(output, read, "ib", TOOL)
    name = "rdma_read_latency" if trial.latency else "rdma_write"
    name += "_gpu" * trial.on_gpu + "_far_numa" * trial.far
    ends = {"device": lane.label, "pci": lane.nic.pci}
    if trial.on_gpu:
        ends = {"device": lane.gpu.label, "pci": lane.gpu.pci}
        ends |= {"peer": lane.label, "peer_pci": lane.nic.pci}
    figures = tuple(
        replace(each, name=name, setup={**each.setup, "to": to}, **ends)
        for each in run.measurements
    )
    facts = {**run.facts, "placed": "yes"} if trial.on_gpu or lane.near_cpus else run.facts
    return replace(run, measurements=figures, facts=facts)
