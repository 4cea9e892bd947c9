"""Drives the ResourceManager's REST API through yarn-api-client, with DIR for its files.

The cluster has two idle nodes of 2 CPUs and 4 GiB, and the queues "default" and "etl".
"""

import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import requests
from yarn_api_client import ResourceManager
from yarn_api_client.errors import APIError

TOKEN = os.environ.get("JOBTRACKER_TOKEN")
USER = "admin" if TOKEN else "etl"


def sign(request: requests.PreparedRequest) -> requests.PreparedRequest:
    if TOKEN:
        request.headers["Authorization"] = f"Bearer {TOKEN}"
    else:
        request.prepare_url(request.url, {"user.name": USER})
    return request


def connect() -> ResourceManager:
    if not TOKEN:
        return ResourceManager(auth=sign)  # from yarn-site.xml
    servers = [
        f"https://{server}" for server in os.environ["JOBTRACKER_SERVERS"].split(",")
    ]
    return ResourceManager(servers, auth=sign, verify=os.environ["JOBTRACKER_CA"])


def expect(found: dict[str, Any], **wanted: object) -> None:
    assert {key: found.get(key) for key in wanted} == wanted, found


def wait_for(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def refusal(call: Callable[[], object]) -> str:
    try:
        call()
    except APIError as error:
        return str(error)
    raise AssertionError("the call was not refused")


def submission(rm: ResourceManager, folder: Path, queue: str) -> dict[str, Any]:
    script = folder / "master.sh"
    script.write_text(
        f'#!/bin/sh\necho "$GREETING" > tmp/said\nmv tmp/said {folder}\nexec sleep 600\n'
    )
    file = {
        "resource": script.as_uri(),
        "type": "FILE",
        "visibility": "APPLICATION",
        "size": script.stat().st_size,
        "timestamp": script.stat().st_mtime_ns // 1_000_000,
    }
    return {
        "application-id": rm.cluster_new_application().data["application-id"],
        "application-name": "by hand",
        "application-type": "SHELL",
        "application-tags": {"tag": ["nightly"]},
        "queue": queue,
        "resource": {"memory": 1024, "vCores": 1},
        "am-container-spec": {
            "local-resources": {"entry": [{"key": "master.sh", "value": file}]},
            "environment": {"entry": [{"key": "GREETING", "value": "hello"}]},
            "commands": {"command": "./master.sh"},
        },
    }


def main(folder: Path) -> None:
    rm = connect()
    expect(rm.cluster_information().data["clusterInfo"], state="STARTED")
    expect(rm.cluster_scheduler_queue("etl"), queueName="etl", state="RUNNING")
    nodes = rm.cluster_nodes(states=["RUNNING"]).data["nodes"]["node"]
    assert len(nodes) == 2, nodes
    expect(
        rm.cluster_node(nodes[0]["id"]).data["node"],
        availMemoryMB=4096,
        availableVirtualCores=2,
    )
    assert "nowhere" in refusal(
        lambda: rm.cluster_submit_application(submission(rm, folder, "nowhere"))
    )

    body = submission(rm, folder, "default")
    app = body["application-id"]
    rm.cluster_submit_application(body)
    wait_for((folder / "said").exists)
    assert (folder / "said").read_text() == "hello\n"
    expect(
        rm.cluster_application(app).data["app"],
        name="by hand",
        user=USER,
        state="ACCEPTED",
        allocatedMB=1024,
    )
    expect(
        rm.cluster_metrics().data["clusterMetrics"],
        activeNodes=2,
        totalMB=8192,
        allocatedMB=1024,
    )
    (attempt,) = rm.cluster_application_attempts(app).data["appAttempts"]["appAttempt"]
    assert attempt["nodeId"] in [node["id"] for node in nodes], attempt
    (listed,) = rm.cluster_applications(
        application_types=["shell"], application_tags=["nightly"]
    ).data["apps"]["app"]
    expect(listed, id=app)

    rm.cluster_change_application_queue(app, "etl")
    expect(rm.cluster_get_application_queue(app).data, queue="etl")
    rm.cluster_change_application_priority(app, 1)
    expect(rm.cluster_get_application_priority(app).data, priority=1)
    rm.cluster_application_kill(app)
    wait_for(lambda: rm.cluster_application_state(app).data == {"state": "KILLED"})
    assert "NotFoundException" in refusal(lambda: rm.cluster_application(app + "9"))
    print("all is well")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
