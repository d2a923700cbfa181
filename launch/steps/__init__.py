"""Jobs that list steps in place of code.

A function is a step if it takes one tensor first and returns one. For others, such as `concat`,
write a script.

- A function of two operands, such as `add` or `matmul`, takes the second as `value`: a number or a
  list.
- In `normal`, the tensor is the mean. In `uniform` and `integers` it is `low`.
- A `dtype` is a name in quotes, such as `"float32"`.
- `view` is another name for `reshape`.

## Names and coordinates

The dimension names and numeric coordinates of a netCDF, Zarr or HDF5 input go into netCDF and Zarr
results. They follow elementwise steps, reductions, transposes, `slice`, `flip`, `take` and
`unfold`, which labels each window by its start. A step that changes one axis, such as `sort` or
`diff`, drops that axis's name. Others, such as `reshape`, drop all names.

A Zarr store needs `output_dataset` to hold coordinates. If the file already uses a name for another
length or other values, the axis gets a name such as `data_dim_0`, and the file's own stays as it
is.

## Checks and results

Before any rank starts, the launcher reads the input's header and runs the steps on its shape and
dtype alone, so the ops' own checks find a window that is too wide or a gradient that does not
exist. It also checks that the outputs can be written and fit on the disk. Steps that follow a
`gather` are rehearsed on zeros of full size, in the launcher's memory. So `integers`, which refuses
those zeros unless it has a `high`, should come before a `gather`.

A job is refused if its input, output and gradient overlap. The check follows symbolic and hard
links, paths inside a Zarr store, and HDF5's links, virtual datasets and external storage. Two of
them may share a file or a store if each names a dataset of its own. An output that the input's
pattern matches is refused too, since the next run would read it.

No file is replaced until the output and the gradient are both whole on the disk, so a job that
fails leaves the earlier files as they were. The gradient is then renamed into place, and the output
after it. Only a kill or a failed rename between the two leaves a new gradient beside an old output.
"""
