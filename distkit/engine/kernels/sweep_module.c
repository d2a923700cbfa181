/* The extension `_sweep`: copies or adds one strided array into another. See sweep.py. */
#include "dispatch.h"

#include <math.h>

typedef long long i64;

#define MAX_AXES 67 /* NumPy's limit, and three that may stand in for a row and its rows */
#define SHORT_ROW 8

typedef struct { i64 length, to, from; } axis; /* the strides are in bytes */
typedef void plane_fn(int adds, int size, char *to, const char *from, axis rows, axis row);

#define COPY(T, old, new) old = new
/* Which of two NaNs a sum passes on is the compiler's choice for each loop, so none comes through. */
#define ADD(T, old, new) T sum = old + new; old = sum == sum ? sum : (T)NAN

#define ROWS(T, UPDATE, to_step, from_step, hint)                                        \
    for (i64 r = 0; r < rows.length; r++, to += rows.to, from += rows.from)              \
        _Pragma(hint) for (i64 i = 0; i < row.length; i++) {                             \
            UPDATE(T, *(T *)(to + i * (to_step)), *(const T *)(from + i * (from_step))); \
        }

/* Strides that the compiler knows become vector loads. */
#define BY_STRIDES(T, UPDATE)                                                                  \
    if (row.to == size && row.from == size) ROWS(T, UPDATE, sizeof(T), sizeof(T), "GCC ivdep") \
    else ROWS(T, UPDATE, row.to, row.from, "GCC unroll 8")

#define PLANE_FOR(path, target)                                                                \
    target static void path(int adds, int size, char *to, const char *from, axis rows, axis row) { \
        if (size == 4 && adds) { BY_STRIDES(float, ADD) }                                      \
        else if (size == 4) { BY_STRIDES(float, COPY) }                                        \
        else if (adds) { BY_STRIDES(double, ADD) }                                             \
        else { BY_STRIDES(double, COPY) }                                                      \
    }

PLANE_FOR(portable, )
#if HAS_X86_PATHS
PLANE_FOR(avx2, TARGET_AVX2)
PLANE_FOR(avx512, TARGET_AVX512)
static plane_fn *const PLANES[PATH_COUNT] = {avx512, avx2, portable};
#else
static plane_fn *const PLANES[PATH_COUNT] = {[PATH_PORTABLE] = portable};
#endif

/* List the axes, with neighbours joined where both arrays allow. Returns how many. */
static int read_axes(axis *axes, const Py_buffer *to, const Py_buffer *from) {
    int used = 2;
    axes[0] = axes[1] = (axis){1};
    for (int i = 0; i < to->ndim; i++) {
        axis next = {to->shape[i], to->strides[i], from->strides[i]}, last = axes[used - 1];
        if (next.length == 1) continue;
        if (used > 2 && last.to == next.to * next.length && last.from == next.from * next.length)
            next.length *= last.length, used--;
        axes[used++] = next;
    }
    /* A few channels make a poor row. */
    if (axes[used - 1].length < SHORT_ROW && axes[used - 2].length > axes[used - 1].length) {
        axis row = axes[used - 2];
        axes[used - 2] = axes[used - 1], axes[used - 1] = row;
    }
    /* A row's elements are updated together, so they must be distinct. */
    if (!axes[used - 1].to) axes[used++] = (axis){1};
    return used;
}

static void walk(plane_fn *plane, int adds, int size, char *to, const char *from, const axis *axes,
                 int count) {
    if (count == 2) return plane(adds, size, to, from, axes[0], axes[1]);
    for (i64 i = 0; i < axes->length; i++)
        walk(plane, adds, size, to + i * axes->to, from + i * axes->from, axes + 1, count - 1);
}

/* A dtype may spell out the machine's own byte order, as one does after `newbyteorder()`. */
static int has_format(const Py_buffer *x, const char *format) {
    return !strcmp(x->format + (x->format[0] == (PY_LITTLE_ENDIAN ? '<' : '>')), format);
}

static PyObject *run(cpu_path path, int adds, const Py_buffer *to, const Py_buffer *from) {
    const char *format = to->itemsize == 4 ? "f" : "d";
    int fits = to->ndim == from->ndim && has_format(to, format) && has_format(from, format);
    for (int i = 0; fits && i < to->ndim; i++) fits = to->shape[i] == from->shape[i];
    if (!fits) return PyErr_Format(PyExc_ValueError, "needs float arrays of one shape and dtype");
    axis axes[MAX_AXES];
    int used = read_axes(axes, to, from);
    Py_BEGIN_ALLOW_THREADS
    walk(PLANES[path], adds, to->itemsize, to->buf, from->buf, axes, used);
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

static PyObject *py_sweep(PyObject *module, PyObject *args) {
    cpu_path path;
    int adds;
    PyObject *target, *source, *result = NULL;
    Py_buffer to, from;
    if (!PyArg_ParseTuple(args, "O&pOO", parse_path, &path, &adds, &target, &source)) return NULL;
    if (PyObject_GetBuffer(target, &to, PyBUF_RECORDS)) return NULL;
    if (!PyObject_GetBuffer(source, &from, PyBUF_RECORDS_RO)) {
        result = run(path, adds, &to, &from);
        PyBuffer_Release(&from);
    }
    PyBuffer_Release(&to);
    return result;
}

static PyMethodDef methods[] = {{"sweep", py_sweep, METH_VARARGS, NULL}, {NULL, NULL, 0, NULL}};

static struct PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, .m_name = "_sweep", .m_methods = methods};

PyMODINIT_FUNC PyInit__sweep(void) { return PyModuleDef_Init(&definition); }
