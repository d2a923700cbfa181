/* The extension `_norm`: batch norm's sums and maps by channel. See distkit/torch/norm_kernels.py.
 *
 * An array is C-contiguous, of floats or doubles, and has its channels on axis 1. Sums are taken in
 * double precision and in an order that follows the shape alone, so all paths agree. */
#include "dispatch.h"

#include <math.h>

typedef Py_ssize_t count;

/* Loops run over up to this many neighbouring elements of a sample, which are several channels or a
 * part of one. So they vectorise however few elements a channel has. */
enum { TILE = 512, MOST_ARRAYS = 6 };
/* The rows of a table of statistics. */
enum { MEAN, VARIANCE, UNBIASED, INVERSE };

typedef struct {
    count samples, channels, plane;
} Shape;

/* Channels from `first` on, which have `span` elements in a sample, taken `width` at a time. */
typedef struct {
    count first, channels, span, width, each;
} Group;

INLINE count least(count a, count b) { return a < b ? a : b; }

INLINE Group group_at(Shape s, count first) {
    count channels = least(s.plane < TILE ? TILE / s.plane : 1, s.channels - first);
    count each = least(s.plane, TILE);
    return (Group){first, channels, channels * s.plane, channels * each, each};
}

#define EACH_GROUP for (Group g = group_at(s, 0); g.channels; g = group_at(s, g.first + g.channels))
/* Gives the channel `c` of each place `j` in a tile. */
#define EACH_PLACE                                                \
    for (count c = g.first, j = 0; c < g.first + g.channels; c++) \
        for (count stop = j + g.each; j < stop; j++)
/* Gives the index `i` in the array of each element of the group, and its place `j`. */
#define EACH_ELEMENT                                                                        \
    for (count sample = 0; sample < s.samples; sample++)                                    \
        for (count start = 0; start < g.span; start += TILE)                                \
            for (count j = 0, n = least(TILE, g.span - start),                              \
                       i = (sample * s.channels + g.first) * s.plane + start; j < n; i++, j++)

/* Adds up each channel's places in a tile. */
INLINE void fold(Group g, const double *tile, double *by_channel) {
    for (count c = 0; c < g.channels; c++) {
        double sum = 0;
        for (count j = 0; j < g.each; j++) sum += tile[c * g.each + j];
        by_channel[c] = sum;
    }
}

#define KERNELS(T)                                                                                \
    INLINE void moments_##T(Shape s, T *out, const T *x) {                                        \
        const double values = (double)s.samples * s.plane;                                        \
        EACH_GROUP {                                                                              \
            double tile[TILE] = {0}, centre[TILE], sums[TILE], squares[TILE];                     \
            EACH_ELEMENT tile[j] += x[i];                                                         \
            fold(g, tile, sums);                                                                  \
            for (count c = 0; c < g.channels; c++) out[g.first + c] = sums[c] /= values;          \
            EACH_PLACE centre[j] = sums[c - g.first], tile[j] = 0;                                \
            EACH_ELEMENT tile[j] += (x[i] - centre[j]) * (x[i] - centre[j]);                      \
            fold(g, tile, squares);                                                               \
            for (count c = 0; c < g.channels; c++)                                                \
                out[s.channels + g.first + c] = squares[c] / values;                              \
        }                                                                                         \
    }                                                                                             \
                                                                                                  \
    INLINE void scale_##T(Shape s, T *restrict out, const T *x, const T *table, const T *weight,  \
                          const T *bias) {                                                        \
        const T *mean = table + MEAN * s.channels, *inverse = table + INVERSE * s.channels;       \
        EACH_GROUP {                                                                              \
            T centre[TILE], factor[TILE], offset[TILE];                                           \
            EACH_PLACE centre[j] = mean[c], factor[j] = weight[c] * inverse[c], offset[j] = bias[c]; \
            EACH_ELEMENT out[i] = (x[i] - centre[j]) * factor[j] + offset[j];                     \
        }                                                                                         \
    }                                                                                             \
                                                                                                  \
    INLINE void affine_gradient_##T(Shape s, T *out, const T *x, const T *table, const T *grad) { \
        const T *mean = table + MEAN * s.channels, *inverse = table + INVERSE * s.channels;       \
        EACH_GROUP {                                                                              \
            double plain[TILE] = {0}, weighted[TILE] = {0}, sums[TILE];                           \
            T centre[TILE];                                                                       \
            EACH_PLACE centre[j] = mean[c];                                                       \
            EACH_ELEMENT plain[j] += grad[i], weighted[j] += grad[i] * (x[i] - centre[j]);        \
            fold(g, weighted, sums);                                                              \
            for (count c = 0; c < g.channels; c++)                                                \
                out[g.first + c] = sums[c] * inverse[g.first + c];                                \
            fold(g, plain, sums);                                                                 \
            for (count c = 0; c < g.channels; c++) out[s.channels + g.first + c] = sums[c];       \
        }                                                                                         \
    }                                                                                             \
                                                                                                  \
    INLINE void input_gradient_##T(Shape s, T *restrict out, const T *x, const T *table,          \
                                   const T *grad, const T *weight, const T *means) {              \
        const T *mean = table + MEAN * s.channels, *inverse = table + INVERSE * s.channels;       \
        EACH_GROUP {                                                                              \
            T centre[TILE], slope[TILE], offset[TILE], factor[TILE];                              \
            EACH_PLACE {                                                                          \
                centre[j] = mean[c], factor[j] = weight[c] * inverse[c];                          \
                slope[j] = means[c] * inverse[c], offset[j] = means[s.channels + c];              \
            }                                                                                     \
            EACH_ELEMENT                                                                          \
                out[i] = (grad[i] - offset[j] - (x[i] - centre[j]) * slope[j]) * factor[j];       \
        }                                                                                         \
    }                                                                                             \
                                                                                                  \
    /* Here a sample is a shard's moments, and `sizes` has how many values they are of. */        \
    INLINE void pool_##T(Shape s, T *table, const T *parts, const double *sizes, double eps) {    \
        double total = 0;                                                                         \
        for (count i = 0; i < s.samples; i++) total += sizes[i];                                  \
        for (count c = 0; c < s.channels; c++) {                                                  \
            double mean = 0, variance = 0, share = total ? 1 / total : 0;                         \
            const T *own = parts + c;                                                             \
            for (count i = 0; i < s.samples; i++) mean += sizes[i] * share * own[2 * i * s.channels]; \
            for (count i = 0; i < s.samples; i++, own += 2 * s.channels)                          \
                variance += sizes[i] * share * (own[s.channels] + (*own - mean) * (*own - mean)); \
            table[MEAN * s.channels + c] = mean;                                                  \
            table[VARIANCE * s.channels + c] = variance;                                          \
            table[UNBIASED * s.channels + c] = variance * (total / (total - 1));                  \
            table[INVERSE * s.channels + c] = 1 / sqrt(variance + eps);                           \
        }                                                                                         \
    }                                                                                             \
                                                                                                  \
    INLINE void average_##T(Shape s, T *out, const T *parts, double values) {                     \
        for (count c = 0; c < 2 * s.channels; c++) {                                              \
            double sum = 0;                                                                       \
            for (count i = 0; i < s.samples; i++) sum += parts[2 * i * s.channels + c];           \
            out[c] = sum / values;                                                                \
        }                                                                                         \
    }

KERNELS(float) KERNELS(double)

typedef enum { MOMENTS, SCALE, AFFINE_GRADIENT, INPUT_GRADIENT, POOL, AVERAGE } Kind;

typedef struct {
    Kind kind;
    Shape shape;
    Py_buffer arrays[MOST_ARRAYS]; /* the first is the result */
    double number;
} Call;

#define AT(i) call->arrays[i].buf
#define CASE(kind, name, ...)                                                          \
    case kind:                                                                         \
        if (call->arrays[0].itemsize == sizeof(float)) name##_float(call->shape, __VA_ARGS__); \
        else name##_double(call->shape, __VA_ARGS__);                                  \
        break;

INLINE void run(const Call *call) {
    switch (call->kind) {
        CASE(MOMENTS, moments, AT(0), AT(1))
        CASE(SCALE, scale, AT(0), AT(1), AT(2), AT(3), AT(4))
        CASE(AFFINE_GRADIENT, affine_gradient, AT(0), AT(1), AT(2), AT(3))
        CASE(INPUT_GRADIENT, input_gradient, AT(0), AT(1), AT(2), AT(3), AT(4), AT(5))
        CASE(POOL, pool, AT(0), AT(1), AT(2), call->number)
        CASE(AVERAGE, average, AT(0), AT(1), call->number)
    }
}

static void run_portable(const Call *call) { run(call); }
#if HAS_X86_PATHS
TARGET_AVX2 static void run_avx2(const Call *call) { run(call); }
TARGET_AVX512 static void run_avx512(const Call *call) { run(call); }
static void (*const RUNS[])(const Call *) = {run_avx512, run_avx2, run_portable};
#else
static void (*const RUNS[])(const Call *) = {[PATH_PORTABLE] = run_portable};
#endif

/* Finds the shape. `sizes` has a letter for each array: `x` has all elements, a digit that many
 * rows by channels, `p` two such rows for each sample, and `d` a double for each sample. */
static int fits(Call *call, const char *sizes) {
    const Py_buffer *out = call->arrays, *x = out + 1;
    const count item = out->itemsize;
    const int has_parts = sizes[1] == 'p';
    const Py_buffer *shaped = has_parts ? out : x;
    if (item != sizeof(float) && item != sizeof(double)) return 0;
    if (shaped->ndim < 2 || !shaped->len || shaped->itemsize != item) return 0;
    const count row = shaped->shape[1] * item, samples = has_parts ? x->len / row / 2 : x->shape[0];
    call->shape = (Shape){samples, shaped->shape[1], has_parts ? 1 : x->len / row / samples};
    for (int i = 0; sizes[i]; i++) {
        count bytes = sizes[i] == 'x'   ? x->len
                      : sizes[i] == 'p' ? 2 * row * samples
                      : sizes[i] == 'd' ? samples * (count)sizeof(double)
                                        : (sizes[i] - '0') * row;
        if (call->arrays[i].len != bytes) return 0;
    }
    return 1;
}

/* `args` are the path, the arrays and perhaps a number. */
static PyObject *checked_run(PyObject *args, Kind kind, const char *sizes) {
    Call call = {.kind = kind};
    cpu_path path;
    count taken = 0, wanted = strlen(sizes), has_number = sizes[1] == 'p';
    if (PyTuple_Size(args) != 1 + wanted + has_number)
        return PyErr_Format(PyExc_TypeError, "wrong number of arguments");
    if (!parse_path(PyTuple_GetItem(args, 0), &path)) return NULL;
    if (has_number) call.number = PyFloat_AsDouble(PyTuple_GetItem(args, 1 + wanted));
    for (; !PyErr_Occurred() && taken < wanted; taken++) {
        int flags = PyBUF_C_CONTIGUOUS | (taken ? 0 : PyBUF_WRITABLE);
        if (PyObject_GetBuffer(PyTuple_GetItem(args, 1 + taken), call.arrays + taken, flags)) break;
    }
    if (taken == wanted && fits(&call, sizes)) {
        Py_BEGIN_ALLOW_THREADS
        RUNS[path](&call);
        Py_END_ALLOW_THREADS
    } else if (taken == wanted) {
        PyErr_SetString(PyExc_ValueError, "the arrays do not fit");
    }
    while (taken) PyBuffer_Release(call.arrays + --taken);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

#define FUNCTION(name, kind, sizes) \
    static PyObject *name(PyObject *module, PyObject *args) { return checked_run(args, kind, sizes); }

FUNCTION(moments, MOMENTS, "2x")
FUNCTION(scale, SCALE, "xx411")
FUNCTION(affine_gradient, AFFINE_GRADIENT, "2x4x")
FUNCTION(input_gradient, INPUT_GRADIENT, "xx4x12")
FUNCTION(pool, POOL, "4pd")
FUNCTION(average, AVERAGE, "2p")

static PyMethodDef methods[] = {
    {"moments", moments, METH_VARARGS, NULL},
    {"scale", scale, METH_VARARGS, NULL},
    {"affine_gradient", affine_gradient, METH_VARARGS, NULL},
    {"input_gradient", input_gradient, METH_VARARGS, NULL},
    {"pool", pool, METH_VARARGS, NULL},
    {"average", average, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, .m_name = "_norm", .m_methods = methods};

PyMODINIT_FUNC PyInit__norm(void) { return PyModuleDef_Init(&definition); }
