"""The tags of tabfit's runs. Stored runs have them, so their names are fixed."""

VERSION = "tabfit.version"
PROCESS = "tabfit.process"
ERROR = "tabfit.error"
WARNING = "tabfit.warning"
SPLIT = "tabfit.split"
DATA_DIGEST = "tabfit.data_digest"
# Equal for runs that were scored on the same rows of the same data.
TASK = "tabfit.task"
# The key of the metric that ranks the run. Runs of 0.1.0 have none, and count as rmse.
METRIC = "tabfit.metric"
# Equal for runs with the same settings, data and code.
FINGERPRINT = "tabfit.fingerprint"
MODEL = "tabfit.model_id"
# The fit that was scored on the test rows. It stays when the run's model is refitted with them.
SCORED_MODEL = "tabfit.scored_model_id"
# Only where the newest rows are test rows: "true" once the model has seen them, else "false".
REFITTED = "tabfit.refitted_with_test_rows"
REPORTED = "tabfit.reported"
# The id of the run whose files say which rows this one used. A sweep's trials share one.
ROWS = "tabfit.rows_run_id"
# As JSON, the columns that give the target away.
LEAK = "tabfit.leak"
# On a run that was recorded from the pipeline's files: its id in the store that first had it.
FIRST_RUN = "tabfit.first_run_id"

# On a registered version, beside the run's LEAK, WARNING and METRIC.
COMPARED_WITH = "tabfit.compared_with"
COMPARED_ON = "tabfit.compared_on"
ERRORS = "tabfit.errors"
DIFFERENCE = "tabfit.difference"
# The reason for declining it that --force overruled.
FORCED = "tabfit.forced"
# The version that took its place.
ROLLED_BACK = "tabfit.rolled_back_to"
OF_A_PROMOTION = (COMPARED_ON, ERRORS, DIFFERENCE, FORCED, ROLLED_BACK)

# On the run of an evaluation: the model's run and its registered versions. Both it and those
# versions get the verdict.
EVALUATED_RUN = "tabfit.evaluated_run"
EVALUATED_VERSIONS = "tabfit.evaluated_versions"
DECAYED = "tabfit.decayed"
# On a version: the run of its latest evaluation.
EVALUATION = "tabfit.evaluation"

# On a sweep's run: what makes it the same sweep, and the run id of each table's winner.
SWEEP = "tabfit.sweep"
WINNERS = "tabfit.winner"
WINNER_NAMES = "tabfit.winner_name"
# On a trial: "true" if it won the last sweep that it was in.
IS_WINNER = "tabfit.is_winner"

# On an experiment: a digest of the default experiment's name, of the project that made it.
PROJECT = "tabfit.project"

# MLflow's own.
PARENT = "mlflow.parentRunId"
NOTE = "mlflow.note.content"
