from tests.markers import HAS_GLUONTS, HAS_STATSFORECAST

collect_ignore = [] if HAS_GLUONTS else ["test_gluonts.py", "test_page.py"]
collect_ignore += [] if HAS_STATSFORECAST else ["test_statsforecast.py"]
