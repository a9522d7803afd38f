"""sktime's own conformance suite, one test of it at a time so that workers can share it."""

import pytest
from sktime.utils.estimator_checks import check_estimator, parametrize_with_checks

from plumecast.adapters.sktime import PlumecastForecaster
from tests.probe import Probe

# Grids of index types and horizons try the adapter alike whatever the model, and take most of the
# time, so they get an instant one. `check_estimator(PlumecastForecaster)` runs them with plume.
GRIDS = ("test_predict_time_index", "test_update_predict_predicted_index")
INSTANT = PlumecastForecaster(Probe(spread=1.0), horizon=6, samples=5)


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")
@parametrize_with_checks([PlumecastForecaster.create_test_instance()])
def test_conformance(obj, test_name):
    tested = INSTANT if test_name.startswith(GRIDS) else obj
    check_estimator(tested, raise_exceptions=True, tests_to_run=test_name, verbose=False)
