"""Jobs in the environments that Slurm and torchrun give, on hosts that are all this machine."""

import json
import os
import signal
import socket
import threading

import forked_tasks
import pytest
import torch
from training import arrays, command, refusal, result, store, typed_arrays

import graphspool
from graphspool._base import slurm
from graphspool._loading import ranks
from graphspool._training import requeue, srun
from graphspool._training.module import Learner
from graphspool._training.request import Request

QUICK = ["--hidden", 8, "--epochs", 3, "--lr", 0.02, "--accelerator", "cpu", "--batch-size", 16]


@pytest.fixture(autouse=True)
def cluster(tmp_path, monkeypatch):
    """A folder to work in, and an `scontrol` that writes down what it is asked."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bin").mkdir()
    script = f'echo "$@" >> {tmp_path}/asked\necho "$REFUSAL" >&2\ntest -z "$REFUSAL"\n'
    (tmp_path / "bin/scontrol").write_text("#!/bin/sh\n" + script)
    (tmp_path / "bin/scontrol").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    before = signal.getsignal(signal.SIGUSR1)
    yield
    signal.signal(signal.SIGUSR1, before)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return store(tmp_path_factory.mktemp("plain"), arrays())


@pytest.fixture
def export(monkeypatch):
    return lambda variables: [monkeypatch.setenv(k, str(v)) for k, v in variables.items()]


def batch_script(tasks, hosts=1):
    return {
        **{"SLURM_JOB_ID": 4711, "SLURM_JOB_NAME": "job.sh", "SLURM_NTASKS": tasks},
        **{"SLURM_NNODES": hosts, "SLURM_PROCID": 0, "SLURM_LOCALID": 0, "SLURM_NODEID": 0},
    }


def tasks_of(counts, spelt, step=0):
    """The variables of each task of `srun --ntasks`, with `counts` tasks on its hosts."""
    places = [(host, local) for host, count in enumerate(counts) for local in range(count)]
    hosts = f"127.0.0.[1-{len(counts)}]"
    return [
        {
            **batch_script(len(places), len(counts)),
            **{"SLURM_STEP_ID": step, "SLURM_STEP_NUM_TASKS": len(places)},
            **{"SLURM_STEP_TASKS_PER_NODE": spelt, "SLURM_TASKS_PER_NODE": spelt},
            **{"SLURM_STEP_NODELIST": hosts, "SLURM_NODELIST": hosts},
            **{"SLURM_PROCID": rank, "SLURM_LOCALID": local, "SLURM_NODEID": host},
            "SLURM_CPUS_ON_NODE": counts[host],
        }
        for rank, (host, local) in enumerate(places)
    ]


def step_with_a_free_port():
    for step in range(os.getpid() % 10_000, 15_000):
        with pytest.MonkeyPatch.context() as patch, socket.socket() as probe:
            patch.setenv("SLURM_JOB_ID", "4711")
            patch.setenv("SLURM_STEP_ID", str(step))
            try:
                probe.bind(("127.0.0.1", slurm.port()))
            except OSError:
                continue
            return step
    raise AssertionError("no port is free")


def run_tasks(folder, layout, arguments, status=0, signalled=(None, None), restarts=0):
    """Returns what the tasks have printed. `signalled` is a rank and a step."""
    tasks = []
    for rank, own in enumerate(tasks_of(*layout, step_with_a_free_port())):
        disk = folder / f"host{own['SLURM_NODEID']}"
        disk.mkdir(exist_ok=True)
        own |= {"SLURM_TMPDIR": disk, "XDG_CACHE_HOME": "", "HOME": folder / "home"}
        own |= {"SLURM_RESTART_COUNT": restarts} if restarts else {}
        step = signalled[1] if rank == signalled[0] else None
        tasks.append((own, folder / f"task{rank}", arguments, step))
    ends = forked_tasks.run_all(forked_tasks.train, tasks)
    out, err = (
        "".join(task[1].with_suffix(suffix).read_text() for task in tasks)
        for suffix in (".out", ".err")
    )
    assert ends == [status] * len(tasks), err
    return out, err


def assert_same_weights(one, other):
    last, best = (
        [torch.load(f"{run}/{name}.ckpt", weights_only=True) for run in (one, other)]
        for name in ("last", "best")
    )
    torch.testing.assert_close(*(of["state_dict"] for of in last), rtol=0, atol=0)
    torch.testing.assert_close(
        *(of["graphspool"]["best"]["weights"] for of in best), rtol=0, atol=0
    )


def test_two_hosts_of_two_tasks_are_requeued_and_end_as_if_never_stopped(tmp_path):
    path, layout = store(tmp_path, typed_arrays()), ((2, 2), "2(x2)")
    line = ["train", path, "--preset", "mag240m", "--model", "rsage", *QUICK, "--json"]
    line += ["--fanout", "3,3", "--eval-fanout", "3,3", "--eval-batch-size", 64]
    # Lightning would load it at the start, and again before the last scores.
    (tmp_path / "hpc_ckpt_1.ckpt").write_text("another job's")
    out, err = run_tasks(tmp_path, layout, [*line, "--out", "whole"])
    whole = json.loads(out)
    assert whole["world_size"] == 4 and err.count("Deriving each author's") == 1
    assert "\r" not in err

    # Five steps make an epoch. The signal reaches one task: within an epoch, then at its end.
    for restarts, signalled in enumerate([(3, 1), (0, 9)]):
        out, err = run_tasks(tmp_path, layout, line, 143, signalled, restarts)
        assert not out and err.count("Requeueing job 4711") == 1 and "To go on" not in err
        (last,) = tmp_path.glob("runs/*/last.ckpt")
        assert torch.load(last, weights_only=True)["global_step"] == signalled[1] + 1
    out, err = run_tasks(tmp_path, layout, line, restarts=2)
    assert "epoch 3/3" in err and "epoch 2/3" not in err
    assert (tmp_path / "asked").read_text() == 2 * "requeue 4711\n"
    assert_same_weights("whole", last.parent)
    assert all(json.loads(out)[key] == whole[key] for key in ("val", "test", "best_epoch"))


@pytest.mark.parametrize("layout", [((2, 1), "2,1"), ((1, 1), "1(x2)")])
def test_other_layouts(plain, tmp_path, layout):
    out, _ = run_tasks(tmp_path, layout, ["train", plain, *QUICK, "--epochs", 1, "--json"])
    assert json.loads(out)["world_size"] == sum(layout[0])


def signal_at(step, monkeypatch, then=lambda: None):
    usual = Learner.training_step

    def training_step(self, batch, batch_idx):
        if self.global_step == step:
            signal.raise_signal(signal.SIGUSR1)
            then()
        return usual(self, batch, batch_idx)

    monkeypatch.setattr(Learner, "training_step", training_step)


def test_a_batch_script_trains_alone_and_each_command_finds_its_run(plain, export, monkeypatch):
    export(batch_script(tasks=4) | {"SLURM_ARRAY_JOB_ID": 4700, "SLURM_ARRAY_TASK_ID": 11})
    line = ["train", plain, *QUICK, "--epochs", 1]
    assert result(*line)["world_size"] == 1
    signal_at(3, monkeypatch)
    assert command(*line, "--seed", 1)[0] == 143
    with open("asked") as asked:
        assert asked.read() == "requeue 4700_11\n"
    assert "holds a run" in refusal(*line, "--seed", 1, "--out", "runs/graph-sage-2")
    export({"SLURM_RESTART_COUNT": 1})
    assert result(*line)["run"] == "runs/graph-sage-1"
    assert result(*line, "--seed", 1)["run"] == "runs/graph-sage-2"
    export({"SLURM_ARRAY_TASK_ID": 12})
    assert "holds a run" in refusal(*line, "--out", "runs/graph-sage-1")


def test_a_job_that_cannot_be_requeued_trains_on(plain, export, monkeypatch):
    export(batch_script(tasks=1) | {"REFUSAL": "Only batch jobs are accepted"})
    signal_at(3, monkeypatch)
    status, _, err = command("train", plain, *QUICK, "--epochs", 1)
    assert status == 0 and err.count("not requeued (Only batch jobs are accepted)") == 1


def test_a_step_that_does_not_end_is_not_waited_for(plain, export, monkeypatch):
    export(batch_script(tasks=1))
    asked = threading.Event()
    monkeypatch.setattr(requeue, "PATIENCE_S", 0)
    monkeypatch.setattr(requeue, "_requeue", lambda place: asked.set() or True)
    signal_at(3, monkeypatch, lambda: asked.wait(forked_tasks.LIMIT_S) or pytest.fail("it waited"))
    assert command("train", plain, *QUICK)[0] == 143


@pytest.mark.parametrize(
    ("visible", "devices", "expected"),
    [(4, None, [2]), (1, None, [0]), (4, "4", [2]), (8, "4,5,6,7", [6]), (0, "auto", 1)],
)
def test_a_task_finds_its_gpu(monkeypatch, visible, devices, expected):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: visible)
    step = slurm.Step(rank=6, local_rank=2, host=1, tasks_by_host=(4, 3))
    assert srun.device_of_task(step, Request(None, devices=devices)) == expected


def test_devices_that_do_not_fit_the_tasks_are_refused(plain, export):
    export(tasks_of((2, 2), "2(x2)")[0])
    assert "2 tasks on a host" in refusal("train", plain, *QUICK, "--devices", 3)


def test_each_rank_knows_its_part_of_its_host(export):
    found = []
    for rank, variables in enumerate(tasks_of((4, 4, 3), "4(x2),3")):
        export(variables | {"RANK": rank, "WORLD_SIZE": 11})
        shard = ranks.Sharding("even", None, None).shard()
        found.append((shard.local_rank, shard.local_ranks))
    assert found == [(at, count) for count in (4, 4, 3) for at in range(count)]


def test_cores_that_srun_has_divided_are_not_divided_again(plain, export):
    if (cores := len(os.sched_getaffinity(0))) < 2:
        pytest.skip("one core is one thread either way")

    def threads():
        loader = graphspool.Loader(graphspool.open(plain), [1], shard="even", seed=0)
        return int(loader.explain().split(" threads")[0].split()[-1])

    alone = threads()
    export(tasks_of((cores,), str(cores))[0] | {"RANK": 0, "WORLD_SIZE": cores})
    assert threads() == 1
    export({"SLURM_CPUS_ON_NODE": cores * cores})
    assert threads() == alone


@pytest.mark.parametrize(
    ("hosts", "first"),
    [
        ("a,b", "a"),
        ("gpu[07-09,12],cpu1", "gpu07"),
        ("a[1],b[2-3]", "a1"),
        ("r[1-2]n[3,5]", "r1n3"),
    ],
)
def test_the_first_host(export, hosts, first):
    export({"SLURM_STEP_NODELIST": hosts})
    assert slurm.first_host() == first


def test_an_interactive_shell_has_no_peers(export, monkeypatch, tmp_path):
    export(tasks_of((4,), "4")[0] | {"SLURM_PTY_PORT": 40000})
    monkeypatch.setattr(os, "ctermid", lambda: tmp_path / "terminal")
    assert slurm.step().tasks == 4
    (tmp_path / "terminal").touch()
    assert slurm.step() is None


def test_ranks_meet_after_a_restart_whatever_their_hosts_have_counted(plain, tmp_path):
    for seed, counts in enumerate([(0, 0), (0, 1), (0, 0)]):
        tasks = [
            (
                {"RANK": rank, "TORCHELASTIC_RESTART_COUNT": count},
                *(tmp_path / f"rank{rank}", plain, tmp_path / "kept", seed),
            )
            for rank, count in enumerate(counts)
        ]
        ends = forked_tasks.run_all(forked_tasks.meet, tasks)
        assert ends == [0, 0], [path.read_text() for path in tmp_path.glob("rank*.err")]
        assert json.loads((tmp_path / "rank1.out").read_text()) == seed
