/* The objects that Python hands over, and direct access to the slots of its classes. */
#ifndef DISTKIT_OBJECTS_H
#define DISTKIT_OBJECTS_H

#include <Python.h>
#include <stdint.h>
#include <string.h>
#include <structmember.h>

/* Python 3.11's macros count references to the immortal objects of later versions, such as NumPy's
 * dtypes, whose counts would overflow in a long loop. The functions are right for each version. */
#undef Py_INCREF
#undef Py_DECREF
#undef Py_XDECREF
#undef Py_NewRef
#undef Py_XNewRef
#define Py_INCREF Py_IncRef
#define Py_DECREF Py_DecRef
#define Py_XDECREF Py_DecRef

#define OBJECTS(X) \
    X(Sharded) X(Slot) X(Tensor) X(View) X(Cell) X(CallSite) X(Calls) X(Repeat) X(Journal) X(Map) \
    X(is_own) X(recorders) X(is_in_shard) X(get_trace) X(repeats) X(plain_kinds) X(float_kinds) \
    X(next_serial) X(traits_of) X(make_room) X(max_steps) X(calls_kept) X(integer_kinds) X(operated) \
    X(get_errstate) X(get_filters) X(latest_watch) X(watch_anew) \
    X(numpy) X(plain_words) X(BUFFER) X(GHOSTS) X(number_entry) \
    X(History) X(make_view) X(wants_view) X(long_path) X(finish_source)

#define SLOTS(X) \
    X(Sharded, mesh) X(Sharded, layout) X(Sharded, dtype) X(Sharded, stored) X(Sharded, rule) \
    X(Sharded, operands) X(Sharded, reach) X(Sharded, held) X(Sharded, ghosts) \
    X(Sharded, call_site) X(Sharded, runs) X(Sharded, steps) X(Sharded, traits) \
    X(Sharded, copies) X(Sharded, summary) X(Sharded, is_lent) \
    X(Tensor, _last_data) X(Tensor, _last_node) X(Tensor, _grad) X(Tensor, _view) \
    X(View, cell) X(View, history) X(View, path) X(View, layout) X(View, dtype) X(View, mesh) \
    X(View, serial) X(View, is_turned) X(View, has_read) X(View, index) \
    X(Slot, xp) X(History, node) \
    X(CallSite, code) X(CallSite, offset) X(CallSite, scope) X(CallSite, watched) \
    X(Journal, busy) X(Journal, texts) X(Journal, entries) \
    X(Map, layout) X(Map, step) X(Map, dtype) X(Map, suits_gpus) \
    X(Calls, unrepeated) X(Calls, signature) \
    X(Repeat, journal) X(Repeat, text) X(Repeat, run) X(Repeat, fn) X(Repeat, is_direct)

#define NAMES(X) \
    X(__name__) X(__get__) X(f_back) X(f_code) X(f_globals) X(f_lasti) X(refresh) X(is_lazy) \
    X(digest) X(learn) X(fuse) X(is_on_cpus) X(pending) X(room) \
    X(is_traced) X(size) X(split) X(is_exact) X(finished_block)

#define AS_OBJECT(name) PyObject *name;
#define AS_OFFSET(type, name) Py_ssize_t type##_##name;
static struct { OBJECTS(AS_OBJECT) } the;
static struct { NAMES(AS_OBJECT) } names;
static struct { SLOTS(AS_OFFSET) } offsets;
static PyObject *zero, *nothing; /* 0 and () */

/* A borrowed reference, or NULL if the slot is empty. The object must be of that very class. */
#define SLOT(object, type, name) (*(PyObject **)((char *)(object) + offsets.type##_##name))
#define IS(object, type) ((PyObject *)Py_TYPE(object) == the.type)
#define NEW(type) PyType_GenericAlloc((PyTypeObject *)the.type, 0)
#define SET(object, type, name, value) replace(&SLOT(object, type, name), Py_XNewRef(value))

#define GET(object, name) PyObject_GetAttr(object, names.name)
#define CALL(...) PyObject_CallFunctionObjArgs(__VA_ARGS__, NULL)
#define METHOD(object, name, ...) PyObject_CallMethodObjArgs(object, names.name, ##__VA_ARGS__, NULL)

/* Takes over the reference to `value`. Returns -1 if there is none. */
static int replace(PyObject **place, PyObject *value) {
    PyObject *old = *place;
    *place = value;
    if (old) Py_DECREF(old);
    return value ? 0 : -1;
}

/* These use up a result, and pass its failure on as -1. */
static int done(PyObject *result) {
    Py_XDECREF(result);
    return result ? 0 : -1;
}

static int truth(PyObject *result) {
    int found = result ? PyObject_IsTrue(result) : -1;
    Py_XDECREF(result);
    return found;
}

static int appended(PyObject *list, PyObject *result) {
    int status = result ? PyList_Append(list, result) : -1;
    Py_XDECREF(result);
    return status;
}

static int has_count(Py_ssize_t count, Py_ssize_t least, Py_ssize_t most) {
    if (count >= least && count <= most) return 1;
    return PyErr_Format(PyExc_TypeError, "takes %zd to %zd arguments", least, most), 0;
}

static int find_slot(PyObject *type, const char *name, Py_ssize_t *offset) {
    PyMemberDef *member = PyType_GetSlot((PyTypeObject *)type, Py_tp_members);
    for (; member && member->name; member++)
        if (!strcmp(member->name, name)) return *offset = member->offset, 1;
    return PyErr_Format(PyExc_TypeError, "%R has no slot %s", type, name), 0;
}

static PyObject *py_know(PyObject *module, PyObject *args, PyObject *given) {
    PyObject *found;
#define TAKE(name) \
    if ((found = PyDict_GetItemString(given, #name))) replace(&the.name, Py_NewRef(found));
#define FIND(type, name) \
    if (the.type && !find_slot(the.type, #name, &offsets.type##_##name)) return NULL;
    OBJECTS(TAKE)
    SLOTS(FIND)
    Py_RETURN_NONE;
}

static Py_ssize_t slice_offsets[3];

/* Borrowed: a slice's start, stop or step. */
static PyObject *part_of(PyObject *slice, int which) {
    return *(PyObject **)((char *)slice + slice_offsets[which]);
}

static int set_up(void) {
    const char *parts[] = {"start", "stop", "step"};
    for (int i = 0; i < 3; i++)
        if (!find_slot((PyObject *)&PySlice_Type, parts[i], &slice_offsets[i])) return 0;
#define INTERN(name) \
    if (!(names.name = PyUnicode_InternFromString(#name))) return 0;
    NAMES(INTERN)
    return (zero = PyLong_FromLong(0)) && (nothing = PyTuple_New(0));
}

static int is_own_frame(PyObject *frame) {
    PyObject *scope = GET(frame, f_globals), *name = scope ? PyDict_GetItem(scope, names.__name__) : NULL;
    int is_own = scope ? truth(PyObject_GetItem(the.is_own, name ? name : Py_None)) : -1;
    return Py_XDECREF(scope), is_own;
}

/* The nearest frame outside distkit, from `frame` outwards; else the outermost. */
static PyObject *user_frame(PyObject *frame) {
    for (Py_INCREF(frame);;) {
        int is_own = is_own_frame(frame);
        if (!is_own) return frame;
        PyObject *caller = is_own > 0 ? GET(frame, f_back) : NULL;
        if (caller == Py_None) return Py_DECREF(caller), frame;
        if (replace(&frame, caller)) return NULL;
    }
}

#endif
