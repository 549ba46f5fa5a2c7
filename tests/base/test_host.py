from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cdrop_cli.base.host import free_memory

MIB = 1 << 20
HOST = 20_000 * MIB
UNLIMITED = 9223372036854771712
JOB = "slurm/uid_1000/job_7"


@pytest.fixture(autouse=True)
def host(monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=HOST))


def system(listing, files):
    for name, content in ({"proc/self/cgroup": listing} | files).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f"{content}\n")
    return Path()


def v1(group, limit, used, cache=0):
    folder = f"sys/fs/cgroup/memory/{group}"
    stat = f"inactive_file 0\ntotal_active_file {cache // 2}\ntotal_inactive_file {cache - cache // 2}"
    return {
        f"{folder}/memory.{name}": value
        for name, value in (("limit_in_bytes", limit), ("usage_in_bytes", used), ("stat", stat))
    }


def v2(group, limit, used, cache=0):
    folder = f"sys/fs/cgroup/{group}"
    stat = f"file {used}\nshmem {used - cache}\nactive_file {cache // 2}\ninactive_file {cache - cache // 2}"
    return {f"{folder}/memory.{name}": value for name, value in (("max", limit), ("current", used), ("stat", stat))}


def test_a_slurm_job_under_v1_has_its_limit_less_what_it_uses():
    listing = f"11:cpuset:/other\n4:memory:/{JOB}/step_0\n1:name=systemd:/system.slice\n0::/system.slice"
    files = v1(f"{JOB}/step_0", UNLIMITED, 100 * MIB) | v1(JOB, 2048 * MIB, 1500 * MIB, cache=1000 * MIB)
    assert free_memory(system(listing, files | v1("other", MIB, 0))) == 1548 * MIB


def test_a_v1_container_sees_its_own_group_at_the_top():
    assert free_memory(system("5:hugetlb,memory:/docker/abc", v1("", 512 * MIB, 12 * MIB))) == 500 * MIB


@settings(max_examples=25)
@given(*[st.integers(0, 30_000).map(MIB.__mul__)] * 3)
def test_under_v2_shared_memory_counts_as_used_and_page_cache_does_not(limit, shared, cache):
    files = v2("job:7/step", "max", 0) | v2("job:7", limit, shared + cache, cache)
    assert free_memory(system("0::/job:7/step", files)) == max(0, min(HOST, limit - shared))


def test_without_groups_or_limits_the_host_decides():
    assert free_memory(Path()) == HOST
    assert free_memory(system("4:memory:/\n0::/", v1("", UNLIMITED, 900 * MIB))) == HOST
