"""Time zones, locales, certificates and the other things that a program finds lying about."""

import datetime
import getpass
import locale
import mimetypes
import os
import platform
import pwd
import ssl
import uuid
import zoneinfo

print(datetime.datetime(2024, 7, 1, tzinfo=zoneinfo.ZoneInfo("America/New_York")).isoformat())
print(len(zoneinfo.available_timezones()), locale.setlocale(locale.LC_ALL, ""), mimetypes.guess_type("a.csv"))
print(ssl.create_default_context().cert_store_stats())
print(platform.machine(), bool(platform.platform()), os.cpu_count(), uuid.uuid4().version)
print(bool(getpass.getuser()), os.path.isdir(pwd.getpwuid(os.getuid()).pw_dir))
