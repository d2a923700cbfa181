/* The extension `_random`: Python's entry to the CPU random kernels. See _random.pyi. */
#include "variates_fill.h"

static int refuse(const char *message) {
    PyErr_SetString(PyExc_ValueError, message);
    return 0;
}

static int check_buffer(const Py_buffer *out, int itemsize, u64 run) {
    if (itemsize != 1 && itemsize != 2 && itemsize != 4 && itemsize != 8)
        return refuse("the item size must be 1, 2, 4 or 8");
    if (out->len == 0) return 1;
    if ((size_t)out->buf % itemsize) return refuse("the buffer is not aligned");
    if (out->len % itemsize || run == 0 || (u64)(out->len / itemsize) % run)
        return refuse("the buffer does not hold whole rows");
    return 1;
}

/* Fill and release `out`. */
static PyObject *fill(cpu_path path, const draw_spec *spec, Py_buffer *out, box todo) {
    int valid = check_buffer(out, spec->itemsize, todo.run);
    if (valid) {
        todo.out = out->buf, todo.end = todo.out + out->len;
        Py_BEGIN_ALLOW_THREADS
        fill_box(path, spec, todo);
        Py_END_ALLOW_THREADS
    }
    PyBuffer_Release(out);
    return valid ? Py_NewRef(Py_None) : NULL;
}

#define COMMON_FORMAT "O&w*KKKKK"
#define COMMON_ARGUMENTS \
    parse_path, &path, &out, &spec.seed, &spec.draw, &todo.first, &todo.run, &todo.stride

static PyObject *fill_reals(PyObject *args, value_kind kind, int itemsize) {
    cpu_path path;
    Py_buffer out;
    box todo = {0};
    draw_spec spec = {.kind = kind, .itemsize = itemsize};
    if (!PyArg_ParseTuple(args, COMMON_FORMAT "dddd", COMMON_ARGUMENTS, &spec.to.scale,
                          &spec.to.even_shift, &spec.to.odd_shift, &spec.to.top))
        return NULL;
    return fill(path, &spec, &out, todo);
}

static PyObject *py_normal32(PyObject *module, PyObject *args) {
    return fill_reals(args, NORMAL32, 4);
}

static PyObject *py_normal64(PyObject *module, PyObject *args) {
    return fill_reals(args, NORMAL64, 8);
}

static PyObject *py_uniform32(PyObject *module, PyObject *args) {
    return fill_reals(args, UNIFORM32, 4);
}

static PyObject *py_uniform64(PyObject *module, PyObject *args) {
    return fill_reals(args, UNIFORM64, 8);
}

static PyObject *fill_words(PyObject *args, value_kind kind) {
    cpu_path path;
    Py_buffer out;
    box todo = {0};
    draw_spec spec = {.kind = kind, .itemsize = 8};
    if (!PyArg_ParseTuple(args, COMMON_FORMAT, COMMON_ARGUMENTS)) return NULL;
    return fill(path, &spec, &out, todo);
}

static PyObject *py_bits(PyObject *module, PyObject *args) { return fill_words(args, BITS); }

static PyObject *py_exponential64(PyObject *module, PyObject *args) {
    return fill_words(args, EXPONENTIAL64);
}

static PyObject *py_variates(PyObject *module, PyObject *args) {
    cpu_path path;
    Py_buffer out, given[3];
    box todo = {0};
    draw_spec spec;
    parameter p[3];
    int kind;
    if (!PyArg_ParseTuple(args, COMMON_FORMAT "iy*y*y*", COMMON_ARGUMENTS, &kind, given, given + 1,
                          given + 2))
        return NULL;
    int valid = check_buffer(&out, 8, todo.run);
    if (valid && (kind < 0 || kind >= VARIATE_KINDS)) valid = refuse("there is no such kind");
    for (int k = 0; valid && k < 3; k++) {
        p[k] = (parameter){given[k].buf, given[k].len != 8};
        if (p[k].step && given[k].len != out.len) valid = refuse("a parameter has another size");
    }
    if (valid) {
        todo.out = out.buf, todo.end = todo.out + out.len;
        Py_BEGIN_ALLOW_THREADS
        fill_variates(path, spec.seed, spec.draw, kind, todo, p[0], p[1], p[2]);
        Py_END_ALLOW_THREADS
    }
    PyBuffer_Release(&out);
    for (int k = 0; k < 3; k++) PyBuffer_Release(given + k);
    return valid ? Py_NewRef(Py_None) : NULL;
}

static PyObject *py_integers(PyObject *module, PyObject *args) {
    cpu_path path;
    Py_buffer out;
    box todo = {0};
    draw_spec spec = {.kind = INTEGERS};
    if (!PyArg_ParseTuple(args, COMMON_FORMAT "KKi", COMMON_ARGUMENTS, &spec.low, &spec.span,
                          &spec.itemsize))
        return NULL;
    return fill(path, &spec, &out, todo);
}

static PyObject *py_permutation(PyObject *module, PyObject *args) {
    cpu_path path;
    Py_buffer out;
    u64 seed, draw, n, first;
    if (!PyArg_ParseTuple(args, "O&w*KKKK", parse_path, &path, &out, &seed, &draw, &n, &first))
        return NULL;
    u64 count = out.len / 8;
    int valid = check_buffer(&out, 8, 1);
    /* A walk that starts outside range(n) may never end. */
    if (valid && (n > 1ull << 63 || first > n || count > n - first))
        valid = refuse("the positions lie outside the permutation");
    if (valid) {
        Py_BEGIN_ALLOW_THREADS
        fill_permutation(path, seed, draw, n, first, out.buf, count);
        Py_END_ALLOW_THREADS
    }
    PyBuffer_Release(&out);
    return valid ? Py_NewRef(Py_None) : NULL;
}

static PyObject *py_philox(PyObject *module, PyObject *args) {
    cpu_path path;
    batch words = {0};
    u64 bits[2];
    draw_spec spec = {.kind = BITS, .itemsize = 8};
    if (!PyArg_ParseTuple(args, "O&KKK", parse_path, &path, &spec.seed, &spec.draw, words.low.wide))
        return NULL;
    PATHS[path].generate(&spec, &words, 1, bits);
    return Py_BuildValue("KK", bits[0], bits[1]);
}

static PyMethodDef methods[] = {
    {"paths", runnable_paths, METH_NOARGS, NULL},
    {"philox", py_philox, METH_VARARGS, NULL},
    {"normal32", py_normal32, METH_VARARGS, NULL},
    {"normal64", py_normal64, METH_VARARGS, NULL},
    {"uniform32", py_uniform32, METH_VARARGS, NULL},
    {"uniform64", py_uniform64, METH_VARARGS, NULL},
    {"exponential64", py_exponential64, METH_VARARGS, NULL},
    {"variates", py_variates, METH_VARARGS, NULL},
    {"bits", py_bits, METH_VARARGS, NULL},
    {"integers", py_integers, METH_VARARGS, NULL},
    {"permutation", py_permutation, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, .m_name = "_random", .m_methods = methods};

PyMODINIT_FUNC PyInit__random(void) { return PyModuleDef_Init(&definition); }
