import numpy as np
import pytest

from jaxagg import checks


@pytest.mark.parametrize("value", [True, False, np.True_, np.False_, np.array(False)])
def test_a_flag_is_a_boolean_of_python_or_numpy(value):
    assert checks.flag("restart", value) is bool(value)


@pytest.mark.parametrize(
    "value", ["False", "true", "", 0, 1, 1.0, None, [True], np.array([True]), np.int8(1)]
)
def test_a_flag_takes_nothing_else_for_true_or_false(value):
    with pytest.raises(TypeError, match="restart must be True or False, not"):
        checks.flag("restart", value)
