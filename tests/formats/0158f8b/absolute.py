from router_heads import Objective


class AbsoluteGain(Objective):
    outputs = 1

    def __init__(self, scale=1.0):
        super().__init__()
        self.scale = scale

    def target(self, rows):
        return rows.states[:, 1] - rows.states[:, 2]

    def loss(self, logits, target):
        return (logits[:, 0] - target).abs()

    def score(self, logits):
        return self.scale * logits[:, 0]
