"""Gradients: asking for them, and replaying the tape.

Only a float or complex tensor can have `requires_grad`. Every op has such higher derivatives,
except `map_shards`, whose `vjp` works on plain arrays. Unlike PyTorch, `dk.grad` may refuse a freed
history even where it does not lead to the inputs that you ask about.

## Conversions

For a tensor `w` that needs a gradient:

- `w.item()`, `w.numpy()`, `w.tolist()`, `w.local()`, `w.local_shards`, `w.detach()`,
  `dk.tensor(w)`, or any conversion under `no_grad`: You get the value, as a constant.
- `int(w)`, `round(w)`, `bool(w)`: The same. These are steps, so their gradient is zero.
- `np.asarray(w)`, `array[:] = w`, `dk.tensor([w, w])`, DLPack, or a library that uses them, as
  `scipy.special.softmax(w)` does: An error. `dk.stack` joins tensors and keeps their gradients.
- `float(w)`, `complex(w)`, or a library that uses them, as `math.sqrt(w)` does: You get the number.
  `backward` then refuses any later result that shares a leaf with `w`, since the number may have
  gone into it.

So you can log `float(loss)` before or after `loss.backward()`. A number stops counting once
`backward` has gone through its tensor, or the leaves have been updated. For anything else that you
log, such as a validation loss, use `item()`. A leaf that reaches the loss only through plain
numbers is no part of its history, so reading its `grad` raises, as `dk.grad` does.
"""
