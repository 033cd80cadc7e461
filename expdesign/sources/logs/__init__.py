"""Logs: from the rows of a table to `Counts`, checked against themselves on the way.

`steps` takes one table through these stages:

1. `readings` makes states of numbers and of several columns, and `series` sorts the rows.
2. `order` asks whether the rows chain, and `panels` finds next states in the next rows.
3. `endings` and `resets` settle why episodes stop, and `censoring` thins endings beside rows that were lost.
4. `copies`, `draws` and `markov` test that each row is a fresh draw.

`assumptions` then makes a problem of all logs, and `counting` matches their steps to it.

Each stage adds what it found to a `Report`. Where a log can be read in two ways, it raises `InputError` with
the options that settle the question. Where the data contradict an assumption, guarantees are withheld.
"""

from expdesign.sources.logs.counting import absorbing_note, read_log, write_log

__all__ = ["absorbing_note", "read_log", "write_log"]
