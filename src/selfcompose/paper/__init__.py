"""The paper's tables and figures, each from one command.

`driver` checks the request and makes a `study`. An experiment (`table1`, `table2`, `figure2`) plans
its trainings by the `protocol`, finds their learning rates by a `search`, has `runs` carry them
out, and returns a `report` with `verdicts`.
"""
