/* The extension `_engine`: runs a chain's program over arrays, tile by tile. See _engine.pyi. */
#include "copies.h"
#include "tiling.h"

#if HAS_X86_PATHS
#define ON_PATH(name) name##_avx512
#define TARGET TARGET_AVX512
#define VECTOR_BYTES 64
#include "path.h"

#define ON_PATH(name) name##_avx2
#define TARGET TARGET_AVX2
#define VECTOR_BYTES 32
#include "path.h"
#endif

#define ON_PATH(name) name##_portable
#define TARGET
#define VECTOR_BYTES 16
#include "path.h"

static void run_on(cpu_path path, job *j) {
#if HAS_X86_PATHS
    if (path == PATH_AVX512) return run_avx512(j);
    if (path == PATH_AVX2) return run_avx2(j);
#endif
    run_portable(j);
}

/* The bits of Python's side stand for these, in turn. */
static const int ERRORS[] = {FE_DIVBYZERO, FE_OVERFLOW, FE_UNDERFLOW, FE_INVALID};

/* What cpu.py puts before the instructions, and then the size of each value's elements. */
typedef struct { i64 inputs, values, length, result, sizes[]; } header;

/* List the axes, after one of length 1 that stands in where a tile needs no more. */
static int read_axes(job *j, const Py_buffer *arrays, PyObject *shape, uint64_t summed,
                     i64 *strides) {
    i64 ndim = PyTuple_Size(shape), count = j->inputs + 1;
    j->kept.axes[0] = j->summed.axes[0] = (axis){1, 1, 0, strides};
    j->kept.count = j->summed.count = 1;
    for (i64 i = 0; i < ndim; i++) {
        i64 length = PyLong_AsLongLong(PyTuple_GetItem(shape, i));
        int is_summed = summed >> i & 1;
        strides += count;
        for (i64 k = 0; k < count; k++) {
            i64 own = i - ndim + arrays[k].ndim, has = own < 0 ? 1 : arrays[k].shape[own];
            int fits = k < j->inputs ? has == 1 || has == length : has == (is_summed ? 1 : length);
            if (length < 1 || !fits || arrays[k].ndim > ndim) return 0;
            strides[k] = has == 1 ? 0 : arrays[k].strides[own];
        }
        if (length > 1) add_axis(j, is_summed ? &j->summed : &j->kept, length, strides);
    }
    return 1;
}

static int is_in_place(const job *j) {
    for (i64 k = 0; k < j->inputs; k++)
        if (j->places[k] == j->places[j->inputs]) return 1;
    return 0;
}

/* Decide where each value's tiles lie. Returns the memory that they need, for `free`. */
static char *place_values(job *j, i64 count) {
    i64 bytes = 0, sources = 0;
    /* In `x += y`, a tile of `x` must stay as it is until the program has ended. */
    j->writes_directly = !j->is_sum && j->result >= j->inputs && !is_in_place(j) &&
                         is_even(j, j->inputs, j->out_size);
    if (j->writes_directly) j->values[j->result].ahead = distance_ahead(j, j->inputs);
    for (i64 k = 0; k < count; k++) {
        value *v = &j->values[k];
        v->step = k < j->inputs && is_uniform(j, k) ? 0 : v->size;
        if (k < j->inputs && !is_even(j, k, v->step))
            v->kept = uses(j, k) > 1 ? turns(&j->summed) : 1;
        if (k < j->inputs && !v->kept && v->step) v->ahead = distance_ahead(j, k);
        bytes += (k < j->inputs ? v->kept : 1) * room_for(v->size), sources += v->kept;
    }
    char *memory = malloc(sources * sizeof(struct source) + bytes + 64);
    if (!memory) return NULL;
    struct source *source = memset(memory, 0, sources * sizeof(struct source));
    char *next = (char *)(((uintptr_t)(source + sources) + 63) / 64 * 64);
    for (i64 k = 0; k < count; k++) {
        value *v = &j->values[k];
        v->now = v->scratch = next, v->sources = source;
        next += (k < j->inputs ? v->kept : 1) * room_for(v->size), source += v->kept;
    }
    return memory;
}

static void bind(job *j) {
    for (i64 i = j->length - 1; i >= 0; i--) {
        const instruction *in = &j->program[i];
        if (in->code >= CALL) continue;
        value *v = &j->values[in->operands[0]];
        int goes_on = i + 1 < j->length && in[1].code < CALL && in[1].type == in->type;
        int code = in->code + (in->count && !v->step ? UNIFORM : 0);
        int run = goes_on ? j->bounds[i + 1].run + 1 : 1;
        j->bounds[i] = (bound){&v->now, v->step ? -1 : 0, 0, code, run};
    }
    /* An array's first use fetches its next tile. */
    for (i64 i = 0; i < j->length; i++) {
        value *v = &j->values[j->program[i].operands[0]];
        if (j->program[i].code < CALL && j->program[i].count)
            j->bounds[i].ahead = v->ahead, v->ahead = 0;
    }
}

/* Reading the flags is slow. A job that can be repeated reads them once, and is if any is set. */
static void run_watched(cpu_path path, job *j) {
    int watched = j->watched, can_wait = !is_in_place(j);
    for (i64 i = 0; i < j->length; i++) can_wait &= j->program[i].code != CALL;
    take_errors(watched);
    if (can_wait) {
        j->watched = 0;
        run_on(path, j);
        if (!take_errors(j->watched = watched)) return;
    }
    run_on(path, j);
    j->raised[j->length] |= take_errors(watched);
}

static PyObject *errors_of(const job *j) {
    int any = 0;
    for (i64 i = 0; i <= j->length; i++) any |= j->raised[i] & j->watched;
    PyObject *found = PyTuple_New(any ? j->length + 1 : 0);
    for (i64 i = 0; found && any && i <= j->length; i++) {
        long bits = 0;
        for (int bit = 0; bit < 4; bit++) bits |= !!(j->raised[i] & ERRORS[bit]) << bit;
        PyTuple_SetItem(found, i, PyLong_FromLong(bits));
    }
    return found;
}

static PyObject *run_job(cpu_path path, job *j, const header *head, const Py_buffer *arrays,
                         PyObject *shape, uint64_t summed, i64 *strides) {
    int fits = read_axes(j, arrays, shape, summed, strides);
    for (i64 k = 0; k < head->values; k++) j->values[k].size = head->sizes[k];
    for (i64 k = 0; k <= j->inputs; k++) {
        j->places[k] = arrays[k].buf;
        i64 size = head->sizes[k < j->inputs ? k : j->result];
        fits &= arrays[k].itemsize == size || (k == j->inputs && j->is_sum && arrays[k].itemsize == 8);
    }
    if (!fits) return PyErr_Format(PyExc_ValueError, "the arrays do not fit the chain's program");
    j->out_size = arrays[j->inputs].itemsize;
    choose_tile(j);
    char *memory = place_values(j, head->values);
    if (!memory) return PyErr_NoMemory();
    bind(j);
    Py_BEGIN_ALLOW_THREADS
    run_watched(path, j);
    Py_END_ALLOW_THREADS
    free(memory);
    return errors_of(j);
}

static PyObject *py_run(PyObject *module, PyObject *args) {
    cpu_path path;
    const header *head;
    Py_ssize_t bytes;
    PyObject *inputs, *out, *shape, *result = NULL;
    unsigned long long summed;
    int watched, is_along;
    if (!PyArg_ParseTuple(args, "O&y#O!OO!iKp", parse_path, &path, &head, &bytes, &PyList_Type,
                          &inputs, &out, &PyTuple_Type, &shape, &watched, &summed, &is_along))
        return NULL;
    i64 count = head->inputs + 1, ndim = PyTuple_Size(shape), taken = 0;
    if (PyList_Size(inputs) != head->inputs || ndim > MAX_AXES - 2)
        return PyErr_Format(PyExc_ValueError, "the arrays do not fit the chain's program");
    job j = {.program = (const instruction *)&head->sizes[head->values], .length = head->length,
             .inputs = head->inputs, .result = head->result, .is_sum = summed != 0,
             .is_along = is_along};
    for (int bit = 0; bit < 4; bit++) j.watched |= watched >> bit & 1 ? ERRORS[bit] : 0;
    Py_buffer *arrays = calloc(count, sizeof *arrays);
    i64 *strides = calloc((ndim + 1) * count, sizeof *strides);
    j.places = calloc(count, sizeof *j.places), j.values = calloc(head->values, sizeof *j.values);
    j.bounds = calloc(j.length + 1, sizeof *j.bounds), j.raised = calloc(j.length + 1, sizeof(int));
    if (arrays && strides && j.places && j.values && j.bounds && j.raised) {
        for (; taken < count; taken++) {
            int is_out = taken == j.inputs;
            PyObject *array = is_out ? out : PyList_GetItem(inputs, taken);
            if (PyObject_GetBuffer(array, &arrays[taken], is_out ? PyBUF_STRIDED : PyBUF_STRIDED_RO))
                break;
        }
        if (taken == count) result = run_job(path, &j, head, arrays, shape, summed, strides);
    } else {
        PyErr_NoMemory();
    }
    while (taken) PyBuffer_Release(&arrays[--taken]);
    free(arrays), free(strides), free(j.places), free(j.values), free(j.bounds), free(j.raised);
    return result;
}

static PyObject *py_loop_address(PyObject *module, PyObject *capsule) {
    numpy_loop *numpy = PyCapsule_GetPointer(capsule, "numpy_1.24_ufunc_call_info");
    return numpy ? PyLong_FromVoidPtr(numpy->needs_python ? NULL : numpy) : NULL;
}

static PyMethodDef methods[] = {
    {"loop_address", py_loop_address, METH_O, NULL},
    {"run", py_run, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, .m_name = "_engine", .m_methods = methods};

PyMODINIT_FUNC PyInit__engine(void) { return PyModuleDef_Init(&definition); }
