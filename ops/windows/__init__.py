"""Sliding windows, and computing on them without expanding them.

Windows are strided views. `sum`, `mean`, `var`, `std`, `matmul`, `tensordot`, `dot` and `fold` read
overlapping windows where they lie, and so do their gradients. Each result adds up its own terms, so
a NaN stays in its windows. They raise no floating-point warnings. Complex products, those on a GPU,
and the gradient of windows of more than 128 terms go to BLAS, a few images at a time.

`max`, `min`, `argmax` and `argmin` join the second half of each window to its first, and repeat, so
their time is logarithmic in the window's size. `var` and `std` do so above 256 terms.

Other ops treat windows as any array. An elementwise op whose result is small or is kept, a
`reshape` that must copy and a change of layout all expand them. So do the gradient of windows that
were reshaped or picked by an index array, and a recorded gradient of `var`, `std`, `max` or `min`.
"""
