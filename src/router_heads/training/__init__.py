"""Fits router heads. Three files define a fit; read them in this order.

1. `module.py`: the LightningModule, which `objectives.py` fills in.
2. `data.py`: the datamodule that all objectives share.
3. `callbacks.py`: validation Score25, the kept epoch and early stopping.

`jobs.py` checks a fit's settings, `fitting.py` puts the three into a Trainer, and `state.py` is what a fit keeps on its
module. `grouped/` gives the same fits faster, many at a time, and `distributed.py` spreads one over several processes.
`networks/` has the heads and the scores, which evaluation and export use without importing Lightning.
"""
