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

/* What cpu.py puts before the instructions, and then each value's `size` and `is_brief`. */
typedef struct { i64 inputs, values, length, result, kinds[][2]; } header;

/* List the axes, after one of length 1 that stands in where a tile needs no more. */
static int read_axes(job *j, const Py_buffer *arrays, const i64 *shape, uint64_t summed,
                     i64 *strides) {
    i64 ndim = *shape++, count = j->inputs + 1;
    if (ndim > MAX_AXES - 2) return 0;
    j->kept.axes[0] = j->summed.axes[0] = (axis){1, 1, 0, strides};
    j->kept.count = j->summed.count = 1;
    for (i64 i = 0; i < ndim; i++) {
        i64 length = shape[i];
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

static void choose_output(cpu_path path, job *j, i64 bytes) {
    /* In `x += y`, a tile of `x` must stay as it is until the program has ended. */
    int is_direct = !j->is_sum && j->result >= j->inputs && (j->is_lone || !is_in_place(j)) &&
                    is_even(j, j->inputs, j->out_size);
    i64 row = j->columns->pace * j->out_size;
    int is_one_stretch = j->rows->pace == 1 || j->rows->strides[j->inputs] == row;
    j->streams = path != PATH_PORTABLE && is_direct && !j->is_lone && bytes > UNCACHED && is_one_stretch &&
                 j->rows->pace * row >= 2048;
    j->writes_directly = is_direct && !j->streams;
}

static i64 room_of(const job *j, i64 k) {
    const value *v = &j->values[k];
    return v->is_brief ? STRIP : (k < j->inputs ? v->kept : 1) * room_for(v->size);
}

/* Decide where each value's tiles lie. Returns the memory that they need, for `free`. */
static char *place_values(job *j, i64 count) {
    i64 bytes = 0, sources = 0;
    for (i64 k = 0; k < count; k++) {
        value *v = &j->values[k];
        v->step = k < j->inputs && is_uniform(j, k) ? 0 : v->size;
        if (k < j->inputs && !is_even(j, k, v->step))
            v->kept = uses(j, k) > 1 ? turns(&j->summed) : 1;
        bytes += room_of(j, k), sources += v->kept;
    }
    char *memory = malloc(sources * sizeof(struct source) + bytes + 64);
    if (!memory) return NULL;
    struct source *source = memset(memory, 0, sources * sizeof(struct source));
    char *next = (char *)(((uintptr_t)(source + sources) + 63) / 64 * 64);
    for (i64 k = 0; k < count; k++) {
        value *v = &j->values[k];
        v->now = v->scratch = next, v->sources = source;
        next += room_of(j, k), source += v->kept;
    }
    return memory;
}

/* The array in which value `k` lies, or -1 if it lies in scratch memory. */
static i64 home(const job *j, i64 k) {
    if (k < j->inputs) return j->values[k].kept ? -1 : k;
    return k == j->result && j->writes_directly ? j->inputs : -1;
}

/* Fit the instructions to the tiles. */
static void bind(job *j, i64 count, int is_large) {
    for (i64 k = 0; k < count; k++) {
        value *v = &j->values[k];
        i64 array = home(j, k);
        v->row = array >= 0 ? j->rows->strides[array] : v->is_brief ? 0 : j->columns->pace * v->size;
        v->ahead = is_large && array >= 0 && v->step ? distance_ahead(j, array) : 0;
    }
    for (i64 i = 0; i < j->length; i++) {
        const instruction *in = &j->program[i];
        if (in->code >= CALL) continue;
        value *v = &j->values[in->operands[0]];
        bound *b = &j->bounds[i];
        b->operand = &v->now, b->row = v->row, b->mask = v->step && !v->is_brief ? -1 : 0;
        b->code = in->code + (in->count && !v->step ? UNIFORM : 0);
        /* An array's first use fetches what comes later. */
        if (in->count) b->ahead = v->ahead, v->ahead = 0;
    }
}

/* Reading the flags is slow. A job that can be repeated reads them once, and is if any is set. */
static void run_watched(cpu_path path, job *j, i64 count, int is_large) {
    int watched = j->watched, can_wait = !is_in_place(j), needs_tiles = j->is_sum;
    for (i64 i = 0; i < j->length; i += j->program[i].run) can_wait &= j->program[i].code != CALL;
    for (i64 k = 0; k < count; k++) needs_tiles |= home(j, k) < 0 && !j->values[k].is_brief;
    take_errors(watched);
    if (can_wait) {
        axis *rows = j->rows;
        i64 down = rows->pace, across = j->columns->pace;
        if (!needs_tiles) widen_tile(j);
        bind(j, count, is_large);
        j->watched = 0;
        run_on(path, j);
        if (!take_errors(j->watched = watched)) return;
        /* Small tiles again, so that few are checked. */
        j->rows->pace = 1, j->rows = rows, rows->pace = down, j->columns->pace = across;
    }
    if (j->is_lone && !needs_tiles) widen_tile(j);
    bind(j, count, is_large);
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
                         const i64 *shape, uint64_t summed, i64 *strides) {
    int fits = read_axes(j, arrays, shape, summed, strides), is_large = 0;
    for (i64 k = 0; k < head->values; k++)
        j->values[k] = (value){.size = head->kinds[k][0], .is_brief = head->kinds[k][1]};
    if (!j->length) j->values[0].size = arrays[0].itemsize;
    for (i64 k = 0; k <= j->inputs; k++) {
        j->places[k] = arrays[k].buf;
        i64 size = j->values[k < j->inputs ? k : j->result].size;
        is_large |= arrays[k].len > CACHED;
        fits &= arrays[k].itemsize == size || (k == j->inputs && j->is_sum && arrays[k].itemsize == 8);
    }
    if (!fits) return PyErr_Format(PyExc_ValueError, "the arrays do not fit the chain's program");
    j->out_size = arrays[j->inputs].itemsize;
    choose_tile(j);
    choose_output(path, j, arrays[j->inputs].len);
    char *memory = place_values(j, head->values);
    if (!memory) return PyErr_NoMemory();
    /* A few rows are done sooner than another thread could start. */
    PyThreadState *thread = j->is_sum || arrays[j->inputs].len > 4096 ? PyEval_SaveThread() : NULL;
    run_watched(path, j, head->values, is_large);
    if (thread) PyEval_RestoreThread(thread);
    free(memory);
    return errors_of(j);
}

/* Narrow `array` to the box at `words`. `room` takes its shape and strides. See _engine.pyi. */
static int cut(Py_buffer *array, const i64 *words, Py_ssize_t *room) {
    i64 ndim = *words++;
    if (!ndim) return 1;
    if (ndim != array->ndim) return 0;
    array->len = array->itemsize;
    for (i64 i = 0; i < ndim; i++, words += 3) {
        i64 start = words[0], length = words[1], step = words[2];
        if (array->shape[i] == 1) length = 1; /* as on an axis that is summed over */
        if (start < 0 || step < 1 || start + (length - 1) * step >= array->shape[i]) return 0;
        array->buf = (char *)array->buf + start * array->strides[i], array->len *= length;
        room[i] = length, room[ndim + i] = step * array->strides[i];
    }
    array->shape = room, array->strides = room + ndim;
    return 1;
}

/* What the stretches of one call share. `views` has each array's buffer, once it is needed. */
typedef struct {
    cpu_path path;
    int watched, is_along;
    unsigned long long summed;
    PyObject *arrays;
    Py_buffer out, *views;
} call;

/* Put the inputs and then the output in `arrays`. `boxes` has room for their shapes and strides. */
static int cut_all(call *c, const i64 *cuts, i64 inputs, i64 ndim, Py_buffer *arrays, Py_ssize_t *boxes) {
    for (i64 k = 0; k <= inputs; k++, cuts += 1 + 3 * *cuts) {
        Py_buffer *whole = &c->out;
        if (k < inputs) {
            PyObject *array = PyList_GetItem(c->arrays, *cuts);
            if (!array) return 0;
            whole = &c->views[*cuts++];
            if (!whole->obj && PyObject_GetBuffer(array, whole, PyBUF_STRIDED_RO)) return 0;
        }
        arrays[k] = *whole;
        if (*cuts > ndim || !cut(&arrays[k], cuts, boxes + 2 * ndim * k))
            return PyErr_SetString(PyExc_ValueError, "a box is outside its array"), 0;
    }
    return 1;
}

static PyObject *run_task(call *c, const header *head) {
    job j = {.program = (const instruction *)&head->kinds[head->values], .length = head->length,
             .inputs = head->inputs, .result = head->result, .is_sum = c->summed != 0,
             .is_along = c->is_along};
    const i64 *shape = (const i64 *)(j.program + j.length), ndim = *shape, count = j.inputs + 1;
    for (i64 i = 0; i < j.length; i += j.program[i].run) j.in_memory += j.program[i].code >= CALL;
    j.is_lone = j.length == 1 && j.program->code == CALL && !j.is_sum;
    for (int bit = 0; bit < 4; bit++) j.watched |= c->watched >> bit & 1 ? ERRORS[bit] : 0;
    Py_buffer *arrays = calloc(1, count * (sizeof *arrays + sizeof *j.places + (3 * ndim + 1) * 8) +
                                      head->values * sizeof *j.values +
                                      (j.length + 1) * (sizeof *j.bounds + sizeof *j.raised));
    if (!arrays) return PyErr_NoMemory();
    Py_ssize_t *boxes = (Py_ssize_t *)(arrays + count);
    i64 *strides = (i64 *)(boxes + 2 * ndim * count);
    j.places = (char **)(strides + (ndim + 1) * count), j.values = (value *)(j.places + count);
    j.bounds = (bound *)(j.values + head->values), j.raised = (int *)(j.bounds + j.length + 1);
    int fits = cut_all(c, shape + 1 + ndim, j.inputs, ndim, arrays, boxes);
    PyObject *result = fits ? run_job(c->path, &j, head, arrays, shape, c->summed, strides) : NULL;
    return free(arrays), result;
}

/* Go on to other `arrays`, or to none. */
static int turn_to(call *c, PyObject *arrays) {
    for (Py_ssize_t i = 0; c->views && i < PyList_Size(c->arrays); i++) PyBuffer_Release(&c->views[i]);
    free(c->views);
    c->arrays = arrays, c->views = arrays ? calloc(PyList_Size(arrays) + 1, sizeof *c->views) : NULL;
    return !arrays || c->views || PyErr_NoMemory();
}

static PyObject *py_run(PyObject *module, PyObject *args) {
    call c = {0};
    PyObject *tasks, *parts, *out;
    if (!PyArg_ParseTuple(args, "O&O!O!OiKp", parse_path, &c.path, &PyList_Type, &tasks, &PyList_Type,
                          &parts, &out, &c.watched, &c.summed, &c.is_along) ||
        PyObject_GetBuffer(out, &c.out, PyBUF_STRIDED))
        return NULL;
    PyObject *results = PyList_New(PyList_Size(parts));
    for (Py_ssize_t i = 0; results && i < PyList_Size(parts); i++) {
        PyObject *arrays = PyTuple_GetItem(PyList_GetItem(parts, i), 1), *task = PyList_GetItem(tasks, i);
        const char *words = arrays && task ? PyBytes_AsString(task) : NULL;
        int is_ready = words && (arrays == c.arrays || turn_to(&c, arrays));
        PyObject *errors = is_ready ? run_task(&c, (const header *)words) : NULL;
        if (!errors || PyList_SetItem(results, i, errors)) Py_CLEAR(results);
    }
    return turn_to(&c, NULL), PyBuffer_Release(&c.out), results;
}

static PyObject *py_loop_address(PyObject *module, PyObject *capsule) {
    numpy_loop *numpy = PyCapsule_GetPointer(capsule, "numpy_1.24_ufunc_call_info");
    return numpy ? PyLong_FromVoidPtr(numpy->needs_python ? NULL : numpy) : NULL;
}

#if HAS_X86_PATHS
/* NumPy's loop, with one of own_loops.h in front of it. */
typedef struct { numpy_loop front; own_loop *own; const numpy_loop *numpy; } loop_pair;

static int run_pair(void *context, char *const *data, const Py_ssize_t *count,
                    const Py_ssize_t *steps, void *extra) {
    const loop_pair *pair = context;
    if (steps[0] == 8 && !steps[1] && steps[2] == 8 && pair->own(data[0], data[1], data[2], *count))
        return 0;
    return pair->numpy->loop(pair->numpy->context, data, count, steps, pair->numpy->extra);
}
#endif

static PyObject *py_own_loop(PyObject *module, PyObject *args) {
    cpu_path path;
    unsigned number;
    unsigned long long address;
    if (!PyArg_ParseTuple(args, "O&IK", parse_path, &path, &number, &address)) return NULL;
#if HAS_X86_PATHS
    if (path != PATH_PORTABLE && number < sizeof own_loops_avx2 / sizeof *own_loops_avx2) {
        loop_pair *pair = malloc(sizeof *pair); /* steps are made once, and kept */
        if (!pair) return PyErr_NoMemory();
        const numpy_loop *numpy = (const numpy_loop *)address;
        *pair = (loop_pair){{run_pair, pair, NULL, 0, numpy->has_no_errors},
                            (path == PATH_AVX512 ? own_loops_avx512 : own_loops_avx2)[number], numpy};
        return PyLong_FromVoidPtr(pair);
    }
#endif
    return PyLong_FromUnsignedLongLong(address);
}

static PyMethodDef methods[] = {
    {"loop_address", py_loop_address, METH_O, NULL},
    {"own_loop", py_own_loop, METH_VARARGS, NULL},
    {"run", py_run, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, .m_name = "_engine", .m_methods = methods};

PyMODINIT_FUNC PyInit__engine(void) { return PyModuleDef_Init(&definition); }
