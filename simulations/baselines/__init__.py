"""Baselines, references and controls to compare an unlearning method with."""

BASELINES = {
    "retrain": "simulations.baselines.published:Retrain",
    "average": "simulations.baselines.published:Average",
    "random": "simulations.baselines.published:Random",
    "anchored": "simulations.baselines.anchored:Anchored",
    "euclidean": "simulations.baselines.references:Euclidean",
    "pooled": "simulations.baselines.references:Pooled",
    "nca": "simulations.baselines.references:Nca",
    "finetune": "simulations.baselines.controls:Finetune",
    "ignore": "simulations.baselines.controls:Ignore",
}
