"""Runs one module of CPython's regression suite, and records the outcome of each case as it goes."""

import json
import os
import sys
import unittest

from test import support


class Recorder(unittest.TestResult):
    def __init__(self, path):
        super().__init__()
        self.path = path

    def record(self, test, outcome, detail=""):
        with open(self.path, "a") as log:
            print(json.dumps([test.id(), outcome, detail[-1500:]]), file=log)

    def addSuccess(self, test):
        self.record(test, "passed")

    def addExpectedFailure(self, test, err):
        self.record(test, "passed")

    def addSkip(self, test, reason):
        self.record(test, "skipped", reason)

    def addError(self, test, err):
        self.record(test, "failed", self._exc_info_to_string(err, test))

    addFailure = addError

    def addSubTest(self, test, subtest, err):
        if err:
            self.addError(test, err)


if __name__ == "__main__":
    module, results = sys.argv[1:]
    support.use_resources = []
    support.verbose = 0
    os.chdir(os.environ["HOME"])
    unittest.defaultTestLoader.loadTestsFromName("test." + module).run(Recorder(results))
