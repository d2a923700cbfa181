/* The extension `_product`: a contraction that reads and writes at any strides. See product.py. */
#include "dispatch.h"

#include <math.h>
#include <stdlib.h>

typedef long long i64;

#define MAX_AXES 64 /* NumPy's limit */
#define ROWS 6      /* of the result, whose sums are in registers together */
#define PANEL 256   /* bytes of a row that are computed together, whatever the path */
#define RUN 512     /* terms that are added one after another; as in product.py */

typedef struct { i64 out, a, b; } offsets; /* in bytes */
typedef struct { i64 length, at; offsets stride; } axis;
typedef struct { axis *axes; int count; offsets now; } walk;

typedef struct {
    char *out, *a, *b, *panel;
    walk batch, terms, rows;
    axis columns;
    int adds, out_size;
} job;

/* Move on by one. After the last, return 0 with everything as it was at the first. */
INLINE int advance(walk *w) {
    for (axis *x = w->axes + w->count - 1; x >= w->axes; x--) {
        i64 by = x->at + 1 < x->length ? 1 : -x->at;
        w->now.out += by * x->stride.out, w->now.a += by * x->stride.a, w->now.b += by * x->stride.b;
        x->at += by;
        if (by > 0) return 1;
    }
    return 0;
}

#if HAS_X86_PATHS
#define ON_PATH(name) name##_avx512
#define TARGET TARGET_AVX512
#define VECTOR_BYTES 64
#include "product.h"

#define ON_PATH(name) name##_avx2
#define TARGET TARGET_AVX2
#define VECTOR_BYTES 32
#include "product.h"
#endif

#define ON_PATH(name) name##_portable
#define TARGET
#define VECTOR_BYTES 16
#include "product.h"

static void run_on(cpu_path path, job *j, int size) {
#if HAS_X86_PATHS
    if (path == PATH_AVX512) return (size == 4 ? run_float_avx512 : run_double_avx512)(j);
    if (path == PATH_AVX2) return (size == 4 ? run_float_avx2 : run_double_avx2)(j);
#endif
    (size == 4 ? run_float_portable : run_double_portable)(j);
}

static PyObject *run(cpu_path path, int adds, int batch, int terms, const Py_buffer *x) {
    int ndim = x->ndim, size = x[1].itemsize, rows = ndim - 1 - batch - terms;
    int fits = x[1].ndim == ndim && x[2].ndim == ndim && batch >= 0 && terms >= 0 && rows >= 0;
    fits &= (size == 4 || size == 8) && x[2].itemsize == size && (x->itemsize == size || x->itemsize == 8);
    axis axes[MAX_AXES];
    for (int i = 0; fits && i < ndim; i++) {
        axes[i] = (axis){x->shape[i], 0, {x[0].strides[i], x[1].strides[i], x[2].strides[i]}};
        fits = x->shape[i] > 0 && x[1].shape[i] == x->shape[i] && x[2].shape[i] == x->shape[i];
    }
    if (!fits) return PyErr_Format(PyExc_ValueError, "needs float arrays of one shape, not empty");
    job j = {x[0].buf, x[1].buf, x[2].buf, aligned_alloc(64, RUN * PANEL), {axes + 1, batch},
             {axes + 1 + batch, terms}, {axes + ndim - rows, rows}, axes[0], adds, x->itemsize};
    if (!j.panel) return PyErr_NoMemory();
    Py_BEGIN_ALLOW_THREADS
    run_on(path, &j, size);
    Py_END_ALLOW_THREADS
    free(j.panel);
    Py_RETURN_NONE;
}

static PyObject *py_multiply(PyObject *module, PyObject *args) {
    cpu_path path;
    int adds, batch, terms, taken = 0;
    PyObject *arrays[3];
    Py_buffer x[3];
    if (!PyArg_ParseTuple(args, "O&piiOOO", parse_path, &path, &adds, &batch, &terms, &arrays[0],
                          &arrays[1], &arrays[2]))
        return NULL;
    for (; taken < 3; taken++)
        if (PyObject_GetBuffer(arrays[taken], &x[taken], taken ? PyBUF_STRIDED_RO : PyBUF_STRIDED)) break;
    PyObject *result = taken == 3 ? run(path, adds, batch, terms, x) : NULL;
    while (taken) PyBuffer_Release(&x[--taken]);
    return result;
}

static PyMethodDef methods[] = {{"multiply", py_multiply, METH_VARARGS, NULL}, {NULL, NULL, 0, NULL}};

static struct PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, .m_name = "_product", .m_methods = methods};

PyMODINIT_FUNC PyInit__product(void) { return PyModuleDef_Init(&definition); }
