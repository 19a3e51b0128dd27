"""Benchmark suites, one per module, discovered automatically.

Each public function of a module is a case, and its name is the case's name on the command line. It takes a
``BenchmarkContext`` and yields the rows of one table as dicts. Its docstring is the table's caption and describes the
method. Import expensive libraries inside the case.
"""
