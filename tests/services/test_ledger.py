"""The ledger commits every task once, however its answers are lost, late or repeated."""

import json

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from sfbd.flow.ledger import Ledger

PATIENCE = 10


class UnreliableWorkers(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.ledger, self.now, self.step = Ledger(), 0, 0
        self.issued = []  # The version, the step when due and the slots of each task.
        self.handed_out = []
        self.held_since, self.first_answers, self.committed = {}, {}, set()

    @property
    def unanswered(self):
        return set(range(len(self.issued))) - self.committed - self.first_answers.keys()

    @rule(lag=st.integers(0, 2), slots=st.lists(st.integers(0, 99), max_size=3))
    def issue(self, lag, slots):
        self.ledger.issue(self.step, self.step + lag, slots)
        self.issued.append((self.step, self.step + lag, slots))

    @rule(seconds=st.sampled_from([0, 4, PATIENCE]))
    def lease(self, seconds):
        self.now += seconds
        free = self.unanswered - self.held_since.keys()
        late = {
            key for key in self.unanswered - free if self.now - self.held_since[key] >= PATIENCE
        }
        task = self.ledger.lease(self.now, PATIENCE)
        assert (task and task.id) == min(free or late, default=None)
        if task:
            self.handed_out.append(task)
            self.held_since[task.id] = self.now

    @precondition(lambda self: self.handed_out)
    @rule(data=st.data())
    def answer_late_or_again(self, data):
        task, result = data.draw(st.sampled_from(self.handed_out)), object()
        first = task.id in self.unanswered
        assert self.ledger.answer(task, result) == first
        if first:
            self.first_answers[task.id] = result

    @precondition(lambda self: self.handed_out)
    @rule(data=st.data())
    def lose_a_worker(self, data):
        task = data.draw(st.sampled_from(self.handed_out))
        self.ledger.release(task)
        self.held_since.pop(task.id, None)

    @rule(steps=st.integers(0, 1))
    def commit(self, steps):
        self.step += steps
        due = sorted(key for key in self.first_answers if self.issued[key][1] <= self.step)
        collected = [(task.id, result) for task, result in self.ledger.collect(self.step)]
        assert collected == [(key, self.first_answers.pop(key)) for key in due]
        self.committed.update(due)

    @rule()
    def restart(self):
        state, self.ledger = json.loads(json.dumps(self.ledger.state_dict())), Ledger()
        self.ledger.load_state_dict(state)
        self.held_since, self.first_answers = {}, {}

    @invariant()
    def nothing_is_lost_or_changed(self):
        left = {key: task for key, task in enumerate(self.issued) if key not in self.committed}
        assert {t.id: (t.version, t.due, t.slots) for t in self.ledger.uncommitted()} == left
        assert self.ledger.owes(self.step) == any(due <= self.step for _, due, _ in left.values())

    def teardown(self):
        """One sound worker finishes whatever is left."""
        while task := self.ledger.lease(self.now + PATIENCE, PATIENCE):
            self.ledger.answer(task, None)
        rest = [task.id for task, _ in self.ledger.collect(self.step + 2)]
        assert sorted([*self.committed, *rest]) == list(range(len(self.issued)))


TestUnreliableWorkers = UnreliableWorkers.TestCase
TestUnreliableWorkers.settings = settings(
    max_examples=60, stateful_step_count=40, derandomize=True, deadline=None, database=None
)
