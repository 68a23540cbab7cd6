"""Stands in for nvbandwidth, nccl-tests or perftest, by the name that it is run under.

It takes only flags that the real program has, and behaves as settings.json beside it says.
"""

import getopt
import json
import os
import socket
import sys
import time


def hang_if(stuck):
    sys.stdout.flush()
    while stuck:
        time.sleep(60)


def nvbandwidth(arguments, world, gpus):
    options, more = getopt.gnu_getopt(
        arguments, "b:t:i:", ["bufferSize=", "testcase=", "testSamples="]
    )
    print("nvbandwidth Version: v0.8\n")
    for number, gpu in enumerate(gpus):
        print(f"Device {number}: {gpu['name']} (0000{gpu['pci'][:-2]})")
    for case in [dict(options)["--testcase"], *more]:
        to_peer = case == "device_to_device_memcpy_write_ce"
        assert to_peer or case in ("host_to_device_memcpy_ce", "device_to_host_memcpy_ce")
        if to_peer and world.get("no_peer_access"):
            print("Waived: ")
            continue
        print(f"Running {case}.")
        labels = [gpu["label"] for gpu in gpus]
        hang_if(world.get("hangs") in labels)
        hang_if(to_peer and world.get("hangs_with_peers") in labels)
        if world.get("corrupts") in labels or (to_peer and world.get("corrupts_peers") in labels):
            print(" Invalid value when checking the pattern at 0x7f3a40000000")
            sys.exit("ASSERT in expression h_errorFlag == 0")
        print(f"memcpy CE {'GPU' if to_peer else 'CPU'}(row) <- GPU(column) bandwidth (GB/s)")
        print("  " + "".join(f"{column:10}" for column in range(len(gpus))))
        for row, sender in enumerate(labels if to_peer else ["host"]):
            shares = [min(world["share"].get(end, 1) for end in (sender, to)) for to in labels]
            cells = [f"{share * (390 if to_peer else 55):.2f}" for share in shares]
            if to_peer:
                cells[row] = "N/A"
            print(f"{row:2}" + "".join(f"{cell:>10}" for cell in cells))
        print(f"\nSUM {case} 1.00\n")


def nccl_tests(arguments, world, gpus):
    options = dict(getopt.getopt(arguments, "t:g:b:e:i:f:n:m:w:p:c:o:d:r:z:")[0])
    ranks, size = int(options["-g"]), int(options["-b"])
    largest = int(options["-e"][:-1]) << {"M": 20, "G": 30}[options["-e"][-1]]
    assert ranks == len(gpus)
    print(f"# nThread 1 nGpus {ranks} minBytes {size} maxBytes {largest} step: 4(factor)")
    for rank, gpu in enumerate(gpus):
        where = f"on rig device {rank} [{gpu['pci'][:-2]}]"
        print(f"#  Rank {rank} Group  0 Pid 7 {where} {gpu['name']}")
    if failure := world.get("failure"):
        print(f"rig: Test NCCL failure common.cu:1005 '{failure}'")
        sys.exit(3)
    hang_if(world.get("hangs"))
    print("# size count type redop root time algbw busbw #wrong time algbw busbw #wrong")
    wrong, factor = world.get("wrong", 0), 2 * (ranks - 1) / ranks
    while size <= largest:
        micros = 20 + size * factor / world.get("busbw", 470) / 1e3
        half = f"{micros:.1f} {size / micros / 1e3:.2f} {size * factor / micros / 1e3:.2f} {wrong}"
        print(f"{size:12} {size // 4} float sum -1 {half} {half}")
        size *= int(options["-f"])
    print(f"# Out of bounds values : {'1 FAILED' if wrong else '0 OK'}")
    sys.exit(bool(wrong))


def meet(options, host):
    """Returns what the other end was told."""
    address = (host or options.get("--bind_source_ip", "127.0.0.1"), int(options["-p"]))
    if host:
        link = socket.create_connection(address)
    else:
        with socket.create_server(address) as listener:
            link = listener.accept()[0]
    with link, link.makefile() as lines:
        link.sendall(json.dumps(options).encode() + b"\n")
        return json.loads(lines.readline())


def perftest(arguments, world, gpus):
    timing = sys.argv[0].endswith("_lat")
    flags = ["help", "report_gbits", *world.get("flags", ["use_cuda=", "bind_source_ip="])]
    found, hosts = getopt.gnu_getopt(arguments, "d:i:p:s:n:x:F" + "q:N" * (not timing), flags)
    options = dict(found)
    if "--help" in options:
        print("\n".join(f"      --{flag}" for flag in flags))
        sys.exit(1)
    theirs = meet(options, hosts and hosts[0])
    assert all(theirs.get(flag) == options.get(flag) for flag in ("-s", "-n", "-q"))
    nic, on_gpu, pairs = options["-d"], "--use_cuda" in options, int(options.get("-q", 1))
    print(f"      {'RDMA_Read Latency' if timing else 'RDMA_Write BW'} Test")
    print(f" Dual-port       : OFF\t\tDevice         : {nic}\n Number of qps   : {pairs}")
    hang_if(world.get("hangs") == nic)
    if on_gpu and world.get("no_gpudirect"):
        sys.exit("Couldn't allocate MR")
    share = world["share"].get(nic, 1) * (1 if pairs > 1 or timing else 0.9)
    if on_gpu:
        share *= world["share"].get(gpus[int(options["--use_cuda"])]["label"], 1)
    if world.get("far_cpu") and os.sched_getaffinity(0) == {world["far_cpu"]}:
        share *= 0.8
    if timing:
        print(" #bytes #iterations    t_min[usec]    t_max[usec]  t_typical[usec]")
        print(f" {options['-s']}  {options['-n']}   1.10   9.00   {2 / share:.2f}")
    else:
        print(" #bytes  #iterations  BW peak[Gb/sec]  BW average[Gb/sec]  MsgRate[Mpps]")
        print(f" {options['-s']}  {options['-n']}   0.00   {392 * share:.2f}   0.046000")


def main():
    folder, name = os.path.split(sys.argv[0])
    with open(f"{folder}/settings.json") as file:
        world = json.load(file)
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    gpus = [world["gpus"][uuid] for uuid in visible if uuid]
    settings = {key: value for key, value in os.environ.items() if key.startswith("NCCL_")}
    call = {"command": [name, *sys.argv[1:]], "gpus": [g["label"] for g in gpus], "env": settings}
    with open(f"{folder}/calls", "a") as file:
        file.write(json.dumps(call) + "\n")
    program = perftest if name[:3] == "ib_" else nccl_tests if "_perf" in name else nvbandwidth
    program(sys.argv[1:], world, gpus)


if __name__ == "__main__":
    main()
