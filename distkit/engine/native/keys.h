/* The key of a call: the forms of its tensors, and its other arguments. See toolkit/repeats.py. */
#ifndef DISTKIT_KEYS_H
#define DISTKIT_KEYS_H

#include "nodes.h"

#define MAX_WORDS 128
#define MAX_WORDS_OF_ONE 6 /* a tensor's */

/* Each value's words start with one that says how many follow: its type, or a tensor's mesh.
 * An object's word is its address, so whoever keeps a key must keep those `objects` too. */
typedef struct { int64_t words[MAX_WORDS]; int count, may_read; PyObject *objects; } key;
enum { FAILED = -1, UNFIT, FITS };

static int add_word(key *k, int64_t word) { return k->words[k->count++] = word, FITS; }

static int add_object(key *k, PyObject *object) {
    return k->objects && PyList_Append(k->objects, object) ? FAILED : add_word(k, (intptr_t)object);
}

static int add_real(key *k, double value) {
    return memcpy(&k->words[k->count++], &value, sizeof value), FITS;
}

static int add_integer(key *k, PyObject *value) {
    int is_huge;
    long long number = PyLong_AsLongLongAndOverflow(value, &is_huge);
    return is_huge ? UNFIT : add_word(k, number);
}

/* `Sharded.form`, and what the tensor adds to it. */
static int add_tensor(key *k, PyObject *x) {
    if (!k->may_read && !SLOT(x, Tensor, _last_data)) return UNFIT;
    PyObject *data = DATA(x), *view = SLOT(x, Tensor, _view);
    if (!data) return FAILED;
    if (SLOT(data, Sharded, is_lent) != Py_False) return UNFIT;
    PyObject *form[] = {SLOT(data, Sharded, mesh), SLOT(data, Sharded, layout), SLOT(data, Sharded, dtype),
                        SLOT(data, Sharded, reach), SLOT(source_of(data), Sharded, held)};
    for (int i = 0; i < 5; i++)
        if (add_object(k, form[i]) == FAILED) return FAILED;
    int sharing = view == Py_None ? 0 : SLOT(view, View, is_turned) == Py_False ? 1 : 2;
    return add_word(k, 2 * sharing + (SLOT(x, Tensor, _last_node) != Py_None));
}

static int add_value(key *k, PyObject *value);

static int add_items(key *k, PyObject *items) {
    int is_tuple = PyTuple_CheckExact(items);
    Py_ssize_t count = Py_SIZE(items);
    int status = count < MAX_WORDS - k->count ? add_word(k, count) : UNFIT;
    for (Py_ssize_t i = 0; i < count && status == FITS; i++) {
        PyObject *item = Py_XNewRef(is_tuple ? PyTuple_GetItem(items, i) : PyList_GetItem(items, i));
        status = item ? add_value(k, item) : FAILED;
        Py_XDECREF(item);
    }
    return status;
}

static int add_slice(key *k, PyObject *slice) {
    int status = FITS;
    for (int i = 0; i < 3 && status == FITS; i++) status = add_value(k, part_of(slice, i));
    return status;
}

static int add_value(key *k, PyObject *value) {
    PyObject *kind = (PyObject *)Py_TYPE(value);
    if (k->count > MAX_WORDS - MAX_WORDS_OF_ONE) return UNFIT;
    if (kind == the.Tensor) return add_tensor(k, value);
    add_word(k, (intptr_t)kind); /* those that fit last for ever */
    if (value == Py_None) return FITS;
    if (PySlice_Check(value)) return add_slice(k, value);
    if (PyTuple_CheckExact(value) || PyList_CheckExact(value)) return add_items(k, value);
    if (PyLong_CheckExact(value) || PySet_Contains(the.integer_kinds, kind) > 0) return add_integer(k, value);
    if (PySet_Contains(the.float_kinds, kind) > 0)
        return add_real(k, PyComplex_RealAsDouble(value)), add_real(k, PyComplex_ImagAsDouble(value));
    return PySet_Contains(the.plain_kinds, kind) > 0 ? add_object(k, value) : UNFIT;
}

/* Bytes; or None for a call that cannot be told from others by a key. `objects` may be NULL.
 * A view whose base has changed has a form only if it `may_read` that, which can take a message. */
static PyObject *key_of(PyObject *calls, PyObject *args, PyObject *keywords, PyObject *objects, int may_read) {
    key k;
    k.count = 0, k.may_read = may_read, k.objects = objects;
    int status = add_object(&k, calls) == FITS ? add_items(&k, args) : FAILED;
    PyObject *name, *value;
    for (Py_ssize_t at = 0; status == FITS && keywords && PyDict_Next(keywords, &at, &name, &value);)
        if ((status = add_value(&k, name)) == FITS) status = add_value(&k, value);
    if (status != FITS) return status == UNFIT ? Py_NewRef(Py_None) : NULL;
    return PyBytes_FromStringAndSize((char *)k.words, k.count * sizeof *k.words);
}

#endif
