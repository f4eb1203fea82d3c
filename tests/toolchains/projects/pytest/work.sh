#!/bin/sh
set -eu
python3 -m pytest -q >report.txt || cat report.txt
grep -o '[0-9]* passed' report.txt
