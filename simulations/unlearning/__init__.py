"""Federated unlearning methods from the literature. See docs/unlearning.md.

How the defaults were chosen
----------------------------
All tuning used validation patients (`--validation`), the `mlp` learner, two seeds and three tables: the
stroke trial by country, cardio in 10 sites under Dirichlet 0.3, and the synthetic hospitals. Each network
got a grid of eight settings; where the best lay at an edge, `pga` and `fedquit` got four more. That
is a small search on two-class tables that the results also use, so tune a method's settings (`compare
--tune`) before you rank it on your own. `fats`, `sisa`, `scrub`, `ssd` and `mode` had one seed, and half of
cardio. They, `newton` and `downdate` were tuned on the schema's scale, the last with cardio as one site; the
others on an unrounded scaling close to it.

- Training was judged by the neighbours' AUROC. `rapid` and `sisa` keep settings 0.1 points or less below
  their best, `newton` 0.15 and `fats` 0.25. `fats` scored as well with 3 steps at rate 0.3.
- Unlearning was judged by the gap to retraining with a planted backdoor: that in the backdoor's success,
  plus ten times that in the classifier's AUROC. The target was a site with about a tenth of the rows that
  can be poisoned; for `patient_rate`, 3% of the patients and, for the leading rates, also 1 or 10 patients
  with nothing planted. Cardio was halved for this. Among settings within a point of the best we took the
  cheapest.
- Recovery trades cost for quality, so it was held at 3 rounds, and `continue` and `not` had nothing to
  tune. `sifu`, which rolls back, has 10, and `fedrecover`, which ends on exact rounds, has none. `scrub`
  has 2 after the 2 of its step; `ssd` and `mode` were published without.

Tried, with the default in brackets:

- fedavg: epochs 1, [2]; rate [0.1], 0.3; decay [0.001], 0.01.
- rapid: rate 0.001, [0.003], 0.01, 0.03; damping [0.01], 0.1; fixed: rounds 8.
- fats: sampled [10], 20; steps 3, [10]; rate [0.1], 0.3.
- sisa: as fedavg.
- newton: ridge 0.0001, [0.001], 0.01; sigma 0.1, [1], 10, which scored alike; the linear term weighs more
  on a smaller table.
- downdate: ridge 0.0001, [0.001], 0.01, 0.1.
- federaser: interval 1, [2]; calibration 0.25, [0.5]; recovery 0, [3].
- fedrecover: warm_up 3, [5]; period 5, [10]; tolerance 0.3, [1]; fixed: final 2, pairs 2.
- pga: rates 0.003 to 0.3: [0.03] for a site, [0.1] for patients; stop 0, 0.3, [0.6], 1.2; fixed:
  unlearning_epochs 5.
- fedosd: rates 0.1 to 3: [0.1] and [0.3]; unlearning_rounds [5], 10.
- puf: rates 0.25 to 10: [1] and [5] (published: 2).
- fedquit: rates 0.0001 to 0.1: [0.01] and [0.1] (published: 0.0001); unlearning_epochs [1], 5.
- sifu: sigma [0.01], 0.02, 0.05, 0.1 (published: 0.05); epsilon 1, [10]; fixed: delta 0.01.
- scrub: rates 0.001 to 0.3: [0.001] and [0.3], both at an edge; ascents 1, [2].
- ssd: selection 5, 10, [50], 200; dampening 1, [5] (published: 10 and 1).
- mode: kept 0.5, 0.8, [0.9], 0.95; guidance_rounds [6], 10 (in FedQUIT's code: 0.95 and 10).

`patient_rate` is a compromise: a step that removes a backdoor from hundreds of rows costs accuracy when
only a few patients leave, so lower it for those. At `sifu`'s default, `epsilon` 1 and 10 gave the same
scores: where it rolls back to the start, it is a shorter retraining.
"""

METHODS = {
    "fedavg": "simulations.unlearning.fedavg:FedAvg",
    "continue": "simulations.unlearning.recovery:Continue",
    "reseed": "simulations.unlearning.reseed:Reseed",
    "federaser": "simulations.unlearning.federaser:FedEraser",
    "fedrecover": "simulations.unlearning.fedrecover:FedRecover",
    "pga": "simulations.unlearning.pga:Pga",
    "rapid": "simulations.unlearning.rapid:Rapid",
    "not": "simulations.unlearning.negation:Not",
    "fedosd": "simulations.unlearning.fedosd:FedOsd",
    "puf": "simulations.unlearning.puf:Puf",
    "fedquit": "simulations.unlearning.fedquit:FedQuit",
    "sifu": "simulations.unlearning.sifu:Sifu",
    "fats": "simulations.unlearning.fats:Fats",
    "sisa": "simulations.unlearning.sisa:Sisa",
    "scrub": "simulations.unlearning.scrub:Scrub",
    "ssd": "simulations.unlearning.ssd:Ssd",
    "mode": "simulations.unlearning.mode:Mode",
    "downdate": "simulations.unlearning.downdate:Downdate",
    "newton": "simulations.unlearning.newton:Newton",
}
