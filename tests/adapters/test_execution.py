"""What a policy declares and returns, short of playing it."""

import numpy as np
import pytest
from support import Acts, stay

import vlaprobe as vp
from vlaprobe.adapters.execution import Schedule, check_declarations
from vlaprobe.adapters.replies import read_reply


@pytest.mark.parametrize(
    "stated", ["red_cube", "ab", {"object": "red_cube", "destination": "tray"}, ["tray"], 3]
)
def test_an_intent_that_is_no_goal_is_shown_beside_what_was_expected(stated):
    with pytest.raises(ValueError, match=r"expected vp.Goal\(object, destination\)") as error:
        read_reply(vp.Reply(np.zeros((1, 7)), intent=[stated]), 1)
    assert repr(stated) in str(error.value)


def test_a_pair_of_names_is_a_goal():
    answer = read_reply(vp.Reply(np.zeros((1, 7)), intent=[["red_cube", "tray"]]), 1)
    assert answer.intents == [vp.Goal("red_cube", "tray")]


def test_an_ensemble_cannot_also_run_several_rows():
    with pytest.raises(vp.InputError, match="not both"):
        check_declarations(Acts(stay, execute_steps=2, ensemble_decay=0.1))


def test_a_steep_negative_decay_takes_the_newest_chunk():
    schedule = Schedule(Acts(stay, ensemble_decay=-1000))
    assert [schedule.take(np.full((3, 7), value))[0, 0] for value in (1.0, 2.0, 3.0)] == [1, 2, 3]
