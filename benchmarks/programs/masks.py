"""Reading and writing through a mask."""

from harness.programs import Program, row


@row("x[mask], 4096 × 2048, half true", "NumPy", 0.8)
def mask(data):
    x = data.values(data.rows(4096), 2048)

    def pick(x, mask):
        return x[mask]

    return Program(pick, pick, [x, data.values(*x.shape) > 0])
