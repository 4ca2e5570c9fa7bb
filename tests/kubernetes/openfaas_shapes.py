"""Objects in the shape that an OpenFaaS installation has them. None of OpenFaaS's own programs runs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from cluster import FUNCTIONS, resource

PORT = {"name": "http", "protocol": "TCP"}


def served(
    name: str, namespace: str, labels: Mapping[str, str], container: Mapping[str, Any]
) -> list[dict[str, Any]]:
    probe = {"httpGet": {"path": "/_/health", "port": 8080}, "periodSeconds": 1, "timeoutSeconds": 10}
    container = {
        "name": name,
        "ports": [{**PORT, "containerPort": 8080}],
        "readinessProbe": probe,
        **container,
    }
    template = {"metadata": {"labels": labels}, "spec": {"containers": [container]}}
    deployment = {"replicas": 1, "selector": {"matchLabels": labels}, "template": template}
    service = {"selector": labels, "ports": [{**PORT, "port": 8080, "targetPort": 8080}]}
    return [
        resource("apps/v1/Deployment", name, namespace, metadata={"labels": labels}, spec=deployment),
        resource("Service", name, namespace, spec=service),
    ]


def variables(env: Mapping[str, str]) -> list[dict[str, str]]:
    return [{"name": name, "value": value} for name, value in env.items()]


def function(name: str, image: str, namespace: str = FUNCTIONS, **env: str) -> list[dict[str, Any]]:
    """The Deployment and the Service of a function that faas-netes has deployed."""
    liveness = {"httpGet": {"path": "/_/health", "port": 8080}, "timeoutSeconds": 10, "failureThreshold": 30}
    # The watchdog serves on for this long after SIGTERM.
    env = {"healthcheck_interval": "5s", **env}
    container = {"image": image, "env": variables(env), "livenessProbe": liveness}
    return served(name, namespace, {"faas_function": name}, container)


def gateway(image: str, namespace: str) -> list[dict[str, Any]]:
    """The Deployment and the Service `gateway`. Its pod answers every call with `OpenFaaS`."""
    env = variables({"fprocess": "echo -n OpenFaaS", "healthcheck_interval": "1s"})
    return served("gateway", namespace, {"app": "gateway"}, {"image": image, "env": env})
