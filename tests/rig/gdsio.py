"""Stands in for gdsio of gds-tools 1.17, with its option letters and its lines of output.

$GDSIO_GPUS is JSON: by UUID, the GiB/s for each -x, and a fault. Calls go to $GDSIO_CALLS.
"""

import getopt
import json
import os
import signal
import sys

OPTIONS = "bf:D:d:o:s:i:I:w:x:r:n:m:t:k:u:phS:P:T:O:a:M:vVRUFJB"
WAYS = {"0": "GPUD", "1": "CPUONLY", "2": "CPU_GPU"}


def install(folder):
    folder.mkdir()
    with open(__file__) as source:
        (folder / "gdsio").write_text(f"#!{sys.executable} -IS\n{source.read()}")
    (folder / "gdsio").chmod(0o755)
    return folder


def kib(text):
    return int(text[:-1]) << 10 * "KMG".index(text[-1])


def main():
    pairs, rest = getopt.getopt(sys.argv[1:], OPTIONS)
    given, uuid = dict(pairs), os.environ["CUDA_VISIBLE_DEVICES"]
    size, block, threads = kib(given["-s"]), kib(given["-i"]), int(given["-w"])
    with open(os.environ["GDSIO_CALLS"], "a") as calls:
        print(json.dumps({"gpu": uuid, **given}), file=calls)
    if "CUFILE_LOGFILE_PATH" not in os.environ:
        open("cufile.log", "w").close()
    if rest or given["-d"] != "0":
        sys.exit(f"invalid GPU device id :{given['-d']}")
    if size % (block * threads):
        sys.exit("data size has to be at least multiple of max block size used * worker_count")
    if os.path.getsize(given["-f"]) < size << 10 and given["-I"] == "0":
        sys.exit("Error: IO failed stopping traffic, fd :35 ret:0 errno :0")
    gpu, way = json.loads(os.environ["GDSIO_GPUS"]).get(uuid, {}), given["-x"]
    fault, rate = gpu.get("fault"), gpu.get(way, 6.0 if way == "0" else 4.0)
    if fault == "hangs":
        open(os.environ["DISK_HUNG"], "w").close()
        signal.pause()
    if fault == "crashes":
        os.kill(os.getpid(), signal.SIGKILL)
    if fault == "no-direct" and way == "0":
        if os.environ.get("CUFILE_ALLOW_COMPAT_MODE") == "false":
            reason = "GPUDirect Storage not supported on current file"
            sys.exit(f"file register error: {reason} filename :{given['-f']}")
        rate = 3.9

    def result(operation):
        print(
            f"IoType: {operation} XferType: {WAYS[way]} Threads: {threads} DataSetSize: "
            f"{size}/{size}(KiB) IOSize: {block}(KiB) Throughput: {rate:f} GiB/sec, "
            "Avg_Latency: 1302.000000 usecs ops: 1024 total_time 2.000000 secs"
        )

    result("READ" if given["-I"] == "0" else "WRITE")
    if "-V" in given:
        print("Verifying data ")
        if fault == "corrupts":
            print(
                "Error : files not created with -V mode or data verification failed at offset : "
                "0x100000(1048576) bs :1048576 failing index :0x40 tid: 1 "
            )
            sys.exit(255)
        result("READ")


if __name__ == "__main__":
    main()
