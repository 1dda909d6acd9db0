# Edit, then run `dvc repro`. null inherits from the experiment, and then from conf/.
experiment: null         # a recipe in conf/experiment/
seed: null

data:
  path: null             # the table; data/seattle.csv unless set
  target: null           # the column to predict; `actual` unless set
  drop: null             # columns to leave out: [id, notes]
  roles: null            # where `tabfit inspect` guesses wrong: {zip: category}
  missing: null          # further spellings of "missing": [-200]
  day_first: null        # true if 03/07/2031 is in July
  decimal: null          # "." or ","
  encoding: null

split:
  by: null               # auto, random, time, group, given or none
  column: null           # the date or the group to split by
  test_size: null
  seed: null

features:
  scaling: null          # robust, standard, quantile or none
  log_target: null
  holidays: null         # a country, such as DE
  lags: null             # earlier values of the target: [1, 2, mean_7]
  horizon: null          # steps to forecast
  known_ahead: null      # for a forecast, columns whose future is known: [price, promo]

model:
  name: null             # mlp, mlp_best, linear or forecast; the values below apply to it only
  lr: null
  weight_decay: null
  loss: null             # mse, absolute, huber, quantile, poisson, gamma or tweedie
  epochs: null
  batch_size: null

tracking:
  uri: null              # a team's MLflow server, such as http://127.0.0.1:5000
  project: null          # the name of this project's experiment and model there
