/* Listing the nodes under an array, each after its operands. See fusion/expressions.py. */
#ifndef DISTKIT_WALK_H
#define DISTKIT_WALK_H

#include "maps.h"

typedef struct {
    PyObject *entries, *values, *maps, *named, *seen;
    long watched, steps;
} listing;

/* Takes over `entry`, and returns its number. */
static PyObject *add_entry(listing *found, PyObject *entry, PyObject *value) {
    if (appended(found->entries, entry) || PyList_Append(found->values, value)) return NULL;
    return PyLong_FromSsize_t(PyList_Size(found->values) - 1);
}

static PyObject *number_of(listing *found, PyObject *value, int is_named);

static int add_map(listing *found, PyObject *node, int is_named) {
    found->watched |= PyLong_AsLong(SLOT(SLOT(node, Sharded, call_site), CallSite, watched));
    return PyList_Append(found->maps, node) || (is_named && PyList_Append(found->named, node));
}

static PyObject *traced_entry(listing *found, PyObject *node, PyObject *operands, int is_named) {
    Py_ssize_t count = PyTuple_Size(operands);
    PyObject *entry = PyTuple_New(1 + count);
    if (entry) PyTuple_SetItem(entry, 0, Py_NewRef(SLOT(node, Sharded, rule)));
    for (Py_ssize_t i = 0; entry && i < count; i++) {
        PyObject *x = PyTuple_GetItem(operands, i), *number = number_of(found, x, Py_REFCNT(x) > 1);
        if (!number || PyTuple_SetItem(entry, 1 + i, number)) Py_CLEAR(entry);
    }
    found->steps += steps_of(node) > 0;
    if (entry && IS(SLOT(node, Sharded, call_site), CallSite) && add_map(found, node, is_named))
        Py_CLEAR(entry);
    return entry;
}

static PyObject *entry_of(listing *found, PyObject *node, int is_named) {
    /* Held, since another thread may finish the node. */
    PyObject *operands = Py_NewRef(SLOT(node, Sharded, operands)), *entry = NULL;
    int is_traced = PyObject_IsTrue(operands) ? truth(GET(SLOT(node, Sharded, rule), is_traced)) : 0;
    if (is_traced > 0 && !Py_EnterRecursiveCall(" in a chain of pending ops")) {
        entry = traced_entry(found, node, operands, is_named);
        Py_LeaveRecursiveCall();
    } else if (!is_traced) {
        entry = PyTuple_Pack(3, the.BUFFER, SLOT(node, Sharded, layout), SLOT(node, Sharded, dtype));
    }
    return Py_DECREF(operands), entry;
}

static PyObject *number_of(listing *found, PyObject *value, int is_named) {
    if (!IS(value, Sharded)) return add_entry(found, Py_NewRef(the.number_entry), value);
    /* A node that only one other refers to cannot come up twice. */
    PyObject *number = is_named ? PyDict_GetItem(found->seen, value) : NULL;
    if (number) return Py_NewRef(number);
    number = add_entry(found, entry_of(found, value, is_named), value);
    if (number && SLOT(value, Sharded, ghosts) != Py_None) {
        PyObject *entry = PyTuple_Pack(3, the.GHOSTS, number, SLOT(value, Sharded, held));
        replace(&number, add_entry(found, entry, value));
    }
    if (number && is_named && PyDict_SetItem(found->seen, value, number)) Py_CLEAR(number);
    return number;
}

static PyObject *py_walk(PyObject *module, PyObject *root) {
    listing found = {PyList_New(0), PyList_New(0), PyList_New(0), PyList_New(0), PyDict_New(), 0, 0};
    PyObject *result = NULL;
    if (!PyErr_Occurred() && !done(number_of(&found, root, 0)))
        result = Py_BuildValue("NOOOll", PyList_AsTuple(found.entries), found.values, found.maps,
                               found.named, found.watched, found.steps);
    Py_XDECREF(found.entries), Py_XDECREF(found.values), Py_XDECREF(found.maps);
    Py_XDECREF(found.named), Py_XDECREF(found.seen);
    return result;
}

#endif
