"""Drives the policy through random histories of each kind of task. `Oracle` checks them without the policy's code."""

import math
import random
from collections import Counter, defaultdict
from dataclasses import replace
from itertools import takewhile

import pytest

from singular_engine.graph import apply_schedule
from singular_engine.model import events as e
from singular_engine.model.agent import DeciderAnswer, Fault, Remedy, Review, Verdict
from singular_engine.model.base import compact
from singular_engine.model.change import Finding, Rejection, RejectionKind
from singular_engine.model.gate import Candidate, Comparison, Failure, GateOutcome, GateRunResult, LostTests, Options
from singular_engine.model.graph import MergeCandidate, Node, TaskDefinition
from singular_engine.model.job import Job, Step
from singular_engine.model.run import APPROVABLE, Reason, Scope, Status
from singular_engine.model.step_requests import Purpose
from singular_engine.policy.advance import advance
from singular_engine.policy.base_branch import last_move
from singular_engine.policy.facts import Cancel, Delegate, Facts, Limits, Start, Wait
from singular_engine.policy.history import History
from singular_engine.policy.merge_train import progress
from singular_engine.store.ledger import parse
from tests.support import ledgers

ANSWERS = 4
MAX_ENTRIES = 400  # between two stops; more means that the policy is in a loop
KNOWN = GateRunResult(outcome=GateOutcome.PASSED_WITH_BASELINE, known=(Failure(signature="test_old"),), itemised=True)
PAID = ("make", "check", "decide", "plan")
NODE, TASK = Node(id="core"), TaskDefinition(id="TASK-0001", title="Write it")
CONFLICT = Rejection(kind=RejectionKind.CONFLICT, message="It conflicts.")


class Oracle:
    def __init__(self, recipe, reviewed):
        self.recipe, self.reviewed, self.total = recipe, reviewed, 0
        self.ever_approved = defaultdict(set)
        self.new_allowance()
        self.new_round()
        self.aborted = self.known_flaky = self.has_worktree = False

    def new_allowance(self):
        self.turns = self.dollars = self.seconds = 0

    def new_round(self):
        self.work, self.verdicts, self.approvals = None, {}, defaultdict(set)
        self.gates, self.draft = defaultdict(list), False

    def saw(self, event):
        self.total += event.cost_usd
        self.dollars += event.cost_usd
        free = (Fault.OUTAGE,) if event.cost_usd else (Fault.OUTAGE, Fault.PROVIDER_OUTAGE)
        self.seconds += 0 if getattr(event, "fault", None) in free else event.seconds
        match event:
            case e.Started():
                self.known_flaky = event.flaky_gate
            case e.Moved() | e.Prepared():
                self.has_worktree = isinstance(event, e.Prepared)
            case e.Made():
                self.turns, self.work = self.turns + (not event.assembled), event
                if event.earlier_trees:
                    self.verdicts[event.tree], self.approvals[event.tree] = self.when_base_moved
            case e.BaseMoved():
                self.when_base_moved = self.verdicts.get(self.work.tree), self.approvals[self.work.tree]
            case e.Selected():
                self.gates.clear()
                self.has_worktree = False
            case e.Gated() if event.result.outcome is not GateOutcome.INCONCLUSIVE:
                self.gates[event.purpose, event.tree].append(event)
            case e.Checked():
                self.verdicts[event.tree] = event.review.verdict
            case e.Approved():
                self.approvals[event.tree].add(event.reason)
                self.ever_approved[event.tree].add(event.reason)
            case e.Aborted() | e.Stopped():
                self.aborted = isinstance(event, e.Aborted)
            case e.Retried(republish=False):
                self.new_allowance()
                self.gates.clear()
            case e.Redone() | e.GraphFinished():
                self.new_round()
                self.has_worktree, self.draft = False, getattr(event, "partial", False)
            case e.FollowedUp():
                self.new_round()
                if event.fresh_allowance:
                    self.new_allowance()

    def allows(self, request, limits):
        assert not limits.no_slot and not self.aborted
        assert self.has_worktree or request.step == "prepare"
        if request.step in PAID:
            assert self.dollars < self.recipe.max_cost_usd and self.total < limits.run_usd
            assert self.seconds < (self.recipe.max_minutes or math.inf) * 60
            assert limits.left_today_usd > 0 and limits.shared_usd > 0 and not limits.stopped
        if request.step in ("make", "check", "decide"):
            assert self.gates[Purpose.BEFORE, "old"], "a model is called before the gate is known to run"
        if request.step == "make":
            assert self.turns < self.recipe.max_turns
        if request.step in ("check", "publish"):
            self.gate_passed()
            assert not self.work.findings or Reason.SUSPICIOUS_CHANGE in self.ever_approved[self.work.tree]
        if request.step == "publish" and self.reviewed and not (self.draft and self.work.assembled):
            verdict, approvals = self.verdicts[self.work.tree], self.approvals[self.work.tree]
            by_a_person = verdict in (None, Verdict.ESCALATE) and approvals - {
                Reason.TESTS_CHANGED,
                Reason.SUSPICIOUS_CHANGE,
            }
            assert verdict is Verdict.APPROVE or by_a_person

    def gate_passed(self):
        work = self.work
        assert work.changes and not (work.secrets or work.protected or work.reverted_bumps or work.conflicts)
        assert not any(change.path.startswith("vendor/") for change in work.changes)
        runs = self.gates[Purpose.CHANGE, work.tree]
        assert len(runs) >= (2 if self.known_flaky else 1)
        assert not any(run.result.failures for run in runs)
        if self.recipe.test_changes == "review" and Reason.TESTS_CHANGED not in self.approvals[work.tree]:
            assert not runs[-1].lost_tests.vanished
            if work.touches_tests:
                originals = self.gates[Purpose.ORIGINAL_TESTS, work.tree]
                assert originals and not originals[-1].result.failures


class Story:
    """A simple run. Each story has its own odds, some of them 100%, so runs that never improve are common."""

    # The entries and stop reasons that the stories must reach. Stories that stop early would prove nothing.
    reaches = (
        "succeeded aborted approve follow-up decide deliver fault move select readonly-violation tests-changed "
        "checker-escalated no-verdict no-progress secret-found inconclusive-infrastructure not-deliverable "
        "suspicious-change not-reproducible flaky inherited cannot-run-here turn-budget cost-budget time-budget "
        "needs-answer"
    )

    def __init__(self, seed):
        self.random = random.Random(seed)
        pick = self.random.choice
        self.odds = defaultdict(lambda: pick((0, 0, 0, 0, 0.1, 0.1, 0.3, 0.5, 1)))
        self.spec = ledgers.spec(
            scope=Scope(owned=pick(((), ("src",))), forbidden=("vendor",)),
            handover=pick((False, True)),
            max_turns=pick((1, 2, 3, 6)),
            max_cost_usd=pick((0.5, 2, 100)),
            max_minutes=pick((None, None, 1, 4)),
            require_failure=self.random.random() < 0.3,
            require_new_test=self.random.random() < 0.15,
            require_coverage_gain=self.random.random() < 0.1,
            test_changes=pick(("review", "review", "allow")),
        )
        self.checker, self.fork_point = pick((None, ledgers.AGENT, ledgers.AGENT)), pick((None, "fork"))
        self.ceiling, self.price = pick((1, 3, math.inf)), pick((0, 0.25, 0.5))
        self.oracle = Oracle(self.spec.policy.recipe, self.checker is not None)
        self.has_jobs = self.random.random() < 0.4
        self.ledger, self.trees, self.now = [], [], 0
        self.add(e.Started(by="a", flaky_gate=self.happens("known to flake")))

    def happens(self, what):
        return self.random.random() < self.odds[what]

    def add(self, event):
        self.ledger.append(event.model_copy(update={"seq": len(self.ledger) + 1, "at": self.now}))
        self.oracle.saw(event)

    def facts(self, limits, **fields):
        return Facts(self.spec, History(tuple(self.ledger)), self.now, limits=limits, **fields)

    def limits(self, may_hold):
        capped, busy = (may_hold and self.random.random() < 0.05 for _ in range(2))
        return Limits(self.ceiling, 0 if capped else 50, no_slot="Busy." if busy else None)

    def play(self):
        for _ in range(ANSWERS):
            self.add(self.answer(self.until_it_stops()))
        self.until_it_stops()

    def until_it_stops(self):
        start, waits = len(self.ledger), 0
        while not isinstance(self.ledger[-1], e.Stopped):
            assert len(self.ledger) - start < MAX_ENTRIES and waits < 2, "the run does not end"
            limits = self.limits(may_hold=not waits)
            action = advance(self.facts(limits))
            waits = waits + 1 if isinstance(action, Wait) and action.reason else 0
            match action:
                case Start() if self.happens("moves") and self.random.random() < 0.2:
                    self.add(e.Moved(lost=self.happens("hosts die")))
                case Start(request):
                    self.check_start(request, limits)
                    self.attempt(request, limits)
                case Delegate():
                    self.add(self.run_graph())
                case Wait(reason=None):
                    assert isinstance(self.ledger[-1], e.Pushed)
                    self.add(e.Delivered(error="Refused." if self.happens("no pull request") else None))
                case Wait(until=until):
                    self.now = max(self.now, until or 0)
                case _:
                    self.add(action)
        stop = self.ledger[-1]
        assert advance(self.facts(Limits())) is None
        assert stop.message and not stop.status.active
        assert stop.reason or stop.status in (Status.SUCCEEDED, Status.ABORTED)
        if stop.status is Status.SUCCEEDED and not stop.finalization_error:
            self.check_success()
        return stop

    def last(self, kind):
        return next((each for each in reversed(self.ledger) if isinstance(each, kind)), None)

    def check_start(self, request, limits):
        self.oracle.allows(request, limits)

    def check_success(self):
        push = self.last(e.Pushed)
        assert (push.tree, push.error) == (self.oracle.work.tree, None)

    def attempt(self, request, limits):
        assert advance(self.facts(limits, in_flight=True)) is None
        if self.random.random() < 0.01:
            self.add(e.Aborted(by="a", message="Stop."))
            assert advance(self.facts(limits, in_flight=True)) == Cancel()
        if self.happens(f"fault in {request.step}") and self.happens("faults"):
            fault = Fault.LIMIT if self.happens("limit") else self.random.choice(list(Fault))
            event = e.Interrupted(step=request.step, fault=fault, message="It broke.")
        else:
            event = getattr(self, request.step)(request)
        cost = self.price * self.random.choice((1, 2)) if request.step in PAID else 0
        self.add(event.model_copy(update={"cost_usd": cost, "seconds": self.random.choice((0, 10, 20))}))

    def prepare(self, request):
        if self.random.random() < 0.03:
            return e.Blocked(reason=Reason.NOT_DELIVERABLE, message="No access.")
        this_round = History(tuple(self.ledger)).round
        options = self.options() if self.has_jobs and not (this_round.last(e.Selected) or self.oracle.work) else None
        return ledgers.prepared(checker=self.checker, fork_point=self.fork_point, parent="base", options=options)

    def options(self):
        pick, steps = self.random.choice, (Step(name="Test", kind="test", run="make test"),)
        jobs = [Job(name=name, title=name, workflow="ci.yml", steps=steps) for name in "abc"[: pick((1, 2, 3))]]
        results = pick((("failed", "failed", "passed"), (None,)))
        candidates = [
            Candidate(job=job, in_ci=pick(results), passed_on_parent=pick((True, False, None))) for job in jobs
        ]
        merge = pick((None, "merge")) if self.fork_point else None
        return Options(
            own_is_fixed=pick((True, False)), candidates=candidates, refused=pick(((), ("No.",))), merge=merge
        )

    def make(self, request):
        if self.trees and self.happens("an earlier tree"):
            return self.random.choice(self.trees)
        flaws = ("secrets", "protected", "reverted_bumps")
        fields = {flaw: ("x",) for flaw in flaws if self.happens(flaw) and self.happens("flaws")}
        fields |= {flag: self.happens(flag) for flag in ("touches_tests", "adds_tests")}
        if self.happens("suspicious") and self.happens("flaws"):
            code = f"sleep({len(self.trees)})"
            fields["findings"] = (Finding(kind="sleep", level="strong", path="src/a", line=1, message="", code=code),)
        paths = self.random.choice(((), ("docs/a",), ("vendor/a",))) if self.happens("out of scope") else ("src/a",)
        if not paths and self.happens("asks"):
            fields["question"] = "Which?"
        self.trees.append(ledgers.made(f"tree-{len(self.trees)}", paths, **fields))
        return self.trees[-1]

    def gate(self, request):
        purpose = request.purpose
        tree = {Purpose.BEFORE: "old", Purpose.BASE: "base", Purpose.TRIAL: request.on}.get(
            purpose
        ) or self.oracle.work.tree
        if self.happens(f"unclear {purpose}") and self.happens("unclear"):
            result = ledgers.UNCLEAR
        elif self.happens(f"red {purpose}") != (purpose in (Purpose.BEFORE, Purpose.RED_PROOF)):
            result = ledgers.RED
        else:
            result = KNOWN if self.happens("baseline") else ledgers.GREEN
        lost_tests = LostTests(vanished=("test_b",) if purpose is Purpose.CHANGE and self.happens("lost tests") else ())
        if purpose is Purpose.TRIAL:
            result = self.random.choice((ledgers.RED, ledgers.RED, ledgers.GREEN, ledgers.UNCLEAR))
        comparison = Comparison(verdict=self.random.choice(("same", "different", "unconfirmed", "unknown")))
        trial = {"job": request.job, "on": request.on, "comparison": comparison}
        return ledgers.gated(
            tree, result, purpose, environment_verified=request.environment_verified, lost_tests=lost_tests, **trial
        )

    def check(self, request):
        verdict = self.random.choice((*Verdict, None)) if self.random.random() < 0.6 else Verdict.APPROVE
        return e.Checked(tree=self.oracle.work.tree, checker=ledgers.AGENT, review=Review(verdict=verdict))

    def decide(self, request):
        remedy = Remedy.RETRY if self.happens("hopeful") else self.random.choice((*Remedy, None))
        return e.DeciderAnswered(answer=remedy and DeciderAnswer(remedy=remedy, rationale="Because."))

    def publish(self, request):
        work = self.oracle.work
        return e.Pushed(commit=work.commit, tree=work.tree, error="Refused." if self.happens("refused") else None)

    def answer(self, stop):
        answers = [e.Retried(by="a", guidance="Try again.")]
        if stop.finalization_error:
            answers.append(e.Retried(by="a", republish=True))
        elif stop.status is Status.SUCCEEDED:
            answers = [e.FollowedUp(by="a", head="pushed", fresh_allowance=fresh) for fresh in (False, True)]
        else:
            answers.append(e.Retried(by="a"))
        if stop.status is Status.AWAITING_HUMAN:
            answers.append(e.Aborted(by="a", message="Stop."))
        if stop.reason in APPROVABLE:
            answers += [e.Approved(by="a", tree=self.oracle.work.tree, reason=stop.reason)] * 2
        return self.random.choice(answers)


class MovingBaseStory(Story):
    """The base may move before any push, and in some stories it always does."""

    reaches = "succeeded aborted approve follow-up base-moved redo superseded move no-progress turn-budget"

    def __init__(self, seed):
        super().__init__(seed)
        self.has_jobs = False
        self.odds[f"red {Purpose.BEFORE}"] = 0.3  # here this means green, so the base sometimes gets the fix
        self.odds["the base moves"] = self.random.choice((0.5, 1))

    def publish(self, request):
        if not last_move(History(tuple(self.ledger))) and self.happens("the base moves"):
            return e.BaseMoved(branch="main", tip="newer", conflicts=("src/a",) if self.happens("conflicts") else ())
        return super().publish(request)

    def assemble(self, request):
        kept, conflicts = self.last(e.Made), self.last(e.BaseMoved).conflicts
        fields = {"tree": f"moved-{len(self.ledger)}", "assembled": True, "conflicts": conflicts, "findings": ()}
        return kept.model_copy(update=fields | {"earlier_trees": () if conflicts else kept.trees})


class GraphStory(Story):
    """A task of a run with a graph. The graph can be stopped, and its tasks share a budget."""

    def __init__(self, seed):
        super().__init__(seed)
        self.has_jobs, self.fork_point = False, None
        self.spec = self.task_spec(self.spec)
        self.oracle.recipe = self.spec.policy.recipe

    def limits(self, may_hold):
        stopped, spent = (may_hold and self.random.random() < 0.03 for _ in range(2))
        return replace(super().limits(may_hold), stopped=stopped, shared_usd=0 if spent else 50)

    def assemble(self, request):
        conflicts = ("src/a",) if self.happens("conflicts") else ()
        return self.make(request).model_copy(update={"assembled": True, "conflicts": conflicts})

    def plan(self, request):
        return (
            e.Proposed(error="Not JSON.") if self.happens("bad plan") else e.Proposed(nodes=[NODE], definitions=[TASK])
        )


class WorkerStory(GraphStory):
    reaches = "succeeded aborted approve redo decide fault move no-progress tests-changed turn-budget cost-budget"

    def task_spec(self, run):
        self.locked = self.random.choice(((), ("docs",)))
        fields = {"owned": ("src",), "forbidden": ("vendor",), "gate_command": self.random.choice((None, "make"))}
        return apply_schedule.worker_spec(run, "run", TASK.model_copy(update=fields), "head")

    def facts(self, limits, **fields):
        return super().facts(limits, leased=self.locked, **fields)

    def check_success(self):
        super().check_success()
        assert not (self.locked and any(change.path.startswith("docs/") for change in self.oracle.work.changes))

    def answer(self, stop):
        if stop.status is Status.SUCCEEDED and not stop.finalization_error:
            return e.Redone(head="newer", rejection=CONFLICT)
        if self.oracle.work and self.happens("its start was red"):
            self.add(e.Redone(head="newer", rejection=CONFLICT, keeps_work=True))
            return e.Retried(by="a", guidance=self.random.choice(("", "Try again.")))
        return super().answer(stop)


class PlannerStory(GraphStory):
    reaches = "succeeded aborted refusal fault move no-progress cost-budget"

    def task_spec(self, run):
        return apply_schedule.planner_spec(run, NODE, (), "head")

    def check_start(self, request, limits):
        super().check_start(request, limits)
        assert request.step in ("prepare", "plan")
        since_retry = takewhile(lambda each: not isinstance(each, e.Retried), reversed(self.ledger))
        assert request.step == "prepare" or sum(isinstance(each, e.Proposed) for each in since_retry) < 3

    def check_success(self):
        assert self.last(e.Proposed | e.ProposalRejected).definitions

    def answer(self, stop):
        return (
            e.ProposalRejected(message="It does not fit.") if stop.status is Status.SUCCEEDED else super().answer(stop)
        )


class PlannedRunStory(GraphStory):
    reaches = "succeeded aborted approve settle follow-up fault move plan-approval tasks-parked no-progress cost-budget"

    def task_spec(self, run):
        recipe = run.policy.recipe.model_copy(update={"plan": True})
        return run.model_copy(update={"policy": run.policy.model_copy(update={"recipe": recipe})})

    @property
    def approved(self):
        return any(isinstance(each, e.Approved) and each.reason is Reason.PLAN_APPROVAL for each in self.ledger)

    def play(self):
        for _ in range(2):  # approving the plan uses up some of the answers
            self.add(self.answer(self.until_it_stops()))
        super().play()

    def run_graph(self):
        assert self.approved
        if self.happens("parked") and self.random.random() < 0.7:
            return e.Stopped(status=Status.AWAITING_HUMAN, reason=Reason.TASKS_PARKED, message="Stuck.")
        return e.GraphFinished(commit="merged", done=("TASK-0001",), partial=self.happens("budget ends"))

    def check_start(self, request, limits):
        super().check_start(request, limits)
        assert not (request.step == "plan" and self.approved)
        assert request.step in ("prepare", "gate", "plan") or self.last(e.GraphFinished)

    def check_success(self):
        super().check_success()
        assert not self.oracle.draft

    def answer(self, stop):
        if stop.reason is Reason.PLAN_APPROVAL:
            approval = e.Approved(by="a", tree=None, reason=stop.reason)
            return self.random.choice((approval, approval, approval, e.Retried(by="a", guidance="Fewer parts.")))
        return super().answer(stop)


class MergeTrainStory(GraphStory):
    """A commit here is the sorted ids of the tasks that it contains. The gate can be flaky."""

    reaches = "succeeded aborted merge publish fault move inherited superseded not-deliverable"

    def task_spec(self, run):
        self.ids, self.target = list("abcdef"[: self.random.randint(0, 6)]), ""
        self.broken = {id for id in self.ids if self.happens("broken tasks")}
        candidates = [MergeCandidate(task=id, title=id, commit=id, tree=id, gate=ledgers.GATE) for id in self.ids]
        return apply_schedule.train_spec(run, "run", candidates, "target", self.target)

    def play(self):
        self.until_it_stops()  # a train is never resumed: the scheduler starts a new one

    def merge(self, request):
        assert request.onto == self.target and not set(request.tasks) & set(self.target)
        conflicts = {id: ("src/a",) for id in request.tasks if self.happens("conflicts")}
        tasks = tuple(id for id in request.tasks if id not in conflicts)
        commit = "".join(sorted((*request.onto, *tasks)))
        fields = {"proved": len(tasks) == 1 and self.happens("proved"), "borrowed": self.happens("no project gate")}
        return e.Merged(tasks=tasks, conflicts=conflicts, commit=commit, tree=commit, gate=ledgers.GATE, **fields)

    def gate(self, request):
        tree = self.last(e.Merged).tree
        result = ledgers.RED if self.broken & set(tree) or self.happens("red target") else ledgers.GREEN
        return ledgers.gated(tree, ledgers.UNCLEAR if self.happens("unclear") else result, request.purpose)

    def publish(self, request):
        commit = self.last(e.Merged).commit
        if self.happens("refused"):
            return e.Pushed(commit=commit, tree=commit, error="Refused.", moved=self.random.random() < 0.5)
        self.target = commit
        return e.Pushed(commit=commit, tree=commit)

    def check_start(self, request, limits):
        assert request.step in ("merge", "gate", "publish") and not (limits.no_slot or self.oracle.aborted)
        if request.step != "merge":
            merged = self.last(e.Merged | e.Moved)
            assert isinstance(merged, e.Merged), "the merge is on another host"
        if request.step == "publish":
            runs = self.oracle.gates[Purpose.MERGE, merged.tree]
            assert merged.tasks and not any(run.result.failures for run in runs)
            assert merged.proved or len(runs) >= (2 if self.oracle.known_flaky else 1)

    def check_success(self):
        train = progress(self.spec, History(tuple(self.ledger)))
        assert sorted(train.landed) == list(self.target)
        assert sorted((*train.landed, *train.rejected)) == self.ids


@pytest.mark.parametrize(
    ("kind", "seeds"),
    [
        (Story, 400),
        (MovingBaseStory, 200),
        (WorkerStory, 150),
        (PlannerStory, 150),
        (PlannedRunStory, 150),
        (MergeTrainStory, 400),
    ],
)
def test_every_task_ends_within_its_budgets_and_publishes_only_what_is_proved(kind, seeds):
    seen = Counter()
    for seed in range(seeds):
        story = kind(seed)
        try:
            story.play()
        except Exception as error:
            error.add_note(f"Seed {seed}: {' '.join(event.kind for event in story.ledger[-40:])}")
            raise
        seen.update(event.kind for event in story.ledger)
        seen.update(event.reason or event.status for event in story.ledger if isinstance(event, e.Stopped))

    assert {each for each in kind.reaches.split() if seen[each] < 5} == set()


@pytest.mark.parametrize("kind", [Story, MovingBaseStory, WorkerStory])
def test_specs_and_entries_are_read_back_whole_from_their_compact_form(kind):
    for story in map(kind, range(40)):
        story.play()

        assert type(story.spec).model_validate(compact(story.spec)).model_dump() == story.spec.model_dump()
        for entry in story.ledger:
            assert parse(compact(entry)).model_dump(warnings=False) == entry.model_dump(warnings=False)


def test_the_compact_form_keeps_what_is_not_empty_by_default():
    run = compact(ledgers.spec(readonly=(), require_failure=False))
    stop = compact(e.Stopped(status=Status.FAILED, message=""))

    assert (run["policy"]["config"]["fixers"], run["policy"]["recipe"]["maxTurns"]) == (True, 12)
    assert stop == {"v": 1, "kind": "stop", "status": "failed", "message": ""}
