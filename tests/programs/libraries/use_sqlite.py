import sqlite3

writer, other = (sqlite3.connect("data.db", timeout=0, isolation_level=None) for _ in range(2))
print(writer.execute("pragma journal_mode = wal").fetchone())
writer.execute("create table squares (n, square)")
writer.execute("begin immediate")
writer.executemany("insert into squares values (?, ?)", [(n, n * n) for n in range(1000)])
try:
    other.execute("begin immediate")
except sqlite3.OperationalError as error:
    print(error)
writer.execute("commit")
other.execute("vacuum")
print(other.execute("select sum(square) from squares").fetchone())
