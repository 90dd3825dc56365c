"""The replay benchmark's accounts, and the policy's constants that come from its tables."""

import pytest

from benchmarks.replay import portfolio, searches, workers
from benchmarks.replay.table import Account, Result, Table
from benchmarks.replay.tasks import TASKS
from cgsweep.sweep.search.finetuning import Strategy


def test_the_shipped_portfolio_is_the_one_that_the_tables_give():
    assert portfolio.learn([Table(name) for name in TASKS]) == Strategy()


def test_a_fine_tune_pays_once_for_what_it_shares_and_again_for_each_reload():
    table = Table("digits-crm")
    account, first = Account(table, 0), table.finetunes[0]
    for step in range(3):
        score = account.finetune(first.params, step, reloads=step > 0)
    line, shared = first.lines[0], table.header["features"] + table.header["finetune_inputs"]
    own = Result(*line["probe"]).seconds + first.final(0).seconds + 2 * line["setup"]
    assert (score, account.spent) == (first.final(0).validation, pytest.approx(shared + own))
    assert account.judged(account.spent) == first.final(1)


def test_one_simulated_worker_is_never_idle_and_many_end_sooner():
    def replayed(count):
        account = Account(Table("digits-crm"), 0)
        return workers.elapsed(account, 0, Strategy(), count, trials=10), account.spent

    (alone, spent), (together, _) = replayed(1), replayed(32)
    assert alone == pytest.approx(spent) and together < alone / 2


def test_the_policy_reaches_a_target_that_needs_fine_tuning_and_then_stops():
    table = Table("digits-crm")
    account = Account(table, 0)
    searches.Shipped(Strategy(), stops=True)(account, 0)
    everything = sum(setting.final(0).seconds for setting in table.finetunes)
    assert table.least_cost(0) <= account.reached_at < account.spent < everything / 2
    assert account.history[-1][1] in table.finetunes
