from nodevet.model.gpu import LinkState
from nodevet.model.reading import UNTOLD
from tests.evidence.state.saved import cited, edited, problems, sample, snapshot, told

STATUS = "nvlink-status.txt"
B200 = "GPU 4: NVIDIA B200 (UUID: GPU-5e1f00a4-7c2d-4b8e-9a31-0c6d2f4e8b14)\n"


def test_list():
    assert [told(gpu) for gpu in snapshot(sample("list.txt")).gpus] == [
        {"index": n, "name": "NVIDIA A30", "uuid": f"GPU-5e1f00a{n}-7c2d-4b8e-9a31-0c6d2f4e8b1{n}"}
        for n in (0, 1)
    ]


def test_a_masked_uuid_names_no_gpu():
    text = "".join(f"GPU {n}: Tesla T4 (UUID: GPU-xxxx)\n" for n in range(2))
    assert [gpu.uuid for gpu in snapshot(text).gpus] == [UNTOLD, UNTOLD]


def test_status_and_errors_describe_the_same_links():
    gpus = snapshot(sample(STATUS) + sample("nvlink-errors.txt")).gpus
    assert [len(gpu.nvlinks) for gpu in gpus] == [6, 6]
    assert told(gpus[1].nvlinks[4]) == {
        "index": 4,
        "state": LinkState.UP,
        "speed_mbps": 25781,
        "errors": (("replay", 0), ("recovery", 0), ("crc", 3)),
    }


def test_a_link_that_is_down_or_slow():
    for status, rule in (("<inactive>", "nvlink.down"), ("12.5 GB/s", "nvlink.slow")):
        text = edited(STATUS, "Link 2: 25.781 GB/s", f"Link 2: {status}")
        assert problems(text) == [(rule, "GPU 1")]
        assert cited(text, snapshot(text).gpus[1], "nvlinks") == f"Link 2: {status}"


def test_a_link_that_is_not_listed_is_down_unless_the_writer_left_it_out():
    line = "\t Link 2: 25.781 GB/s\n"
    assert problems(edited(STATUS, line, "")) == [("nvlink.down", "GPU 1")]
    assert problems(edited(STATUS, line, "...\n")) == []


def test_one_gpu_alone_with_one_link_down():
    text = edited(STATUS, "Link 2: 25.781 GB/s", "Link 2: <inactive>")
    assert problems(text[text.index("GPU 1:") :]) == [("nvlink.down", "GPU 1")]


def test_all_links_inactive():
    first, second, _ = sample(STATUS).partition("GPU 1:")
    text = f"{first}{second} Tesla V100-SXM2-32GB (UUID: GPU-x)\n"
    text += "NVML: Unable to retrieve NVLink information as all links are inActive\n"
    assert problems(text) == [("nvlink.down", "GPU 1")]


def test_nvlink5_counters():
    counters = {
        "Tx packets": 88123456789,
        "Rx Errors": 1,
        "Rx remote Errors": 9,
        "Local link integrity Errors": 2,
        "Link recovery successful events": 3,
        "Total link recovery events": 4,
        "Symbol Errors": 5,
        "Symbol BER": "15e-255",
        "FEC Errors - 0": 912345678,
    }
    text = B200 + "".join(f"\t Link 0: {name}: {count}\n" for name, count in counters.items())
    [link] = snapshot(text).gpus[0].nvlinks
    assert dict(link.errors) == {"receive": 1, "integrity": 2, "recovery": 4, "symbol": 5}
    assert problems(text) == [("nvlink.errors", "GPU 4")]
