"""Our own table in nbgrader's gradebook, with one row per submission."""

import sqlalchemy as sql

GRADED, REPAIRED, ATTENTION = "graded", "repaired", "needs attention"
INCOMPLETE = "incomplete"
"""Some cells have no mark yet, through no fault of the student's. The score is the sum so far."""

RESULTS = sql.Table(
    "bnlib_result",
    sql.MetaData(),
    sql.Column("lesson", sql.String(128), primary_key=True),
    sql.Column("student", sql.String(128), primary_key=True),
    sql.Column("name", sql.Text),
    # A digest of everything that went into the result. While it stands, nothing is graded again.
    sql.Column("fingerprint", sql.String(64)),
    sql.Column("status", sql.String(32)),
    sql.Column("repairs", sql.JSON),
    sql.Column("flags", sql.JSON),
    sql.Column("items", sql.JSON),
    # By grade id, the manual marks of answers that have since changed: [digest, mark, extra].
    sql.Column("set_aside", sql.JSON),
)
