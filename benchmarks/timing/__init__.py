"""The cases of everything.py. Importing a module of cases adds them to `cases.CASES`."""
