import shlex

import pytest

from dstui.fixes.containers import shm_size, with_more_memory
from dstui.job.clients import client_in


def client(line):
    return client_in(shlex.split(line))


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("sudo -E docker run image", "docker"),
        ("timeout 4h env A=1 /usr/bin/kubectl exec pod -- python train.py", "kubectl"),
        ("/bin/sh ./podman run image", "podman"),
        ("python train.py --backend docker", None),
        ("python -m train ssh", None),
        ("torchrun ray", None),
        ("env RAY_TMPDIR=/scratch/ray python train.py", None),
        ("env TMPDIR=/var/lib/docker ssh box", "ssh"),
        ("bash -c 'python train.py > logs/ray'", None),
    ],
)
def test_a_client_is_the_program_and_not_an_argument(line, name):
    assert getattr(client(line), "name", None) == name


@pytest.mark.parametrize(
    ("typed", "mended"),
    [
        ("docker run --memory 100m image", "docker run --memory=1g image"),
        ("sudo docker container run -m8G -it image", "sudo docker container run --memory=16g -it image"),
        (
            "docker run -itv /a:/a --gpus all -m 2g image -m x",
            "docker run -itv /a:/a --gpus all --memory=4g image -m x",
        ),
        ("podman run -e 'A=b c' --memory=1.5gb image", "podman run -e 'A=b c' --memory=3g image"),
        ("docker run -m 4g --memory-swap 6g image", "docker run --memory=8g --memory-swap=10g image"),
        ("docker run -m 4g --memory-swap -1 image", "docker run --memory=8g --memory-swap -1 image"),
        ("docker run --rm image python -m 4g", None),
        ("docker run -m lots image", None),
        ("docker run -m", None),
        ("docker exec box run -m 4g", None),
        ("ssh box docker run -m 4g image", None),
    ],
)
def test_the_memory_limit_is_raised_where_it_stands(typed, mended):
    assert getattr(with_more_memory(client(typed), None), "command", None) == mended


@pytest.mark.parametrize(
    ("typed", "mib"),
    [
        ("docker run image", 64),
        ("docker run --shm-size 2g image", 2048),
        ("docker run --ipc=host image", None),
        ("docker run -v /dev/shm:/dev/shm image", None),
        ("docker compose run trainer", None),
    ],
)
def test_only_a_containers_own_shm_has_a_size(typed, mib):
    assert shm_size(client(typed)) == (mib and mib << 20)


@pytest.mark.parametrize(
    ("typed", "is_here"),
    [
        ("docker run -c 512 -h box -e DOCKER_HOST=tcp://box image", True),
        ("docker --config /etc/docker --context default run image", True),
        ("docker -H unix:///run/user/1000/docker.sock run image", True),
        ("env DOCKER_HOST= docker run image", True),
        ("docker -H box:2375 run image", False),
        ("docker -Htcp://box run image", False),
        ("docker --host=ssh://box run image", False),
        ("docker -c box run image", False),
        ("docker --context=box run image", False),
        ("sudo DOCKER_CONTEXT=box docker run image", False),
        ("podman -r run image", False),
        ("env CONTAINER_HOST=ssh://box podman run image", False),
    ],
)
def test_whose_daemon_an_engine_asks(typed, is_here):
    assert client(typed).runs_it_here == is_here


@pytest.mark.parametrize(
    ("line", "hands_over"),
    [
        ("sbatch --nodes 2 train.sbatch", True),
        ("sbatch --wait train.sbatch", False),
        ("docker run -itd --gpus all image", True),
        ("podman run --detach image", True),
        ("docker run -dv /a:/a image", True),
        ("docker run --detach=false image", False),
        ("docker run -e -d image python train.py -d up", False),
        ("docker compose up -d", True),
        ("docker compose up", False),
        ("kubectl -n team apply -f job.yaml", True),
        ("kubectl exec pod -- python tool.py create", False),
        ("ray job submit --no-wait -- python train.py", True),
        ("ssh box up -d", False),
    ],
)
def test_a_client_that_does_not_wait_for_the_job(line, hands_over):
    assert client(line).only_hands_over is hands_over
