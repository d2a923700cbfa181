/* Making a view, and a cell's ring of the tensors that have read it. See toolkit/views.py. */
#ifndef DISTKIT_VIEWS_H
#define DISTKIT_VIEWS_H

#include "nodes.h"

/* A tensor or a cell. The ring holds no references: its members leave it when they go. */
typedef struct member { PyObject_HEAD struct member *before, *after; } member;

static void leave(member *x) {
    if (x->after) x->after->before = x->before, x->before->after = x->after;
    x->before = x->after = NULL;
}

static void join(member *cell, member *x) {
    leave(x);
    if (!cell->after) cell->before = cell->after = cell;
    x->before = cell->before, x->after = cell;
    cell->before = x->before->after = x;
}

static void free_member(PyObject *x) {
    PyTypeObject *type = Py_TYPE(x);
    leave((member *)x);
    ((freefunc)PyType_GetSlot(type, Py_tp_free))(x);
    Py_DECREF((PyObject *)type);
}

/* A member may be on its way out, or have become a view of something else. */
static int is_reader(PyObject *x, PyObject *cell) {
    PyObject *view = Py_REFCNT(x) ? SLOT(x, Tensor, _view) : NULL;
    return view && view != Py_None && SLOT(view, View, cell) == cell;
}

static PyObject *py_add(PyObject *cell, PyObject *x) {
    if (!IS(x, Tensor)) return PyErr_Format(PyExc_TypeError, "takes a tensor");
    return join((member *)cell, (member *)x), Py_NewRef(Py_None);
}

static PyObject *py_readers(PyObject *cell, PyObject *unused) {
    PyObject *found = PyList_New(0);
    for (member *x = ((member *)cell)->after; found && x && x != (member *)cell; x = x->after)
        if (is_reader((PyObject *)x, cell) && PyList_Append(found, (PyObject *)x)) Py_CLEAR(found);
    return found;
}

static PyObject *py_forget(PyObject *cell, PyObject *const *spared, Py_ssize_t count) {
    /* To let go of a value may run any code, so the ring is not walked meanwhile. */
    PyObject *readers = py_readers(cell, NULL);
    for (Py_ssize_t i = 0; readers && i < PyList_Size(readers); i++) {
        PyObject *x = PyList_GetItem(readers, i);
        int is_spared = 0;
        for (Py_ssize_t k = 0; k < count; k++) is_spared |= spared[k] == x;
        if (is_spared || !is_reader(x, cell)) continue;
        leave((member *)x);
        SET(SLOT(x, Tensor, _view), View, has_read, Py_False);
        SET(x, Tensor, _last_data, NULL), SET(x, Tensor, _last_node, NULL);
    }
    return done(readers) ? NULL : Py_NewRef(Py_None);
}

static int set_view(PyObject *view, PyObject *x, PyObject *cell, PyObject *history, PyObject *path,
                    PyObject *turned, PyObject *index) {
    PyObject *data = DATA(x);
    if (!data || replace(&SLOT(view, View, serial), CALL(the.next_serial))) return -1;
#define PUT(name, value) SET(view, View, name, value)
    PUT(cell, cell), PUT(history, history), PUT(path, path), PUT(is_turned, turned);
    PUT(layout, SLOT(data, Sharded, layout)), PUT(dtype, SLOT(data, Sharded, dtype));
    PUT(mesh, SLOT(data, Sharded, mesh)), PUT(has_read, Py_True), PUT(index, index);
#undef PUT
    if (SLOT(x, Tensor, _view) != Py_None) return 0; /* another thread was first */
    return join((member *)cell, (member *)x), SET(x, Tensor, _view, view);
}

static int init_view(PyObject *view, PyObject *args, PyObject *keywords) {
    PyObject *x, *cell, *history, *path, *turned, *index;
    if (!PyArg_UnpackTuple(args, "View", 6, 6, &x, &cell, &history, &path, &turned, &index))
        return -1;
    if (IS(x, Tensor) && IS(cell, Cell)) return set_view(view, x, cell, history, path, turned, index);
    return PyErr_SetString(PyExc_TypeError, "a view needs a tensor and a cell"), -1;
}

/* `make_view` for the last stage in `tail`, which turns no axes, if the call is the user's. */
static int view_of(PyObject *result, PyObject *x, PyObject *tail, PyObject *index, PyObject *frame) {
    int is_own = is_own_frame(frame), is_wanted = is_own > 0 ? truth(CALL(the.wants_view, frame)) : 1;
    if (is_own < 0 || is_wanted <= 0) return is_own < 0 ? -1 : is_wanted;
    PyObject *base = SLOT(x, Tensor, _view);
    if (base == Py_None || SLOT(SLOT(base, View, history), History, node) != Py_None ||
        PyTuple_Size(SLOT(base, View, path)) + 1 >= PyLong_AsLong(the.long_path))
        return done(CALL(the.make_view, result, x, PyTuple_GetItem(tail, 0), index));
    Py_INCREF(base);
    PyObject *path = PySequence_Concat(SLOT(base, View, path), tail), *view = path ? NEW(View) : NULL;
    int status = !view ? -1
                       : set_view(view, result, SLOT(base, View, cell), SLOT(base, View, history),
                                  path, SLOT(base, View, is_turned), index);
    return Py_DECREF(base), Py_XDECREF(path), Py_XDECREF(view), status;
}

static PyObject *py_indexed(PyObject *module, PyObject *const *given, Py_ssize_t count) {
    if (!has_count(count, 4, 4)) return NULL;
    PyObject *x = PyTuple_GetItem(given[2], 0), *index = PyTuple_GetItem(given[2], 1);
    PyObject *data = x && index ? Py_XNewRef(DATA(x)) : NULL, *result = NULL;
    if (!data) return NULL;
    int is_lazy = SLOT(source_of(data), Sharded, stored) == Py_None ? truth(GET(data, is_lazy)) : 0;
    PyObject *part = is_lazy ? NULL : CALL(given[0], data);
    if (part && (result = NEW(Tensor))) {
        set_tensor(result, part, Py_None);
        if (view_of(result, x, given[1], index, given[3])) Py_CLEAR(result);
    }
    return Py_DECREF(data), Py_XDECREF(part), is_lazy > 0 ? Py_NewRef(Py_NotImplemented) : result;
}

static PyMethodDef cell_methods[] = {
    {"add", py_add, METH_O, NULL},
    {"readers", py_readers, METH_NOARGS, NULL},
    {"forget", (PyCFunction)(void (*)(void))py_forget, METH_FASTCALL, NULL},
    {NULL},
};

#endif
