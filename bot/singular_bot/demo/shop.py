"""More repositories for the demo's dashboard, and their script. It knows each job by its title in the prompt."""

import json
import shlex

from singular_bot.demo import project
from singular_bot.simulator import Executable

GIFT_CARDS = "Sell and redeem gift cards"
RETURNS = "Let customers return an order"
SLOW = "Search ignores accents"
DOUBTFUL = "Expire idle sessions after an hour"
HOPELESS = "Tidy the tax tables"

_PLANS: dict[str, dict[str, tuple[str, tuple[str, ...]]]] = {
    RETURNS: {
        "returns": ("Record a return against an order", ()),
        "refunds": ("Refund the original payment", ("returns",)),
        "labels": ("Print a return label", ("returns",)),
    },
    GIFT_CARDS: {
        "balances": ("Store card balances", ()),
        "checkout": ("Redeem at checkout", ("balances",)),
        "emails": ("Email the card", ("balances",)),
        "statement": ("Show a card's history", ("checkout", "emails")),
    },
}
_PARTS = {node: title for plan in _PLANS.values() for node, (title, _) in plan.items()}
_TEST = "import unittest\n\nimport {0}\n\n\nclass Test(unittest.TestCase):\n    def test_{0}(self):\n        {1}\n"
_TIDY = (
    "---\nkind: tidy\nname: Tidy up\nmaker: {provider: auto}\nmaxTurns: 2\nmaxCostUsd: 2\n---\nTidy what is named.\n"
)
_TEN_MINUTES = (
    'for page in $(seq 300); do echo "Reading catalogue page $page of 300: $((page * 7 % 23)) names have accents"; '
    "sleep 2; done"
)
_DOUBT = (
    "The change is sound, but it signs out everyone who is logged in today. A person should choose when that ships."
)


def files() -> dict[str, str | Executable]:
    return {
        **_feature("cart", "Hold what a customer has chosen"),
        "singular.config.json": json.dumps({"gateCommand": project.GATE, "runner": "./agent", "autorepair": "all"}),
        ".singular/loops/tidy.md": _TIDY,
        "agent": Executable(project.runner('$SINGULAR_RUNNER_ROLE:$SINGULAR_NODE_ID:$(< "$prompt")', _cases())),
    }


def _cases() -> dict[str, str]:
    def job(role: str, title: str) -> str:
        return f"{role}:*{shlex.quote(title)}*"

    broken = {"test_tax.py": _TEST.format("cart", "self.assertEqual(19, 21)")}
    return {
        job("architect", RETURNS): _architect(RETURNS),
        "architect:*": _architect(GIFT_CARDS),
        **{f"planner:{node}:*": _planner(number, node) for number, node in enumerate(_PARTS, 1)},
        job("auditor", DOUBTFUL): project.turn(json.dumps({"verdict": "escalate", "rationale": _DOUBT}), {}, 0.14),
        "auditor:*": project.approval("It does what was asked, and its test shows that.", 0.09),
        **{job("implementer", f"Write {node}.py"): f"sleep 1; {_maker(node, _PARTS[node], 0.62)}" for node in _PARTS},
        job("implementer", SLOW): f"{_TEN_MINUTES}; {_maker('search', 'Fold accents before comparing', 1.1)}",
        job("implementer", DOUBTFUL): _maker("sessions", DOUBTFUL, 1.27),
        job("implementer", HOPELESS): f"echo '# again' >> cart.py; {project.turn('Merged two tables.', broken, 0.85)}",
        "*": _maker("feature", "Stand in for what was asked", 0.48),
    }


def _feature(name: str, purpose: str) -> dict[str, str]:
    return {
        f"{name}.py": f'"""{purpose}."""\n\n\ndef ready():\n    return True\n',
        f"test_{name}.py": _TEST.format(name, f"self.assertTrue({name}.ready())"),
    }


def _maker(name: str, purpose: str, usd: float) -> str:
    return project.turn(f"Added {name}.py and a test for it.", _feature(name, purpose), usd)


def _architect(title: str) -> str:
    nodes = [
        {"id": node, "area": node, "description": f"{what}.", "dependsOn": needs}
        for node, (what, needs) in _PLANS[title].items()
    ]
    return project.turn(json.dumps({"nodes": nodes}), {}, 0.41)


def _planner(number: int, node: str) -> str:
    task, owned = f"TASK-{number:04}", "".join(f"- `{path}`\n" for path in _feature(node, ""))
    text = (
        f"# {task}: {_PARTS[node]}\n\nStatus: ready\n\n## Objective\n\nWrite {node}.py.\n\n## Scope\n\nOwned files:\n\n"
    )
    return project.turn(json.dumps({"tasks": [{"taskId": task, "markdown": text + owned}]}), {}, 0.12)
