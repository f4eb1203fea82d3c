"""Rules that expire while a test runs, on a machine of any speed."""

import datetime
import time


def in_seconds(seconds):
    """That moment, and its TOML."""
    moment = datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=seconds)
    return moment.timestamp(), moment.isoformat()


def before_expiry(prepare, shortest=2):
    """Calls prepare(expires) with ever later times until it is done in time. Gives both time and result."""
    for margin in (shortest, 4 * shortest, 120):
        moment, expires = in_seconds(margin)
        try:
            prepared = prepare(expires)
        except AssertionError:
            if time.time() < moment:
                raise
            continue
        if time.time() < moment:
            return moment, prepared
    raise AssertionError("it never finished in time")
