lr: 0.1
width: 8
weight_decay: 0.01
epochs: 4
ckpt_path: null
# Has a run that is not resumed crawl from its third epoch on, so that it reaches any time limit.
crawl: false
