/* The constructors of Sharded and Tensor, and a tensor's `_data` and `_node`. */
#ifndef DISTKIT_NODES_H
#define DISTKIT_NODES_H

#include "objects.h"

static void set_node(PyObject *node, PyObject *mesh, PyObject *layout, PyObject *dtype,
                     PyObject *blocks, PyObject *rule, PyObject *operands) {
#define PUT(name, value) SET(node, Sharded, name, value)
    PUT(mesh, mesh), PUT(layout, layout), PUT(dtype, dtype), PUT(stored, blocks), PUT(rule, rule);
    PUT(operands, operands), PUT(runs, zero), PUT(steps, zero), PUT(is_lent, Py_False);
    PUT(reach, Py_None), PUT(held, Py_None), PUT(ghosts, Py_None), PUT(call_site, Py_None);
    PUT(traits, Py_None), PUT(copies, Py_None), PUT(summary, Py_None);
#undef PUT
}

/* Borrowed: the buffer under a slice, or else the node itself. */
static PyObject *source_of(PyObject *node) {
    PyObject *reach = SLOT(node, Sharded, reach);
    int is_slice = reach != Py_None && reach == SLOT(node, Sharded, rule);
    return is_slice ? PyTuple_GetItem(SLOT(node, Sharded, operands), 0) : node;
}

static int is_by_position(PyObject *keywords) {
    if (!keywords || !PyDict_Size(keywords)) return 1;
    return PyErr_SetString(PyExc_TypeError, "takes no keywords"), 0;
}

static int init_node(PyObject *node, PyObject *args, PyObject *keywords) {
    PyObject *mesh, *layout, *dtype, *blocks, *rule = Py_None, *operands = nothing;
    if (!is_by_position(keywords) ||
        !PyArg_UnpackTuple(args, "Sharded", 4, 6, &mesh, &layout, &dtype, &blocks, &rule, &operands))
        return -1;
    return set_node(node, mesh, layout, dtype, blocks, rule, operands), 0;
}

static void set_tensor(PyObject *x, PyObject *data, PyObject *node) {
    SET(x, Tensor, _last_data, data), SET(x, Tensor, _last_node, node);
    SET(x, Tensor, _grad, Py_None), SET(x, Tensor, _view, Py_None);
}

static int init_tensor(PyObject *x, PyObject *args, PyObject *keywords) {
    Py_ssize_t count = PyTuple_Size(args);
    if (count < 1 || count > 2 || !IS(PyTuple_GetItem(args, 0), Sharded)) {
        const char *text = "make a Tensor with distkit.tensor(data) or distkit.split_data(data)";
        return PyErr_SetString(PyExc_TypeError, text), -1;
    }
    if (!is_by_position(keywords)) return -1;
    return set_tensor(x, PyTuple_GetItem(args, 0), count > 1 ? PyTuple_GetItem(args, 1) : Py_None), 0;
}

/* Borrowed. A view's is empty from a write to its base until its next use, which is this. */
static PyObject *present(PyObject *x, Py_ssize_t offset) {
    PyObject **place = (PyObject **)((char *)x + offset), *view = SLOT(x, Tensor, _view);
    if (!*place && view && view != Py_None && done(METHOD(view, refresh, x))) return NULL;
    if (!*place) PyErr_SetString(PyExc_AttributeError, "this tensor has no value");
    return *place;
}

#define DATA(x) present(x, offsets.Tensor__last_data)

static PyObject *get_present(PyObject *x, void *offset) {
    return Py_XNewRef(present(x, *(Py_ssize_t *)offset));
}

static int set_present(PyObject *x, PyObject *value, void *offset) {
    return replace((PyObject **)((char *)x + *(Py_ssize_t *)offset), Py_XNewRef(value)), 0;
}

static PyObject *py_arrays_of(PyObject *module, PyObject *values) {
    PyObject *found = PySequence_List(values);
    for (Py_ssize_t i = 0; found && i < PyList_Size(found); i++) {
        PyObject *x = PyList_GetItem(found, i);
        if (IS(x, Tensor) && (!(x = DATA(x)) || PyList_SetItem(found, i, Py_NewRef(x)))) Py_CLEAR(found);
    }
    return found;
}

static PyObject *block_in(PyObject *slot, PyObject *node) {
    PyObject *stored = SLOT(node, Sharded, stored);
    /* On a CPU a rank's only block serves any slot, whether it is a shard or the whole. */
    if (SLOT(slot, Slot, xp) == the.numpy && PyList_Check(stored) && PyList_Size(stored) == 1)
        return Py_NewRef(PyList_GetItem(stored, 0));
    return METHOD(node, finished_block, slot);
}

static PyObject *py_arguments(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    if (!has_count(count, 2, 2)) return NULL;
    if (!IS(args[0], Slot)) return PyErr_Format(PyExc_TypeError, "takes a slot");
    PyObject *operands = PySequence_Tuple(args[1]);
    PyObject *found = operands ? PyTuple_New(1 + PyTuple_Size(operands)) : NULL;
    if (found) PyTuple_SetItem(found, 0, Py_NewRef(args[0]));
    for (Py_ssize_t i = 0; found && i < PyTuple_Size(operands); i++) {
        PyObject *x = PyTuple_GetItem(operands, i);
        x = IS(x, Sharded) ? block_in(args[0], x) : Py_NewRef(x);
        if (!x || PyTuple_SetItem(found, 1 + i, x)) Py_CLEAR(found);
    }
    return Py_XDECREF(operands), found;
}

static PyObject *py_slice_of(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    if (!has_count(count, 3, 3)) return NULL;
    if (!IS(args[2], Sharded)) return PyErr_Format(PyExc_TypeError, "takes a node");
    PyObject *rule = args[0], *source = source_of(args[2]), *operands = PyTuple_Pack(1, source);
    int is_pending = operands && SLOT(source, Sharded, stored) == Py_None;
    PyObject *node = !operands || (is_pending && done(CALL(the.finish_source, source))) ? NULL : NEW(Sharded);
    if (node) {
        set_node(node, SLOT(source, Sharded, mesh), args[1], SLOT(source, Sharded, dtype), Py_None,
                 rule, operands);
        SET(node, Sharded, reach, rule);
    }
    return Py_XDECREF(operands), node;
}

static PyGetSetDef tensor_fields[] = {
    {"_data", get_present, set_present, NULL, &offsets.Tensor__last_data},
    {"_node", get_present, set_present, NULL, &offsets.Tensor__last_node},
    {NULL},
};

#endif
