"""Renders the Helm chart, and does a kubelet's part for the gateway's pod and the Job's."""

import base64
import json
import subprocess

import yaml

from support.cluster import NAMESPACE
from support.deployed import ROOT, program

CHART = ROOT / "helm/demur"


def helm(*arguments, values):
    command = [program("helm"), *arguments, CHART, "--values=-", "--set=image.repository=example/demur"]
    return subprocess.run(command, input=json.dumps(values), capture_output=True, text=True)


def rendered(values, release="demur"):
    """Its objects, by kind and name."""
    result = helm("template", release, f"--namespace={NAMESPACE}", values=values)
    assert result.returncode == 0, result.stderr
    found = filter(None, yaml.safe_load_all(result.stdout))
    return {(each["kind"], each["metadata"]["name"]): each for each in found}


def pod_of(objects, name="demur"):
    return (objects.get(("Deployment", name)) or objects["Job", name])["spec"]["template"]


def environment_of(objects, name="demur"):
    environment = {}
    for variable in pod_of(objects, name)["spec"]["containers"][0]["env"]:
        if "value" in variable:
            environment[variable["name"]] = variable["value"]
            continue
        reference = variable["valueFrom"]["secretKeyRef"]
        data = objects["Secret", reference["name"]]["data"]
        if reference["key"] in data or not reference["optional"]:
            environment[variable["name"]] = base64.b64decode(data[reference["key"]]).decode()
    return environment


def mount_pod(objects, root, claims, name="demur"):
    """Lays out the pod's volumes under `root`, and gives its environment with the paths moved there."""
    pod = pod_of(objects, name)["spec"]
    root.mkdir(exist_ok=True)
    volumes = {volume["name"]: volume for volume in pod["volumes"]}
    for mount in pod["containers"][0]["volumeMounts"]:
        folder, volume = root / mount["mountPath"].lstrip("/"), volumes[mount["name"]]
        if claim := volume.get("persistentVolumeClaim"):
            folder.symlink_to(claims[claim["claimName"]])
            continue
        folder.mkdir(parents=True)
        for source in volume.get("projected", {}).get("sources", ()):
            for file, text in objects["ConfigMap", source["configMap"]["name"]]["data"].items():
                (folder / file).write_text(text.replace('= "/', f'= "{root}/'))
    environment = environment_of(objects, name)
    return environment | {"DEMUR_CONFIG": f"{root}{environment['DEMUR_CONFIG']}"}
