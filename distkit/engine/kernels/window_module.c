/* The extension `_window`: the CPU window kernel, a row of the result at once. See _window.pyi. */
#include "window_tile.h"

#define MAX_AXES 64

/* The elements of the result along one axis, and the terms that the other axes give them all. */
typedef struct {
    const window_axis *axis;
    const char *a, *b;
    char *out;
    int has_terms, used;
    term_run runs[MAX_AXES];
    i64 at[MAX_AXES];
} row;

INLINE i64 steps_over(i64 length, i64 step) { return (length + step - 1) / step; }

/* Move `*a` and `*b` to the next combination of the runs' terms. After the last one, return 0 with
 * the offsets and `at` as they were at the first. */
INLINE int next_terms(const term_run *runs, int used, i64 *at, i64 *a, i64 *b) {
    for (int i = used - 1; i >= 0; i--) {
        *a += runs[i].a_next, *b += runs[i].b_next;
        if (++at[i] < runs[i].count) return 1;
        *a -= at[i] * runs[i].a_next, *b -= at[i] * runs[i].b_next;
        at[i] = 0;
    }
    return 0;
}

/* Give lane `first` the terms at one tap of one window, and the lanes up to `end` those after. */
INLINE void add_tap(tile *t, row *r, i64 window, i64 tap, i64 first, i64 end) {
    i64 a = window * r->axis->a_window + tap * r->axis->a_tap;
    i64 b = window * r->axis->b_window + tap * r->axis->b_tap;
    do add_terms(t, (term_place){r->a + a, r->b + b}, first, end);
    while (next_terms(r->runs, r->used, r->at, &a, &b));
}

/* Give every lane the terms at `count` taps, each a step further into the window before. */
static void add_taps(tile *t, row *r, i64 window, i64 tap, i64 count) {
    const window_axis *axis = r->axis;
    i64 a = window * axis->a_window + tap * axis->a_tap;
    i64 b = window * axis->b_window + tap * axis->b_tap;
    term_run inner = {count, .a_next = axis->step * axis->a_tap - axis->a_window,
                      .b_next = axis->step * axis->b_tap - axis->b_window};
    int outer = r->used;
    if (count == 1 && outer) inner = r->runs[--outer];
    do add_run(t, (term_place){r->a + a, r->b + b}, &inner);
    while (next_terms(r->runs, outer, r->at, &a, &b));
}

/* Lane i takes tap `phase + back * step` of window `start + i - back`, if that window exists. */
static void add_phase(tile *t, row *r, i64 start, i64 phase) {
    i64 count = r->axis->count, step = r->axis->step;
    i64 backs = least(steps_over(r->axis->size - phase, step), start + t->lanes);
    for (i64 back = most(0, start - count + 1), taken; back < backs; back += taken) {
        i64 first = most(0, back - start), end = least(t->lanes, count + back - start);
        int to_all = end - first == t->lanes;
        taken = to_all ? least(backs, start + 1) - back : 1;
        if (to_all) add_taps(t, r, start - back, phase + back * step, taken);
        else add_tap(t, r, start + first - back, phase + back * step, first, end);
    }
}

/* Lanes are elements one step apart, so that they read the same tap of neighbouring windows. */
static void fill_across_windows(tile *t, row *r) {
    const window_axis axis = *r->axis;
    i64 width = TILE_BYTES / t->itemsize, step = axis.step;
    t->a_lane = axis.a_window, t->b_lane = axis.b_window;
    for (i64 start = 0; start * step < axis.length; start += width) {
        for (i64 phase = 0; phase < least(step, axis.length - start * step); phase++) {
            i64 lanes = least(width, steps_over(axis.length - phase, step) - start);
            open_tile(t, r->out + (start * step + phase) * axis.out, step * axis.out, lanes);
            if (r->has_terms) add_phase(t, r, start, phase);
            close_tile(t);
        }
    }
}

/* Lanes are adjacent elements, so that they read neighbouring taps of one window. */
static void fill_along_windows(tile *t, row *r) {
    const window_axis axis = *r->axis;
    i64 width = TILE_BYTES / t->itemsize;
    t->a_lane = axis.a_tap, t->b_lane = axis.b_tap;
    for (i64 start = 0; start < axis.length; start += width) {
        open_tile(t, r->out + start * axis.out, axis.out, least(width, axis.length - start));
        i64 end = r->has_terms ? end_window(&axis, start + t->lanes - 1) : 0;
        for (i64 window = first_window(&axis, start); window < end; window++) {
            i64 lane = window * axis.step - start, first = most(0, lane);
            add_tap(t, r, window, first - lane, first, least(t->lanes, lane + axis.size));
        }
        close_tile(t);
    }
}

typedef struct {
    char *out;
    const char *a, *b;
    const window_axis *axes;
    int ndim, lane_axis, along;
} job;

static void locate_row(row *r, const job *j, const i64 *index) {
    r->out = j->out, r->a = j->a, r->b = j->b;
    r->has_terms = 1, r->used = 0;
    for (int i = 0; i < j->ndim; i++) {
        if (i == j->lane_axis) continue;
        term_run run = terms_of(j->axes + i, index[i]);
        r->out += index[i] * j->axes[i].out;
        if (run.count == 0) r->has_terms = 0;
        else r->a += run.a, r->b += run.b;
        if (run.count > 1) r->runs[r->used++] = run;
    }
}

static int next_row(const job *j, i64 *index) {
    for (int i = j->ndim - 1; i >= 0; i--) {
        if (i == j->lane_axis) continue;
        if (++index[i] < j->axes[i].length) return 1;
        index[i] = 0;
    }
    return 0;
}

static void fill(tile *t, const job *j) {
    i64 index[MAX_AXES] = {0};
    row r = {.axis = j->axes + j->lane_axis};
    do {
        locate_row(&r, j, index);
        (j->along ? fill_along_windows : fill_across_windows)(t, &r);
    } while (next_row(j, index));
}

static int is_valid(const job *j, const tile *t) {
    if (!t->pass || t->kind >= TERM_COUNT || j->ndim > MAX_AXES) return 0;
    if (j->lane_axis < 0 || j->lane_axis >= j->ndim || j->axes[j->lane_axis].step < 1) return 0;
    for (const window_axis *axis = j->axes; axis < j->axes + j->ndim; axis++) {
        if (axis->length < 1 || axis->count < 1 || axis->size < 1 || axis->step < 0) return 0;
        if (axis->step == 0 && (axis->length > 1 || axis->size > 1)) return 0;
    }
    return 1;
}

static pass_fn *pass_for(cpu_path path, int type) {
    if (type == 'f') return PASSES_float32[path];
    if (type == 'd') return PASSES_float64[path];
    return type == 'Q' ? PASSES_uint64[path] : NULL;
}

static PyObject *run(tile *t, const job *j) {
    if (!is_valid(j, t)) return PyErr_Format(PyExc_ValueError, "no such window kernel");
    t->memory = aligned_alloc(64, sizeof(tile_memory));
    if (!t->memory) return PyErr_NoMemory();
    Py_BEGIN_ALLOW_THREADS
    fill(t, j);
    Py_END_ALLOW_THREADS
    free(t->memory);
    Py_RETURN_NONE;
}

static PyObject *py_add_terms(PyObject *module, PyObject *args) {
    cpu_path path;
    Py_buffer out, a, b, axes;
    int type, kind, lane_axis, along;
    if (!PyArg_ParseTuple(args, "O&Ciw*y*y*y*ip", parse_path, &path, &type, &kind, &out, &a, &b,
                          &axes, &lane_axis, &along))
        return NULL;
    tile t = {.pass = pass_for(path, type), .kind = kind, .itemsize = type == 'f' ? 4 : 8};
    job j = {out.buf, a.buf, b.buf, axes.buf, axes.len / sizeof(window_axis), lane_axis, along};
    PyObject *result = run(&t, &j);
    PyBuffer_Release(&out), PyBuffer_Release(&a), PyBuffer_Release(&b), PyBuffer_Release(&axes);
    return result;
}

static PyMethodDef methods[] = {
    {"paths", runnable_paths, METH_NOARGS, NULL},
    {"add_terms", py_add_terms, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, .m_name = "_window", .m_methods = methods};

PyMODINIT_FUNC PyInit__window(void) { return PyModuleDef_Init(&definition); }
