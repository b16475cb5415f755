"""Small workflows for scenarios, and the logs that GitHub would keep of them."""

import yaml

PATH = ".github/workflows/ci.yml"


def job(*steps, **keys):
    """A step is its script, or its mapping. Keys are spelt with `_` for `-`, and `if_` for `if`."""
    listed = [{"uses": "actions/checkout@v4"}, *({"run": each} if isinstance(each, str) else each for each in steps)]
    return {
        "runs-on": "ubuntu-latest",
        **{key.rstrip("_").replace("_", "-"): keys[key] for key in keys},
        "steps": listed,
    }


def workflow(**jobs):
    return {PATH: yaml.safe_dump({"name": "CI", "on": ["push", "pull_request"], "jobs": jobs}, sort_keys=False)}


def failure(script, *output):
    """The arguments of `fail_job`, for a step with no name."""
    heading = f"Run {script.splitlines()[0]}"
    lines = (f"##[group]{heading}", script, "shell: /usr/bin/bash -e {0}", "##[endgroup]", *output)
    log = "\n".join((*lines, "##[error]Process completed with exit code 1.", ""))
    return {"log": log, "steps": [("Set up job", "success"), (heading, "failure")]}
