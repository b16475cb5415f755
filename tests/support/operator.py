"""The operator's side of a server: its API with the token, and its pages as a browser asks for them."""

import re

import httpx

RUNS = "/api/goal-runs/runs"


class Operator(httpx.Client):
    def __init__(self, url, token):
        super().__init__(base_url=url, headers={"Authorization": f"Bearer {token}"}, trust_env=False, timeout=60)
        self.url, self.token = url, token

    def runs(self, **query):
        return _checked(self.get(RUNS, params=query)).json()["runs"]

    def run(self, run_id):
        return _checked(self.get(f"{RUNS}/{run_id}")).json()["run"]

    def start(self, repo, kind="ci-autorepair", **more):
        return _checked(self.post(RUNS, json={"kind": kind, "repo": repo, **more})).json()["run"]

    def steer(self, run_id, verb, **body):
        return _checked(self.post(f"{RUNS}/{run_id}/{verb}", json=body or None)).json()["run"]

    def words(self, path):
        """A page's text, without its markup."""
        page = _checked(self.get(path)).text
        return " ".join(re.sub(r"<[^>]*>", " ", page.partition("<main")[2].partition(">")[2]).split())

    def metric(self, name, **labels):
        from prometheus_client.parser import text_string_to_metric_families

        families = text_string_to_metric_families(_checked(self.get("/metrics")).text)
        return sum(
            each.value
            for family in families
            for each in family.samples
            if each.name == f"singular_{name}" and labels.items() <= each.labels.items()
        )


def _checked(response):
    assert response.status_code == 200, response.text
    return response
